"""A small typed client for the HTTP API."""

import ipaddress
import itertools
import json
import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, Self, cast
from urllib.parse import quote, urlsplit

import httpx2
import orjson

from knowtrace import replies
from knowtrace.errors import InvalidError, KnowtraceError, SetupError, UnavailableError, shown
from knowtrace.local import local_admin_key, local_url

type Id = str | int
type File = str | os.PathLike[str]
type Time = datetime | str | float
"""A datetime without an offset is UTC, as is such a string. A number is epoch seconds or milliseconds."""

_MOST_PER_REQUEST = 10_000
_PAUSES_S = (0.2, 1.0, 2.0)
_POLL_S = 0.1


class Client:
    """A connection to a knowtrace server. Errors are raised as `KnowtraceError`, with `status`, `detail` and `faults`.

    `url` and `key` default to KNOWTRACE_URL and KNOWTRACE_KEY, and then to the server that runs from the local data
    folder and its admin key. That key is never sent to another machine unasked.
    """

    def __init__(self, url: str | None = None, key: str | None = None, *, timeout_s: float = 60) -> None:
        self.url = (url or os.environ.get("KNOWTRACE_URL") or local_url()).rstrip("/")
        if not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?(/\S*)?", self.url):
            raise SetupError(
                f"The server's address is {self.url!r}. It must start with http:// or https://, then HOST:PORT."
            )
        is_local = self.url == local_url() or _is_loopback(urlsplit(self.url).hostname or "")
        key = (key or os.environ.get("KNOWTRACE_KEY") or (local_admin_key() if is_local else None) or "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise SetupError(
                "Found no usable key. Set KNOWTRACE_KEY or, for a server on this machine, "
                "run from the folder that it was started in or set KNOWTRACE_DATA_DIR."
            )
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self._http = httpx2.Client(base_url=self.url, headers=headers, timeout=timeout_s, trust_env=not is_local)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def course(self, name: str) -> Course:
        return Course(self, name)

    def courses(self) -> list[replies.Course]:
        return list(self.request("GET", "/v1/courses")["courses"])

    def model_kinds(self) -> list[replies.ModelKind]:
        return list(self.request("GET", "/v1/model-kinds")["model_kinds"])

    def create_key(
        self,
        name: str,
        scopes: Sequence[replies.Scope],
        courses: Sequence[str] | None = None,
        groups: Sequence[Id] | None = None,
        *,
        expires_at: Time | None = None,
    ) -> replies.NewKey:
        body = {"name": name, "scopes": scopes, "courses": courses, "groups": groups, "expires_at": expires_at}
        return cast(replies.NewKey, self.request("POST", "/v1/keys", body, retry=False))

    def keys(self) -> list[replies.Key]:
        return list(self.request("GET", "/v1/keys")["keys"])

    def revoke_key(self, key_id: int) -> replies.Key:
        return cast(replies.Key, self.request("DELETE", f"/v1/keys/{key_id}"))

    def confirm_key(self, key_id: int) -> replies.Key:
        """Let a key that was restored from a backup work again."""
        return cast(replies.Key, self.request("POST", f"/v1/keys/{key_id}/confirm"))

    def export_student(self, student_id: Id, course: str | None = None) -> replies.StudentRecord:
        """Everything that one course, or any, holds of a student."""
        return cast(
            replies.StudentRecord, self.request("GET", f"{_within(course)}/students/record", student_id=student_id)
        )

    def erase_student(self, student_id: Id, course: str | None = None, *, dry_run: bool = False) -> replies.Erasure:
        """For good, from one course or from all. With `dry_run`, it only reports whom it would erase."""
        body = {"student_id": student_id, "dry_run": dry_run or None}
        return cast(replies.Erasure, self.request("POST", f"{_within(course)}/erasures", body))

    def audit(self, course: str | None = None, limit: int = 100) -> list[replies.AuditEntry]:
        return list(self.request("GET", "/v1/audit", of_course=course, limit=limit)["entries"])

    def request(self, method: str, path: str, body: object = None, *, retry: bool = True, **query: Any) -> Any:
        """Call any route. With `retry`, a 503 or a lost connection is tried three more times."""
        content = None if body is None else _json(body)
        query = {name: value for name, value in query.items() if value is not None}
        for pause in _PAUSES_S if retry else ():
            try:
                return self._send(method, path, content, query)
            except UnavailableError:
                time.sleep(pause)
        return self._send(method, path, content, query)

    def _send(self, method: str, path: str, content: bytes | None, query: dict[str, Any]) -> Any:
        with self.exchange(method, path, content, query) as reply:
            return orjson.loads(reply.read())

    @contextmanager
    def exchange(
        self,
        method: str,
        path: str,
        content: bytes | Iterator[bytes] | None,
        query: Mapping[str, Any],
        size: int | None = None,
    ) -> Iterator[httpx2.Response]:
        """A successful reply, whose body is yet to be read. With `size`, the content is a file."""
        headers = {} if size is None else {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
        timeout = self._http.timeout if size is None else httpx2.Timeout(self._http.timeout.write, read=None)
        try:
            with self._http.stream(
                method, path, content=content, params=query, headers=headers, timeout=timeout
            ) as reply:
                is_json = reply.headers.get("content-type", "").endswith("json")
                if not reply.is_success or not (is_json or "content-disposition" in reply.headers):
                    raise self._failure(reply.status_code, orjson.loads(reply.read()) if is_json else {})
                yield reply
        except httpx2.TransportError as error:
            raise UnavailableError(f"Cannot reach {self.url} ({error}). Is the server running?") from error

    def _failure(self, status: int, problem: dict[str, Any]) -> KnowtraceError:
        kinds = {kind.status: kind for kind in KnowtraceError.__subclasses__() if kind is not SetupError}
        detail = problem.get("detail") or f"{self.url} answered {status}, but not as knowtrace does."
        failure = kinds.get(status, KnowtraceError)(detail, problem.get("errors", ()))
        failure.status = status
        return failure


class Course:
    """One course on a server. Get it from `Client.course`."""

    def __init__(self, client: Client, name: str) -> None:
        self.name, self._request, self._exchange = name, client.request, client.exchange
        self._path = _within(name)

    def summary(self) -> replies.Course:
        return cast(replies.Course, self._request("GET", self._path))

    def update(self, **settings: str | float | bool | None) -> replies.Course:
        return cast(replies.Course, self._request("PATCH", self._path, settings))

    def erase(self) -> replies.Erasure:
        """Erase the whole course for good."""
        with self._exchange(
            "DELETE", self._path, b"", {"confirm": self.name}, 0
        ) as reply:  # a large one takes its time
            return cast(replies.Erasure, orjson.loads(reply.read()))

    def post_response(
        self, student_id: Id, question_id: Id, *, on_conflict: replies.OnConflict | None = None, **fields: Any
    ) -> replies.Receipt:
        """Store one response, with `correct` or `score`. It gets a `response_id` if it has none, so a retry is safe."""
        body = {"student_id": student_id, "question_id": question_id, **fields}
        if body.get("response_id") is None:
            body["response_id"] = uuid.uuid4().hex
        return cast(replies.Receipt, self._request("POST", f"{self._path}/responses", body, on_conflict=on_conflict))

    def post_responses(
        self, responses: Iterable[Mapping[str, Any]], *, on_conflict: replies.OnConflict | None = None
    ) -> replies.Receipt:
        """Store any number of responses, 10,000 to a batch. A batch is retried only if all of it has `response_id`s."""

        def post(batch: list[Any]) -> Any:
            safe = all(response.get("response_id") is not None for response in batch)
            return self._request(
                "POST", f"{self._path}/responses", {"responses": batch}, retry=safe, on_conflict=on_conflict
            )

        return cast(replies.Receipt, _added_up(_in_batches(responses, post)))

    def put_questions(self, questions: Iterable[Mapping[str, Any]]) -> replies.CatalogueReceipt:
        return self._put("questions", questions)

    def questions(self) -> Iterator[replies.Question]:
        return self._pages("questions")

    def put_students(self, students: Iterable[Mapping[str, Any]]) -> replies.CatalogueReceipt:
        """Set each `student_id`'s `groups`."""
        return self._put("students", students)

    def _put(self, what: str, items: Iterable[Mapping[str, Any]]) -> replies.CatalogueReceipt:
        receipts = _in_batches(items, lambda batch: self._request("PUT", f"{self._path}/{what}", {what: batch}))
        return cast(replies.CatalogueReceipt, _added_up(receipts))

    def _pages(self, route: str, **query: Any) -> Iterator[Any]:
        page: dict[str, Any] = {"next": None}
        while True:
            page = self._request("GET", f"{self._path}/{route}", cursor=page["next"], limit=1000, **query)
            yield from page[route.rpartition("/")[2]]
            if page["next"] is None:
                return

    def skills(self) -> Iterator[replies.Skill]:
        return self._pages("skills")

    def responses(self, student_id: Id) -> Iterator[replies.StoredResponse]:
        return self._pages("responses", student_id=student_id)

    def regrade(
        self, number: int, *, correct: bool | None = None, score: float | None = None
    ) -> replies.StoredResponse:
        body = {"correct": correct, "score": score}
        return cast(replies.StoredResponse, self._request("PATCH", f"{self._path}/responses/{number}", body))

    def delete_response(self, number: int) -> replies.StoredResponse:
        return cast(replies.StoredResponse, self._request("DELETE", f"{self._path}/responses/{number}", retry=False))

    def put_aliases(
        self, *, students: Mapping[Any, Sequence[Id]] = {}, questions: Mapping[Any, Sequence[Id]] = {}
    ) -> replies.AliasReceipt:
        """Each maps a main id to its aliases. Their histories merge, which `delete_alias` can undo."""
        body = {
            f"{kind}s": [{f"{kind}_id": main, "aliases": others} for main, others in given.items()]
            for kind, given in (("student", students), ("question", questions))
        }
        return cast(replies.AliasReceipt, self._request("PUT", f"{self._path}/aliases", body))

    def aliases(self, of: Literal["student", "question"] = "student") -> Iterator[replies.Alias]:
        return self._pages("aliases", of=of)

    def delete_alias(
        self, alias: Id, of: Literal["student", "question"] = "student", *, undo: bool = False
    ) -> replies.RemovedAlias:
        """With `undo`, the alias takes back all that came under it. Otherwise that stays with the main id."""
        query = {f"{of}_id": alias, "undo": undo or None}
        return cast(replies.RemovedAlias, self._request("DELETE", f"{self._path}/aliases", None, retry=False, **query))

    def start_import(
        self, file: File, *, on_progress: Callable[[float], object] | None = None, **options: Any
    ) -> replies.Job:
        """Upload a file. The options are those of `POST C/imports`; `columns` is a dict."""
        with self._sending("imports", file, options, on_progress) as reply:
            return cast(replies.Job, orjson.loads(reply.read()))

    def import_file(self, file: File, **options: Any) -> replies.ImportResult:
        """Import a file and wait. Bad rows are in the result; a file that cannot be read raises."""
        return cast(replies.ImportResult, result_of(self.wait(self.start_import(file, **options))))

    def imports(self, limit: int = 50) -> list[replies.Import]:
        return list(self._request("GET", f"{self._path}/imports", limit=limit)["imports"])

    def start_undo(self, import_id: int) -> replies.Job:
        return cast(replies.Job, self._request("POST", f"{self._path}/imports/{import_id}/undo", retry=False))

    def undo_import(self, import_id: int) -> replies.UndoResult:
        return cast(replies.UndoResult, result_of(self.wait(self.start_undo(import_id))))

    def export(
        self,
        what: replies.Exported,
        into: File,
        form: replies.ExportFormat | None = None,
        *,
        version: int | None = None,
        on_progress: Callable[[int], object] | None = None,
    ) -> None:
        """The format is by default the file's ending. `on_progress` hears the bytes so far."""
        query = {"format": form or Path(into).suffix.lstrip(".").lower(), **({"version": version} if version else {})}
        with self._exchange("GET", f"{self._path}/exports/{what}", None, query) as reply:
            _save(reply, Path(into), on_progress)

    def predict_file(self, file: File, into: File, **options: Any) -> None:
        """Write the file's rows with `probability` and `basis`, in its own format. A workbook gives CSV."""
        with self._sending("predictions/file", file, options, None) as reply:
            _save(reply, Path(into), None)

    @contextmanager
    def _sending(
        self, route: str, file: File, options: dict[str, Any], on_progress: Callable[[float], object] | None
    ) -> Iterator[httpx2.Response]:
        query = {"filename": Path(file).name} | {name: value for name, value in options.items() if value is not None}
        query |= {name: _query_text(query[name]) for name in ("columns", "at") if name in query}
        with Path(file).open("rb") as source:
            size = os.fstat(source.fileno()).st_size

            def content() -> Iterator[bytes]:
                while chunk := source.read(min(2**20, size - source.tell())):
                    yield chunk
                    if on_progress:
                        on_progress(source.tell() / size)

            with self._exchange("POST", f"{self._path}/{route}", content(), query, size) as reply:
                yield reply

    def predict(
        self,
        student_id: Id,
        question_id: Id,
        *,
        at: Time | None = None,
        version: int | None = None,
        explain: bool = False,
    ) -> replies.SinglePrediction:
        answer = self.predict_many([(student_id, question_id)], at=at, version=version, explain=explain)
        return {**answer["predictions"][0], "model": answer["model"]}

    def predict_many(
        self,
        pairs: Iterable[tuple[Id, Id] | Mapping[str, Any]],
        *,
        at: Time | None = None,
        version: int | None = None,
        explain: bool = False,
    ) -> replies.Predictions:
        """Predict any number of pairs with one version. Each is (student, question), or a pair as the API takes it."""

        def ask(batch: list[Any]) -> Any:
            nonlocal version
            body = {"pairs": list(map(_pair, batch)), "at": at, "version": version, "explain": explain}
            answer = self._request("POST", f"{self._path}/predictions", body)
            version = answer["model"] and answer["model"]["version"]
            return answer

        answers = _in_batches(pairs, ask)
        return {"model": answers[-1]["model"], "predictions": [row for each in answers for row in each["predictions"]]}

    def next_questions(self, student_id: Id, **options: Any) -> replies.NextQuestions:
        """The options are those of `POST C/next-questions`."""
        return cast(
            replies.NextQuestions,
            self._request("POST", f"{self._path}/next-questions", {"student_id": student_id, **options}),
        )

    def mastery(
        self, student_id: Id, skill_id: Id | None = None, *, at: Time | None = None, history: bool = False
    ) -> replies.Mastery:
        query = {
            "student_id": student_id,
            "skill_id": skill_id,
            "at": at and _query_text(at),
            "history": history,
        }
        return cast(replies.Mastery, self._get("mastery", **query))

    def groups(self) -> Iterator[replies.Group]:
        return self._pages("groups")

    def group_mastery(self, group: Id, *, cursor: str | None = None, limit: int = 200) -> replies.GroupMastery:
        return cast(replies.GroupMastery, self._get("groups/mastery", group=group, cursor=cursor, limit=limit))

    def consistency(self, student_id: Id, timezone: str | None = None) -> replies.Consistency:
        return cast(replies.Consistency, self._get("consistency", student_id=student_id, timezone=timezone))

    def analyse_questions(self, **query: Any) -> Iterator[replies.QuestionAnalysis]:
        """`flag`, `question_id`, `search` and `order` narrow and sort them."""
        return self._pages("analysis/questions", **query)

    def units(self, depth: int = 1) -> Iterator[replies.Unit]:
        return self._pages("analysis/units", depth=depth)

    def learning_curves(self, skill_id: Id | None = None) -> replies.LearningCurves:
        return cast(replies.LearningCurves, self._get("analysis/learning-curves", skill_id=skill_id))

    def quality(self, by: Literal["day", "version", "group"] = "day", **query: Any) -> replies.Quality:
        """`days`, `version` and `group` narrow it."""
        return cast(replies.Quality, self._get("quality", by=by, **query))

    def _get(self, route: str, **query: Any) -> Any:
        return self._request("GET", f"{self._path}/{route}", **query)

    def start_training(
        self,
        model: str = "auto",
        params: Mapping[str, Any] | None = None,
        *,
        activate: replies.Activation = "always",
        seed: int = 0,
    ) -> replies.Job:
        body = {"model": model, "params": params, "activate": activate, "seed": seed}
        return cast(replies.Job, self._request("POST", f"{self._path}/trainings", body, retry=False))

    def wait(self, job: replies.Job, on_progress: Callable[[replies.Job], object] | None = None) -> replies.Job:
        """Follow a job until it has succeeded, failed or been cancelled."""
        while job["state"] in ("queued", "running"):
            time.sleep(_POLL_S)
            job = self.job(job["id"])
            if on_progress:
                on_progress(job)
        return job

    def train(
        self,
        model: str = "auto",
        params: Mapping[str, Any] | None = None,
        *,
        activate: replies.Activation = "always",
        seed: int = 0,
    ) -> replies.TrainingResult:
        """Train and wait. A job that does not succeed raises."""
        job = self.wait(self.start_training(model, params, activate=activate, seed=seed))
        return cast(replies.TrainingResult, result_of(job))

    def start_evaluation(self, models: Sequence[str | Mapping[str, Any]], *, seed: int = 0) -> replies.Job:
        """Each model is a name, or `{"model", "params"}`."""
        body = {"models": [{"model": each} if isinstance(each, str) else each for each in models], "seed": seed}
        return cast(replies.Job, self._request("POST", f"{self._path}/evaluations", body, retry=False))

    def evaluate(self, models: Sequence[str | Mapping[str, Any]], *, seed: int = 0) -> list[replies.Trial]:
        """Compare models on the same held-out responses, and wait. No version is stored."""
        return cast(replies.EvaluationResult, result_of(self.wait(self.start_evaluation(models, seed=seed))))["models"]

    def job(self, job_id: int) -> replies.Job:
        return cast(replies.Job, self._request("GET", f"{self._path}/jobs/{job_id}"))

    def jobs(self, limit: int = 50) -> list[replies.Job]:
        return list(self._request("GET", f"{self._path}/jobs", limit=limit)["jobs"])

    def cancel(self, job_id: int) -> replies.Job:
        return cast(replies.Job, self._request("POST", f"{self._path}/jobs/{job_id}/cancel"))

    def models(self) -> list[replies.Version]:
        return list(self._request("GET", f"{self._path}/models")["models"])

    def model(self, version: int) -> replies.VersionWithReport:
        return cast(replies.VersionWithReport, self._request("GET", f"{self._path}/models/{version}"))

    def threshold(
        self, version: int, *, sensitivity: float | None = None, specificity: float | None = None
    ) -> replies.Decision:
        path = f"{self._path}/models/{version}/threshold"
        return cast(replies.Decision, self._request("GET", path, sensitivity=sensitivity, specificity=specificity))

    def question_parameters(self, version: int) -> Iterator[replies.QuestionParameters]:
        return self._pages(f"models/{version}/questions")

    def skill_parameters(self, version: int) -> Iterator[replies.SkillParameters]:
        return self._pages(f"models/{version}/skills")

    def activate(self, version: int) -> replies.Version:
        """Promote a version or roll back to it. This pins it."""
        return cast(replies.Version, self._request("POST", f"{self._path}/models/{version}/activate"))

    def pin(self, version: int) -> replies.Version:
        return cast(replies.Version, self._request("POST", f"{self._path}/models/{version}/pin"))

    def unpin(self, version: int) -> replies.Version:
        return cast(replies.Version, self._request("POST", f"{self._path}/models/{version}/unpin"))


def _within(course: str | None) -> str:
    return "/v1" if course is None else f"/v1/courses/{quote(course, safe='').replace('.', '%2E')}"


def result_of(job: replies.Job) -> replies.JobResult:
    if job["result"] is None:
        raise KnowtraceError(
            f"Job {job['id']} {'failed' if job['error'] else 'was cancelled'}. {job['error'] or ''}".strip()
        )
    return job["result"]


def _save(reply: httpx2.Response, into: Path, on_progress: Callable[[int], object] | None) -> None:
    """The file appears whole or not at all, and only its owner can read it."""
    try:
        with tempfile.TemporaryDirectory(dir=into.parent) as folder, Path(folder, "part").open("wb") as part:
            os.fchmod(part.fileno(), 0o600)
            for chunk in reply.iter_bytes():
                part.write(chunk)
                if on_progress:
                    on_progress(part.tell())
            part.flush()
            Path(part.name).replace(into)
    except OSError as error:
        raise SetupError(f"Cannot write {into}: {error.strerror}.") from None


def _pair(pair: Any) -> Any:
    if isinstance(pair, Mapping):
        return pair
    if isinstance(pair, str) or len(pair) != 2:
        raise InvalidError(f"{shown(pair)} is not a pair. Give (student_id, question_id).")
    return {"student_id": pair[0], "question_id": pair[1]}


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _json(body: object) -> bytes:
    """orjson would refuse a long whole-number id and turn NaN into null, which the server reads as "left out"."""

    def plain(value: Any) -> Any:
        if isinstance(value, date):
            return value.isoformat()
        if isinstance(value, uuid.UUID):
            return str(value)
        if isinstance(value, Decimal):
            return int(value) if value.is_finite() and value == int(value) else float(value)
        if isinstance(value, set | frozenset):
            return list(value)
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays
            return value.tolist()
        raise InvalidError(f"{shown(value)} is a {type(value).__name__}, which cannot be sent as JSON.")

    return json.dumps(body, default=plain, separators=(",", ":")).encode()


def _query_text(value: object) -> str:
    return _json(value).decode().strip('"')


def _in_batches(items: Iterable[Any], send: Callable[[list[Any]], Any]) -> list[Any]:
    batches = map(list, itertools.batched(items, _MOST_PER_REQUEST))
    answers = [send(next(batches, []))]
    for batch in batches:
        try:
            answers.append(send(batch))
        except KnowtraceError as error:
            error.add_note(
                f"This batch starts at item {len(answers) * _MOST_PER_REQUEST:,}. Those before it succeeded."
            )
            raise
    return answers


def _added_up(receipts: list[dict[str, int]]) -> dict[str, int]:
    return {name: sum(each.get(name, 0) for each in receipts) for receipt in receipts for name in receipt}
