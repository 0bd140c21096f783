"""Where each step stands in its student's history: how many responses came before, which was last, and when.

A response's time includes the thinking about it, which all but gives its outcome away and is not known when the
prediction is asked for. So within a sitting, a step counts as taking place when the last response was given.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, kernel
from knowtrace_models.log import ASKED, Log
from knowtrace_models.protocol import States

SITTING_S = 1800
PACE_SIZE = 8
REPEATS = 6

PACE = np.dtype(
    [
        ("responses", np.float64),
        ("now", np.float64),  # seconds since the student's first response that has a time
        ("pause", np.float64),  # seconds since the last response; 0 within a sitting, and where it is not known
        ("in_sitting", np.float64),  # responses since the last pause
        ("previous", np.int64),  # the last response's question, or -2
        ("outcomes", np.int64),  # a 1 bit, and then the last eight outcomes at most, the latest in the lowest bit
        ("repeat", np.int64),  # straight after the same question: 1 if that was right, else 1 + attempts so far
        ("answered", np.float64),  # this response's own time, counted as `now` is; only for later steps to use
        ("took", np.float64),  # its duration, or else the time since the last one in the sitting; NaN if neither
    ]
)
type Pace = NDArray[Any]


def pace_of(states: States, steps: Log, heed_times: bool) -> Pace:
    """Uses the first PACE_SIZE floats of each state."""
    pace = np.empty(len(steps), PACE)
    _pace(states.values, states.start, steps, heed_times, pace)
    return pace


@kernel
def _pace(values: Floats, start: Ints, steps: Log, heed_times: bool, pace: Pace) -> None:
    for row, step in enumerate(steps):
        state, out = values[start[step.student] : start[step.student] + PACE_SIZE], pace[row]
        responses, timed, origin, latest, in_sitting, previous, outcomes, attempts = state
        since = step.time - origin - latest if timed else np.nan
        out.pause = since if since >= SITTING_S else 0.0
        out.responses, out.now = responses, latest + out.pause
        out.in_sitting = 0.0 if out.pause else in_sitting
        out.previous, out.outcomes = int(previous) - 2, max(int(outcomes), 1)
        again = step.question >= 0 and step.question == out.previous
        out.repeat = 0 if not again else 1 if out.outcomes & 1 else min(1 + int(attempts), REPEATS - 1)
        out.answered, out.took = out.now, np.nan
        if step.correct == ASKED:
            continue

        if since >= 0:
            out.answered = latest + since
        out.took = step.duration if step.duration >= 0 else since if 0 <= since < SITTING_S else np.nan
        if heed_times and not timed and not np.isnan(step.time):
            state[1], state[2] = 1.0, step.time
        bits = out.outcomes << 1 | step.correct
        state[0], state[3], state[4], state[5] = responses + 1, out.answered, out.in_sitting + 1, step.question + 2
        state[6], state[7] = bits if bits < 512 else bits & 255 | 256, attempts + 1 if out.repeat > 1 else 1.0
