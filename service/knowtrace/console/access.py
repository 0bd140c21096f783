"""Signing in and out, and the keys."""

import re

from fastapi import Response
from pydantic import TypeAdapter, ValidationError

from knowtrace.access import SESSION_S
from knowtrace.api.problems import invalid
from knowtrace.api.routing import Call
from knowtrace.console.routing import COOKIE, Page, page, redirect
from knowtrace.errors import ForbiddenError, TooManyError, UnauthorizedError
from knowtrace.fields import Count, Serial, Text
from knowtrace.inputs import KeyIn
from knowtrace.replies import NewKey

PAGE_SIZE = 50
_KEY = TypeAdapter(KeyIn)


@page("/sign-in", None)
def sign_in_form(call: Call, then: str = "/") -> Page:
    return Page("sign_in", {"then": then, "refusal": None})


@page("/sign-in", None, method="POST")
async def sign_in(call: Call, key: str = "", then: str = "/") -> Page | Response:
    try:
        grant = await call.services.keys.authenticate(key.strip(), call.address)
        grant.require("read", None, teachers=True)
    except (UnauthorizedError, ForbiddenError, TooManyError) as error:
        return Page("sign_in", {"then": then, "refusal": error.detail}, error.status)
    response = redirect(then if re.fullmatch(r"/(courses/|keys)[!-~]*", then) else "/")
    # Behind a proxy the request is plain HTTP, and only the browser's Origin tells that the user's side is not.
    secure = call.headers.get("origin", str(call.url)).startswith("https:")
    token = await call.in_thread(call.services.keys.sign_in, key.strip())
    response.set_cookie(COOKIE, token, SESSION_S, httponly=True, samesite="lax", secure=secure)
    return response


@page("/sign-out", "read", method="POST", teachers=True)
async def sign_out(call: Call) -> Response:
    await call.in_thread(call.services.keys.sign_out, call.cookies[COOKIE])
    response = redirect("/sign-in")
    response.delete_cookie(COOKIE)
    return response


def _keys(call: Call, search: str = "", cursor: int = 0, made: NewKey | None = None) -> Page:
    keys = [each for each in reversed(call.services.keys.all()) if search.casefold() in each["name"].casefold()]
    following = cursor + PAGE_SIZE if cursor + PAGE_SIZE < len(keys) else None
    return Page("keys", {"keys": keys[cursor : cursor + PAGE_SIZE], "next": following, "made": made})


@page("/keys", "admin")
def list_keys(call: Call, search: Text = "", cursor: Count = 0) -> Page:
    return _keys(call, search, cursor)


@page("/keys", "admin", method="POST")
def create_key(
    call: Call, name: str = "", scopes: str = "", courses: str = "", groups: str = "", expires_on: str = ""
) -> Page:
    limits = {
        "courses": re.findall(r"[^\s,]+", courses),
        "groups": [each.strip() for each in groups.splitlines() if each.strip()],
        "expires_at": expires_on and f"{expires_on}T00:00:00Z",
    }
    try:
        wish = _KEY.validate_python(
            {"name": name, "scopes": scopes.split()} | {name: each or None for name, each in limits.items()}
        )
    except ValidationError as error:
        raise invalid(error, within=("body",)) from None
    return _keys(call, made=call.services.keys.create(wish))


@page("/keys/{key_id}/confirm", "admin", method="POST")
def confirm_key(call: Call, key_id: Serial) -> Response:
    call.services.keys.confirm(key_id)
    return redirect("/keys")


@page("/keys/{key_id}/revoke", "admin", method="POST")
def revoke_key(call: Call, key_id: Serial) -> Response:
    call.services.keys.revoke(key_id)
    return redirect("/keys")
