"""Each model recovers what was planted in simulated students, and each kernel equals its plain form."""

import numpy as np
import pytest
from scipy.optimize import minimize

from knowtrace_models import hold_out, make_catalogue, make_log, recipe, simulate, train
from knowtrace_models.arrays import sigmoid
from knowtrace_models.factorisation.predictor import Factors
from knowtrace_models.factorisation.ridge import GroupedRidge
from knowtrace_models.log import make_asks
from knowtrace_models.replay import replay
from knowtrace_models.storage import parts
from knowtrace_models.training import evaluate, fit

STATIC = {"students": 2000, "questions": 40, "responses": 100_000, "aptitude_spread": 0, "learning_rate": 0}
QUESTIONS = np.arange(40)


def rms(errors):
    return np.sqrt(np.mean(errors**2))


def test_bias_recovers_difficulties_and_the_spread_of_abilities():
    course = simulate(**STATIC, discrimination_spread=0)
    bias = fit(recipe("bias"), course.log, course.catalogue).predictor
    assert rms(bias.easiness.value + course.difficulty) < 0.08
    assert bias.ability_variance == pytest.approx(1, abs=0.1)


def test_2pl_recovers_difficulties_and_discriminations():
    course = simulate(**STATIC)
    irt = fit(recipe("irt", {"kind": "2pl"}), course.log, course.catalogue).predictor
    assert rms(irt.discrimination.value - course.discrimination) < 0.09
    assert rms(-irt.easiness.value / irt.discrimination.value - course.difficulty) < 0.12


def test_1pl_has_one_discrimination_and_no_guessing():
    course = simulate(**STATIC, discrimination_spread=0)
    irt = fit(recipe("irt", {"kind": "1pl"}), course.log, course.catalogue).predictor
    assert irt.discrimination.of(QUESTIONS, course.catalogue) == pytest.approx(1, abs=0.05)
    assert not irt.guessing.of(QUESTIONS, course.catalogue).any()


@pytest.mark.parametrize("guessing", [0, 0.25])
def test_3pl_recovers_guessing(guessing):
    course = simulate(**STATIC, guessing=guessing)
    irt = fit(recipe("irt", {"kind": "3pl"}), course.log, course.catalogue).predictor
    assert irt.guessing.value.mean() == pytest.approx(guessing, abs=0.06)


@pytest.mark.parametrize("params", [{"kind": "2pl"}, {"kind": "2pl", "priors": False}, {"kind": "1pl"}], ids=str)
def test_standard_errors_cover_the_truth_at_their_rate(params):
    misses = {"difficulty": [], "discrimination": []}
    for seed in range(25):
        spread = 0.25 * (params["kind"] == "2pl")
        course = simulate(
            600, 20, 4, 12_000, aptitude_spread=0, learning_rate=0, discrimination_spread=spread, seed=seed
        )
        fitted = fit(recipe("irt", params), course.log, course.catalogue).question_parameters(course.catalogue)
        for name, found in misses.items():
            found.append(np.abs(fitted[name] - getattr(course, name)) / fitted[f"{name}_se"])
    for found in misses.values():
        assert 0.85 < np.mean(np.array(found) < 1.96) < 0.99
        assert np.mean(np.array(found) < 0.674) == pytest.approx(0.5, abs=0.15)


def test_without_priors_irt_maximises_the_marginal_likelihood():
    course = simulate(500, 5, 1, 4000, aptitude_spread=0, learning_rate=0)
    irt = fit(recipe("irt", {"kind": "2pl", "priors": False}), course.log, course.catalogue).predictor
    abilities, weights = np.polynomial.hermite_e.hermegauss(41)
    student, question, sign = course.log["student"], course.log["question"], 2 * course.log["correct"][:, None] - 1

    def loss(values):
        logs = np.zeros((500, len(abilities)))
        np.add.at(
            logs, student, -np.logaddexp(0, -sign * (values[question, None] + values[5 + question, None] * abilities))
        )
        return -np.log(np.exp(logs) @ weights).sum()

    best = minimize(loss, np.repeat([0.0, 1.0], 5)).x
    assert np.concatenate([irt.easiness.value, irt.discrimination.value]) == pytest.approx(best, abs=0.005)


