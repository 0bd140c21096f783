"""What the API answers. The server's schema and the client's types are both these definitions."""

from collections.abc import Callable
from datetime import UTC, datetime
from enum import StrEnum, auto
from typing import Any, Literal, NotRequired, TypedDict

type Basis = Literal["model", "student_question_bias", "question_bias", "student_bias", "global_bias"]
type Scope = Literal["read", "write", "submit", "admin", "metrics"]
type Activation = Literal["always", "if_better", "never"]
type OnConflict = Literal["error", "keep", "replace", "force"]
type ExportFormat = Literal["csv", "jsonl", "parquet"]
type Flag = Literal["miskeyed", "uninformative"]
type Exported = Literal["responses", "questions", "students", "skills", "parameters"]


class JobKind(StrEnum):
    TRAINING = auto()
    EVALUATION = auto()
    IMPORT = auto()
    UNDO = auto()
    EXPIRY = auto()


class JobState(StrEnum):
    QUEUED = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()


def documented[Shape: type](*examples: object, **config: object) -> Callable[[Shape], Shape]:
    """Put a type's field docstrings and `examples` into the OpenAPI document, without importing pydantic."""

    def configure(shape: Shape) -> Shape:
        extra = {"json_schema_extra": {"examples": list(examples)}} if examples else {}
        shape.__pydantic_config__ = {"use_attribute_docstrings": True, **extra, **config}  # type: ignore[attr-defined]
        return shape

    return configure


def rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def rfc3339_or_none(seconds: float | None) -> str | None:
    return None if seconds is None else rfc3339(seconds)


@documented()
class Fault(TypedDict):
    field: str
    value: NotRequired[str]
    message: str


@documented(
    {
        "type": "about:blank",
        "title": "Unprocessable Content",
        "status": 422,
        "request_id": "9f2c41d07be8a356",
        "detail": "responses[1].student_id is '': an id cannot be empty.",
        "errors": [{"field": "responses[1].student_id", "value": "''", "message": "an id cannot be empty"}],
    }
)
class Problem(TypedDict):
    """An error, as RFC 9457 describes it."""

    type: str
    title: str
    status: int
    detail: str
    request_id: str
    """The server's log has it too."""
    errors: NotRequired[list[Fault]]
    """The first 20 fields at fault."""


@documented({"status": "ok"})
class Health(TypedDict):
    status: Literal["ok"]


@documented({"accepted": 2, "duplicates": 1})
class Receipt(TypedDict):
    accepted: int
    """New responses, now durably stored."""
    duplicates: int
    """Responses whose `response_id` was stored already, and which changed nothing."""
    updated: NotRequired[int]
    """Regrades. Only with `on_conflict=replace` or `force`."""
    erased: NotRequired[int]
    """Responses from before their student was erased, which were dropped. Only if there were any."""


@documented({"created": 1, "updated": 0, "unchanged": 0})
class CatalogueReceipt(TypedDict):
    created: int
    updated: int
    unchanged: int
    erased: NotRequired[int]
    """Students who have been erased, and were left out. Only if there were any."""


@documented(
    {
        "question_id": "fractions-1",
        "skills": ["add fractions"],
        "path": ["Fractions", "Adding"],
        "retired": False,
        "responses": 40,
        "correct_responses": 29,
    }
)
class Question(TypedDict):
    question_id: str
    skills: list[str]
    path: list[str]
    retired: bool
    responses: int
    correct_responses: int


@documented()
class QuestionPage(TypedDict):
    questions: list[Question]
    next: int | None
    """The `cursor` of the next page, or null on the last."""


@documented({"student_id": "ada", "groups": ["class 7b", "year 7"], "aliases": ["ada@example.org"]})
class Student(TypedDict):
    student_id: str
    """The main one."""
    groups: list[str]
    aliases: list[str]


@documented({"version": 3, "name": "irt"})
class ModelName(TypedDict):
    version: int
    name: str


@documented()
class Reason(TypedDict):
    factor: str
    """`question_difficulty`, `overall_ability`, `earlier_work_on_skill`, `recent_work_on_skill` or `groups`."""
    effect: float
    """What it adds to the probability."""
    text: str


