"""Files as people really save them: each gives the clean file's responses, or a message that names the cause."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import UTC, datetime

import polars as pl
import pytest

from knowtrace.errors import InvalidError
from knowtrace.files import responses, tables
from knowtrace.files.contents import read_file, read_log
from knowtrace.inputs import ReadOptions
from knowtrace_models import compare, recipe
from tests.courses import SMALL
from tests.deployment import Deployment
from tests.files import MOODLE, STEPS, parquet, saved, workbook

CLEAN = "student_id,question_id,correct,skills\nJosé,007,1,a~~b\nben,7,0,b\nJosé,7,0,b\n"
ROWS = [line.split(",") for line in CLEAN.splitlines()]
EXPECTED = [("José", "007", 1), ("José", "7", 0), ("ben", "7", 0)]
MARCH_4 = datetime(2021, 3, 4, 13, 30, tzinfo=UTC).timestamp()


class Read:
    def __init__(self, contents):
        self.layout, self.said, self.problems = contents.reading.layout.name, contents.catalogue, contents.problems
        self.skills = {name: sorted(each.skills or ()) for name, each in self.said.questions.items()}
        if file := contents.responses:
            self.rows = pl.concat(file.windows())
            marks = self.rows.select("student", "question", pl.coalesce("score", "verdict")).rows()
            self.marks = [(file.students[student], file.questions[question], mark) for student, question, mark in marks]
            self.times = self.rows["answered_at"].to_list()

    def lines(self, kind="rejected"):
        return {each["line"]: each["cause"] for each in self.problems.listed(kind)}


@pytest.fixture
def read(tmp_path):
    def read(content, name="file.csv", columns=None, **options):
        how = ReadOptions(filename=name, columns=columns and json.dumps(columns), **options)
        with saved(tmp_path, content, name).open("rb") as file, read_file(file, how) as contents:
            return Read(contents)

    return read


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.csv", text)
    return content.getvalue()


def timed(*times, column="answered_at"):
    return f"student;question;correct;{column}\n" + "".join(f"ada;q;1;{each}\n" for each in times)


TEXTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "bare CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.strip(),
    "title and blank rows": "Results, term 1\n,,,\n\n" + CLEAN.replace("\nben", "\n,,,\n\n \nben") + "\n\n",
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "all quoted": "".join(",".join(f'"{cell}"' for cell in row) + "\r\n" for row in ROWS),
    "two files joined": CLEAN.replace("ben", CLEAN.splitlines()[0] + "\nben"),
    "headers in another case": CLEAN.replace("student_id,question_id,correct", "User ID, ItemId ,IS_CORRECT"),
    "other headers": CLEAN.replace("student_id,question_id,correct", "student,problem_id,IsCorrect"),
    "words": CLEAN.replace(",1,", ",TRUE,").replace("ben,7,0", "ben,7,no").replace(",0,", ",incorrect,"),
    "more words": CLEAN.replace(",1,", ",correct,").replace(",0,", ",False,"),
    "index": ",correct,skills,question_id,student_id\n0,1.0,a~~b,007,José\n1,0.0,b,7,ben\n2,0.0,b,7,José\n",
    "lists from Python": CLEAN.replace("a~~b", "\"['a', 'b']\""),
    "a note of two lines": CLEAN.replace("skills", "skills,note").replace("a~~b", 'a~~b,"two\nlines"'),
}
BINARIES = {
    "a.csv.gz": gzip.compress(CLEAN.encode()),
    "a.csv.bz2": bz2.compress(CLEAN.encode()),
    "a.TSV.xz": lzma.compress(CLEAN.replace(",", "\t").encode()),
    "a.zip": zipped(a=CLEAN),
    "a.xlsx": workbook(
        empty=[], marks=[["Term 1"], [], ROWS[0], ["José", "007", 1, "a~~b"], ["ben", 7, False, "b"], ROWS[3]]
    ),
    "a.parquet": parquet(
        pl.DataFrame(
            {"user": ["José", "ben", "José"], "item": ["007", "7", "7"], "correct": [True, False, False]}
        ).with_columns(skills=pl.Series([["a", "b"], ["b"], None]))
    ),
    "a.jsonl": '{"user": "José", "item": "007", "correct": true, "skills": ["a", "b"]}\n\n'
    '{"item": 7, "user": "ben", "correct": 0, "skills": ["b"]}\n{"user": "Jos\\u00e9", "item": 7, "score": 0.0}',
}


@pytest.mark.parametrize("name", [*TEXTS, *BINARIES])
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, name):
    found = read(TEXTS[name]) if name in TEXTS else read(BINARIES[name], name)
    assert (found.marks, found.skills, found.lines()) == (EXPECTED, {"007": ["a", "b"], "7": ["b"]}, {})


@pytest.mark.parametrize("name", TEXTS)
def test_it_does_not_matter_where_blocks_and_windows_end(read, monkeypatch, name):
    whole = tables._Text.blocks
    monkeypatch.setattr(tables._Text, "blocks", lambda self, size=7: whole(self, size))
    monkeypatch.setattr(responses, "_WINDOW_ROWS", 1)
    found = read(TEXTS[name] + "\nstray")
    assert (found.marks, list(found.lines("skipped"))) == (EXPECTED, [len((TEXTS[name] + "\nstray").splitlines())])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_with_its_option_and_named_without(read, encoding):
    assert read(CLEAN.encode(encoding), encoding=encoding).marks == EXPECTED
    with pytest.raises(InvalidError, match=f"Line {2 if encoding == 'cp1252' else 1} is not utf-8.*option encoding"):
        read(CLEAN.encode(encoding))


def test_partial_credit_is_kept(read):
    assert [mark for *_, mark in read("user;item;score\na;q;0,5\na;q;0.8\na;q;25%\n").marks] == [0.5, 0.8, 0.25]
    assert [mark for *_, mark in read("user,item,score,max score\na,q,3,4\na,q,1,1\n").marks] == [0.75, 1]
    assert [mark for *_, mark in read("user,item,correct\na,q,8\na,q,1\n", max_score=10).marks] == [0.8, 0.1]


def test_a_duration_can_have_separators_of_thousands_or_colons(read):
    found = read(
        "user;item;correct;duration\n"
        + "".join(f"a;q;1;{d}\n" for d in ("1,250.5", "1.250,5", "1 250,5", "20:50.5", "1,250"))
    )
    assert (found.rows["duration_s"].to_list(), list(found.lines())) == ([1250.5] * 4, [6])


def test_columns_can_be_named_or_left_out(read):
    mapped = read(
        "Kid,Task,OK?,score\na,q,y,17\n",
        columns={"student_id": "kid", "question_id": "Task", "correct": "OK?", "score": ""},
    )
    assert mapped.marks == [("a", "q", 1)]


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        ("\n\n", "a.csv", "is empty"),
        ("student,question,correct\n", "a.csv", "holds no responses"),
        ("kid,task,mark\na,b,1\n", "a.csv", "columns are 'kid', 'task', 'mark'.*--column student_id="),
        ("student,A,B,C\nada,1,0,4\nben,0,1,3\n", "a.csv", "column 'C' holds '4'.*max_score"),
        ("student,task,ok,hinted\nada,x,1,0\nada,y,0,1\n", "a.csv", "column 'task' holds"),
        ("a,q,1\nb,q,0\n", "a.csv", "needs a header"),
        ("1,0,1\n0,0,1\n", "a.csv", "needs a header"),
        (CLEAN.replace("skills", "Correct"), "a.csv", "Two columns are named"),
        (CLEAN.replace("ben", '"ben'), "a.csv", "starts on line 3 has a stray or unclosed quote"),
        ("user,item,score\n" + "".join(f"a,q,{n % 3}\n" for n in range(30)), "a.csv", "line 4 has '2'.*max_score"),
        (CLEAN + "x" * 3_000_000, "a.csv", "Line 5 is longer than 1,000,000"),
        (CLEAN, "a.csv.gz", "damaged, or is not what its name says"),
        (gzip.compress(CLEAN.encode())[:-9], "a.csv.gz", "damaged"),
        (CLEAN, "a.xlsx", "damaged"),
        (CLEAN, "a.parquet", "damaged"),
        (BINARIES["a.xlsx"], "a.csv", "right ending"),
        (zipped(a=CLEAN, b=CLEAN), "a.zip", "exactly one file"),
        (workbook(one=ROWS, two=ROWS), "a.xlsx", r"option sheet: \['one', 'two'\]"),
        ('[\n{"user": "a"}]', "a.json", "one whole object on each line"),
        (timed("03/04/2021", "05/06/2021"), "a.csv", "line 2, answered_at is '03/04/2021'.*date_order"),
        (timed("13/04/2021", "04/13/2021"), "a.csv", "Line 2 has the day before the month, and line 3"),
        (timed("18:00.0", column="Timestamp"), "a.csv", "column Timestamp is '18:00.0'.*ignore_times"),
        (timed("1.61E+09"), "a.csv", "rounded by a spreadsheet"),
        (timed("44259.5625"), "a.csv", "count of days"),
        (timed("12.5", column="time"), "a.csv", "too small for epoch seconds"),
        (
            STEPS.replace("\t92\t0", "\t\t").replace("\t.\t1", "\t\t"),
            "test.txt",
            "holds no responses.*batch prediction",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_read_is_named(read, content, name, words):
    with pytest.raises(InvalidError, match=words):
        read(content, name)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.parquet"])
def test_the_limit_holds_after_decompression(read, monkeypatch, name):
    monkeypatch.setattr(tables, "MOST_FILE_BYTES", 100_000)
    text = CLEAN + "ada,q,1,\n" * 50_000
    packed = {
        "a.csv.gz": gzip.compress(text.encode()),
        "a.zip": zipped(a=text),
        "a.parquet": parquet(pl.read_csv(text.encode())),
    }
    assert len(packed[name]) < 100_000
    with pytest.raises(InvalidError, match="more than 8 GB"):
        read(packed[name], name)


def test_bad_rows_are_listed_by_line_and_the_good_ones_kept(read):
    bad = {
        ",q,1": "student_id: an id cannot be empty",
        "NA,q,1": "missing id",
        "1.23457E+11,q,1": "rounded",
        "a,q\0,1": "NUL",
        f"a,{'é' * 1001},1": "2,000 bytes",
        "a,q,maybe": "an outcome must be",
        "a,q,1,yesterday": "not a time",
        "a,q,1,2999-01-01": "a day ahead",
        "a,q,1,,1.5": "hint_count must be a whole number",
        "Okri, Ben,q,1,,0": "more cells than the header",
    }
    found = read("title\nuser,item,correct,timestamp,hints\n" + "a,q,1\n" * 20 + "a,q,\n" + "\n".join(bad))
    assert (len(found.marks), found.lines("skipped"), list(found.lines())) == (
        20,
        {23: "it has no outcome"},
        list(range(24, 34)),
    )
    assert all(words in cause for words, cause in zip(bad.values(), found.lines().values(), strict=True))
    assert read(BINARIES["a.jsonl"] + "\n{broken", "a.jsonl").lines() == {5: "it is not a JSON object"}


@pytest.mark.parametrize(
    "spelling",
    [
        "2021-03-04T13:30:00Z",
        "2021-03-04T14:30:00.000+01:00",
        "2021-03-04 13:30:00.0",
        "2021-03-04 13:30",
        "2021-03-04 13:30:00 UTC",
        "2021-03-04 08:30:00 -0500",
        "2021/3/4 1:30 PM",
        "20210304T133000Z",
        "20210304133000",
        "4 March 2021  1:30 PM",
        "Thursday, 4 March 2021, 1:30 PM",
        "Thu, 04 Mar 2021 13:30:00 GMT",
        "March 4th, 2021 at 1:30pm",
        "04-Mar-21 13:30",
        "1614864600",
        "1614864600.0",
        "1614864600000",
        "1614864600000000000",
    ],
)
def test_a_time_is_understood_however_it_is_spelled(read, spelling):
    assert read(timed(spelling, "")).times == [MARCH_4, None]


def test_the_order_of_day_and_month_is_settled_by_any_row_or_by_the_option(read):
    assert read(timed("04/03/2021 13:30", "25/03/2021")).times[0] == MARCH_4
    assert read(timed("3/4/21 1:30 PM", "3/25/21")).times[0] == MARCH_4
    assert read(timed("04.03.2021 13:30:00"), date_order="day_first").times == [MARCH_4]
    assert read(timed("18:00.0"), ignore_times=True).times == [None]


def test_times_in_a_zone_in_two_columns_and_in_a_workbook(read):
    assert read(timed("2021-03-04 14:30", "2021-03-04T13:30Z"), timezone="Europe/Berlin").times == [MARCH_4] * 2
    assert read("user,item,correct,Date,Time\na,q,1,2021-03-04,13:30\n").times == [MARCH_4]
    moment = datetime.fromtimestamp(MARCH_4, UTC).replace(tzinfo=None)
    assert read(workbook(a=[["user", "item", "correct", "date"], ["a", "q", 1, moment]]), "a.xlsx").times == [MARCH_4]
    typed = pl.DataFrame({"user": [7.0], "item": [1], "correct": [1], "timestamp": [moment]})
    assert (read(parquet(typed), "a.parquet").times, read(parquet(typed), "a.parquet").marks) == (
        [MARCH_4],
        [("7", "1", 1)],
    )


def test_rows_that_give_a_question_different_skills_give_it_their_union(read):
    found = read("user,item,correct,skills\na,q,1,x\nb,q,0,y\nb,r,0,y\n")
    assert (found.skills, found.said.with_differing_skills) == ({"q": ["x", "y"], "r": ["y"]}, {"q"})


def test_an_answer_that_is_repeated_for_each_skill_is_one_and_a_repeated_attempt_is_two(read):
    found = read("user,item,correct,timestamp,skill\na,q,1,100,x\na,q,1,100,y\na,r,0,100,x\na,r,0,100,x\n")
    assert (found.marks, found.skills["q"]) == ([("a", "q", 1), ("a", "r", 0), ("a", "r", 0)], ["x", "y"])


def test_neighbouring_rows_without_times_that_differ_in_skill_are_one_response(read):
    assert len(read("user,item,correct,skill\na,q,1,x\na,q,1,y\na,q,1,x\na,q,1,y\na,r,1,x\na,q,1,z\n").marks) == 4


def test_points_at_the_maximum_are_full_credit(read):
    assert [mark for *_, mark in read("user,item,score\na,q,49\na,q,4.9\n", max_score=49).marks] == [1, 0.1]


@pytest.mark.parametrize("columns", [None, {"skills": "note"}, {"question_id": "sequence_id", "path": "note"}])
def test_a_log_id_gives_the_order_whatever_is_mapped(read, columns):
    found = read("user_id,log_id,sequence_id,correct,note\na,300,q,1,x\na,20,q,0,x\n", columns=columns)
    assert found.rows["response_id"].to_list() == ["20", "300"]


def test_a_dash_in_a_translated_moodle_report(read):
    report = "Mail;Status;Bewertung/2,00;F 1 /1,00;F 2 /1,00\na@x;Beendet;1,00;1,00;-\nb@x;In Bearbeitung;-;1,00;-\n"
    assert read(report, columns={"student_id": "Mail"}).marks == [
        ("a@x", "F 1", 1),
        ("a@x", "F 2", 0),
        ("b@x", "F 1", 1),
    ]


def test_a_q_matrix_from_r(read):
    assert read('"","a","b"\n"Item1",1,0\n"Item2",1,1\n').skills == {"Item1": ["a"], "Item2": ["a", "b"]}


def test_assistments(read):
    found = read(
        ",order_id,user_id,problem_id,correct,attempt_count,ms_first_response,skill_id,skill_name,hint_count\n"
        "0,10,a,x,1,1,1500,1.0,Area,0\n1,9,a,y,0,3,-7,1_13,Area,2\n2,10,a,x,1,1,1500,2.0,Angles,0\n"
    )
    assert (found.layout, found.marks) == ("ASSISTments", [("a", "y", 0), ("a", "x", 1)])
    assert (found.skills, found.said.titles) == ({"x": ["1", "2"], "y": ["1", "13"]}, {"1": "Area", "2": "Angles"})
    assert found.rows.select("response_id", *responses.DETAILS).rows() == [("9", None, 2, 2), ("10", 1.5, 0, 0)]


@pytest.mark.parametrize(
    "content",
    [
        STEPS,
        STEPS.replace("Correct First", "First").replace("\t92\t0", "\t92\thint").replace("\t.\t1", "\t.\tcorrect"),
        STEPS.replace('"x" = 2', '"""x"" = 2"').replace("Unit 1, Section 1-1", '"Unit 1, Section 1-1"'),
    ],
    ids=["KDD Cup", "DataShop", "saved by a spreadsheet"],
)
def test_a_student_step_file(read, content):
    found, first, second = read(content), *(f'Unit 1, Section 1-1 | {problem} | "x" = 2' for problem in ("P1", "P2"))
    assert (found.layout, found.marks) == ("student-step", [("ada", first, 0), ("ada", second, 1)])
    assert found.skills == {first: ["[rule: a; {b, c}]", "divide"], second: []}
    assert found.said.questions[first].path == ("Unit 1", "Section 1-1", "P1")
    assert found.rows.select("response_id", *responses.DETAILS).rows() == [(None, 92, 1, 2), (None, None, 0, 0)]
    assert read(content, columns={"skills": "KC(Other)"}).skills[first] == ["z"]