def test_irt_predicts_by_the_exact_posterior():
    course = simulate(students=100, questions=40, responses=5000, guessing=0.2)
    irt = fit(recipe("irt", {"kind": "3pl"}), course.log, course.catalogue).predictor
    history = course.log[course.log["student"] == 0]
    ability = np.linspace(-8, 8, 4001)[:, None]
    curves = irt.guessing.value + (1 - irt.guessing.value) * sigmoid(
        irt.discrimination.value * ability + irt.easiness.value
    )
    answered = curves[:, history["question"]]
    posterior = np.exp(-0.5 * ability[:, 0] ** 2) * np.where(history["correct"], answered, 1 - answered).prod(axis=1)
    logits = replay(irt, course.catalogue, history, make_asks(0, QUESTIONS), np.full(40, len(history)))
    assert sigmoid(logits) == pytest.approx(posterior @ curves / posterior.sum(), abs=1e-4)


@pytest.mark.parametrize("asked", [recipe("bias"), recipe("irt", {"kind": "2pl"})], ids=["bias", "irt"])
def test_questions_with_few_responses_borrow_from_their_skills(asked):
    course = simulate(students=200, questions=3000, skills=10, responses=9000)
    held = hold_out(course.log, np.random.default_rng(0))
    with_skills, without = (
        evaluate(fit(asked, course.log[~held], catalogue), catalogue, course.log, held)
        for catalogue in (course.catalogue, make_catalogue())
    )
    assert with_skills["log_loss"] < without["log_loss"] - 0.005


@pytest.mark.parametrize("name", ["bias", "irt"])
@pytest.mark.parametrize("outcome", [0, 1])
def test_no_answer_moves_an_ability_the_wrong_way(name, outcome):
    course = simulate(students=80, questions=40, responses=4000)
    predictor = train(recipe(name), course.log, course.catalogue).model.predictor
    log = make_log([0] * 40, np.argsort(course.difficulty * (1 - 2 * outcome))[::-1], outcome)
    logits = replay(predictor, course.catalogue, log, make_asks(0, [7] * 41), np.arange(41))
    assert (np.sign(np.diff(logits)) == 2 * outcome - 1).all()


def test_auto_finds_the_factors_where_students_differ_by_skills_that_nobody_has_named():
    course = simulate(students=400, questions=60, skills=4, responses=40_000, aptitude_spread=1.5, learning_rate=0)
    rows = course.log[np.random.default_rng(0).permutation(len(course.log))]
    training = train(recipe(), make_log(rows["student"], rows["question"], rows["correct"]), make_catalogue())
    best_irt = min(trial.scores["log_loss"] for trial in training.trials if trial.recipe.kind.name == "irt")
    assert any(isinstance(part, Factors) for part in parts(training.model.predictor))
    assert training.validation["log_loss"] < best_irt - 0.03


def test_a_students_factors_are_their_ridge_regression():
    course = simulate(students=200, questions=40, responses=10_000, aptitude_spread=1)
    model = fit(recipe("biased_mf", {"k": 3, "l2": 4, "epochs": 8}), course.log, course.catalogue).predictor.scorer
    middling = np.argsort(np.abs(model.average.value - 0.5))[:8]  # their scores are not clipped
    history = make_log([0] * 8, middling, [1, 0, 1, 1, 0, 0, 1, 0])
    seen, targets = model.features[middling], history["correct"] - model.average.value[middling]
    weights = np.linalg.solve(seen.T @ seen + np.diag(model.penalties), seen.T @ targets)
    expected = model.average.value + model.features[:40] @ weights
    assert replay(model, course.catalogue, history, make_asks(0, QUESTIONS), np.full(40, 8)) == pytest.approx(expected)


@pytest.mark.parametrize(("count", "responses", "width"), [(5, 60, 4), (70, 2000, 3), (3, 1000, 26), (40, 400, 2)])
def test_grouped_ridge_equals_numpy(count, responses, width):
    random = np.random.default_rng(0)
    groups, others = random.integers(count, size=responses), random.integers(9, size=responses)
    targets, features, penalties = random.random(responses), random.normal(size=(9, width)), 0.5 + np.arange(width)
    ridge = GroupedRidge(groups, others)
    weights = ridge.solve(targets, features, penalties)
    for group in range(count):
        rows = groups == group
        design = features[others[rows]]
        solver = np.linalg.solve(design.T @ design + np.diag(penalties), design.T)
        assert weights[group] == pytest.approx(solver @ targets[rows])
        assert ridge.fitted(weights, features)[rows] == pytest.approx(design @ weights[group])


def test_simulated_students_learn_and_forget():
    def rate(**settings):
        return simulate(students=100, responses=30_000, **settings).probability.mean()

    assert rate(learning_rate=0) + 0.01 < rate(half_life_days=1) < rate(half_life_days=1e6) - 0.05
