"""The contract of `oli.sim.Sim`, on whichever simulator this virtual environment has."""

import re
import tomllib
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
import pytest
import torch
from plain_mujoco import PlainMujoco
from scipy import signal
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from oli import InputError, robot
from oli.sim import SIMULATORS, Dynamics, is_installed, make_sim

GRAVITY = 9.81
IN_THE_AIR = 20.0  # a height from which no test reaches the floor
CPU = torch.device("cpu")
HOME = torch.tensor(robot.HOME).float()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def make(sim_name):
    return lambda dynamics, physics_dt=0.01, substeps=2: make_sim(
        sim_name, dynamics, physics_dt, substeps, CPU
    )


def nominal(n):
    return Dynamics(
        *(torch.tensor(x).float().repeat(n, 1) for x in (robot.MASS, robot.KP, robot.KD)),
        torch.ones(n),
    )


def varied(n):
    return Dynamics(*(x * torch.empty_like(x).uniform_(0.6, 1.4) for x in nominal(n)))


def at_rest(n, height=robot.STANDING_HEIGHT):
    """qpos and qvel in the default pose."""
    return torch.tensor([0, 0, height, 1, 0, 0, 0, *HOME]).repeat(n, 1), torch.zeros(n, 37)


def run(sim, target, steps, start=None):
    if start is not None:
        sim.set_state(torch.ones(len(target), dtype=torch.bool), *start)
    return [sim.step(target) for _ in range(steps)][-1]


def centre_of_mass_velocity(dynamics, state):
    return np.array(
        [
            data.body("base_link").subtree_linvel
            for data in PlainMujoco(dynamics, 1, 1).forward(*state)
        ]
    )


def test_one_target_moves_only_the_named_joint(make):
    dynamics = nominal(31)
    start = at_rest(31, IN_THE_AIR)
    target = HOME + 0.15 * torch.eye(31)
    qpos, _ = run(make(dynamics), target, 50, start)
    assert_close(qpos[:, 7:], target, atol=0.01, rtol=0)
    # Targets and angles could be in the same wrong order. The base's recoil tells which joint
    # really moved.
    expected, _ = run(PlainMujoco(dynamics, 0.01, 2), target, 50, start)
    assert_close(qpos[:, :7], expected[:, :7], atol=2e-4, rtol=0)


def test_velocities_are_of_the_origin_in_the_world_frame_and_of_the_turning_in_the_base_frame(make):
    dt = 0.002
    (qpos, qvel) = at_rest(1, 2.0)
    before = Rotation.from_euler("xyz", [0.3, -0.5, 1.1])
    qpos[0, :2] = torch.tensor([1.0, -2.0])
    qpos[0, 3:7] = torch.tensor(before.as_quat(scalar_first=True))
    qvel[0, :6] = torch.tensor(
        [0.5, -1.0, 0.2, 1.0, -2.0, 1.5]
    )  # the base's centre of mass is 0.09 m/s faster
    new_qpos, new_qvel = run(make(nominal(1), dt, 1), HOME[None], 1, (qpos, qvel))

    assert new_qvel[0, :6].numpy() == pytest.approx(
        qvel[0, :6].numpy() - [0, 0, GRAVITY * dt, 0, 0, 0], abs=0.02
    )
    assert_close((new_qpos - qpos)[0, :3] / dt, new_qvel[0, :3], atol=1e-3, rtol=0)
    turn = before.inv() * Rotation.from_quat(new_qpos[0, 3:7].numpy(), scalar_first=True)
    assert turn.as_rotvec() / dt == pytest.approx(new_qvel[0, 3:6].numpy(), abs=1e-3)


def test_each_robot_has_its_own_masses(make):
    """Flailing in the air cannot move the centre of mass, and where that is depends on every link's
    mass.
    """
    dynamics = nominal(4)._replace(mass=varied(4).mass)
    target = HOME + 0.3 * torch.randn(4, 31)
    state = run(make(dynamics, 0.002, 5), target, 8, at_rest(4, IN_THE_AIR))
    falling = [0, 0, -GRAVITY * 0.08]
    assert np.abs(centre_of_mass_velocity(dynamics, state) - falling).max() < 3e-3
    assert np.abs(centre_of_mass_velocity(nominal(4), state) - falling).max() > 1e-2


