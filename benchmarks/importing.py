"""Importing a large simulated KDD Cup file while a tutor posts, and then exporting it and undoing the import.

    python -m benchmarks.importing [--gigabytes 5]

It starts its own server. With KNOWTRACE_DATABASE_URL set, it adds a course to that database.
"""

import argparse
import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks.servers import knowtrace, peak_memory, scratch_folder
from benchmarks.tables import print_row, print_table
from knowtrace.client import Course

_ROWS_AT_ONCE = 200_000
_ROWS_PER_STUDENT, _ROWS_PER_STEP, _BYTES_PER_ROW = 3300, 30, 265  # as in Bridge to Algebra 2008-2009


def write_kdd_file(path: Path, size: float) -> int:
    random, steps, rows = np.random.default_rng(0), int(size / _BYTES_PER_ROW / _ROWS_PER_STEP) + 1, 0
    row, step = pl.col("row"), pl.col("step")
    moment = pl.from_epoch(1_220_000_000 + row % _ROWS_PER_STUDENT * 40).dt.to_string("%Y-%m-%d %H:%M:%S.0")
    columns = {
        "Row": row,
        "Anon Student Id": pl.format("stu_{}", (row // _ROWS_PER_STUDENT).hash() % 10**10),
        "Problem Hierarchy": pl.format(
            "Unit FRACTION-OPERATIONS-{}, Section FRACTION-OPERATIONS-{}", step % 50, step % 200
        ),
        "Problem Name": pl.format("PROBLEM-{}", step // 10),
        "Problem View": pl.lit(1),
        "Step Name": pl.format("{}x + 3 = 2*(y-1)", step),
        **dict.fromkeys(
            ["Step Start Time", "First Transaction Time", "Correct Transaction Time", "Step End Time"], moment
        ),
        "Step Duration (sec)": row % 37,
        "Correct First Attempt": pl.col("correct"),
        "Incorrects": 1 - pl.col("correct"),
        "Hints": pl.lit(0),
        "KC(SubSkills)": pl.format("Identify the common denominator {}~~Calculate product {}", step % 900, step % 70),
    }
    with path.open("wb") as file:
        while file.tell() < size:
            drawn = {
                "step": random.integers(steps, size=_ROWS_AT_ONCE),
                "correct": random.binomial(1, 0.8, _ROWS_AT_ONCE),
            }
            block = pl.DataFrame(drawn).with_row_index("row", rows).cast(pl.Int64).select(**columns)
            block.write_csv(file, separator="\t", include_header=not rows)
            rows += _ROWS_AT_ONCE
    return rows


def measure(name: str, rows: int, course: Course, action: Callable[[], object]) -> None:
    waits, done = list[float](), threading.Event()

    def tutor() -> None:
        while not done.wait(0.02):
            start = time.perf_counter()
            course.post_response("live", "question", correct=True)
            waits.append(1000 * (time.perf_counter() - start))

    thread, start = threading.Thread(target=tutor), time.perf_counter()
    thread.start()
    try:
        with peak_memory(lambda: psutil.Process().children(recursive=True)) as memory:
            action()
    finally:
        seconds = time.perf_counter() - start
        done.set()
        thread.join()
    posts = ", ".join(f"{each:.0f}" for each in np.quantile(waits, [0.5, 0.99, 1]))
    print_row(name, f"{seconds:.0f} s", f"{rows / seconds:,.0f}", f"{memory[0] / 2**20:,.0f} MB", f"{posts} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--only-import", action="store_true")
    chosen = parser.parse_args()
    with scratch_folder() as folder, knowtrace(folder) as server:
        file, course = Path(folder, "train.txt"), server.client.course(f"benchmark-{secrets.token_hex(4)}")
        rows = write_kdd_file(file, chosen.gigabytes * 1e9)
        print_table(f"{rows:,} rows", ["", "Time", "Rows a second", "Largest process", "A post: median, 99%, longest"])
        measure("Upload and import", rows, course, lambda: course.import_file(file))
        if not chosen.only_import:
            measure("The same file again", rows, course, lambda: course.import_file(file))
            measure("Export as Parquet", rows, course, lambda: course.export("responses", Path(folder, "a.parquet")))
            measure("Undo", rows, course, lambda: [course.undo_import(each["id"]) for each in course.imports()])


if __name__ == "__main__":
    main()
