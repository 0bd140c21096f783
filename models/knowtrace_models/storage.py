"""The stored form of a model: plain arrays and a JSON header in a NumPy archive, with no pickle."""

import dataclasses
import io
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from knowtrace_models.protocol import ModelError

FORMAT = 2
"""Format 2 names each part by its tag. Format 1 named it by its class, and is otherwise the same."""

_FORMAT_1_TAGS = {
    "AbilityFilter": "ability_filter",
    "Bias": "bias",
    "Bkt": "bkt",
    "Blend": "blend",
    "Effects": "tracer_effects",
    "Factors": "matrix_factors",
    "Features": "tracer_features",
    "Forest": "forest",
    "Gauge": "mastery_model",
    "GroupEffects": "group_effects",
    "Irt": "irt",
    "Linear": "forest_linear",
    "Linked": "logistic_link",
    "Mixture": "cluster_mixture",
    "NearestQuestions": "nearest_questions",
    "NearestStudents": "nearest_students",
    "Network": "recurrent_network",
    "Pooled": "pooled_effects",
    "Projection": "svd_projection",
    "Reader": "ability_reader",
    "Recurrent": "recurrent",
    "Scaling": "optimal_scaling",
    "Seen": "training_counts",
    "Slots": "skill_slots",
    "Standardiser": "recurrent_standardiser",
    "Survey": "item_analysis",
    "Tracer": "tracer",
    "Trees": "trees",
    "Vocabulary": "recurrent_vocabulary",
    "Votes": "forest_votes",
}
_CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}


class NewerFormatError(ModelError):
    """The stored model is intact, but holds something that this release does not know."""

    def __init__(self, unknown: str) -> None:
        super().__init__(f"The model has {unknown}, which this release does not know. Upgrade knowtrace.")


def storable[Class: type](tag: str) -> Callable[[Class], Class]:
    """Mark a dataclass of arrays, numbers, and more such dataclasses or tuples of them. Loading builds no other class.

    The tag and the fields' names become part of the format, and can never change. The class's own name can.
    """

    def register(shape: Class) -> Class:
        assert _CLASSES.setdefault(tag, shape) is shape, f"the tag {tag} is taken"
        _TAGS[shape] = tag
        return shape

    return register


def _fields(value: Any) -> dict[str, Any]:
    """Without what a cached property has worked out from them."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def parts(value: object) -> Iterator[object]:
    """A stored value and everything in it."""
    yield value
    inner = _fields(value).values() if dataclasses.is_dataclass(value) else value if isinstance(value, tuple) else ()
    for part in inner:
        yield from parts(part)


def dump(content: Mapping[str, Any], **header: Any) -> bytes:
    arrays: dict[str, Any] = {}
    names: dict[int, str] = {}  # members of a blend may share an array

    def describe(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[names.setdefault(id(value), str(len(names)))] = value
            return {"array": names[id(value)]}
        if dataclasses.is_dataclass(value):
            return {
                "tag": _TAGS[type(value)],
                "fields": {name: describe(part) for name, part in _fields(value).items()},
            }
        return [describe(part) for part in value] if isinstance(value, tuple) else np.asarray(value).item()

    header |= {"format": FORMAT, "content": {name: describe(value) for name, value in content.items()}}
    archive = io.BytesIO()
    np.savez(archive, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return archive.getvalue()


def load(stored: bytes) -> tuple[dict[str, Any], dict[str, Any]]:
    """The content and the header. The archive's checksums tell a damaged model from one that is not understood."""
    try:
        with np.load(io.BytesIO(stored), allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays["header"].tobytes())
        number = int(header["format"])
    except (zipfile.BadZipFile, EOFError, KeyError, NotImplementedError, OSError, TypeError, ValueError) as error:
        raise ModelError("The stored model is damaged.") from error
    if number > FORMAT:
        raise NewerFormatError(f"format {number}")
    if number < 1:
        raise ModelError(f"The model has format {number}, which is older than any release's. Train it again.")

    def build(node: Any) -> Any:
        if not isinstance(node, dict):
            return tuple(map(build, node)) if isinstance(node, list) else node
        if "array" in node:
            return arrays[node["array"]]
        tag = node["tag"] if "tag" in node else _FORMAT_1_TAGS.get(node["class"], node["class"])
        if tag not in _CLASSES:
            raise NewerFormatError(f"a part {tag!r}")
        return _CLASSES[tag](**{name: build(part) for name, part in node["fields"].items()})

    try:
        return {name: build(node) for name, node in header["content"].items()}, header
    except (KeyError, TypeError) as error:
        raise NewerFormatError("fields") from error
