"""A simulated course with known truth, for demonstrations, tests and benchmarks.

    P(correct) = guessing + (1 - guessing) * sigmoid(discrimination * (proficiency - difficulty))

A student's proficiency in a skill is their ability, plus their aptitude for that skill, plus what they have learned of
it. Each attempt teaches a share of what is left to learn, and what was learned halves with every half-life away from
the skill. A question with two skills takes their mean. Students work in sittings, mostly on one skill at a time.
"""

from dataclasses import dataclass

import numpy as np

from knowtrace_models.arrays import Floats, Ints, kernel
from knowtrace_models.catalogue import Catalogue, make_catalogue
from knowtrace_models.log import Log, make_log

_DAY_S = 86_400.0
_SKILLS_PER_UNIT = 4
_MOST_LEARNED = 1.5
_SITTING_LENGTH, _RUN_LENGTH = 15, 6


@dataclass(frozen=True)
class SimulatedCourse:
    log: Log
    catalogue: Catalogue
    skills: list[list[int]]
    """Of each question."""
    units: Ints
    """Of each question. A question's path is its unit."""
    ability: Floats
    aptitude: Floats
    """By student and skill."""
    difficulty: Floats
    discrimination: Floats
    proficiency: Floats
    probability: Floats
    """The true values at each response in the log."""


def simulate(
    students: int = 200,
    questions: int = 300,
    skills: int = 12,
    responses: int = 20_000,
    *,
    aptitude_spread: float = 0.5,
    discrimination_spread: float = 0.25,
    guessing: float = 0.0,
    learning_rate: float = 0.12,
    half_life_days: float = 30.0,
    end: float = 1_700_000_000.0,
    seed: int = 0,
) -> SimulatedCourse:
    """Simulate `responses` in all, the last of them at the epoch second `end`.

    >>> len(simulate(students=10, questions=20, responses=300).log)
    300
    """
    random = np.random.default_rng(seed)
    skills = min(skills, questions)
    main_skill = np.arange(questions) % skills
    second_skill = np.where(random.random(questions) < 0.25, (main_skill + 1) % skills, main_skill)
    difficulty = random.normal(0, 0.6, skills)[main_skill] + random.normal(0, 0.8, questions)
    discrimination = random.lognormal(0, discrimination_spread, questions)
    ability = random.normal(0, 1, students)

    diligence = random.gamma(4, size=students)
    student = np.repeat(np.arange(students), random.multinomial(responses, diligence / diligence.sum()))
    run = np.cumsum(random.random(responses) < 1 / _RUN_LENGTH)
    skill = random.integers(skills, size=responses + 1)[run]
    question = skill + skills * random.integers(np.bincount(main_skill)[skill])
    duration = np.round(random.lognormal(3.4, 0.6, responses), 1)
    rest = np.where(random.random(responses) < 1 / _SITTING_LENGTH, random.exponential(3 * _DAY_S, responses), 0)
    clock = np.round(np.cumsum(rest + duration + 1, dtype=np.float64))
    time = (clock - clock[np.searchsorted(student, student)]).astype(np.float64)
    time += end - time.max(initial=0)

    learned = _learned(
        student, main_skill[question], second_skill[question], time, skills, learning_rate, half_life_days
    )
    aptitude = random.normal(0, aptitude_spread, (students, skills))
    suited = (aptitude[student, main_skill[question]] + aptitude[student, second_skill[question]]) / 2
    proficiency = ability[student] + suited + learned
    margin = discrimination[question] * (proficiency - difficulty[question])
    probability = guessing + (1 - guessing) / (1 + np.exp(-margin))
    log = make_log(student, question, random.random(responses) < probability, time=time, duration=duration)

    skill_lists = [
        sorted({first, second}) for first, second in zip(main_skill.tolist(), second_skill.tolist(), strict=True)
    ]
    units = main_skill // _SKILLS_PER_UNIT
    catalogue = make_catalogue(skill_lists, units[:, None].tolist())
    return SimulatedCourse(
        log, catalogue, skill_lists, units, ability, aptitude, difficulty, discrimination, proficiency, probability
    )


@kernel
def _learned(
    student: Ints, main: Ints, second: Ints, time: Floats, skills: int, rate: float, half_life_days: float
) -> Floats:
    """What the student has learned, and not forgotten, of each response's skills when they give it."""
    result, level, practised = np.zeros(len(student)), np.zeros(skills), np.zeros(skills)
    for row in range(len(student)):
        if row == 0 or student[row] != student[row - 1]:
            level[:], practised[:] = 0.0, time[row]
        for skill in (main[row], second[row]):
            level[skill] *= 0.5 ** ((time[row] - practised[skill]) / (half_life_days * _DAY_S))
            practised[skill] = time[row]
            result[row] += level[skill] / 2
        for skill in (main[row], second[row]):  # half a lesson each; a question with one skill names it twice
            level[skill] += rate / 2 * (_MOST_LEARNED - level[skill])
    return result
