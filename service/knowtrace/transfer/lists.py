"""Storing what a file says besides responses. What it overwrites is noted, for an undo."""

from collections import Counter
from itertools import batched

from knowtrace.files.contents import Contents
from knowtrace.ingest.aliases import declare
from knowtrace.ingest.questions import note_questions
from knowtrace.ingest.students import group_students
from knowtrace.replies import CatalogueReceipt
from knowtrace.store import aliases, catalogue, imports
from knowtrace.store.aliases import Kind
from knowtrace.transfer.steps import NAMES_PER_STEP, Steps
from knowtrace_models.progress import Progress


def store_lists(
    steps: Steps, contents: Contents, progress: Progress, *, keep: bool
) -> tuple[dict[str, int], Counter[str]]:
    """Each question's number, and a tally. Without `keep`, every step is rolled back. Doing it twice does no harm."""
    said, holds, job = contents.catalogue, contents.reading.layout.holds, steps.job.id
    numbers: dict[str, int] = {}
    tally: Counter[str] = Counter()

    def count(receipt: CatalogueReceipt) -> None:
        tally.update(accepted=receipt["created"], updated=receipt["updated"], duplicates=receipt["unchanged"])

    merging: Counter[str] = Counter()
    kind: Kind = "student" if holds == "students" else "question"
    if wishes := [(main, others) for main, others in said.aliases.items() if others]:
        with steps.step(keep=keep) as step:  # all in one, since one of them can be refused
            step.course, new = declare(step.connection, step.course, kind, wishes, merging)
            imports.note_change(step.connection, job, f"{kind} aliases", new if keep else [])
            if holds == "students" and not said.groups:
                tally.update(accepted=merging["created"], duplicates=merging["unchanged"])
    for done, names in enumerate(batched(said.questions, NAMES_PER_STEP)):
        progress(done * NAMES_PER_STEP / len(said.questions))
        if done == 1:
            steps.database.refresh_statistics("questions", "skills", "path_nodes")
        with steps.step(keep=keep) as step:
            mains = aliases.resolve(step.connection, step.course, "question", names)
            mentions = [(mains.get(name, name), said.questions[name]) for name in names]
            step.course, found, receipt, edits = note_questions(step.connection, step.course, mentions, job)
            imports.note_change(step.connection, job, "questions", edits if keep else [])
            numbers |= {name: found[mains.get(name, name)] for name in names}
            count(receipt)
    for names in batched(said.titles, NAMES_PER_STEP):
        with steps.step(keep=keep) as step:
            known = {
                name: row.title for name, row in catalogue.find_skills(step.connection, step.course.id, names).items()
            }
            changed = {name: said.titles[name] for name in names if said.titles[name] != known.get(name)}
            catalogue.set_titles(step.connection, step.course.id, changed)
            imports.note_change(
                step.connection, job, "titles", [[name, known.get(name), changed[name]] for name in changed if keep]
            )
            updated = sum(known.get(name) is not None for name in changed)
            count(
                CatalogueReceipt(created=len(changed) - updated, updated=updated, unchanged=len(names) - len(changed))
            )
    for some in batched(said.groups.items(), NAMES_PER_STEP):
        with steps.step(keep=keep) as step:
            step.course, receipt, changes = group_students(step.connection, step.course, some)
            imports.note_change(step.connection, job, "groups", changes if keep else [])
            count(receipt)
    return numbers, tally
