"""The routes for courses, keys and health."""

from typing import Annotated

from fastapi import Body

from knowtrace import courses
from knowtrace.api.routing import COURSE, Call, Router, needs
from knowtrace.errors import UnavailableError
from knowtrace.fields import CourseName, Serial
from knowtrace.inputs import CourseIn, KeyIn
from knowtrace.replies import Course, CourseList, Health, Key, KeyList, NewKey

router = Router("Administration")


@router.get("/v1/courses", openapi_extra=needs("read", teachers=True))
def list_courses(call: Call) -> CourseList:
    """The courses that the key may see."""
    return {"courses": courses.list_courses(call.database, call.grant.courses)}


@router.get(COURSE, openapi_extra=needs("read", teachers=True))
def get_course(call: Call, course: CourseName) -> Course:
    """What the course holds, its active model and its settings."""
    return courses.get_course(call.database, course)


@router.patch(COURSE, openapi_extra=needs("admin"))
def update_course(call: Call, course: CourseName, body: Annotated[CourseIn, Body()]) -> Course:
    """Change the course's settings. Like any first write, this creates the course."""
    return courses.update_course(call.database, course, body)


@router.post("/v1/keys", status_code=201, openapi_extra=needs("admin"))
def create_key(call: Call, body: Annotated[KeyIn, Body()]) -> NewKey:
    """Make a key. The reply is the only time that it is shown."""
    return call.services.keys.create(body)


@router.get("/v1/keys", openapi_extra=needs("admin"))
def list_keys(call: Call) -> KeyList:
    """Every key that was made here, revoked ones included."""
    return {"keys": call.services.keys.all()}


@router.delete("/v1/keys/{key_id}", openapi_extra=needs("admin"))
def revoke_key(call: Call, key_id: Serial) -> Key:
    """Revoke a key. Once this has answered, no server accepts it."""
    return call.services.keys.revoke(key_id)


@router.post("/v1/keys/{key_id}/confirm", openapi_extra=needs("admin"))
def confirm_key(call: Call, key_id: Serial) -> Key:
    """Let a key that was restored from a backup work again. Check first that it was not revoked after the backup."""
    return call.services.keys.confirm(key_id)


@router.get("/healthz", openapi_extra=needs("nothing"))
async def health(call: Call) -> Health:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz", openapi_extra=needs("nothing"))
def readiness(call: Call) -> Health:
    """The database is reachable and the kernels are warm. Otherwise 503."""
    if not call.services.warm.is_set():
        raise UnavailableError("The server is still compiling its kernels.")
    call.database.ping()
    return {"status": "ok"}
