"""The yardstick for both simulators, which cannot be installed side by side."""

import mujoco
import numpy as np
import torch

from oli import robot, terrain


class PlainMujoco:
    """An `oli.sim.Sim` on any version of MuJoCo: one model per world, joints by name, the solver
    run to convergence.
    """

    device = torch.device("cpu")

    def __init__(self, dynamics, physics_dt, substeps, device=None, ground=None):
        self.substeps = substeps
        self.robots = []
        for mass, kp, kd, friction in zip(*(values.tolist() for values in dynamics)):
            spec = terrain.lay(robot.build_spec(), ground)
            spec.option.timestep = physics_dt
            spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
            for name, kg in zip(robot.LINKS["link"], mass):
                spec.body(f"{name}_link").mass = kg
            for name, p, d in zip(robot.JOINTS, kp, kd):
                spec.actuator(name).set_to_position(kp=p, kv=d)
            for pair in spec.pairs:
                pair.friction[:2] = friction
            self.robots.append(mujoco.MjData(spec.compile()))

    def set_state(self, mask, qpos, qvel):
        for i in mask.nonzero()[:, 0].tolist():
            self.robots[i].qpos = qpos[i]
            self.robots[i].qvel = qvel[i]

    def step(self, target):
        for data, angles in zip(self.robots, target.tolist()):
            for name, angle in zip(robot.JOINTS, angles):
                data.actuator(name).ctrl = angle
            mujoco.mj_step(data.model, data, self.substeps)
        qpos = np.array([data.qpos for data in self.robots])
        qvel = np.array([data.qvel for data in self.robots])
        return torch.tensor(qpos).float(), torch.tensor(qvel).float()

    def forward(self, qpos, qvel):
        """Each world's MjData at this state, with all that follows from it."""
        self.set_state(torch.ones(len(qpos), dtype=torch.bool), qpos, qvel)
        for data in self.robots:
            mujoco.mj_forward(data.model, data)
            mujoco.mj_subtreeVel(data.model, data)
        return self.robots
