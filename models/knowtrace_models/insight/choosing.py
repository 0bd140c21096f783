"""Which question to ask next."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knowtrace_models.arrays import Floats, Ints, logit, sigmoid
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.insight.gauge import Beliefs, Gauge
from knowtrace_models.log import Log, make_asks

_NEAREST, _SPREAD = 200, 100
_VARIETY = 0.03  # of probability: questions within about this much of each other take turns


class Assessment(NamedTuple):
    order: Ints
    """Places among the candidates, the most informative first."""
    ability: float
    standard_error: float


def _after(gauge: Gauge, history: Log, candidates: Ints, at: float, catalogue: Catalogue) -> Beliefs:
    beliefs = gauge.follow(np.concatenate([history, make_asks(0, candidates, at)]), catalogue)
    return Beliefs(*(column[len(history) :] for column in beliefs))


def _least(scores: Floats, count: int) -> Ints:
    some = np.argpartition(scores, count)[:count] if count < len(scores) else np.arange(len(scores))
    return some[np.argsort(scores[some], kind="stable")]


def for_practice(
    gauge: Gauge,
    history: Log,
    candidates: Ints,
    at: float,
    catalogue: Catalogue,
    chance_of: Callable[[Ints], Floats],
    *,
    target: float,
    count: int,
    avoid_last: int,
    random: np.random.Generator,
) -> tuple[Ints, Floats]:
    """Places among the candidates, and their chances. `chance_of` asks the serving model about some places.

    A recent question is taken only when the others have run out, and then the one that is longest ago.
    """
    recent = history["question"][len(history) - min(avoid_last, len(history)) :]
    recency = np.zeros(max(candidates.max(initial=0), recent.max(initial=0)) + 2)
    recency[recent] = np.arange(1, len(recent) + 1)
    penalty, places = 100 * recency[candidates], np.arange(len(candidates))
    if len(candidates) > _NEAREST + _SPREAD:
        # The gauge is far cheaper than the model. A sample from the whole bank shows by how much the two differ.
        rough, sample = (
            _after(gauge, history, candidates, at, catalogue).expected,
            random.choice(places, _SPREAD, replace=False),
        )
        slope, offset = np.polyfit(rough[sample] + random.normal(0, 1e-3, _SPREAD), logit(chance_of(sample)), 1)
        gaps = np.abs(sigmoid(offset + slope * rough) - target) + _VARIETY * random.random(len(rough))
        places = _least(gaps + penalty, _NEAREST)
    chance = chance_of(places)
    best = _least(np.abs(chance - target) + _VARIETY * random.random(len(places)) + penalty[places], count)
    return places[best], chance[best]


def for_assessment(
    gauge: Gauge, history: Log, candidates: Ints, skills: Ints, at: float, catalogue: Catalogue, *, count: int
) -> Assessment:
    """By how much an answer would narrow the belief: about the overall ability or, with `skills`, about the standing in
    the question's own. The estimate is then their mean, and its error the largest of theirs. No question comes
    twice."""
    beliefs = _after(gauge, history, np.append(candidates, -1), at, catalogue)
    gain = (beliefs.information * (beliefs.lasting_variance if len(skills) else beliefs.with_ability) ** 2)[:-1]
    fresh = np.flatnonzero(~np.isin(candidates, history["question"]))
    order = fresh[_least(-gain[fresh], count)]
    if not len(skills):
        return Assessment(order, float(beliefs.ability[-1]), float(beliefs.ability_variance[-1] ** 0.5))
    zeros = np.zeros(len(skills), np.int64)
    own = gauge.on_skills(history, zeros, skills, np.full(len(skills), at), zeros + len(history), catalogue)
    return Assessment(order, float(np.mean(own.ability + own.edge)), float(own.lasting_variance.max() ** 0.5))
