"""The log's order, the evaluator, the search and the stored form."""

import dataclasses
import io
import json

import numpy as np
import pytest
from joblib import effective_n_jobs, parallel_config
from sklearn import metrics

from knowtrace_models import (
    KINDS,
    ModelError,
    TrainedModel,
    hold_out,
    make_log,
    predict_held_out,
    recipe,
    replay,
    score,
    simulate,
    train,
)
from knowtrace_models.costs import own_cost, within_memory
from knowtrace_models.knn import MOST_NEIGHBOURS
from knowtrace_models.pooling import Pooled
from knowtrace_models.protocol import Recipe, Shape
from knowtrace_models.shape import shape_of
from knowtrace_models.training import contest, fit

COURSE = simulate(students=100, questions=40, responses=5000)
LOG, CATALOGUE = COURSE.log, COURSE.catalogue
NAN = np.nan


@pytest.mark.parametrize(
    ("times", "order"),
    [
        ([3, 1, 2], [1, 2, 0]),
        ([5, 5, 5], [0, 1, 2]),
        ([NAN, NAN, NAN], [0, 1, 2]),
        ([NAN, 9, NAN, 9, 4], [0, 4, 1, 2, 3]),
        ([9, 4, NAN, 10], [1, 0, 2, 3]),
    ],
)
def test_responses_are_ordered_by_time_and_otherwise_by_arrival(times, order):
    assert make_log([0] * len(times), range(len(times)), 1, time=times)["question"].tolist() == order


def test_held_out_responses_are_whole_students_and_the_ends_of_histories():
    held = hold_out(LOG, np.random.default_rng(0))
    by_student = [held[LOG["student"] == student] for student in range(100)]
    assert all((np.diff(rows.astype(int)) >= 0).all() for rows in by_student)
    assert sum(rows.all() for rows in by_student) == 15
    assert held.mean() == pytest.approx(0.28, abs=0.04)


def test_the_scores_agree_with_scikit_learn():
    correct, probability = LOG["correct"], COURSE.probability
    scores = score(correct, probability)
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(correct, probability))
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(correct, probability >= 0.5))
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(correct, probability))
    assert scores["calibration_error"] < 0.03 < score(correct, probability**2)["calibration_error"]


def test_evaluating_in_small_batches_changes_nothing(monkeypatch):
    model, held = fit(recipe("bias"), LOG, CATALOGUE), hold_out(LOG, np.random.default_rng(0))
    at_once = predict_held_out(model, CATALOGUE, LOG, held)
    monkeypatch.setattr(replay, "_FLOATS_AT_ONCE", 70)
    assert np.array_equal(predict_held_out(model, CATALOGUE, LOG, held), at_once)


def test_a_null_parameter_is_one_that_is_left_out():
    assert recipe("forest", {"trees": None}) == recipe("forest")
    assert recipe("bagging", {"members": [{"model": "irt", "params": None}]}).params.recipes() == [recipe("irt")]


def test_the_memory_of_a_blend_grows_with_its_members():
    one, many = (recipe("bagging", {"members": [{"model": "knn"}], "samples": samples}) for samples in (1, 20))
    shape = Shape(200_000, 3000, 17_000)
    assert own_cost(many, shape).bytes - own_cost(one, shape).bytes > 19 * 5 * MOST_NEIGHBOURS


def test_a_model_that_cannot_fit_in_memory_says_so_before_it_starts():
    heard = []
    with pytest.raises(ModelError, match=r"knn would need about \d+ MB for 5,000 responses, and has 100 MB"):
        train(recipe("knn"), LOG, CATALOGUE, progress=heard.append, most_bytes=100 * 2**20)
    assert heard == []


def test_no_more_fits_run_at_once_than_the_memory_holds():
    asked, shape = recipe("irt"), shape_of(LOG, CATALOGUE)
    for most_bytes, workers in ((own_cost(asked, shape).bytes, 1), (np.inf, 8)):
        with parallel_config(n_jobs=8), within_memory([asked], shape, most_bytes):
            assert effective_n_jobs(None) == workers


def test_a_divergent_descent_names_its_remedy():
    with pytest.raises(ModelError, match="Set learning_rate below 1"):
        train(recipe("biased_mf", {"solver": "sgd", "l2": 0, "learning_rate": 1, "epochs": 50}), LOG, CATALOGUE)


def test_a_question_that_was_seldom_seen_follows_its_later_responses_for_everyone():
    first = make_log([0, 1], [0, 1], [1, 0])
    model = fit(recipe("bias"), first, CATALOGUE)
    log = make_log([0, 1, *range(2, 202), 201], [0, 1] + [0] * 201, [1] + [0] * 202)
    newcomer, after_a_wrong_answer = predict_held_out(model, CATALOGUE, log, log["stamp"] > 2)[-2:]
    assert after_a_wrong_answer < newcomer < 0.05


