"""Optimal scaling: a unit, a section, a problem or a question is replaced by one number, its toughness.

    toughness = (wrong responses + PRIOR * toughness of the parent) / (responses + PRIOR)

That is the share of first attempts that fail, shrunk toward the level above, so that a step which few have met takes
after its problem. The top level's parent is the course. A question's parent is its deepest path node or, if it has
skills, their toughness (the rarer count more) moved by half of that node's distance from the course's.
Scores are rounded to two decimals, so that like steps share a value.
"""

from dataclasses import dataclass

import numpy as np

from knowtrace_models.arrays import Floats, Ints, kernel, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import Log
from knowtrace_models.storage import storable

PRIOR = 6.0


@storable("optimal_scaling")
@dataclass(frozen=True)
class Scaling:
    """Each table has a row of wrong responses and all responses per number."""

    questions: Floats
    skills: Floats
    nodes: Floats
    overall: float
    levels: int

    @classmethod
    def of(cls, log: Log, catalogue: Catalogue, overall: float, levels: int) -> Scaling:
        questions = np.column_stack([sums(log["question"], weights, 0) for weights in (1 - log["correct"], None)])
        tables = []
        for tags in (catalogue.skills, catalogue.path):
            owners, numbers = tags.pairs(np.arange(len(questions)))
            tables.append(np.column_stack([sums(numbers, column[owners], 0) for column in questions.T]))
        return cls(questions, tables[0], tables[1], overall, levels)

    def without(self, part: Scaling) -> Scaling:
        pairs = ((self.questions, part.questions), (self.skills, part.skills), (self.nodes, part.nodes))
        questions, skills, nodes = (
            whole - np.pad(some, ((0, len(whole) - len(some)), (0, 0))) for whole, some in pairs
        )
        return Scaling(questions, skills, nodes, self.overall, self.levels)

    def toughness(self, questions: Ints, catalogue: Catalogue) -> Floats:
        """A column for each level of the path, one for the skills, and last the question's own."""
        skills, path = catalogue.skills, catalogue.path
        tags = (skills.start, skills.count, skills.numbers, path.start, path.count, path.numbers)
        return _toughness(questions, *tags, self.questions, self.skills, self.nodes, self.overall, self.levels)

    def codes(self, questions: Ints, catalogue: Catalogue) -> Floats:
        """The same columns without scaling: each category's arbitrary number, or -1."""
        codes = np.full((len(questions), self.levels + 2), -1.0)
        owners, nodes = catalogue.path.pairs(questions)
        level = np.arange(len(owners)) - np.searchsorted(owners, owners)
        codes[owners[level < self.levels], level[level < self.levels]] = nodes[level < self.levels]
        np.maximum.at(codes[:, -2], *catalogue.skills.pairs(questions))
        codes[:, -1] = questions
        return codes


@kernel
def _shrunk(table: Floats, number: int, parent: float) -> float:
    if not 0 <= number < len(table):
        return parent
    return float((table[number, 0] + PRIOR * parent) / (table[number, 1] + PRIOR))


@kernel
def _toughness(
    asked: Ints,
    skill_start: Ints,
    skill_count: Ints,
    skill_numbers: Ints,
    path_start: Ints,
    path_count: Ints,
    path_numbers: Ints,
    questions: Floats,
    skills: Floats,
    nodes: Floats,
    overall: float,
    levels: int,
) -> Floats:
    scores = np.empty((len(asked), levels + 2))
    for row, question in enumerate(asked):
        depth = path_count[question] if 0 <= question < len(path_count) else 0
        by_path = overall
        for level in range(levels):
            if level < depth:
                by_path = _shrunk(nodes, path_numbers[path_start[question] + level], by_path)
            scores[row, level] = by_path
        total = weights = 0.0
        for place in range(skill_count[question] if 0 <= question < len(skill_count) else 0):
            skill = skill_numbers[skill_start[question] + place]
            if skill < len(skills) and skills[skill, 1]:
                weight = 1 / np.sqrt(skills[skill, 1] + 10 * PRIOR)
                total, weights = total + weight * _shrunk(skills, skill, overall), weights + weight
        by_skills = total / weights if weights else overall
        parent = min(max(by_skills + (0.5 if weights else 1.0) * (by_path - overall), 0.01), 0.99)
        scores[row, levels], scores[row, levels + 1] = by_skills, _shrunk(questions, question, parent)
    return np.rint(100 * scores) / 100
