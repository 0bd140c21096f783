"""What `auto` tries, what it keeps, and what it says about it."""

import numpy as np
import pytest

from knowtrace_models import KINDS, make_catalogue, make_log, recipe, simulate, train
from knowtrace_models.costs import own_cost
from knowtrace_models.shape import shape_of
from knowtrace_models.training import evaluate

COURSE = simulate(students=200, questions=60, responses=15_000, aptitude_spread=0.8, learning_rate=0.25)
LOG, CATALOGUE = COURSE.log, COURSE.catalogue


def shuffled(log, seed=0):
    rows = log[np.random.default_rng(seed).permutation(len(log))]
    return make_log(rows["student"], rows["question"], rows["correct"])


def choices(training):
    return {each["model"]: each for each in training.report["choice"]["models"]}


def tried(training):
    return {name for name, each in choices(training).items() if each["log_loss"]}


def test_order_is_told_from_its_absence():
    assert shape_of(LOG, CATALOGUE).ordered
    assert sum(shape_of(shuffled(LOG, seed), CATALOGUE).ordered for seed in range(40)) <= 1
    short = simulate(students=5000, questions=20, responses=15_000).log
    assert not shape_of(shuffled(short), CATALOGUE).ordered


def test_on_an_ordered_course_it_tries_the_models_of_order_and_accounts_for_every_model():
    training = train(recipe(), LOG, CATALOGUE)
    assert tried(training) == {"bias", "irt", "tracer", "recurrent", "bkt"}
    assert set(choices(training)) == set(KINDS) - {"auto", "ensemble", "bagging"}
    assert "ignores the order" in choices(training)["biased_mf"]["reason"]
    kept = {name for name, each in choices(training).items() if each["weight"]}
    assert kept & {"tracer", "recurrent"}
    assert "bias" not in kept
    assert (
        training.validation["log_loss"] < min(choices(training)[name]["log_loss"] for name in ("bias", "irt")) - 0.005
    )
    assert training.model.seen.total.sum() == len(LOG)


def test_on_a_shuffled_course_without_skills_or_times_it_tries_the_others():
    training = train(recipe(), shuffled(LOG), make_catalogue())
    assert tried(training) == {"bias", "irt", "tracer", "biased_mf", "forest"}
    assert choices(training)["bkt"]["reason"] == "The questions have no skills."
    course = training.report["choice"]["course"]
    assert (course["ordered"], course["timed"], course["skills_per_response"]) == (False, False, 0)


def test_members_that_know_different_things_are_blended_and_a_copy_is_dropped():
    class Trial:
        def __init__(self, name, logits):
            self.recipe, self.probability, self.correct = recipe(name), 1 / (1 + np.exp(-logits)), correct

    random = np.random.default_rng(0)
    first, second, noise = random.normal(size=(3, 20_000))
    correct = 1.0 * (random.random(20_000) < 1 / (1 + np.exp(-first - second)))
    members = [Trial("bias", noise), Trial("irt", first), Trial("bkt", 0.9 * first), Trial("tracer", 2 * second)]
    blend = KINDS["auto"].candidates(recipe(), shape_of(LOG, CATALOGUE), members)[-1].params
    weights = {member.model: weight for member, weight in zip(blend.members, blend.weights, strict=True)}
    assert weights.pop("tracer") == pytest.approx(0.5, abs=0.05)
    assert list(weights) in (["irt"], ["bkt"])


def test_it_does_not_mistake_luck_for_a_gain_in_one_class():
    classes = (simulate(25, 20, 1, 500, aptitude_spread=0, learning_rate=0, seed=seed) for seed in range(10))
    chosen = [train(recipe(), course.log, course.catalogue).model.recipe.kind.name for course in classes]
    assert sum(name in ("bias", "irt") for name in chosen) >= 9


@pytest.mark.parametrize(("students", "responses"), [(25, 500), (25, 3000), (300, 6000)])
@pytest.mark.parametrize("learning", [0, 0.2])
def test_on_new_students_it_is_no_worse_than_bias_or_irt(students, responses, learning):
    losses = []
    for seed in range(3):
        course = simulate(
            10 * students, 40, 4, 10 * responses, aptitude_spread=learning, learning_rate=learning, seed=seed
        )
        held = course.log["student"] >= students
        models = (train(recipe(name), course.log[~held], course.catalogue).model for name in ("auto", "bias", "irt"))
        losses.append([evaluate(model, course.catalogue, course.log, held)["log_loss"] for model in models])
    auto, *plain = np.mean(losses, axis=0)
    assert auto < min(plain) + 0.003


def test_it_keeps_to_its_budget_and_to_the_memory():
    assert tried(train(recipe("auto", {"budget_s": 0}), LOG, CATALOGUE)) == {"bias"}
    hurried = train(recipe("auto", {"budget_s": 0.2}), LOG, CATALOGUE)
    assert {"bias", "irt"} <= tried(hurried)
    assert "s of budget_s were left" in choices(hurried)["tracer"]["reason"]
    cramped = train(recipe(), LOG, CATALOGUE, most_bytes=own_cost(recipe("tracer"), shape_of(LOG, CATALOGUE)).bytes - 1)
    assert "It would need about" in choices(cramped)["tracer"]["reason"]
