"""A policy as the robot's controller calls it: one ONNX graph, from raw inputs to 31 actions."""

import copy
import hashlib
import io
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from oli import InputError

HIDDEN = ("critic", "privileged")  # further inputs, which a graph has only if its policy reads them


class Graph(nn.Module):
    def __init__(self, env: Any, policy: nn.Module) -> None:
        super().__init__()
        self.env = env
        self.policy = policy

    def forward(self, frames: Tensor, *hidden: Tensor) -> Tensor:
        actor = self.env.interface.observation(frames).to(self.env.learner_device)
        action = self.policy(dict(zip(HIDDEN, hidden)) | {"actor": actor})
        return self.env.interface.action(frames, action)


def describe(env: Any) -> dict[str, Any]:
    """What a policy depends on, for args.json."""
    frame = dict(zip(env.frame.names, env.frame.widths))
    networks = {name: f"{len(x.keep)} of {', '.join(x.names)}" for name, x in env.layouts.items()}
    return {
        "control_rate": env.args.control_rate,
        "layout": {"frame": frame, "history": env.num_frames},
        "networks": networks,
    }


def has_memory(graph: Graph, inputs: list[Tensor]) -> bool:
    """Whether an action depends on more than its input: on earlier calls, or its row's place."""
    try:
        forwards = graph(*inputs)
        backwards = graph(*(x.flip(0) for x in inputs)).flip(0)
        alone = graph(*(x[:1] for x in inputs))
        torch.testing.assert_close(backwards, forwards, atol=1e-4, rtol=1e-4, equal_nan=True)
        torch.testing.assert_close(alone, forwards[:1], atol=1e-4, rtol=1e-4, equal_nan=True)
    except (AssertionError, RuntimeError):
        return True
    return False


def checksum(model: Any) -> str:
    return hashlib.sha256(model.graph.SerializeToString()).hexdigest()


def export(env: Any, policy: nn.Module) -> bytes:
    """`policy` maps the observations to the mean action."""
    import onnx  # which --help need not wait for

    graph = Graph(env, copy.deepcopy(policy).eval())
    obs = env.observe()
    inputs = [env.frames, *(obs[name] for name in HIDDEN)]
    names = ["obs", *HIDDEN]
    file: Any = io.BytesIO()
    # This exporter is deprecated, but the newer one takes seconds a call
    with torch.no_grad(), torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
        if has_memory(graph, inputs):
            raise InputError("the policy has a memory or is random, and the controller has neither")
        torch.onnx.export(
            graph,
            tuple(x[:1].clone() for x in inputs),
            file,
            input_names=names,
            output_names=["actions"],
            dynamic_axes={name: {0: "batch"} for name in (*names, "actions")},
            opset_version=13,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    onnx.helper.set_model_props(model, {"sha256": checksum(model)})
    return model.SerializeToString()
