"""Why a prediction is what it is. The model that made it is asked again, with less and less of the student's history.

The steps between its answers are the reasons, so they add up to the prediction exactly.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.forecast import Counts, forecast
from knowtrace_models.log import Log
from knowtrace_models.replay import replay
from knowtrace_models.trained import TrainedModel

RECENT = 5
_STEPS = 4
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
    histories: Iterable[tuple[Log, Sequence[int]]],
    question: Counts,
    course: Counts,
    probability: Floats,
) -> Reasons:
    """`histories` has students' responses, each with the places of the asks that follow them. `probability` has what
    was served for each ask.

    It takes one history at a time, so the memory does not grow with the number of asks.
    """
    logits, evidence = np.zeros((len(asks), _STEPS)), np.zeros((len(asks), _STEPS - 1, 2))
    for history, places in histories:
        alike: dict[bytes, list[int]] = {}  # asks on the same skills divide the history alike, and share its replays
        for place in places:
            alike.setdefault(_stages(history, asks["question"][[place]], catalogue).tobytes(), []).append(place)
        for packed, some in alike.items():
            stage = np.frombuffer(packed, np.int8)
            evidence[some] = np.column_stack([sums(stage, history["correct"], 3), sums(stage, None, 3)])
            if model:
                logits[some] = _logits_by_step(model, catalogue, history, stage, asks[some])
    known = np.cumsum(np.pad(evidence, ((0, 0), (1, 0), (0, 0))), axis=1).reshape(-1, 2)
    question, course = (Counts(*(np.repeat(part, _STEPS) for part in each)) for each in (question, course))
    again = np.repeat(asks, _STEPS)
    steps = forecast(model, catalogue, again, logits.ravel(), Counts(*known.T), question, course, np.zeros(len(again)))
    start = float(course.rate(0.5, 2.0)[0])
    chances = np.column_stack([steps.probability.reshape(-1, _STEPS), probability])
    return Reasons(start, np.diff(chances, prepend=start), evidence)


def _stages(history: Log, asked: Ints, catalogue: Catalogue) -> NDArray[np.int8]:
    """For each response: 2 if it is among the latest on the asked question or its skills, 1 if an earlier one, or 0."""
    questions, place = np.unique(history["question"], return_inverse=True)
    owners, skills = catalogue.skills.pairs(questions)
    shared = np.isin(skills, catalogue.skills.pairs(asked)[1])
    related = np.flatnonzero(((sums(owners, shared, len(questions)) > 0) | (questions == asked))[place])
    stage = np.zeros(len(history), np.int8)
    stage[related], stage[related[-RECENT:]] = 1, 2
    return stage


def _logits_by_step(
    model: TrainedModel, catalogue: Catalogue, history: Log, stage: NDArray[np.int8], asks: Log
) -> Floats:
    """For each ask, its logit after none of the stages, and after the first one, two and three."""
    parts = [history[stage < known] for known in range(_STEPS)]
    lengths = np.array([len(part) for part in parts])
    log, again = np.concatenate(parts), np.repeat(asks, _STEPS)
    log["student"], again["student"] = np.repeat(np.arange(_STEPS), lengths), np.tile(np.arange(_STEPS), len(asks))
    return replay(model.predictor, catalogue, log, again, np.cumsum(lengths)[again["student"]]).reshape(-1, _STEPS)
