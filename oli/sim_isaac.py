"""Isaac Lab 3 on its Newton back end, on the learner's device.

Only `physics_cfg`, `set_friction` and `usd.spawn_ground` know of Newton. The rest is the API that
Isaac Lab has for every back end.
"""

import warnings
from functools import partial

import numpy as np
import torch
import warp as wp
from isaaclab.actuators import ImplicitActuatorCfg
from isaaclab.assets import ArticulationCfg, AssetBaseCfg
from isaaclab.scene import InteractiveScene, InteractiveSceneCfg
from isaaclab.sim import SimulationCfg, SimulationContext, SpawnerCfg
from isaaclab.utils.math import quat_apply, quat_apply_inverse
from isaaclab.utils.timer import Timer
from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg, NewtonShapeCfg
from newton import ModelFlags
from torch import Tensor

from oli import robot, usd
from oli.sim import Dynamics

wp.config.log_level = wp.LOG_WARNING  # no banner, and no line for each kernel
Timer.enable_display_output = False
warnings.filterwarnings(
    "ignore", "Newton shape color replacement"
)  # a note from Isaac Lab to itself


def physics_cfg(substeps: int, is_flat: bool) -> NewtonCfg:
    # Room for all that can touch at once: contacts with 4 constraints each, and 31 joint stops
    contacts = 16 if is_flat else 32
    solver = MJWarpSolverCfg(integrator="implicitfast", nconmax=contacts, njmax=4 * contacts + 32)
    return NewtonCfg(
        num_substeps=substeps,  # on a GPU, a whole control step is then one CUDA graph
        solver_cfg=solver,
        # A contact has the greater friction of its two shapes, so the floor's must not hide the
        # sole's.
        default_shape_cfg=NewtonShapeCfg(mu=1e-3, gap=0.0),
    )


def scene_cfg(num_envs: int, ground: Tensor | None) -> InteractiveSceneCfg:
    """Robots do not see each other, so all share one origin, where float32 is most precise."""
    joints = [f"{name}_joint" for name in robot.JOINTS]

    def by_joint(values: np.ndarray) -> dict[str, float]:
        return dict(zip(joints, values.tolist()))

    motors = ImplicitActuatorCfg(
        joint_names_expr=joints,
        stiffness=by_joint(robot.KP),
        damping=by_joint(robot.KD),
        armature=by_joint(robot.ARMATURE),
        joint_effort_limit=by_joint(robot.TORQUE_LIMIT),
    )
    cfg = InteractiveSceneCfg(num_envs=num_envs, env_spacing=0.0)
    floor = usd.spawn_floor if ground is None else partial(usd.spawn_ground, ground.numpy())
    cfg.floor = AssetBaseCfg(
        prim_path="/World/floor", spawn=SpawnerCfg(func=floor), collision_group=-1
    )
    cfg.robot = ArticulationCfg(
        prim_path="{ENV_REGEX_NS}/robot",
        spawn=SpawnerCfg(func=usd.spawn_robot),
        actuators={"motors": motors},
        joint_ordering=joints,  # otherwise each back end has an order of its own
        body_ordering=[f"{name}_link" for name in robot.LINKS["link"]],
    )
    return cfg


class Simulator:
    """An `oli.sim.Sim`. Isaac Lab has one simulation per process, so making a Simulator closes the
    one before.

    Isaac Lab's quaternions are xyzw, and its angular velocities are in the world frame.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        physics_dt: float,
        substeps: int,
        device: torch.device,
        ground: Tensor | None,
    ) -> None:
        SimulationContext.clear_instance()
        physics = physics_cfg(substeps, is_flat=ground is None)
        cfg = SimulationCfg(device=str(device), dt=physics_dt * substeps, physics=physics)
        self.sim = SimulationContext(cfg)
        self.scene = InteractiveScene(scene_cfg(len(dynamics.mass), ground))
        self.sim.reset()
        self.device = torch.device(self.sim.device)
        self.robot = self.scene["robot"]

        mass, kp, kd, friction = (
            values.to(self.device, torch.float32).contiguous() for values in dynamics
        )
        self.robot.set_masses_mask(masses=mass)
        self.robot.write_joint_stiffness_to_sim_mask(stiffness=kp)
        self.robot.write_joint_damping_to_sim_mask(damping=kd)
        self.set_friction(friction)

    def set_friction(self, friction: Tensor) -> None:
        """Isaac Lab can draw frictions at random, but has no writer for given ones."""
        newton = self.sim.physics_manager
        soles = wp.to_torch(
            self.robot.root_view.get_attribute("shape_material_mu", newton.get_model())
        )
        soles[:] = friction[:, None, None]
        newton.add_model_change(ModelFlags.SHAPE_PROPERTIES)

    def set_state(self, mask: Tensor, qpos: Tensor, qvel: Tensor) -> None:
        xyzw = qpos[:, 3:7].roll(-1, dims=1)
        pose = torch.cat([qpos[:, :3], xyzw], dim=1)
        velocity = torch.cat([qvel[:, :3], quat_apply(xyzw, qvel[:, 3:6])], dim=1)
        angles = qpos[:, 7:].contiguous()
        rates = qvel[:, 6:].contiguous()
        self.robot.write_root_link_pose_to_sim_mask(root_pose=pose, env_mask=mask)
        self.robot.write_root_link_velocity_to_sim_mask(root_velocity=velocity, env_mask=mask)
        self.robot.write_joint_state_to_sim_mask(position=angles, velocity=rates, env_mask=mask)

    def step(self, target: Tensor) -> tuple[Tensor, Tensor]:
        if SimulationContext.instance() is not self.sim:
            raise RuntimeError("this simulator was closed when a newer one was made")
        self.robot.actuators.target_command.set_position_mask(value=target.contiguous())
        self.scene.write_data_to_sim()
        self.sim.step(render=False)
        self.scene.update(self.sim.get_physics_dt())

        data = self.robot.data  # live views, which torch.cat copies
        pose = data.root_link_pose_w.torch
        velocity = data.root_link_vel_w.torch
        qpos = torch.cat([pose[:, :3], pose[:, 3:].roll(1, dims=1), data.joint_pos.torch], dim=1)
        angular_velocity = quat_apply_inverse(pose[:, 3:], velocity[:, 3:])
        return qpos, torch.cat([velocity[:, :3], angular_velocity, data.joint_vel.torch], dim=1)
