"""The shapes that reward terms are made of."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Terms = dict[str, Callable[[Any], Tensor]]  # each gives [envs], from the environment after a step


def squared(x: Tensor) -> Tensor:
    return x.square().sum(1) if x.ndim == 2 else x.square()


def kernel(error: Tensor, sigma: float) -> Tensor:
    """exp(-|error|² / σ²): 1 without error, and 0 far from it."""
    return torch.exp(squared(error) / -(sigma**2))


def excess(x: Tensor, limit: Tensor) -> Tensor:
    """The sum of what |x| has beyond the limit."""
    return (x.abs() - limit).relu().sum(1)
