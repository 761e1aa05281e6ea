"""Rotations and the legs' forward kinematics in torch, so that a simulator need only report qpos
and qvel.

At a few hundred robots an operation costs more in dispatch than in arithmetic, hence few and wide
operations.
"""

import numpy as np
import torch
from torch import Tensor, nn

from oli import robot


def cross_matrix(v: np.ndarray) -> np.ndarray:
    """The matrix K with K @ x = v x x."""
    return np.cross(np.eye(3), v)


def quaternion_from_tilt(roll: Tensor, pitch: Tensor, yaw: Tensor) -> Tensor:
    """[..., 4] wxyz, of the rotation Rz(yaw) Ry(pitch) Rx(roll)."""
    half = torch.stack([roll, pitch, yaw]) / 2
    (cr, cp, cy) = half.cos()
    (sr, sp, sy) = half.sin()
    w = cr * cp
    x = sr * cp
    y = cr * sp
    z = -sr * sp
    return torch.stack([cy * w - sy * z, cy * x - sy * y, cy * y + sy * x, cy * z + sy * w], dim=-1)


def level(points: Tensor, up: Tensor) -> Tensor:
    """Points [N, k, 3] of the base's frame, in the frame that has the base's heading and stands
    upright.
    """
    x, y, z = up.unbind(1)
    rows = [
        1 - x * x,
        -x * y,
        -x * z,
        0 * x,
        z,
        -y,
    ]  # forward and left, each as long as the pitch's cosine
    axes = torch.cat([torch.stack(rows, dim=1) / (rows[0][:, None].abs() + 1e-6).sqrt(), up], dim=1)
    return points @ axes.view(-1, 3, 3).transpose(1, 2)


class Kinematics(nn.Module):
    """A module only so that its tables move between devices together."""

    def __init__(self) -> None:
        super().__init__()
        # A rotation matrix is quadratic in its quaternion (w, v): R = (w² - v.v) I + 2 v v' + 2 w
        # [v]x.
        eye = np.eye(3)
        quadratic = np.zeros((4, 4, 3, 3))
        quadratic[0, 0] = eye
        quadratic[0, 1:] = [2 * cross_matrix(axis) for axis in eye]
        quadratic[1:, 1:] = 2 * np.einsum("ik,jl->ijkl", eye, eye) - np.einsum(
            "ij,kl->ijkl", eye, eye
        )
        # A hinge's transform is A + B sin q + C cos q (Rodrigues). The first twelve joints are the
        # legs'.
        hinges = np.zeros((3, 12, 4, 4))
        for i in range(12):
            k = cross_matrix(robot.AXIS[i + 1] / np.linalg.norm(robot.AXIS[i + 1]))
            hinges[:, i, :3, :3] = eye + k @ k, k, -k @ k
            hinges[0, i, :, 3] = *robot.OFFSET[i + 1], 1
        # So three hinges in a row are a linear map of 27 products of sines and cosines, and a leg
        # is two such threes.
        threes = np.einsum(
            "atij,btjk,ctkl->tabcil", hinges[:, 0::3], hinges[:, 1::3], hinges[:, 2::3]
        )
        corners = [
            [*(robot.SOLE_CENTRE + robot.SOLE_HALF_SIZE * (x, y, -1)), 1]
            for x in (-1, 1)
            for y in (-1, 1)
        ]
        rim = [
            [*(robot.SOLE_CENTRE + robot.SOLE_HALF_SIZE * (x, y, -1)), 1]
            for x in np.linspace(-1, 1, 9)
            for y in (-1, 1)
        ]
        self.rim = nn.Buffer(torch.tensor(rim).float().T)  # points along a sole's two long edges
        self.quadratic = nn.Buffer(torch.tensor(quadratic).float().view(16, 9))
        self.threes = nn.Buffer(torch.tensor(threes).float().reshape(4, 27, 16))
        self.corners = nn.Buffer(torch.tensor(corners).float().T)

    def rotation(self, quaternion: Tensor) -> Tensor:
        """[N, 3, 3] from unit wxyz quaternions [N, 4]."""
        return ((quaternion[:, :, None] * quaternion[:, None]).flatten(1) @ self.quadratic).view(
            -1, 3, 3
        )

    def feet(self, q: Tensor) -> Tensor:
        """[N, 2, 4, 4]: the left and right foot's transform in the base's frame, from joint angles
        [N, 31].
        """
        angle = (
            q[:, :12].T.contiguous().view(4, 3, -1)
        )  # with the robots last, products are vectorised
        a, b, c = torch.stack([torch.ones_like(angle), angle.sin(), angle.cos()], dim=2).unbind(1)
        products = (a[:, :, None] * b[:, None]).view(4, 9, 1, -1) * c[:, None]
        upper, lower = (
            (products.view(4, 27, -1).transpose(1, 2) @ self.threes).view(2, 2, -1, 4, 4).unbind(1)
        )
        return (upper @ lower).transpose(0, 1)

    def clearance(self, feet: Tensor, up: Tensor, height: Tensor) -> Tensor:
        """[N, 2]: each sole's lowest corner above the floor, given the base's `up` [N, 3] in its
        own frame.
        """
        return ((up[:, None, :, None] * feet[:, :, :3]).sum(2) @ self.corners).amin(2) + height[
            :, None
        ]

    def gap(self, feet: Tensor) -> Tensor:
        """[N]: how far the whole left sole is to the left of the whole right one."""
        sideways = feet[:, :, 1] @ self.corners
        return sideways[:, 0].amin(1) - sideways[:, 1].amax(1)

    def stance(self, q: Tensor, base: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A pose's `up`, levelled feet [N, 2, 3] and clearance.

        `base` starts with its height, roll and pitch.
        """
        roll = base[:, 1]
        pitch = base[:, 2]
        feet = self.feet(q)
        up = torch.stack([-pitch.sin(), roll.sin() * pitch.cos(), roll.cos() * pitch.cos()], dim=1)
        return up, level(feet[:, :, :3, 3], up), self.clearance(feet, up, base[:, 0])

    def odometry(
        self, q: Tensor, qd: Tensor, angular_velocity: Tensor, up: Tensor, expected: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The levelled feet [N, 2, 3], and the base's velocity less `expected`.

        It takes the lower foot to be still.
        """
        now = self.feet(q)
        later = self.feet(q + 0.01 * qd)
        feet = now[:, :, :3, 3]
        turning = torch.cross(angular_velocity[:, None].expand_as(feet), feet, dim=2)
        velocity = (feet - later[:, :, :3, 3]) / 0.01 - turning
        lower = torch.softmax(self.clearance(now, up, 0 * up[:, 0]) / -0.01, dim=1)
        return level(feet, up), (velocity - expected[:, None]) * lower[:, :, None]
