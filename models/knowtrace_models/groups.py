"""What a student's groups, such as their class or year, say of them before they have answered anything."""

from dataclasses import dataclass

import numpy as np

from knowtrace_models import bias
from knowtrace_models.arrays import Floats, Ints, sigmoid, sums
from knowtrace_models.catalogue import Catalogue, Tags
from knowtrace_models.log import Log, renumbered
from knowtrace_models.pooling import Pool
from knowtrace_models.progress import silent
from knowtrace_models.protocol import Fitting
from knowtrace_models.storage import storable

_ROUNDS = 12


@storable("group_effects")
@dataclass(frozen=True)
class GroupEffects:
    """Students' abilities are pooled by group just as questions' parameters are by skill."""

    effects: Floats
    """In logits, by group number. Empty where no student had a group."""
    centre: float
    """The mean over the training students, since a model's newcomer is an average one of those."""

    @classmethod
    def of(cls, log: Log, catalogue: Catalogue) -> GroupEffects:
        students = np.unique(log["student"]) if len(catalogue.groups.numbers) else np.zeros(0, np.int64)
        if not catalogue.groups.counts(students).any():
            return cls(np.zeros(0), 0.0)
        log = renumbered(log)
        easiness = bias.fit(Fitting(log, catalogue, 0, silent), bias.BiasParams()).easiness.value[log["question"]]
        ability = Pool(students, Catalogue(skills=catalogue.groups), centre=0.0, spread=1.0)
        for _ in range(_ROUNDS):
            chance = sigmoid(ability.value[log["student"]] + easiness)
            ability.step(
                sums(log["student"], log["correct"] - chance, 0), sums(log["student"], chance * (1 - chance), 0)
            )
        effects = ability.result().skill_effects
        return cls(effects, float(cls(effects, 0.0).prior(catalogue.groups, students).mean()))

    def prior(self, groups: Tags, students: Ints) -> Floats:
        """In logits. It is 0 for a student without a group that the training saw."""
        seen = groups.total(students, (self.effects != 0).astype(np.float64))
        return np.where(seen > 0, groups.total(students, self.effects) / np.sqrt(np.maximum(seen, 1)) - self.centre, 0)
