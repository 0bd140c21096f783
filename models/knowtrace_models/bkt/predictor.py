"""The fitted model. A student's state is the chance that they know each skill that they have met."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, kernel, look_up
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import ASKED, Log
from knowtrace_models.protocol import States
from knowtrace_models.slots import Slots
from knowtrace_models.storage import storable

PARAMETERS = ("prior", "learn", "forget", "guess", "slip")
NEW_SKILL, NO_SKILL, FIRST_SKILL = range(3)
_EDGE = 1e-6


@storable("bkt")
@dataclass(frozen=True)
class Bkt:
    skills: Floats
    """The PARAMETERS of a skill that is new since the training, of the questions without one, and of each skill."""
    questions: Floats
    """Each question's own guess and slip, or NaN."""
    table: Slots

    def state_size(self, capacity: Ints) -> Ints:
        return 1 + self.table.state_size(capacity)

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        places = self.table.find(states.after(1), steps, catalogue.skills, steps["question"])
        own = look_up(self.questions, steps["question"], np.nan)
        return _run(states.values.view(np.float32), states.start, steps, *places, self.skills, own)


@kernel
def _run(
    words: NDArray[np.float32],
    start: Ints,
    steps: Log,
    bounds: Ints,
    tags: Ints,
    rows: Ints,
    skills: Floats,
    own: Floats,
) -> Floats:
    """A state's first word is for the questions without a skill. A word of 0 stands for the prior."""
    logits = np.empty(len(steps))
    for row, step in enumerate(steps):
        count, total = bounds[row + 1] - bounds[row], 0.0
        for place in range(bounds[row], bounds[row] + max(count, 1)):
            at, skill = (rows[place], FIRST_SKILL + tags[place]) if count else (2 * start[step.student], NO_SKILL)
            prior, learn, forget, guess, slip = skills[skill if skill < len(skills) else NEW_SKILL]
            if not np.isnan(own[row, 0]):
                guess, slip = own[row, 0], own[row, 1]
            known = np.float64(words[at]) if at >= 0 and words[at] else prior
            chance = known * (1 - slip) + (1 - known) * guess
            total += chance
            if at >= 0 and step.correct != ASKED:
                known *= (1 - slip) / chance if step.correct else slip / (1 - chance)
                words[at] = min(max(known * (1 - forget) + (1 - known) * learn, _EDGE), 1 - _EDGE)
        logits[row] = np.log(total / (max(count, 1) - total))
    return logits
