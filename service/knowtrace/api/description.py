"""The OpenAPI document and the /docs page, which loads nothing from the internet."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.responses import JSONResponse
from fastapi_swagger import patch_fastapi
from pydantic import TypeAdapter

from knowtrace.api.problems import MEDIA_TYPE
from knowtrace.api.routing import SCOPE, Router
from knowtrace.replies import Problem

_SCHEMAS = "#/components/schemas/"


def describe(app: FastAPI, routers: Sequence[Router]) -> None:
    app.openapi_url = "/openapi.json"
    # The key that is typed into the page is not kept in the browser, and no validator is called.
    patch_fastapi(app, swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None})

    @cache
    def openapi() -> dict[str, Any]:
        routes = [described() for router in routers for described in router.descriptions]
        document = get_openapi(title=app.title, version=app.version, description=app.description, routes=routes)
        _add_keys_and_problems(document)
        return document

    # FastAPI's own route would build the document on the event loop, and every other request would wait for that.
    app.router.add_route(app.openapi_url, lambda _: JSONResponse(openapi()))


def _add_keys_and_problems(document: dict[str, Any]) -> None:
    components = document["components"]
    components["securitySchemes"] = {
        "key": {"type": "http", "scheme": "bearer"},
        "basic": {"type": "http", "scheme": "basic"},
    }
    problem = TypeAdapter(Problem).json_schema(ref_template=_SCHEMAS + "{model}")
    components["schemas"] |= problem.pop("$defs") | {"Problem": problem}
    del components["schemas"]["HTTPValidationError"], components["schemas"]["ValidationError"]
    content = {MEDIA_TYPE: {"schema": {"$ref": f"{_SCHEMAS}Problem"}}}
    for operations in document["paths"].values():
        for operation in operations.values():
            replies = operation["responses"]
            replies.pop("422", None)
            replies["5XX"] = {"description": "Unavailable for now (503), or a fault (500)", "content": content}
            if operation["security"]:
                replies["4XX"] = {"description": "Refused; the document names the cause", "content": content}
                scope = "write` or `submit" if operation[SCOPE] == "submit" else operation[SCOPE]
                operation["description"] += f"\n\nNeeds the `{scope}` scope."
