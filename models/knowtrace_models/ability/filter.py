"""A Kalman-style filter of what a student can do.

    logit = easiness(question) + ability + form + sum(edge(skill)) / (number of skills) ** pooling

`ability` lasts. `form` is how the last few minutes have gone, and fades. A skill's `edge` rises with practice, and
fades while the student is away from it. The belief about an edge is kept given the ability, as a mean, a slope and a
variance, so that a hundred answers on one skill do not pass for a hundred about the student. Each response moves the
beliefs by assumed-density filtering. A question that is tried again at once has its own offset, and says less.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, kernel
from knowtrace_models.catalogue import Catalogue, Tags
from knowtrace_models.log import ASKED, Log
from knowtrace_models.pace import PACE_SIZE, REPEATS, Pace, pace_of
from knowtrace_models.protocol import States
from knowtrace_models.slots import Places, Slots
from knowtrace_models.storage import storable

_SKILL_WIDTH = 6
_OWN_SIZE = 4
_HOUR_S = 3600.0


class Dynamics(NamedTuple):
    """The variances are in squared logits."""

    ability_variance: float = 0.6
    ability_drift: float = 0.001
    """Added to the variance by each response."""
    form_variance: float = 0.2
    form_fading: float = 0.15
    """The share that is lost with each response."""
    edge_variance: float = 0.5
    edge_drift: float = 0.01
    learning: float = 0.1
    """What the first response on a skill adds to the edge. The n-th adds 1/n of it."""
    fading_by_steps: float = 0.05
    fading_by_time: float = 0.03
    """An edge is left with (1 + responses in between) ** -by_steps * (1 + hours) ** -by_time of itself."""
    pooling: float = 0.6
    repeat_weight: float = 0.6


BELIEF = (
    "expected",  # the logit of a right answer
    "standing",  # the student's part of it, before the uncertainty flattens it
    "flattening",
    "ability",
    "ability_variance",
    "form",
    "edge",
    "edge_variance",
    "weakest_edge",
)
MEASURES = (
    "lasting_variance",  # of the ability and the edge together
    "with_ability",  # their covariance with the ability
    "information",  # that the answer would bring
    "repeat",
)
EXPECTED, STANDING, FLATTENING = range(3)


@storable("ability_filter")
@dataclass(frozen=True)
class AbilityFilter:
    dynamics: Floats
    """The values of a `Dynamics`."""
    repeat_effects: Floats
    skills: Slots
    timed: bool
    """Whether the training had times. If not, nothing is known of what a pause does, and later times are ignored."""

    @classmethod
    def untuned(cls, skills: Tags, timed: bool) -> AbilityFilter:
        dynamics = Dynamics() if timed else Dynamics(fading_by_time=0.0)
        return cls(np.array(dynamics), np.zeros(REPEATS), Slots.for_tags(skills, _SKILL_WIDTH), timed)

    def state_size(self, capacity: Ints) -> Ints:
        return PACE_SIZE + _OWN_SIZE + self.skills.state_size(capacity)

    def locate(self, states: States, steps: Log, catalogue: Catalogue) -> tuple[Pace, Places]:
        table = states.after(PACE_SIZE + _OWN_SIZE)
        return pace_of(states, steps, self.timed), self.skills.find(table, steps, catalogue.skills, steps["question"])

    def follow(
        self,
        states: States,
        steps: Log,
        pace: Pace,
        places: Places,
        easiness: Floats,
        discrimination: Floats | float = 1.0,
    ) -> Floats:
        """The belief just before each step, with the columns of BELIEF and of MEASURES."""
        state = (states.values, states.values.view(np.float32), states.start + PACE_SIZE)
        offsets = easiness + self.repeat_effects[pace["repeat"]]
        return _follow(
            *state, steps, pace, places.bounds, places.rows, offsets, np.full(len(steps), discrimination), self.dynamics
        )


@kernel
def _follow(
    values: Floats,
    words: NDArray[np.float32],
    start: Ints,
    steps: Log,
    pace: Pace,
    bounds: Ints,
    rows: Ints,
    easiness: Floats,
    discrimination: Floats,
    dynamics: Floats,
) -> Floats:
    """A state holds variances as differences from their priors. A skill's row: the mean, the slope and the variance of
    its edge, its number of responses, and the step and the time of the last."""
    ability_prior, ability_drift, form_prior, form_fading, edge_prior, edge_drift = dynamics[:6]
    learning, by_steps, by_time, pooling, repeat_weight = dynamics[6:]
    beliefs = np.empty((len(steps), len(BELIEF) + len(MEASURES)))
    most = np.diff(bounds).max() if len(steps) else 0
    shares, edges = np.maximum(np.arange(most + 1), 1) ** -pooling, np.empty((most, 3))
    for row, step in enumerate(steps):
        at, first, count, now = start[step.student], bounds[row], bounds[row + 1] - bounds[row], pace[row]
        ability, ability_variance = values[at], values[at + 1] + ability_prior
        fresh = 0.0 if now.pause else 1.0
        form, form_variance = fresh * values[at + 2], fresh * values[at + 3] + form_prior

        share, edge, slope, edge_variance, weakest = shares[count], 0.0, 1.0, 0.0, np.inf if count else 0.0
        for place in range(count):
            mean = tilt = narrowing = 0.0
            own = rows[first + place]
            if own >= 0 and words[own + 3]:
                between, hours = now.responses - words[own + 4], max(now.now - words[own + 5], 0.0) / _HOUR_S
                kept = 1.0
                if between > 0 or now.pause:
                    kept = np.exp(-by_steps * np.log1p(between) - by_time * np.log1p(hours))
                mean, tilt, narrowing = kept * words[own], kept * words[own + 1], kept**2 * words[own + 2]
            edges[place, 0], edges[place, 1], edges[place, 2] = mean + tilt * ability, tilt, narrowing + edge_prior
            edge, slope = edge + share * edges[place, 0], slope + share * tilt
            edge_variance, weakest = edge_variance + share**2 * edges[place, 2], min(weakest, edges[place, 0])

        slope, weight = max(slope, 0.0), discrimination[row] * (repeat_weight if now.repeat else 1.0)
        from_ability = slope * ability_variance
        flattening = 1 / np.sqrt(1 + np.pi / 8 * weight**2 * (slope * from_ability + edge_variance + form_variance))
        standing = weight * (ability + form + edge)
        expected = flattening * (easiness[row] + standing)
        chance, scale = 1 / (1 + np.exp(-expected)), weight * flattening
        surprise, information = scale * (step.correct - chance), scale**2 * chance * (1 - chance)
        belief = (expected, standing, flattening, ability, ability_variance, form, edge, edge_variance, weakest)
        for column, value in enumerate(
            (*belief, slope * from_ability + edge_variance, from_ability, information, 1.0 * now.repeat)
        ):
            beliefs[row, column] = value
        if step.correct == ASKED:
            continue

        values[at] = ability + from_ability * surprise
        values[at + 1] = ability_variance - from_ability**2 * information + ability_drift - ability_prior
        values[at + 2] = (1 - form_fading) * (form + form_variance * surprise)
        values[at + 3] = (1 - form_fading) ** 2 * (form_variance - form_variance**2 * information - form_prior)
        given_ability = information / (1 - information * slope * from_ability)
        for place in range(count):
            own = rows[first + place]
            if own >= 0:
                mean, tilt, variance = edges[place, 0], edges[place, 1], edges[place, 2]
                moved = (share * variance + tilt * from_ability) * surprise
                learned = 0.0 if now.repeat else learning / (1 + words[own + 3])
                if not step.correct:  # practice makes up for half of a wrong answer at most
                    learned = min(learned, max(-moved - from_ability * surprise, 0.0) / 2)
                tilt -= share * variance * given_ability * slope
                words[own], words[own + 1] = mean + moved + learned - tilt * values[at], tilt
                words[own + 2] = min(variance - (share * variance) ** 2 * given_ability + edge_drift - edge_prior, 1.0)
                words[own + 3], words[own + 4], words[own + 5] = words[own + 3] + 1, now.responses + 1, now.answered
    return beliefs
