"""The kinds of table that are understood. Each says how its columns are spelled, and how they become the fields that
the API has. Spellings are in lower case, without spaces or punctuation; the first that a file has is taken."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import polars as pl

from knowtrace.files.cells import is_missing

type Holds = Literal["responses", "questions", "skills", "students"]


@dataclass(frozen=True)
class Layout:
    name: str
    holds: Holds
    spellings: Mapping[str, str]
    """For each field, patterns with spaces between them."""
    needs: str
    """The fields without which a table is not of this kind. `a|b` is either."""
    derived: Callable[[], Mapping[str, pl.Expr]] = dict
    """Fields that are made from the others. A field without a column is empty."""
    wide: str | None = None
    """The pattern of the headers that each name a question, or in a Q-matrix a skill. It is matched as it is
    written."""
    lacks: str = ""
    """The fields that show a table to be of another kind."""
    exact: bool = False
    """Whether it is knowtrace's own export, whose ids keep their spaces and whose apostrophes are escapes."""


def _first(*names: str) -> pl.Expr:
    return pl.coalesce(*(pl.when(~is_missing(pl.col(name))).then(pl.col(name)) for name in names), pl.lit(""))


def _number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Float64, strict=False)


def _unless_negative(number: pl.Expr) -> pl.Expr:
    return pl.when(number >= 0).then(number.cast(pl.String)).otherwise(pl.lit(""))


_STUDENT = "studentid student userid user learnerid learner anonstudentid pupilid pupil personid uid"
_STUDENT += " idnumber email(address)? username"
_QUESTION = "questionid question itemid item problemid problem exerciseid exercise contentid qid"
_SKILL = "skillid skillname skill kcid kc conceptid concept knowledgecomponent"
_SKILLS = {"skills": "skills skillids kcs concepts tags", "skill": _SKILL}
_PLACE = {"path": "path", "unit": "unit", "section": "section"}
_OUTCOME = {"correct": "correct iscorrect answeredcorrectly correctness outcome success result right", "score": "score"}
_DETAILS = {
    "duration_s": "durations durationsec(onds)? duration",
    "hint_count": "hintcount hints",
    "wrong_attempts": "wrongattempts incorrects",
}


def _long() -> dict[str, pl.Expr]:
    moment = pl.concat_str("date", "time", separator=" ").str.strip_chars()
    return {"answered_at": pl.when(pl.col("answered_at") != "").then("answered_at").otherwise(moment)}


def _student_step() -> dict[str, pl.Expr]:
    return {
        "question_id": pl.when(pl.col("step") != "").then(
            pl.concat_str("hierarchy", "problem", "step", separator=" | ")
        ),
        "path": pl.concat_str(
            pl.col("hierarchy").str.replace_all(", ", " > ", literal=True), "problem", separator=" > "
        ),
        "answered_at": _first("answered_at", "started", "ended"),
        "correct": pl.col("correct").replace(["study", "unknown"], ""),
    }


def _assistments() -> dict[str, pl.Expr]:
    return {
        "order": pl.col("response_id"),
        "skills": _first("skills", "skill").str.replace(r"^(\d+)\.0$", "${1}"),
        "skill": pl.lit(""),
        "duration_s": _unless_negative(_number("milliseconds") / 1000),
        "wrong_attempts": _unless_negative((_number("attempts") - 1).clip(0)),
    }


def _moodle() -> dict[str, pl.Expr]:
    """A dash is a question that was left out. Moodle marks it 0 once the attempt is finished."""
    cell, state = pl.col("cell"), pl.col("state").str.to_lowercase()
    finished = state.is_in(["finished", ""]) | ~is_missing(
        pl.col("grade")
    )  # in any language, only then is there a grade
    ungraded = cell.str.to_lowercase().is_in(["-", "requires grading", "not yet graded"])
    summary = (_first("student_id", "email", "username") == "") & (_first("state", "answered_at") == "")
    mark = (
        pl.when(summary)
        .then(pl.lit(""))
        .when((cell == "-") & finished)
        .then(pl.lit("0"))
        .when(ungraded)
        .then(pl.lit(""))
    )
    return {
        "student_id": _first("student_id", "email", "username"),
        "question_id": pl.col("header").str.extract(r"^(.*?)\s*/").str.to_uppercase(),
        "max_score": pl.col("header").str.extract(r"/\s*(\S+)$"),
        "score": mark.otherwise(cell.str.replace(r"^-[\d.,]+$", "0")),  # a penalty is no worse than a wrong answer
    }


def _own(name: str, holds: Holds, columns: tuple[str, ...]) -> Layout:
    return Layout(name, holds, {each: each.replace("_", "") for each in columns}, " ".join(columns), exact=True)


EXPORTED_RESPONSES = (
    *("student_id", "question_id", "correct", "score", "correct_from_score", "answered_at", "response_id"),
    *("duration_s", "hint_count", "wrong_attempts", "skills", "path"),
)
EXPORTED_QUESTIONS = ("question_id", "skills", "skills_stated", "path", "retired", "aliases")
EXPORTED_STUDENTS = ("student_id", "groups", "aliases")
EXPORTED_SKILLS = ("skill_id", "skill_title")