@documented()
class Why(TypedDict):
    start: float
    """The share of the course's responses that are right. With the effects, it adds up to the probability."""
    reasons: list[Reason]
    """The largest first."""


@documented({"student_id": "ada", "question_id": "fractions-2", "probability": 0.71, "basis": "model"})
class Prediction(TypedDict):
    student_id: str
    question_id: str
    probability: float
    """Of a correct answer; strictly between 0 and 1."""
    basis: Basis
    """What the probability rests on."""
    why: NotRequired[Why]
    """With `explain`."""


@documented()
class SinglePrediction(Prediction):
    model: ModelName | None


@documented()
class Predictions(TypedDict):
    model: ModelName | None
    """Null before the first training."""
    predictions: list[Prediction]
    """In the order asked."""


@documented(
    {
        "pass_score": 1.0,
        "auto_train": True,
        "retrain_after": 500,
        "retrain_interval_s": 600,
        "keep_versions": 10,
        "retention_days": 0,
    }
)
class CourseSettings(TypedDict):
    pass_score: float
    auto_train: bool
    retrain_after: int
    retrain_interval_s: int
    keep_versions: int
    retention_days: int


@documented()
class Course(TypedDict):
    name: str
    description: str
    responses: int
    correct_responses: int
    students: int
    questions: int
    skills: int
    active_model: ModelName | None
    settings: CourseSettings


class CourseList(TypedDict):
    courses: list[Course]


@documented({"model": "irt", "params": {"kind": "2pl"}})
class Recipe(TypedDict):
    model: str
    params: dict[str, Any]


@documented(
    {
        "responses": 5400,
        "log_loss": 0.55,
        "auc": 0.78,
        "accuracy": 0.72,
        "rmse": 0.43,
        "brier": 0.18,
        "calibration_error": 0.01,
    }
)
class Scores(TypedDict):
    responses: int
    log_loss: float
    auc: float | None
    """Null where all the responses have one outcome."""
    accuracy: float
    rmse: float
    brier: float
    calibration_error: float


class Trial(Recipe):
    validation: Scores


@documented()
class Version(ModelName):
    params: dict[str, Any]
    """Given or chosen."""
    recipe: Recipe
    """What was asked for. Automatic retraining repeats the active version's."""
    seed: int
    responses: int
    """How many it was trained on."""
    validation: Scores | None
    """On held-out responses, before the final fit. Null where the course was too small to hold any out."""
    baseline: Scores | None
    """Of the `bias` model, on the same responses."""
    trials: list[Trial]
    holds_student_rows: bool
    """Whether the version contains students' own responses, without their ids."""
    active: bool
    pinned: bool
    created_at: str


@documented()
class Decision(TypedDict):
    """What comes of foretelling a correct answer wherever the probability is at least the threshold."""

    threshold: float
    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int
    sensitivity: float | None
    """The share of correct answers that are foretold."""
    specificity: float | None
    """The share of wrong answers that are foretold."""


@documented()
class CalibrationPoint(TypedDict):
    probability: float
    correct: float
    """The share of these responses that were correct."""
    responses: int


@documented()
class LossPoint(TypedDict):
    step: int
    """Rounds, epochs, trees or members so far. A model that is fitted in one go has one step."""
    training: float
    validation: float


@documented()
class HistoryBand(TypedDict):
    """The responses whose student had so many earlier ones."""

    from_responses: int
    to_responses: int | None
    validation: Scores
    baseline: Scores


@documented()
class Feature(TypedDict):
    name: str
    information_gain: float
    gini: float
    gain_ratio: float
    symmetrical_uncertainty: float
    used: bool


@documented()
class Importance(TypedDict):
    name: str
    share: float
    """Of what all the trees' splits gained."""


@documented()
class CourseShape(TypedDict):
    responses: int
    students: int
    questions: int
    skills_per_response: float
    ordered: bool
    """Whether the order of a student's responses carries information."""
    timed: bool


@documented()
class Considered(TypedDict):
    model: str
    log_loss: float | None
    """Of its best parameters on the held-out responses. Null if it was not tried."""
    weight: float
    """Of its logit in the version. 0 if it is left out."""
    reason: str


