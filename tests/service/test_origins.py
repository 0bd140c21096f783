"""One response, given by posts, files and statements in every order, and what an undo then leaves."""

import itertools
import uuid
from datetime import UTC, datetime

import pytest

from knowtrace import KnowtraceError
from tests.courses import answer, chance, fill, held, marks
from tests.statements import statement

AT = 1_600_000_000.25
ID, OTHER_ID = str(uuid.uuid4()), str(uuid.uuid4())
HEADER = "student,question,correct,timestamp\n"


@pytest.fixture
def give(course, load, send):
    """Gives ada's answer to q in one of three ways. A file has the time to the second, and the score to two places."""

    def by_file(score, at, response_id, on_conflict=None):
        content = f"student,question,score,timestamp,response_id\nada,q,{score:.2f},{int(at)},{response_id or ''}\n"
        load(content, on_conflict=on_conflict)

    def by_post(score, at, response_id, on_conflict=None):
        response = answer("ada", "q", None, score=score, answered_at=at, response_id=response_id)
        try:
            course.post_responses([response], on_conflict=on_conflict)
        except KnowtraceError as error:
            if error.status != 409:
                raise

    def by_statement(score, at, response_id, on_conflict=None):
        time = datetime.fromtimestamp(at, UTC).isoformat()
        body = statement(thing="q", actor={"openid": "ada"}, result={"score": {"scaled": score}}, timestamp=time)
        assert send(body | ({"id": response_id} if response_id else {})).status_code in (200, 409)

    return {"file": by_file, "post": by_post, "statement": by_statement}


def scores(course):
    return [round(row["score"], 2) for row in course.responses("ada")]


def undo(course, *places):
    """Undo the course's imports at these places, the first being 0."""
    imports = course.imports()[::-1]
    return [course.undo_import(imports[place]["id"]) for place in places]


# The second response, as it differs from a score of 2/3 at AT; the ids of both; and the scores that are then stored,
# where a file gives one of the two and where none does.
CASES = {
    "the same id": ({}, (ID, ID), [0.67], [0.67]),
    "no ids": ({}, (None, None), [0.67], [0.67, 0.67]),
    "only the first has an id": ({}, (ID, None), [0.67], [0.67, 0.67]),
    "only the second has an id": ({}, (None, ID), [0.67], [0.67, 0.67]),
    "ids that each side made up": ({}, (ID, OTHER_ID), [0.67], [0.67, 0.67]),
    "a second later": ({"at": AT + 1}, (None, None), [0.67, 0.67], [0.67, 0.67]),
    "another mark": ({"score": 0.25}, (None, None), [0.67], [0.67, 0.25]),
    "another mark under the id": ({"score": 0.25}, (ID, ID), [0.67], [0.67]),
    "kept": ({"score": 0.25, "on_conflict": "keep"}, (ID, ID), [0.67], [0.67]),
    "regraded": ({"score": 0.25, "on_conflict": "replace"}, (ID, ID), [0.25], [0.25]),
    "regraded by time": ({"score": 0.25, "on_conflict": "replace"}, (None, None), [0.25], [0.67, 0.25]),
}


@pytest.mark.parametrize("ways", list(itertools.permutations(["file", "post", "statement"], 2)), ids=" then ".join)
@pytest.mark.parametrize("case", CASES)
def test_the_same_rules_hold_in_every_order(course, give, case, ways):
    change, ids, with_file, without_file = CASES[case]
    if ways[1] == "statement" and "on_conflict" in change:  # a statement cannot ask for that
        with_file, without_file = [0.67], [0.67] if ids[0] else [0.67, 0.25]
    first = {"score": 2 / 3, "at": AT, "response_id": ids[0]}
    give[ways[0]](**first)
    give[ways[1]](**first | change | {"response_id": ids[1]})
    expected = with_file if "file" in ways else without_file
    assert scores(course) == expected
    for way, given in zip(ways, (first, first | change | {"response_id": ids[1]}), strict=True):
        if way != "post" or given["response_id"]:  # a retry of either changes nothing
            give[way](**given)
    assert (scores(course), held(course)["q"][0]) == (expected, len(expected))


@pytest.mark.parametrize("ways", list(itertools.permutations(["file", "post", "statement"])), ids=" then ".join)
def test_an_undo_leaves_what_a_post_or_a_statement_has_given(course, give, ways):
    for way in ways:
        give[way](2 / 3, AT, ID)
    assert undo(course, 0)[0]["removed"] == 0
    assert [row["score"] for row in course.responses("ada")] == [2 / 3]


def rows(count):
    return HEADER + "".join(f"s{n % 7},q{n % 11},{n % 2},{1000 + n}\n" for n in range(count))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_cumulative_files_can_be_undone_in_any_order(course, load, order):
    sizes = {0: 100, 1: 120, 2: 110}
    for size in sizes.values():
        load(rows(size))
    for place in order:
        undo(course, place)
        del sizes[place]
        assert (
            held(course)["responses"]
            == sum(q["responses"] for q in course.questions())
            == max(sizes.values(), default=0)
        )
    assert set(held(course).values()) == {0}


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_file_without_times_that_came_twice_outlives_one_undo(course, load, order):
    load("student,question,correct\nada,r,1\n", order=order)
    for _ in range(2):
        load("student,question,correct\nada,q,0\nada,q,0\n", order=order)
    assert (undo(course, 1), held(course)["responses"]) == ([{"removed": 0, "kept": 2, "restored": 0}], 3)
    assert load("student,question,correct\nada,q,0\nada,q,0\n")["duplicates"] == 2
    undo(course, 3, 2)
    assert marks(course, "ada") == [1]


