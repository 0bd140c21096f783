"""The responses by student, and the sums over them at each ability, which take most of a fit's time."""

import numpy as np

from knowtrace_models.arrays import Floats, Ints, kernel
from knowtrace_models.grouping import grouped

ABILITIES = np.linspace(-4.5, 4.5, 37)


class Outcomes:
    """Each response falls in a cell: there is one per question for wrong answers, then one for right answers."""

    def __init__(self, student: Ints, cell: Ints, cells: int) -> None:
        self._of_students, self._of_cells = grouped(student, cell), grouped(cell, student, cells)

    def by_student(self, of_cell: Floats) -> Floats:
        """The sum over each student's responses of their cells' rows."""
        return _totals(*self._of_students, of_cell)

    def by_cell(self, of_student: Floats) -> Floats:
        """The sum over each cell's responses of their students' rows."""
        return _totals(*self._of_cells, of_student)

    def squared_means(self, posterior: Floats, scores: Floats) -> Floats:
        """The sum over each cell's responses of m m^T, where m is the mean of its three scores under the posterior."""
        return _squared_means(*self._of_students, posterior, scores)


@kernel
def _totals(bounds: Ints, members: Ints, rows: Floats) -> Floats:
    """Adding eight rows at a time saves most of the stores, and so takes half the time of SciPy's product."""
    totals = np.zeros((len(bounds) - 1, rows.shape[1]))
    for group in range(len(totals)):
        first, stop = bounds[group], bounds[group + 1]
        rest = stop - (stop - first) % 8
        for at in range(first, rest, 8):
            a, b, c, d = members[at], members[at + 1], members[at + 2], members[at + 3]
            e, f, g, h = members[at + 4], members[at + 5], members[at + 6], members[at + 7]
            for point in range(rows.shape[1]):
                some = rows[a, point] + rows[b, point] + rows[c, point] + rows[d, point]
                totals[group, point] += some + rows[e, point] + rows[f, point] + rows[g, point] + rows[h, point]
        for at in range(rest, stop):
            member = members[at]
            for point in range(rows.shape[1]):
                totals[group, point] += rows[member, point]
    return totals


@kernel
def _squared_means(bounds: Ints, cells: Ints, posterior: Floats, scores: Floats) -> Floats:
    totals = np.zeros((len(scores), 3, 3))
    for student in range(len(posterior)):
        for cell in cells[bounds[student] : bounds[student + 1]]:
            first = second = third = 0.0
            for point in range(posterior.shape[1]):
                first += posterior[student, point] * scores[cell, 0, point]
                second += posterior[student, point] * scores[cell, 1, point]
                third += posterior[student, point] * scores[cell, 2, point]
            means = (first, second, third)
            for i in range(3):
                for j in range(3):
                    totals[cell, i, j] += means[i] * means[j]
    return totals