def test_a_moodle_grades_report(read):
    found = read(MOODLE)
    assert found.marks == [
        ("42", "Q. 1", 1),
        ("42", "Q. 2", 0.5),
        ("42", "Q. 1", 0),
        ("42", "Q. 2", 1),
        ("ben@example.org", "Q. 1", 1),
    ]
    assert (found.layout, found.lines(), found.times[2] - found.times[0]) == ("Moodle grades", {}, 71_820)
    assert read(MOODLE.replace(",", ";").replace(".00", ",00").replace(".50", ",50")).marks == found.marks


@pytest.mark.parametrize(
    "content",
    [
        "student,A,B\nada,1,\nben,0,0.5\n",
        "A\tB\nada\t1\tNA\nben\t0\t0.5\n",
        "student,A,B,Total (2),Passed\nada,1,,1,yes\nben,0,0.5,0.5,no\nAverage score,0.5,0.5,0.7,\n",
        "student,A,B,Remarks\nada,1,,late\nben,0,0.5,\nAverage,0.5,0.5,\n",
        "Quiz 1\n\nID;Name;Class;A;B;Total;gender\nada;Ada L;7b;1;NA;1;1\nben;Ben O;7b;0;0,5;0,5;0\n",
        '"","A","B"\n"ada",1,NA\n"ben",0,0.5\n',
    ],
)
def test_a_matrix_has_a_response_for_each_filled_cell(read, content):
    assert read(content).marks == [("ada", "A", 1), ("ben", "A", 0), ("ben", "B", 0.5)]


