"""Sensing: all that follows from a simulator's qpos and qvel."""

from functools import cached_property

import torch
from torch import Tensor, nn

from oli import terrain
from oli.kinematics import Kinematics, level

CONTACT_DISTANCE = 0.002  # m. A sole that is nearer to the ground than this is on it


class State:
    """Every tensor is [envs, ...]. Vectors are in the base's frame, and the left foot is first."""

    def __init__(
        self, qpos: Tensor, qvel: Tensor, kinematics: Kinematics, ground: Tensor | None
    ) -> None:
        self.qpos = qpos  # as in oli.sim.Sim
        self.qvel = qvel
        self.q = qpos[:, 7:]  # the joints' angles
        self.qd = qvel[:, 6:]  # and their velocities
        self.rotation = kinematics.rotation(qpos[:, 3:7])  # from the base's frame to the world's
        self.up = self.rotation[:, 2]  # the opposite of gravity's direction
        self.velocity = (qvel[:, None, :3] @ self.rotation)[:, 0]
        self.angular_velocity = qvel[:, 3:6]
        # What a command asks for: forward speed, sideways speed and yaw rate
        self.base_velocity = torch.cat([self.velocity[:, :2], qvel[:, 5:6]], dim=1)

        self.foot_poses = kinematics.feet(self.q)  # [envs, 2, 4, 4]
        self.feet = self.foot_poses[:, :, :3, 3]
        self.world_feet = qpos[:, None, :3] + self.feet @ self.rotation.mT

        # How far the base and each sole are over the ground
        if ground is None:
            self.height = qpos[:, 2]
            self.clearance = kinematics.clearance(self.foot_poses, self.up, self.height)
        else:
            rims = (self.foot_poses[:, :, :3] @ kinematics.rim).mT.flatten(1, 2)
            points = qpos[:, None, :3] + nn.functional.pad(rims, (0, 0, 1, 0)) @ self.rotation.mT
            heights = points[..., 2] - terrain.height_at(ground, points[..., :2])
            self.height = heights[:, 0]
            self.clearance = heights[:, 1:].unflatten(1, (2, -1)).amin(2)
        self.contact = self.clearance < CONTACT_DISTANCE

    @cached_property
    def level_feet(self) -> Tensor:
        """In the frame that has the base's heading and stands upright."""
        return level(self.feet, self.up)