def test_an_undo_leaves_what_was_regraded_and_a_mark_that_was_given_again(course, load):
    course.post_responses([answer(name, "q", False, answered_at=50, response_id=name) for name in ("cy", "di", "ed")])
    load(HEADER + "ada,q,0,10\nben,q,0,10\ncy,q,1,50\ndi,q,1,50\ned,q,1,50\n", on_conflict="replace")
    course.regrade(next(course.responses("ada"))["number"], correct=True)
    course.post_responses([answer("ben", "q", answered_at=10)], on_conflict="replace")
    course.post_responses([answer("cy", "q", answered_at=50, response_id="cy")])
    load(HEADER + "di,q,1,50\n")
    undo(course, 0)
    assert [marks(course, name) for name in ("ada", "ben", "cy", "di", "ed")] == [[1], [1], [1], [1], [0]]
    undo(course, 1)
    assert marks(course, "di") == [0]


LISTS = {
    "groups": "student_id,groups\nada,7b\n",
    "aliases": "student_id,aliases\nada,a@x\n",
    "catalogue": "question_id,skills,path,retired\nq,add,unit,1\nunasked,add,unit,0\n",
    "titles": "skill_id,name\nold,Old\n",
    "skills of responses": "user,item,correct,timestamp,skills,path\nada,q,1,5,add,unit\n",
}


def lists(server, course):
    roster = server.http.get(f"/v1/courses/{course.name}/exports/students").text
    return roster, list(course.questions()), list(course.skills())


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=str)
@pytest.mark.parametrize("content", LISTS)
def test_a_list_that_came_twice_holds_until_both_are_undone(server, course, load, content, order):
    course.post_response("ada", "q", correct=True, skills=["old"])
    before = lists(server, course)
    load(LISTS[content]), load(LISTS[content])
    after = lists(server, course)
    undo(course, order[0])
    assert lists(server, course) == after != before
    undo(course, order[1])
    assert lists(server, course) == before


def test_an_undo_leaves_the_groups_aliases_and_questions_that_a_request_has_given_since(server, course, load):
    course.post_response("ada", "q", correct=True)
    for name in ("groups", "aliases", "catalogue"):
        load(LISTS[name])
    after = lists(server, course)
    course.put_students([{"student_id": "ada", "groups": ["7b"]}])
    course.put_aliases(students={"ada": ["a@x"]})
    course.put_questions(
        {name: each[name] for name in ("question_id", "skills", "path", "retired")} for each in after[1]
    )
    undo(course, 2, 1, 0)
    assert lists(server, course) == after


DATED = "student,question,correct,date\n"
MORNING = DATED + "ada,q,0,2021-03-04\nben,q,1,2021-03-04\n"


@pytest.mark.parametrize("timezone", [None, "America/Lima"])
@pytest.mark.parametrize(
    "afternoon",
    [
        "ada,q,0,2021-03-04\n",
        "ada,q,1,2021-03-04\nben,q,1,2021-03-04\n",
        MORNING[len(DATED) :] + "ada,r,1,2021-03-04\n",
    ],
    ids=["a part", "another mark", "more"],
)
def test_a_second_file_from_one_day_asks_whether_it_repeats_the_first(course, load, afternoon, timezone):
    load(MORNING, timezone=timezone)
    with pytest.raises(KnowtraceError, match=r"Line 2 has 'ada' answer 'q'.*same_day"):
        load(DATED + afternoon, timezone=timezone)
    count = afternoon.count("\n")
    assert load(DATED + afternoon, timezone=timezone, same_day="repeats", dry_run=True)["accepted"] == (count == 3)
    assert [load(DATED + afternoon, timezone=timezone, same_day="new")["accepted"] for _ in range(2)] == [count, 0]
    assert held(course)["responses"] == 2 + count


def test_a_cumulative_file_with_dates_or_one_of_other_students_is_not_asked_about(load):
    load(MORNING)
    assert load(MORNING)["accepted"] == 0
    assert load(DATED + "cy,q,1,2021-03-04\n")["accepted"] == 1
    assert load(MORNING + "ada,q,1,2021-03-05\n")["accepted"] == 1
    assert load(MORNING + "ada,q,1,2021-03-05\n" * 2)["accepted"] == 1


def test_rows_without_a_time_among_timed_ones_are_asked_about_too(load):
    load(HEADER + "ada,q,1,1000\nada,r,1,\n")
    assert load(HEADER + "ada,q,1,1000\nada,r,1,\nada,r,0,\n")["accepted"] == 1
    with pytest.raises(KnowtraceError, match="same_day"):
        load(HEADER + "ada,q,1,2000\nada,r,0,\nada,s,1,\n")


@pytest.mark.parametrize("pinned", [False, True])
def test_no_version_stays_active_once_an_undo_has_emptied_the_course(course, load, pinned):
    load(rows(300))
    course.train("bias")
    if pinned:
        course.activate(1)
    undo(course, 0)
    assert course.predict("s1", "q1") == {
        "student_id": "s1",
        "question_id": "q1",
        "probability": 0.5,
        "basis": "global_bias",
        "model": None,
    }
    fill(course).train("bias", activate="if_better")
    assert chance(course, "student-1", "question-1") != 0.5


def test_a_version_that_keeps_the_rows_of_an_undone_import_is_deleted(course, load):
    fill(course).train("knn", {"by": "student", "k": 5})
    load(rows(50))
    course.train("knn", {"by": "student", "k": 5})
    undo(course, 0)
    assert {each["responses"] for each in course.models()} == {1500}
