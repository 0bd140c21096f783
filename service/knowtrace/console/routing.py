"""What every page has in common: the session, the key's scope, the check against forged requests, and the rendering."""

import hashlib
import hmac
import inspect
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple, NotRequired, TypedDict, get_args, get_origin
from urllib.parse import parse_qs, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import TypeAdapter, ValidationError
from starlette.routing import BaseRoute, Route

from knowtrace.api.problems import invalid
from knowtrace.api.routing import THREADED_BYTES, Call
from knowtrace.console.rendering import templates
from knowtrace.errors import (
    ForbiddenError,
    KnowtraceError,
    TooManyError,
    TooSlowError,
    UnauthorizedError,
    UnavailableError,
)
from knowtrace.replies import Scope

COOKIE = "knowtrace_session"
COURSE = "/courses/{course}"
ROUTES: list[BaseRoute] = []
_MOST_FORM_BYTES = 2**16
_HEADERS = {
    # Plotly styles what it draws inline.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_REFUSAL_HEADERS = {kind.status: kind.headers for kind in (TooSlowError, TooManyError, UnavailableError)}


class Page(NamedTuple):
    template: str
    values: dict[str, Any]
    status: int = 200


def redirect(address: str) -> Response:
    return RedirectResponse(address, 303)


def page[Handler: Callable[..., Any]](
    path: str, scope: Scope | None, *, method: str = "GET", teachers: bool = False
) -> Callable[[Handler], Handler]:
    """A handler's parameters come from the path, the query and the form. One named `query` takes all of the query, and
    leaves the body to the handler. Without a scope, the page needs no session."""

    def register(handler: Handler) -> Handler:
        parameters = [each for each in inspect.signature(handler).parameters.values() if each.name != "call"]
        fields = {p.name: p.annotation if p.default is p.empty else NotRequired[p.annotation] for p in parameters}
        validate = TypeAdapter(TypedDict("Arguments", fields)).validate_python  # type: ignore[operator]
        lists = {name for name, kind in fields.items() if list in map(get_origin, (kind, *get_args(kind)))}

        async def respond(call: Call) -> Page | Response:
            if scope:
                call.scope["grant"] = await call.services.keys.resume(call.cookies.get(COOKIE, ""))
                call.grant.require(scope, call.path_params.get("course"), teachers=teachers)
            call.hold(THREADED_BYTES)
            sent = parse_qs(call.url.query, errors="replace")
            if method == "POST":
                if "query" not in fields:
                    form = await call.whole_body(_MOST_FORM_BYTES, "The form is too large.")
                    sent |= parse_qs(form.decode(errors="replace"))
                _refuse_forgery(
                    call, call.headers.get("x-csrf-token") or sent.get("csrf", [""])[0], signed_in=bool(scope)
                )
            given = {name: values if name in lists else values[-1] for name, values in sent.items()}
            try:
                arguments = validate(({"query": given} if "query" in fields else given) | call.path_params) | {
                    "call": call
                }
            except ValidationError as error:
                raise invalid(error) from None
            is_async = inspect.iscoroutinefunction(handler)
            work: Callable[[], Coroutine[Any, Any, Page | Response]] = (
                partial(handler, **arguments) if is_async else partial(call.in_thread, handler, **arguments)
            )
            if scope == "admin" and method == "POST":
                return await call.audited(handler.__name__, arguments, work)
            return await work()

        async def endpoint(request: Request) -> Response:
            call = Call(request.scope, request.receive)
            try:
                result = await respond(call)
            except UnauthorizedError:
                here = f"{call.url.path}?{call.url.query}".rstrip("?")
                result = redirect(
                    "/sign-in" + ("" if here == "/" or method == "POST" else f"?{urlencode({'then': here})}")
                )
            except KnowtraceError as error:
                result = Page("error", {"error": error}, error.status)
            finally:
                call.release()
            response = await call.in_thread(_rendered, call, result) if isinstance(result, Page) else result
            response.headers.update(_HEADERS | _REFUSAL_HEADERS.get(response.status_code, {}))
            return response

        ROUTES.append(Route(path, endpoint, methods=[method], name=f"console {handler.__name__}"))
        return handler

    return register


def _csrf_token(call: Call) -> str:
    return hashlib.sha256(f"csrf {call.cookies.get(COOKIE, '')}".encode()).hexdigest()


def _refuse_forgery(call: Call, token: str, *, signed_in: bool) -> None:
    """Before there is a session, only the browser's own word on where a form came from can tell."""
    foreign = call.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none")
    if foreign or (signed_in and not hmac.compare_digest(token.encode(), _csrf_token(call).encode())):
        raise ForbiddenError("The form is out of date, or came from another site. Load the page again.")


def _rendered(call: Call, result: Page) -> Response:
    grant = call.scope.get("grant")
    shared = {
        "grant": grant,
        "admin": bool(grant and "admin" in grant.scopes),
        "teacher": bool(grant and grant.groups is not None),
        "csrf": _csrf_token(call),
        "course_name": call.path_params.get("course") if result.status == 200 else None,
        "here": call.url.path,
        "query": dict(call.query_params),
        "fragment": "x-fragment" in call.headers,
    }
    return HTMLResponse(
        templates().get_template(f"{result.template}.html").render(shared | result.values), result.status
    )
