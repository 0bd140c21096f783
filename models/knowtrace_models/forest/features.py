"""The forest's features. Each describes a question, or what the student did before it.

The hints, the wrong attempts and the duration of an attempt all but give its outcome away, and are not known when a
prediction is asked for. They count here only from the next response on.
"""

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, Mask, kernel
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.forest.scaling import PRIOR, Scaling
from knowtrace_models.log import ASKED, Log

HISTORY_FEATURES = (
    "competency",  # right first attempts / (those + wrong attempts + half the hints)
    "surplus",  # how much more often the student was right than the questions' toughness foretold
    "outlook",  # toughness and surplus together, in logits: trees take many splits to add two things
    "recent_surplus",
    "responses",
    "hints",  # per response
    "wrong_attempts",
    "right_duration",  # the mean log duration of earlier right answers
    "wrong_duration",
    "last_duration",
    "unit_learning_rate",  # the student's share of right answers in the path's first level
    "section_learning_rate",  # and in its second
    "problem_view",  # how often the student has begun the path's last node, or the question if it has no path
    "skill_opportunity",  # earlier responses on the question's skills
    "skill_surplus",
)
_HINT_WEIGHT = 0.5
_RECENT_RATE = 0.15


def feature_names(levels: int) -> list[str]:
    categories = [*(f"path_level_{level + 1}" for level in range(levels)), "skill", "question"]
    return [*categories, *HISTORY_FEATURES]


def features(log: Log, wanted: Mask, scaling: Scaling, catalogue: Catalogue, *, scaled: bool) -> NDArray[np.float32]:
    """A row for each wanted row of the log, with the columns of `feature_names`."""
    questions = log["question"].astype(np.int64)
    categories = scaling.toughness(questions, catalogue) if scaled else scaling.codes(questions, catalogue)
    expected = 1 - (categories[:, -1] if scaled else np.full(len(log), scaling.overall))
    skills, path = catalogue.skills.pairs(questions), catalogue.path.pairs(questions)
    history = _history(log, wanted, expected, 1 - scaling.overall, *skills, *path)
    return np.concatenate([categories[wanted], history], axis=1, dtype=np.float32)


@kernel
def _own(table: Floats, number: int, student: int) -> Floats:
    """The student's row of a table that all students use in turn. Column 0 says whose it is."""
    row: Floats = table[number]
    if row[0] != student + 1:
        row[0], row[1], row[2], row[3] = student + 1, 0.0, 0.0, 0.0
    return row


@kernel
def _history(
    log: Log,
    wanted: Mask,
    expected: Floats,
    overall: float,
    skill_rows: Ints,
    skills: Ints,
    node_rows: Ints,
    nodes: Ints,
) -> Floats:
    result = np.empty((wanted.sum(), len(HISTORY_FEATURES)))
    # After the owner: responses; the surplus on a skill or the right answers on a node; and the latest view.
    by_skill = np.zeros((skills.max() + 1 if len(skills) else 0, 4))
    by_node = np.zeros((nodes.max() + 1 if len(nodes) else 0, 4))
    by_question = np.zeros((log["question"].max() + 2, 4))
    filled = skill_end = node_end = 0
    for row, step in enumerate(log):
        if row == 0 or step.student != log[row - 1].student:
            total = right = surplus = recent = hints = wrongs = last_duration = 0.0
            right_time = right_timed = wrong_time = wrong_timed = 0.0
            last_problem = -1
        skill_start, node_start = skill_end, node_end
        while skill_end < len(skills) and skill_rows[skill_end] == row:
            skill_end += 1
        while node_end < len(nodes) and node_rows[node_end] == row:
            node_end += 1
        problem = nodes[node_end - 1] if node_end > node_start else -1
        visits = asked = _own(by_question, step.question, step.student)
        if problem >= 0:
            visits = _own(by_node, problem, step.student)
        # A view begins on coming from another problem, or on meeting a step that this view has had already.
        view = visits[3] + (problem < 0 or problem != last_problem or asked[3] == visits[3])

        if wanted[row]:
            rate = (right + PRIOR * overall) / (total + PRIOR)
            unit = section = rate
            if node_end > node_start:
                counts = _own(by_node, nodes[node_start], step.student)
                unit = section = (counts[2] + PRIOR * rate) / (counts[1] + PRIOR)
            if node_end > node_start + 1:
                counts = _own(by_node, nodes[node_start + 1], step.student)
                section = (counts[2] + PRIOR * unit) / (counts[1] + PRIOR)
            opportunity = on_skills = 0.0
            for skill in skills[skill_start:skill_end]:
                counts = _own(by_skill, skill, step.student)
                opportunity += np.log1p(counts[1]) / (skill_end - skill_start)
                on_skills += counts[2] / (counts[1] + PRIOR / 2) / (skill_end - skill_start)
            values = (  # in the order of HISTORY_FEATURES
                (right + PRIOR * overall) / (right + wrongs + _HINT_WEIGHT * hints + PRIOR),
                surplus / (total + PRIOR),
                np.log((expected[row] + 0.02) / (1.02 - expected[row])) + 4.5 * surplus / (total + PRIOR),
                recent,
                np.log1p(total),
                hints / (total + 1),
                wrongs / (total + 1),
                right_time / max(right_timed, 1),
                wrong_time / max(wrong_timed, 1),
                last_duration,
                unit,
                section,
                np.log(view),
                opportunity,
                on_skills,
            )
            for column in range(len(values)):
                result[filled, column] = values[column]
            filled += 1
        if step.correct == ASKED:
            continue

        gain = step.correct - expected[row]
        total, right, surplus = total + 1, right + step.correct, surplus + gain
        recent += _RECENT_RATE * (gain - recent)
        hints += 0.0 if np.isnan(step.hints) else step.hints
        wrongs += 1.0 - step.correct if np.isnan(step.wrong_attempts) else step.wrong_attempts
        last_duration = 0.0 if np.isnan(step.duration) else np.log1p(np.float64(step.duration))
        if not np.isnan(step.duration):
            right_time, right_timed = right_time + step.correct * last_duration, right_timed + step.correct
            wrong_time, wrong_timed = wrong_time + (1 - step.correct) * last_duration, wrong_timed + 1 - step.correct
        visits[3] = asked[3] = view
        last_problem = problem
        for node in nodes[node_start : min(node_end, node_start + 2)]:
            counts = _own(by_node, node, step.student)
            counts[1], counts[2] = counts[1] + 1, counts[2] + step.correct
        for skill in skills[skill_start:skill_end]:
            counts = _own(by_skill, skill, step.student)
            counts[1], counts[2] = counts[1] + 1, counts[2] + gain
    return result