@documented()
class Choice(TypedDict):
    course: CourseShape
    models: list[Considered]


@documented()
class Report(TypedDict):
    confusion: Decision
    """At a threshold of 0.5."""
    best_threshold: Decision | None
    """Where sensitivity plus specificity is highest."""
    roc: list[Decision]
    """Empty where the held-out responses all have one outcome."""
    calibration: list[CalibrationPoint]
    loss_curve: list[LossPoint]
    by_history: list[HistoryBand]
    features: NotRequired[list[Feature]]
    """Of `forest`, best first."""
    importances: NotRequired[list[Importance]]
    """Of the features that `tracer` uses, greatest first."""
    choice: NotRequired[Choice]
    """What `auto` saw, what it tried, and why it kept or left each model."""


@documented()
class VersionWithReport(Version):
    report: Report | None


@documented()
class QuestionParameters(TypedDict):
    question_id: str
    responses: int
    """In the version's training."""
    parameters: dict[str, float]


@documented()
class QuestionParametersPage(TypedDict):
    questions: list[QuestionParameters]
    next: int | None
    """The `cursor` of the next page, or null on the last."""


@documented()
class SkillParameters(TypedDict):
    skill_id: str
    responses: int
    """In the version's training."""
    parameters: dict[str, float]


@documented()
class SkillParametersPage(TypedDict):
    skills: list[SkillParameters]
    next: int | None
    """The `cursor` of the next page, or null on the last."""


class VersionList(TypedDict):
    models: list[Version]


@documented()
class ModelKind(TypedDict):
    name: str
    summary: str
    params_schema: dict[str, Any]
    """A JSON Schema of `params`."""


class ModelKindList(TypedDict):
    model_kinds: list[ModelKind]


@documented()
class TrainingResult(TypedDict):
    version: int
    name: str
    activated: bool
    reason: str
    """Why the version was activated, or why not."""
    validation: Scores | None


@documented()
class EvaluationResult(TypedDict):
    models: list[Trial]
    """In the order asked, each with the parameters that were chosen."""


@documented()
class LineProblem(TypedDict):
    line: int
    cause: str
    value: str | None
    """The cell at fault."""


@documented()
class Cause(TypedDict):
    kind: Literal["rejected", "skipped"]
    cause: str
    rows: int


@documented()
class Alias(TypedDict):
    of: Literal["student", "question"]
    id: str
    alias: str


@documented()
class MergedAlias(Alias):
    """An alias that was a student or a question of its own, and whose history is merged into that of `id`."""

    responses: int


@documented()
class RemovedAlias(Alias):
    responses: NotRequired[int]
    """With `undo`: how many went back to the alias."""


@documented()
class ImportResult(TypedDict):
    """In a wide table, each cell counts as a row. In a catalogue or a list, each question, skill or student does."""

    accepted: int
    duplicates: int
    updated: int
    skipped: int
    """Rows that hold no response."""
    rejected: int
    """Bad rows."""
    causes: list[Cause]
    rejected_lines: list[LineProblem]
    """The first 1,000."""
    skipped_lines: list[LineProblem]
    """The first 100."""
    questions_with_differing_skills: int
    """Each got the union of them."""
    layout: str
    holds: Literal["responses", "questions", "skills", "students"]
    columns: dict[str, str]
    """The column that each field was read from."""
    unused_columns: list[str]
    merges: NotRequired[list[MergedAlias]]
    """The first 1,000 students or questions that the file's aliases merge into others."""
    dry_run: bool
    preview: list[dict[str, Any]]
    """Of a dry run: some rows as they would be stored."""


@documented()
class UndoResult(TypedDict):
    removed: int
    """Responses."""
    kept: NotRequired[int]
    """Responses that stay because another import has given them too."""
    restored: int
    """Marks, questions, skills and students that the import had changed."""


class ExpiryResult(TypedDict):
    responses: int
    students: int


type JobResult = TrainingResult | EvaluationResult | ImportResult | UndoResult | ExpiryResult


@documented()
class Import(TypedDict):
    id: int
    """Its job's."""
    filename: str
    state: Literal["storing", "stored", "undoing", "undone"]
    accepted: int
    created_at: str


class ImportList(TypedDict):
    imports: list[Import]


