"""Partial pooling: a question with few responses borrows from its skills and its path.

    value(q) = mean + sum(skill effects of q) / sqrt(number of skills) + sum(path effects of q) + own(q)

Skill effects, path effects and own parts each have a normal prior around zero. Their three variances are learned from
the data by MacKay's fixed point (1992), so there is nothing to tune. A question that the fit never saw has no own
part: that is how it is placed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, look_up, scattered
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.storage import storable

_PRIOR_OBSERVATIONS = 2.0


def learned_variance(effects: Floats, determined: Floats, guess: float) -> float:
    """The variance of some shrunk effects. `determined` is the share of each that the data, not the prior, settled."""
    return float((effects @ effects + _PRIOR_OBSERVATIONS * guess) / (determined.sum() + _PRIOR_OBSERVATIONS))


@storable("pooled_effects")
@dataclass(frozen=True)
class Pooled:
    """One parameter of every question, seen or not."""

    value: Floats
    """By question number; NaN for a question that had no responses."""
    mean: float
    skill_effects: Floats
    path_effects: Floats

    @classmethod
    def constant(cls, value: float) -> Pooled:
        return cls(np.zeros(0), value, np.zeros(0), np.zeros(0))

    def of(self, questions: NDArray[Any], catalogue: Catalogue) -> Floats:
        if not len(self.value):
            return np.full(len(questions), self.mean)
        values = look_up(self.value, questions, np.nan)
        unseen = np.isnan(values)
        if unseen.any():
            values[unseen] = self.placed(questions[unseen], catalogue)
        return values

    def placed(self, questions: NDArray[Any], catalogue: Catalogue) -> Floats:
        """The values without their own parts."""
        skills = catalogue.skills.total(questions, self.skill_effects) * _skill_weight(catalogue, questions)
        return self.mean + skills + catalogue.path.total(questions, self.path_effects)


def _skill_weight(catalogue: Catalogue, questions: NDArray[Any]) -> Floats:
    return 1 / np.sqrt(np.maximum(catalogue.skills.counts(questions), 1))


class Pool:
    """Fits a `Pooled` for `questions`, one Newton step at a time, inside a model's own iterations.

    `centre` and `spread` are a first guess at the mean and the standard deviation of the values.
    """

    def __init__(self, questions: Ints, catalogue: Catalogue, centre: float, spread: float) -> None:
        from scipy import sparse

        skill_rows, skills = catalogue.skills.pairs(questions)
        path_rows, nodes = catalogue.path.pairs(questions)
        self._skills = slice(1, 2 + skills.max(initial=-1))
        self._path = slice(self._skills.stop, self._skills.stop + 1 + nodes.max(initial=-1))
        count = len(questions)
        weights = np.concatenate([np.ones(count), _skill_weight(catalogue, questions)[skill_rows], np.ones(len(nodes))])
        rows = np.concatenate([np.arange(count), skill_rows, path_rows])
        columns = np.concatenate([np.zeros(count, np.int64), self._skills.start + skills, self._path.start + nodes])
        self._design = sparse.csr_array((weights, (rows, columns)), (count, self._path.stop))
        self._by_effect = self._design.T.tocsr()
        self._squares = self._by_effect.power(2)
        self._questions, self._centre, self._guess = questions, centre, spread**2
        self._effects = np.zeros(self._path.stop)
        self._effect_variance = np.full(self._path.stop, self._guess / 4)
        self._effect_variance[0] = 4 * self._guess
        self.own_variance = self._guess / 2
        self.value: Floats = np.full(count, centre)
        self.variance: Floats = np.full(count, self.own_variance)

    def step(self, gradient: Floats, information: Floats, limit: float = 1.0) -> Floats:
        """Move toward the posterior mode, given the log likelihood's slope and curvature. Returns the change."""
        from scipy.sparse.linalg import LinearOperator, cg

        # With the own parts integrated out, the shared effects are a weighted ridge regression.
        pull = gradient + information * (self.value - self._centre)
        undetermined = 1 / (1 + self.own_variance * information)
        weight, precision = information * undetermined, 1 / self._effect_variance
        evidence = self._squares @ weight
        shape = (len(precision), len(precision))
        normal = LinearOperator(
            shape, lambda x: self._by_effect @ (weight * (self._design @ x)) + precision * x, dtype=float
        )
        jacobi = LinearOperator(shape, lambda x: x / (evidence + precision), dtype=float)
        self._effects, _ = cg(
            normal, self._by_effect @ (pull * undetermined), self._effects, rtol=1e-8, maxiter=12, M=jacobi
        )

        shared = self._design @ self._effects
        self.variance = self.own_variance * undetermined
        own = self.variance * (pull - information * shared)
        change: Floats = np.clip(self._centre + shared + own - self.value, -limit, limit)
        self.value = self.value + change

        self.own_variance = learned_variance(own, 1 - undetermined, self._guess / 2)
        determined = evidence / (evidence + precision)
        for part in (self._skills, self._path):
            self._effect_variance[part] = learned_variance(self._effects[part], determined[part], self._guess / 4)
        return change

    def adopt(self, values: Floats) -> None:
        """Take values that were fitted otherwise, and learn from them only how to place new questions."""
        information = np.full(len(values), 10 / self._guess)
        for _ in range(5):
            self.step(information * (values - self.value), information, limit=np.inf)
        self.value = values

    def result(self) -> Pooled:
        value = scattered(self._questions, self.value)
        mean = self._centre + float(self._effects[0])
        return Pooled(value, mean, self._effects[self._skills], self._effects[self._path])
