"""Muon (Jordan et al., 2024) for the hidden layers' matrices, and Adam for all else.

torch's own Muon is a second optimiser, and multiplies in bf16, which most laptops emulate slowly.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
QUINTIC = 3.4445, -4.7750, 2.0315  # its iteration takes every singular value to about 1


def orthogonalize(x: Tensor) -> Tensor:
    """By five Newton-Schulz steps."""
    if x.shape[0] > x.shape[1]:
        return orthogonalize(x.T).T
    a, b, c = QUINTIC
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Adam):
    """Of the `parameters`, the `matrices` follow Muon. With none, this is Adam."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        matrices: Sequence[Tensor],
        rate: float,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(parameters, rate, fused=True)
        self.matrices = matrices
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for matrix in self.matrices:
            if matrix.grad is None:
                continue
            if not self.state[matrix]:  # Adam looks for a step when it loads a state
                self.state[matrix] = {"momentum": torch.zeros_like(matrix), "step": torch.zeros(())}
            momentum = self.state[matrix]["momentum"].lerp_(matrix.grad, 1 - MOMENTUM)
            direction = orthogonalize(matrix.grad.lerp(momentum, MOMENTUM).to(self.dtype))
            size = 0.2 * max(matrix.shape) ** 0.5  # that of Adam's steps, so one rate serves both
            matrix.sub_(direction.float() * (size * self.param_groups[0]["lr"]))
            matrix.grad = None  # so Adam leaves it alone
        super().step()