def test_each_robot_has_its_own_gains(make):
    """The head is too light to move the rest, so it answers a step as a mass on a damped spring
    does.
    """
    dynamics = varied(4)
    head = robot.JOINTS.index("head_yaw")
    target = HOME.repeat(4, 1)
    target[:, head] = 0.5
    qpos, _ = run(make(dynamics, 0.002, 5), target, 10, at_rest(4, IN_THE_AIR))
    inertia = robot.ARMATURE[head] + robot.INERTIA[head + 1 : head + 3, 2].sum()
    for angle, kp, kd in zip(
        qpos[:, 7 + head].tolist(), dynamics.kp[:, head].tolist(), dynamics.kd[:, head].tolist()
    ):
        _, response = signal.step(([kp], [inertia, kd, kp]), T=[0, 0.1])
        assert angle == pytest.approx(0.5 * response[-1], abs=0.005)


def test_each_robot_has_its_own_friction(make):
    """While the soles slide, the floor's impulse along it is the friction times its impulse
    upwards.
    """
    dynamics = nominal(3)._replace(friction=torch.tensor([0.1, 0.2, 0.4]))
    (qpos, qvel) = at_rest(3)
    qvel[:, 0] = 3.0
    state = run(make(dynamics, 0.002, 5), qpos[:, 7:], 10, (qpos, qvel))
    forward, _, up = centre_of_mass_velocity(dynamics, state).T
    assert (3.0 - forward) / (up + GRAVITY * 0.1) == pytest.approx(
        dynamics.friction.numpy(), rel=0.05
    )


def test_torques_stop_at_their_limits(make):
    """Without damping, which Newton integrates implicitly even at the limit (see
    docs/simulators.md).
    """
    dynamics = nominal(2)._replace(kd=torch.zeros(2, 31))
    start = at_rest(2, IN_THE_AIR)
    _, qvel = run(make(dynamics, 0.002, 1), HOME + torch.tensor([[10.0], [-10.0]]), 1, start)
    for data, change, sign in zip(
        PlainMujoco(dynamics, 1, 1).forward(*start), qvel.double().numpy(), (1, -1)
    ):
        data.qacc = change / 0.002
        mujoco.mj_inverse(data.model, data)
        assert data.qfrc_inverse[6:] == pytest.approx(sign * robot.TORQUE_LIMIT, rel=0.01)


def test_joints_stop_at_their_limits(make):
    limits = torch.tensor(np.stack([robot.LOWER, robot.UPPER])).float()
    qpos, qvel = at_rest(2, IN_THE_AIR)
    qpos[:, 7:] = limits
    qpos, _ = run(make(nominal(2)), limits + torch.tensor([[-0.2], [0.2]]), 25, (qpos, qvel))
    assert_close(qpos[:, 7:], limits, atol=0.02, rtol=0)


def test_there_is_room_for_every_contact(make, capfd):
    """With all soles buried and all joints past their stops, a full buffer would make equal robots
    differ.
    """
    qpos, qvel = at_rest(3, -2.0)
    qpos[:, 7:] = torch.tensor(robot.UPPER + 0.01)
    _, qvel = run(make(nominal(3)), qpos[:, 7:], 1, (qpos, qvel))
    assert_close(qvel, qvel[:1].expand(3, -1))
    assert "overflow" not in "".join(capfd.readouterr())


def test_a_reset_forgets_one_robot_and_leaves_the_others_exactly(make):
    sim = make(varied(3))
    start = at_rest(3)
    target = HOME + 0.1 * torch.randn(3, 31)
    after_5 = run(sim, target, 5, start)
    after_10 = run(sim, target, 5)

    run(sim, target, 5, start)
    mask = torch.tensor([False, True, False])
    sim.set_state(
        mask, *(x.where(mask[:, None], torch.nan) for x in start)
    )  # the other rows must not be read
    for x, fresh, undisturbed in zip(run(sim, target, 5), after_5, after_10):
        assert torch.equal(x, fresh.where(mask[:, None], undisturbed))


