"""The two tasks: rewards by hand, inputs, resets, mirrors, and faults that must stay in one
environment.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from training import settings

import oli_envs
from oli import robot
from oli.kinematics import Kinematics, level
from oli.metrics import episode_totals
from oli.motions import Clip
from oli.motors import MAX_ACTION
from oli.reference import BIN, Reference
from oli.sim import make_sim

J = robot.JOINTS.index
CPU = torch.device("cpu")
STANDING = np.array([0, 0, 0.9, 1, 0, 0, 0, *robot.HOME])
EVERY = pytest.mark.parametrize(
    ("task", "preset"), [(t, p) for t in ("velocity", "mimic") for p in ("quick", "paper")]
)


class Scripted:
    """A simulator that goes to whichever state the test puts in it."""

    def __init__(self, dynamics, *_):
        self.device = CPU

    def set_state(self, mask, qpos, qvel):
        self.qpos = torch.where(mask[:, None], qpos, getattr(self, "qpos", qpos))
        self.qvel = torch.where(mask[:, None], qvel, getattr(self, "qvel", qvel))

    def step(self, target):
        self.target = target
        return self.qpos.clone(), self.qvel.clone()


def make(task="velocity", preset="quick", envs=1, sim=None, clips=None, flags="", **changes):
    torch.manual_seed(0)
    calm = {"noise": 0, "push": 0, "delay": (0, 0)}
    args = settings(task, "paper" if preset == "tables" else preset, flags)
    if preset == "tables":  # the paper's, without what its preset adds
        args = oli_envs.EnvArgs(task=task, **oli_envs.TASKS[task].paper)
    args = replace(args, **calm | changes)
    arguments = args, envs, sim or partial(make_sim, "mujoco"), CPU
    if task == "velocity":
        return oli_envs.Velocity(*arguments)
    return oli_envs.Mimic(
        *arguments, clips=clips or [Clip("stand", 50, np.tile(STANDING, (500, 1)))]
    )


def place(env, qpos, qvel):
    state = (torch.tensor(np.array(x)).float().view(env.num_envs, -1) for x in (qpos, qvel))
    env.set_state(env.everywhere, *state)
    env.add_frame(~env.everywhere)


def step(env, action=None):
    obs, *rest = env.step(torch.zeros(env.num_envs, env.num_actions) if action is None else action)
    return obs, dict(zip(("reward", "terminated", "truncated", "final"), rest))


def step_terms(env, action=None):
    """One step's reward, and each term before its weight."""
    _, result = step(env, None if action is None else action[None])
    terms = dict(zip(env.terms, env.log.totals["terms"].tolist()))
    env.metrics()
    return result["reward"].item(), terms


def per_joint(**values):
    return torch.tensor([values.get(joint, 0.0) for joint in robot.JOINTS])


def strained(env):
    """Two steps at 100 Hz into a state in which every penalty is easy to work out."""
    place(env, STANDING, np.zeros(37))
    env.step(per_joint(left_elbow=1.0)[None])
    env.metrics()
    env.sim.qpos[0, 2] = 0.85
    env.sim.qpos[0, 7 + J("waist_pitch")] = 0.885  # 0.1 past its limit
    env.sim.qvel[0, :6] = torch.tensor(
        [0.3, -0.1, 0.2, 0.5, -1.0, 0.4]
    )  # the base is upright and faces along x
    env.sim.qvel[0, 6 + J("head_yaw")] = 15  # 2 past its limit
    env.command = torch.tensor([[0.6, 0.3, -0.1]])
    return step_terms(env, per_joint(left_elbow=5.0))


# The elbow is asked for 87.51 * 0.12 * 5 = 52.506 N m, and gets 95 % of 42. Waist and head are at
# their limits.
PENALTIES = {
    "joint_velocity": 15**2,
    "joint_acceleration": (15 / 0.01) ** 2,
    "torque": 39.9**2 + 80**2 + 19**2,
    "position_limits": 0.1,
    "velocity_limits": 2,
}


