"""What a course is like, as far as that decides which models are worth fitting and what they will cost."""

import numpy as np

from knowtrace_models.arrays import sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import Log, student_bounds
from knowtrace_models.protocol import Shape
from knowtrace_models.replay import thinned

_MOST_TO_LOOK_AT = 300_000
_BEYOND_LUCK = 3.0  # standard errors


def shape_of(log: Log, catalogue: Catalogue) -> Shape:
    if not len(log):
        return Shape(0, 0, 0)
    students, questions = (np.bincount(log[side]) for side in ("student", "question"))
    return Shape(
        len(log),
        int(np.count_nonzero(students)),
        int(np.count_nonzero(questions)),
        float(questions @ catalogue.skills.counts(np.arange(len(questions)))) / len(log),
        _order_matters(log[thinned(log, np.ones(len(log), np.bool_), _MOST_TO_LOOK_AT, np.random.default_rng(0))]),
        bool(np.isfinite(log["time"]).any()),
    )


def _order_matters(log: Log) -> bool:
    """Whether responses resemble the one before, or rise or fall along a history, more than if each were shuffled."""
    bounds, question = student_bounds(log), log["question"]
    lengths, centred = np.diff(bounds), log["correct"] - log["correct"].mean()
    student, length = np.repeat(np.arange(len(lengths)), lengths), np.repeat(lengths, lengths)
    residual = centred - (sums(question, centred, 0) / (sums(question, None, 0) + 5))[question]
    residual -= (sums(student, residual, 0) / lengths)[student]

    alike = residual[1:] * residual[:-1] * (student[1:] == student[:-1])
    when_shuffled = -np.sum(residual**2 / length)  # since a student's residuals sum to zero
    rising = residual * ((np.arange(len(log)) - bounds[student] + 0.5) / length - 0.5)
    tests = ((alike.sum() - when_shuffled, alike), (rising.sum(), rising))
    return any(abs(excess) > _BEYOND_LUCK * np.linalg.norm(terms) + 1 for excess, terms in tests)
