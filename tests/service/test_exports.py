"""Exports, their way back in, and batch prediction."""

import csv
import json
import random

import polars as pl
import pytest

from knowtrace import KnowtraceError
from tests.courses import chances, fill, held
from tests.files import STEPS, parquet, saved, workbook

FORMATS = ("csv", "jsonl", "parquet")
PARTS = ("questions", "skills", "students", "responses")
AWKWARD = [
    "=1+1",
    "+a",
    "-2",
    "@x",
    "'=y",
    "''-",
    "'",
    " padded ",
    "007",
    "7",
    "1.0",
    "NA",
    "-",
    "1.5E+10",
    "[1]",
    "a~~b",
    "a > b",
]
AWKWARD += [
    "José 李",
    "2/300*X = 10",
    'say "hi"',
    '"',
    "a,b;c",
    "two\nlines",
    "cr\rlf\r\n",
    "\ttab",
    "student_id",
    "9" * 25,
    "\\.",
]


def random_course(course, seed):
    dice = random.Random(seed)

    def some(most):
        return dice.sample(AWKWARD, dice.randint(0, most))

    def maybe(value):
        return dice.choice([None, value])

    course.update(pass_score=dice.choice([1, 0.6]))
    questions = (
        {"question_id": name, "skills": maybe(some(3)), "path": some(3), "retired": maybe(True)} for name in some(20)
    )
    course.put_questions(questions)
    course.put_students({"student_id": name, "groups": some(2)} for name in some(10))
    course.post_responses(
        {
            "student_id": dice.choice(AWKWARD),
            "question_id": dice.choice(AWKWARD),
            **dice.choice(
                [{"correct": True}, {"correct": False}, {"score": dice.random()}, {"score": 0.8, "correct": False}]
            ),
            "answered_at": maybe(dice.choice([10**9, dice.uniform(10**9, 1.001e9)])) if seed % 4 else None,
            "response_id": maybe(AWKWARD[number] if number < len(AWKWARD) else str(100 + number)),
            "skills": some(1),
            "duration_s": maybe(dice.expovariate(0.01)),
            "hint_count": maybe(dice.randint(0, 3)),
            "wrong_attempts": maybe(dice.randint(0, 3)),
        }
        for number in range(400)
    )
    course.put_aliases(students={"7": ["007", "seven"]}, questions={"NA": ["=na"]})
    return course


def contents(course):
    rows = {name: [row | {"number": 0} for row in course.responses(name)] for name in AWKWARD}
    return held(course), list(course.questions()), rows, list(course.aliases()), list(course.aliases("question"))


@pytest.mark.parametrize(("seed", "form"), list(enumerate(FORMATS * 3)))
def test_an_export_imports_into_an_empty_course_as_the_same_data_and_predictions(server, course, tmp_path, seed, form):
    random_course(course, seed)
    copy = server.new_course()
    for part in PARTS:
        course.export(part, file := tmp_path / f"{part}.{form}")
        assert copy.import_file(file)["rejected"] == 0
    assert contents(copy) == contents(course)
    pairs = [(student, question) for student in AWKWARD for question in AWKWARD]
    for model in ("irt", "tracer"):
        course.train(model), copy.train(model)
        assert chances(copy, pairs, at=2 * 10**9) == pytest.approx(chances(course, pairs, at=2 * 10**9), abs=1e-6)
    assert copy.import_file(file)["accepted"] == 0


def test_a_score_stays_a_score_that_a_new_pass_score_applies_to(server, course, tmp_path):
    course.post_responses(
        [{"student_id": "a", "question_id": "q", "score": 0.8, "correct": correct} for correct in (None, False)]
    )
    course.export("responses", tmp_path / "a.csv")
    assert [row["score"] for row in csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())] == [
        "0.8"
    ] * 2
    (copy := server.new_course()).import_file(tmp_path / "a.csv")
    assert copy.update(pass_score=0.5)["correct_responses"] == 1


def test_no_cell_of_a_csv_is_a_formula(course, tmp_path):
    random_course(course, 1).train("irt")
    for part in (*PARTS, "parameters"):
        course.export(part, tmp_path / "a.csv")
        with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
            cells = [cell for row in csv.DictReader(file) for name, cell in row.items() if name != "difficulty"]
        assert "'=1+1" in cells
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@\t\r"))]


@pytest.mark.parametrize("form", FORMATS)
def test_parameters_and_an_empty_course_are_exported(course, tmp_path, form):
    read, file = {"csv": pl.read_csv, "jsonl": pl.read_ndjson, "parquet": pl.read_parquet}[form], tmp_path / f"a.{form}"
    course.update()
    for part in PARTS:
        course.export(part, file)
        assert file.read_bytes() == b"" or read(file).is_empty()
    with pytest.raises(KnowtraceError, match="no active model"):
        course.export("parameters", file)
    fill(course).train("irt", {"kind": "2pl"})
    course.export("parameters", file)
    assert read(file)["difficulty"].to_list() == [
        each["parameters"]["difficulty"] for each in course.question_parameters(1)
    ]


def test_a_file_of_pairs_comes_back_with_probabilities(course, tmp_path):
    fill(course).train("irt")
    pairs = [("student-1", "question-2"), ("nobody", "question-3"), ("student-2", "=new")]
    expected = course.predict_many(pairs)["predictions"]
    table = pl.DataFrame(pairs, ["User", "Item"], orient="row").with_columns(note=pl.Series([1, None, 3]))
    answers = table.hstack(pl.DataFrame(expected).select("probability", "basis"))

    def predicted(content, name, **options):
        course.predict_file(saved(tmp_path, content, name), tmp_path / "out", **options)
        return tmp_path / "out"

    assert pl.read_csv(predicted("Title\n" + table.write_csv(separator=";"), "a.csv"), separator=";").equals(answers)
    assert pl.read_parquet(predicted(parquet(table), "a.parquet")).equals(answers)
    assert [
        json.loads(line) for line in predicted(table.write_ndjson(), "a.jsonl").read_text().splitlines()
    ] == answers.to_dicts()
    assert pl.read_csv(predicted(workbook(a=[table.columns, *table.rows()]), "a.xlsx"))["Item"][2] == "'=new"
    early = pl.read_csv(predicted("user,item,at\nstudent-1,question-2,2001-01-01\nstudent-1,question-2,\n", "a.csv"))
    assert early["basis"].to_list() == ["question_bias", "model"]
    for content, words in (("user,item\na,q\n,q\n", "line 3"), ("user,note\na,b\n", "student_id and question_id")):
        with pytest.raises(KnowtraceError, match=words):
            predicted(content, "a.csv")


def test_a_kdd_test_file_works_as_it_is_and_its_new_steps_are_placed(course, tmp_path):
    course.import_file(saved(tmp_path, STEPS))
    course.train("bias")
    before, test = held(course), STEPS.replace("\t92\t0", "\t\t").replace("\t.\t1", "\t\t").replace("P1", "P9")
    course.predict_file(saved(tmp_path, test, "test.txt"), tmp_path / "out")
    rows = [line.rsplit("\t", 2) for line in (tmp_path / "out").read_text().splitlines()]
    assert [row[0] for row in rows] == test.splitlines()
    assert ([row[2] for row in rows], held(course)) == (["basis", "model", "model"], before)
