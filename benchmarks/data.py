"""Real public data, which is not shipped. KNOWTRACE_BENCH_DATA names its folder; docs/papers.md gives the layout."""

import csv
import json
import os
import sys
from collections import defaultdict
from itertools import count
from pathlib import Path

from knowtrace_models import Catalogue, make_catalogue, make_log
from knowtrace_models.log import Log


def available() -> bool:
    return bool(os.environ.get("KNOWTRACE_BENCH_DATA"))


def folder() -> Path:
    if not available():
        print("Skipped: set KNOWTRACE_BENCH_DATA to the folder that docs/papers.md describes.")
        sys.exit()
    return Path(os.environ["KNOWTRACE_BENCH_DATA"])


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def eedi() -> tuple[Log, Log, Catalogue]:
    """The training responses, the test responses, and the questions' subjects."""
    train, test = (
        make_log(*([int(row[name]) for row in rows] for name in ("user_id", "question_id", "is_correct")))
        for rows in (_rows(folder() / "eedi" / f"{part}_data.csv") for part in ("train", "test"))
    )
    numbers = defaultdict[int, int](count().__next__)
    subjects = {
        int(row["question_id"]): json.loads(row["subject_id"]) for row in _rows(folder() / "eedi/question_meta.csv")
    }
    return train, test, make_catalogue([[numbers[each] for each in subjects[q]] for q in range(len(subjects))])


def tutoring_log(name: str) -> tuple[Log, Log, Catalogue]:
    """The training students' responses, the test students', and the questions' skills."""
    students, questions, skills = (defaultdict[str, int](count().__next__) for _ in range(3))
    skills_of: dict[int, list[int]] = {}
    logs = []
    for part in ("train", "test"):
        rows = _rows(folder() / "logs" / name / f"{part}.csv")
        for row in rows:
            if (question := questions[row["question_id"]]) not in skills_of:
                skills_of[question] = [skills[skill] for skill in row["skills"].split("~~") if skill]
        logs.append(
            make_log(
                [students[row["student_id"]] for row in rows],
                [questions[row["question_id"]] for row in rows],
                [int(row["correct"]) for row in rows],
                time=[float(row.get("timestamp", "nan")) for row in rows],
            )
        )
    return logs[0], logs[1], make_catalogue(list(skills_of.values()))
