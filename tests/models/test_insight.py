"""Mastery, the choice of questions, question analysis and the watch for a drop, on students whose truth is known."""

from functools import cache

import numpy as np
import pytest

from knowtrace_models import make_log, predict_held_out, recipe, score, simulate, train
from knowtrace_models.arrays import sigmoid
from knowtrace_models.insight import quality
from knowtrace_models.insight.choosing import for_assessment, for_practice
from knowtrace_models.insight.consistency import days_of
from knowtrace_models.insight.gauge import COVERAGE
from knowtrace_models.insight.survey import FLAGS
from knowtrace_models.log import make_asks
from knowtrace_models.replay import replay

NOW = 1_700_000_000.0
NO_SKILLS = np.zeros(0, np.int64)


@cache
def trained(model="bias", known=600, **settings):
    """The students from `known` on are new to the model."""
    course = simulate(**{"students": 800, "questions": 400, "skills": 10, "responses": 80_000} | settings)
    return course, train(recipe(model), course.log[course.log["student"] < known], course.catalogue).model


def true_chance(course, student, question):
    proficiency = course.ability[student] + course.aptitude[student, course.skills[question]].mean()
    return sigmoid(course.discrimination[question] * (proficiency - course.difficulty[question]))


def history_of(questions, outcomes):
    return make_log(np.zeros(len(questions)), questions, outcomes, time=NOW + 40.0 * np.arange(len(questions)))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"learning_rate": 0},
        {"aptitude_spread": 1.0, "seed": 1},
        {"half_life_days": 5, "learning_rate": 0.25, "seed": 2},
        {"responses": 20_000, "seed": 3},
    ],
    ids=str,
)
def test_mastery_intervals_cover_at_their_stated_rate(settings):
    course, model = trained(**settings)
    log, gauge, everything = course.log, model.survey.gauge, np.arange(400)
    rows = np.flatnonzero((log["student"] >= 600) & (course.catalogue.skills.counts(log["question"]) == 1))[::3]
    skills = log["question"][rows].astype(np.int64) % 10
    beliefs = gauge.on_skills(log, log["student"][rows], skills, log["time"][rows], rows, course.catalogue)
    mastery = gauge.scale(everything, course.catalogue).mastery(beliefs, skills)
    has_skill = np.array([[skill in each for each in course.skills] for skill in range(10)])[skills]
    chances = sigmoid(course.discrimination * (course.proficiency[rows, None] - course.difficulty))
    truth = (chances * has_skill).sum(axis=1) / has_skill.sum(axis=1)
    assert np.mean((mastery.low < truth) & (truth < mastery.high)) == pytest.approx(COVERAGE, abs=0.05)
    assert np.corrcoef(mastery.value, truth)[0, 1] > 0.75


def test_a_wrong_answer_lowers_ability_and_mastery_and_a_right_one_does_not():
    course, model = trained()
    gauge = model.survey.gauge
    for question in (*np.argsort(course.difficulty)[[0, 200, -1]],):
        skill, earlier = np.array(course.skills[question][:1] * 2), [question - 10 * np.sign(question - 100)] * 2
        for before in ([], [1, 1], [0, 0]):
            for outcome in (0, 1):
                log = history_of([*earlier[: len(before)], question], [*before, outcome])
                beliefs = gauge.on_skills(
                    log, np.zeros(2, int), skill, log["time"][[-1, -1]], len(before) + np.arange(2), course.catalogue
                )
                for values in (
                    beliefs.ability,
                    gauge.scale(np.arange(400), course.catalogue).mastery(beliefs, skill).value,
                ):
                    assert (values[1] > values[0]) == outcome


@pytest.mark.parametrize("seed", range(3))
def test_planted_bad_questions_are_flagged_and_few_others(seed):
    course = simulate(students=500, questions=300, responses=50_000, seed=seed)
    log, random = course.log.copy(), np.random.default_rng(seed)
    log["correct"][log["question"] < 10] ^= 1
    coins = (log["question"] >= 10) & (log["question"] < 20)
    log["correct"][coins] = random.random(coins.sum()) < 0.6
    survey = train(recipe("bias"), log, course.catalogue).model.survey
    flags = [FLAGS[each] for each in survey.flags]
    assert flags[:10].count("miskeyed") >= 9
    assert sum(map(bool, flags[10:20])) >= 7
    assert sum(map(bool, flags[20:])) <= 4
    assert np.corrcoef(survey.discrimination[20:], course.discrimination[20:])[0, 1] > 0.55
    assert np.corrcoef(survey.gauge.easiness.value[20:], course.difficulty[20:])[0, 1] < -0.93


def test_learning_curves_rise_where_students_learn():
    for rate, least, most in ((0.12, 0.08, 0.3), (0, -0.04, 0.04)):
        right, total = trained(**{"learning_rate": 0} if not rate else {})[1].survey.by_opportunity.sum(axis=0).T
        assert least < right[10:].sum() / total[10:].sum() - right[0] / total[0] < most


