"""The solvers. Each keeps a table of weights for students and one for questions, with the bias in column 0."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import Field

from knowtrace_models.arrays import Floats, Ints, kernel, scattered, sums
from knowtrace_models.factorisation.predictor import Factors
from knowtrace_models.factorisation.ridge import GroupedRidge
from knowtrace_models.log import answered_questions
from knowtrace_models.pooling import Pool, Pooled, learned_variance
from knowtrace_models.protocol import Fitting, ModelError, Params

_BIAS_SPREAD = 0.18
_NOISE = 0.2  # the variance of an outcome whose chance is about 0.7
_LEAST_PENALTY = 0.01  # a regression with more weights than rows needs some
_BATCH = 64
_MOST_STAGES = 12


class MfParams(Params):
    k: int | None = Field(default=None, ge=1, le=128)
    """The number of factors."""
    epochs: int | None = Field(default=None, ge=1, le=1000)
    """The number of passes over the responses."""
    learning_rate: float = Field(default=0.05, gt=0, le=1)
    """The step of gradient descent."""


class BiasedMfParams(MfParams):
    l2: float | None = Field(default=None, ge=0, le=1e6)
    """The penalty on the factors' squared length. 0 turns regularisation off."""
    biases: bool = True
    """Whether students and questions have biases."""
    solver: Literal["als", "minibatch", "sgd"] = "als"
    """`als` solves for each side in turn. `minibatch` descends in batches that update students and questions by
    turns. `sgd` updates both after every response."""


class _Problem:
    def __init__(self, fitting: Fitting, params: BiasedMfParams) -> None:
        assert params.k
        assert params.l2 is not None
        self.k, self.l2, self.biases, self.random = params.k, params.l2, params.biases, fitting.random
        self.student, self.correct = fitting.log["student"].copy(), fitting.log["correct"].astype(np.float64)
        self.questions, self.question = answered_questions(fitting.log)
        self.per_student, self.per_question = sums(self.student, None, 0), sums(self.question, None, 0)
        self.overall = (self.correct.sum() + 1) / (len(self.correct) + 2)

    def start(self, rows: int) -> Floats:
        """Without biases the factors have to carry the overall rate, so they start positive."""
        if self.biases:
            factors = self.random.normal(0, 0.1 / np.sqrt(self.k), (rows, self.k))
        else:
            factors = self.random.uniform(0.5, 1.5, (rows, self.k)) * np.sqrt(self.overall / self.k)
        return np.column_stack([np.zeros(rows), factors])

    def with_observed_prior(self, students: Floats, questions: Floats, offset: float) -> Factors:
        """Where the fit implies no prior for a new student, theirs is the spread of the fitted students."""
        features = np.column_stack([np.full(len(questions), float(self.biases)), questions[:, 1:]])
        centre = students.mean(axis=0)
        # A few imaginary students who differ in overall ability alone keep a tiny class's prior open.
        ability = features.mean(axis=0) / (np.sum(features.mean(axis=0) ** 2) + 1e-3)
        scatter = (students - centre).T @ (students - centre) + 5 * _BIAS_SPREAD**2 * np.outer(ability, ability)
        spread, axes = np.linalg.eigh(scatter / (len(students) + 5))
        average = offset + questions[:, 0] + features @ centre
        pooled = Pooled(scattered(self.questions, average), float(average.mean()), np.zeros(0), np.zeros(0))
        return Factors.of(self.questions, pooled, features @ axes, _NOISE / np.maximum(spread, 1e-9))


