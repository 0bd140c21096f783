"""The bodies that the API takes. In an optional field, null means the same as leaving the field out."""

import codecs
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Json, Tag, model_validator

from knowtrace.errors import InvalidError, shown
from knowtrace.fields import (
    MOST_PATH_NODES,
    MOST_TAGS,
    Count,
    CourseName,
    Id,
    Moment,
    Outcome,
    PastMoment,
    Seconds,
    Serial,
    Share,
    Text,
    Timezone,
    long_list,
)
from knowtrace.replies import Activation, OnConflict, Scope, documented

MOST_PER_REQUEST = 10_000
MOST_FILE_BYTES = 8 * 2**30
TOO_LARGE = "The file holds more than 8 GB. Split it, and import the parts one after another."
ONE, MANY = "one response", "a batch"

Skills = Annotated[list[Id], Field(max_length=MOST_TAGS)]


@documented({"student_id": "ada", "question_id": "fractions-1", "correct": True}, extra="forbid")
class ResponseIn(TypedDict):
    student_id: Id
    question_id: Id
    correct: NotRequired[Outcome | None]
    """This or `score` is required. With both, this decides the outcome."""
    score: NotRequired[Share | None]
    """Partial credit. It counts as correct from the course's pass score up."""
    answered_at: NotRequired[PastMoment | None]
    """Left out, it is now for a single response, and unknown in a batch."""
    response_id: NotRequired[Id | None]
    """Unique in the course. It makes a retry safe."""
    skills: NotRequired[Skills | None]
    """Added to the question's, unless the catalogue has set those."""
    duration_s: NotRequired[Seconds | None]
    hint_count: NotRequired[Count | None]
    wrong_attempts: NotRequired[Count | None]


def _has_one_outcome(response: Any) -> Any:
    correct, score = response.get("correct"), response.get("score")
    if correct is None and score is None:
        raise ValueError("a response needs correct (true or false) or score (0 to 1)")
    if correct is not None and score == 1 - correct:
        raise ValueError(f"correct is {str(correct).lower()} but score is {score:g}; send the one that is right")
    return response


_Response = Annotated[ResponseIn, AfterValidator(_has_one_outcome)]


@documented(extra="forbid")
class ResponseBatch(TypedDict):
    responses: Annotated[list[_Response], *long_list(MOST_PER_REQUEST)]


def _form(body: Any) -> str | None:
    return (MANY if "responses" in body else ONE) if isinstance(body, dict) else None


ResponsesIn = Annotated[
    Annotated[_Response, Tag(ONE)] | Annotated[ResponseBatch, Tag(MANY)],
    Discriminator(
        _form, custom_error_type="form", custom_error_message='send one response, or {"responses": [...]} for several'
    ),
]


_QUESTION = {"question_id": "fractions-1", "skills": ["add fractions"], "path": ["Fractions", "Adding"]}


@documented(extra="forbid")
class QuestionIn(TypedDict):
    """A field that is left out keeps its value."""

    question_id: Id
    skills: NotRequired[Skills | None]
    path: NotRequired[Annotated[list[Id], Field(max_length=MOST_PATH_NODES)] | None]
    """Where the question stands, from the top down: unit, section, problem."""
    retired: NotRequired[Outcome | None]


class Mention(NamedTuple):
    """What a request or a file says of a question. None is nothing."""

    skills: Sequence[str] | None = None
    path: Sequence[str] | None = None
    retired: bool | None = None
    stated: bool = False
    """A catalogue's word replaces what is known. A response only adds skills, and a path where there is none."""
    only_if_new: bool = False
    """It counts only for a question that the course does not have yet."""


NO_MENTION = Mention()


def too_many_skills(question_id: str) -> InvalidError:
    return InvalidError(
        f"The question {shown(question_id)} would have more than {MOST_TAGS} skills, since it gets those of all its "
        "responses. Nothing was stored. Send the responses without skills, or set its skills in the catalogue."
    )


@documented({"questions": [_QUESTION]}, extra="forbid")
class QuestionsIn(TypedDict):
    questions: Annotated[list[QuestionIn], *long_list(MOST_PER_REQUEST)]


