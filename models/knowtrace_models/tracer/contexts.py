"""The situations in which a question is met, such as "straight after question 7, which went wrong".

Each context of a step is a 64-bit key and a strength. Most have the strength 1. A topic is a question's whole set of
skills or, where it has none, its path.
"""

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.ability.tallies import TALLY
from knowtrace_models.arrays import Floats, Ints, kernel
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import ASKED, Log
from knowtrace_models.pace import Pace
from knowtrace_models.protocol import States

CONTEXTS = (  # from the general to the particular
    "topic_by_opportunity",
    "topic_by_streak",
    "topic_by_run_length",
    "topic_after_topic",
    "topic_after_two_topics",
    "question_by_standing",
    "question_by_own_past",
    "question_by_last_outcome",
    "question_by_topic_outcome",
    "question_after_question",
    "question_after_outcome",
    "question_after_first_attempt",
    "question_two_after",
    "related_questions",  # a key for each of the last few questions, as strong as its outcome was surprising
)
_REMEMBERED = 8
KEYS = len(CONTEXTS) - 1 + _REMEMBERED
CONTEXT_SIZE = 4 + 3 * _REMEMBERED
_COUNT, _STREAK = TALLY.index("count"), TALLY.index("streak")


def topics_of(questions: NDArray[np.int32], catalogue: Catalogue) -> Ints:
    """A number below 2 ** 30, or -1 for a question with neither skills nor a path."""
    skills, path = catalogue.skills, catalogue.path
    return _topics(questions, skills.start, skills.count, skills.numbers, path.start, path.count, path.numbers)


def contexts_of(
    states: States,
    steps: Log,
    pace: Pace,
    topics: Ints,
    chance: Floats,
    standing: Floats,
    on_topic: NDArray[np.float32],
    on_question: NDArray[np.float32],
) -> tuple[Ints, NDArray[np.float32], NDArray[np.float32]]:
    """The keys, their strengths, and for how many responses in a row the student has been on the step's topic."""
    return _contexts(states.values, states.start, steps, pace, topics, chance, standing, on_topic, on_question)


@kernel
def _key(context: int, first: int, second: int, third: int) -> int:
    """Never 0. Stored models hold these keys, so the function is part of their format."""
    key = np.uint64(context + 1)
    for part in (first, second, third):
        key = (key ^ key >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) + np.uint64(part)
    key = (key ^ key >> np.uint64(32)) * np.uint64(0x94D049BB133111EB)
    return np.int64((key ^ key >> np.uint64(31)) >> np.uint64(1)) | 1  # type: ignore[return-value]


@kernel
def _topics(
    questions: NDArray[np.int32], start: Ints, count: Ints, skills: Ints, path_start: Ints, depth: Ints, nodes: Ints
) -> Ints:
    topics = np.full(len(questions), -1)
    for row, question in enumerate(questions):
        if 0 <= question < len(count) and count[question]:
            topics[row] = 0
            for skill in skills[start[question] : start[question] + count[question]]:
                topics[row] ^= _key(0, skill, 0, 0) >> 33
        elif 0 <= question < len(depth) and depth[question]:
            topics[row] = _key(1, nodes[path_start[question] + depth[question] - 1], 0, 0) >> 33
    return topics


@kernel
def _contexts(
    values: Floats,
    start: Ints,
    steps: Log,
    pace: Pace,
    topics: Ints,
    chance: Floats,
    standing: Floats,
    on_topic: NDArray[np.float32],
    on_question: NDArray[np.float32],
) -> tuple[Ints, NDArray[np.float32], NDArray[np.float32]]:
    """A state: the last two responses' topics, the run's length, a spare, and then the question, the outcome and the
    surprise of the latest first attempts. Topics and questions are kept plus 2, so that 0 is none."""
    keys, strengths = np.zeros((len(steps), KEYS), np.int64), np.ones((len(steps), KEYS), np.float32)
    runs = np.empty(len(steps), np.float32)
    for row, step in enumerate(steps):
        state, now = values[start[step.student] : start[step.student] + CONTEXT_SIZE], pace[row]
        question, topic, recent = step.question + 2, topics[row] + 2, state[4:]
        last_topic, outcome = int(state[0]), now.outcomes & 1 if now.responses else 2
        run = runs[row] = state[2] if topic == last_topic else 0.0
        other = 3 if now.repeat else 0  # where the last question but this one is remembered
        streak, own_streak = int(on_topic[row, _STREAK]), int(on_question[row, _STREAK])
        parts = (
            (topic, int(4 * on_topic[row, _COUNT]), 0),
            (topic, min(max(streak, -4), 4), 0),
            (topic, int(3 * np.log1p(run)), 0),
            (topic, last_topic, outcome),
            (topic, last_topic, int(state[1])),
            (question, 0, 0),
            (question, now.repeat, np.sign(own_streak)),
            (question, outcome, 0),
            (question, np.sign(streak), 0),
            (question, now.previous, 0),
            (question, now.previous, outcome),
            (question, int(recent[other]), int(recent[other + 1]) + 2 * now.repeat),
            (question, int(recent[other + 3]), int(recent[other + 4])),
        )
        for context in range(len(parts)):
            keys[row, context] = _key(context, parts[context][0], parts[context][1], parts[context][2])
        strengths[row, 5] = standing[row]
        for back in range(_REMEMBERED):
            if recent[3 * back]:
                keys[row, len(parts) + back] = _key(len(parts), question, int(recent[3 * back]), min(now.repeat, 1))
                strengths[row, len(parts) + back] = 2 * recent[3 * back + 2]
        if step.correct != ASKED:
            state[0], state[1], state[2] = topic, last_topic, run + 1
            if not now.repeat:
                for place in range(len(recent) - 1, 2, -1):
                    recent[place] = recent[place - 3]
                recent[0], recent[1], recent[2] = question, step.correct, step.correct - chance[row]
    return keys, strengths, runs
