"""Storing a window of a file's responses, a step at a time. Each step records the position to resume from."""

from collections.abc import Sequence

import polars as pl

from knowtrace.files.responses import DETAILS
from knowtrace.ingest.corrections import amend, with_mark
from knowtrace.ingest.duplicates import Fate
from knowtrace.store import effects, imports, responses, students
from knowtrace.store.effects import Change, Effect
from knowtrace.store.imports import ImportRow
from knowtrace.store.responses import Marked, mark_of
from knowtrace.transfer.matching import Matcher, fate_is
from knowtrace.transfer.steps import ROWS_PER_STEP, Step, Steps
from knowtrace_models.progress import Progress

_POSTED_SCHEMA = {"number": pl.Int64, "answered_at": pl.Float64, "response_id": pl.String}


def store_window(
    steps: Steps, record: ImportRow, matcher: Matcher, rows: pl.DataFrame, progress: Progress, *, before: bool
) -> pl.DataFrame:
    """Returns the rows as they were matched."""
    done, first, last = record.done, rows["position"][0], rows["position"][-1]
    relevant = pl.col("answered_at") < (pl.lit(rows["answered_at"].max(), pl.Float64) + 1)
    if rows["response_id"].null_count() < len(rows):
        relevant |= pl.col("response_id").is_not_null()
    while True:
        # Matching takes too long to hold the course's lock. So each step looks at what has happened since.
        with steps.database.read() as connection:
            course = steps.course(connection)
            matched, stamp, posted = matcher.match(connection, course, rows), course.stamp, _as_frame([])
        pending = matched.filter(fate_is(Fate.NEW, Fate.REGRADE), pl.col("position") >= done)
        for some in pending.iter_slices(ROWS_PER_STEP):
            progress((some["position"][0] - first) / (last + 1 - first))
            if some["position"][0] == ROWS_PER_STEP:
                steps.database.refresh_statistics("responses", "students")
            with steps.step() as step:
                if step.course.stamp != stamp:
                    lately = responses.marked_between(step.connection, step.course.id, stamp, step.course.stamp)
                    posted = pl.concat([posted, _as_frame(lately).filter(relevant)])
                if step.course.erasures != course.erasures or (len(posted) and _overlap(some, posted)):
                    break
                _regrade(step, record, some.filter(fate_is(Fate.REGRADE)))
                last_stamp = _add(step, record, some.filter(fate_is(Fate.NEW)), before=before)
                done, stamp = some["position"][-1] + 1, step.course.stamp
                imports.update(step.connection, record.id, done=done, last_stamp=last_stamp)
        else:
            _note_repeats(steps, record, matched)
            steps.settle()
            return matched


def _as_frame(posted: Sequence[Marked]) -> pl.DataFrame:
    rows = [(row.question, row.answered_at, row.response_id) for row in posted]
    return pl.DataFrame(rows, _POSTED_SCHEMA, orient="row")


def _overlap(rows: pl.DataFrame, posted: pl.DataFrame) -> bool:
    """Whether any of the rows could be among the responses that were posted since they were matched."""
    by_id = rows.join(posted, on="response_id", how="semi")
    by_time = rows.join(posted, on=[pl.col("number"), pl.col("answered_at").floor()], how="semi")
    return bool(len(by_id) or len(by_time))


def _note_repeats(steps: Steps, record: ImportRow, rows: pl.DataFrame) -> None:
    """The file has given these responses and marks too, so that undoing an earlier import must leave them."""
    repeated = rows.filter(fate_is(Fate.DUPLICATE, Fate.OUTDATED, Fate.REGRADE), pl.col("its_stamp").is_not_null())
    if len(repeated):
        imported = repeated.filter(pl.col("its_import_id").is_not_null())["its_stamp"]
        marks = repeated.filter(fate_is(Fate.DUPLICATE), "its_regraded")["its_stamp"]
        with steps.step() as step:
            imports.note_repeats(step.connection, step.course, record.id, imported.to_numpy())
            stored = responses.marked(step.connection, step.course.id, "stamp", marks.to_list())
            given = {str(row.stamp): Change(after=mark_of(row)) for row in stored}
            step.course = effects.record(step.connection, step.course, record.id, Effect.MARK, given)


def _add(step: Step, record: ImportRow, rows: pl.DataFrame, *, before: bool) -> int:
    """Returns a stamp that none of the import's responses is above."""
    if not len(rows):
        return 0 if before else step.course.stamp
    keys, newcomers = students.enrol(step.connection, step.course, rows["name"].unique(maintain_order=True).to_list())
    course, passed = step.course, pl.col("score") >= step.course.pass_score
    stored = rows.select(
        "score",
        "answered_at",
        "response_id",
        "student_alias",
        "question_alias",
        *DETAILS,
        arrived_at=pl.when(pl.col("answered_at").is_null()).then(record.created_at),
        course_id=pl.lit(course.id),
        stamp=pl.col("position") + record.first_stamp + 1 if before else pl.int_range(pl.len()) + course.stamp + 1,
        student=pl.col("name").replace_strict(keys, return_dtype=pl.Int64),
        question="number",
        # An export gives every outcome. One that came from the score goes on doing so, if this course's would agree.
        verdict=pl.when(~(pl.col("from_score") & passed.eq_missing(pl.col("verdict")))).then("verdict"),
        import_id=pl.lit(record.id),
    )
    responses.append(step.connection, stored)
    latest = float(rows["answered_at"].fill_null(-1).to_numpy().max(initial=course.imported_until))
    step.course = course._replace(
        stamp=course.stamp + len(rows), students=course.students + newcomers, imported_until=latest
    )
    students.mark_rewritten(step.connection, step.course, keys.values() if before else ())
    step.count_later(rows["number"], rows.select(pl.coalesce("verdict", passed)).to_series(), +1)
    return 0 if before else step.course.stamp


def _regrade(step: Step, record: ImportRow, rows: pl.DataFrame) -> None:
    marks = {stamp: mark for stamp, *mark in rows.select("its_stamp", "verdict", "score").rows()}
    old = [row for row in responses.marked(step.connection, step.course.id, "stamp", marks) if mark_of(row) is not None]
    new = [with_mark(row, *marks[row.stamp]) for row in old]
    step.course = amend(step.connection, step.course, old, new, regraded=True)
    changes = {
        str(was.stamp): Change(before=[was.verdict, was.score, was.first_mark], after=mark_of(now))
        for was, now in zip(old, new, strict=True)
    }
    step.course = effects.record(step.connection, step.course, record.id, Effect.MARK, changes)
