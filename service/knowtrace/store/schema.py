"""The tables. A change here needs a revision in knowtrace_migrations; a test compares the two.

Times are epoch seconds. The large tables have no foreign keys, which would cost a look-up per row: every write to a
course's rows happens under that course's lock.
"""

import sqlalchemy as sa

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
    }
)

_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")  # byte order, as in SQLite
_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

courses = sa.Table(
    "courses",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", _NAME, nullable=False, unique=True),
    sa.Column("description", sa.Text, nullable=False, default=""),
    # Raised by each response that is stored or regraded, and by changes of groups.
    # The row's lock makes stamps rise in the order of commits.
    sa.Column("stamp", sa.BigInteger, nullable=False, default=0),
    # Responses that are imported to go before the others get stamps below zero. None is at or below this one.
    sa.Column("first_stamp", sa.BigInteger, nullable=False, default=0),
    sa.Column("catalogue_stamp", sa.BigInteger, nullable=False, default=0),
    # The last catalogue stamp at which a question was removed or renamed, which a cache cannot catch up with.
    sa.Column("catalogue_reset", sa.BigInteger, nullable=False, default=0),
    # Raised when stored responses take on another meaning, which voids every cached state.
    sa.Column("epoch", sa.BigInteger, nullable=False, default=0),
    sa.Column("responses", sa.BigInteger, nullable=False, default=0),
    sa.Column("correct_responses", sa.BigInteger, nullable=False, default=0),
    sa.Column("students", sa.BigInteger, nullable=False, default=0),
    sa.Column("questions", sa.Integer, nullable=False, default=0),
    sa.Column("next_question", sa.Integer, nullable=False, default=0),
    sa.Column("aliases", sa.Integer, nullable=False, default=0),
    sa.Column("last_alias", sa.Integer, nullable=False, server_default="0"),  # the highest number of an alias so far
    # Whether an import has ever changed a value, so that there may be rows in import_effects.
    sa.Column("has_effects", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("imported_until", sa.Double, nullable=False, default=-1),  # the latest time of an imported response
    sa.Column("erasures", sa.Integer, nullable=False, default=0),  # raised when students' data is deleted for good
    sa.Column("erased_at", sa.Double, nullable=False, default=0),  # when an id was last barred from it
    sa.Column("retention_days", sa.Integer, nullable=False, default=0),
    sa.Column("expired_at", sa.Double, nullable=False, default=0),
    sa.Column("active_version", sa.Integer),
    sa.Column("last_version", sa.Integer, nullable=False, default=0),
    # Where automatic retraining counts from.
    sa.Column("trained_stamp", sa.BigInteger, nullable=False, default=0),
    sa.Column("trained_at", sa.Double, nullable=False, default=0),
    sa.Column("scored_stamp", sa.BigInteger, nullable=False, default=0),  # how far live quality has come
    sa.Column("pass_score", sa.Double, nullable=False, default=1),
    sa.Column("auto_train", sa.Boolean, nullable=False, default=True),
    sa.Column("retrain_after", sa.Integer, nullable=False, default=500),
    sa.Column("retrain_interval_s", sa.Integer, nullable=False, default=600),
    sa.Column("keep_versions", sa.Integer, nullable=False, default=10),
    sqlite_autoincrement=True,  # caches are keyed by course id, so one is never used twice
)

students = sa.Table(
    "students",
    metadata,
    sa.Column("id", _SERIAL, primary_key=True),
    sa.Column("course_id", sa.Integer, nullable=False),
    sa.Column("name", _NAME, nullable=False),
    # The stamp of their first response, or of the last change to their history that was not an addition.
    sa.Column("rewritten", sa.BigInteger, nullable=False),
    sa.Column("groups", sa.JSON, nullable=False, server_default="[]"),  # numbers
    sa.Column("group_claims", sa.JSON(none_as_null=True)),  # for a student with aliases; see ingest/group_claims.py
    sa.UniqueConstraint("course_id", "name"),
    sqlite_autoincrement=True,
)

memberships = sa.Table(  # students.groups, the other way round
    "memberships",
    metadata,
    sa.Column("course_id", sa.Integer, primary_key=True),
    sa.Column("student_group", sa.Integer, primary_key=True),
    sa.Column("student", sa.BigInteger, primary_key=True, index=True),
    sqlite_with_rowid=False,
)


def _numbered(name: str, *more: sa.schema.SchemaItem) -> sa.Table:
    """Names that are numbered from 0 within their course. The numbers index a model's arrays and never change."""
    return sa.Table(
        name,
        metadata,
        sa.Column("course_id", sa.Integer, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("name", _NAME, nullable=False),
        sa.UniqueConstraint("course_id", "name"),
        *more,
    )


questions = _numbered(
    "questions",
    sa.Column("skills", sa.JSON, nullable=False),  # numbers
    sa.Column("skills_stated", sa.Boolean, nullable=False),  # by the catalogue, so that responses add none
    sa.Column("path", sa.JSON, nullable=False),  # numbers of path nodes
    sa.Column("retired", sa.Boolean, nullable=False),
    sa.Column("catalogue_stamp", sa.BigInteger, nullable=False),
    sa.Column("import_id", sa.Integer),  # whose undo would remove it, if it has no responses by then
    sa.Index(None, "course_id", "catalogue_stamp"),
)
skills = _numbered(
    "skills", sa.Column("questions", sa.Integer, nullable=False, server_default="0"), sa.Column("title", sa.Text)
)
student_groups = _numbered("student_groups")
path_nodes = _numbered("path_nodes")  # named "NUMBER OF THE PARENT/SEGMENT", or "/SEGMENT" at the top

aliases = sa.Table(
    "aliases",
    metadata,
    sa.Column("course_id", sa.Integer, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("name", _NAME, primary_key=True),
    sa.Column("main", _NAME, nullable=False),
    # Responses that came under the alias carry this number. It is never used twice in a course.
    sa.Column("number", sa.Integer),
    sa.Column("declared_for", _NAME),  # the main id, or another alias that leads to it
    sa.Column("merge", sa.JSON(none_as_null=True)),  # what undoing it needs; null for an alias from release 0.1.0
    sa.Index(None, "course_id", "kind", "main"),
)

question_counts = sa.Table(
    "question_counts",
    metadata,
    sa.Column("course_id", sa.Integer, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("responses", sa.BigInteger, nullable=False),
    sa.Column("correct_responses", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

responses = sa.Table(
    "responses",
    metadata,
    sa.Column("course_id", sa.Integer, primary_key=True),
    sa.Column("stamp", sa.BigInteger, primary_key=True),  # of its arrival; a regrade keeps it
    sa.Column("student", sa.BigInteger, nullable=False),
    sa.Column("question", sa.Integer, nullable=False),
    # Both as sent. Without a verdict, the score and the course's pass score decide.
    sa.Column("verdict", sa.Boolean),
    sa.Column("score", sa.Double),
    sa.Column("answered_at", sa.Double),
    sa.Column("duration_s", sa.Double),
    sa.Column("hint_count", sa.Integer),
    sa.Column("wrong_attempts", sa.Integer),
    sa.Column("response_id", _NAME),
    # Of the content as first sent and as last regraded. Only responses that were posted with an id have them.
    sa.Column("first_digest", sa.BigInteger),
    sa.Column("digest", sa.BigInteger),
    sa.Column("first_mark", sa.Double),  # the score or the verdict before the first regrade
    sa.Column("import_id", sa.Integer),  # whose undo would remove it; null once it has been posted or regraded by hand
    # A `responses.Source`. It is null for an imported row, and for one from release 0.1.0.
    sa.Column("source", sa.SmallInteger),
    sa.Column("arrived_at", sa.Double),  # only of a response without a time
    # The numbers of the aliases under which it came, if it did.
    sa.Column("student_alias", sa.Integer),
    sa.Column("question_alias", sa.Integer),
    sa.Index(None, "student", "stamp"),
    sa.Index(
        None,
        "course_id",
        "response_id",
        unique=True,
        sqlite_where=sa.text("response_id IS NOT NULL"),
        postgresql_where=sa.text("response_id IS NOT NULL"),
    ),
    sqlite_with_rowid=False,
)

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("course_id", sa.ForeignKey(courses.c.id), primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("watermark", sa.BigInteger, nullable=False),  # the last stamp that it was trained on
    sa.Column("holds_student_rows", sa.Boolean, nullable=False),
    sa.Column("summary", sa.JSON, nullable=False),
    sa.Column("report", sa.JSON(none_as_null=True)),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("activated_at", sa.Double),
    sa.Column("pinned_at", sa.Double),
    sa.Column("watch", sa.JSON(none_as_null=True)),  # the running sums of the test for a drop in live quality
)

activations = sa.Table(
    "activations",
    metadata,
    sa.Column("course_id", sa.Integer, primary_key=True),
    sa.Column("stamp", sa.BigInteger, primary_key=True),  # the version served the responses after it
    sa.Column("version", sa.Integer, nullable=False),
)

quality = sa.Table(  # it outlives the versions
    "quality",
    metadata,
    sa.Column("course_id", sa.Integer, primary_key=True),
    sa.Column("student_group", sa.Integer, primary_key=True),
    sa.Column("day", sa.Integer, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("served", sa.Boolean, primary_key=True),  # or was a pinned challenger
    sa.Column("tally", sa.LargeBinary, nullable=False),
)

version_arrays = sa.Table(
    "version_arrays",
    metadata,
    sa.Column("course_id", sa.Integer, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("arrays", sa.LargeBinary, nullable=False),
    sa.ForeignKeyConstraint(["course_id", "version"], [versions.c.course_id, versions.c.version], ondelete="CASCADE"),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("course_id", sa.ForeignKey(courses.c.id), nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False, index=True),
    sa.Column("request", sa.JSON, nullable=False),
    sa.Column("automatic", sa.Boolean, nullable=False),
    sa.Column("progress", sa.Double, nullable=False, default=0),
    sa.Column("result", sa.JSON(none_as_null=True)),
    sa.Column("error", sa.Text),
    # Raised by each claim. Only the trainer that holds the current number may write to a running job.
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("deaths", sa.Integer, nullable=False, default=0),  # attempts whose lease ran out
    sa.Column("lease_until", sa.Double),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("finished_at", sa.Double),
    sa.Index(None, "course_id", "id"),
    sqlite_autoincrement=True,
)

uploads = sa.Table(
    "uploads",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("course", _NAME, nullable=False),  # which may not exist yet
    sa.Column("job_id", sa.Integer),  # once the whole file has come
    sa.Column("touched_at", sa.Double, nullable=False),
    sqlite_autoincrement=True,
)

upload_chunks = sa.Table(
    "upload_chunks",
    metadata,
    sa.Column("upload_id", sa.ForeignKey(uploads.c.id), primary_key=True),
    sa.Column("place", sa.Integer, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),  # compressed with Zstandard
)

imports = sa.Table(
    "imports",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),  # its job's, which it outlives
    sa.Column("course_id", sa.ForeignKey(courses.c.id), nullable=False, index=True),
    sa.Column("filename", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False, index=True),
    sa.Column("done", sa.BigInteger, nullable=False, default=0),  # the position from which it would resume
    sa.Column("accepted", sa.BigInteger, nullable=False, default=0),
    # The stamps of its responses, and of those that it has inherited, are above the first and at most the last.
    sa.Column("first_stamp", sa.BigInteger, nullable=False),
    sa.Column("last_stamp", sa.BigInteger, nullable=False),
    sa.Column("fingerprint", sa.Text),  # of a file whose responses have no ids, and no times of day
    sa.Column("created_at", sa.Double, nullable=False),
)

import_effects = sa.Table(  # store/effects.py describes it
    "import_effects",
    metadata,
    sa.Column("course_id", sa.Integer, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("subject", _NAME, primary_key=True),
    sa.Column("import_id", sa.Integer, primary_key=True),
    sa.Column("change", sa.JSON, nullable=False),
    sa.Index(None, "import_id", "kind"),
)

import_repeats = sa.Table(  # the responses of other imports that an import's file held too
    "import_repeats",
    metadata,
    sa.Column("id", _SERIAL, primary_key=True),
    sa.Column("course_id", sa.Integer, nullable=False, index=True),
    sa.Column("import_id", sa.Integer, nullable=False),
    sa.Column("runs", sa.LargeBinary, nullable=False),  # the first and the last stamp of each run, as 64-bit integers
)

voided_statements = sa.Table(  # xAPI statements that were voided before they came
    "voided_statements",
    metadata,
    sa.Column("course_id", sa.Integer, primary_key=True),
    sa.Column("statement_id", _NAME, primary_key=True),
)

pending_counts = sa.Table(  # what an import has yet to add to question_counts
    "pending_counts",
    metadata,
    sa.Column("id", _SERIAL, primary_key=True),
    sa.Column("course_id", sa.Integer, nullable=False, index=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

statement_counts = sa.Table(
    "statement_counts",
    metadata,
    sa.Column("course_id", sa.Integer, primary_key=True),
    sa.Column("taken_as", sa.Text, primary_key=True),
    sa.Column("statements", sa.BigInteger, nullable=False),
)

keys = sa.Table(
    "keys",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("hash", sa.Text, nullable=False, unique=True),
    sa.Column("prefix", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("scopes", sa.JSON, nullable=False),
    sa.Column("courses", sa.JSON(none_as_null=True)),
    sa.Column("groups", sa.JSON(none_as_null=True)),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("revoked_at", sa.Double),
    sa.Column("expires_at", sa.Double),
    sa.Column("suspended_at", sa.Double),  # by a restore, until an admin confirms the key
    sa.Column("last_used_at", sa.Double),
    sqlite_autoincrement=True,
)

sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("hash", sa.Text, primary_key=True),
    sa.Column("key_hash", sa.Text, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
)

installation = sa.Table(  # one row, from the first erasure on
    "installation",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("secret", sa.Text, nullable=False),  # the key of the hashes in `erased`
)

erased = sa.Table(
    "erased",
    metadata,
    sa.Column("hash", sa.Text, primary_key=True),
    sa.Column("course_id", sa.Integer, primary_key=True),  # 0 for every course
    sa.Column("erased_at", sa.Double, nullable=False),
)

stamp_marks = sa.Table(
    "stamp_marks",
    metadata,
    sa.Column("course_id", sa.Integer, primary_key=True),
    sa.Column("at", sa.Double, primary_key=True),
    sa.Column("stamp", sa.BigInteger, nullable=False),
)

audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("key_id", sa.Integer),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("course", _NAME, index=True),
    sa.Column("details", sa.JSON, nullable=False),
    sa.Column("status", sa.Integer),
    sa.Column("request_id", sa.Text, nullable=False),
    sqlite_autoincrement=True,
)
