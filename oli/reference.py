"""Motion clips as one table on the simulator's device, and the choice of where along them episodes start."""

import numpy as np
import torch
from torch import Tensor, nn

from oli.kinematics import Kinematics

# The columns of a row. BASE is its height, roll, pitch, velocity in its own frame, and yaw rate.
ANGLES, RATES, BASE = slice(0, 31), slice(31, 62), slice(62, 69)
HEIGHT, ROLL, PITCH, VELOCITY, YAW_RATE = 62, 63, 64, slice(65, 68), 68

BIN = 25  # rows that share a count of failures
HARD_SHARE = 0.7  # of the episodes start shortly before a recent failure
LEAD_SECONDS = (0.2, 1.6)  # how shortly


class Reference:
    """The rows [n, 69] of all clips, end to end, and where the feet are in each."""

    def __init__(self, clips: list[np.ndarray], rate: int, kinematics: Kinematics, device: torch.device) -> None:
        self.rate, self.rows = rate, torch.tensor(np.concatenate(clips), dtype=torch.float32, device=device)
        self.up, self.feet, self.clearance = kinematics.stance(self.rows[:, ANGLES], self.rows[:, BASE])
        lengths = torch.tensor([len(clip) for clip in clips], device=device)
        length = lengths.repeat_interleave(lengths)
        self.last = (lengths.cumsum(0) - 1).repeat_interleave(lengths)  # of each row's own clip
        self.first = self.last - length + 1
        share = length**-0.5  # a short clip gets more starts than its length would earn it
        self.prior = nn.functional.pad(share, (0, -len(share) % BIN)).view(-1, BIN).sum(1) / share.sum()

    def following(self, index: Tensor) -> Tensor:
        return (index + 1).minimum(self.last[index])

    def count(self, failures: Tensor, index: Tensor, failed: Tensor) -> Tensor:
        """Recent failures per bin, after one more step of the worlds at these rows."""
        return (0.999 * failures).index_add(0, index // BIN, failed.float())

    def draw(self, failures: Tensor, count: int) -> Tensor:
        """Rows to start at. The lead stops at a clip's first row, so that row, where a robot starts, comes often."""
        chance = ((1 - HARD_SHARE) * self.prior + HARD_SHARE * failures / (failures.sum() + 1e-9)).cumsum(0)
        which, where, lead = torch.rand(3, count, device=chance.device)
        index = torch.searchsorted(chance, which * chance[-1]) * BIN + (where * BIN).long()
        index = index.clamp(max=len(self.rows) - 1)
        seconds = LEAD_SECONDS[0] + lead * (LEAD_SECONDS[1] - LEAD_SECONDS[0])
        return (index - (seconds * self.rate).long()).maximum(self.first[index])
