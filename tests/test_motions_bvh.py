"""BVH files and retargeting. The performer is a synthetic walk, written in many dialects."""

import json
import re

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from oli import InputError, robot
from oli.motions import (
    Clip,
    body,
    check_exportable,
    load_motions,
    reference_rows,
    report,
    resample,
    synthetic,
)
from oli.motions.balance import centre_over, pressure_under
from oli.motions.human import read_human
from oli.motions.retarget import retarget
from oli.motions.shoulders import shoulder_angles

# fmt: off
SKELETON = {  # parent, offset (x forward, z up), and the link of Oli's whose rotation it takes
    "Hips":     (None,      (0, 0, 0),         "base"),
    "Spine":    ("Hips",    (0, 0, 0.16),      "waist_pitch"),
    "Head":     ("Spine",   (0, 0, 0.42),      "head_pitch"),
    "*Arm":     ("Spine",   (0, 0.2, 0.28),    "*shoulder_yaw"),
    "*ForeArm": ("*Arm",    (0, 0, -0.27),     "*elbow"),
    "*Hand":    ("*ForeArm", (0, 0, -0.23),    "*wrist_roll"),
    "*UpLeg":   ("Hips",    (0, 0.09, 0),      "*hip_yaw"),
    "*Leg":     ("*UpLeg",  (0, 0, -0.467),    "*knee"),
    "*Foot":    ("*Leg",    (0, 0, -0.385),    "*ankle_roll"),
}
# fmt: on
XSENS = {
    "UpLeg": "Hip",
    "Leg": "Knee",
    "Foot": "Ankle",
    "ForeArm": "Elbow",
    "Arm": "Shoulder",
    "Hand": "Wrist",
}
UNREAL = {
    "UpLeg": "thigh",
    "Leg": "calf",
    "Foot": "foot",
    "ForeArm": "lowerarm",
    "Arm": "upperarm",
    "Hand": "hand",
}


def write_bvh(
    clip, name=lambda side, part: side + part, unit=100.0, z_up=False, order="ZXY", **dialect
):
    """`clip` as a human's BVH. Dialects: `six` channels, a `t_pose`, a `twisted` rest pose."""
    position, quat = body.link_poses(clip.qpos)
    axes = Rotation.identity() if z_up else Rotation.from_matrix([[0, 1, 0], [0, 0, 1], [1, 0, 0]])
    lines = ["HIERARCHY"]
    columns = []
    random = np.random.default_rng(0)
    arms, legs, feet = (
        Rotation.random(rng=random) if dialect.get("twisted") else axes for _ in range(3)
    )

    def joint(key, side, parent_turn, parent_rest):
        _, offset, link = SKELETON[key]
        rest = (
            arms
            if "Arm" in key or "Hand" in key
            else legs
            if "Leg" in key
            else feet
            if "Foot" in key
            else axes
        )
        index = body.LINK_NAMES.index(link.replace("*", f"{side.lower()}_"))
        turn = axes * Rotation.from_quat(quat[:, index], scalar_first=True) * rest.inv()
        offset = unit * parent_rest.apply(np.multiply(offset, [1, -1 if side == "Right" else 1, 1]))
        moves = key == "Hips" or dialect.get("six", False)
        channels = [f"{axis}position" for axis in "XYZ" if moves] + [
            f"{axis}rotation" for axis in order
        ]
        lines.extend([f"{'ROOT' if key == 'Hips' else 'JOINT'} {name(side, key.strip('*'))}", "{"])
        lines.extend(
            ["OFFSET {} {} {}".format(*offset), f"CHANNELS {len(channels)} {' '.join(channels)}"]
        )
        if moves:
            columns.append(
                unit * axes.apply(position[:, 0])
                if key == "Hips"
                else np.tile(offset, (len(quat), 1))
            )
        columns.append((parent_turn.inv() * turn).as_euler(order, degrees=True))
        if dialect.get("t_pose"):
            columns[-1][0] = 0
        children = [child for child in SKELETON if SKELETON[child][0] == key]
        for child in children:
            for child_side in [side] if side or "*" not in child else ["Left", "Right"]:
                joint(child, child_side, turn, rest)
        if not children:
            lines.extend(
                [
                    "End Site",
                    "{",
                    "OFFSET {} {} {}".format(*unit * rest.apply([0.14, 0, -0.05])),
                    "}",
                ]
            )
        lines.append("}")

    joint("Hips", "", Rotation.identity(), axes)
    lines += ["MOTION", f"Frames: {len(quat)}", f"Frame Time: {1 / clip.fps:.7f}"]
    return (
        "\n".join(lines + [" ".join(f"{value:.6f}" for value in row) for row in np.hstack(columns)])
        + "\n"
    )


@pytest.fixture(autouse=True)
def own_cache(request, tmp_path, monkeypatch):
    """An empty one, except that the tests of real recordings share theirs."""
    folder = tmp_path.parent if "reference_data" in request.fixturenames else tmp_path
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))


