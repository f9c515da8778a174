"""Adam (Kingma and Ba 2015), for NumPy arrays and torch tensors alike."""

from typing import Any


def adam(values: Any, gradient: Any, mean: Any, square: Any, step: Any, rate: float, beta2: float = 0.999) -> None:
    """Update `values` and the two moments in place. `step` counts from 1, and may be a tensor on a GPU."""
    mean += 0.1 * (gradient - mean)
    square += (1 - beta2) * (gradient * gradient - square)
    values -= mean / (square**0.5 + 1e-8) * (rate * (1 - beta2**step) ** 0.5 / (1 - 0.9**step))
