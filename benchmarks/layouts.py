"""Simulated files in each layout that can be imported."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

_ITEMS = 50


def files(folder: Path, responses: int) -> Iterator[tuple[str, Path]]:
    """Each has so many responses, of students who are in no other."""
    random, row = np.random.default_rng(0), pl.int_range(responses)
    drawn = pl.DataFrame({"item": random.integers(500, size=responses), "right": random.integers(2, size=responses)})
    item, right, moment = pl.col("item"), pl.col("right"), pl.from_epoch(1_700_000_000 + 40 * row).dt.to_string("%F %T")

    def pupil(prefix: str) -> pl.Expr:
        return pl.format(prefix + "-{}", row // _ITEMS)

    def long(prefix: str) -> pl.DataFrame:
        return drawn.select(
            student_id=pupil(prefix), question_id=item, correct=right, answered_at=moment, skill=item % 20
        )

    def wide(student: str, prefix: str, header: str) -> pl.DataFrame:
        cells = drawn["right"].to_numpy().reshape(-1, _ITEMS)
        table = pl.DataFrame(cells, [header.format(number + 1) for number in range(_ITEMS)], orient="row")
        return table.select(pl.format(prefix + "-{}", pl.int_range(pl.len())).alias(student), pl.all())

    step = {
        "Anon Student Id": pupil("step"),
        "Problem Hierarchy": pl.format("Unit {}", item % 9),
        "Problem Name": item // 5,
    }
    step |= {
        "Step Name": item,
        "First Transaction Time": moment,
        "Correct First Attempt": right,
        "KC(Default)": item % 20,
    }
    tables = {
        "long table, CSV": long("csv"),
        "DataShop or KDD Cup": drawn.select(**step),
        "ASSISTments": drawn.select(
            order_id=row, user_id=pupil("assist"), problem_id=item, correct=right, skill_id=item % 20
        ),
        "Eedi": drawn.select(AnswerId=row + responses, UserId=pupil("eedi"), QuestionId=item, IsCorrect=right),
        "Moodle grades": wide("ID number", "moodle", "Q. {} /1.00"),
        "score matrix": wide("student_id", "matrix", "item-{}"),
    }
    for name, table in tables.items():
        table.write_csv(file := folder / "table.csv")
        yield name, file
    for name, ending, write in (
        ("Parquet", "parquet", pl.DataFrame.write_parquet),
        ("JSON Lines", "jsonl", pl.DataFrame.write_ndjson),
        ("Excel", "xlsx", pl.DataFrame.write_excel),
    ):
        write(long(ending), file := folder / f"table.{ending}")
        yield f"long table, {name}", file