@documented(extra="forbid")
class StudentIn(TypedDict):
    student_id: Id
    groups: Annotated[list[Id], Field(max_length=MOST_TAGS)]
    """Such as a class and a year. They replace the student's groups. Never put gender, age or poverty here."""


@documented({"students": [{"student_id": "ada", "groups": ["class 7b", "year 7"]}]}, extra="forbid")
class StudentsIn(TypedDict):
    students: Annotated[list[StudentIn], *long_list(MOST_PER_REQUEST)]


@documented(extra="forbid")
class Pair(TypedDict):
    student_id: Id
    question_id: Id
    at: NotRequired[Moment | None]
    """Overrides the request's `at`."""


@documented({"pairs": [{"student_id": "ada", "question_id": "fractions-2"}]}, extra="forbid")
class PairsIn(TypedDict):
    pairs: Annotated[list[Pair], *long_list(MOST_PER_REQUEST)]
    at: NotRequired[Moment | None]
    """When the questions are asked. The student's responses after it are not used. By default now, with all of them."""
    version: NotRequired[Serial | None]
    """A stored model other than the active one."""
    explain: NotRequired[Outcome | None]
    """Add each prediction's reasons. Then there can be 100 pairs."""


class NextIn(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        json_schema_extra={"examples": [{"student_id": "ada", "count": 3}]},
    )

    student_id: Id
    purpose: Literal["practice", "assessment"] = "practice"
    count: Annotated[Serial, Field(le=100)] = 1
    candidates: Annotated[list[Id], *long_list(MOST_PER_REQUEST)] | None = None
    """The questions to choose from. By default the course's."""
    skills: Annotated[Skills, Field(min_length=1)] | None = None
    """Only questions that have one of these."""
    at: Moment | None = None
    target: Annotated[Share, Field(gt=0, lt=1)] = 0.7
    """For practice: the chance of a right answer to aim at."""
    avoid_last: Count = 20
    """For practice: the questions of so many of the student's latest responses come only when no other is left."""
    seed: Count | None = None
    """It makes the choice among equally good questions repeat."""
    standard_error: Annotated[float, Field(gt=0, le=10)] = 0.4
    """For assessment: it is done once the estimate's error is down to this, in logits."""
    since: Moment | None = None
    """For assessment: only the responses from this time on count, as for a test that starts afresh."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, body: Any) -> Any:
        return {name: value for name, value in body.items() if value is not None} if isinstance(body, dict) else body


@documented(extra="forbid")
class RecipeIn(TypedDict):
    model: NotRequired[Text | None]
    """A name from `GET /v1/model-kinds`. By default `auto`."""
    params: NotRequired[dict[Text, Any] | None]
    """One that is left out is chosen on validation data."""


@documented({"model": "auto"}, {"model": "irt", "params": {"kind": "2pl"}, "activate": "if_better"}, extra="forbid")
class TrainingIn(RecipeIn):
    activate: NotRequired[Activation | None]
    """By default `always`."""
    seed: NotRequired[Count | None]
    """The same responses and seed give the same model. By default 0."""


@documented({"models": [{"model": "bias"}, {"model": "irt", "params": {"kind": "2pl"}}]}, extra="forbid")
class EvaluationIn(TypedDict):
    models: Annotated[list[RecipeIn], Field(min_length=1, max_length=20)]
    seed: NotRequired[Count | None]
    """It settles the split too. By default 0."""


@documented({"pass_score": 0.8, "retrain_after": 2000}, extra="forbid")
class CourseIn(TypedDict):
    """A field that is left out keeps its value."""

    description: NotRequired[Text | None]
    pass_score: NotRequired[Annotated[Share, Field(gt=0)] | None]
    """The least `score` that counts as correct. It applies to stored responses too."""
    auto_train: NotRequired[Outcome | None]
    retrain_after: NotRequired[Serial | None]
    """How many new responses start an automatic retraining."""
    retrain_interval_s: NotRequired[Count | None]
    """The least time between two of them."""
    keep_versions: NotRequired[Serial | None]
    """How many of the newest versions pruning spares."""
    retention_days: NotRequired[Annotated[Count, Field(le=36_500)] | None]
    """Responses older than this are deleted for good, from now on. 0 keeps them."""


@documented({"student_id": "left-in-june"}, extra="forbid")
class ErasureIn(TypedDict):
    student_id: Id
    dry_run: NotRequired[Outcome | None]
    """Report whom it would erase, and change nothing."""


@documented({"name": "tutor backend", "scopes": ["read", "write"], "courses": ["algebra"]}, extra="forbid")
class KeyIn(TypedDict):
    name: Annotated[Text, Field(min_length=1, max_length=200)]
    """Who or what uses the key."""
    scopes: Annotated[list[Scope], Field(min_length=1, max_length=5)]
    courses: NotRequired[Annotated[list[CourseName], Field(min_length=1, max_length=1000)] | None]
    """Left out, the key works in every course."""
    groups: NotRequired[Annotated[list[Id], Field(min_length=1, max_length=100)] | None]
    """For a teacher: the key sees only these groups' students. It needs `courses`, and the read scope alone."""
    expires_at: NotRequired[Moment | None]
    """When the key stops working. Left out, it works until it is revoked."""


