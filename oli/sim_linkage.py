"""LimX's full MJCF as a simulator: all shapes collide, and rods turn the ankles and the waist.

The caller still sees 31 serial joints. The cranks and rods follow from them, because the loops must
stay closed: with J the Jacobian of MuJoCo's loop constraints, J_serial v_serial + J_linkage
v_linkage = 0. That one equation gives the linkages' pose (by Newton's method), their velocity, and
the motor torques that stand for the serial joints' PD.
"""

import copy
import re
from pathlib import Path

import mujoco
import numpy as np
import torch
from torch import Tensor

from oli import InputError, robot, shapes, terrain
from oli.sim import Dynamics

GEAR_STEPS = 4  # physics steps between updates of the gear ratios, which change slowly


def read_model(file: Path, ground: Tensor | None) -> mujoco.MjModel:
    text = file.read_bytes().decode(errors="replace")
    # MuJoCo 4 refuses the commas in some of LimX's quaternions
    text = re.sub(r'quat="[^"]*"', lambda quat: quat[0].replace(",", " "), text)
    remedy = "name LimX's HU_D04_01.xml"
    try:
        spec = mujoco.MjSpec.from_string(text)
        keep_colliders(spec, file.resolve().parent / spec.meshdir)
        model = terrain.lay(spec, ground).compile()
    except ValueError as error:
        raise InputError(f"{file}: MuJoCo cannot read it ({error}); {remedy}") from None
    needed = {f"{name}_joint" for name in robot.JOINTS}
    needed |= {f"{name}_link" for name in robot.LINKS["link"]}
    missing = sorted(needed - {part.name for part in (*spec.joints, *spec.bodies)})
    if missing or model.nu != 31 or model.jnt_type[0] != mujoco.mjtJoint.mjJNT_FREE:
        lacks = missing[0] if missing else "31 motors and a free base"
        raise InputError(f"{file} is not a model of Oli, for it lacks {lacks}; {remedy}")
    return model


def keep_colliders(spec: mujoco.MjSpec, meshes: Path) -> None:
    """Drop the meshes that are only drawn. A hand's collides, and is a capsule without its file."""
    spec.meshdir = str(meshes)
    link, start, end, radius = shapes.CAPSULES["hand"]
    hands = {f"left_{link}_link": [1, 1, 1], f"right_{link}_link": [1, -1, 1]}
    present = {mesh.name for mesh in spec.meshes if (meshes / mesh.file).is_file()}
    for geom in [geom for geom in spec.geoms if geom.meshname]:
        if not (geom.contype or geom.conaffinity):
            spec.delete(geom)
        elif geom.meshname not in present and geom.parent.name in hands:
            ends = np.multiply([start, end], hands[geom.parent.name]).ravel()
            capsule = mujoco.mjtGeom.mjGEOM_CAPSULE
            geom.parent.add_geom(type=capsule, fromto=ends, size=[radius, 0, 0])
            spec.delete(geom)
    used = {geom.meshname for geom in spec.geoms}
    for mesh in [mesh for mesh in spec.meshes if mesh.name not in used]:
        spec.delete(mesh)


