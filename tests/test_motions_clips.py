"""Clips, their rows, the report, and whether the synthetic clips can be carried out."""

import os
import re
import subprocess
import sys

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from oli import InputError, robot
from oli.motions import (
    Clip,
    body,
    check_exportable,
    faults,
    load_motions,
    print_faults,
    read_clips,
    reference_rows,
    report,
    resample,
    save_clips,
)
from oli.motions.readings import JOINT_ORDERS


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def synthetic(cache):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache))
        return {clip.name: clip for clip in load_motions(None)}


def circling(fps):
    """A tilted base that turns at 2 rad/s and goes along x at 1 m/s, while the joints swing."""
    time = np.arange(2 * fps + 1)[:, None] / fps
    turn = Rotation.from_euler("ZYX", time * [2, 0, 0] + [0, 0.3, -0.2])
    quat = turn.as_quat(canonical=True, scalar_first=True)  # its sign changes on the way
    return Clip(
        "circling",
        fps,
        np.hstack([time * [1, 0, 0] + [0, 0, 0.8], quat, np.sin(3 * time + np.arange(31))]),
    )


@pytest.mark.parametrize("fps", [30, 50, 120])
@pytest.mark.parametrize("rate", [50, 100])
def test_rows_match_the_motion_at_any_rate(fps, rate):
    rows = reference_rows(circling(fps), rate)
    time = np.arange(2 * rate + 1)[:, None] / rate
    velocity = Rotation.from_euler("ZYX", time * [2, 0, 0] + [0, 0.3, -0.2]).inv().apply([1, 0, 0])
    phase = 3 * time + np.arange(31)
    ones = np.ones_like(time)
    yaw_rate = 2 * np.cos(0.3) * np.cos(0.2) * ones
    expected = np.hstack(
        [np.sin(phase), 3 * np.cos(phase), ones * [0.8, -0.2, 0.3], velocity, yaw_rate]
    )
    assert rows.dtype == np.float32 and rows.shape == (2 * rate + 1, 69)
    np.testing.assert_allclose(rows[5:-5], expected[5:-5], atol=0.01)
    # The ends have a neighbour on one side only.
    np.testing.assert_allclose(rows, expected, atol=0.2)


def test_resampling_keeps_the_frames_that_coincide():
    clip = circling(50)
    np.testing.assert_allclose(np.abs(resample(clip, 100).qpos[::2]), np.abs(clip.qpos), atol=1e-12)


def test_saved_clips_come_back_exactly(tmp_path):
    clips = [circling(30), Clip("tänzer", 29.876, circling(50).qpos)]
    save_clips(clips, tmp_path / "clips.npz")
    for clip, read in zip(clips, read_clips(tmp_path / "clips.npz"), strict=True):
        assert (clip.name, clip.fps) == (read.name, read.fps) and np.array_equal(
            clip.qpos, read.qpos
        )
    with pytest.raises(InputError, match="lost.npz"):
        read_clips(tmp_path / "lost.npz")


def test_there_are_twenty_synthetic_clips_that_move_and_have_no_fault(synthetic, capsys):
    assert len(synthetic) == 20
    for name, clip in synthetic.items():
        figures = report.measure(clip)
        assert name.startswith("synthetic_") and np.ptp(clip.qpos[:, 7:], axis=0).max() > 0.25
        assert figures["overlap"] == 0 and figures["sole_high"] < 0.1, name
    check_exportable(list(synthetic.values()))
    print_faults(list(synthetic.values()))
    assert capsys.readouterr().err == ""


def test_a_span_cuts_the_synthetic_clips_too(synthetic, cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    for clip in load_motions(None, span=(1, 2.5)):
        assert np.array_equal(clip.qpos, synthetic[clip.name].qpos[50:126])


@pytest.mark.parametrize("heading", [0, 90, 180])  # at 0 and 180, both quaternions are upright
@pytest.mark.parametrize("name", ["walk_forward", "bow_deep", "turn_left"])
def test_unnamed_columns_are_read_in_the_order_that_stands(synthetic, tmp_path, name, heading):
    qpos = synthetic[f"synthetic_{name}"].qpos[:150].copy()
    turn = Rotation.from_euler("z", heading, degrees=True)
    qpos[:, :3] = turn.apply(qpos[:, :3])
    turned = turn * Rotation.from_quat(qpos[:, 3:7], scalar_first=True)
    qpos[:, 3:7] = turned.as_quat(scalar_first=True)
    breadth_first = 7 + np.argsort(JOINT_ORDERS["Isaac Lab"])
    for columns in np.r_[:38], np.r_[:3, 4, 5, 6, 3, 7:38], np.r_[:7, breadth_first]:
        np.savetxt(tmp_path / "take.csv", qpos[:, columns], delimiter=",")
        np.testing.assert_allclose(load_motions(tmp_path, 50)[0].qpos, qpos, atol=1e-12)


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"z": -0.9}, "a link is under the floor"),
        ({"z": 0.2}, "it hovers or stands on something"),
        ({"x": 1.0}, "the root jumps"),
        ({"z": -0.38, "knee": 1.3}, "not on its feet"),
        ({"z": -0.38, "knee": 1.3, "hip_pitch": -1.5}, "it sits"),
    ],
)
def test_grave_faults_are_refused_in_a_file_and_printed_for_a_run(tmp_path, capsys, changes, cause):
    qpos = np.tile(np.r_[0, 0, 0.905, 1, 0, 0, 0, robot.HOME], (201, 1))
    pose = {key: value for key, value in changes.items() if len(key) > 1}
    qpos[100:, 7:] += robot.per_joint(pose)
    qpos[100:, 0] += changes.get("x", 0)
    qpos[100:, 2] += changes.get("z", 0) * np.minimum(np.arange(1, 102) / 3, 1)
    np.savetxt(tmp_path / "take.csv", qpos, delimiter=",")
    with pytest.raises(InputError, match=rf"take.csv: [^;]*{cause}[^;]* at 2\.[01]"):
        load_motions(tmp_path, 50)
    assert np.array_equal(load_motions(tmp_path, 50, span=(0, 1.9))[0].qpos, qpos[:96])
    print_faults([Clip("stored", 50, qpos)])
    assert re.search(f"^stored: .*{cause}", capsys.readouterr().err, re.MULTILINE)


