"""MuJoCo, with the robots spread over as many threads as torch has."""

import mujoco
import torch
from mujoco.batch import Batch
from torch import Tensor

from oli import robot, terrain
from oli.sim import Dynamics


class Simulator:
    """An `oli.sim.Sim`. It stays on the CPU wherever the learner is."""

    def __init__(
        self,
        dynamics: Dynamics,
        physics_dt: float,
        substeps: int,
        device: torch.device,
        ground: Tensor | None,
    ) -> None:
        self.device = torch.device("cpu")
        self.substeps = substeps
        model = terrain.lay(robot.build_spec(), ground).compile()
        model.opt.timestep = physics_dt
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST  # for the motors' damping
        # With so few contacts, Gauss-Seidel is about as accurate as Newton's method, and faster
        model.opt.solver = mujoco.mjtSolver.mjSOL_PGS
        model.opt.iterations = 12
        # Without a warm start, qpos and qvel are the whole state. Without auto-reset, the task sees
        # a divergence.
        for feature in ("WARMSTART", "AUTORESET", "ISLAND", "SENSOR"):
            model.opt.disableflags |= int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{feature}"))
        mujoco.set_mju_user_warning(lambda text: None)  # or it writes each one to a log file

        self.batch = Batch(model, len(dynamics.mass), torch.get_num_threads())
        self.batch.expand("body_mass")[:, 1:] = dynamics.mass
        self.batch.expand("actuator_gainprm")[:, :, 0] = dynamics.kp
        self.batch.expand("actuator_biasprm")[:, :, 1] = -dynamics.kp
        self.batch.expand("actuator_biasprm")[:, :, 2] = -dynamics.kd
        self.batch.expand("pair_friction")[:, :, :2] = dynamics.friction[:, None, None]
        self.batch.set_const()
        self.qpos = torch.from_numpy(self.batch.bind("qpos"))
        self.qvel = torch.from_numpy(self.batch.bind("qvel"))
        self.ctrl = torch.from_numpy(self.batch.bind("ctrl"))

    def set_state(self, mask: Tensor, qpos: Tensor, qvel: Tensor) -> None:
        ids = mask.nonzero()[:, 0]
        self.qpos[ids] = qpos[ids].double()
        self.qvel[ids] = qvel[ids].double()

    def step(self, target: Tensor) -> tuple[Tensor, Tensor]:
        self.ctrl.copy_(target)
        self.batch.step(nstep=self.substeps)
        qpos = self.qpos.float()
        qvel = self.qvel.float()
        self.qpos.copy_(qpos)  # go on from the rounded state, as a resumed run will
        self.qvel.copy_(qvel)
        return qpos, qvel