@documented()
class StoredResponse(TypedDict):
    number: int
    """By which it is deleted or regraded."""
    student_id: str
    question_id: str
    correct: bool
    score: float | None
    answered_at: str | None
    response_id: str | None
    duration_s: float | None
    hint_count: int | None
    wrong_attempts: int | None


@documented()
class ResponsePage(TypedDict):
    responses: list[StoredResponse]
    """In the order of arrival."""
    next: int | None
    """The `cursor` of the next page, or null on the last."""


@documented()
class AliasPage(TypedDict):
    aliases: list[Alias]
    next: str | None
    """The `cursor` of the next page, or null on the last."""


@documented()
class AliasReceipt(TypedDict):
    created: int
    unchanged: int
    moved: int
    """Responses that had been stored under an alias."""
    duplicates: int
    """Of those, the ones that both ids had, at the same second and with the same outcome. One of each is kept."""
    erased: NotRequired[int]
    """Students who have been erased, and were left out. Only if there were any."""


@documented()
class Skill(TypedDict):
    skill_id: str
    title: str | None
    questions: int


@documented()
class SkillPage(TypedDict):
    skills: list[Skill]
    next: int | None
    """The `cursor` of the next page, or null on the last."""


@documented()
class About(TypedDict):
    version: list[str]


@documented({"statements": {"answer": 120, "verb is not answered or evaluated": 300}})
class StatementCounts(TypedDict):
    statements: dict[str, int]
    """How many xAPI statements have come, by what each was taken as. Retries count again."""


@documented()
class Job(TypedDict):
    id: int
    kind: JobKind
    state: JobState
    progress: float
    """From 0 to 1."""
    result: JobResult | None
    error: str | None
    request: dict[str, Any]
    automatic: bool
    attempts: int
    created_at: str
    finished_at: str | None


class JobList(TypedDict):
    jobs: list[Job]


@documented()
class Key(TypedDict):
    id: int
    name: str
    prefix: str
    """The first characters of the key, to recognise it by."""
    scopes: list[Scope]
    courses: list[str] | None
    """Null for every course."""
    groups: list[str] | None
    """Null for every student."""
    created_at: str
    revoked_at: str | None
    expires_at: str | None
    suspended_at: str | None
    """When it was restored from a backup. It does not work until an admin confirms it."""
    last_used_at: str | None
    """To within about a minute."""


@documented()
class NewKey(Key):
    key: str
    """Shown this once. Only its hash is stored."""


class KeyList(TypedDict):
    keys: list[Key]


@documented()
class NextQuestion(TypedDict):
    question_id: str
    probability: float
    basis: Basis


@documented()
class Assessment(TypedDict):
    ability: float
    """In logits, where a new student starts at 0. With `skills`, it is the mean standing in those."""
    standard_error: float
    responses: int
    untimed: int
    """With `since`: the latest responses that do not count, since they have no time. They are not asked again."""
    done: bool
    """The error is small enough, or no question is left."""


@documented()
class NextQuestions(TypedDict):
    model: ModelName | None
    questions: list[NextQuestion]
    """The best first."""
    assessment: Assessment | None


@documented()
class Estimate(TypedDict):
    value: float
    low: float
    high: float


class MasteryPoint(Estimate):
    responses: int
    at: str | None


@documented()
class SkillMastery(TypedDict):
    skill_id: str
    title: str | None
    mastery: Estimate
    """The share of the skill's questions that the student would now get right at the first attempt."""
    questions: int
    """Of the skill, that are not retired."""
    responses: int
    correct_responses: int
    last_answered_at: str | None
    history: NotRequired[list[MasteryPoint]]
    """Just after up to 50 of the responses."""


@documented()
class Mastery(TypedDict):
    model: ModelName | None
    student_id: str
    coverage: float
    """How often an interval is meant to hold the truth."""
    responses: int
    ability: Estimate
    """In logits, where a new student starts at 0."""
    skills: list[SkillMastery]
    """The weakest first."""


class Cell(Estimate):
    responses: int


@documented()
class StudentMastery(TypedDict):
    student_id: str
    responses: int
    ability: Estimate
    skills: list[Cell]
    """One for each of the table's skills."""


