"""The routes for whole files: imports, exports and batch prediction. polars loads at their first use."""

import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from typing import Annotated, Any

from fastapi import Query, Response
from fastapi.responses import StreamingResponse

from knowtrace.api.routing import COURSE, Call, Router, accepted, needs
from knowtrace.errors import InvalidError, TooManyError, UnreadableError
from knowtrace.fields import CourseName, PageSize, Serial
from knowtrace.inputs import MOST_FILE_BYTES, TOO_LARGE, BatchOptions, ImportOptions
from knowtrace.replies import Exported, ExportFormat, ImportList, Job
from knowtrace.transfer import requests

router = Router("Files")

_MOST_BATCH_BYTES = 2**30
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_TAKES_A_FILE = {"requestBody": {"required": True, "content": {"application/octet-stream": _BINARY}}}
_MEDIA_TYPES = {
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "jsonl": "application/jsonl",
    "parquet": "application/vnd.apache.parquet",
}
_GIVES_A_FILE: dict[str, Any] = {
    "response_class": StreamingResponse,
    "responses": {200: {"content": dict.fromkeys(_MEDIA_TYPES.values(), _BINARY)}},
}


async def _file(call: Call, most_bytes: int, refusal: str) -> AsyncIterator[bytes]:
    if call.headers.get("content-type", "").startswith("multipart/"):
        raise UnreadableError("Send the file itself as the body, not as a form. With curl, use --data-binary @FILE.")
    empty = True
    async for chunk in call.chunks(most_bytes, refusal, requests.CHUNK_BYTES):
        empty = False
        yield chunk
    if empty:
        raise InvalidError("The file is empty. Send it as the body; with curl, use --data-binary @FILE.")


def _download(call: Call, content: Iterator[bytes], name: str, ending: str) -> Response:
    async def parts() -> AsyncIterator[bytes]:
        while (part := await call.in_thread(next, content, None)) is not None:
            yield part

    headers = {"Content-Disposition": f'attachment; filename="{name}.{ending}"', "Cache-Control": "no-store"}
    return StreamingResponse(parts(), headers=headers, media_type=_MEDIA_TYPES[ending])


async def receive_import(call: Call, course: str, options: ImportOptions) -> Job:
    upload = await call.in_thread(requests.Upload, call.database, course)
    try:
        async for chunk in _file(call, MOST_FILE_BYTES, TOO_LARGE):
            await call.in_thread(upload.add, chunk)
        return await call.in_thread(upload.finish, options)
    except Exception:
        await call.in_thread(upload.give_up)
        raise


@router.post(f"{COURSE}/imports", status_code=202, response_model=Job, openapi_extra=needs("admin") | _TAKES_A_FILE)
async def start_import(call: Call, course: CourseName, query: Annotated[ImportOptions, Query()]) -> Response:
    """Import a file of up to 8 GB, sent as the body. Follow the job; its result lists the rows that were left out."""
    return accepted(course, await receive_import(call, course, query))


@router.get(f"{COURSE}/imports", openapi_extra=needs("read"))
def list_imports(call: Call, course: CourseName, limit: PageSize = 50) -> ImportList:
    """The imports that got as far as storing, newest first."""
    return {"imports": requests.list_imports(call.database, course, limit)}


@router.post(f"{COURSE}/imports/{{import_id}}/undo", status_code=202, response_model=Job, openapi_extra=needs("admin"))
def undo_import(call: Call, course: CourseName, import_id: Serial) -> Response:
    """Queue a job that removes what the import added, and restores what it changed."""
    return accepted(course, requests.request_undo(call.database, course, import_id))


@router.get(f"{COURSE}/exports/{{what}}", openapi_extra=needs("admin"), **_GIVES_A_FILE)
def export(
    call: Call,
    course: CourseName,
    what: Exported,
    format: ExportFormat = "csv",  # noqa: A002
    version: Annotated[Serial | None, Query(description="Whose `parameters`. By default the active one's.")] = None,
) -> Response:
    """Download the course's data. All but `parameters` can be imported again."""
    from knowtrace.transfer import exporting

    return _download(call, exporting.export(call.database, course, what, format, version), f"{course}-{what}", format)


@router.post(f"{COURSE}/predictions/file", openapi_extra=needs("read") | _TAKES_A_FILE, **_GIVES_A_FILE)
async def predict_file(call: Call, course: CourseName, query: Annotated[BatchOptions, Query()]) -> Response:
    """Send a file of pairs, of up to 1 GB. The same rows come back, with `probability` and `basis`."""
    folder, turns = call.services.settings.folder(), call.services.file_turns
    if not turns.has_room(call.sender, 1):
        raise TooManyError("The server is busy with other files. Send this one again shortly.")
    turns.take(call.sender, 1)
    with ExitStack() as files, ExitStack() as turn:
        turn.callback(turns.release, call.sender, 1)
        pairs, answers = (files.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(2))

        def predict() -> str:
            from knowtrace.transfer import batch

            return batch.predict_file(call.services.predictions, course, pairs, query, answers)

        async for chunk in _file(call, _MOST_BATCH_BYTES, "The file holds more than 1 GB. Split it."):
            await call.in_thread(pairs.write, chunk)
        ending = await call.in_thread(predict)
        kept = files.pop_all()

    def content() -> Iterator[bytes]:
        with kept:
            answers.seek(0)
            yield from iter(lambda: answers.read(2**20), b"")

    return _download(call, content(), f"{course}-predictions", ending)