def test_limbs_through_the_body_are_printed_and_not_exported(tmp_path, capsys):
    qpos = np.tile(np.r_[0, 0, 0.905, 1, 0, 0, 0, robot.HOME], (101, 1))
    qpos[50:76, 7:] += robot.per_joint({"left_shoulder_yaw": -1.8, "left_elbow": -1.4})
    np.savetxt(tmp_path / "take.csv", qpos, delimiter=",")
    clips = load_motions(tmp_path, 50)
    assert "take.csv: a limb passes through the body at 1.0-1.5 s" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"take: a limb passes .* cm at 1.0-1.5 s"):
        check_exportable(clips)
    check_exportable(load_motions(tmp_path, 50, span=(0, 0.9)))


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.booleans(), min_size=1, max_size=40).filter(any), st.floats(0, 100))
def test_the_seconds_of_a_fault_cover_its_frames(mask, start):
    text = faults.when(np.array(mask), 10, (start, 200))
    stretches = [list(map(float, part.split("-"))) for part in re.findall(r"[\d.-]+", text)]
    times = start + np.flatnonzero(mask) / 10
    assert all(any(s[0] - 1e-6 <= time <= s[-1] + 1e-6 for s in stretches) for time in times)
    assert all(np.abs(times - end).min() < 0.1001 for stretch in stretches for end in stretch)


def test_the_floor_can_supply_the_forces_of_the_synthetic_clips(synthetic):
    """The feet on the floor must span the centre of pressure that inverse dynamics asks for."""
    model = robot.build_spec().compile()
    data = mujoco.MjData(model)
    needed = np.zeros(model.nv)
    for name, clip in synthetic.items():
        qpos = clip.qpos
        qvel = np.zeros((len(clip.qpos) - 1, model.nv))
        for i, velocity in enumerate(qvel):
            mujoco.mj_differentiatePos(model, velocity, 1 / clip.fps, qpos[i], qpos[i + 1])
        corners = body.sole_corners(*body.link_poses(qpos))
        for i in range(1, len(qvel), 2):
            data.qpos = qpos[i]
            data.qvel = (qvel[i - 1] + qvel[i]) / 2
            data.qacc = (qvel[i] - qvel[i - 1]) * clip.fps
            for stage in mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel:
                stage(model, data)
            mujoco.mj_rne(model, data, 1, needed)
            force = needed[:3]
            moment = data.xmat[1].reshape(3, 3) @ needed[3:6] + np.cross(qpos[i, :3], force)
            point = np.array([-moment[1], moment[0]]) / force[2]
            edges = ConvexHull(corners[i][corners[i, ..., 2] < 0.002][:, :2]).equations
            assert (edges @ [*point, 1]).max() < -0.01, (name, i)
            assert np.hypot(*force[:2]) < 0.3 * force[2], (name, i)


@pytest.mark.parametrize(
    "columns, change, warning",
    [
        (2, lambda time: 0.05, "hovers"),
        (2, lambda time: -0.05, "sinks"),
        (0, lambda time: 0.1 * time, "slips"),
        (7 + robot.JOINTS.index("head_yaw"), lambda time: 1.0, "past limits"),
        (7 + robot.JOINTS.index("head_yaw"), lambda time: 0.5 * (time > 1), "too fast"),
        (7 + robot.JOINTS.index("left_elbow"), lambda time: -1.3, None),
    ],
)
def test_the_report_flags_a_spoiled_walk(synthetic, columns, change, warning):
    qpos = synthetic["synthetic_walk_forward"].qpos.copy()
    qpos[:, columns] += change(np.arange(len(qpos)) / 50)
    assert report.warnings(Clip("spoiled", 50, qpos)) == ([warning] if warning else [])


def test_the_report_measures_legs_in_each_other():
    qpos = np.tile(np.r_[0, 0, 0.9, 1, 0, 0, 0, robot.per_joint({"shoulder_pitch": -1.5})], (2, 1))
    # Each foot, 0.7 m below its hip's roll joint and 0.13 m out, comes to the middle. Their
    # capsules' radius is 5 cm.
    qpos[1, 7:] += robot.per_joint({"left_hip_roll": -0.163, "right_hip_roll": 0.163})
    assert body.penetration(qpos)[0] == pytest.approx([0, 0.1], abs=0.005)


def test_a_cached_start_imports_nothing_slow(synthetic, cache):
    code = "import sys, oli.motions as m\n"
    code += "m.reference_rows(m.load_motions(None)[0], 50)\n"
    code += "print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"XDG_CACHE_HOME": str(cache)}
    )
    assert not {"mink", "scipy", "pooch", "torch"} & set(modules.decode().split())