def test_a_matrix_without_ids_has_students_of_its_own(read):
    plain, indexed, other = (
        read(each).marks for each in ("A,B\n1,0\n0,1\n", ",A,B\r\n0,1,0\r\n1,0,1", "A,B\n1,1\n0,1\n")
    )
    assert plain == indexed
    assert len({student for student, *_ in plain + other}) == 4


@pytest.mark.parametrize(
    "content",
    [
        'question_id,subject_id\n1,"[0, 5]"\n2,[5]\n',
        "question_id,tags\n1,0;5\n2,5\n2,-1\n",
        "item,skill\n1,0\n1,5\n2,5\n",
        "Item;0;5;9\n1;1;1;0\n2;0;1;\n",
    ],
    ids=["Eedi", "EdNet", "a row for each skill", "Q-matrix"],
)
def test_a_catalogue(read, content):
    assert read(content).skills == {"1": ["0", "5"], "2": ["5"]}


def test_lists_of_skills_and_of_students(read):
    assert read("subject_id,name\n0,Maths\n").said.titles == {"0": "Maths"}
    roster = read("student_id,class,alias\n42,7b,ada@example.org\n42,chess,\n").said
    assert (roster.groups, roster.aliases) == ({"42": ("7b", "chess")}, {"42": ("ada@example.org",)})


def test_the_command_evaluates_a_file_without_a_server(tmp_path):
    rows = SMALL.log[["student", "question", "correct"]].tolist()
    path = saved(tmp_path, "kid,question,correct\n" + "".join(f"{s:03},{q},{c}\n" for s, q, c in rows))
    deployment = Deployment(tmp_path, None)
    printed = deployment.run("evaluate", path, "-m", "irt:kind=2pl", "--column", "student_id=kid", "--json").stdout
    log, catalogue = read_log(path, columns={"student_id": "kid"})
    assert log[["student", "correct"]].tolist() == SMALL.log[["student", "correct"]].tolist()
    (expected,) = compare([recipe("irt", {"kind": "2pl"})], log, catalogue)
    assert json.loads(printed) == [
        {"model": "irt", "params": {"kind": "2pl"}, "validation": pytest.approx(expected.scores)}
    ]
    assert not deployment.data_dir.exists()
