"""What a training finds out about the questions and the skills, whichever model it fits.

A question's discrimination is the slope of its outcomes on the standing that each student had just before. Where better
students clearly do worse, it looks mis-keyed; where they clearly do hardly better, uninformative.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.ability.fitting import MOST_RESPONSES, fit_filter
from knowtrace_models.arrays import Floats, Ints, Mask, running_totals, sigmoid, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.insight.gauge import Gauge
from knowtrace_models.log import Log
from knowtrace_models.protocol import Fitting, Parameters
from knowtrace_models.replay import thinned
from knowtrace_models.storage import storable

FLAGS: tuple[Literal["miskeyed", "uninformative"] | None, ...] = (None, "miskeyed", "uninformative")
BANDS, OPPORTUNITIES, VIEWS = 5, 20, 10
_MOST_TO_SURVEY = 3 * MOST_RESPONSES
_LEAST_TO_FLAG = 20
_UNUSUAL, _CLEAR = 3.5, 1.5  # standard errors below 1, and below the flag's own limit
_WEAK = 0.5  # of the usual discrimination


@storable("item_analysis")
@dataclass(frozen=True)
class Survey:
    """A table of counts has the right answers first, and then all. Immediate repeats are left out of the questions'."""

    gauge: Gauge
    discrimination: Floats
    """Shrunk toward 1, except where the question is flagged. The gauge's own is never negative."""
    discrimination_se: Floats
    intercept: Floats
    """The logit at a standing of 0 that goes with that discrimination."""
    flags: NDArray[np.int8]
    """Places in FLAGS."""
    band_standings: Floats
    """The mean standing in each fifth of the responses."""
    by_band: NDArray[np.int32]
    """Question, band, count."""
    by_opportunity: NDArray[np.int32]
    """Skill, the student's earlier responses on it, count."""
    by_view: NDArray[np.int32]
    """Skill and then all skills, the student's earlier responses to the same question, count."""

    def question_parameters(self) -> Parameters:
        slopes = {"discrimination": self.discrimination, "discrimination_se": self.discrimination_se}
        return {"difficulty": -self.gauge.easiness.value, **slopes}


def survey(fitting: Fitting) -> Survey:
    fitted, catalogue, whole = fit_filter(fitting.part(0, 0.6)), fitting.catalogue, fitting.log
    log = whole[thinned(whole, np.ones(len(whole), np.bool_), _MOST_TO_SURVEY, fitting.random)]
    size = len(fitted.easiness.value)
    gauge, question = Gauge(fitted.filter, fitted.easiness, np.ones(size)), log["question"].astype(np.int64)
    for done in range(2):
        fitting.progress(0.6 + 0.15 * done)
        beliefs = gauge.follow(log, catalogue)
        first = beliefs.repeat == 0
        standing, asked = (beliefs.standing / gauge.discrimination[question])[first], question[first]
        lines = _Lines(asked, standing, beliefs.flattening[first], log["correct"][first], fitted.easiness.value)
        del beliefs
        free_level, slope, error = lines.fit(slope_variance=25.0)
        trust = 1 / (error**2 + 0.1) ** 2
        spread = (trust @ (np.minimum((slope - 1) ** 2, 1 + 4 * error**2) - error**2) + 10) / (trust.sum() + 200)
        level, shrunk, shrunk_error = lines.fit(slope_variance=float(np.clip(spread, 0.01, 0.25)))
        enough = sums(asked, None, size) >= _LEAST_TO_FLAG
        unusual = enough & (slope + _UNUSUAL * error < 1)
        flags = np.select([unusual & (slope + _CLEAR * error < 0), unusual & (slope + _CLEAR * error < _WEAK)], [1, 2])
        shown, level = np.where(flags > 0, slope, shrunk), np.where(flags > 0, free_level, level)
        used = np.clip(shown, 0.05, 3)
        gauge = Gauge(fitted.filter, dataclasses.replace(fitted.easiness, value=level - used * lines.usual), used)

    band = np.searchsorted(np.quantile(standing, np.arange(1, BANDS) / BANDS), standing)
    return Survey(
        gauge,
        shown,
        np.where(flags > 0, error, shrunk_error),
        level - shown * lines.usual,
        flags.astype(np.int8),
        sums(band, standing, BANDS) / np.maximum(sums(band, None, BANDS), 1),
        _counts(asked, band, log["correct"][first], size, BANDS),
        *_learning_curves(log[thinned(log, np.ones(len(log), np.bool_), MOST_RESPONSES, fitting.random)], catalogue),
    )


class _Lines:
    """A logistic regression on the standing for each question, which turns about the standing that it usually meets."""

    def __init__(
        self, question: Ints, standing: Floats, flattening: Floats, correct: NDArray[Any], easiness: Floats
    ) -> None:
        self._question, self._flattening, self._correct, self._size = question, flattening, correct, len(easiness)
        self.usual = self._sum(standing) / np.maximum(self._sum(None), 1)
        self._excess, self._level = standing - self.usual[question], easiness + self.usual

    def _sum(self, values: Floats | None) -> Floats:
        return sums(self._question, values, self._size)

    def fit(self, slope_variance: float) -> tuple[Floats, Floats, Floats]:
        """Each question's logit at its usual standing, its slope, and the slope's standard error."""
        shift, slope, question = np.zeros(self._size), np.ones(self._size), self._question
        for _ in range(5):
            chance = sigmoid(self._flattening * ((self._level + shift)[question] + slope[question] * self._excess))
            surprise, weight = self._flattening * (self._correct - chance), self._flattening**2 * chance * (1 - chance)
            by_shift, by_slope = (
                self._sum(surprise) - 8 * shift,
                self._sum(surprise * self._excess) - (slope - 1) / slope_variance,
            )
            a, b, c = (
                self._sum(weight) + 8,
                self._sum(weight * self._excess),
                self._sum(weight * self._excess**2) + 1 / slope_variance,
            )
            shift += np.clip((c * by_shift - b * by_slope) / (a * c - b * b), -1, 1)
            slope += np.clip((a * by_slope - b * by_shift) / (a * c - b * b), -1, 1)
        return self._level + shift, slope, np.sqrt(a / (a * c - b * b))


def _counts(rows: Ints, columns: NDArray[Any], correct: NDArray[Any], height: int, width: int) -> NDArray[np.int32]:
    kept: Mask = columns < width
    cells = (rows * width + columns.astype(np.int64))[kept]
    both = [sums(cells, correct[kept], height * width), sums(cells, None, height * width)]
    return np.column_stack(both).astype(np.int32).reshape(height, width, 2)


def _learning_curves(log: Log, catalogue: Catalogue) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    rows, skill = catalogue.skills.pairs(log["question"])
    skills, correct = int(skill.max(initial=-1)) + 1, log["correct"]
    opportunity = running_totals(log["student"][rows] * skills + skill, np.ones(len(rows)))
    view = running_totals((log["student"] << 32) + log["question"], np.ones(len(log)))
    by_view = [
        _counts(skill, view[rows], correct[rows], skills, VIEWS),
        _counts(np.zeros(len(log), np.int64), view, correct, 1, VIEWS),
    ]
    return _counts(skill, opportunity, correct[rows], skills, OPPORTUNITIES), np.concatenate(by_view)
