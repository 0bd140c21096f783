"""Seeded, generated requests against a running service: no 500, and no reply outside the OpenAPI document."""

import subprocess
import sys
from pathlib import Path

from tests.courses import answer, fill

CONFIGURATION = """
[parameters]
"path.course" = "fuzzed"
"""
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_generated_requests(deployment):
    server = deployment.serve()
    course = fill(server.client.course("fuzzed"))
    course.put_students([{"student_id": "ada", "groups": ["0"]}])
    course.train("bkt")
    course.post_responses([answer("ada", "question-1")])
    (deployment.folder / "schemathesis.toml").write_text(CONFIGURATION)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", CHECKS]
    command += ["--header", f"Authorization: Bearer {server.key}", "--seed", "1", "--max-examples", "12"]
    command += [
        "--phases",
        "examples,fuzzing",
        "--generation-database",
        "none",
        "--suppress-health-check",
        "all",
        "--no-color",
    ]
    run = subprocess.run(command, cwd=deployment.folder, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout
    statuses = [event["status"] for event in server.events("request")]
    assert (statuses.count(200) > 150, 500 in statuses) == (True, False)
    assert not [event for event in server.events() if "exception" in event]
