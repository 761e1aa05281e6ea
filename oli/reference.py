"""Motion clips as one table on the simulator's device, and where along them episodes start."""

import numpy as np
import torch
from torch import Tensor, nn

from oli.kinematics import Kinematics, quaternion_from_tilt

BIN = 25  # rows that share a count of failures
ADAPTIVE_SHARE = 0.7  # of the episodes start shortly before a recent failure
LEAD_SECONDS = (0.2, 1.6)  # how shortly


class Pose:
    """Rows of the reference, by name. The first 69 columns are `oli.motions.reference_rows`."""

    def __init__(self, rows: Tensor) -> None:
        self.q = rows[:, :31]
        self.qd = rows[:, 31:62]
        self.base = rows[:, 62:69]  # height, roll, pitch, velocity in its own frame, yaw rate
        self.height = rows[:, 62]
        self.up = rows[:, 69:72]
        self.feet = rows[:, 72:78].unflatten(1, (2, 3))
        self.clearance = rows[:, 78:80]

    def base_velocity(self) -> Tensor:
        return torch.cat([self.base[:, 3:5], self.base[:, 6:]], dim=1)

    def state(self, yaw: Tensor, kinematics: Kinematics) -> tuple[Tensor, Tensor]:
        """The qpos and qvel of a robot in this pose, 5 mm over the floor."""
        quaternion = quaternion_from_tilt(self.base[:, 1], self.base[:, 2], yaw)
        velocity = (kinematics.rotation(quaternion) @ self.base[:, 3:6, None])[..., 0]
        zeros = torch.zeros_like(self.q[:, :2])
        qpos = torch.cat([zeros, self.base[:, :1] + 0.005, quaternion, self.q], dim=1)
        qvel = torch.cat([velocity, zeros, self.base[:, 6:], self.qd], dim=1)
        return qpos, qvel


class Reference:
    """The rows of all clips, end to end."""

    def __init__(self, clips: list[np.ndarray], rate: int, kinematics: Kinematics) -> None:
        device = kinematics.corners.device
        rows = torch.tensor(np.concatenate(clips), dtype=torch.float32, device=device)
        up, feet, clearance = kinematics.stance(rows[:, :31], rows[:, 62:])
        self.rows = torch.cat([rows, up, feet.flatten(1), clearance], dim=1)
        self.rate = rate
        lengths = torch.tensor([len(clip) for clip in clips], device=device)
        length = lengths.repeat_interleave(lengths)
        self.last = (lengths.cumsum(0) - 1).repeat_interleave(lengths)  # of each row's own clip
        self.first = self.last - length + 1
        share = length**-0.5  # a short clip gets more starts than its length would earn it
        by_bin = nn.functional.pad(share, (0, -len(share) % BIN)).view(-1, BIN)
        self.prior = by_bin.sum(1) / share.sum()

    def __getitem__(self, index: Tensor) -> Pose:
        return Pose(self.rows[index])

    def following(self, index: Tensor) -> Tensor:
        return (index + 1).minimum(self.last[index])

    def count(self, failures: Tensor, index: Tensor, failed: Tensor) -> Tensor:
        """Recent failures per bin, after one more step at these rows."""
        return (0.999 * failures).index_add(0, index // BIN, failed.float())

    def draw_anywhere(self, count: int) -> Tensor:
        """Rows to start at, each as likely. A clip's last row has nothing left to follow."""
        starts = len(self.rows) * torch.rand(count, device=self.rows.device)
        index = starts.long().clamp(max=len(self.rows) - 1)
        return index.minimum(self.last[index] - 1).maximum(self.first[index])

    def draw(self, failures: Tensor, count: int) -> Tensor:
        """Adaptively. The lead stops at a clip's first row, where a real robot starts."""
        recent = ADAPTIVE_SHARE * failures / (failures.sum() + 1e-9)
        chance = ((1 - ADAPTIVE_SHARE) * self.prior + recent).cumsum(0)
        which, where, lead = torch.rand(3, count, device=chance.device)
        index = torch.searchsorted(chance, which * chance[-1]) * BIN + (where * BIN).long()
        index = index.clamp(max=len(self.rows) - 1)
        seconds = LEAD_SECONDS[0] + lead * (LEAD_SECONDS[1] - LEAD_SECONDS[0])
        return (index - (seconds * self.rate).long()).maximum(self.first[index])
