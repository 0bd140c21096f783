"""`knn`: the mean outcome among the k nearest neighbours.

By student, the neighbours are the stored students who answered the question. By question, they are the questions that
the student answered. The squared distance between two rows, or columns, is their mean squared difference over the cells
that both have, which ranks as scikit-learn's `nan_euclidean` does. Neighbours that tie for the last place share it.
A cell is the mean of a student's attempts at a question. The matrix stays sparse throughout.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from knowtrace_models.arrays import Floats, Ints, Mask, kernel
from knowtrace_models.calibration import example_link, fit_linked
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.history import at_asks, cell_changes, history_size, response_matrix, run_on_history
from knowtrace_models.log import ASKED, Log
from knowtrace_models.protocol import (
    FOR_COMPARISON,
    Cost,
    Fitting,
    Kind,
    Learner,
    Params,
    Predictor,
    Recipe,
    Shape,
    States,
    Tried,
)
from knowtrace_models.storage import storable

MOST_NEIGHBOURS = 10_000_000
"""Of all questions together. Up to 3,162 questions that is every pair; beyond, each keeps its nearest."""
_QUESTIONS_AT_ONCE = 200
_GRAIN = 1e9  # distances are rounded to this, so that rounding errors break no tie


class KnnParams(Params):
    by: Literal["student", "question"] | None = None
    """Whether to look for similar students or similar questions. By student, the version holds students' rows."""
    k: int | None = Field(default=None, ge=1, le=10_000)
    """The number of neighbours."""


@storable("nearest_students")
@dataclass(frozen=True)
class NearestStudents:
    """The matrix by column: the rows, without ids, that have a cell for each question."""

    holds_student_rows: ClassVar[bool] = True
    starts: Ints
    rows: NDArray[np.int32]
    cells: Floats
    row_count: int
    k: int

    def state_size(self, capacity: Ints) -> Ints:
        return history_size(capacity)

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        def answer(log: Log) -> Floats:
            before, after = cell_changes(log)
            return at_asks(
                log, _by_student(log, before, after, self.starts, self.rows, self.cells, self.row_count, self.k)
            )

        return run_on_history(states, steps, answer)


@kernel
def _by_student(
    log: Log,
    before: Floats,
    after: Floats,
    starts: Ints,
    rows: NDArray[np.int32],
    cells: Floats,
    row_count: int,
    k: int,
) -> Floats:
    scores = np.full(len(log), np.nan)
    owner, squares, shared = np.zeros(row_count, np.int64), np.empty(row_count), np.empty(row_count)
    distances, outcomes, nearest = np.empty(row_count), np.empty(row_count), np.empty(k)
    for row, step in enumerate(log):
        if not 0 <= step.question < len(starts) - 1:
            continue
        found = 0
        for cell in range(starts[step.question], starts[step.question + 1]):
            other = rows[cell]
            if step.correct != ASKED:
                if owner[other] != step.student + 1:
                    owner[other], squares[other], shared[other] = step.student + 1, 0.0, 0.0
                squares[other] += (after[row] - cells[cell]) ** 2
                if np.isnan(before[row]):
                    shared[other] += 1
                else:
                    squares[other] -= (before[row] - cells[cell]) ** 2
            elif owner[other] == step.student + 1:
                distances[found], outcomes[found] = np.rint(_GRAIN * squares[other] / shared[other]), cells[cell]
                found += 1
        if found:
            scores[row] = _mean_of_nearest(distances[:found], outcomes[:found], nearest[: min(k, found)])
        elif step.correct == ASKED and starts[step.question + 1] > starts[step.question]:
            scores[row] = cells[
                starts[step.question] : starts[step.question + 1]
            ].mean()  # no one is nearer than another
    return scores


@kernel
def _mean_of_nearest(distances: Floats, outcomes: Floats, nearest: Floats) -> float:
    nearest[:] = np.inf
    for distance in distances:  # keep the smallest, in order
        place = len(nearest) - 1
        if distance < nearest[place]:
            while place and nearest[place - 1] > distance:
                nearest[place] = nearest[place - 1]
                place -= 1
            nearest[place] = distance
    inside, inside_sum, tied, tied_sum = 0, 0.0, 0, 0.0
    for place, distance in enumerate(distances):
        if distance < nearest[-1]:
            inside, inside_sum = inside + 1, inside_sum + outcomes[place]
        elif distance == nearest[-1]:
            tied, tied_sum = tied + 1, tied_sum + outcomes[place]
    return (inside_sum + (len(nearest) - inside) * tied_sum / tied) / len(nearest)


@storable("nearest_questions")
@dataclass(frozen=True)
class NearestQuestions:
    """Each question's neighbours, nearest first. A question is its own neighbour, so earlier attempts at it count."""

    starts: Ints
    neighbours: NDArray[np.int32]
    farther: Mask
    """Whether a neighbour is farther than the one before it, and not tied with it."""
    k: int

    def state_size(self, capacity: Ints) -> Ints:
        return history_size(capacity)

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        lists = (self.starts, self.neighbours, self.farther, self.k)
        return run_on_history(states, steps, lambda log: at_asks(log, _by_question(log, cell_changes(log)[1], *lists)))


