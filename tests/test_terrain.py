"""Rough ground, on whichever simulator this virtual environment has."""

import math
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close
from training import settings

import oli_envs
from oli import InputError, robot, terrain

CPU = torch.device("cpu")
SIDE = torch.linspace(-terrain.HALF_WIDTH, terrain.HALF_WIDTH, terrain.POINTS)
Y, X = torch.meshgrid(SIDE, SIDE, indexing="ij")
STRAIGHT = 0.9074  # m from the base down to the soles, with all joints at 0
INNER_EDGE = 0.1283 + 0.0016596 - 0.047  # m from the base to a sole, sideways


@pytest.fixture
def make(sim_name, monkeypatch):
    def make(heights=None, envs=1, seed=0):
        if heights is not None:
            monkeypatch.setattr(terrain, "draw_heights", lambda: heights)
        torch.manual_seed(seed)
        args = settings(flags=f"--terrain rough --sim {sim_name} --privileged ground")
        return oli_envs.make_env(replace(args, push=0, friction=(1, 1)), envs, CPU)

    return make


def stand(env, position, turn=(1, 0, 0, 0)):
    qpos = torch.tensor([[*position, *turn, *[0] * 31]]).float()
    env.set_state(env.everywhere, qpos, torch.zeros(1, 37))
    return env.state


def settle(env, steps=10):
    """With stiff, straight legs."""
    for _ in range(steps):
        state = env.sense(*env.sim.step(torch.zeros(env.num_envs, 31)))
    return state


def test_a_robot_stands_on_a_slope(make):
    env = make(0.08 * (X + 32) + 0.05 * (32 - Y))
    normal = np.array([-0.08, 0.05, 1]) / math.hypot(0.08, 0.05, 1)
    turn = Rotation.align_vectors(normal, [0, 0, 1])[0].as_quat(scalar_first=True)
    under = np.array([3, -4, 0.08 * 35 + 0.05 * 36])
    above = stand(env, under + STRAIGHT * normal + [0, 0, 0.02], turn)
    assert above.clearance[0].tolist() == pytest.approx([0.02, 0.02], abs=2e-4)
    assert above.height.item() == pytest.approx(STRAIGHT / normal[2] + 0.02, abs=2e-4)
    assert not above.contact.any() and not env.has_fallen()

    landed = settle(env)
    assert landed.contact.all() and landed.clearance.min() > -0.004
    assert (above.height - landed.height).item() == pytest.approx(0.02, abs=0.004)
    stand(env, under + [0, 0, 0.6])  # far over z = 0, and yet too low
    assert env.has_fallen()


def test_a_robot_stands_with_one_foot_on_a_step(make):
    env = make(0.08 * (Y > 0) + 1.0 * (X > -9))  # which rises between y = 0 and y = 0.25
    y = 0.25 - INNER_EDGE + 0.003
    above = stand(env, [0, y, 1.08 + STRAIGHT + 0.005])
    riser = 0.08 * (y - INNER_EDGE) / 0.25  # under the right sole's inner edge
    assert above.clearance[0].tolist() == pytest.approx([0.005, 0.085 - riser], abs=2e-4)
    heights = env.observe()["privileged"].view(2, 6)[:, 0] / 10
    wanted = [0.08 - 0.32 * y, -0.32 * (INNER_EDGE + 0.047)]  # over the ground under the base
    assert heights.tolist() == pytest.approx(wanted, abs=2e-4)

    landed = settle(env, 4)
    assert landed.contact[0].tolist() == [True, False]
    assert landed.clearance[0, 0].item() == pytest.approx(0, abs=0.004)


def test_on_bumps_a_falling_robot_is_stopped_where_its_soles_are_said_to_touch(make):
    """Isaac Lab keeps four contacts of a sole at most, so a few soles sink deeper there."""
    env = make(envs=64)
    env.age += terrain.CURRICULUM_SECONDS
    env.start()
    assert env.state.clearance.amin(1).tolist() == pytest.approx([0.01] * 64, abs=1e-4)
    for _ in range(10):
        landed = env.sense(*env.sim.step(env.state.q))
    depth = -landed.clearance.amin(1)
    assert landed.contact.any(1).all() and depth.quantile(0.9) < 0.005 and depth.max() < 0.02


def test_heights_are_those_of_mujocos_height_field():
    torch.manual_seed(0)
    heights = terrain.draw_heights()
    model = terrain.lay(robot.build_spec(), heights).compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    places = torch.empty(200, 2).uniform_(-31, 31)
    floor = model.geom("floor").id
    drops = [mujoco.mj_rayHfield(model, data, floor, [*xy, 5], [0, 0, -1]) for xy in places]
    assert_close(terrain.height_at(heights, places), 5 - torch.tensor(drops), atol=1e-4, rtol=0)


def test_the_seed_makes_the_ground(make):
    first, again, other = (make(seed=seed).ground for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_episodes_start_on_ever_rougher_ground_and_time_out_at_its_edge(make):
    env = make(envs=32)
    spreads = []
    for share in (0, 0.25, 1):
        env.age = torch.tensor(share * terrain.CURRICULUM_SECONDS)
        env.start()
        spreads.append(env.observe()["privileged"].std() / 10)
    assert spreads[0] < 0.001 < spreads[1] < 0.5 * spreads[2]
    assert not env.is_out_of_time().any()
    env.state.qpos[0, 1] = 0.5 - terrain.HALF_WIDTH
    assert env.is_out_of_time().nonzero().tolist() == [[0]]


def test_only_the_critic_sees_the_ground_and_mirrors_it(make):
    torch.manual_seed(0)
    heights = terrain.draw_heights()[:1].expand(terrain.POINTS, -1) + 0.1 * Y.abs().cos()
    env = make(heights - heights.min(), envs=2)
    qpos = env.state.qpos.clone()
    qpos[:, :2] = torch.tensor([[3, 1.1], [3, -1.1]])
    qpos[:, 3:7] = torch.tensor([[0.8, 0, 0, 0.6], [0.8, 0, 0, -0.6]])
    env.set_state(env.everywhere, qpos, env.state.qvel)
    seen = env.observe()["privileged"]
    assert_close(env.mirror("privileged", seen[0]), seen[1], atol=1e-3, rtol=0)
    assert (seen[0] - seen[1]).abs().max() > 0.1
    assert torch.equal(env.observe()["critic"][:, -12:], seen)
    assert env.observe()["actor"].shape == (2, 510) and "ground" not in settings().critic


def test_flags_that_do_not_fit_the_terrain_are_refused():
    with pytest.raises(InputError, match="--privileged velocity ground: .* add --terrain rough"):
        settings(flags="--privileged velocity ground")
    with pytest.raises(InputError, match="--terrain rough: this is for walking"):
        settings("mimic", flags="--terrain rough")
