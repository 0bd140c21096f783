"""Every feature on a trained course, through the Python client, the command line and the console.

Each request picks its student, class or question at random, so on a large course the student is mostly not in the
cache.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import httpx2
import polars as pl

from benchmarks import layouts
from benchmarks.courses import CLASS_SIZE, Filled
from benchmarks.servers import Server
from benchmarks.timing import seconds

Times = Iterator[tuple[str, float]]
_REPEATS = 7
_FIXED: dict[str, dict[str, Any]] = {  # so that no time goes into a search
    "bias": {},
    "irt": {"kind": "2pl"},
    "bkt": {"forgetting": True, "by_question": True},
    "biased_mf": {"k": 12, "l2": 10, "epochs": 8},
    "mf": {"k": 5, "epochs": 5},
    "svd": {"k": 5},
    "knn": {"by": "student", "k": 11},
    "forest": {"leaf_size": 50},
    "tracer": {},
    "recurrent": {"epochs": 2},
    "bagging": {"members": [{"model": "irt", "params": {"kind": "1pl"}}]},
}


def _medians(actions: Mapping[str, Callable[[], object]]) -> Times:
    return ((name, seconds(action, _REPEATS)) for name, action in actions.items())


def _class(filled: Filled) -> str:
    return f"class-{filled.dice.randrange(filled.size.students // CLASS_SIZE)}"


def _statement(filled: Filled) -> dict[str, Any]:
    return {
        "actor": {"mbox": f"mailto:{filled.student(30)}@example.org"},
        "verb": {"id": "http://adlnet.gov/expapi/verbs/answered"},
        "object": {"id": f"https://example.org/{filled.question()}"},
        "result": {"success": True},
    }


def through_the_client(server: Server, filled: Filled) -> Times:
    course, student, question = filled.course, filled.student, filled.question
    past = float(filled.dice.randrange(1_695_000_000, 1_700_000_000))
    numbers = itertools.count()

    def first(items: Iterator[Any], count: int = 1000) -> list[Any]:
        return list(itertools.islice(items, count))

    yield from _medians(
        {
            "Predict one pair": lambda: course.predict(student(), question()),
            "Predict one pair at a past time": lambda: course.predict(student(), question(), at=past),
            "Predict one pair with its reasons": lambda: course.predict(student(), question(), explain=True),
            "Predict 1,000 pairs for a class": lambda: course.predict_many(filled.pairs(1000, CLASS_SIZE)),
            "Predict 1,000 pairs for any students": lambda: course.predict_many(filled.pairs(1000)),
            "Post one response": lambda: course.post_response(student(), question(), correct=True),
            "Post 1,000 responses": lambda: course.post_responses(p | {"correct": True} for p in filled.pairs(1000)),
            "Next question for practice": lambda: course.next_questions(student()),
            "Next question of an assessment": lambda: course.next_questions(student(), purpose="assessment"),
            "A student's mastery, with its history": lambda: course.mastery(student(), history=True),
            "A student's consistency": lambda: course.consistency(student()),
            "A class's mastery": lambda: course.group_mastery(_class(filled)),
            "Question analysis, a page": lambda: first(course.analyse_questions()),
            "Question analysis, a search": lambda: first(course.analyse_questions(search=question())),
            "Toughest units": lambda: first(course.units()),
            "Learning curves": course.learning_curves,
            "Live quality": course.quality,
            "The course's summary": course.summary,
            "Questions, a page": lambda: first(course.questions()),
            "Groups, a page": lambda: first(course.groups()),
            "A version's report": lambda: course.model(1),
            "A version's parameters, a page": lambda: first(course.question_parameters(1)),
            "Activate a version": lambda: course.activate(1),
            "Find and regrade a response": lambda: course.regrade(
                next(course.responses(student()))["number"], score=0.5
            ),
            "Retag a question": lambda: course.put_questions([{"question_id": question(), "skills": ["skill-1"]}]),
            "Give a question an alias": lambda: course.put_aliases(questions={question(): [f"alias-{next(numbers)}"]}),
            "A student's record": lambda: server.client.export_student(student(), course.name),
        }
    )
    for kind, names in (("student", "student-1{}"), ("question", "question-1{}")):
        merged: dict[str, Any] = {f"{kind}s": {names.format(0): [names.format(1)]}}
        yield f"Merge two {kind}s", seconds(partial(course.put_aliases, **merged))


def through_http(server: Server, filled: Filled) -> Times:
    headers = {"Authorization": f"Bearer {server.key}", "X-Experience-API-Version": "1.0.3"}
    with httpx2.Client(base_url=server.client.url, headers=headers, trust_env=False, timeout=60) as http:
        http.post("/sign-in", data={"key": server.key})

        def state(count: int) -> None:
            http.post(
                f"{filled.path}/xapi/statements", json=[_statement(filled) for _ in range(count)]
            ).raise_for_status()

        def show(page: Callable[[], str]) -> None:
            http.get(f"/courses/{filled.course.name}{page()}").raise_for_status()

        pages: dict[str, Callable[[], str]] = {
            "overview": str,
            **{name: partial(str, f"/{name}") for name in ("import", "models", "questions", "skills")},
            **{name: partial(str, f"/{name}") for name in ("students", "groups")},
            "a report": lambda: "/report?version=1",
            "a search for a student": lambda: f"/students?search={filled.student()}",
            "a question": lambda: f"/question?question_id={filled.question()}",
            "a student": lambda: f"/student?student_id={filled.student()}",
            "a class": lambda: f"/group?group={_class(filled)}",
        }
        yield from _medians({"Console: courses": lambda: http.get("/").raise_for_status()})
        yield from _medians({f"Console: {name}": partial(show, page) for name, page in pages.items()})
        yield from _medians({"xAPI, one statement": partial(state, 1), "xAPI, 1,000 statements": partial(state, 1000)})
        yield from _medians({"`/metrics`": lambda: http.get("/metrics").raise_for_status()})


def through_commands(server: Server, filled: Filled) -> Times:
    name, run, pairs, out = filled.course.name, server.command, server.folder / "pairs.csv", server.folder / "out.csv"
    pl.DataFrame(filled.pairs(10_000, CLASS_SIZE)).write_csv(pairs)
    yield from _medians(
        {
            "`knowtrace predict`": lambda: run("predict", name, filled.student(), filled.question()),
            "`knowtrace predict-file`, 10,000 pairs": lambda: run("predict-file", pairs, "-c", name, "-o", out),
            "`knowtrace courses show`": lambda: run("courses", "show", name),
            "`knowtrace models show`": lambda: run("models", "show", name, 1),
            "`knowtrace responses list`": lambda: run("responses", "list", name, filled.student()),
        }
    )
    yield "`knowtrace models questions`", seconds(lambda: run("models", "questions", name, 1))
    for what in ("questions", "students", "parameters"):
        yield f"`knowtrace export {what}`", seconds(partial(run, "export", name, what, "-o", out))
    yield "`knowtrace backup`", seconds(lambda: run("backup", server.folder / "backup"))
    (server.folder / "backup").unlink()
    yield "`knowtrace students erase`", seconds(lambda: run("students", "erase", "student-20", "-c", name, "--yes"))


def imports(server: Server, filled: Filled) -> Times:
    course = filled.course
    for name, file in layouts.files(server.folder, 100_000):
        start, result = time.perf_counter(), course.import_file(file)
        yield f"Import 100,000 responses: {name}", time.perf_counter() - start
        assert result["accepted"] == 100_000
    yield "Undo such an import", seconds(lambda: course.undo_import(course.imports()[0]["id"]))


def models(filled: Filled) -> Iterator[tuple[str, list[float]]]:
    """Each one's training, one pair and 1,000 pairs, for a class that is in the cache."""
    course = filled.course
    for model, params in _FIXED.items():
        training = seconds(partial(course.train, model, params))
        filled.meet(CLASS_SIZE)
        asks = (partial(course.predict_many, filled.pairs(count, CLASS_SIZE)) for count in (1, 1000))
        yield model, [training, *(seconds(ask, _REPEATS) for ask in asks)]


def everything(server: Server, filled: Filled) -> Times:
    """It changes the course."""
    for part in (through_the_client, through_http, through_commands, imports):
        yield from part(server, filled)
