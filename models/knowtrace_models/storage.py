"""The stored form of a model: plain arrays and a JSON header in a NumPy archive, with no pickle."""

import dataclasses
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from knowtrace_models.protocol import ModelError

FORMAT = 1

_STORABLE: dict[str, type] = {}


class NewerFormatError(ModelError):
    pass


def storable[Class: type](shape: Class) -> Class:
    """Mark a dataclass of arrays, numbers, and more such dataclasses or tuples of them. Its name and its fields' names
    become part of the format. Loading builds no other class."""
    assert _STORABLE.setdefault(shape.__name__, shape) is shape
    return shape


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
                "class": type(value).__name__,
                "fields": {name: describe(part) for name, part in _fields(value).items()},
            }
        return [describe(part) for part in value] if isinstance(value, tuple) else np.asarray(value).item()

    header |= {"format": FORMAT, "content": {name: describe(value) for name, value in content.items()}}
    archive = io.BytesIO()
    np.savez(archive, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return archive.getvalue()


def load(stored: bytes) -> tuple[dict[str, Any], dict[str, Any]]:
    """The content and the header."""

    def build(node: Any) -> Any:
        if not isinstance(node, dict):
            return tuple(map(build, node)) if isinstance(node, list) else node
        if "array" in node:
            return arrays[node["array"]]
        return _STORABLE[node["class"]](**{name: build(part) for name, part in node["fields"].items()})

    try:
        with np.load(io.BytesIO(stored), allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != FORMAT:
                raise NewerFormatError(
                    f"The model has format {header['format']}; this release reads {FORMAT}. Upgrade."
                )
            return {name: build(node) for name, node in header["content"].items()}, header
    except (zipfile.BadZipFile, EOFError, KeyError, OSError, TypeError, ValueError) as error:
        raise ModelError("The stored model is damaged.") from error
