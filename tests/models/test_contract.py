"""The contract of every registered model. A new model is checked by being in the registry."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from joblib import parallel_config

from knowtrace_models import (
    KINDS,
    TrainedModel,
    hold_out,
    make_catalogue,
    make_log,
    predict_held_out,
    recipe,
    score,
    simulate,
    train,
)
from knowtrace_models.log import UNKNOWN, make_asks, student_bounds
from knowtrace_models.protocol import blank_states, states_in_place
from knowtrace_models.replay import replay
from knowtrace_models.storage import parts

COURSE = simulate(students=80, questions=40, skills=5, responses=4000, seed=3)
LOG, CATALOGUE = COURSE.log, COURSE.catalogue
EVERYTHING = np.ones(len(LOG), bool)
QUESTIONS = np.arange(40)
OPTIONS = [
    ("irt", {"kind": "3pl"}),
    ("irt", {"kind": "2pl", "priors": False}),
    ("knn", {"by": "student", "k": 9}),
    ("knn", {"by": "question", "k": 9}),
    ("biased_mf", {"k": 5, "l2": 3}),
    ("biased_mf", {"k": 2, "l2": 2, "solver": "minibatch"}),
    ("biased_mf", {"k": 1, "l2": 0}),
    ("forest", {"trees": 20, "leaf_size": 30, "smote": True, "select": 8}),
    ("forest", {"learner": "logistic"}),
    ("tracer", {"trees": 15, "depth": 3}),
    ("recurrent", {"units": 15, "epochs": 2}),
    ("ensemble", {"members": [{"model": "svd"}], "clusters": 2, "sensitive_to": "wrong", "weights": [0.3, 0.5, 0.2]}),
]
RECIPES = [recipe(name) for name in KINDS] + [recipe(*each) for each in OPTIONS]

every_recipe = pytest.mark.parametrize("asked", RECIPES, ids=lambda each: str(each.as_json()))


@cache
def trained(asked):
    return train(asked, LOG, CATALOGUE).model


@pytest.fixture(params=RECIPES, ids=lambda each: str(each.as_json()))
def model(request):
    return trained(request.param)


def after(model, history, questions, catalogue=CATALOGUE):
    """The logits of a student with this history."""
    history = history.copy()
    history["student"] = 0
    asks = make_asks(0, questions, history["time"].max(initial=0))
    return replay(model.predictor, catalogue, history, asks, np.full(len(asks), len(history)))


def arrays_of(model):
    return [part.tobytes() for part in parts(model.predictor) if isinstance(part, np.ndarray)]


def history_of(student):
    return LOG[LOG["student"] == student]


def test_probabilities_lie_strictly_between_0_and_1(model):
    probability = predict_held_out(model, CATALOGUE, LOG, EVERYTHING)
    assert ((probability > 0) & (probability < 1)).all()


def test_a_batch_equals_its_single_pairs(model):
    states = blank_states(model.predictor, np.diff(student_bounds(LOG)))
    model.predictor.run(states, LOG, CATALOGUE)
    random = np.random.default_rng(0)
    asks = make_asks(random.integers(80, size=60), random.integers(-1, 40, size=60), LOG["time"].max())
    singly = [model.predictor.run(states, asks[row : row + 1], CATALOGUE)[0] for row in range(len(asks))]
    assert model.predictor.run(states, asks, CATALOGUE) == pytest.approx(singly, abs=1e-6)


def test_states_can_be_asked_where_they_lie(model):
    lengths = np.diff(student_bounds(LOG))
    states, sizes = blank_states(model.predictor, lengths), model.predictor.state_size(lengths)
    model.predictor.run(states, LOG, CATALOGUE)
    apart = [each.copy() for each in np.split(states.values, states.start[1:])]
    far_away = apart[3] = np.append(apart[3], np.zeros(2**23))  # the allocator maps so large a block elsewhere
    asks = make_asks(np.arange(160) % 80, np.arange(160) % 41 - 1, LOG["time"].max())
    in_place = states_in_place(np.array([each.ctypes.data for each in apart]), sizes, lengths)
    assert np.array_equal(*(model.predictor.run(each, asks, CATALOGUE) for each in (in_place, states)))
    apart[3] = far_away[: sizes[3]]
    assert np.concatenate(apart).tobytes() == states.values.tobytes()


def test_stepping_a_state_equals_rebuilding_it(model):
    history = history_of(0)
    states = blank_states(model.predictor, np.array([4 * len(history)]))
    for row in range(len(history)):
        model.predictor.run(states, history[row : row + 1], CATALOGUE)
    stepped = model.predictor.run(states, make_asks(0, QUESTIONS, history["time"].max()), CATALOGUE)
    assert stepped == pytest.approx(after(model, history, QUESTIONS), abs=1e-6)


def test_saving_and_loading_change_nothing(model):
    loaded = TrainedModel.from_bytes(model.to_bytes())
    assert loaded.recipe == model.recipe
    assert np.array_equal(*(predict_held_out(each, CATALOGUE, LOG, EVERYTHING) for each in (model, loaded)))


@every_recipe
def test_a_seed_repeats_on_any_number_of_threads(asked):
    with parallel_config(n_jobs=2):
        again = train(asked, LOG, CATALOGUE).model
    assert np.array_equal(*(after(each, history_of(0), QUESTIONS) for each in (trained(asked), again)))


def test_a_seed_repeats_in_another_process(tmp_path):
    program = (
        "import sys, pathlib; from knowtrace_models import *; from tests.models.test_contract import LOG, CATALOGUE\n"
        "for name in KINDS:\n"
        "    pathlib.Path(sys.argv[1], name).write_bytes(train(recipe(name), LOG, CATALOGUE).model.to_bytes())"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    for name in KINDS:
        there, here = TrainedModel.from_bytes((tmp_path / name).read_bytes()), trained(recipe(name))
        assert np.array_equal(after(there, history_of(0), QUESTIONS), after(here, history_of(0), QUESTIONS))


def test_unknown_questions_skills_and_path_nodes_work(model):
    catalogue = CATALOGUE.updated([40, 41], [[0, 999], [500]], [[], [77, 78]])
    unknown = [UNKNOWN, 40, 41, 10_000]
    history = make_log([0] * 3, unknown[1:], [1, 0, 1], time=[1, 2, 3])
    assert np.isfinite(after(model, history, [*unknown, 0], catalogue)).all()


def test_a_new_question_is_placed_by_its_skills(model):
    by_skill = [COURSE.difficulty[[skill in skills for skills in COURSE.skills]].mean() for skill in range(5)]
    catalogue = CATALOGUE.updated([40, 41], [[np.argmin(by_skill)], [np.argmax(by_skill)]], [[], []])
    easy, hard = after(model, LOG[:0], [40, 41], catalogue)
    assert easy > hard


def test_predicting_changes_nothing(model):
    states = blank_states(model.predictor, np.diff(student_bounds(LOG)))
    model.predictor.run(states, LOG, CATALOGUE)
    values, stored = states.values.tobytes(), arrays_of(model)
    model.predictor.run(states, make_asks(QUESTIONS, QUESTIONS, LOG["time"].max()), CATALOGUE)
    assert states.values.tobytes() == values
    assert arrays_of(model) == stored


def test_a_response_leaves_its_own_and_earlier_predictions_alone(model):
    changed, row = LOG.copy(), np.flatnonzero(LOG["student"] == 0)[10]
    changed["correct"][row] ^= 1
    changed["time"][row] += 1
    for detail in ("score", "duration", "hints", "wrong_attempts"):
        changed[detail][row] = 1
    before, now = (predict_held_out(model, CATALOGUE, log, EVERYTHING) for log in (LOG, changed))
    assert np.array_equal(before[: row + 1], now[: row + 1])
    assert not np.array_equal(before[row + 1 : row + 9], now[row + 1 : row + 9])


def test_a_newcomer_is_learned_from_at_once(model):
    strong, weak = (make_log([0] * 10, range(10), [outcome] * 10, time=range(10)) for outcome in (1, 0))
    assert after(model, strong, QUESTIONS).mean() > after(model, weak, QUESTIONS).mean() + 0.5


def test_a_right_answer_to_the_hardest_or_easiest_question_says_more_for_a_student_than_a_wrong_one(model):
    for question in (np.argmin(COURSE.difficulty), np.argmax(COURSE.difficulty)):
        wrong, right = (after(model, make_log([0], [question], [outcome], time=[0]), QUESTIONS) for outcome in (0, 1))
        assert right.mean() > wrong.mean()


def test_a_very_long_one_sided_history_stays_finite_and_can_turn(model):
    questions = np.arange(6000) % 40
    log = make_log(np.zeros(6000), questions, np.arange(6000) >= 1500, time=np.arange(6000))
    low, high = after(model, log[:1500], QUESTIONS), after(model, log, QUESTIONS)
    assert np.isfinite([low, high]).all()
    assert high.mean() > low.mean() + 0.5


@every_recipe
@pytest.mark.parametrize(
    ("students", "questions", "correct"),
    [
        pytest.param([0], [0], [1], id="one response"),
        pytest.param([0] * 300, np.arange(300) % 7, np.random.default_rng(0).random(300) < 0.7, id="one student"),
        pytest.param(np.arange(900), [3] * 900, np.arange(900) % 2, id="one question"),
        pytest.param(np.arange(900) % 30, np.arange(900) % 7, [1] * 900, id="all right"),
        pytest.param(np.arange(900) % 30, np.arange(900) % 7, [0] * 900, id="all wrong"),
        pytest.param(np.arange(900) % 30, np.arange(900) % 7, np.arange(900) % 30 > 14, id="students all or nothing"),
        pytest.param(np.arange(900) % 30, np.arange(900) % 7, np.arange(900) % 7 > 2, id="questions all or nothing"),
        pytest.param(np.arange(900), np.arange(900), np.arange(900) % 2, id="nothing twice"),
        pytest.param([0, 0, 0], [0, 0, 0], [0, 0, 1], id="repeats"),
    ],
)
def test_a_degenerate_course_trains_and_predicts_on_the_right_side(asked, students, questions, correct):
    log, catalogue = make_log(students, questions, correct), make_catalogue()
    model = train(asked, log, catalogue).model
    probability = predict_held_out(model, catalogue, log, np.ones(len(log), bool))
    assert ((probability > 0) & (probability < 1)).all()
    assert probability.mean() == pytest.approx(log["correct"].mean(), abs=0.5 if len(log) < 10 else 0.1)


@every_recipe
def test_coin_flips_cannot_be_predicted(asked):
    course = simulate(students=300, questions=60, responses=15_000)
    course.log["correct"] = np.random.default_rng(1).integers(2, size=len(course.log))
    validation = train(asked, course.log, course.catalogue).validation
    assert validation["auc"] == pytest.approx(0.5, abs=0.03)
    assert validation["log_loss"] > 0.69


@every_recipe
def test_held_out_predictions_are_informed_and_calibrated(asked):
    course = simulate(students=400, questions=60, responses=20_000, learning_rate=0)
    held = hold_out(course.log, np.random.default_rng(9))
    model = train(asked, course.log[~held], course.catalogue).model
    scores = score(course.log["correct"][held], predict_held_out(model, course.catalogue, course.log, held))
    truth = score(course.log["correct"][held], course.probability[held])
    assert 0.7 < scores["auc"] < truth["auc"]
    assert scores["calibration_error"] < 0.06


@every_recipe
def test_progress_rises_and_can_abandon_the_work(asked):
    heard = []
    train(asked, LOG, CATALOGUE, progress=heard.append)
    assert len(heard) > 2
    assert [0, *heard, 1] == sorted([0, *heard, 1])
    with pytest.raises(ZeroDivisionError):
        train(asked, LOG, CATALOGUE, progress=lambda share: 1 / 0)


def test_warming_leaves_nothing_for_serving_to_compile(tmp_path):
    for number, asked in enumerate(RECIPES):
        (tmp_path / str(number)).write_bytes(trained(asked).to_bytes())
    program = """
import gc, pathlib, sys
import numba, numpy as np
from knowtrace_models import TrainedModel, make_catalogue, make_log, predict_held_out
from knowtrace_models.registry import warm_kernels

def compiled():
    return sum(len(each.signatures) for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher)

warm_kernels()
warm = compiled()
for file in pathlib.Path(sys.argv[1]).iterdir():
    log = make_log([0, 0, 1], [0, 99, 1], [1, 0, 1])
    predict_held_out(TrainedModel.from_bytes(file.read_bytes()), make_catalogue([[0]] * 100), log, np.ones(3, bool))
assert compiled() == warm > 0
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
