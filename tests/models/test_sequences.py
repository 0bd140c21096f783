"""The models that learn from order: each finds what was planted in it, and each kernel equals its plain form."""

import numpy as np
import pytest

from knowtrace_models import (
    hold_out,
    make_catalogue,
    make_log,
    predict_held_out,
    recipe,
    score,
    simulate,
    train,
)
from knowtrace_models.arrays import sigmoid
from knowtrace_models.log import make_asks
from knowtrace_models.recurrent.cell import advance
from knowtrace_models.recurrent.network import Inputs, Network
from knowtrace_models.recurrent.vocabulary import Vocabulary
from knowtrace_models.replay import replay
from knowtrace_models.training import evaluate, fit

DAY_S = 86_400
learners = pytest.mark.parametrize("name", ["tracer", "recurrent"])


def chance_after(model, catalogue, history, question, time=np.nan):
    return sigmoid(
        replay(model.predictor, catalogue, history, make_asks(0, [question], time), np.array([len(history)]))
    )[0]


def held_out_scores(name, log, catalogue):
    held = log["student"] % 5 == 0
    return evaluate(fit(recipe(name), log[~held], catalogue), catalogue, log, held)


def test_the_networks_gradient_equals_finite_differences():
    random, catalogue = np.random.default_rng(0), make_catalogue([[0], [0, 1], []], [[0], [1], [1]])
    vocabulary = Vocabulary.of(np.arange(90) % 3, catalogue)
    shapes = Network.shapes(len(vocabulary), features=3, units=6)
    weights, gradient = random.normal(0, 0.5, (2, np.prod(shapes, axis=1).sum()))
    network = Network.within(weights, shapes)
    bags = vocabulary.bags(random.integers(4, size=12), catalogue)
    steps = Inputs(bags, random.normal(size=(12, 3)), random.normal(size=(12, 2)), np.repeat([0, 6, 12], [7, 1, 4]))
    entering, expected, correct = random.normal(0, 0.5, 18), random.normal(size=12), random.integers(2, size=12)
    kept = network.dropout_masks(12, 0.3, random)

    def loss(into):
        logits = expected + network.learn(entering.copy(), steps, expected, correct, kept, Network.within(into, shapes))
        return np.sum(np.logaddexp(0, logits) - correct * logits)

    loss(gradient)
    differences = []
    for nudge in 1e-6 * np.eye(len(weights)):
        weights += nudge
        above = loss(np.empty_like(weights))
        weights -= 2 * nudge
        differences.append((above - loss(np.empty_like(weights))) / 2e-6)
        weights += nudge
    assert np.count_nonzero(gradient) > 0.8 * len(gradient)
    assert gradient == pytest.approx(differences, abs=1e-4)


def test_the_cell_equals_its_equations():
    random = np.random.default_rng(0)
    weights, inputs, hidden = random.normal(size=(5, 15)), random.normal(0, 3, (20, 15)), np.zeros(5)
    before, _ = advance(hidden.copy(), np.zeros(20, np.int64), np.ones(20, bool), inputs.copy(), weights)
    for step, given in enumerate(inputs):
        assert before[step] == pytest.approx(hidden, abs=2e-4)
        (keep, reset), own = sigmoid(given + hidden @ weights)[:10].reshape(2, 5), (hidden @ weights)[10:]
        hidden = keep * hidden + (1 - keep) * np.tanh(given[10:] + reset * own)


@learners
def test_learning_and_aptitude_are_followed_better_than_by_irt(name):
    course = simulate(400, 100, 10, 40_000, aptitude_spread=0.8, learning_rate=0.2)
    held = course.log["student"] % 5 == 0
    truth = score(course.log["correct"][held], course.probability[held])["log_loss"]
    plain = evaluate(
        fit(recipe("irt", {"kind": "2pl"}), course.log[~held], course.catalogue), course.catalogue, course.log, held
    )
    assert truth < held_out_scores(name, course.log, course.catalogue)["log_loss"] < plain["log_loss"] - 0.01