def test_table_1_by_hand():
    table = {  # weight, value
        "planar_velocity": (1.0, math.exp(-(0.3**2 + 0.4**2) / 0.25)),
        "yaw_rate": (0.5, math.exp(-(0.5**2) / 0.25)),
        "base_height": (0.5, math.exp(-(0.05**2) / 0.01)),
        "vertical_velocity": (-2e-3, 0.2**2),
        "roll_pitch_rate": (-0.15, 0.5**2 + 1),
        "action_smoothness": (-2.5e-3, (5 - 2 * 1 + 0) ** 2),
        "joint_velocity": (-1e-3, PENALTIES["joint_velocity"]),
        "joint_acceleration": (-5e-7, PENALTIES["joint_acceleration"]),
        "default_pose": (-0.1, 0.885),
        "power": (-2.5e-7, 19 * 15),
        "torque": (-4e-7, PENALTIES["torque"]),
        "position_limits": (-0.2, PENALTIES["position_limits"]),
        "velocity_limits": (-0.025, PENALTIES["velocity_limits"]),
    }
    env = make("velocity", "tables", sim=Scripted)
    reward, terms = strained(env)
    assert terms == pytest.approx({name: value for name, (_, value) in table.items()}, rel=1e-4)
    assert dict(zip(env.terms, env.reward_weights().tolist())) == pytest.approx(
        {k: w for k, (w, _) in table.items()}
    )
    assert sum(weight * value for weight, value in table.values()) < 0 == reward  # clipped


def test_table_3_by_hand():
    table = {
        "joint_position": (2.0, math.exp(-(0.885**2))),
        "feet_distance": (0.5, 1),
        "waist_pitch": (0.5, math.exp(-(0.885**2) / 3**2)),
        "action_rate": (-1e-3, (5 - 1) ** 2),
        "joint_velocity": (-5e-4, PENALTIES["joint_velocity"]),
        "joint_acceleration": (-1e-7, PENALTIES["joint_acceleration"]),
        "torque": (-1e-5, PENALTIES["torque"]),
        "position_limits": (-1.0, PENALTIES["position_limits"]),
        "torque_limits": (-0.01, 52.506 - 42),
        "velocity_limits": (-0.2, PENALTIES["velocity_limits"]),
    }
    env = make("mimic", "tables", sim=Scripted)
    reward, terms = strained(env)
    assert terms == pytest.approx({name: value for name, (_, value) in table.items()}, rel=1e-4)
    assert dict(zip(env.terms, env.reward_weights().tolist())) == pytest.approx(
        {k: w for k, (w, _) in table.items()}
    )
    assert reward == pytest.approx(
        0.01 * sum(weight * value for weight, value in table.values()), rel=1e-4
    )


STRAIGHT = np.array(
    [0, 0, 0.9115, 1, 0, 0, 0, *np.zeros(31)]
)  # the legs hang 0.9074 m from the base to the soles
LEG = 0.1774 + 0.1976 + 0.385
HIPS = 2 * (0.1283 + 0.0016596)  # from hip roll to ankle; between the hip rolls


