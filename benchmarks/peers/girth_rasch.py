"""girth's Rasch model, the fastest of its fits by marginal likelihood: it does not estimate the discrimination."""

from typing import Any

import numpy as np
from girth import INVALID_RESPONSE, ability_eap, rasch_mml
from numpy.typing import NDArray
from scipy.special import expit

from benchmarks.peers.fitting import Job, Responses, as_matrix


def prepare(train: Responses, test: Responses) -> Job:
    matrix = as_matrix(train, test, INVALID_RESPONSE).T.copy()

    def scores(fitted: Any) -> NDArray[np.float64]:
        ability = ability_eap(matrix, fitted["Difficulty"], fitted["Discrimination"])
        return np.asarray(expit(ability[test["student"]] - fitted["Difficulty"][test["question"]]))

    return Job(lambda: rasch_mml(matrix), scores)
