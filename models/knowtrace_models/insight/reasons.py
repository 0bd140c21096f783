"""Why a prediction is what it is. The model that made it is asked again, with less and less of the student's history.

The steps between its answers are the reasons, so they add up to the prediction exactly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knowtrace_models.arrays import Floats, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.forecast import Counts, forecast
from knowtrace_models.log import Log
from knowtrace_models.replay import replay
from knowtrace_models.trained import TrainedModel

RECENT = 5
FACTORS = ("question_difficulty", "overall_ability", "earlier_work_on_skill", "recent_work_on_skill", "groups")


class Reasons(NamedTuple):
    start: float
    """The share of the course's responses that are right."""
    effects: Floats
    """A row for each ask, with what each of FACTORS adds to the probability."""
    evidence: Floats
    """For each ask, the right answers and all answers behind the three factors of the student's own work."""


def reasons_for(
    model: TrainedModel | None,
    catalogue: Catalogue,
    asks: Log,
    histories: Sequence[Log],
    question: Counts,
    course: Counts,
    probability: Floats,
) -> Reasons:
    """`histories` has the student's responses before each ask, and `probability` what was served for it."""
    parts, evidence = [], np.zeros((len(asks), 3, 2))
    for place, (asked, history) in enumerate(zip(asks["question"], histories, strict=True)):
        owners, skills = catalogue.skills.pairs(history["question"])
        shared = np.isin(skills, catalogue.skills.pairs(np.array([asked]))[1])
        related = np.flatnonzero((sums(owners, shared, len(history)) > 0) | (history["question"] == asked))
        stage = np.zeros(len(history), np.int64)
        stage[related], stage[related[-RECENT:]] = 1, 2
        evidence[place] = np.column_stack([sums(stage, history["correct"], 3), sums(stage, None, 3)])
        parts += [history[stage < known] for known in range(4)]
    lengths = np.array([len(part) for part in parts])
    log, again = np.concatenate(parts), np.repeat(asks, 4)
    log["student"], again["student"] = np.repeat(np.arange(len(parts)), lengths), np.arange(len(parts))
    logits = replay(model.predictor, catalogue, log, again, np.cumsum(lengths)) if model else np.zeros(len(again))
    student = Counts(sums(log["student"], log["correct"], len(parts)), lengths.astype(np.float64))
    others = (Counts(np.repeat(each.right, 4), np.repeat(each.total, 4)) for each in (question, course))
    steps = forecast(
        model, catalogue, again, logits, student, next(others), next(others), np.zeros(len(again))
    ).probability
    start = float(course.rate(0.5, 2.0)[0])
    return Reasons(start, np.diff(np.column_stack([steps.reshape(-1, 4), probability]), prepend=start), evidence)