@documented()
class GroupMastery(TypedDict):
    model: ModelName | None
    group: str
    coverage: float
    skills: list[Skill]
    """The 100 that these students have practised most."""
    students: list[StudentMastery]
    next: str | None
    """The `cursor` of the next page, or null on the last."""


class Group(TypedDict):
    group: str
    students: int


class GroupPage(TypedDict):
    groups: list[Group]
    next: str | None


@documented()
class StudentDay(TypedDict):
    day: str
    responses: int
    correct: float
    expected: float
    """The share that the student's usual level gives on that day's questions."""


@documented()
class Consistency(TypedDict):
    student_id: str
    swing: float | None
    """How far a day's share right typically is from the expected one, beyond luck. Null with under three days."""
    days: list[StudentDay]


class CurvePoint(TypedDict):
    ability: float
    correct: float


class ObservedPoint(CurvePoint):
    responses: int


@documented()
class QuestionAnalysis(TypedDict):
    question_id: str
    responses: int
    correct: float
    difficulty: float
    """Minus the logit of a right answer at ability 0."""
    discrimination: float
    """1 is usual. At 0, better students do no better."""
    discrimination_se: float
    flag: Flag | None
    curve: list[CurvePoint]
    observed: list[ObservedPoint]
    """The share right in each fifth of the students' standings."""


@documented()
class QuestionAnalysisPage(TypedDict):
    model: ModelName
    questions: list[QuestionAnalysis]
    total: int
    """On all pages."""
    miskeyed: int
    uninformative: int
    """Both in the whole course."""
    next: int | None


@documented()
class Unit(TypedDict):
    path: list[str]
    toughness: float
    """The share of wrong answers, shrunk toward the course's as if by six more responses."""
    difficulty: float
    """The mean of its questions' over its responses. Unlike toughness, it allows for who answered."""
    questions: int
    responses: int


class UnitPage(TypedDict):
    model: ModelName
    units: list[Unit]
    next: int | None


class LearningPoint(TypedDict):
    turn: int
    correct: float
    responses: int


@documented()
class LearningCurves(TypedDict):
    model: ModelName
    skill_id: str | None
    by_opportunity: list[LearningPoint]
    """A student's first, second and later responses on a skill."""
    by_problem_view: list[LearningPoint]
    """A student's first, second and later responses to the same question."""


@documented()
class QualityRow(TypedDict):
    day: NotRequired[str]
    group: NotRequired[str]
    version: NotRequired[int]
    served: NotRequired[bool]
    """False for the time in which the version was a pinned challenger."""
    drop: NotRequired[str | None]
    responses: int
    log_loss: float
    auc: float | None
    calibration_error: float
    predicted: float
    correct: float
    """The mean probability, and the share that came true."""


@documented()
class Quality(TypedDict):
    drop: str | None
    """What has clearly gone wrong with the active version's latest predictions, or with those of `version`."""
    waiting: int
    """About how many responses have yet to be scored."""
    rows: list[QualityRow]


class CourseRecord(TypedDict):
    course: str
    student_id: str
    groups: list[str]
    responses: list[StoredResponse]


@documented()
class StudentRecord(TypedDict):
    ids: list[str]
    """Main ids and aliases."""
    courses: list[CourseRecord]


@documented()
class ErasedStudent(TypedDict):
    course: str
    student_id: str
    """The main one."""
    aliases: list[str]
    responses: int


@documented()
class Erasure(TypedDict):
    found: bool
    message: str
    dry_run: bool
    courses: list[str]
    """Those that held something."""
    students: list[ErasedStudent]
    """Whom the id stands for in each of them."""
    responses: int
    deleted_versions: int
    cancelled_imports: int
    """Of an erased course."""
    unfinished_imports: int
    """They go on, and leave the student out. Their files are deleted when they end."""


@documented()
class AuditEntry(TypedDict):
    at: str
    key_id: int | None
    """Null for the admin key that the server was started with."""
    action: str
    course: str | None
    details: dict[str, Any]
    succeeded: bool | None
    """Null while it runs, or if the server died meanwhile."""
    request_id: str


class AuditPage(TypedDict):
    entries: list[AuditEntry]
    next: int | None