def test_the_shaping_of_walking_by_hand():
    env = make(sim=Scripted, flags="--clock --rewards gait 1")
    place(env, STRAIGHT, np.zeros(37))
    env.command = torch.tensor([[0.5, 0.0, 1.0]])
    roll = 0.2
    env.sim.qpos[0, 2] = 0.9
    env.sim.qpos[0, 7 + J("left_hip_roll")] = -roll  # the left foot swings in, and stays flat
    env.sim.qpos[0, 7 + J("left_ankle_roll")] = roll
    env.sim.qpos[0, 0] += 0.01
    _, terms = step_terms(env)
    lift = LEG * (1 - math.cos(roll))
    gap = HIPS - LEG * math.sin(roll)
    expected = {
        "mean_velocity": math.exp(
            -((0.2 * 0.5) ** 2) / 0.4**2
        ),  # a step takes in a fifth of the error
        "mean_yaw_rate": math.exp(-((0.2 * 1.0) ** 2) / 0.5**2),
        "drift": 0.04 * 0.2 * 1.5,
        "alive": 1,
        "gait": lift / 0.03,  # the first half of the stride is the left foot's
        "beat": lift / 0.08,
        "foot_slide": 0.01 / 0.02,  # of the right foot alone
        "narrow_stance": 0.08 - (gap - 2 * 0.047),
        "tilt": 0,
    }
    assert {name: terms[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    signs = [np.sign(step_terms(env)[1]["gait"]) for _ in range(40)]
    assert (
        signs[:10] == [1] * 10 and signs[11:26] == [-1] * 15 and signs[27:] == [1] * 13
    )  # 0.64 s a stride

    env.sim.qpos[0, 3:7] = torch.tensor([math.cos(0.15), math.sin(0.15), 0, 0])
    assert step_terms(env)[1]["tilt"] == pytest.approx(math.sin(0.3) ** 2)


def test_a_foot_earns_no_more_by_rising_before_its_time():
    env = make(sim=Scripted, flags="--clock --rewards gait 1")
    place(env, STRAIGHT, np.zeros(37))
    env.command = torch.ones(1, 3)
    env.sim.qpos[0, 7 + J("left_knee")] = 1.5
    earned = [step_terms(env)[1]["gait"] for _ in range(20)]
    beats = np.sin(
        np.pi / 4 + 2 * np.pi * np.arange(1, 21) / 32
    )  # the clock starts an eighth of a stride in
    assert (
        earned[:11] == pytest.approx(np.minimum(1.5 * beats[:11], 1), abs=1e-3)
        and earned[13:] == [-1] * 7
    )


def test_a_leg_earns_for_one_swing_and_then_the_other_must_rise():
    env = make(sim=Scripted)
    place(env, STRAIGHT, np.zeros(37))
    env.command = torch.tensor([[0.0, 0.2, 0.0]])
    arch = np.minimum(1.5 * np.sin(np.pi * np.arange(1, 22) / 21), 1)  # 0.42 s
    for knees in ((1.5, 0), (0, 1.5)):
        env.sim.qpos[0, [7 + J("left_knee"), 7 + J("right_knee")]] = torch.tensor(knees)
        terms = [step_terms(env)[1] for _ in range(30)]
        assert [x["stepping"] for x in terms] == pytest.approx([*arch, *[0] * 9], abs=1e-4)
        assert not any(x["standing"] or x["standing_pose"] for x in terms)


def test_the_shaping_of_standing_by_hand():
    env = make(sim=Scripted)
    place(env, STANDING, np.zeros(37))
    env.command = torch.tensor([[0.05, 0.0, 0.05]])  # too small to walk for
    env.sim.qpos[0, 7 + J("waist_yaw")] = 0.1
    env.sim.qvel[0, 6 + J("right_knee")] = -2
    terms = step_terms(env)[1]
    expected = {"stepping": 0, "standing": 1, "standing_velocity": 2, "standing_pose": 0}
    arms = 2 * 3 * 0.25**2  # they hang at the default pose, and not clear of the thighs
    expected["pose"] = 4 * 0.1**2 + arms
    assert {name: terms[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_limxs_terms_by_hand():
    flags = "--rewards air_time 1 contact_schedule 1 foot_clearance 1"
    env = make(preset="paper", sim=Scripted, flags=flags)
    place(env, STRAIGHT, np.zeros(37))
    env.command = torch.tensor([[0.5, 0.0, 0.0]])
    roll = 0.3
    env.sim.qpos[0, 2] = 0.9074
    env.sim.qpos[0, 7 + J("right_hip_roll")] = -roll  # the right foot swings out, and stays flat
    env.sim.qpos[0, 7 + J("right_ankle_roll")] = roll
    terms = [step_terms(env)[1] for _ in range(119)]
    lift = LEG * (1 - math.cos(roll))
    assert terms[1]["foot_clearance"] == 1  # only a moving foot pays
    seconds = np.minimum(np.arange(119) / 100, 0.5)
    assert [x["air_time"] for x in terms] == pytest.approx(seconds, abs=1e-5)
    # Both feet are to be down at first, then the left, both, and the right
    assert [terms[step]["contact_schedule"] for step in (2, 30, 62, 100)] == [1, 2, 1, 0]
    env.sim.qpos[0, 0] += 0.002  # so both feet move at 0.2 m/s
    cost = ((lift - 0.0365) ** 2 + 0.0365**2) * math.tanh(0.4)
    assert step_terms(env)[1]["foot_clearance"] == pytest.approx(math.exp(-cost / 0.05), abs=1e-4)


def test_a_waist_that_undoes_the_bases_tilt_leaves_the_trunk_upright():
    env = make(sim=Scripted)
    tilted = Rotation.from_euler("XY", [0.1, 0.2]).as_quat(scalar_first=True)
    place(env, [0, 0, 0.9, *tilted, *robot.HOME], np.zeros(37))
    assert step_terms(env)[1]["trunk_tilt"] == pytest.approx(0.05, abs=2e-3)
    env.sim.qpos[0, [7 + J("waist_roll"), 7 + J("waist_pitch")]] = torch.tensor([-0.1, -0.2])
    assert step_terms(env)[1]["trunk_tilt"] == pytest.approx(0, abs=1e-4)


def test_by_default_the_walker_has_the_papers_observation_and_actions():
    quick = make(sim=Scripted)
    assert quick.observe()["actor"].shape == (1, 5 * 102)
    assert quick.observe()["actor"] is quick.frames and quick.num_actions == 31
    assert make(sim=Scripted, flags="--legs-only").num_actions == 12


def test_quick_commands_often_ask_for_one_thing():
    parts = (make(envs=4000, sim=Scripted).command != 0).sum(1)
    assert (parts == 0).float().mean() == pytest.approx(0.15 + 0.85 * 0.25**3, abs=0.02)
    assert (parts == 1).float().mean() == pytest.approx(0.85 * 3 * 0.75 * 0.25**2, abs=0.02)


def test_a_curriculum_grows_as_the_square_of_the_time():
    env = make(sim=Scripted, flags="--rewards tilt -0.28 alive 6 --curriculum tilt 520")
    for age, share in ((0, 0), (260, 0.25), (520, 1), (1000, 1)):
        env.age = torch.tensor(age + 0.02)
        weights = dict(zip(env.terms, env.reward_weights().tolist()))
        assert (weights["tilt"], weights["alive"]) == pytest.approx((-0.28 * share, 6), abs=1e-4)


def test_the_shaping_of_imitation_by_hand():
    env = make("mimic", sim=Scripted, clips=[Clip("straight", 50, np.tile(STRAIGHT, (500, 1)))])
    place(env, STRAIGHT, np.zeros(37))
    roll = 0.1
    still = torch.zeros(env.num_actions)
    env.sim.qpos[0, 7 + J("left_hip_roll")] = roll
    env.sim.qpos[0, 7 + J("left_ankle_roll")] = -roll
    env.sim.qpos[0, 2] += 0.01
    env.sim.qvel[0, 0] = 1
    env.sim.qvel[0, 5] = 2
    lift = LEG * (1 - math.cos(roll))
    side = LEG * math.sin(roll)
    expected = {
        "feet_distance": math.exp(-((math.hypot(HIPS + side, lift) - HIPS) ** 2) / 0.1**2),
        "feet_position": math.exp(-(lift**2 + side**2) / 0.25**2),
        "feet_clearance": math.exp(-((lift + 0.01) ** 2 + 0.01**2) / 0.1**2),
        "footfall": 1 - (lift + 0.01 + 0.01) / 0.025,
        "tilt": 1,
        "base_height": math.exp(-(0.01**2) / 0.06**2),
        "mean_velocity": math.exp(-(0.2**2) / 0.35**2),
        "mean_yaw_rate": math.exp(-(0.4**2) / 0.6**2),
        "arms_too_close": 2 * 0.06,
    }
    terms = step_terms(env, still)[1]
    assert {name: terms[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    env.sim.qpos[0, 7 + J("left_hip_roll")] = -0.2
    distance = math.hypot(HIPS - LEG * math.sin(0.2), LEG * (1 - math.cos(0.2)))
    assert step_terms(env, still)[1]["feet_too_close"] == pytest.approx(0.16 - distance, abs=1e-4)
    env.sim.qpos[0, 3:7] = torch.tensor([math.cos(0.1), 0, math.sin(0.1), 0])
    assert step_terms(env, still)[1]["tilt"] == pytest.approx(
        math.exp(-((2 * math.sin(0.1)) ** 2) / 0.2**2), abs=1e-4
    )


@pytest.mark.parametrize(
    ("task", "widths"), [("velocity", [510, 167, 3]), ("mimic", [168, 252, 9])]
)
def test_the_papers_observations_have_its_widths(task, widths):
    env = make(task, "tables", sim=Scripted)
    assert [env.observe()[name].shape[1] for name in ("actor", "critic", "privileged")] == widths
    assert (env.args.control_rate, env.num_actions) == (100, 31)
    assert env.proprioceptive.nonzero()[:, 0].tolist() == list(
        range(3, 3 + widths[0] // env.num_frames)
    )


@pytest.mark.parametrize(("task", "other"), [("velocity", "critic"), ("mimic", "residual")])
def test_the_paper_preset_adds_to_the_tables_and_changes_no_weight(task, other):
    preset, tables = (vars(make(task, x, sim=Scripted).args) for x in ("paper", "tables"))
    assert {name for name in tables if preset[name] != tables[name]} == {"preset", "rewards", other}
    assert preset["rewards"].items() > tables["rewards"].items()


def test_commands_span_the_papers_ranges_and_last_ten_seconds():
    env = make(preset="paper", envs=1000, sim=Scripted)
    np.testing.assert_allclose(
        env.command.aminmax(dim=0), [(-0.5, -0.3, -1), (1, 0.3, 1)], atol=0.02
    )
    env.steps += 998
    before = env.command
    for kept in (True, False):
        env.step(torch.zeros(1000, 31))
        assert torch.equal(env.command, before) == kept


def test_the_first_frame_by_hand():
    env = make(preset="paper", sim=Scripted)
    turn = Rotation.from_euler("ZYX", [1.1, 0.3, -0.2])
    q = robot.HOME + np.arange(31) / 100
    qd = np.arange(31) / 10
    place(env, [5, 6, 0.9, *turn.as_quat(scalar_first=True), *q], [1, 2, 3, 0.4, 0.8, 1.2, *qd])
    gravity = [math.sin(0.3), -math.sin(-0.2) * math.cos(0.3), -math.cos(-0.2) * math.cos(0.3)]
    frame = [
        0.1,
        0.2,
        0.3,
        *gravity,
        *env.command[0],
        *np.arange(31) / 100,
        *qd / 20,
        *np.zeros(31),
    ]
    obs = env.observe()
    np.testing.assert_allclose(obs["actor"][0, :102], frame, atol=1e-6)
    np.testing.assert_allclose(
        obs["critic"][0, :105], [*2 * turn.inv().apply([1, 2, 3]), *frame], atol=1e-5
    )
    assert obs["privileged"].tolist() == [
        [2, 4, 6]
    ]  # in the world's frame, as the paper's appendix has it


def test_noise_is_limxs_and_spares_the_critic():
    env = make(preset="paper", envs=2000, sim=Scripted, noise=1)
    noise = (env.observe()["actor"][:, :102] - env.observe()["critic"][:, 3:105]).std(0)
    expected = np.repeat([0.15 * 0.25, 0.03, 0, 0.075, 0.25 * 0.05, 0], [3, 3, 3, 31, 31, 31])
    np.testing.assert_allclose(noise, expected, rtol=0.1)


def test_each_action_moves_its_own_joints_target():
    env = make(preset="paper", envs=31, sim=Scripted)
    env.step(0.5 * torch.eye(31))
    np.testing.assert_allclose(
        env.sim.target - env.motors.home, np.diag(0.5 * robot.ACTION_SCALE), atol=1e-6
    )


def test_history_is_newest_first_and_never_holds_two_episodes():
    env = make(preset="paper", envs=6, sim=Scripted)
    episode = torch.zeros(6)
    expected = [[0.0] * 5] * 6
    for t in range(1, 30):
        falls = torch.rand(6) < 0.2
        env.sim.qpos[:, 2] = torch.where(falls, 0.1, 0.9)
        env.sim.qpos[:, 7] = env.motors.home[0] + episode + t / 100
        obs, result = step(env)
        tags = (episode + t / 100).tolist()
        expected = [
            [0.0] * 5 if fell else [tag, *old[:4]] for fell, tag, old in zip(falls, tags, expected)
        ]
        np.testing.assert_allclose(obs["actor"].view(6, 5, 102)[:, :, 9], expected, atol=1e-5)
        np.testing.assert_allclose(result["final"][:, 12], tags, atol=1e-5)
        assert torch.equal(result["terminated"], falls.float())
        episode += falls


def test_twenty_seconds_are_a_time_out_and_no_fall():
    env = make(envs=2, sim=Scripted)
    env.steps += torch.tensor([998, 999])
    _, result = step(env)
    assert result["truncated"].tolist() == [0, 1] and not result["terminated"].any()


def test_episodes_are_counted_across_rollouts():
    ongoing = torch.tensor([[10.0, 0], [4, 0]])
    rewards, fell, dones = torch.tensor(
        [[[1, 2], [3, 4]], [[1, 0], [0, 0]], [[1, 0], [0, 1]]]
    ).float()
    assert episode_totals(ongoing, rewards, fell, dones).tolist() == [2, 11 + 6, 5 + 2, 1]
    assert ongoing.tolist() == [[3, 0], [1, 0]]


@EVERY
def test_the_last_episode_leaves_nothing_to_the_next(task, preset):
    wild = make(task, preset, 4)
    fresh = make(task, preset, 4)
    for _ in range(10):
        wild.step(5 * torch.randn(4, wild.num_actions))
    results = []
    for env in (wild, fresh):
        torch.manual_seed(1)
        env.age = fresh.age * 0
        env.failures = getattr(fresh, "failures", None)
        env.start()
        results.append((env.observe(), env.step(torch.ones(4, env.num_actions))))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@EVERY
@pytest.mark.parametrize("fault", ["nan state", "nan action", "runaway"])
def test_a_fault_stays_in_its_environment(task, preset, fault):
    runs = []
    for faulty in (False, True):
        env = make(task, preset, 3)
        steps = []
        if faulty and fault == "nan state":
            env.sim.qvel[0, 8] = math.nan
        for _ in range(50 if fault == "runaway" else 2):
            action = torch.zeros(3, env.num_actions)
            action[0] = (
                {"nan state": 0, "nan action": math.nan, "runaway": 1e6}[fault] if faulty else 0
            )
            env.failures = (
                getattr(env, "failures", action) * 0
            )  # or its falls would move the others' starts
            obs, result = step(env, action)
            steps.append(
                torch.cat([*obs.values(), result["final"], result["reward"][:, None]], dim=1)
            )
            assert (
                steps[-1].abs().max() <= MAX_ACTION
                and (env.last_action * env.motors.scale).abs().max() < 10
            )
            assert result["reward"].min() >= -env.args.fall_cost and result["reward"].max() < 0.5
        assert env.metrics()["charts/diverged_worlds"] == (faulty and fault == "nan state")
        runs.append(torch.stack(steps)[:20, 1:])
    assert torch.equal(*runs)


def test_randomisation_stays_in_its_ranges_after_a_thousand_resets():
    env = make(envs=16)
    for _ in range(1000):
        env.start()
    models = [env.sim.batch.get_model(i) for i in range(16)]
    drawn = {
        "mass": [model.body_mass[1:14] / robot.MASS[:13] for model in models],
        "gain": [-model.actuator_biasprm[:, 1:3].T / [robot.KP, robot.KD] for model in models],
        "friction": [model.pair_friction[:, :2] for model in models],
    }
    for name, values in drawn.items():
        low, high = getattr(env.args, name)
        assert low <= np.min(values) < (low + high) / 2 < np.max(values) <= high


def test_pushes_come_about_every_six_seconds():
    env = make(envs=3000, sim=Scripted, push=0.5)
    before = env.state.qvel
    for _ in range(10):
        step(env)
    kicks = (env.sim.qvel - before)[(env.sim.qvel != before).any(1)]
    assert len(kicks) == pytest.approx(3000 * 0.2 / 6, rel=0.3) and not kicks[:, 2:].any()
    assert kicks.abs().median(0).values[:2].tolist() == pytest.approx([0.25, 0.25], abs=0.08)


def test_a_checkpoint_remembers_where_the_robot_failed():
    env = make("mimic", envs=20, sim=Scripted)
    resumed = make("mimic", envs=20, sim=Scripted)
    env.sim.qpos[0, 2] -= 0.3
    env.step(torch.zeros(20, env.num_actions))
    resumed.load_state_dict(env.state_dict())
    assert torch.equal(*((torch.manual_seed(1), x.draw_index())[1] for x in (env, resumed)))


def test_mujoco_drops_no_constraint_when_all_are_active():
    env = make(envs=2, physics_dt=0.02)
    qpos = env.state.qpos.clone()
    rows = env.sim.batch.bind("nefc")
    qpos[:, 2] = -2
    qpos[:, 7:] = (
        env.motors.upper + 0.1
    )  # both soles are under the floor, and every joint is past its limit
    env.sim.set_state(env.steps >= 0, qpos, env.state.qvel)
    env.sim.step(qpos[:, 7:])
    assert (
        rows.ravel().tolist() == [2 * 4 * 4 + 31] * 2 and not env.sim.batch.warning.any()
    )  # four rows a corner


@EVERY
def test_a_mirrored_input_is_the_input_of_the_mirrored_state(task, preset):
    def flip(joints):
        return joints[..., robot.MIRROR_JOINT] * robot.MIRROR_SIGN

    def flip_pose(qpos):
        return np.concatenate(
            [qpos[..., :7] * [1, -1, 1, 1, -1, 1, -1], flip(qpos[..., 7:])], axis=-1
        )

    rng = np.random.default_rng(0)
    poses = STANDING + np.sin(
        np.linspace(0, 2, 100)[:, None] + rng.uniform(0, 6, 38)
    ) * rng.uniform(0, 0.1, 38)
    poses[:, 3:7] /= np.linalg.norm(poses[:, 3:7], axis=1, keepdims=True)
    clips = [Clip("a", 50, poses), Clip("b", 50, flip_pose(poses))]
    same = {"mass": (1, 1), "payload": (0, 0), "gain": (1, 1), "friction": (1, 1)}
    everything = tuple(oli_envs.TASKS[task].observations)
    env = make(task, preset, 2, Scripted, clips, privileged=everything, **same)
    qvel = rng.normal(size=37)
    env.command = torch.tensor([[0.3, 0.2, 0.1], [0.3, -0.2, -0.1]])
    if task == "mimic":
        env.go_to(env.reference.first.unique() + 5)
    last = rng.normal(size=31)
    env.last_action = torch.tensor(np.array([last, flip(last)])).float()
    for _ in range(5):
        place(
            env,
            [poses[9], flip_pose(poses[9])],
            [qvel, [*qvel[:6] * [1, -1, 1, -1, 1, -1], *flip(qvel[6:])]],
        )
    action = torch.randn(1, env.num_actions)
    for _ in range(2):
        obs, result = step(env, torch.cat([action, env.mirror("action", action)]))
    for name, x in obs.items():
        assert torch.equal(env.mirror(name, env.mirror(name, x)), x)
        torch.testing.assert_close(
            env.mirror(name, x[0]), x[1], atol=0.007, rtol=0
        )  # the knees differ by 60 g
    torch.testing.assert_close(result["reward"][0], result["reward"][1])


def test_the_feet_are_where_mujoco_has_them():
    import mujoco

    rng = np.random.default_rng(0)
    model = robot.build_spec().compile()
    kinematics = Kinematics()
    for _ in range(20):
        data = mujoco.MjData(model)
        turn = Rotation.from_euler("ZYX", rng.uniform(-1.2, 1.2, 3))
        data.qpos = [
            0,
            0,
            1,
            *turn.as_quat(scalar_first=True),
            *rng.uniform(robot.LOWER, robot.UPPER),
        ]
        mujoco.mj_kinematics(model, data)
        qpos = torch.tensor(data.qpos).float()[None]
        feet = kinematics.feet(qpos[:, 7:])
        up = kinematics.rotation(qpos[:, 3:7])[:, 2]
        heading = Rotation.from_euler("Z", turn.as_euler("ZYX")[0])
        world = np.array([data.body(f"{foot}_link").xpos - (0, 0, 1) for foot in robot.FEET])
        np.testing.assert_allclose(
            level(feet[:, :, :3, 3], up)[0], heading.inv().apply(world), atol=1e-4
        )
        soles = [data.geom(f"{foot}_sole") for foot in robot.FEET]
        lowest = [
            x.xpos[2] - abs(x.xmat[6:8]) @ robot.SOLE_HALF_SIZE[:2] - x.xmat[8] * 0.01
            for x in soles
        ]
        np.testing.assert_allclose(kinematics.clearance(feet, up, qpos[:, 2])[0], lowest, atol=1e-4)


def test_a_clip_ends_as_a_time_out_and_a_lost_track_as_a_fall():
    nod = np.tile(STANDING, (11, 1))
    nod[:, 7 + J("head_pitch")] = np.arange(11) / 100
    env = make("mimic", "paper", 2, Scripted, [Clip("nod", 100, nod)] * 2)
    env.draw_index = env.reference.first.unique
    env.start()
    for row in range(1, 11):
        assert env.observe()["actor"][0, 99 + J("head_pitch")] == pytest.approx(
            row / 100
        )  # the row to reach
        env.sim.qpos[1, 2] -= 0.06
        _, result = step(env)
        assert result["truncated"].tolist() == [row == 10, 0] and result["terminated"].tolist() == [
            0,
            row % 5 == 0,
        ]
    assert not env.failures.any()  # the paper has no adaptive sampling
    env = make("mimic", "quick", 2, Scripted)
    env.sim.qpos[1, 2] -= 0.3
    index = env.index[1] + 1
    env.step(torch.zeros(2, env.num_actions))
    assert env.failures[index // BIN] == env.failures.sum() == 1


def test_the_papers_imitation_starts_at_each_row_as_often():
    env = make("mimic", "paper", 20000, Scripted, [Clip("", 100, np.tile(STANDING, (500, 1)))] * 2)
    assert (env.index % 500 == 0).float().mean() == pytest.approx(1 / 500, abs=0.001)
    assert (env.index // 100).bincount().tolist() == pytest.approx([2000] * 10, rel=0.1)
    assert (env.index < env.reference.last[env.index]).all()


def test_episodes_start_all_along_the_clips_and_more_often_before_failures():
    torch.manual_seed(0)
    reference = Reference([np.zeros((n, 69)) for n in (1000, 30, 1000)], 50, Kinematics())
    failures = torch.zeros_like(reference.prior)
    starts = reference.draw(failures, 20000)
    assert (starts // 200).unique().tolist() == list(range(11)) and (
        starts < reference.last[starts]
    ).all()
    assert all((starts == first).float().mean() > 0.015 for first in (0, 1000, 1030))
    starts = reference.draw(
        reference.count(failures, torch.tensor([500, 1500]), torch.tensor([True, False])), 20000
    )
    assert ((starts >= 420) & (starts < 500 + BIN)).float().mean() == pytest.approx(0.715, abs=0.02)
