"""What a file says besides responses: questions' skills and paths, skills' titles, students' groups, and aliases."""

from functools import lru_cache, partial

import polars as pl

from knowtrace.errors import InvalidError, shown
from knowtrace.fields import MOST_ID_BYTES, MOST_PATH_NODES, MOST_TAGS, checked_id
from knowtrace.files.cells import id_faults, is_missing, list_of, outcome_of
from knowtrace.files.problems import Kind, Problems
from knowtrace.files.recognition import Reading
from knowtrace.inputs import Mention, ReadOptions, too_many_skills

type Check = tuple[Kind, pl.Expr, str, str | None]
_LISTS = {"skills": MOST_TAGS, "skill": MOST_TAGS, "path": MOST_PATH_NODES, "groups": MOST_TAGS, "aliases": MOST_TAGS}
_SUBJECTS = {"responses": "question_id", "questions": "question_id", "skills": "skill_id", "students": "student_id"}


def id_checks(reading: Reading, name: str, *, optional: bool = False) -> list[Check]:
    exact = reading.layout.exact or reading.table.format in ("jsonl", "parquet")
    needed = ~is_missing(pl.col(name)) if optional else pl.lit(True)
    return [
        ("rejected", needed & fault, f"{name}: {cause}", name) for fault, cause in id_faults(pl.col(name), exact=exact)
    ]


def _split(text: str, separator: str, most: int, numbered: bool) -> tuple[str, ...] | None:
    """None if it is no valid list."""
    names = tuple(list_of(text, separator, numbered=numbered))
    try:
        return tuple(map(checked_id, names)) if len(names) <= most else None
    except ValueError:
        return None


class Catalogue:
    def __init__(self, reading: Reading, options: ReadOptions, problems: Problems) -> None:
        self.questions: dict[str, Mention] = {}
        self.with_differing_skills: set[str] = set()
        self.titles: dict[str, str] = {}
        self.groups: dict[str, tuple[str, ...]] = {}
        self.aliases: dict[str, tuple[str, ...]] = {}
        self.rows = 0
        self._reading, self._options, self._problems = reading, options, problems
        # A million steps share a few thousand lists, and so their memory.
        self._lists = {
            name: lru_cache(100_000)(
                partial(
                    _split,
                    separator=" > " if name == "path" else options.list_separator,
                    most=most,
                    numbered=name == "skills",
                )
            )
            for name, most in _LISTS.items()
        }
        self._mention = lru_cache(100_000)(self._new_mention)
        cause = "it is not a JSON object" if reading.table.format == "jsonl" else "it has more cells than the header"
        self.too_long: Check = ("rejected", pl.col("too_long"), cause, None)

    def read(self) -> None:
        """A file that holds no responses."""
        subject, flags = _SUBJECTS[self._reading.layout.holds], ("retired", "skills_stated", "has_skill")
        checks = [self.too_long, *id_checks(self._reading, subject)]
        for name in flags:
            unclear = ~is_missing(pl.col(name)) & ~outcome_of(pl.col(name)).is_in([0.0, 1.0]).fill_null(False)
            checks.append(("rejected", unclear, "it must be 1 or 0, or true or false", name))
        for block in self._reading.blocks():
            block = self._problems.sift(block, checks)
            if self._reading.wide:
                block = block.with_columns(
                    skill=pl.when(outcome_of(pl.col("has_skill")) == 1).then("skill").otherwise(pl.lit(""))
                )
            self.rows += self.take(block)["line"].n_unique()
        if not self.rows and (self._problems.count("rejected") or not self._reading.layout.exact):
            bad = self._problems.count("rejected")
            raise InvalidError(
                f"No row is good: {self._problems.first('rejected')}." if bad else "The file has no rows."
            )

    def take(self, block: pl.DataFrame) -> pl.DataFrame:
        """Note what the rows say, and return those whose lists are good."""
        holds, places = self._reading.layout.holds, self._reading.places
        if self._options.question_prefix:
            block = block.with_columns(question_id=pl.lit(self._options.question_prefix) + pl.col("question_id"))
        if "path" not in places and places.keys() & {"unit", "section"}:
            block = block.with_columns(path=pl.concat_str("unit", "section", separator=" > "))
        too_long = id_faults(pl.col("question_id"), exact=True)[2:]  # as a prefix can make it
        checks: list[Check] = [("rejected", fault, cause, "question_id") for fault, cause in too_long]
        checks += id_checks(self._reading, "skill_title", optional=True)[1:3] if "skill_title" in places else []
        for name, split in self._lists.items():
            if bad := [text for text in block[name].unique().to_list() if split(text) is None]:
                cause = f"{name} can list {_LISTS[name]} ids at most, each of 1 to {MOST_ID_BYTES:,} bytes"
                checks.append(("rejected", pl.col(name).is_in(bad), cause, name))
        block = self._problems.sift(block, checks)

        if holds in ("responses", "questions"):
            self._take_questions(block)
        if "skill_title" in places:
            titled = block.filter(
                pl.col("skill_title") != "" if self._reading.layout.exact else ~is_missing(pl.col("skill_title"))
            )
            named = titled.select("skill_id" if holds == "skills" else "skills", "skill_title").unique(
                maintain_order=True
            )
            self.titles |= {
                skill: title
                for skill, title in named.rows()
                if holds == "skills" or self._lists["skills"](skill) == (skill,)
            }
        for name, found in (("groups", self.groups), ("aliases", self.aliases)):
            for subject, text in block.select(_SUBJECTS[holds], name).rows() if name in places else ():
                found[subject] = tuple(dict.fromkeys((*found.get(subject, ()), *(self._lists[name](text) or ()))))
                if len(found[subject]) > MOST_TAGS:
                    raise InvalidError(f"The rows of {shown(subject)} give it more than {MOST_TAGS} {name}.")
        return block

    def _take_questions(self, block: pl.DataFrame) -> None:
        flags = {name: outcome_of(pl.col(name)) == 1 for name in ("skills_stated", "retired")}
        said = block.select("question_id", "skills", "skill", "path", "skills_stated", "retired").unique(
            maintain_order=True
        )
        for row in said.with_columns(**flags).iter_rows():
            new = self._mention(*row[1:])
            old = self.questions.setdefault(row[0], new)
            if old is not new:
                if set(old.skills or ()) != set(new.skills or ()) and self._reading.layout.holds == "responses":
                    self.with_differing_skills.add(row[0])
                skills = new.skills if old.skills is None else tuple(dict.fromkeys((*old.skills, *(new.skills or ()))))
                if len(skills or ()) > MOST_TAGS:
                    raise too_many_skills(row[0])
                self.questions[row[0]] = new._replace(skills=skills, path=old.path or new.path)

    def _new_mention(self, skills: str, skill: str, path: str, stated: bool | None, retired: bool | None) -> Mention:
        places, catalogue = self._reading.places, self._reading.layout.holds == "questions"
        single = (skill,) if self._reading.wide and skill else self._lists["skill"](skill)
        names = (*(self._lists["skills"](skills) or ()), *(single or ()))
        return Mention(
            names if names or self._reading.wide or places.keys() & {"skills", "skill"} else None,
            self._lists["path"](path) if path or places.keys() & {"path", "unit"} else None,
            retired,
            stated=catalogue and stated is not False,
        )
