"""Batch prediction: a file of pairs in, and the same rows with `probability` and `basis` out."""

import itertools
from collections.abc import Iterator
from typing import IO

import polars as pl

from knowtrace.errors import InvalidError
from knowtrace.files.catalogues import Catalogue, id_checks
from knowtrace.files.cells import escaped, is_missing
from knowtrace.files.layouts import PAIRS
from knowtrace.files.problems import Problems
from knowtrace.files.recognition import Reading, recognise
from knowtrace.files.tables import JsonLines, Parquet, open_table
from knowtrace.files.times import Times
from knowtrace.files.writing import written
from knowtrace.inputs import MOST_PER_REQUEST, BatchOptions, Pair
from knowtrace.predict.predictions import Predictions
from knowtrace.predict.request import Request

_ADDED = {"probability": pl.Float64, "basis": pl.String}


def predict_file(predictions: Predictions, course: str, file: IO[bytes], options: BatchOptions, into: IO[bytes]) -> str:
    """Returns the ending of the format that it wrote: the file's own, or `csv` for a workbook."""
    with open_table(file, options, lambda share: None) as table:
        reading = recognise(table, options, PAIRS)
        if clash := _ADDED.keys() & {name.strip() for name in reading.header[1]}:
            raise InvalidError(f"The file has a column {min(clash)} already. Rename or remove it.")
        answers = _answered(predictions, course, reading, options)
        if isinstance(table, JsonLines | Parquet):
            kept = {"line": pl.Int64, **_ADDED}
            added = pl.concat([pl.DataFrame(schema=kept), *(rows.select(*kept) for rows in answers)])
            into.writelines(
                table.extended(added) if isinstance(table, JsonLines) else written(table.extended(added), "parquet")
            )
            return table.format
        header, sample = reading.header[1], reading.sample
        places = [str(place) for place in range(len(header))]
        text = escaped(pl.col(places)) if table.format == "workbook" else pl.col(places)
        first = pl.DataFrame([[*header, *_ADDED]], [*places, *_ADDED], orient="row")
        for rows in itertools.chain([first], answers):
            rows.select(text.replace("", None), *_ADDED).write_csv(
                into,
                include_header=False,
                separator=sample.separator,
                quote_style="never" if sample.literal else "necessary",
            )
        return "tsv" if sample.separator == "\t" else "csv"


def _answered(predictions: Predictions, course: str, reading: Reading, options: BatchOptions) -> Iterator[pl.DataFrame]:
    problems, version = Problems(), options.version
    times, given = Times(options, reading.columns.get("at", "")), ~is_missing(pl.col("at"))

    def moments(block: pl.DataFrame) -> pl.DataFrame:
        return times.read(block.select(pl.when(given).then("at")).to_series(), block["line"])

    for block in reading.blocks() if "at" in reading.places else ():
        moments(block)
    order = times.order()
    predictions.answer_slowly(
        Request.of(course, [], version=version)
    )  # an empty file for a mistyped course is an error too
    for block in reading.blocks(whole=True):
        said = Catalogue(reading, options, problems)
        checks = [said.too_long, *id_checks(reading, "student_id"), *id_checks(reading, "question_id")]
        checks.append(("rejected", given & pl.col("moment").is_null(), "it is not a time that is understood", "at"))
        block = said.take(problems.sift(block.with_columns(moment=moments(block)[order]), checks))
        if problems.count("rejected"):
            raise InvalidError(f"In the file, {problems.first('rejected')}.")
        for rows in block.iter_slices(MOST_PER_REQUEST):
            columns = rows.select("student_id", "question_id", "moment")
            pairs = [Pair(student_id=student, question_id=question, at=at) for student, question, at in columns.rows()]
            questions = {pair["question_id"]: said.questions[pair["question_id"]] for pair in pairs}
            answer = predictions.answer_slowly(Request.of(course, pairs, options.at, version), questions)
            version = answer["model"]["version"] if answer["model"] else None
            yield rows.hstack(pl.DataFrame(answer["predictions"], _ADDED))
