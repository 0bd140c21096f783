"""Undoing the merge of two students, or of two questions."""

import pytest

from knowtrace import Client, KnowtraceError
from tests.courses import answer, chances, fill, held, marks


def everything(server, course):
    exports = [server.http.get(f"/v1/courses/{course.name}/exports/{what}").text for what in ("students", "responses")]
    pairs = [(student, question) for student in ("42", "43", "44") for question in ("question-1", "question-2")]
    return exports, held(course), list(course.questions()), chances(course, pairs, at=2e9)


@pytest.fixture
def pupils(course):
    fill(course).put_students([{"student_id": name, "groups": [f"class of {name}"]} for name in ("42", "43", "44")])
    course.post_responses(
        answer(name, f"question-{n}", n < int(name) - 40, answered_at=1000 + n)
        for name in ("42", "43", "44")
        for n in range(5)
    )
    course.train("irt")
    return course


def test_a_roster_that_merges_two_pupils_says_so_and_is_undone_whole(server, pupils, load):
    before, roster = everything(server, pupils), "student_id,aliases\n42,43\n44,new@example.org\n"
    assert load(roster, dry_run=True)["merges"] == [{"of": "student", "id": "42", "alias": "43", "responses": 5}]
    assert everything(server, pupils) == before
    load(roster)
    assert len(marks(pupils, "42")) == 6  # four of the answers look like the same ones
    pupils.undo_import(pupils.imports()[0]["id"])
    assert everything(server, pupils) == before
    key = server.client.create_key("teacher", ["read"], [pupils.name], ["class of 43"])["key"]
    with Client(server.url, key) as teacher, pytest.raises(KnowtraceError, match="outside them"):
        marks(teacher.course(pupils.name), "42")


def test_what_came_under_the_alias_while_it_was_merged_goes_back_to_it(server, pupils, path, load):
    pupils.put_aliases(students={"42": ["43"]})
    pupils.post_responses([answer("42", "own"), answer("43", "posted")])
    load("user,item,correct,timestamp\n43,imported,1,5000\n")
    pupils.put_students([{"student_id": name, "groups": [f"class of {name}"]} for name in ("42", "43")])
    assert pupils.delete_alias("43", undo=True)["responses"] == 7
    assert [[row["question_id"] for row in pupils.responses(name)][5:] for name in ("42", "43")] == [
        ["own"],
        ["posted", "imported"],
    ]
    assert server.http.get(f"{path}/students?student_id=42").json()["groups"] == ["class of 42"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("kind", "chain"),
    [
        ("student", ["44", "43", "42"]),
        ("student", ["43", "unborn", "42"]),
        ("student", ["43", "unborn", "newer"]),
        ("student", ["43", "42", "unborn"]),
        ("question", ["question-2", "unborn", "newer"]),
        ("question", ["question-3", "question-2", "question-1"]),
        ("question", ["question-2", "unborn", "question-1"]),
        ("question", ["question-2", "question-1", "unborn"]),
    ],
    ids=str,
)
def test_a_chain_of_merges_is_undone_in_either_order(server, pupils, kind, chain, order):
    before = everything(server, pupils)
    for alias, main in zip(chain, chain[1:], strict=False):  # noqa: RUF007
        pupils.put_aliases(**{f"{kind}s": {main: [alias]}})
    assert everything(server, pupils) != before
    for alias in chain[:2][::order]:
        pupils.delete_alias(alias, kind, undo=True)
    assert everything(server, pupils) == before


def test_a_catalogue_that_merges_two_questions_says_so_and_is_undone_whole(server, pupils, load):
    before, catalogue = everything(server, pupils), "question_id,aliases\nquestion-1,question-2\n"
    (merge,) = load(catalogue, dry_run=True)["merges"]
    assert (merge["alias"], merge["responses"]) == ("question-2", before[1]["question-2"][0])
    load(catalogue)
    pupils.undo_import(pupils.imports()[0]["id"])
    assert everything(server, pupils) == before


def test_a_response_that_stands_for_two_outlives_the_undo_of_its_own_import(course, load):
    load("user,item,correct,timestamp\n42,q,1,1000\n42,r,1,2000\n")
    load("user,item,correct,timestamp\na@x,r,1,2000\n")
    course.post_response("a@x", "q", correct=True, answered_at=1000)
    assert course.put_aliases(students={"42": ["a@x"]})["duplicates"] == 2
    course.undo_import(course.imports()[-1]["id"])
    assert marks(course, "42") == [1, 1]


def test_a_repeat_counts_again_when_the_alias_with_its_twin_leaves(course):
    course.post_responses(answer(name, "q", answered_at=1000) for name in ("43", "a@x"))
    assert course.put_aliases(students={"42": ["43", "a@x"]})["duplicates"] == 1
    course.delete_alias("43", undo=True)
    assert (marks(course, "42"), marks(course, "43")) == ([1], [1])


@pytest.mark.parametrize("kind", ["student", "question"])
def test_a_change_of_name_is_undone_without_what_came_under_the_new_name(course, kind):
    def post(name, correct):
        course.post_responses([answer("ada", "q", correct) | {f"{kind}_id": name}])

    post("old", True)
    course.put_aliases(**{f"{kind}s": {"new": ["old"]}})
    post("new", False), post("old", True)
    assert course.delete_alias("old", kind, undo=True)["responses"] == 2
    if kind == "student":
        assert (marks(course, "old"), marks(course, "new")) == ([1, 1], [0])
    else:
        assert (held(course)["old"], held(course)["new"]) == ((2, 2), (1, 0))


def groups(server, course, *names):
    path = f"/v1/courses/{course.name}/students"
    return [server.http.get(path, params={"student_id": name}).json()["groups"] for name in names]


@pytest.mark.parametrize("roster", ["42,7~~A\n43,7~~B\n", "42,7~~A\n43,7~~C\n", "43,7~~C\n42,7~~D\n"])
def test_each_pupil_leaves_a_merge_with_the_groups_that_were_given_under_their_id(server, course, load, roster):
    load("student_id,groups\n42,7~~A\n43,7~~B\n")
    course.put_aliases(students={"42": ["43"]})
    load(f"student_id,groups\n{roster}")
    course.delete_alias("43", undo=True)
    assert groups(server, course, "42", "43") == [line[3:].split("~~") for line in sorted(roster.split())]
    course.undo_import(course.imports()[0]["id"])
    assert groups(server, course, "42", "43") == [["7", "A"], ["7", "B"]]


def test_a_roster_is_undone_for_a_pupil_who_has_been_merged_since(server, pupils, load):
    load("student_id,groups\n43,wrong\n")
    pupils.put_aliases(students={"42": ["43"]})
    pupils.undo_import(pupils.imports()[0]["id"])
    assert groups(server, pupils, "42") == [["class of 42", "class of 43"]]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("kind", "ids"), [("student", ["42", "43", "44"]), ("question", ["a", "b", "c"])])
def test_an_alias_of_an_alias_is_undone_in_either_order(server, pupils, kind, ids, order):
    pupils.post_responses(answer("42", name, skills=[f"skill of {name}"]) for name in "abc")
    before = everything(server, pupils)
    for main, alias in (ids[:2], ids[1:]):
        pupils.put_aliases(**{f"{kind}s": {main: [alias]}})
    for alias in ids[1:][::order]:
        pupils.delete_alias(alias, kind, undo=True)
    assert everything(server, pupils) == before
