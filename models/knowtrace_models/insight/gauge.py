"""The gauge: the ability filter with a discrimination for each question. Every version has one, whatever predicts.

    logit = easiness(question) + discrimination(question) * standing

A student's **mastery** of a skill is the share of its questions that they would now get right at the first attempt.
With `e` the easiness of those questions, and `s` the student's lasting standing in the skill, that is close to

    sigmoid((s + mean(e)) / sqrt(1 + pi / 8 * variance(e)))
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from knowtrace_models.ability.filter import BELIEF, MEASURES, AbilityFilter
from knowtrace_models.arrays import Floats, Ints, logit, look_up, sigmoid, sums
from knowtrace_models.catalogue import Catalogue, Tags
from knowtrace_models.log import ASKED, Log, make_asks
from knowtrace_models.pooling import Pooled
from knowtrace_models.replay import batches, interleaved
from knowtrace_models.storage import storable

COVERAGE = 0.9
_Z = 1.6449
_PRIOR_RESPONSES = 5


class Beliefs(NamedTuple):
    """Of each step, in logits. The fields are the filter's."""

    expected: Floats
    standing: Floats
    flattening: Floats
    ability: Floats
    ability_variance: Floats
    edge: Floats
    lasting_variance: Floats
    with_ability: Floats
    information: Floats
    repeat: Floats


_COLUMNS = [(*BELIEF, *MEASURES).index(name) for name in Beliefs._fields]


class Interval(NamedTuple):
    value: Floats
    low: Floats
    high: Floats

    @classmethod
    def around(cls, mean: Floats, variance: Floats) -> Interval:
        return cls(mean, mean - _Z * np.sqrt(variance), mean + _Z * np.sqrt(variance))


@storable("mastery_model")
@dataclass(frozen=True)
class Gauge:
    filter: AbilityFilter
    easiness: Pooled
    discrimination: Floats
    """By question number. It is 1 for a question beyond them."""

    @classmethod
    def from_counts(cls, right: Floats, total: Floats, catalogue: Catalogue) -> Gauge:
        """For a course that has no model yet."""
        overall = (right.sum() + 1) / (total.sum() + 2)
        easiness = Pooled(
            logit((right + _PRIOR_RESPONSES * overall) / (total + _PRIOR_RESPONSES)),
            float(logit(np.asarray(overall))),
            np.zeros(0),
            np.zeros(0),
        )
        return cls(AbilityFilter.untuned(catalogue.skills, timed=True), easiness, np.zeros(0))

    def with_new(self, questions: Ints, counts: tuple[Floats, Floats], catalogue: Catalogue) -> Gauge:
        """Questions that are new since the training, moved by their right answers and all answers as predictions
        are."""
        placed, (right, total) = self.easiness.placed(questions, catalogue), counts
        value = np.pad(
            self.easiness.value,
            (0, max(int(questions.max()) + 1 - len(self.easiness.value), 0)),
            constant_values=np.nan,
        )
        value[questions] = logit((right + _PRIOR_RESPONSES * sigmoid(placed)) / (total + _PRIOR_RESPONSES))
        return replace(self, easiness=replace(self.easiness, value=value))

    def follow(self, steps: Log, catalogue: Catalogue) -> Beliefs:
        """Just before each step of whole histories."""
        columns = np.empty((len(_COLUMNS), len(steps)))
        for rows, states, some in batches(self.filter, steps):
            pace, places = self.filter.locate(states, some, catalogue)
            easiness, weights = (
                self.easiness.of(some["question"], catalogue),
                look_up(self.discrimination, some["question"], 1.0),
            )
            columns[:, rows] = self.filter.follow(states, some, pace, places, easiness, weights).T[_COLUMNS]
        return Beliefs(*columns)

    def ask(self, log: Log, asks: Log, before: Ints, catalogue: Catalogue) -> Beliefs:
        """For asks that are placed as `replay` places them."""
        steps, order = interleaved(log, asks, before)
        rows = np.flatnonzero(steps["correct"] == ASKED)[np.argsort(order)]
        return Beliefs(*(column[rows] for column in self.follow(steps, catalogue)))

    def on_skills(
        self, log: Log, students: Ints, skills: Ints, times: Floats, before: Ints, catalogue: Catalogue
    ) -> Beliefs:
        """As if each student were asked a question that has this one skill."""
        first = max(len(catalogue.skills.count), len(self.easiness.value), int(log["question"].max(initial=0)) + 1)
        distinct, place = np.unique(skills, return_inverse=True)
        tags = catalogue.skills.updated(range(first, first + len(distinct)), distinct[:, None].tolist())
        return self.ask(log, make_asks(students, first + place, times), before, Catalogue(tags, catalogue.path))

    def scale(self, questions: Ints, catalogue: Catalogue) -> Scale:
        """Of the skills, over these questions."""
        return Scale.of(self.easiness.of(questions, catalogue), questions, catalogue.skills, self.easiness.mean)


class Scale(NamedTuple):
    """The mean and the variance of the easiness of each skill's questions."""

    mean: Floats
    variance: Floats
    overall: float
    questions: Floats

    @classmethod
    def of(cls, easiness: Floats, questions: Ints, skills: Tags, overall: float) -> Scale:
        owners, skill = skills.pairs(questions)
        count = sums(skill, None, 0)
        mean = np.where(count > 0, sums(skill, easiness[owners], 0) / np.maximum(count, 1), overall)
        return cls(mean, sums(skill, (easiness[owners] - mean[skill]) ** 2, 0) / np.maximum(count, 1), overall, count)

    def mastery(self, beliefs: Beliefs, skills: Ints) -> Interval:
        mean, flattening = (
            look_up(self.mean, skills, self.overall),
            (1 + np.pi / 8 * look_up(self.variance, skills, 0)) ** -0.5,
        )
        standing = Interval.around(beliefs.ability + beliefs.edge, beliefs.lasting_variance)
        return Interval(*(sigmoid((each + mean) * flattening) for each in standing))