def test_a_challenger_wins_once_an_answer_key_has_been_corrected():
    holder, log = fit(recipe("bias"), LOG, CATALOGUE), LOG.copy()
    log["correct"][np.isin(log["question"], np.argsort(COURSE.difficulty)[:3])] ^= 1
    _, challenger, held = contest(recipe("bias"), holder, len(log), log, CATALOGUE)
    assert challenger["log_loss"] < held["log_loss"] - 0.2


def test_replaced_tags_do_not_pile_up():
    catalogue = CATALOGUE
    for turn in range(50):
        catalogue = catalogue.updated(range(0, 40, 2), [[turn, 99]] * 20, [[]] * 20)
    assert len(catalogue.skills.numbers) <= 2 * catalogue.skills.count.sum()
    assert catalogue.skills.pairs(np.array([0, 1]))[1].tolist() == [49, 99, *COURSE.skills[1]]


def test_a_given_parameter_is_kept_and_the_others_are_searched():
    tried = [trial.recipe.params for trial in train(recipe("biased_mf", {"k": 3}), LOG, CATALOGUE).trials]
    assert {params.k for params in tried} == {3}
    assert len({params.l2 for params in tried}) > 1


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("nope", {}, "no model 'nope'. Choose one of: auto, bias"),
        ("irt", {"kind": "4pl"}, "params.kind is '4pl'"),
        ("irt", {"k": 3}, "params.k is 3.*irt takes kind"),
        ("bagging", {"members": [{"model": "irt", "params": {"k": 1}}]}, "params.members.0.params.k is 1: irt takes"),
        ("bagging", {"members": ["irt"]}, 'written as {"model": "irt"}'),
        ("bagging", {"samples": 20, "members": [{"model": "bagging", "params": {"samples": 5}}]}, "300 models in one"),
        ("ensemble", {"members": [{"model": "bagging", "params": {"members": [{"model": "auto"}]}}]}, "two deep"),
        ("ensemble", {"intercept": 1}, "needs weights"),
        ("ensemble", {"members": []}, "params.members"),
        ("ensemble", {"weights": [1]}, "weights needs 3 numbers"),
        ("biased_mf", {"k": 0}, "params.k is 0"),
        ("biased_mf", {"k": True}, "params.k is True"),
        ("biased_mf", {"l2": NAN}, "params.l2 is nan"),
    ],
)
def test_a_bad_recipe_is_named(name, params, message):
    with pytest.raises(ModelError, match=message):
        recipe(name, params)


def test_an_empty_log_is_named():
    with pytest.raises(ModelError, match="no responses"):
        train(recipe(), LOG[:0], CATALOGUE)


def test_a_fit_with_a_value_that_is_not_finite_fails():
    kind = KINDS["bias"]
    broken = dataclasses.replace(kind.learner.examples[0], easiness=Pooled.constant(NAN))
    kind = dataclasses.replace(kind, learner=dataclasses.replace(kind.learner, fit=lambda *_: broken))
    with pytest.raises(ModelError, match="not finite"):
        fit(Recipe(kind, kind.params()), LOG, CATALOGUE)


def test_a_challenger_of_the_same_recipe_wins_with_a_fifth_more_data():
    """With its validation fit, which lacks more responses than the course has gained, it would mostly lose."""
    wins = 0
    for seed in range(10):
        course = simulate(students=200, questions=1500, responses=12_000, seed=seed)
        log = course.log.copy()
        log["stamp"] = np.argsort(np.argsort(log["time"], kind="stable")) + 1
        holder = fit(recipe("bias"), log[log["stamp"] <= 10_000], course.catalogue)
        responses, challenger, held = contest(recipe("bias"), holder, 10_000, log, course.catalogue)
        assert 400 < responses < 1400
        wins += challenger["log_loss"] < held["log_loss"]
    assert wins >= 7


def test_a_stored_model_is_plain_arrays_with_a_format_number():
    stored = fit(recipe("bias"), LOG, CATALOGUE).to_bytes()
    with np.load(io.BytesIO(stored), allow_pickle=False) as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("header").tobytes())
    assert {array.dtype.kind for array in arrays.values()} == {"f"}
    newer = io.BytesIO()
    np.savez(
        newer, header=np.frombuffer(json.dumps(header | {"format": header["format"] + 1}).encode(), np.uint8), **arrays
    )
    with pytest.raises(ModelError, match="Upgrade"):
        TrainedModel.from_bytes(newer.getvalue())


def test_a_damaged_model_is_refused():
    stored = fit(recipe("bias"), LOG, CATALOGUE).to_bytes()
    for damaged in (b"", b"junk", stored[:-50], stored[:900] + bytes(100) + stored[1000:]):
        with pytest.raises(ModelError, match="damaged"):
            TrainedModel.from_bytes(damaged)
