"""Writing blocks of rows as CSV, JSON Lines or Parquet, without holding more than a block."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import polars as pl
from polars.io.plugins import register_io_source

from knowtrace.files.cells import as_json, escaped
from knowtrace.replies import ExportFormat

_TIME = "%Y-%m-%dT%H:%M:%S%.fZ"


def written(blocks: Iterator[pl.DataFrame], form: ExportFormat) -> Iterator[bytes]:
    """There is a first block, which may be empty."""
    if form == "parquet":
        yield from _parquet(blocks)
        return
    for number, block in enumerate(blocks):
        block = block.with_columns(pl.col(pl.Datetime("us", "UTC")).dt.to_string(_TIME))
        if form == "jsonl":
            yield block.write_ndjson().encode()
            continue
        lists = [as_json(pl.col(name)).alias(name) for name, kind in block.schema.items() if kind.is_nested()]
        block = block.with_columns(escaped(pl.col(pl.String)), *lists)
        # Without the byte order mark, Excel reads UTF-8 as its own encoding.
        yield block.write_csv(include_header=not number, include_bom=not number).encode()


def _parquet(blocks: Iterator[pl.DataFrame]) -> Iterator[bytes]:
    """polars writes Parquet only into a file, so it gets one end of a pipe. If the reader leaves, the pipe breaks."""
    first, (reading, writing) = next(blocks), os.pipe()

    def source(*_: object) -> Iterator[pl.DataFrame]:
        yield first
        yield from blocks

    def write() -> None:
        with os.fdopen(writing, "wb") as pipe:
            register_io_source(source, schema=first.schema).sink_parquet(pipe, row_group_size=100_000)

    with ThreadPoolExecutor(1) as thread, os.fdopen(reading, "rb") as pipe:
        writer = thread.submit(write)
        while chunk := pipe.read(2**20):
            yield chunk
        writer.result()