@pytest.mark.parametrize("skills", [[], [3]])
def test_an_assessment_needs_at_most_three_fifths_of_the_questions_of_a_random_order(skills):
    course, model = trained(learning_rate=0, known=1800, students=2000, responses=200_000)
    random, wanted = np.random.default_rng(0), 0.55 if skills else 0.35
    bank = np.array([question for question in range(400) if not skills or skills[0] in course.skills[question]])

    def assess(student, adaptive):
        questions, outcomes = [], []
        while True:
            now = for_assessment(
                model.survey.gauge,
                history_of(questions, outcomes),
                bank,
                np.array(skills, int),
                NOW,
                course.catalogue,
                count=400,
            )
            if now.standard_error <= wanted or not len(now.order):
                truth = course.ability[student] + course.aptitude[student, skills or slice(None)].mean()
                return len(questions), now.ability - truth
            questions.append(bank[now.order[0] if adaptive else random.choice(now.order)])
            outcomes.append(random.random() < true_chance(course, student, questions[-1]))

    chosen, drawn = (
        np.array([assess(student, adaptive) for student in range(1800, 1900)]) for adaptive in (True, False)
    )
    assert chosen[:, 0].mean() <= 0.6 * drawn[:, 0].mean()
    assert chosen[:, 1].std() < 1.2 * wanted


@pytest.mark.parametrize("target", [0.5, 0.7, 0.85])
def test_practice_succeeds_as_often_as_was_asked_and_varies(target):
    course, model = trained("auto", learning_rate=0)
    random, chances, firsts = np.random.default_rng(0), [], set()
    for student in range(600, 660):
        questions, outcomes = [], []
        for _ in range(25):
            history = history_of(questions, outcomes)

            def chance_of(places, history=history):
                asks = make_asks(0, places, NOW)
                return sigmoid(
                    replay(model.predictor, course.catalogue, history, asks, np.full(len(asks), len(history)))
                )

            options = {"target": target, "count": 1, "avoid_last": 20, "random": random}
            (question,), _ = for_practice(
                model.survey.gauge, history, np.arange(400), NOW, course.catalogue, chance_of, **options
            )
            assert question not in questions[-20:]
            chances.append(true_chance(course, student, question))
            questions.append(question)
            outcomes.append(random.random() < chances[-1])
        firsts.add(questions[0])
    assert np.mean(chances) == pytest.approx(target, abs=0.05)
    assert len(firsts) > 3


@pytest.mark.parametrize("shift", [None, "a fifth of the keys", "everything harder", "guessing"])
def test_a_planted_shift_is_flagged_and_nothing_else_is(shift):
    course, model = trained("auto", learning_rate=0)
    log, random = course.log[course.log["student"] >= 600], np.random.default_rng(0)
    late = log["time"] > np.quantile(log["time"], 0.8)
    changed = {
        None: log["correct"],
        "a fifth of the keys": log["correct"] ^ (log["question"] < 80),
        "everything harder": log["correct"] & (random.random(len(log)) < 0.6),
        "guessing": np.where(random.random(len(log)) < 0.5, random.integers(2, size=len(log)), log["correct"]),
    }
    log["correct"][late] = changed[shift][late]
    order, probability = (
        np.argsort(log["time"]),
        predict_held_out(model, course.catalogue, log, np.ones(len(log), bool)),
    )
    watch, drops = quality.Watch(), []
    for rows in np.array_split(order, 100):
        watch = watch.after(log["correct"][rows].astype(float), probability[rows])
        drops.append(bool(watch.drop()))
    assert not any(drops[:80])
    assert any(drops[80:90]) == any(drops[80:]) == bool(shift)


def test_scores_from_tallies_equal_exact_ones():
    course = simulate(responses=20_000)
    correct = course.log["correct"].astype(float)
    live = quality.scores_of(quality.tallies(np.arange(20_000) % 3, correct, course.probability**1.2).sum(axis=0))
    exact = score(correct, course.probability**1.2)
    assert [live.log_loss, live.auc, live.calibration_error] == pytest.approx(
        [exact["log_loss"], exact["auc"], exact["calibration_error"]], abs=0.002
    )


def test_a_student_with_good_and_bad_days_swings_and_a_steady_one_does_not():
    course, model = trained()
    random, day = np.random.default_rng(0), np.arange(1200) // 30
    questions = random.integers(400, size=1200)

    def swing(mood):
        chance = sigmoid(random.normal(0, mood, 40)[day] - course.difficulty[questions])
        log = make_log(0 * day, questions, random.random(1200) < chance, time=86_400 * day + 100)
        return days_of(model.survey.gauge, log, course.catalogue).swing

    assert swing(0) < 0.06 < 0.12 < swing(1)
