"""Reading a request's body, within limits on its size, its shape and its pace."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from typing import Any

from fastapi import Request
from starlette.requests import ClientDisconnect

from knowtrace.errors import TooLargeError, TooSlowError, UnreadableError

MOST_BODY_BYTES = 16 * 1024 * 1024
TOO_LARGE = "The body is larger than 16 MB. Send it in smaller batches."
_MOST_VALUES = 1_200_000  # 10,000 responses with 100 skills each
_MOST_FIELDS = 100
_SMALL_BYTES = 2**17  # whatever its shape, so small a body is cheap to refuse
_PATIENCE_S = 20.0
_LEAST_BYTES_PER_S = 1024


async def parts(request: Request, most_bytes: int, refusal: str) -> AsyncIterator[bytes]:
    """The body as it arrives. One that says that it is too large is refused unread.

    The sender has some seconds in hand. Waiting for it uses them up, and each byte that it sends earns a little back.
    """
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise TooLargeError(refusal)
    total, patience_s, more = 0, _PATIENCE_S, True
    while more:
        started = time.monotonic()
        try:
            async with asyncio.timeout(patience_s):
                message = await request.receive()
        except TimeoutError:
            raise TooSlowError(
                f"The body stood still for {_PATIENCE_S:.0f} s, or came at less than 1 KB a second. Send it again."
            ) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        part, more = message.get("body", b""), message.get("more_body", False)
        patience_s = min(patience_s - (time.monotonic() - started) + len(part) / _LEAST_BYTES_PER_S, _PATIENCE_S)
        if (total := total + len(part)) > most_bytes:
            raise TooLargeError(refusal)
        yield part


def parse(content: bytes, *, any_fields: bool = False) -> Any:
    """Every body is JSON, whatever it is labelled: `curl -d` calls it a form.

    A value takes a hundred times more memory than its comma or bracket, so those are counted first. Each unknown field
    would be reported, so an object with very many is refused, unless `any_fields` says that they are ignored.
    """
    is_small = len(content) <= _SMALL_BYTES
    if not is_small and sum(map(content.count, (b",", b"[", b"{"))) > _MOST_VALUES:
        raise TooLargeError(f"The body has more than {_MOST_VALUES:,} commas and brackets. Send smaller batches.")
    try:
        return json.loads(content) if is_small or any_fields else json.loads(content, object_hook=_with_few_fields)
    except RecursionError:
        raise UnreadableError("The body is nested too deeply to be a request of this API.") from None
    except ValueError as error:
        raise UnreadableError(f"The body is not valid JSON in UTF-8: {error}.") from None


def _with_few_fields(fields: dict[str, Any]) -> dict[str, Any]:
    if len(fields) > _MOST_FIELDS:
        raise TooLargeError(f"An object in the body has {len(fields):,} fields. No request takes so many.")
    return fields