def test_a_push_adds_its_velocity_to_one_robot(make):
    sim = make(nominal(2))
    target = (HOME + 0.2 * torch.randn(31)).repeat(2, 1)
    qpos, qvel = run(sim, target, 3, at_rest(2, IN_THE_AIR))
    push = torch.tensor([0.5, -0.3])
    qvel[1, :2] += push
    sim.set_state(torch.tensor([False, True]), qpos, qvel)
    qpos, qvel = run(sim, target, 10)
    assert_close(qpos[1] - qpos[0], torch.cat([0.2 * push, torch.zeros(36)]), atol=1e-4, rtol=0)
    assert_close(qvel[1] - qvel[0], torch.cat([push, torch.zeros(35)]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("poison", [torch.nan, 1e20])
def test_a_diverged_robot_harms_no_other_and_is_healed(make, poison, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sim = make(varied(3))
    (qpos, qvel) = at_rest(3)
    target = HOME + 0.1 * torch.randn(3, 31)
    healthy = run(sim, target, 5, (qpos, qvel))

    bad_qvel = qvel.clone()
    bad_qvel[1, 9] = poison
    state = run(sim, target, 5, (qpos, bad_qvel))
    assert not state[1][1].abs().max() < 1e3
    assert all(torch.equal(x[::2], y[::2]) for x, y in zip(state, healthy))

    sim.set_state(torch.tensor([False, True, False]), qpos, qvel)
    assert all(torch.equal(x[1], y[1]) for x, y in zip(run(sim, target, 5), healthy))
    assert capfd.readouterr().out == "" and not any(tmp_path.iterdir())


@pytest.mark.parametrize(("physics_dt", "substeps"), [(0.01, 2), (0.002, 5)])
def test_a_landing_agrees_with_plain_mujoco(make, physics_dt, substeps):
    dynamics = varied(8)
    (qpos, qvel) = at_rest(8, 0.92)
    target = HOME + 0.1 * torch.randn(8, 31)
    tilt = Rotation.from_euler("xyz", torch.randn(8, 3).numpy() * [0.03, 0.03, 2.0])
    qpos[:, 3:7] = torch.tensor(tilt.as_quat(scalar_first=True))
    qvel = 0.2 * torch.randn(8, 37)
    steps = round(0.3 / (physics_dt * substeps))
    state = run(make(dynamics, physics_dt, substeps), target, steps, (qpos, qvel))
    expected = run(PlainMujoco(dynamics, physics_dt, substeps), target, steps, (qpos, qvel))
    print(
        "The largest differences in qpos and qvel:",
        *(f"{(x - y).abs().max():.0e}" for x, y in zip(state, expected)),
    )
    assert all(x.dtype == torch.float32 for x in state)
    assert_close(state[0], expected[0], atol=2e-3, rtol=0)
    assert_close(state[1], expected[1], atol=0.03, rtol=0)


@pytest.mark.parametrize(("physics_dt", "substeps"), [(0.01, 1), (0.002, 5)])
def test_limx_policy_walks_at_the_commanded_velocity(make, reference_data, physics_dt, substeps):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    policy = onnxruntime.InferenceSession(
        reference_data / "limx/walk_controller/policy/default/policy.onnx", options
    )
    swap_head = [
        *range(15),
        16,
        15,
        *range(17, 31),
    ]  # it was trained with the head's pitch before its yaw
    command = np.array([[0.5, 0, 0], [-0.3, 0, 0], [0, 0.3, 0], [0, 0, 0.5]])
    sim = make(nominal(4), physics_dt, substeps)
    (qpos, qvel) = at_rest(4)
    sim.set_state(torch.ones(4, dtype=torch.bool), qpos, qvel)

    action = np.zeros((4, 31))
    frames = np.zeros((4, 510), np.float32)
    twists = []
    for _ in range(600):  # at 100 Hz
        to_base = Rotation.from_quat(qpos[:, 3:7].numpy(), scalar_first=True).inv()
        twists.append(np.column_stack([to_base.apply(qvel[:, :3].numpy())[:, :2], qvel[:, 5]]))
        joints = (qpos[:, 7:] - HOME)[:, swap_head], 0.05 * qvel[:, 6:][:, swap_head], action
        frame = np.hstack([0.25 * qvel[:, 3:6], to_base.apply([0, 0, -1]), command, *joints])
        frames = np.hstack([frame, frames[:, :-102]], dtype=np.float32)
        action = np.vstack([policy.run(None, {"obs": row[None]})[0] for row in frames])
        qpos, qvel = sim.step(
            HOME + torch.tensor(robot.ACTION_SCALE * action[:, swap_head]).float()
        )

    reached = np.mean(twists[120:], axis=0)  # four whole strides
    print("Told", command[command != 0], "it reaches", reached[command != 0].round(3))
    assert qpos[:, 2].min() > 0.8
    assert reached == pytest.approx(command, abs=0.05)


@pytest.mark.parametrize("name", [name for name in SIMULATORS if not is_installed(name)])
def test_a_missing_simulator_gives_its_set_up_command(name):
    with pytest.raises(
        InputError, match=rf"^--sim {name} .* -m venv .*pip install .*-r requirements\S*\.txt$"
    ):
        make_sim(name, nominal(1), 0.01, 2, CPU)


def test_the_isaac_environment_pins_all_of_our_dependencies():
    """It is installed with --no-deps, so pip would not notice a new one."""
    root = Path(__file__).parents[1]
    wanted = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    pinned = re.findall(r"^([\w-]+)==", (root / "requirements-isaac.txt").read_text(), re.MULTILINE)
    assert {re.match(r"[\w-]+", requirement)[0].lower() for requirement in wanted} <= set(pinned)