@kernel
def _by_question(log: Log, after: Floats, starts: Ints, neighbours: NDArray[np.int32], farther: Mask, k: int) -> Floats:
    scores = np.full(len(log), np.nan)
    owner, cells = np.zeros(len(starts), np.int64), np.empty(len(starts))
    for row, step in enumerate(log):
        if not 0 <= step.question < len(starts) - 1:
            continue
        if step.correct != ASKED:
            owner[step.question], cells[step.question] = step.student + 1, after[row]
            continue
        inside, inside_sum, tied, tied_sum = 0, 0.0, 0, 0.0
        for entry in range(starts[step.question], starts[step.question + 1]):
            if farther[entry] and tied:
                if inside + tied >= k:
                    break
                inside, inside_sum, tied, tied_sum = inside + tied, inside_sum + tied_sum, 0, 0.0
            if owner[neighbours[entry]] == step.student + 1:
                tied, tied_sum = tied + 1, tied_sum + cells[neighbours[entry]]
        count = min(k, inside + tied)
        if count:
            scores[row] = (inside_sum + (count - inside) * tied_sum / max(tied, 1)) / count
    return scores


def fit_neighbours(fitting: Fitting, params: KnnParams) -> NearestStudents | NearestQuestions:
    assert params.k
    matrix = response_matrix(fitting.log)
    if params.by == "student":
        # Shuffled, since students are numbered in the order of their ids.
        columns = matrix[fitting.random.permutation(matrix.shape[0])].tocsc()
        starts, rows = columns.indptr.astype(np.int64), columns.indices.astype(np.int32)
        return NearestStudents(starts, rows, columns.data, int(matrix.shape[0]), params.k)

    columns, count = matrix.T.tocsr(), matrix.shape[1]
    most = max(params.k, MOST_NEIGHBOURS // int(np.count_nonzero(np.diff(columns.indptr))))
    parts = []
    for first in range(0, count, _QUESTIONS_AT_ONCE):
        fitting.progress(first / count)
        starts = columns.indptr[first : first + _QUESTIONS_AT_ONCE + 1]
        parts.append(
            _neighbours(starts, columns.indices, columns.data, matrix.indptr, matrix.indices, matrix.data, count, most)
        )
    lengths, neighbours, farther = map(np.concatenate, zip(*parts, strict=True))
    return NearestQuestions(np.concatenate([[0], np.cumsum(lengths)]), neighbours, farther, params.k)


@kernel
def _neighbours(
    starts: Ints,
    students: Ints,
    cells: Floats,
    row_starts: Ints,
    questions: Ints,
    row_cells: Floats,
    count: int,
    most: int,
) -> tuple[Ints, NDArray[np.int32], Mask]:
    """The neighbours of the columns that `starts` bounds. Only questions that share a student are ever visited."""
    room = (len(starts) - 1) * min(most, count)
    lengths, neighbours, farther = (
        np.zeros(len(starts) - 1, np.int64),
        np.empty(room, np.int32),
        np.empty(room, np.bool_),
    )
    squares, shared, met, filled = np.zeros(count), np.zeros(count), np.empty(count, np.int64), 0
    for column in range(len(starts) - 1):
        found = 0
        for cell in range(starts[column], starts[column + 1]):
            for entry in range(row_starts[students[cell]], row_starts[students[cell] + 1]):
                other = questions[entry]
                if not shared[other]:
                    met[found], found = other, found + 1
                squares[other] += (cells[cell] - row_cells[entry]) ** 2
                shared[other] += 1
        keys = np.empty(found, np.int64)
        for place, other in enumerate(met[:found]):
            keys[place] = np.int64(np.rint(_GRAIN * squares[other] / shared[other])) * count + other
            squares[other] = shared[other] = 0
        keys.sort()
        lengths[column] = min(found, most)
        for place in range(lengths[column]):
            neighbours[filled], farther[filled] = keys[place] % count, keys[place] // count != keys[place - 1] // count
            filled += 1
    return lengths, neighbours[:filled].copy(), farther[:filled].copy()


def fit(fitting: Fitting, params: KnnParams) -> Predictor:
    return fit_linked(fitting, lambda part: fit_neighbours(part, params))


def _candidates(recipe: Recipe, shape: Shape, members: Sequence[Tried]) -> list[Recipe]:
    return recipe.grid(by=["student", "question"], k=[11, 5, 21, 41])


def _cost(params: KnnParams, shape: Shape) -> Cost:
    # Histories and questions' crowds are far from even, and the work goes with their squares.
    by_student = 8e-9 * shape.responses * min(3 * shape.responses / shape.questions, shape.students)
    pairs = shape.responses * min(3 * shape.responses / shape.students, shape.questions)
    by_question = 3e-9 * pairs + 3e-8 * min(pairs, shape.questions**2)
    seconds = {"student": by_student, "question": by_question, None: max(by_student, by_question)}[params.by]
    lists = min(shape.questions**2, max(MOST_NEIGHBOURS, shape.questions * (params.k or 0)))
    kept = 12 * shape.responses * (params.by != "question") + 5 * lists * (params.by != "student")
    return Cost(250 * shape.responses + 3 * kept, seconds + 2e-6 * shape.responses, kept)


_STARTS, _NUMBERS = np.zeros(2, np.int64), np.zeros(0, np.int32)
_EXAMPLES = [
    example_link(NearestStudents(_STARTS, _NUMBERS, np.zeros(0), 1, 1)),
    example_link(NearestQuestions(_STARTS, _NUMBERS, np.zeros(0, np.bool_), 1)),
]
KNN = Kind(
    "knn",
    "The k nearest students, or questions.",
    KnnParams,
    Learner(fit, _cost, _EXAMPLES),
    _candidates,
    unpromising=lambda shape: FOR_COMPARISON,
)
