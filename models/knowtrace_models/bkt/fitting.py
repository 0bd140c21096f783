"""Expectation-maximisation (Baum-Welch) for all skills at once.

Unbounded, EM often ends where knowing a skill makes a right answer less likely, or where "knowing" means nothing
(Beck and Chang, 2007). So guess and slip stay below one half, and forgetting is rare. Each skill is also shrunk toward
the course's mean, and each question toward its skills, which keeps a seldom-used one sane.
"""

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, kernel, scattered, sums
from knowtrace_models.bkt.predictor import FIRST_SKILL, NO_SKILL, Bkt
from knowtrace_models.log import answered_questions, first_copies
from knowtrace_models.protocol import Fitting, Params
from knowtrace_models.slots import Slots

_START = np.array([0.45, 0.12, 0.02, 0.25, 0.12])
_LEAST, _MOST = np.array([0.001, 0.0001, 0.0, 0.001, 0.001]), np.array([0.999, 0.7, 0.3, 0.49, 0.49])
_LEAST_GAP = 0.02  # by which knowing raises the chance on any question
_PRIOR_OBSERVATIONS = 8.0
_MOST_ROUNDS = 100
_TOLERANCE = 1e-5  # of log likelihood per response


class BktParams(Params):
    forgetting: bool | None = None
    """Whether a known skill can be lost again from one response to the next."""
    by_question: bool | None = None
    """Whether each question has its own guess and slip (KT-IDEM; Pardos and Heffernan, 2011)."""


def fit(fitting: Fitting, params: BktParams) -> Bkt:
    log, tags = fitting.log[first_copies(fitting.log)], fitting.catalogue.skills
    questions, question = answered_questions(log)
    rows, skill = tags.pairs(log["question"])
    untagged = np.flatnonzero(tags.counts(log["question"]) == 0)
    rows, skill = np.append(rows, untagged), np.append(FIRST_SKILL + skill, np.full(len(untagged), NO_SKILL))
    size = max(FIRST_SKILL, int(skill.max()) + 1)
    chain = log["student"][rows] * size + skill
    order = np.argsort(chain, kind="stable")
    bounds = np.flatnonzero(np.diff(chain[order], prepend=-1, append=-1))
    rows, skill = rows[order], skill[order]
    question, correct = question[rows], log["correct"][rows]
    # A question's guess and slip are counted apart for each of its skills, and then summed one way or the other.
    pairs, pair = np.unique(question * size + skill, return_inverse=True)
    pair_question, pair_skill = np.divmod(pairs, size)

    table, own = Slots.for_tags(tags, 1), np.zeros((0, 2))
    skills = np.tile(_START * [1, 1, bool(params.forgetting), 1, 1], (size, 1))
    emissions, last = skills[pair_skill, 3:], -np.inf
    for done in range(_MOST_ROUNDS):
        fitting.progress(done / _MOST_ROUNDS)
        likelihood, moves, answers = _expect(bounds, skill[bounds[:-1]], pair, correct, skills, emissions)
        events, chances = np.concatenate([moves, _summed(answers, pair_skill, size)], axis=2)
        mean = (events.sum(axis=0) + _START) / (chances.sum(axis=0) + 1)
        skills = np.clip(_shrunk(events, chances, mean), _LEAST, _MOST) * [1, 1, bool(params.forgetting), 1, 1]
        emissions = skills[pair_skill, 3:]
        if params.by_question:
            usual = _summed(emissions[None], pair_question, len(questions))[0] / np.bincount(pair_question)[:, None]
            events, chances = _summed(answers, pair_question, len(questions))
            each = np.clip(_shrunk(events, chances, usual), 0.001, 0.97)
            each *= np.minimum((1 - _LEAST_GAP) / each.sum(axis=1, keepdims=True), 1)
            emissions, own = each[pair_question], scattered(questions, each)
        finished = likelihood - last < _TOLERANCE * len(correct) and done > 2
        if finished or done & (done + 1) == 0 or done + 1 == _MOST_ROUNDS:
            fitting.stages.append((done + 1, Bkt(skills, own, table)))
        if finished:
            break
        last = likelihood
    return Bkt(skills, own, table)


def _shrunk(events: Floats, chances: Floats, toward: Floats) -> Floats:
    return (events + _PRIOR_OBSERVATIONS * toward) / (chances + _PRIOR_OBSERVATIONS)


def _summed(counts: Floats, groups: Ints, size: int) -> Floats:
    """Along the middle axis."""
    return np.array([[sums(groups, column, size) for column in side.T] for side in counts]).transpose(0, 2, 1)


@kernel
def _expect(
    bounds: Ints, chain_skill: Ints, pair: Ints, correct: NDArray[np.int32], skills: Floats, emissions: Floats
) -> tuple[float, Floats, Floats]:
    """The log likelihood, and how often each event is expected to have happened, and to have had the chance: knowing at
    the start, learning and forgetting by skill; guessing and slipping by pair. A chain is one student on one skill."""
    moves, answers = np.zeros((2, len(skills), 3)), np.zeros((2, len(emissions), 2))
    filtered, likelihood, product = np.empty(np.diff(bounds).max()), 0.0, 1.0
    for chain, skill in enumerate(chain_skill):
        first, count = bounds[chain], bounds[chain + 1] - bounds[chain]
        known, learn, forget = skills[skill, 0], skills[skill, 1], skills[skill, 2]
        for step in range(count):
            guess, slip, right = (
                emissions[pair[first + step], 0],
                emissions[pair[first + step], 1],
                correct[first + step],
            )
            if_known, if_not = known * (1 - slip if right else slip), (1 - known) * (guess if right else 1 - guess)
            filtered[step] = min(if_known / (if_known + if_not), 1 - 1e-12)
            known = filtered[step] * (1 - forget) + (1 - filtered[step]) * learn
            product *= if_known + if_not
            if product < 1e-200:
                likelihood, product = likelihood + np.log(product), 1.0
        smoothed = filtered[count - 1]
        for step in range(count - 1, -1, -1):
            if step < count - 1:
                then = filtered[step]
                ahead = then * (1 - forget) + (1 - then) * learn
                learned, forgot = smoothed * (1 - then) * learn / ahead, (1 - smoothed) * then * forget / (1 - ahead)
                smoothed += forgot - learned
                moves[0, skill, 1] += learned
                moves[1, skill, 1] += 1 - smoothed
                moves[0, skill, 2] += forgot
                moves[1, skill, 2] += smoothed
            own, right = pair[first + step], correct[first + step]
            answers[0, own, 0] += (1 - smoothed) * right
            answers[1, own, 0] += 1 - smoothed
            answers[0, own, 1] += smoothed * (1 - right)
            answers[1, own, 1] += smoothed
        moves[0, skill, 0] += smoothed
        moves[1, skill, 0] += 1
    return likelihood + np.log(product), moves, answers
