"""The job of an import. It reads and checks the whole file first, so a file that is refused leaves nothing."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from compression import zstd
from itertools import batched
from typing import Any

import polars as pl

from knowtrace.errors import InvalidError, shown
from knowtrace.files.contents import Contents, read_file
from knowtrace.files.problems import Kind
from knowtrace.files.responses import DETAILS, Responses
from knowtrace.ingest.duplicates import Fate
from knowtrace.ingest.students import still_erased
from knowtrace.inputs import ImportOptions
from knowtrace.replies import Cause, ImportResult, MergedAlias, rfc3339_or_none
from knowtrace.settings import Settings
from knowtrace.store import (
    Connection,
    Database,
    aliases,
    catalogue,
    import_reports,
    imports,
    jobs,
    responses,
    students,
    uploads,
)
from knowtrace.store.courses import CourseRow
from knowtrace.store.jobs import JobRow
from knowtrace.transfer.lists import store_lists
from knowtrace.transfer.matching import Matcher, fate_is, find_questions
from knowtrace.transfer.same_day import SameDay
from knowtrace.transfer.steps import NAMES_PER_STEP, Steps
from knowtrace.transfer.storing import store_window
from knowtrace_models.progress import Progress, part_of

_PREVIEW_ROWS = 10
_MOST_LISTED_MERGES = 1000
_LEFT_OUT: dict[Fate, tuple[Kind, str]] = {
    Fate.CONFLICT: ("rejected", "it is stored with another mark; the option on_conflict=replace takes the file's"),
    Fate.CLASH: ("rejected", "another response has this response_id"),
    Fate.ERASED: ("skipped", "its student has been erased"),
    Fate.EXPIRED: ("skipped", "it is older than the course's retention period"),
}


def run_import(database: Database, job: JobRow, course_name: str, progress: Progress, settings: Settings) -> None:
    options, folder = ImportOptions.model_validate(job.request), settings.folder()
    with tempfile.TemporaryFile(dir=folder) as file:
        with database.read() as connection:
            for chunk in uploads.chunks(connection, job.id):
                progress(0)
                file.write(zstd.decompress(chunk))
        with read_file(file, options, folder, part_of(progress, 0, 0.3)) as contents:
            _Import(Steps(database, job, course_name), options, contents).run(part_of(progress, 0.3, 1))


class _Import:
    def __init__(self, steps: Steps, options: ImportOptions, contents: Contents) -> None:
        self._steps, self._options, self._contents, self._problems = steps, options, contents, contents.problems
        self._preview: list[dict[str, Any]] = []
        self._merges: list[MergedAlias] = []
        with steps.database.read() as connection:
            course, file = steps.course(connection), contents.responses
            self._record = imports.find(connection, course, steps.job.id)  # of an attempt that was interrupted
            self._anonymous = bool(file and file.unnamed_rows and not file.timed)
            self._fingerprint = file.fingerprint if file else None
            self._seen = bool(imports.with_fingerprint(connection, course, self._fingerprint))

    def run(self, progress: Progress) -> None:
        options = self._options
        self._leave_out_erased()
        tally = None if self._record else self._rehearse(part_of(progress, 0, 1 if options.dry_run else 0.2))
        if options.strict and not options.dry_run and not self._record and self._problems.count("rejected"):
            raise InvalidError(
                f"Nothing was stored, as the import is strict and {self._problems.count('rejected'):,} of the rows "
                f"cannot be: {self._problems.first('rejected')}. A dry run lists them all."
            )
        if not options.dry_run:
            tally = self._store(progress)
        assert tally is not None
        with self._steps.step() as step:
            if not options.dry_run:
                done = {"state": "stored", "fingerprint": self._fingerprint, "accepted": tally["accepted"]}
                imports.update(step.connection, self._steps.job.id, **done)
            result = import_reports.without_erased(step.connection, step.course, self._result(tally))
            jobs.succeed(step.connection, self._steps.job, result)

    def _leave_out_erased(self) -> None:
        """Of a list of students, those who have been erased and have not come back."""
        said = self._contents.catalogue
        if self._contents.reading.layout.holds == "students":
            with self._steps.database.read() as connection:
                course = self._steps.course(connection)
                ids = {main: {main, *said.aliases.get(main, ())} for main in said.groups | said.aliases}
                erased = still_erased(connection, course, set().union(*ids.values()))
            for main in (main for main, names in ids.items() if names & erased):
                said.groups.pop(main, None)
                said.aliases.pop(main, None)
                self._problems.causes["skipped"][_LEFT_OUT[Fate.ERASED][1]] += 1

    def _rehearse(self, progress: Progress) -> Counter[str]:
        """Ask what has to be asked and, where it is needed, work out what would happen."""
        options, file = self._options, self._contents.responses
        tally: Counter[str] = Counter()
        if not file:
            self._preview = self._listed()
            listed = store_lists(self._steps, self._contents, progress, keep=False)
            self._merges = listed.merges
            return listed.tally
        if self._anonymous and not self._seen and not options.order and self._has_known_students(file):
            raise InvalidError(
                "The file has neither response ids nor times, and some of its students have responses already. "
                "Set the option order to before or after, to say where its rows belong. All will be new attempts."
            )
        headers = file.questions if self._contents.reading.wide else []
        doubtful = headers and not (options.question_prefix or options.same_questions or self._seen)
        may_repeat_days = file.has_rows_without_time_of_day and not (options.same_day or self._seen)
        if not (doubtful or may_repeat_days or options.dry_run or options.strict):
            return tally
        with self._steps.database.read() as connection:
            course = self._steps.course(connection)
            matcher = self._matcher(connection, course, file)
            numbers, same_day = matcher.questions["number"], SameDay(matcher)
            counts = catalogue.counts(connection, course.id, numbers.drop_nulls()) if doubtful else {}
            for rows in self._windows(file, progress):
                rows = matcher.match(connection, course, rows)
                same_day.note(rows)
                self._count(rows, tally, note=options.dry_run or options.strict)
                self._preview = self._preview or self._shown(file, rows.filter(pl.col("barred").is_null()))
            # A cumulative export of the same quiz holds most of what is stored. Another quiz holds none of it.
            stored, matched = sum(total for _, total in counts.values()), file.rows - tally["accepted"]
            if doubtful and 2 * matched < min(stored, file.rows):
                raise InvalidError(
                    f"The course has a question {shown(headers[numbers.is_not_null().arg_max() or 0])} already. If "
                    "this is another quiz, set the option question_prefix to keep them apart. If it is the same quiz, "
                    "set the option same_questions."
                )
            if may_repeat_days:
                same_day.require_clear(connection, course)
        return tally

    def _has_known_students(self, file: Responses) -> bool:
        with self._steps.database.read() as connection:
            course = self._steps.course(connection)
            for some in batched(file.students if course.responses else [], NAMES_PER_STEP):
                names = [*some, *aliases.resolve(connection, course, "student", some).values()]
                if responses.with_any(connection, students.keys_of(connection, course.id, names).values()):
                    return True
        return False

    def _store(self, progress: Progress) -> Counter[str]:
        steps, file, before = self._steps, self._contents.responses, self._options.order == "before"
        record = self._record
        if not record:
            with steps.step() as step:
                if before and file:
                    step.course = step.course._replace(first_stamp=step.course.first_stamp - file.rows - 1)
                # An erasure may have taken a student's id out of it since the job began.
                filename = jobs.get(step.connection, step.course, steps.job.id).request["filename"]
                first = step.course.first_stamp if before else step.course.stamp
                record = imports.add(step.connection, step.course, steps.job.id, filename, first)
        assert record
        share = len(file.questions) / (len(file.questions) + file.rows / 4) if file else 1
        listed = store_lists(steps, self._contents, part_of(progress, 0, share), keep=True)
        self._merges = listed.merges
        if not file:
            return listed.tally
        with steps.database.read() as connection:
            matcher = self._matcher(connection, steps.course(connection), file)
        tally: Counter[str] = Counter()
        done, rest = 0, part_of(progress, share, 1)
        for rows in file.windows():
            part = part_of(rest, done / file.rows, (done := done + len(rows)) / file.rows)
            self._count(store_window(steps, record, matcher, rows, part, before=before), tally, note=True)
        return tally

    def _matcher(self, connection: Connection, course: CourseRow, file: Responses) -> Matcher:
        return Matcher(
            file,
            find_questions(connection, course, file.questions),
            self._steps.job,
            self._options.on_conflict,
            imported_before=self._seen and self._anonymous,
            all_days_new=self._options.same_day == "new" and not self._seen,
        )

    @staticmethod
    def _windows(file: Responses, progress: Progress) -> Iterator[pl.DataFrame]:
        for rows in file.windows():
            progress(rows["position"][0] / file.rows)
            yield rows

    def _count(self, rows: pl.DataFrame, tally: Counter[str], *, note: bool) -> None:
        for name, fate in (("accepted", Fate.NEW), ("updated", Fate.REGRADE)):
            tally[name] += rows.select(fate_is(fate).sum()).item()
        for fate, (kind, cause) in _LEFT_OUT.items() if note else ():
            self._problems.add(kind, some := rows.filter(fate_is(fate)), cause)
            tally[kind] += len(some)

    def _shown(self, file: Responses, rows: pl.DataFrame) -> list[dict[str, Any]]:
        preview = []
        for row in rows.bottom_k(_PREVIEW_ROWS, by=["line", "position"]).sort("line", "position").iter_rows(named=True):
            mention = file.catalogue.questions[file.questions[row["question"]]]
            fields = {"line": row["line"], "student_id": row["name"], "question_id": file.questions[row["question"]]}
            fields |= {name: row[name] for name in ("correct", "score", "response_id", *DETAILS)}
            fields["answered_at"] = rfc3339_or_none(row["answered_at"])
            preview.append(fields | {"skills": mention.skills, "path": mention.path})
        return preview

    def _listed(self) -> list[dict[str, Any]]:
        said, holds = self._contents.catalogue, self._contents.reading.layout.holds
        if holds == "skills":
            return [{"skill_id": name, "title": said.titles[name]} for name in list(said.titles)[:_PREVIEW_ROWS]]
        if holds == "students":
            names = list(said.groups | said.aliases)[:_PREVIEW_ROWS]
            return [
                {"student_id": name, "groups": said.groups.get(name), "aliases": said.aliases.get(name)}
                for name in names
            ]
        return [
            {"question_id": name, "skills": each.skills, "path": each.path, "aliases": said.aliases.get(name)}
            for name, each in list(said.questions.items())[:_PREVIEW_ROWS]
        ]

    def _result(self, tally: Counter[str]) -> ImportResult:
        (reading, said, file, problems), dry_run = self._contents, self._options.dry_run
        used = {*reading.places.values(), *reading.wide.values()}
        return ImportResult(
            accepted=tally["accepted"],
            duplicates=file.rows - tally.total() if file else tally["duplicates"],
            updated=tally["updated"],
            skipped=problems.count("skipped"),
            rejected=problems.count("rejected"),
            causes=[
                Cause(kind=kind, cause=c, rows=n)
                for kind in problems.causes
                for c, n in problems.causes[kind].most_common()
            ],
            rejected_lines=problems.listed("rejected"),
            skipped_lines=problems.listed("skipped"),
            questions_with_differing_skills=len(said.with_differing_skills),
            layout=reading.layout.name,
            holds=reading.layout.holds,
            columns=reading.columns,
            unused_columns=[name[:100] for at, name in enumerate(reading.header[1]) if at not in used and name.strip()][
                :200
            ],
            merges=self._merges[:_MOST_LISTED_MERGES],
            dry_run=dry_run,
            preview=self._preview if dry_run else [],
        )
