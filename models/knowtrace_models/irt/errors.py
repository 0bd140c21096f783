"""Standard errors of IRT's question parameters.

A question's information is what it would be if abilities were known, less what their uncertainty takes away (Louis,
1982), plus its priors'. To that covariance comes the uncertainty of the scale itself, whose origin and unit rest on
this sample of students. Other covariances between questions are left out.
"""

from typing import Any

import numpy as np

from knowtrace_models.arrays import Floats, Ints, kernel


def standard_errors(
    outcomes: Any,
    posterior: Floats,
    abilities: Floats,
    values: Floats,
    knows: Floats,
    chance: Floats,
    prior_variances: Floats,
    *,
    guesses: bool,
) -> Floats:
    """Of difficulty, discrimination and guessing. A prior variance of 0 marks a parameter that all questions share."""
    easiness, discrimination, guessing = values
    # The slope of the chance in easiness, discrimination and guessing, at each ability.
    rise = (1 - guessing[:, None]) * knows * (1 - knows)
    slopes = np.stack([rise, rise * abilities, (1 - knows) * guesses], axis=1)
    indptr, indices = outcomes.indptr.astype(np.int64), outcomes.indices.astype(np.int64)
    complete, missing = _information(indptr, indices, outcomes.data, posterior, slopes, chance)

    # For a question with few responses the difference is noisy, and can even be negative.
    spectrum, axes = np.linalg.eigh(complete - missing)
    information = (axes * np.maximum(spectrum, 0)[:, None, :]) @ axes.transpose(0, 2, 1)
    own = np.flatnonzero(prior_variances > 0)
    covariance = np.zeros_like(information)
    block = (slice(None), own[:, None], own)
    covariance[block] = np.linalg.inv(information[block] + np.diag(1 / prior_variances[own] + 1e-6))
    if prior_variances[1] == 0:
        covariance[:, 1, 1] = 1 / (information[:, 1, 1].sum() + 1e-6)

    difficulty = -easiness / discrimination
    gradient = np.column_stack([-1 / discrimination, -difficulty / discrimination, np.zeros_like(difficulty)])
    # Abilities that the responses determine poorly fix the scale poorly too, and Louis's term has that share already.
    spread = posterior @ abilities**2 - (posterior @ abilities) ** 2
    reliability = max(1 - spread.mean(), 0)
    origin, unit = reliability / len(posterior), reliability / (2 * len(posterior))
    variances = [
        np.einsum("qi,qij,qj->q", gradient, covariance, gradient) + origin + unit * difficulty**2,
        covariance[:, 1, 1] + unit * discrimination**2,
        covariance[:, 2, 2],
    ]
    errors: Floats = np.sqrt(np.maximum(np.column_stack(variances), 0))
    return errors


@kernel
def _information(
    starts: Ints, cells: Ints, counts: Floats, posterior: Floats, slopes: Floats, chance: Floats
) -> tuple[Floats, Floats]:
    """Per question: the expected information, and the posterior variance of the score, each summed over responses."""
    questions, points = chance.shape
    complete, missing = np.zeros((questions, 3, 3)), np.zeros((questions, 3, 3))
    scores, means, fisher = np.empty((3, points)), np.empty(3), np.empty(points)
    for student in range(len(posterior)):
        weights = posterior[student]
        for entry in range(starts[student], starts[student + 1]):
            question, correct = cells[entry] % questions, cells[entry] // questions
            for point in range(points):
                fisher[point] = 1 / (chance[question, point] * (1 - chance[question, point]))
            for i in range(3):
                mean = 0.0
                for point in range(points):
                    scores[i, point] = slopes[question, i, point] * (correct - chance[question, point]) * fisher[point]
                    mean += weights[point] * scores[i, point]
                means[i] = mean
                for j in range(i + 1):
                    known, square = 0.0, 0.0
                    for point in range(points):
                        known += (
                            weights[point] * slopes[question, i, point] * slopes[question, j, point] * fisher[point]
                        )
                        square += weights[point] * scores[i, point] * scores[j, point]
                    # Only the lower triangles are filled: `eigh` reads no more.
                    complete[question, i, j] += counts[entry] * known
                    missing[question, i, j] += counts[entry] * (square - means[i] * means[j])
    return complete, missing
