"""Every quantity that a network can be given: its scale, its sensor noise and its mirror image."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from oli import robot

# A mirror image is a signed permutation, written as +-(1 + the index that each entry is taken from).
VECTOR, SPIN, COMMAND, FEET = [1, -2, 3], [-1, 2, -3], [1, -2, -3], [4, -5, 6, 1, -2, 3]
JOINT = ((robot.MIRROR_JOINT + 1) * robot.MIRROR_SIGN).astype(int).tolist()

# fmt: off
INPUTS: dict[str, tuple[float, float, list[int]]] = {  # scale, noise (a standard deviation) and mirror image
    # What the robot's controller gives a policy. Scales and noise are LimX's.
    "angular_velocity":   (0.25,   0.15,  SPIN),
    "gravity":            (1.0,    0.03,  VECTOR),
    "command":            (1.0,    0.0,   COMMAND),
    "joint_position":     (1.0,    0.075, JOINT),  # less the default pose
    "joint_velocity":     (0.05,   0.25,  JOINT),
    "last_action":        (1.0,    0.0,   JOINT),
    "reference_position": (1.0,    0.0,   JOINT),
    "reference_velocity": (1.0,    0.0,   JOINT),
    "reference_base":     (1.0,    0.0,   [1, -2, 3, 4, -5, 6, -7]),  # height, roll, pitch, velocity, yaw rate
    # What only a simulator knows.
    "velocity":           (2.0,    0.0,   VECTOR),
    "world_velocity":     (2.0,    0.0,   VECTOR),
    "joint_acceleration": (0.0025, 0.0,   JOINT),
    "torque":             (0.025,  0.0,   JOINT),
    "height":             (1.0,    0.0,   [1]),
    "masses":             (0.1,    0.0,   [1, *(robot.MIRROR_JOINT + 2), *range(33, 41)]),
    "orientation":        (1.0,    0.0,   [1, -2, -3, 4, 5, -6]),  # two columns of the rotation matrix, row by row
    "earlier_action":     (1.0,    0.0,   JOINT),
    # The quick preset's aids.
    "clock":              (1.0,    0.0,   [-1, -2]),  # half a stride later
    "mean_error":         (1.0,    0.0,   COMMAND),
    "drift":              (1.0,    0.0,   COMMAND),
    "joint_error":        (1.0,    0.0,   JOINT),
    "feet":               (1.0,    0.0,   FEET),
    "feet_error":         (1.0,    0.0,   FEET),
    "odometry":           (1.0,    0.0,   FEET),
    "clearance":          (1.0,    0.0,   [2, 1]),
    "clearance_error":    (1.0,    0.0,   [2, 1]),
}
# fmt: on


class Layout:
    """A vector of INPUTS side by side. Of those with one entry per joint, it has only the `joints` [31] marked true."""

    def __init__(self, names: Sequence[str], joints: np.ndarray, device: torch.device) -> None:
        self.names, self.widths = names, [len(INPUTS[name][2]) for name in names]
        images, starts = [INPUTS[name][2] for name in names], np.cumsum([0, *self.widths])
        self.at = {name: slice(starts[i], starts[i + 1]) for i, name in enumerate(names)}  # with every joint
        keep = np.flatnonzero(np.concatenate([joints if x is JOINT else np.ones(len(x)) for x in images]))
        source = np.concatenate([start + np.abs(image) - 1 for start, image in zip(starts, images)])
        scale, noise = np.repeat([INPUTS[name][:2] for name in names], self.widths, axis=0)[keep].T
        self.keep = torch.tensor(keep, device=device)
        self.scale, self.noise = (torch.tensor(x, device=device).float() for x in (scale, scale * noise))
        self.mirror = np.searchsorted(keep, source[keep]), np.sign(np.concatenate(images))[keep]  # index and sign
        self.entries = np.repeat(names, self.widths)[keep]  # the name of each

    def select(self, parts: Sequence[Tensor]) -> Tensor:
        """[worlds, width], from whole inputs that are scaled already."""
        whole = torch.cat(list(parts), dim=1)
        return whole if len(self.keep) == sum(self.widths) else whole.gather(1, self.keep.expand(whole.shape[0], -1))

    def join(self, inputs: dict[str, Tensor]) -> Tensor:
        """[worlds, width], from whole inputs in SI units."""
        return self.select([inputs[name] for name in self.names]) * self.scale

    def split(self, x: Tensor) -> dict[str, Tensor]:
        """The reverse of `join`, for a layout that has every joint."""
        return dict(zip(self.names, (x / self.scale).split(self.widths, dim=1)))
