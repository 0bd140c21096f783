"""Reading a whole file, before anything is done with it."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl
from pydantic import ValidationError

from knowtrace.errors import InvalidError
from knowtrace.files.catalogues import Catalogue
from knowtrace.files.problems import Problems
from knowtrace.files.recognition import Reading, recognise
from knowtrace.files.responses import Responses
from knowtrace.files.tables import open_table
from knowtrace.inputs import ReadOptions
from knowtrace_models import catalogue as arrays
from knowtrace_models.log import Log, make_log


class Contents(NamedTuple):
    reading: Reading
    catalogue: Catalogue
    responses: Responses | None
    problems: Problems


@contextmanager
def read_file(
    file: IO[bytes],
    options: ReadOptions,
    folder: Path | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> Iterator[Contents]:
    """`folder` takes a scratch file without a name, which cannot outlive the process."""
    problems = Problems()
    with open_table(file, options, progress) as table:
        reading = recognise(table, options)
        if reading.layout.holds != "responses":
            catalogue = Catalogue(reading, options, problems)
            catalogue.read()
            yield Contents(reading, catalogue, None, problems)
            return
        with closing(Responses(reading, options, folder, problems)) as responses:
            responses.read()
            yield Contents(reading, responses.catalogue, responses, problems)


def read_log(path: Path, **options: Any) -> tuple[Log, arrays.Catalogue]:
    """A file's responses as the arrays that models take. Only full credit is correct, and no row may be bad."""
    try:
        how = ReadOptions.model_validate(
            options | {"filename": path.name, "columns": json.dumps(options.get("columns", {}))}
        )
        file = path.open("rb")
    except ValidationError as error:
        raise InvalidError(f"The option {error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from None
    except OSError as error:
        raise InvalidError(f"Cannot read {path}: {error.strerror}.") from None
    with file, read_file(file, how) as (reading, catalogue, responses, problems):
        if not responses:
            raise InvalidError(f"{path} is a {reading.layout.name}, which holds no responses.")
        if problems.count("rejected"):
            raise InvalidError(f"In {path}, {problems.first('rejected')}.")
        rows = pl.concat(responses.windows())
    names = {"time": "answered_at", "duration": "duration_s", "hints": "hint_count"}
    details = {name: rows[names.get(name, name)].cast(pl.Float64) for name in (*names, "score", "wrong_attempts")}
    in_order_of_id = np.argsort(np.argsort(np.array(responses.students, object)))
    correct = rows["verdict"].fill_null(rows["score"] >= 1)
    log = make_log(in_order_of_id[rows["student"]], rows["question"], correct, **details)

    mentions = [catalogue.questions[name] for name in responses.questions]
    skills: dict[str, int] = {}
    nodes: dict[tuple[str, ...], int] = {}
    tags = [[skills.setdefault(name, len(skills)) for name in dict.fromkeys(each.skills or ())] for each in mentions]
    paths = [tuple(each.path or ()) for each in mentions]
    places = [[nodes.setdefault(path[: depth + 1], len(nodes)) for depth in range(len(path))] for path in paths]
    return log, arrays.make_catalogue(tags, places)