@learners
def test_a_question_that_gives_another_away_is_found_without_skills_or_times(name):
    random = np.random.default_rng(0)
    question, correct = random.integers(5, size=(1000, 20, 1)) * 2 + [0, 1], random.integers(2, size=(1000, 20, 2))
    correct[..., 1] = np.where(question[..., 1] == 1, 1 - correct[..., 0], correct[..., 1])
    log, catalogue = make_log(np.arange(40_000) // 40, question.ravel(), correct.ravel()), make_catalogue()
    model = fit(recipe(name), log, catalogue)
    assert chance_after(model, catalogue, make_log([0], [0], [0]), 1) > 0.85
    assert chance_after(model, catalogue, make_log([0], [0], [1]), 1) < 0.15
    assert chance_after(model, catalogue, make_log([0], [2], [1]), 3) == pytest.approx(0.5, abs=0.12)


@learners
def test_a_skill_fades_over_real_time(name):
    course = simulate(400, 60, 4, 40_000, learning_rate=0.4, half_life_days=2)
    model = fit(recipe(name), course.log, course.catalogue)
    practice = make_log([0] * 8, np.arange(8) * 4, [0, 0, 1, 1, 1, 1, 1, 1], time=np.arange(8) * 30, duration=30)
    soon, late = (chance_after(model, course.catalogue, practice, 40, 210 + wait) for wait in (60, 10 * DAY_S))
    assert late < soon - 0.03


@learners
def test_the_hints_of_earlier_responses_are_used(name):
    random = np.random.default_rng(0)
    hints = 3 * random.integers(2, size=30_000)
    correct = random.random(30_000) < np.where(np.roll(hints, 1), 0.3, 0.8)
    log = make_log(np.arange(30_000) // 50, random.integers(20, size=30_000), correct, hints=hints)
    assert held_out_scores(name, log, make_catalogue())["auc"] == pytest.approx(0.75, abs=0.02)


@learners
def test_times_and_details_that_the_training_lacked_change_nothing(name):
    course = simulate(200, 40, 4, 12_000)
    bare = make_log(course.log["student"], course.log["question"], course.log["correct"])
    model, short = fit(recipe(name), bare, course.catalogue), bare[:10]
    detailed = make_log([0] * 10, short["question"], short["correct"], time=DAY_S * np.arange(10), duration=50, hints=2)
    assert chance_after(model, course.catalogue, detailed, 3, 11 * DAY_S) == chance_after(
        model, course.catalogue, short, 3
    )


@learners
def test_responses_without_the_times_that_the_training_had_are_still_predicted_truly(name):
    course = simulate(400, 60, 4, 40_000, learning_rate=0.4, half_life_days=2)
    log, held = course.log, course.log["student"] < 150
    model, bare = (
        fit(recipe(name), log[~held], course.catalogue),
        make_log(log["student"], log["question"], log["correct"]),
    )
    assert evaluate(model, course.catalogue, bare, held)["calibration_error"] < 0.035


@pytest.mark.parametrize("name", ["tracer", "recurrent", "bkt", "auto"])
def test_a_new_questions_own_responses_move_it_without_a_training(name):
    course = simulate(200, 40, 4, 8000)
    model = train(recipe(name), course.log, course.catalogue).model
    catalogue, later = course.catalogue.updated([40, 41], [[0], [0]], [[], []]), np.arange(120)
    log = make_log(200 + later, 40 + later % 2, later % 2)
    chance = predict_held_out(model, catalogue, log, np.ones(120, bool))
    assert chance[0] == chance[1]
    assert chance[-2] < 0.15 < 0.9 < chance[-1]


def hidden_markov_students(prior, learn, forget, guess, slip, students=3000, length=12):
    random = np.random.default_rng(0)
    known, outcomes = random.random(students) < prior, []
    for _ in range(length):
        outcomes.append(random.random(students) < np.where(known, 1 - slip, guess))
        known = random.random(students) < np.where(known, 1 - forget, learn)
    return np.transpose(outcomes).ravel()


@pytest.mark.parametrize("forget", [0, 0.08])
def test_bkt_recovers_each_skills_parameters_and_whether_there_is_forgetting(forget):
    planted = np.array([[0.2, 0.25, forget, 0.15, 0.1], [0.5, 0.1, forget, 0.3, 0.05]])
    correct = np.concatenate([hidden_markov_students(*each) for each in planted])
    log = make_log(np.arange(72_000) // 12 % 3000, np.arange(72_000) // 36_000, correct)
    model = train(recipe("bkt"), log, make_catalogue([[0], [1]])).model
    assert (model.recipe.params.forgetting, model.recipe.params.by_question) == (forget > 0, False)
    assert np.column_stack(list(model.skill_parameters().values())) == pytest.approx(planted, abs=0.04)


def test_bkt_equals_its_equations():
    log, catalogue = (
        make_log(np.arange(36_000) // 12, 0 * np.arange(36_000), hidden_markov_students(0.3, 0.2, 0.05, 0.2, 0.1)),
        make_catalogue([[0]]),
    )
    model = fit(recipe("bkt", {"forgetting": True}), log, catalogue)
    known, learn, forget, guess, slip = (column[0] for column in model.skill_parameters().values())
    for count, correct in enumerate(log["correct"][:12]):
        chance = known * (1 - slip) + (1 - known) * guess
        assert chance_after(model, catalogue, log[:count], 0) == pytest.approx(chance, abs=1e-5)
        known *= (1 - slip) / chance if correct else slip / (1 - chance)
        known = known * (1 - forget) + (1 - known) * learn


@pytest.mark.parametrize("by_question", [False, True])
def test_bkt_does_not_degenerate_where_students_get_worse(by_question):
    log = make_log(np.arange(36_000) // 12, np.arange(36_000) % 3, hidden_markov_students(0.1, 0.3, 0, 0.9, 0.9))
    catalogue = make_catalogue([[0]] * 3)
    model = fit(recipe("bkt", {"forgetting": True, "by_question": by_question}), log, catalogue)
    assert max(model.skill_parameters()[name][0] for name in ("guess", "slip")) < 0.5
    for question in range(3):
        wrong, right = (chance_after(model, catalogue, make_log([0], [question], [y]), question) for y in (0, 1))
        assert wrong < right


def test_a_fit_that_stops_by_itself_completes_its_recipe():
    course = simulate(200, 40, 4, 12_000)
    for name, parameter in (("tracer", "trees"), ("recurrent", "epochs")):
        log = course.log[~hold_out(course.log, np.random.default_rng(0))]
        assert getattr(fit(recipe(name), log, course.catalogue).recipe.params, parameter) > 0
        assert getattr(fit(recipe(name, {parameter: 2}), log, course.catalogue).recipe.params, parameter) == 2
