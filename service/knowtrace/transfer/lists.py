"""Storing what a file says besides responses. What it overwrites is noted, for an undo."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import batched

from knowtrace.files.contents import Contents
from knowtrace.ingest.aliases import declare
from knowtrace.ingest.questions import note_questions
from knowtrace.ingest.students import group_students
from knowtrace.replies import CatalogueReceipt, MergedAlias
from knowtrace.store import aliases, catalogue, effects
from knowtrace.store.aliases import Kind
from knowtrace.store.effects import Effect
from knowtrace.transfer.steps import NAMES_PER_STEP, Step, Steps
from knowtrace_models.progress import Progress


@dataclass
class Listed:
    """What came of a file's lists."""

    tally: Counter[str] = field(default_factory=Counter)
    merges: list[MergedAlias] = field(default_factory=list)

    def count(self, receipt: CatalogueReceipt) -> None:
        self.tally.update(accepted=receipt["created"], updated=receipt["updated"], duplicates=receipt["unchanged"])


def store_lists(steps: Steps, contents: Contents, progress: Progress, *, keep: bool) -> Listed:
    """Without `keep`, every step is rolled back. Doing it twice does no harm."""
    said, holds, job = contents.catalogue, contents.reading.layout.holds, steps.job.id
    listed = Listed()
    kind: Kind = "student" if holds == "students" else "question"
    if wishes := [(main, others) for main, others in said.aliases.items() if others]:
        with steps.step(keep=keep) as step:  # all in one, since one of them can be refused
            step.course, merging, listed.merges = declare(step.connection, step.course, kind, wishes, job)
            if holds == "students" and not said.groups:
                listed.tally.update(accepted=merging["created"], duplicates=merging["unchanged"])
    for done, names in enumerate(batched(said.questions, NAMES_PER_STEP)):
        progress(done * NAMES_PER_STEP / len(said.questions))
        if done == 1:
            steps.database.refresh_statistics("questions", "skills", "path_nodes")
        with steps.step(keep=keep) as step:
            mains = aliases.resolve(step.connection, step.course, "question", names)
            mentions = [(mains.get(name, name), said.questions[name]) for name in names]
            step.course, _, receipt = note_questions(step.connection, step.course, mentions, job)
            listed.count(receipt)
    for titles in batched(said.titles.items(), NAMES_PER_STEP):
        with steps.step(keep=keep) as step:
            listed.count(_set_titles(step, job, dict(titles)))
    for groups in batched(said.groups.items(), NAMES_PER_STEP):
        with steps.step(keep=keep) as step:
            step.course, receipt = group_students(step.connection, step.course, groups, job)
            listed.count(receipt)
    return listed


def _set_titles(step: Step, job: int, titles: dict[str, str]) -> CatalogueReceipt:
    known = {name: row.title for name, row in catalogue.find_skills(step.connection, step.course.id, titles).items()}
    changed = {name: title for name, title in titles.items() if title != known.get(name)}
    catalogue.set_titles(step.connection, step.course.id, changed)
    given = {name: effects.change(known.get(name), title) for name, title in titles.items()}
    step.course = effects.record(step.connection, step.course, job, Effect.TITLE, given)
    updated = sum(known.get(name) is not None for name in changed)
    return CatalogueReceipt(created=len(changed) - updated, updated=updated, unchanged=len(titles) - len(changed))