@documented({"score": 0.5}, extra="forbid")
class MarkIn(TypedDict):
    correct: NotRequired[Outcome | None]
    score: NotRequired[Share | None]


Mark = Annotated[MarkIn, AfterValidator(_has_one_outcome)]


@documented(extra="forbid")
class StudentAliases(TypedDict):
    student_id: Id
    aliases: Skills


@documented(extra="forbid")
class QuestionAliases(TypedDict):
    question_id: Id
    aliases: Skills


@documented({"students": [{"student_id": "42", "aliases": ["ada@example.org"]}]}, extra="forbid")
class AliasesIn(TypedDict):
    students: NotRequired[Annotated[list[StudentAliases], *long_list(1000)] | None]
    questions: NotRequired[Annotated[list[QuestionAliases], *long_list(1000)] | None]


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError, ValueError:
        raise ValueError("there is no such encoding; usual ones are utf-8, cp1252 and utf-16") from None
    return codecs.lookup(name).name


type ColumnField = Literal[
    "student_id",
    "question_id",
    "correct",
    "score",
    "max_score",
    "answered_at",
    "response_id",
    "skills",
    "skill",
    "path",
    "duration_s",
    "hint_count",
    "wrong_attempts",
    "groups",
    "aliases",
    "at",
]


class ReadOptions(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, frozen=True)

    filename: Annotated[Text, Field(min_length=1, max_length=255, examples=["responses.csv"])]
    """Its ending gives the format."""
    columns: Json[dict[ColumnField, Text]] | None = None
    """A JSON object of fields and the columns that hold them, as `{"student_id": "Pupil"}`. `""` is no column."""
    encoding: Annotated[Text, AfterValidator(_encoding)] | None = None
    """Of a text file. By default UTF-8."""
    sheet: Text | None = None
    """Of a workbook that has several."""
    date_order: Literal["day_first", "month_first"] | None = None
    """For dates such as 03/04/2021, where no row settles it."""
    timezone: Timezone | None = None
    """Of times without an offset, as `Europe/London`. By default UTC."""
    ignore_times: bool = False
    """Keep the file's order, and store no times."""
    max_score: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The points for full credit, where scores are not from 0 to 1."""
    list_separator: Annotated[Text, Field(min_length=1, max_length=10)] = "~~"
    """Between the skills, groups or aliases in one cell."""
    question_prefix: Annotated[Text, Field(max_length=200)] | None = None
    """Put before each question's id, to keep quizzes apart."""


class ImportOptions(ReadOptions):
    dry_run: bool = False
    """Report what would happen, and store nothing."""
    strict: bool = False
    """Store nothing if any row is bad."""
    on_conflict: OnConflict = "error"
    """For a row whose response is stored with another mark. With `error`, the row is rejected."""
    order: Literal["before", "after"] | None = None
    """Whether responses without times go before or after those that their students have already."""
    same_day: Literal["repeats", "new"] | None = None
    """Whether rows with a date and no time repeat the stored responses of that day, or are further attempts."""
    same_questions: bool = False
    """The file's `Q. 1` or `Item 1` is the question of that name that the course has already."""


class BatchOptions(ReadOptions):
    at: Moment | None = None
    """For the rows without an `at` of their own."""
    version: Serial | None = None
