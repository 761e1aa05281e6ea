"""What an observation is, and how several are laid side by side in one vector."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from oli import robot

# A mirror image swaps left and right. Entry i of it is +-(entry |k| - 1), where k is written at i.
SCALAR = [1]
VECTOR = [1, -2, 3]
AXIAL = [-1, 2, -3]  # an angular velocity
PLANAR = [1, -2, -3]  # forward speed, sideways speed and yaw rate
PER_FOOT = [2, 1]
VECTOR_PER_FOOT = [4, -5, 6, 1, -2, 3]
PER_JOINT = ((robot.MIRROR_JOINT + 1) * robot.MIRROR_SIGN).astype(int).tolist()
PER_MOTOR = (robot.MIRROR_JOINT + 1).tolist()  # a gain, which keeps its sign
PER_LINK = [1, *(robot.MIRROR_JOINT + 2).tolist()]
PADDED_LINKS = [*PER_LINK, *range(33, 41)]
ORIENTATION = [1, -2, -3, 4, 5, -6]  # two columns of a rotation matrix, row by row
BASE_POSE = [1, -2, 3, 4, -5, 6, -7]  # height, roll, pitch, velocity and yaw rate


class Observation(NamedTuple):
    read: Callable[[Any], Tensor]  # gives [envs, width], in SI units
    mirror: list[int]  # which also tells the width
    scale: float = 1.0
    noise: float = 0.0  # the sensor's standard deviation, before the scale


class Layout:
    """Observations side by side. Of one with an entry per joint, it keeps the `joints` [31]."""

    def __init__(
        self,
        table: dict[str, Observation],
        names: Sequence[str],
        joints: np.ndarray,
        device: torch.device,
    ) -> None:
        self.names = list(names)
        self.parts = [table[name] for name in names]
        self.widths = [len(part.mirror) for part in self.parts]
        starts = np.cumsum([0, *self.widths])
        self.at = {name: slice(starts[i], starts[i + 1]) for i, name in enumerate(names)}

        kept: list[bool] = []
        source: list[int] = []
        sign: list[int] = []
        for start, part in zip(starts, self.parts):
            kept.extend(joints if part.mirror is PER_JOINT else [True] * len(part.mirror))
            source.extend(start + np.abs(part.mirror) - 1)
            sign.extend(np.sign(part.mirror))
        keep = np.flatnonzero(kept)

        def per_entry(values: Sequence) -> np.ndarray:
            return np.repeat(values, self.widths)[keep]

        self.entries = per_entry(self.names)  # the name of each
        self.keep = torch.tensor(keep, device=device)
        self.scale = torch.tensor(per_entry([x.scale for x in self.parts]), device=device).float()
        noise = per_entry([part.scale * part.noise for part in self.parts])
        self.noise = torch.tensor(noise, device=device).float()
        index = np.searchsorted(keep, np.array(source)[keep])
        self.mirror = torch.tensor(np.array([index, np.array(sign)[keep]]))

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """[envs, width], from whole observations that are scaled already."""
        whole = torch.cat(list(parts), dim=1)
        if len(self.keep) == sum(self.widths):
            return whole
        return whole.gather(1, self.keep.expand(whole.shape[0], -1))

    def read(self, env: Any) -> Tensor:
        return self.join([part.read(env) for part in self.parts]) * self.scale