def fit_factors(fitting: Fitting, params: BiasedMfParams) -> Factors:
    assert params.epochs
    problem = _Problem(fitting, params)
    if params.solver != "als":
        epochs = _descend(problem, params)
    else:
        epochs = _pooled_least_squares(problem, fitting) if params.biases and params.l2 else _least_squares(problem)
    for epoch in range(1, params.epochs + 1):
        fitting.progress(epoch / params.epochs)
        factors = next(epochs)
        if (params.epochs - epoch) % -(-params.epochs // _MOST_STAGES) == 0:
            fitting.stages.append((epoch, factors))
    return factors


def _pooled_least_squares(problem: _Problem, fitting: Fitting) -> Iterator[Factors]:
    student, question, correct = problem.student, problem.question, problem.correct
    by_student, by_question = GroupedRidge(student, question), GroupedRidge(question, student)
    bias = Pool(problem.questions, fitting.catalogue, centre=problem.overall, spread=_BIAS_SPREAD)
    noise, student_variance = _NOISE, _BIAS_SPREAD**2
    weights, features = problem.start(len(problem.per_student)), np.ones((len(problem.questions), problem.k + 1))
    residual = correct - bias.value[question]
    while True:
        penalties = np.append(noise / student_variance, np.full(problem.k, max(problem.l2, _LEAST_PENALTY)))
        bias.step(sums(question, residual, 0) / noise, problem.per_question / noise)
        unexplained = correct - bias.value[question]
        features[:, 1:] = by_question.solve(unexplained - weights[student, 0], weights[:, 1:], penalties[1:])
        weights = by_student.solve(unexplained, features, penalties)
        yield Factors.of(problem.questions, bias.result(), features, penalties)

        residual = unexplained - by_student.fitted(weights, features)
        determined = problem.per_student / (problem.per_student + penalties[0])
        student_variance = learned_variance(weights[:, 0], determined, _BIAS_SPREAD**2)
        # Only the priors tell a shift of all students from one of all questions, and slowly.
        shift = weights[:, 0].mean()
        weights[:, 0] -= shift
        residual += shift
        # The noise is what the biases leave: with many factors, the residual itself would shrink to nothing.
        left = unexplained - weights[student, 0]
        freedom = len(correct) - determined.sum() - problem.per_question @ bias.variance / noise
        noise = float((left @ left + 1) / (max(freedom, 0) + 5))


def _least_squares(problem: _Problem) -> Iterator[Factors]:
    offset, penalties = problem.overall * problem.biases, np.full(problem.k + 1, max(problem.l2, _LEAST_PENALTY))

    def given(other: Floats, rows: Ints, ridge: GroupedRidge) -> Floats:
        features = np.column_stack([np.full(len(other), float(problem.biases)), other[:, 1:]])
        return ridge.solve(problem.correct - offset - other[rows, 0], features, penalties)

    by_student, by_question = (
        GroupedRidge(problem.student, problem.question),
        GroupedRidge(problem.question, problem.student),
    )
    students = problem.start(len(problem.per_student))
    while True:
        questions = given(students, problem.student, by_question)
        students = given(questions, problem.question, by_student)
        yield problem.with_observed_prior(students, questions, offset)


def _descend(problem: _Problem, params: BiasedMfParams) -> Iterator[Factors]:
    offset = problem.overall * problem.biases
    students, questions = problem.start(len(problem.per_student)), problem.start(len(problem.questions))
    # Dealt out by first place in the log, since questions' numbers depend on the order of posting.
    questions = questions[np.argsort(np.argsort(np.unique(problem.question, return_index=True)[1]))]
    # A row's penalty is spread over its responses.
    student_side = (students, problem.student, problem.l2 / problem.per_student)
    question_side = (questions, problem.question, problem.l2 / problem.per_question)
    targets, batch = problem.correct - offset, _BATCH if params.solver == "minibatch" else 1
    while True:
        order = problem.random.permutation(len(targets))
        _epoch(order, targets, *student_side, *question_side, params.learning_rate, batch, problem.biases)
        if not np.abs(students).max() + np.abs(questions).max() < 1e6:
            raise ModelError(f"Gradient descent diverged. Set learning_rate below {params.learning_rate}.")
        yield problem.with_observed_prior(students, questions, offset)


@kernel
def _epoch(
    order: Ints,
    targets: Floats,
    students: Floats,
    student: Ints,
    student_decay: Floats,
    questions: Floats,
    question: Ints,
    question_decay: Floats,
    rate: float,
    batch: int,
    biases: bool,
) -> None:
    for number, first in enumerate(range(0, len(order), batch)):
        rows = order[first : first + batch]
        if batch == 1 or number % 2 == 0:
            _step(rows, targets, students, student, student_decay, questions, question, rate, biases)
        if batch == 1 or number % 2 == 1:
            _step(rows, targets, questions, question, question_decay, students, student, rate, biases)


@kernel
def _step(
    rows: Ints,
    targets: Floats,
    moving: Floats,
    own: Ints,
    decay: Floats,
    fixed: Floats,
    other: Ints,
    rate: float,
    biases: bool,
) -> None:
    """Move one side down the gradient of some responses. Rows of a batch seldom share a student or a question; where
    they do, the later one sees the earlier one's step, which keeps a small course from overshooting."""
    for row in rows:
        mine, theirs = own[row], other[row]
        error = targets[row] - moving[mine, 0] - fixed[theirs, 0]
        for i in range(1, moving.shape[1]):
            error -= moving[mine, i] * fixed[theirs, i]
        kept = 1 / (1 + rate * decay[mine])
        moving[mine, 0] = kept * (moving[mine, 0] + rate * error * biases)
        for i in range(1, moving.shape[1]):
            moving[mine, i] = kept * (moving[mine, i] + rate * error * fixed[theirs, i])
