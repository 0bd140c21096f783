"""A trained model: a predictor, and what the training saw."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace_models import registry, storage
from knowtrace_models.arrays import Floats, Mask, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.groups import GroupEffects
from knowtrace_models.insight.survey import Survey
from knowtrace_models.log import Log
from knowtrace_models.protocol import ModelError, Parameters, Predictor, Recipe


@storage.storable("training_counts")
@dataclass(frozen=True)
class Seen:
    """How many training responses each question, skill and path node had."""

    right: Floats
    total: Floats
    skills: Floats
    path: Floats

    @classmethod
    def in_log(cls, log: Log, catalogue: Catalogue) -> Seen:
        total = sums(log["question"], None, 0)
        questions = np.arange(len(total))
        (skill_rows, skills), (path_rows, nodes) = catalogue.skills.pairs(questions), catalogue.path.pairs(questions)
        right = sums(log["question"], log["correct"], 0)
        return cls(right, total, sums(skills, total[skill_rows], 0), sums(nodes, total[path_rows], 0))

    def can_place(self, questions: NDArray[Any], catalogue: Catalogue) -> Mask:
        return catalogue.skills.total(questions, self.skills) + catalogue.path.total(questions, self.path) > 0


@dataclass(frozen=True)
class TrainedModel:
    recipe: Recipe
    """Complete: no parameter is left to choose."""
    predictor: Predictor
    seen: Seen
    groups: GroupEffects
    survey: Survey | None = None
    """`train` adds it. A bare `fit` has none."""

    @property
    def holds_student_rows(self) -> bool:
        """Whether it contains students' own responses, so that erasing a student must delete it."""
        return any(getattr(part, "holds_student_rows", False) for part in storage.parts(self.predictor))

    def question_parameters(self, catalogue: Catalogue) -> Parameters | None:
        """The model's own or, where those mean nothing to a person, the survey's."""
        if describe := self.recipe.kind.learner and self.recipe.kind.learner.question_parameters:
            return describe(self.predictor, catalogue)
        return self.survey.question_parameters() if self.survey else None

    def skill_parameters(self) -> Parameters | None:
        describe = self.recipe.kind.learner and self.recipe.kind.learner.skill_parameters
        return describe(self.predictor) if describe else None

    def to_bytes(self) -> bytes:
        content: dict[str, object] = {"predictor": self.predictor, "seen": self.seen, "groups": self.groups}
        content |= {"survey": self.survey} if self.survey else {}
        return storage.dump(content, recipe=self.recipe.as_json())

    @classmethod
    def from_bytes(cls, stored: bytes) -> TrainedModel:
        content, header = storage.load(stored)
        try:
            return cls(registry.recipe(**header["recipe"]), **content)
        except (ModelError, TypeError) as error:
            raise storage.NewerFormatError("a recipe or a part") from error
