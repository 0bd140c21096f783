"""A trained model, and its stored form: plain arrays and JSON in a NumPy archive, with no pickle."""

import dataclasses
import io
import json
import typing
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace_models import registry
from knowtrace_models.arrays import Floats, Mask, look_up, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import Log
from knowtrace_models.protocol import ModelError, Predictor, Recipe

FORMAT = 1


@dataclass(frozen=True)
class Seen:
    """How many training responses each question, skill and path node had."""

    right: Floats
    total: Floats
    skills: Floats
    path: Floats

    @classmethod
    def in_log(cls, log: Log, catalogue: Catalogue) -> "Seen":
        total = sums(log["question"], None, 0)
        questions = np.arange(len(total))
        (skill_rows, skills), (path_rows, nodes) = catalogue.skills.pairs(questions), catalogue.path.pairs(questions)
        right = sums(log["question"], log["correct"], 0)
        return cls(right, total, sums(skills, total[skill_rows], 0), sums(nodes, total[path_rows], 0))

    def knows(self, questions: NDArray[Any]) -> Mask:
        return look_up(self.total, questions, 0) > 0

    def can_place(self, questions: NDArray[Any], catalogue: Catalogue) -> Mask:
        return catalogue.skills.total(questions, self.skills) + catalogue.path.total(questions, self.path) > 0


@dataclass(frozen=True)
class TrainedModel:
    recipe: Recipe
    """Complete: no parameter is left to choose."""
    predictor: Predictor
    seen: Seen

    def to_bytes(self) -> bytes:
        header = json.dumps({"format": FORMAT, "recipe": self.recipe.as_json()})
        arrays: dict[str, Any] = dict([*_flatten(self.predictor, "predictor"), *_flatten(self.seen, "seen")])
        archive = io.BytesIO()
        np.savez(archive, header=np.array(header), **arrays)
        return archive.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "TrainedModel":
        try:
            with np.load(io.BytesIO(stored), allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].item())
                if header["format"] != FORMAT:
                    raise ModelError(f"The model has format {header['format']}; this release reads {FORMAT}. Upgrade.")
                recipe = registry.recipe(**header["recipe"])
                assert recipe.kind.learner
                predictor = _assemble(type(recipe.kind.learner.example), "predictor", arrays)
                return cls(recipe, predictor, _assemble(Seen, "seen", arrays))
        except (zipfile.BadZipFile, EOFError, KeyError, OSError, ValueError) as error:
            raise ModelError("The stored model is damaged.") from error


def _flatten(value: Any, name: str) -> Iterator[tuple[str, NDArray[Any]]]:
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _flatten(getattr(value, field.name), f"{name}.{field.name}")
    else:
        yield name, np.asarray(value)


def _assemble(shape: Any, name: str, arrays: Mapping[str, NDArray[Any]]) -> Any:
    if isinstance(shape, type) and dataclasses.is_dataclass(shape):
        fields = typing.get_type_hints(shape).items()
        return shape(**{field: _assemble(inner, f"{name}.{field}", arrays) for field, inner in fields})
    array = arrays[name]
    return array if array.ndim else array.item()
