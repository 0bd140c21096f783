"""kNN, SVD and the factorisations against their dense, plain forms."""

import tracemalloc

import numpy as np
import pytest
from sklearn.impute import KNNImputer
from sklearn.metrics.pairwise import nan_euclidean_distances

from knowtrace_models import hold_out, knn, make_catalogue, make_log, recipe, simulate
from knowtrace_models.factorisation.fitting import BiasedMfParams, fit_factors
from knowtrace_models.log import make_asks, student_bounds
from knowtrace_models.progress import silent
from knowtrace_models.protocol import Fitting
from knowtrace_models.replay import replay
from knowtrace_models.svd import SvdParams, fit_projection
from knowtrace_models.training import evaluate, fit

NONE = make_catalogue()


def fitting(log):
    return Fitting(log, NONE, 0, silent)


def matrix_and_log(attempts):
    """A matrix of 40 students and 30 questions with half its cells filled, each by the mean of so many attempts."""
    random = np.random.default_rng(0)
    student, question = np.nonzero(random.random((40, 30)) < 0.5)
    outcomes = random.random((attempts, len(student))) < random.random(len(student))
    matrix = np.full((40, 30), np.nan)
    matrix[student, question] = outcomes.mean(axis=0)
    return matrix, make_log(np.tile(student, attempts), np.tile(question, attempts), outcomes.ravel())


def gaps_filled(scorer, log, matrix):
    student, question = np.nonzero(np.isnan(matrix))
    return replay(scorer, NONE, log, make_asks(student, question), student_bounds(log)[student + 1])


@pytest.mark.parametrize("k", [1, 5, 11, 100])
@pytest.mark.parametrize("by", ["student", "question"])
def test_knn_equals_scikit_learns_imputer_wherever_no_tie_decides(by, k):
    matrix, log = matrix_and_log(attempts=13)
    ours = gaps_filled(knn.fit_neighbours(fitting(log), knn.KnnParams(by=by, k=k)), log, matrix)

    turn = np.transpose if by == "question" else np.asarray
    distances, untied = nan_euclidean_distances(turn(matrix)), np.ones(turn(matrix).shape, bool)
    for row, column in zip(*np.nonzero(np.isnan(turn(matrix))), strict=True):
        near = np.sort(distances[row, ~np.isnan(turn(matrix)[:, column])])
        untied[row, column] = len(near) <= k or near[k] - near[k - 1] > 1e-6
    theirs, untied = turn(KNNImputer(n_neighbors=k).fit_transform(turn(matrix))), turn(untied)[np.isnan(matrix)]
    assert untied.mean() > 0.9
    assert ours[untied] == pytest.approx(theirs[np.isnan(matrix)][untied])


@pytest.mark.parametrize("by", ["student", "question"])
def test_neighbours_that_tie_for_the_last_place_share_it(by):
    matrix = np.array([[1, np.nan], [1, 1], [1, 0], [1, 0], [0, 1]])
    matrix = matrix.T if by == "question" else matrix
    log = make_log(*np.nonzero(~np.isnan(matrix)), matrix[~np.isnan(matrix)])
    assert gaps_filled(knn.fit_neighbours(fitting(log), knn.KnnParams(by=by, k=2)), log, matrix) == pytest.approx(
        [1 / 3]
    )


def test_in_a_large_bank_each_question_keeps_its_nearest(monkeypatch):
    _, log = matrix_and_log(attempts=13)
    params = knn.KnnParams(by="question", k=3)
    whole = knn.fit_neighbours(fitting(log), params).neighbours.reshape(30, 30)
    monkeypatch.setattr(knn, "MOST_NEIGHBOURS", 300)
    assert np.array_equal(knn.fit_neighbours(fitting(log), params).neighbours.reshape(30, 10), whole[:, :10])


@pytest.mark.parametrize("attempts", [1, 3])
def test_svd_equals_the_dense_computation(attempts):
    matrix, log = matrix_and_log(attempts)
    means = np.nanmean(matrix, axis=0)
    left, strengths, right = np.linalg.svd(np.nan_to_num(matrix - means), full_matrices=False)
    dense = (left[:, :4] * strengths[:4]) @ right[:4] + means
    assert gaps_filled(fit_projection(fitting(log), SvdParams(k=4)), log, matrix) == pytest.approx(
        dense[np.isnan(matrix)]
    )


@pytest.mark.parametrize(("model", "params"), [("knn", {"by": "student"}), ("knn", {"by": "question"}), ("svd", {})])
def test_no_dense_matrix_is_built(model, params):
    course = simulate(students=20_000, questions=20_000, responses=100_000)
    asked = recipe(model, params | {"k": 5})
    fit(asked, course.log[:100], NONE)  # compiling takes memory too
    tracemalloc.start()
    fit(asked, course.log, NONE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 20_000 / 4


def test_only_knn_by_student_holds_students_rows():
    _, log = matrix_and_log(1)
    by_student = {"model": "knn", "params": {"by": "student", "k": 3}}
    recipes = [
        recipe(**by_student),
        recipe("bagging", {"members": [by_student]}),
        recipe("knn", {"by": "question", "k": 3}),
    ]
    assert [fit(each, log, NONE).holds_student_rows for each in recipes] == [True, True, False]


@pytest.mark.parametrize("solver", ["als", "minibatch", "sgd"])
def test_each_solver_finds_a_planted_matrix_of_low_rank(solver):
    random = np.random.default_rng(0)
    truth = 0.5 + 0.4 * np.outer(random.choice([-1, 1], 200), random.choice([-1, 1], 60))
    seen = random.random(truth.shape) < 0.6
    log = make_log(*np.nonzero(seen), random.random(seen.sum()) < truth[seen])
    params = BiasedMfParams(k=2, l2=2, epochs=40, solver=solver)
    filled = gaps_filled(fit_factors(fitting(log), params), log, np.where(seen, 0, np.nan))
    assert np.abs(filled - truth[~seen]).mean() < 0.1


def test_regularisation_and_biases_and_not_the_solver_are_what_stops_overfitting():
    course = simulate(students=300, questions=300, responses=15_000, learning_rate=0)
    held = hold_out(course.log, np.random.default_rng(0))

    def loss(**params):
        model = fit(recipe("biased_mf", {"k": 10, "epochs": 30} | params), course.log[~held], NONE)
        return evaluate(model, NONE, course.log, held)["log_loss"]

    plain, altered = (
        [loss(solver=s, **more) for s in ("sgd", "minibatch")] for more in ({"l2": 0, "biases": False}, {"l2": 8})
    )
    assert max(altered) < min(plain) - 0.02