@pytest.fixture(scope="module")
def walk():
    qpos = synthetic.perform(
        0.65, [synthetic.WALK_LEFT, synthetic.WALK_RIGHT], 2, np.array([0.3, 0, 0])
    )
    return Clip("walk", 50, qpos[20:121])


@pytest.fixture
def load(tmp_path):
    def load(text, name="take.bvh", **options):
        (tmp_path / name).write_bytes(text.encode())
        return load_motions(tmp_path / name, **options)[0]

    return load


def test_the_robot_does_what_the_performer_does(walk, load):
    clip = load(write_bvh(walk))
    assert clip.name == "take" and clip.seconds == pytest.approx(2)
    error = np.abs(reference_rows(clip, 50) - reference_rows(walk, 50))
    assert error[:, :31].mean() < 0.02 and error[:, :31].max() < 0.2 and error[:, 62].max() < 0.02
    assert report.warnings(clip) == []


@pytest.mark.parametrize(
    "dialect",
    [
        {"name": lambda side, part: f"mixamorig:{side}{part}"},
        {"name": lambda side, part: side + XSENS.get(part, part)},
        {"name": lambda side, part: f"{UNREAL[part]}_{side[0].lower()}" if side else part.lower()},
        {"unit": 1.0, "z_up": True},
        {"order": "YZX", "six": True},
        {"twisted": True},
    ],
)
def test_every_dialect_gives_the_same_clip(walk, load, dialect):
    expected = reference_rows(load(write_bvh(walk)), 50)
    np.testing.assert_allclose(
        reference_rows(load(write_bvh(walk, **dialect)), 50), expected, atol=0.02
    )


@pytest.mark.parametrize("fps", [30, 120])
def test_the_frame_rate_does_not_change_the_speed(walk, load, fps):
    expected, rows = (
        reference_rows(load(write_bvh(clip)), 50) for clip in (walk, resample(walk, fps))
    )
    assert rows.shape == expected.shape
    assert (
        np.abs(rows - expected)[:, 62:].max() < 0.05
        and np.abs(rows - expected)[:, :31].max() < 0.05
    )


def test_a_leading_t_pose_is_dropped(walk, load):
    padded = Clip("walk", 50, np.vstack([walk.qpos[:1], walk.qpos]))
    clip = load(write_bvh(padded, t_pose=True, twisted=True))
    np.testing.assert_allclose(clip.qpos, load(write_bvh(walk, twisted=True)).qpos, atol=1e-3)


def test_windows_text_gives_the_same_clip(walk, load):
    text = write_bvh(walk)
    assert np.array_equal(
        load("\ufeff" + text.replace("\n", " \r\n\r\n"), "TAKE.BVH").qpos, load(text).qpos
    )


def test_an_unknown_skeleton_needs_a_map(walk, load, tmp_path):
    text = write_bvh(walk).replace("LeftLeg", "Bone 7")
    with pytest.raises(InputError, match="no joint matches left_knee; pass --joint-map.*Bone 7"):
        load(text)
    names = tmp_path / "names.json"
    for wrong, message in (
        ("[1]", "not a joint map"),
        ('{"knee": "x"}', "names knee"),
        ('{"head": "x"}', "no joint 'x'"),
    ):
        names.write_text(wrong)
        with pytest.raises(InputError, match=message):
            load(text, joint_map=names)
    names.write_text(json.dumps({"left_knee": "Bone 7"}))
    assert np.array_equal(load(text, joint_map=names).qpos, load(write_bvh(walk)).qpos)


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda text: "", "empty"),
        (lambda text: text[:500], "cut off"),
        (lambda text: text[:-40], r"line \d+ has \d+ values, not 48"),
        (lambda text: text.rsplit("\n", 3)[0], "announces 101 frames but holds 99"),
        (lambda text: text[: text.rindex(" ")] + " nan", "not finite"),
        (lambda text: text.replace("0.0200000", "0.0008"), "it lasts 0.08 s"),
        (lambda text: text.replace("0.0200000", "0"), "frame rate"),
        (lambda text: re.sub(r"\n\S+(?=.*\n$)", "\n9000", text), "root jumps .* at 2.0 s"),
        (lambda text: re.sub("OFFSET.*", "OFFSET 0 0 0", text), "no toe"),
        (
            lambda text: re.sub("(LeftHand\n{\nOFFSET).*", r"\1 0 0 0", text),
            "left_elbow and left_wrist are in one",
        ),
        (lambda text: text.replace("}", "", 1), "HIERARCHY breaks off"),
        (
            lambda text: text.replace("Zrotation Xrotation", "Zrotation Zrotation", 1),
            "channel twice",
        ),
    ],
)
def test_a_bad_file_is_named_with_its_fault(walk, load, damage, message):
    with pytest.raises(InputError, match=f"take.bvh: .*{message}") as error:
        load(damage(write_bvh(walk)))
    assert "\n" not in str(error.value)


