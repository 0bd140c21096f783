"""Standard errors of IRT's question parameters.

A question's information is what it would be if abilities were known, less what their uncertainty takes away (Louis,
1982), plus its priors'. To that covariance comes the uncertainty of the scale itself, whose origin and unit rest on
this sample of students. Other covariances between questions are left out.
"""

import numpy as np

from knowtrace_models.arrays import Floats
from knowtrace_models.irt.outcomes import ABILITIES, Outcomes


def standard_errors(
    outcomes: Outcomes,
    posterior: Floats,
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
    slopes = np.stack([rise, rise * ABILITIES, (1 - knows) * guesses], axis=1)
    # The score of a wrong and of a right answer. All but the square of its posterior mean sums over expected counts.
    scores = (slopes / np.stack([chance - 1, chance])[:, :, None]).reshape(-1, *slopes.shape[1:])
    counts = outcomes.by_cell(posterior)
    complete = np.einsum("qa,qia,qja->qij", sum(np.split(counts, 2)) / (chance * (1 - chance)), slopes, slopes)
    squares = np.einsum("ca,cia,cja->cij", counts, scores, scores)
    missing = sum(np.split(squares - outcomes.squared_means(posterior, scores), 2))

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
    spread = posterior @ ABILITIES**2 - (posterior @ ABILITIES) ** 2
    reliability = max(1 - spread.mean(), 0)
    origin, unit = reliability / len(posterior), reliability / (2 * len(posterior))
    variances = [
        np.einsum("qi,qij,qj->q", gradient, covariance, gradient) + origin + unit * difficulty**2,
        covariance[:, 1, 1] + unit * discrimination**2,
        covariance[:, 2, 2],
    ]
    errors: Floats = np.sqrt(np.maximum(np.column_stack(variances), 0))
    return errors
