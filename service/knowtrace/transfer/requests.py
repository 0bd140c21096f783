"""The server's side of an import: storing the upload, queuing the job, and clearing up after it."""

from compression import zstd

from knowtrace.errors import ConflictError
from knowtrace.inputs import ImportOptions
from knowtrace.replies import Import, Job, JobKind, rfc3339
from knowtrace.store import Database, courses, imports, jobs, uploads
from knowtrace.training.queue import describe_job, enqueue

CHUNK_BYTES = 4 * 2**20
_GIVEN_UP = (
    "The upload was dropped: it stood still for an hour, or something was erased from the course. Send the file again."
)


class Upload:
    """It costs a few megabytes of memory, and no transaction is longer than one chunk's."""

    def __init__(self, database: Database, course_name: str) -> None:
        self._database, self._course_name, self._chunks = database, course_name, 0
        with database.write() as connection:
            self._id = uploads.begin(connection, course_name)

    def add(self, chunk: bytes) -> None:
        packed = zstd.compress(chunk, 1)
        with self._database.write() as connection:
            if not uploads.add_chunk(connection, self._id, self._chunks, packed):
                raise ConflictError(_GIVEN_UP)
        self._chunks += 1

    def finish(self, options: ImportOptions) -> Job:
        request = options.model_dump(mode="json", exclude_defaults=True, round_trip=True)
        with self._database.write() as connection:
            course, _ = courses.lock_or_create(connection, self._course_name)
            job = enqueue(connection, course, JobKind.IMPORT, request)
            if not uploads.hand_to(connection, self._id, job.id):
                raise ConflictError(_GIVEN_UP)
        return describe_job(job)

    def give_up(self) -> None:
        with self._database.write() as connection:
            uploads.give_up(connection, self._id)


def list_imports(database: Database, course_name: str, limit: int) -> list[Import]:
    with database.read() as connection:
        rows = imports.newest_first(connection, courses.get(connection, course_name), limit)
    return [
        Import(
            id=row.id, filename=row.filename, state=row.state, accepted=row.accepted, created_at=rfc3339(row.created_at)
        )
        for row in rows
    ]


def request_undo(database: Database, course_name: str, import_id: int) -> Job:
    """An import that is still running is cancelled first."""
    with database.write() as connection:
        course = courses.get(connection, course_name, lock=True)
        if imports.get(connection, course, import_id).state == "undone":
            raise ConflictError(f"Import {import_id} has been undone already.")
        jobs.cancel(connection, course, import_id)
        imports.update(connection, import_id, state="undoing")
        return describe_job(jobs.add(connection, course, JobKind.UNDO, {"import": import_id}, automatic=False))


def clear_up(database: Database) -> None:
    """Undo the imports that were cancelled or failed halfway, and delete the files that no job needs."""
    with database.read() as connection:
        halfway = imports.left_halfway(connection)
    for course_name, import_id in halfway:
        with database.write() as connection:
            course = courses.get(connection, course_name, lock=True)
            if imports.get(connection, course, import_id).state == "storing":  # or another trainer was first
                imports.update(connection, import_id, state="undoing")
                jobs.add(connection, course, JobKind.UNDO, {"import": import_id}, automatic=True)
    delete_spent_uploads(database)


def delete_spent_uploads(database: Database) -> None:
    with database.read() as connection:
        spent = uploads.spent(connection)
    for upload in spent:
        database.write_in_parts(uploads.delete_some, upload)