def test_the_cache_is_used_and_mends_itself(walk, load, tmp_path, monkeypatch):
    first = load(write_bvh(walk))
    (entry,) = (tmp_path / "cache").rglob("*.npz")
    entry.write_bytes(entry.read_bytes()[:100])
    assert np.array_equal(load(write_bvh(walk)).qpos, first.qpos)
    monkeypatch.setattr("oli.motions.load.convert", lambda *_: pytest.fail("retargeted again"))
    assert np.array_equal(load(write_bvh(walk), "renamed.bvh").qpos, first.qpos)
    monkeypatch.setattr("oli.motions.cache.code_digest", lambda: b"other code")
    with pytest.raises(pytest.fail.Exception):
        load(write_bvh(walk))


@pytest.mark.parametrize("seed", range(4))
def test_wild_motion_stays_within_the_limits(monkeypatch, seed):
    monkeypatch.setattr("oli.motions.human.judge", lambda *_: [])
    random = np.random.default_rng(seed)
    base = random.normal([0, 0, 0.9, 3, 0, 0, 0], 0.3, (5, 7))
    poses = np.hstack([base, random.uniform(-1, 1, (5, 12)), random.uniform(-2, 2, (5, 19))])
    human = read_human(write_bvh(resample(Clip("wild", 3, poses), 50)), {})
    figures = report.measure(Clip("fit", 50, retarget(human)[0]))
    assert np.isfinite(list(figures.values())).all()
    assert figures["past_limit"] == figures["too_fast"] == 0


@pytest.mark.parametrize("side, sign", [("left", 1), ("right", -1)])
def test_an_arm_goes_up_the_side_without_a_flip(side, sign):
    angles = np.linspace([0.2, 0.1 * sign, 0], [0.2, 2.9 * sign, -0.5 * sign], 100)
    assert np.abs(shoulder_angles(Rotation.from_euler("YXZ", angles), side) - angles).max() < 0.06


def test_the_pendulum_presses_where_it_is_told():
    pressure = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1, 0]
    np.testing.assert_allclose(
        pressure_under(centre_over(pressure))[1:-1], pressure[1:-1], atol=1e-9
    )


@pytest.mark.parametrize("name", ["02_01", "07_01", "12_02", "16_32", "27_01", "29_01"])
def test_real_walks_keep_their_stance_foot_planted(reference_data, name):
    (clip,) = load_motions(reference_data / "mocap" / f"{name}.bvh")
    assert report.warnings(clip) == [] and report.measure(clip)["sole_high"] < 1


def test_the_cmu_clips_pass_untilted_and_can_be_exported(reference_data, capsys):
    clips = load_motions(reference_data / "mocap")
    check_exportable(clips)
    notes = re.findall(r"(\w+)\.bvh: (.*?) at ", capsys.readouterr().err + " at ", re.DOTALL)
    assert len(clips) == 20
    assert notes == [(name, "a sole slips on the floor") for name in ("02_03", "06_08", "35_17")]


def test_a_real_dance_whose_soles_stay_up_is_refused(reference_data):
    with pytest.raises(InputError, match="both soles off the floor at 2.0-4.4 s, 5.4-9.4 s"):
        load_motions(reference_data / "formats/jesse_dance.bvh")


@pytest.mark.parametrize("name", ["wave_hello", "bvh_test2", "AV_8Walk_Meredith_HVHA_Rep1", "walk"])
def test_real_dialects_give_an_upright_robot_near_its_human(reference_data, name):
    file = reference_data / "formats" / f"{name}.bvh"
    clip = load_motions(file)[0]
    figures = report.measure(clip, read_human(file.read_text(), {}).position)
    rows = reference_rows(clip, 50)
    assert np.abs(rows[:, 63:65]).mean() < 0.25 and rows[:, 62].min() > 0.6
    assert figures["feet"] < 7 and figures["pelvis"] < 10 and figures["hands"] < 15
    assert set(report.warnings(clip)) <= {"slips"}


@pytest.mark.parametrize("name", ["02_10", "06_08"])  # hands that rub the body, and legs that cross
def test_real_clips_do_not_collide_in_limx_model(reference_data, name):
    # MuJoCo refuses its commas.
    text = (reference_data / "limx/xml/HU_D04_01.xml").read_text().replace(", ", " ")
    model = mujoco.MjModel.from_xml_string(
        text.replace("../meshes", str(reference_data / "limx/meshes"))
    )
    data = mujoco.MjData(model)
    columns = [model.joint(f"{joint}_joint").qposadr[0] for joint in robot.JOINTS]
    for qpos in load_motions(reference_data / "mocap" / f"{name}.bvh")[0].qpos:
        data.qpos[:7] = qpos[:7]
        data.qpos[columns] = qpos[7:]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        assert data.contact.dist.min(initial=0) > -0.01
