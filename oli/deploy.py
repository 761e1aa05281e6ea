"""A policy as the robot's controller calls it: one ONNX graph, from raw inputs to the 31 actions."""

import warnings
from collections.abc import Callable
from typing import IO, Any

import torch
from torch import Tensor, nn


class Graph(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor], weights: nn.Module) -> None:
        super().__init__()
        self.function, self.weights = function, weights

    def forward(self, obs: Tensor) -> Tensor:
        return self.function(obs)


def write_onnx(function: Callable[[Tensor], Tensor], weights: nn.Module, example: Tensor, file: IO[bytes]) -> None:
    """`weights` holds the parameters that `function` uses."""
    options: dict[str, Any] = {"input_names": ["obs"], "output_names": ["actions"], "opset_version": 13}
    options["dynamic_axes"] = {"obs": {0: "batch"}, "actions": {0: "batch"}}
    with warnings.catch_warnings(action="ignore"):  # deprecated, but the newer exporter takes seconds a call
        torch.onnx.export(Graph(function, weights), (example,), file, dynamo=False, **options)  # type: ignore[arg-type]
