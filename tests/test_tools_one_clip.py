"""`oli export --clip`: the folder for LimX's mimic_controller, and the clip as it is played."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from scipy.spatial.transform import Rotation

from oli import robot
from oli.motions import Clip, blend, body, reference_rows
from oli_tools.evaluate import measure
from oli_tools.export import export
from oli_tools.params import clip_from_rows
from oli_tools.play import PRETRAINED
from oli_tools.policy import open_policy

HEAD_SWAPPED = np.r_[:15, 16, 15, 17:31]


@pytest.fixture(scope="module")
def folder(tiny_runs, tmp_path_factory):
    """Copy it before changing it."""
    out = tmp_path_factory.mktemp("one_clip")
    export(tiny_runs["mimic"], out, clip="nod")
    return out


@pytest.fixture(scope="module")
def in_stride():
    """A second from the middle of a walk along an arc."""
    (clip,) = open_policy(PRETRAINED["mimic"], clip="synthetic_walk_in_arc").clips
    return Clip("stride", clip.fps, clip.qpos[round(3 * clip.fps) : round(4 * clip.fps)])


def test_the_graph_takes_their_vector_and_gives_absolute_angles(folder, tiny_runs):
    """The vector is built here as their program builds it, and not by our own function."""
    config = yaml.safe_load((folder / "mimic_param.yaml").read_text())["HumanoidRobotCfg"]
    rows = np.load(folder / "clips/nod.npy")
    assert config["motion_frames"] == len(rows)
    rows = rows[:, np.r_[HEAD_SWAPPED, 31 + HEAD_SWAPPED, 62:69]]
    onnx.checker.check_model(folder / "policy/default/policy.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "policy/default/policy.onnx")
    own = open_policy(tiny_runs["mimic"])
    rng = np.random.default_rng(0)
    home = robot.HOME / robot.ACTION_SCALE
    for step in (0, 1, 40, len(rows) - 1, len(rows) + 9):
        imu = rng.normal(size=6)
        offset, rate, action = 0.1 * rng.normal(size=(3, 31))
        action *= step > 0
        joints = robot.HOME + offset, rate, action + home * (step > 0)
        phase = min(step / len(rows), 1)
        theirs = np.r_[imu, *(x[HEAD_SWAPPED] for x in joints), phase, rng.normal(size=38)]
        ours = np.r_[imu, offset, rate, action, rows[min(step + 1, len(rows) - 1)]]
        (actions,) = session.run(None, {"obs": theirs.astype(np.float32)})[0]
        (expected,) = own(ours[None].astype(np.float32))
        np.testing.assert_allclose(actions[HEAD_SWAPPED], expected + home, atol=1e-4)


def test_the_encoders_take_the_history_that_the_yaml_states(folder):
    size = yaml.safe_load((folder / "mimic_param.yaml").read_text())["HumanoidRobotCfg"]["size"]
    history = np.ones(size["observations_size"] * size["obs_history_length"], np.float32)
    for name, width in zip(["lin", "priv"], size["encoder_output_size"], strict=True):
        session = onnxruntime.InferenceSession(folder / f"policy/default/{name}_encoder.onnx")
        assert session.run(None, {"history": history})[0].shape == (width,)


def test_a_clip_in_mid_stride_is_kept_whole_between_two_rests(in_stride):
    played = blend.from_rest_to_rest(in_stride, round(in_stride.fps))
    rows = reference_rows(played, played.fps)
    at_rest = np.r_[robot.HOME, np.zeros(31), robot.STANDING_HEIGHT, np.zeros(6)]
    np.testing.assert_allclose(rows[[0, -1]], [at_rest, at_rest], atol=0.01)
    start = np.abs(played.qpos - in_stride.qpos[0]).sum(1).argmin()
    np.testing.assert_allclose(
        played.qpos[start:][: len(in_stride.qpos)], in_stride.qpos, atol=1e-6
    )

    assert (np.abs(rows[:, 31:62]) < robot.SPEED_LIMIT).all()
    height, speed = body.footing(body.sole_corners(*body.link_poses(played.qpos)), played.fps)
    assert np.abs(height.min(1)).max() < 0.01
    assert speed[height < 0.002].mean() < 0.05  # it steps, and does not slide


def test_a_clip_that_stands_at_both_ends_is_unchanged():
    qpos = np.tile(blend.STANDING, (30, 1))
    qpos[10:20, 7 + robot.JOINTS.index("head_yaw")] = 0.05
    np.testing.assert_allclose(blend.from_rest_to_rest(Clip("", 50, qpos), 50).qpos, qpos)


def test_rows_turn_back_into_their_clip(in_stride):
    rate = round(in_stride.fps)
    qpos = clip_from_rows("", reference_rows(in_stride, rate), rate).qpos
    first = in_stride.qpos[0]
    heading = Rotation.from_euler("z", blend.euler(first[3:7])[0])
    travel = heading.apply(qpos[:, :3]) + [*first[:2], 0]
    np.testing.assert_allclose(travel, in_stride.qpos[:, :3], atol=0.005)


def test_it_is_evaluated_until_after_its_end(tmp_path, oli, sim_name):
    printed = oli("export", PRETRAINED["mimic"], tmp_path, "--clip", "synthetic_wave_left")
    assert "for LimX's mimic_controller" in printed and printed.splitlines()[-1][:5] == "PASS:"
    (row,) = measure(tmp_path, sim=sim_name)["trials"]
    steps = len(np.load(tmp_path / "clips/synthetic_wave_left.npy"))
    assert row["seconds"] == pytest.approx((steps - 1) / open_policy(tmp_path).rate + 2)


@pytest.mark.parametrize("name", ["policy/default/lin_encoder.onnx", "clips/nod.npy"])
def test_a_missing_file_is_named(name, folder, tmp_path, refusal):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / name).unlink()
    assert f"{name} is missing" in refusal("eval", copy)


def test_the_clip_cannot_be_changed_inside_the_graph(folder, head_clips, tmp_path, refusal):
    assert "export from its run" in refusal("export", folder, tmp_path)
    assert "give --motions to its run" in refusal("eval", folder, "--motions", head_clips)


def test_a_wrong_clip(tiny_runs, tmp_path, refusal):
    flags = tmp_path / "out", "--clip", "wave"
    assert "choose from nod, shake" in refusal("export", tiny_runs["mimic"], *flags)
    assert "leave out --clip" in refusal("export", tiny_runs["velocity"], *flags)
    assert not (tmp_path / "out").exists()


def test_an_export_of_many_clips_takes_its_place_whole(folder, tiny_runs, tmp_path, oli):
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert "No controller of LimX's runs it" in oli("export", tiny_runs["mimic"], copy)
    assert [file.name for file in copy.glob("*.yaml")] == ["clips_param.yaml"]
    assert [file.name for file in copy.rglob("*.onnx")] == ["policy.onnx"]


@pytest.mark.parametrize("flags", ["", "--clip synthetic_walk_forward"])
def test_limxs_program_runs_an_export(flags, reference_data, tmp_path, oli):
    program = reference_data / "tools/judge_program.py"
    if not program.is_file():
        pytest.skip("OLI_REFERENCE_DATA holds nothing that runs LimX's program")
    oli("export", PRETRAINED["mimic" if flags else "velocity"], tmp_path, *flags.split())
    result = subprocess.run([sys.executable, program, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
