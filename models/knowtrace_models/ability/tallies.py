"""What a student has done so far: overall, and on a skill, a path node or a question.

A response's surprise is its outcome less the chance that the ability filter gave it.
"""

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, kernel
from knowtrace_models.log import ASKED, Log
from knowtrace_models.pace import Pace
from knowtrace_models.protocol import States
from knowtrace_models.slots import Places

NEVER = 20.0
"""In place of the logarithm of a gap, for what has not happened."""

OVERALL = (
    "responses",
    "in_sitting",
    "pause",
    "repeat",
    "streak",
    "share_right",
    "last_surprise",
    "surprise_before_last",
    "surprise_fast",
    "surprise_medium",
    "surprise_slow",
    "right_fast",
    "right_slow",
    "easiness_fast",
    "easiness_slow",
    "last_easiness",
    "repeats_slow",
    "last_took",
    "took_fast",
    "took_slow",
    "last_hints",
    "hints_slow",
    "last_wrong_attempts",
    "last_score",
)
OVERALL_SIZE = len(OVERALL) - 4
TALLY = ("count", "share_right", "surprise", "recent_surprise", "streak", "last_outcomes", "steps_since", "time_since")
TALLY_WIDTH = len(TALLY)


def overall(states: States, steps: Log, pace: Pace, chance: Floats, easiness: Floats) -> NDArray[np.float32]:
    return _overall(states.values, states.start, steps, pace, chance, easiness)


def tally(states: States, steps: Log, pace: Pace, chance: Floats, places: Places) -> NDArray[np.float32]:
    """The mean over each step's tags."""
    return _tally(states.values.view(np.float32), steps, pace, chance, places.bounds, places.rows)


@kernel
def _streak(streak: float, correct: int) -> float:
    """Right answers in a row, or minus the wrong ones."""
    return max(streak, 0.0) + 1 if correct else min(streak, 0.0) - 1


@kernel
def _overall(
    values: Floats, start: Ints, steps: Log, pace: Pace, chance: Floats, easiness: Floats
) -> NDArray[np.float32]:
    result = np.empty((len(steps), len(OVERALL)), np.float32)
    for row, step in enumerate(steps):
        state, now, out = values[start[step.student] : start[step.student] + OVERALL_SIZE], pace[row], result[row]
        out[0], out[1], out[2], out[3] = (
            np.log1p(now.responses),
            np.log1p(now.in_sitting),
            np.log1p(now.pause),
            now.repeat,
        )
        for column in range(OVERALL_SIZE):
            out[4 + column] = state[column]
        if step.correct == ASKED:
            continue
        surprise, mean = step.correct - chance[row], 1 / (now.responses + 2)
        took = 0.0 if np.isnan(now.took) else np.log1p(now.took)
        hints = np.log1p(np.float64(step.hints)) if step.hints > 0 else 0.0
        moves = (  # toward what, and by what share, in the order of OVERALL
            (_streak(state[0], step.correct), 1.0),
            (step.correct - 0.5, mean),
            (surprise, 1.0),
            (state[2], 1.0),
            (surprise, 0.35),
            (surprise, 0.1),
            (surprise, 0.025),
            (step.correct - 0.5, 0.25),
            (step.correct - 0.5, 0.05),
            (easiness[row], max(0.25, 2 * mean)),
            (easiness[row], max(0.02, mean)),
            (easiness[row], 1.0),
            (1.0 * (now.repeat > 0), max(0.03, mean)),
            (took, 1.0),
            (took, 0.25 * (took > 0)),
            (took, max(0.02, mean) * (took > 0)),
            (hints, 1.0),
            (hints, max(0.05, mean)),
            (np.float64(step.wrong_attempts) if step.wrong_attempts > 0 else 0.0, 1.0),
            (np.float64(step.score) if step.score >= 0 else 1.0 * step.correct, 1.0),
        )
        for column in range(OVERALL_SIZE):
            state[column] += moves[column][1] * (moves[column][0] - state[column])
    return result


@kernel
def _tally(
    words: NDArray[np.float32], steps: Log, pace: Pace, chance: Floats, bounds: Ints, rows: Ints
) -> NDArray[np.float32]:
    """A row holds what TALLY names, with sums in place of means, and the last step and time in place of the gaps."""
    result = np.zeros((len(steps), TALLY_WIDTH), np.float32)
    for row, step in enumerate(steps):
        out, now, share = result[row], pace[row], 1 / max(bounds[row + 1] - bounds[row], 1)
        for at in rows[bounds[row] : bounds[row + 1]]:
            if at < 0 or words[at] == 0:
                out[6] += share * NEVER
                out[7] += share * NEVER
            else:
                count = words[at]
                features = (
                    np.log1p(np.float64(count)),
                    (words[at + 1] - count / 2) / (count + 1.0),
                    words[at + 2] / (count + 2.0),
                    np.float64(words[at + 3]),
                    np.float64(words[at + 4]),
                    np.float64(words[at + 5]),
                    np.log1p(now.responses - words[at + 6]),
                    np.log1p(max(now.now - words[at + 7], 0.0) / 60),
                )
                for column in range(TALLY_WIDTH):
                    out[column] += share * features[column]
            if at >= 0 and step.correct != ASKED:
                surprise = step.correct - chance[row]
                words[at] += 1
                words[at + 1] += step.correct
                words[at + 2] += surprise
                words[at + 3] += 0.3 * (surprise - words[at + 3])
                words[at + 4] = _streak(words[at + 4], step.correct)
                words[at + 5] = words[at + 5] / 2 + step.correct - 0.5  # the latest outweighs all before it
                words[at + 6], words[at + 7] = now.responses + 1, now.answered
    return result
