"""Log loss, by which everything is chosen."""

import numpy as np

from knowtrace_models.arrays import Floats

# The best of many tuned candidates gains about this much in summed log loss by luck alone. In a small class that is
# more than any real difference.
_LUCK = 5.0
_LEAST_GAIN = 2e-4  # per response; less is not worth a more complex model


def log_losses(correct: Floats, probability: Floats) -> Floats:
    return -np.log(np.where(correct > 0, probability, 1 - probability))


def gains_beyond_luck(correct: Floats, old: Floats, new: Floats) -> bool:
    """Whether the new probabilities beat the old by more than luck would, and than the difference's error."""
    gains = log_losses(correct, old) - log_losses(correct, new)
    return bool(gains.mean() > max(_LEAST_GAIN, _LUCK / len(gains), gains.std() / np.sqrt(len(gains))))
