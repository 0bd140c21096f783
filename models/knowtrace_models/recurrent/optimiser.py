"""AdamW (Loshchilov and Hutter, 2019) on one flat vector. What serves is a running average of the weights."""

import numpy as np

from knowtrace_models.arrays import kernel
from knowtrace_models.recurrent.cell import Reals

_RATE = 0.005
_WARM_UP_STEPS = 20
_AVERAGED_EPOCHS = 2
_F = np.float32


class Optimiser:
    """`decay` is the share of each weight that is lost in an epoch. So stated, it weighs more on a smaller log."""

    def __init__(self, weights: Reals, decay: Reals, steps_per_epoch: int) -> None:
        self.average = weights.copy()
        self.gradient, self._momentum, self._energy = np.zeros((3, len(weights)), np.float32)
        self._weights, self._decay = weights, (decay / max(steps_per_epoch, 10)).astype(np.float32)
        self._steps, self._least_share = 0, 1 / (_AVERAGED_EPOCHS * steps_per_epoch)

    def step(self) -> None:
        self._steps += 1
        rate = _RATE * min(1, self._steps / _WARM_UP_STEPS) * (1 - 0.99**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        share = max(self._least_share, 4 / (self._steps + 3))
        _step(
            self._weights, self.gradient, self._momentum, self._energy, self.average, self._decay, _F(rate), _F(share)
        )


@kernel
def _step(
    weights: Reals, gradient: Reals, momentum: Reals, energy: Reals, average: Reals, decay: Reals, rate: _F, share: _F
) -> None:
    tiny = _F(1e-20)  # keeps an unused embedding's moments from fading into subnormal numbers, which are very slow
    for i in range(len(weights)):
        momentum[i] = _F(0.9) * momentum[i] + _F(0.1) * gradient[i] + tiny
        energy[i] = _F(0.99) * energy[i] + _F(0.01) * gradient[i] * gradient[i] + tiny
        weights[i] -= rate * momentum[i] / (np.sqrt(energy[i]) + _F(0.01)) + decay[i] * weights[i]
        average[i] += share * (weights[i] - average[i])