_STEP = {
    "student_id": "anonstudentid",
    "hierarchy": "problemhierarchy",
    "problem": "problemname",
    "step": "stepname",
    "skills": "kc.*",
}
STUDENT_STEP = Layout(
    "student-step",
    "responses",
    _STEP
    | _DETAILS
    | {"correct": "correctfirstattempt firstattempt", "duration_s": "stepdurationsec"}
    | {"answered_at": "firsttransactiontime", "started": "stepstarttime", "ended": "stependtime"},
    "student_id problem step correct",
    _student_step,
)
LAYOUTS = (
    _own("knowtrace responses", "responses", EXPORTED_RESPONSES),
    _own("knowtrace questions", "questions", EXPORTED_QUESTIONS),
    _own("knowtrace students", "students", EXPORTED_STUDENTS),
    _own("knowtrace skills", "skills", EXPORTED_SKILLS),
    STUDENT_STEP,
    Layout(
        "ASSISTments",
        "responses",
        {
            "student_id": "userid",
            "question_id": "problemid sequenceid",
            "correct": "correct",
            "response_id": "orderid problemlogid logid",
        }
        | {
            "skills": "",
            "skill": "skillid skillname skill",
            "skill_title": "skillname skill",
            "answered_at": "starttime",
        }
        | {"milliseconds": "msfirstresponse", "attempts": "attemptcount", "hint_count": "hintcount"},
        "student_id question_id correct response_id",
        _assistments,
    ),
    Layout(
        "Eedi",
        "responses",
        {"student_id": "userid", "question_id": "questionid", "correct": "iscorrect", "response_id": "answerid"}
        | {"answered_at": "dateanswered"},
        "student_id question_id correct response_id",
    ),
    Layout(
        "long table",
        "responses",
        {"student_id": _STUDENT, "question_id": _QUESTION, **_OUTCOME, "max_score": "maxscore maxpoints outof"}
        | {"answered_at": "answeredat timestamp datetime dateanswered submittedat createdat starttime"}
        | {
            "date": "date",
            "time": "time",
            "response_id": "responseid orderid logid",
            "order": "orderid logid",
            **_SKILLS,
            **_PLACE,
            **_DETAILS,
        },
        "student_id question_id correct|score",
        _long,
    ),
    Layout(
        "Moodle grades",
        "responses",
        {"student_id": "idnumber", "email": "emailaddress", "username": "username", "state": "state status"}
        | {
            "grade": r"\D{3,}\d{3,5}",
            "answered_at": "startedon started",
        },  # unlike the end, it is the same in every export
        "student_id|email|username",
        _moodle,
        wide=r"\w{1,2}\.? ?\d+ ?/ ?\d+([.,]\d+)?",
    ),
    Layout(
        "question catalogue",
        "questions",
        {"question_id": _QUESTION, **_SKILLS, "skills": _SKILLS["skills"] + " subjectid", **_PLACE}
        | {"retired": "retired", "aliases": "aliases alias", "student_id": _STUDENT, **_OUTCOME},
        "question_id skills|skill|path|unit|retired|aliases",
        lacks="student_id correct score",
    ),
    Layout(
        "skill list",
        "skills",
        {"skill_id": "skillid subjectid kcid", "skill_title": "name title skillname subjectname"}
        | {"question_id": _QUESTION, "student_id": _STUDENT},
        "skill_id skill_title",
        lacks="question_id student_id",
    ),
    Layout(
        "student list",
        "students",
        {"student_id": _STUDENT, "groups": "groups group class", "aliases": "aliases alias", "question_id": _QUESTION}
        | _OUTCOME,
        "student_id groups|aliases",
        lacks="question_id correct score",
    ),
)
SUMMARY = r"(?i)^(((overall|class|grand|group) )?(totals?|sum|mean|average|avg|median)\b.*|max(imum)?|points possible)$"
SCORE_MATRIX = Layout(
    "score matrix",
    "responses",
    {"student_id": f"{_STUDENT} id candidate(id)?", "answered_at": "timestamp date", "question_id": _QUESTION}
    | _OUTCOME,
    "",
    lambda: {
        "question_id": pl.col("header"),
        "correct": pl.when(~pl.col("student_id").str.contains(SUMMARY)).then("cell"),
    },
    wide=".+",
    lacks="question_id correct",
)
Q_MATRIX = Layout(
    "Q-matrix",
    "questions",
    {"question_id": _QUESTION, "student_id": _STUDENT} | _OUTCOME,
    "question_id",
    lambda: {"skill": pl.col("header"), "has_skill": pl.col("cell")},
    wide=".+",
    lacks="student_id correct",
)
PAIRS = (
    Layout("student-step", "responses", _STEP, "student_id problem step", _student_step),
    _own("knowtrace responses", "responses", EXPORTED_RESPONSES),
    Layout(
        "pairs",
        "responses",
        {"student_id": _STUDENT, "question_id": _QUESTION, "at": "at", **_SKILLS, **_PLACE},
        "student_id question_id",
    ),
)
NOT_ITEMS = (
    r"unnamed\d*|index|row|(first|last|sur|full|student|given|family)?name|class|group|school|teacher|cohort"
    r"|gender|sex|male|female|age|year|pass(ed)?|(sum|raw|final)?(sum|score|grade|mark)"
    r"|\D*total.*|mean|average|percent(age)?"
)
"""Columns that a matrix often has beside its questions."""
