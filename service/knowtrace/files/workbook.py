"""Reading a workbook's sheet, in a process of its own with a limit on its memory.

The reader makes room for every cell between the first and the last that are used. So a file of a few kilobytes, with
one stray cell in a far corner, can ask for gigabytes, and being refused them ends the process that asked.
"""

import io
import json
import resource
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time
from functools import lru_cache, partial
from typing import IO, Any, cast

import python_calamine

from knowtrace.errors import InvalidError, shown

_MOST_UNPACKED_BYTES = 500 * 2**20
_BASE_MEMORY, _MEMORY_PER_BYTE, _MOST_MEMORY = 256 * 2**20, 24, 4 * 2**30
_REFUSED = 3


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < 1e15 else f"{value:E}"  # a spreadsheet keeps 15 digits
    if isinstance(value, list | dict):
        return json.dumps(value)
    return value.isoformat() if isinstance(value, date | time) else "" if value is None else str(value)


class Sheet:
    """The rows of one sheet that are not blank."""

    def __init__(self, file: IO[bytes], name: str | None) -> None:
        size = file.seek(0, io.SEEK_END)
        if zipfile.is_zipfile(file):
            size = sum(each.file_size for each in zipfile.ZipFile(file).infolist())
        if size > _MOST_UNPACKED_BYTES:
            raise InvalidError("The workbook holds more than 500 MB when it is unpacked. Save it as CSV.")
        memory = min(_BASE_MEMORY + _MEMORY_PER_BYTE * size, _MOST_MEMORY)
        command = [sys.executable, "-P", "-m", __name__, str(memory), json.dumps(name)]
        reader = subprocess.run(command, stdin=file, capture_output=True, check=False)
        if reader.returncode == _REFUSED:
            raise InvalidError(reader.stderr.decode())
        if reader.returncode and b"memory" in reader.stderr.lower():
            raise InvalidError(
                "A sheet of the workbook spans far more cells than it fills, usually because of a stray cell far from "
                "the table. Press Ctrl+End in the sheet to find it, and delete it. Or save the table as CSV."
            )
        if reader.returncode:
            raise InvalidError("The workbook is damaged, and cannot be read. Save it again, or save it as CSV.")
        self._lines = reader.stdout

    def rows(self) -> Iterator[tuple[int, list[str], float]]:
        """Each row's number, its cells, and the share of the sheet that has been read."""
        lines = io.BytesIO(self._lines)
        for line in lines:
            number, width, filled = json.loads(line)
            yield number, filled + [""] * (width - len(filled)), lines.tell() / len(self._lines)


def _print_rows(name: str | None) -> None:
    """Read the workbook from standard input, and write a line of JSON for each row."""
    sys.stdin.buffer.seek(0)
    book = python_calamine.CalamineWorkbook.from_filelike(cast(Any, sys.stdin.buffer))
    sheet = lru_cache(1)(partial(book.get_sheet_by_name, load_merged_cells=False))
    filled = [each for each in book.sheet_names if each == name or (not name and sheet(each).height)]
    if len(filled) != 1:
        raise InvalidError(f"Name one of the workbook's sheets in the option sheet: {shown(book.sheet_names)}.")
    chosen = sheet(filled[0])
    with open(sys.stdout.fileno(), "w", closefd=False) as output:  # buffered, whatever the environment says
        for number, cells in enumerate(chosen.iter_rows() if chosen.height else (), 1):
            if cells.count("") < len(cells):
                texts = list(map(as_text, cells))
                while texts and not texts[-1]:
                    texts.pop()
                print(json.dumps([number, len(cells), texts]), file=output)


def _main(memory: str, name: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such limit, or a lower one is in force
        resource.setrlimit(resource.RLIMIT_AS, (int(memory), int(memory)))
    try:
        _print_rows(json.loads(name))
    except (InvalidError, python_calamine.CalamineError) as error:
        prefix = "" if isinstance(error, InvalidError) else "The file is damaged, or is not what its name says: "
        sys.stderr.buffer.write(f"{prefix}{error}".encode())
        sys.exit(_REFUSED)


if __name__ == "__main__":
    _main(*sys.argv[1:])