class Simulator:
    """An `oli.sim.Sim`, on one thread.

    The file's links keep their masses, plus each environment's difference from our nominal ones.
    """

    def __init__(
        self,
        file: Path,
        dynamics: Dynamics,
        physics_dt: float,
        substeps: int,
        device: torch.device,
        ground: Tensor | None = None,
    ) -> None:
        self.device = torch.device("cpu")
        self.substeps = substeps
        model = read_model(file, ground)
        self.model = model
        model.opt.timestep = physics_dt
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
        # A divergence is reported as NaN. MuJoCo would write a log file
        mujoco.set_mju_user_warning(lambda text: None)

        joints = [model.joint(f"{name}_joint").id for name in robot.JOINTS]
        self.angles = model.jnt_qposadr[joints]
        self.rates = model.jnt_dofadr[joints]
        self.positions = np.r_[:7, self.angles]
        self.velocities = np.r_[:6, self.rates]
        self.linkage = np.setdiff1d(np.arange(model.nv), self.velocities)
        driven = model.actuator_trnid[:, 0]
        self.motor_angles = model.jnt_qposadr[driven]
        self.motors = model.jnt_dofadr[driven]
        self.stops = model.jnt_range[driven].T

        links = [model.body(f"{name}_link").id for name in robot.LINKS["link"]]
        self.envs = []
        for mass, kp, kd, friction in zip(*(values.numpy() for values in dynamics)):
            own = copy.copy(model)
            data = mujoco.MjData(model)
            own.body_mass[links] += mass - robot.MASS
            own.geom_friction[:, 0] = friction
            mujoco.mj_setConst(own, data)
            self.envs.append((own, data, kp, kd))

    def undo(self, data: mujoco.MjData, gap: np.ndarray) -> np.ndarray:
        """The least motion of the cranks and rods that closes a `gap` in the loops."""
        jacobian = self.loop_jacobian(data)[:, self.linkage]
        return -jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + 1e-12 * np.eye(data.ne), gap)

    def loop_jacobian(self, data: mujoco.MjData) -> np.ndarray:
        equalities = data.efc_J[: data.ne * self.model.nv]  # they come first
        return equalities.reshape(data.ne, self.model.nv)

    def gears(self, data: mujoco.MjData) -> np.ndarray:
        """[nv, 31]: how fast everything moves when one serial joint turns at 1 rad/s."""
        gears = np.eye(self.model.nv)[:, self.rates]
        gears[self.linkage] = self.undo(data, self.loop_jacobian(data)[:, self.rates])
        return gears

    def bend(self, data: mujoco.MjData, angles: np.ndarray) -> None:
        """Turn the motors towards a pose, up to their stops."""
        for _ in range(20):  # small turns keep each crank on its side of its rod
            mujoco.mj_fwdPosition(self.model, data)
            gears = self.gears(data)
            now = data.qpos[self.motor_angles]
            turn = gears[self.motors] @ (angles - data.qpos[self.angles])
            goal = np.clip(now + turn, *self.stops)
            motion = gears @ np.linalg.solve(gears[self.motors], np.clip(goal - now, -0.25, 0.25))
            motion[self.linkage] += self.undo(data, data.efc_pos[: data.ne])
            mujoco.mj_integratePos(self.model, data.qpos, motion, 1)

    def set_state(self, mask: Tensor, qpos: Tensor, qvel: Tensor) -> None:
        for i in mask.nonzero()[:, 0].tolist():
            model, data, *_ = self.envs[i]
            mujoco.mj_resetData(model, data)
            self.bend(data, qpos[i, 7:].numpy())
            data.qpos[:7] = qpos[i, :7]
            mujoco.mj_fwdPosition(model, data)
            data.qvel = self.gears(data) @ qvel[i, 6:].numpy()
            data.qvel[:6] = qvel[i, :6]

    def step(self, target: Tensor) -> tuple[Tensor, Tensor]:
        qpos = torch.full((len(target), 38), torch.nan)
        qvel = torch.full((len(target), 37), torch.nan)
        for i, (model, data, kp, kd) in enumerate(self.envs):
            angles = target[i].numpy()
            for substep in range(self.substeps):
                if substep % GEAR_STEPS == 0:
                    # Both sides do the same work: joint torque = gears' x motor torque
                    to_motors = np.linalg.inv(self.gears(data)[self.motors].T)
                torque = kp * (angles - data.qpos[self.angles]) - kd * data.qvel[self.rates]
                data.ctrl = to_motors @ torque
                mujoco.mj_step(model, data)  # which holds each motor to the file's limit
            if not data.warning.number.any():  # else it has diverged, and MuJoCo has reset it
                qpos[i] = torch.from_numpy(data.qpos[self.positions])
                qvel[i] = torch.from_numpy(data.qvel[self.velocities])
        return qpos, qvel

    def self_contact(self) -> np.ndarray:
        """[envs]: whether two of the robot's links touch."""
        pairs = [self.model.geom_bodyid[data.contact.geom] for _, data, *_ in self.envs]
        return np.array([bodies.all(1).any() for bodies in pairs])  # the floor's body is 0
