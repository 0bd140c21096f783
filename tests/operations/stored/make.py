"""Make the backup of a release, with a version of every model, from simulated data.

    python -m tests.operations.stored.make

Run it once for each new schema or model format. Files of a release are never made again: they stand for users'
databases.
"""

import json
import lzma
import tempfile
from contextlib import closing
from pathlib import Path

from knowtrace_migrations import VERSION_TABLE
from knowtrace_models import KINDS
from knowtrace_models.storage import FORMAT
from tests.courses import answer, chances, fill, held
from tests.deployment import Deployment

FOLDER = Path(__file__).parent
PAIRS = [
    (student, question) for student in ("student-1", "ada@x", "nobody") for question in ("question-2", "new", "unknown")
]
PARAMS = {"tracer": {"trees": 10}, "recurrent": {"units": 8, "epochs": 2}, "forest": {"trees": 5}}
PARAMS["ensemble"] = {"members": [{"model": "irt"}, {"model": "bkt"}], "weights": [0.5, 0.5], "intercept": 0.0}


def observed(course):
    """What must stay the same."""
    return {
        "counts": json.loads(json.dumps(held(course))),
        "responses": [
            [row[name] for name in ("question_id", "correct", "score", "answered_at")]
            for row in course.responses("ada")
        ],
        "predictions": {
            str(each["version"]): chances(course, PAIRS, version=each["version"], at=1_700_100_000)
            for each in course.models()
        },
    }


def main():
    with tempfile.TemporaryDirectory() as folder, closing(Deployment(Path(folder), None)) as deployment:
        client = deployment.serve().client
        course = fill(client.course("stored"))
        course.update(keep_versions=100)
        course.put_students([{"student_id": f"student-{n}", "groups": [n % 2]} for n in range(40)])
        for name in KINDS:
            course.train(name, PARAMS.get(name))
        course.put_aliases(students={"ada": ["ada@x"]})
        course.post_responses(
            [answer("ada", "new", None, score=0.5, skills=["skill-1"], answered_at=1_700_000_000, response_id="1")]
        )
        client.erase_student("erased")
        with deployment.database() as database, database.read() as connection:
            revision = connection.exec_driver_sql(f"SELECT * FROM {VERSION_TABLE}").scalar()
        name = f"schema-{revision}-format-{FORMAT}"
        deployment.run("backup", Path(folder, "backup")).check_returncode()
        (FOLDER / f"{name}.db.xz").write_bytes(lzma.compress(Path(folder, "backup").read_bytes()))
        (FOLDER / f"{name}.json").write_text(json.dumps(observed(course)) + "\n")


if __name__ == "__main__":
    main()
