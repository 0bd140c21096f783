"""Surprise's SVD: biased matrix factorisation by stochastic gradient descent, in Cython."""

import tempfile
from typing import Any

import numpy as np
from surprise import SVD, Dataset, Reader

from benchmarks.peers.fitting import Job, Responses


def prepare(train: Responses, test: Responses, **settings: Any) -> Job:
    with tempfile.NamedTemporaryFile() as file:
        np.savetxt(file.name, train[["student", "question", "correct"]], fmt="%d")
        ratings = Dataset.load_from_file(file.name, Reader(rating_scale=(0, 1))).build_full_trainset()
    pairs = [(str(student), str(question)) for student, question in test[["student", "question"]].tolist()]
    return Job(
        lambda: SVD(random_state=0, **settings).fit(ratings),
        lambda model: np.array([model.predict(*pair, clip=False).est for pair in pairs]),
    )
