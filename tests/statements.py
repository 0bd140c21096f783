"""xAPI statements. They are made up, in the shapes of Moodle, Open edX and H5P."""

VERSION = "X-Experience-API-Version"
ADA = {"mbox": "mailto:ada@example.org"}
NOON = "2021-03-04T12:00:00Z"


def statement(verb="answered", thing="http://lms/q?id=1", actor=ADA, **more):
    about = thing if isinstance(thing, dict) else {"id": thing}
    return {
        "actor": actor,
        "verb": {"id": f"http://adlnet.gov/expapi/verbs/{verb}"},
        "object": about,
        "result": {"success": True},
    } | more


def void(target):
    return statement("voided", {"objectType": "StatementRef", "id": target})
