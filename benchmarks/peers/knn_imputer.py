"""scikit-learn's KNNImputer. It cannot be asked for single cells, so it fills in the whole matrix."""

import numpy as np
from sklearn.impute import KNNImputer

from benchmarks.peers.fitting import Job, Responses, as_matrix


def prepare(train: Responses, test: Responses, by: str, k: int) -> Job:
    matrix, cells = as_matrix(train, test, np.nan), (test["student"], test["question"])
    if by == "question":
        matrix, cells = matrix.T.copy(), cells[::-1]
    imputer = KNNImputer(n_neighbors=k, keep_empty_features=True)
    return Job(lambda: imputer.fit_transform(matrix), lambda filled: filled[cells])
