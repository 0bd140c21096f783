"""Best-LR (Gervet et al., 2020), the usual yardstick: a logistic regression on the question, its skills, and the
logarithms of the student's earlier attempts and right answers, in all, on the question and on each skill."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from knowtrace_models import Catalogue
from knowtrace_models.arrays import Floats, running_totals
from knowtrace_models.log import ASKED, Log


def _design(log: Log, catalogue: Catalogue) -> Any:
    questions, skills = len(catalogue.skills.count), int(catalogue.skills.numbers.max(initial=0)) + 1
    rows, skill = catalogue.skills.pairs(log["question"])
    blocks = [
        sparse.csr_array((np.ones(len(log)), (np.arange(len(log)), log["question"])), (len(log), questions)),
        sparse.csr_array((np.ones(len(rows)), (rows, skill)), (len(log), skills)),
    ]
    for counted in (log["correct"] != ASKED, log["correct"] == 1):
        on_skill = np.log1p(running_totals(log["student"][rows] * skills + skill, counted[rows]))
        blocks.append(sparse.csr_array((on_skill, (rows, skill)), (len(log), skills)))
        for group in (log["student"], log["student"] * questions + log["question"]):
            blocks.append(sparse.csr_array(np.log1p(running_totals(group, counted))[:, None]))  # noqa: PERF401
    return sparse.hstack(blocks, format="csr")


def fit(log: Log, catalogue: Catalogue) -> Any:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return LogisticRegression(max_iter=1000).fit(_design(log, catalogue), log["correct"])


def predict(model: Any, log: Log, catalogue: Catalogue) -> Floats:
    """For every row, from the student's responses before it."""
    probability: Floats = model.predict_proba(_design(log, catalogue))[:, 1]
    return probability
