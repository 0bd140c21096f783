"""Bagging, the ensemble and its extra members, and students' groups."""

import dataclasses

import numpy as np
import pytest

from knowtrace_models import hold_out, make_catalogue, make_log, predict_held_out, recipe, simulate, train
from knowtrace_models.arrays import sigmoid
from knowtrace_models.blends.sensitive import SENSITIVE, SensitiveParams
from knowtrace_models.catalogue import Tags
from knowtrace_models.protocol import Recipe
from knowtrace_models.replay import Rehearsal, replay
from knowtrace_models.training import evaluate, fit

COURSE = simulate(students=200, questions=40, skills=4, responses=16_000, aptitude_spread=1.2)
LOG, CATALOGUE = COURSE.log, COURSE.catalogue
HELD = hold_out(LOG, np.random.default_rng(1))


def test_bagging_has_the_papers_three_members_with_their_parameters_chosen():
    members = train(recipe("bagging"), LOG, CATALOGUE).model.recipe.as_json()["params"]["members"]
    assert [(member["model"], sorted(member["params"])) for member in members] == [
        ("knn", ["by", "k"]),
        ("irt", ["kind"]),
        ("mf", ["epochs", "k"]),
    ]
    assert members[0]["params"]["by"] == "question"


def test_bagging_averages_the_probabilities_of_different_samples():
    blend = fit(recipe("bagging", {"members": [{"model": "bias"}], "samples": 3}), LOG, CATALOGUE).predictor
    whole, *members = (sigmoid(replay(each, CATALOGUE, *Rehearsal.of(LOG, HELD))) for each in (blend, *blend.members))
    assert whole == pytest.approx(np.mean(members, axis=0))
    assert len({member.tobytes() for member in members}) == 3


def test_the_ensemble_leans_on_its_better_members_and_drops_a_useless_one():
    useless = {"model": "forest", "params": {"trees": 1, "leaf_size": 3000, "scaling": False}}
    training = train(
        recipe("ensemble", {"members": [{"model": "bias"}, {"model": "biased_mf"}, useless]}), LOG, CATALOGUE
    )
    bias, factors, _ = weights = training.model.recipe.params.weights
    assert factors > bias + 0.3
    assert len(training.model.predictor.members) == np.count_nonzero(weights) < 3
    assert training.validation["log_loss"] <= min(trial.scores["log_loss"] for trial in training.trials)


def test_given_weights_are_proportions():
    members = [{"model": "bias"}, {"model": "irt"}]
    training = train(recipe("ensemble", {"members": members, "weights": [70, 30]}), LOG, CATALOGUE)
    assert training.model.recipe.params.weights == pytest.approx([0.7, 0.3], rel=0.2)
    assert training.validation["log_loss"] < training.baseline["log_loss"] + 0.002


def test_a_bagged_forest_does_not_learn_from_a_responses_own_copy():
    forest = {"model": "forest", "params": {"trees": 20, "leaf_size": 25}}
    alone, bagged = (
        train(each, LOG, CATALOGUE).validation
        for each in (recipe(**forest), recipe("bagging", {"members": [forest], "samples": 3}))
    )
    assert bagged["log_loss"] < alone["log_loss"] + 0.002


def test_a_blend_can_be_a_member_and_a_chosen_recipe_can_be_sent_again():
    inner = {"model": "bagging", "params": {"members": [{"model": "irt"}]}}
    model = train(
        recipe("ensemble", {"members": [inner, {"model": "auto", "params": {"budget_s": 0}}]}), LOG, CATALOGUE
    ).model
    again = train(recipe(**model.recipe.as_json()), LOG, CATALOGUE).model
    assert np.array_equal(*(predict_held_out(each, CATALOGUE, LOG, HELD) for each in (model, again)))


def test_a_model_per_cluster_helps_where_students_come_in_kinds():
    random = np.random.default_rng(0)
    student, question = np.repeat(np.arange(300), 30), random.integers(30, size=9000)
    log = make_log(student, question, random.random(9000) < random.choice([0.15, 0.85], (3, 30))[student % 3, question])
    training = train(recipe("ensemble", {"members": [{"model": "irt"}], "clusters": 3}), log, make_catalogue())
    one_model, per_cluster = training.model.recipe.params.weights
    assert per_cluster > one_model + 0.5
    assert training.validation["log_loss"] < training.baseline["log_loss"] - 0.1


@pytest.mark.parametrize(("name", "outcome"), [("correct", 1), ("wrong", 0)])
def test_the_sensitive_member_foretells_more_of_its_outcome(name, outcome):
    def foretold(asked):
        probability = predict_held_out(fit(asked, LOG[~HELD], CATALOGUE), CATALOGUE, LOG, HELD)
        return np.mean((probability >= 0.5)[LOG["correct"][HELD] == outcome] == outcome)

    assert foretold(Recipe(SENSITIVE, SensitiveParams(to=name))) > foretold(recipe("irt", {"kind": "2pl"})) + 0.03


def with_groups(groups):
    return dataclasses.replace(CATALOGUE, groups=Tags.of([[int(group)] for group in groups]))


@pytest.mark.parametrize(
    "asked", [recipe("bias"), recipe("svd", {"k": 2}), recipe("forest", {"leaf_size": 40, "trees": 20})], ids=str
)
def test_groups_improve_a_newcomers_first_predictions_and_random_ones_do_no_harm(asked):
    newcomers = LOG["student"] >= 120
    first = ~newcomers | (np.arange(len(LOG)) - np.searchsorted(LOG["student"], LOG["student"]) < 4)

    def loss(catalogue):
        return evaluate(fit(asked, LOG[~newcomers], catalogue), catalogue, LOG[first], newcomers[first])["log_loss"]

    without, streamed = loss(CATALOGUE), with_groups(np.digitize(COURSE.ability, [-0.7, 0, 0.7]))
    assert loss(streamed) < without - 0.01
    assert loss(with_groups(np.arange(200) % 8)) < without + 0.01
