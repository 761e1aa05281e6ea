"""What a person does, and in which scene: the gate must tell good motion from what Oli cannot do.

The performer moves in its sagittal plane, given by formulas for its hips and ankles.
"""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from oli import InputError
from oli.motions import load_motions, reference_rows
from oli.motions.human import read_human

FPS = 30
TIME = np.arange(3 * FPS + 1) / FPS
BONE = 0.43  # m: a thigh, or a shin
# fmt: off
SKELETON = {  # parent and offset, with y up and z forward. "*" is a side, and "." an End Site.
    "Hips":     (None,       (0, 0, 0)),
    "Chest":    ("Hips",     (0, 0.25, 0)),
    "Neck":     ("Chest",    (0, 0.25, 0)),
    "Head":     ("Neck",     (0, 0.1, 0)),
    ".head":    ("Head",     (0, 0.15, 0)),
    "*Arm":     ("Chest",    (0.2, 0.2, 0)),
    "*ForeArm": ("*Arm",     (0, -0.28, 0)),
    "*Hand":    ("*ForeArm", (0, -0.26, 0)),
    ".hand":    ("*Hand",    (0, -0.1, 0)),
    "*Thigh":   ("Hips",     (0.1, 0, 0)),
    "*Shin":    ("*Thigh",   (0, -BONE, 0)),
    "*Foot":    ("*Shin",    (0, -BONE, 0)),
    ".foot":    ("*Foot",    (0, -0.07, 0.16)),
}
# fmt: on
SCENES = {"y": (0, 0, 0), "z": (90, 0, 0), "x": (0, 0, -90), "-y": (180, 0, 0), "-z": (-90, 0, 0)}


def pose(hips, left, right=None, lean=0.0, arms=0.0):
    """Rows of the hips' (forward, up), both ankles', and the pitches of the trunk and the arms."""
    values = [*hips, *left, *(right or left), lean, arms]
    return np.column_stack([np.broadcast_to(value, TIME.shape) for value in values])


def blend(first, second, start, end):
    share = (1 - np.cos(np.pi * np.clip((TIME - start) / (end - start), 0, 1)))[:, None] / 2
    return first + share * (second - first)


def gait(speed=0.7, period=1.0, stance=0.6, height=0.87, slope=0.0, lift=0.08, lean=0.0):
    feet = []
    for phase in 0, 0.5:
        steps, part = np.divmod(TIME / period + phase, 1)
        swing = np.clip((part - stance) / (1 - stance), 0, 1)
        forward = speed * period * (steps + (1 - np.cos(np.pi * swing)) / 2 - phase + stance / 2)
        feet.append((forward, 0.07 + slope * forward + lift * np.sin(np.pi * swing) ** 2))
    return pose((speed * TIME, height + slope * speed * TIME), *feet, lean)


def hop(flight, contact):
    time = TIME % (contact + flight) - contact
    air = np.maximum(9.81 / 2 * time * (flight - time), 0)
    dip = np.minimum(0.15 * np.sin(np.pi * time / contact), 0) * (time < 0)
    return pose((0, 0.9 + air + dip), (0, 0.07 + air))


STAND = pose((0, 0.91), (0, 0.07), arms=-0.3 * np.sin(TIME))
SQUAT = pose((-0.15, 0.42), (0, 0.07), lean=0.6, arms=-1.5)
KNEEL = pose((0.43, 0.5), (0, 0.08))
SUPINE = pose((-0.84, 0.1), (0, 0.07), lean=-np.pi / 2, arms=-np.pi / 2)
HANDSTAND = pose((0, 1.02), (0, 1.86), lean=np.pi)
CRAWL = pose((0.3 * TIME, 0.5), (0.3 * TIME - 0.43, 0.08), lean=1.4)
SCISSORS = np.interp(TIME % 1.2, [0.3, 0.6, 0.9, 1.2], [0.15, -0.15, -0.15, 0.15])
GOOD = {
    "stand": STAND,
    "walk": gait(),
    "crouched walk": gait(height=0.62, lean=0.5),
    "run": gait(speed=2.5, period=0.7, stance=0.35, height=0.85, lift=0.3, lean=0.15),
    "march on the spot": gait(speed=0, lift=0.25),
    "jump": hop(0.6, 0.9),
    "hop": hop(0.3, 0.25),
    "scissor jumps": hop(0.3, 0.3) + SCISSORS[:, None] * [0, 0, 1, 0, -1, 0, 0, 0],
    "squat": blend(STAND, SQUAT, 0.5, 1.5),
    "squat throughout": SQUAT,
    "toe touch": blend(STAND, pose((-0.2, 0.85), (0, 0.07), lean=2.0), 0, 1),
    "lunge": pose((0, 0.62), (0.4, 0.07), (-0.5, 0.07)),
    "arabesque": pose((-0.05, 0.91), (0, 0.07), (-0.88, 0.85), lean=1.2),
}
BAD = {  # the motion, its cause, and the seconds at which that starts and ends
    "kneel": (blend(STAND, KNEEL, 1.5, 2), "not on its feet", 1.9, 3),
    "lie": (SUPINE, "not on its feet", 0, 3),
    "get up": (blend(SUPINE, STAND, 1.8, 2.3), "not on its feet", 0, 1.9),
    "crawl": (CRAWL, "not on its feet", 0, 3),
    "handstand": (HANDSTAND, "upside down", 0, 3),
    "sit": (blend(STAND, pose((-0.43, 0.5), (0, 0.07)), 1, 1.5), "sits", 1.3, 3),
    "plank": (pose((0.78, 0.45), (0, 0.15), lean=1.25), "not on its feet", 0, 3),
    "bear stand": (pose((0.55, 0.72), (0, 0.07), lean=1.7), "on its hands", 0, 3),
    "stairs up": (gait(speed=0.5, height=0.8, slope=0.6), "stairs", 0, 3),
    "stairs down": (gait(speed=0.5, height=0.8, slope=-0.6), "stairs", 0, 3),
    "ramp": (gait(height=0.84, slope=0.25), "slope", 0, 3),
    "levitate": (blend(STAND, STAND + [0, 0.3, 0, 0.3, 0, 0.3, 0, 0], 1, 1.5), "hovers", 0.8, 1.8),
    "in place": (gait() - 0.7 * TIME[:, None] * [1, 0, 1, 0, 1, 0, 0, 0], "never moves", 0, 3),
}


def write(rows, scene=(0, 0, 0), shift=(0, 0, 0), built_in=False, skeleton=SKELETON):
    """The text of a BVH file. The `scene` is turned at the root, or `built_in` to the rest pose."""
    turn = Rotation.from_euler("xyz", scene, degrees=True)
    rest = turn if built_in else Rotation.identity()
    pitch = dict.fromkeys(["Hips", "Chest", "Neck", "Head"], rows[:, 6])
    for side, ankle in ("Left", rows[:, 2:4]), ("Right", rows[:, 4:6]):
        back, down = (rows[:, :2] - ankle).T
        bend = np.arccos(np.minimum(np.hypot(back, down) / (2 * BONE), 1))
        shin = np.arctan2(back, down) + bend
        pitch |= {f"{side}Thigh": shin - 2 * bend, f"{side}Shin": shin}
        pitch |= {f"{side}Foot": shin - np.clip(shin, -0.6, 0.9), f"{side}Arm": rows[:, 7]}
        pitch |= dict.fromkeys([f"{side}ForeArm", f"{side}Hand"], rows[:, 7] - 0.3)
    lines = ["HIERARCHY"]
    columns = [100 * (turn.apply(rows[:, [0, 1, 0]] * [0, 1, 1]) + shift)]

    def joint(key, side, parent):
        name = key.replace("*", side)
        offset = np.multiply(skeleton[key][1], [-100 if side == "Right" else 100, 100, 100])
        kind = "End Site" if key[0] == "." else f"{'ROOT' if key == 'Hips' else 'JOINT'} {name}"
        lines.extend([kind, "{", "OFFSET {} {} {}".format(*rest.apply(offset))])
        if key[0] != ".":
            own = turn * Rotation.from_euler("x", pitch[name][:, None]) * rest.inv()
            columns.append((parent.inv() * own).as_euler("ZYX", True, suppress_warnings=True))
            moves = "6 Xposition Yposition Zposition" if key == "Hips" else "3"
            lines.append(f"CHANNELS {moves} Zrotation Yrotation Xrotation")
            for child in (child for child in skeleton if skeleton[child][0] == key):
                for each in [side] if side or "*" not in child else ["Left", "Right"]:
                    joint(child, each, own)
        lines.append("}")

    joint("Hips", "", Rotation.identity())
    lines += ["MOTION", f"Frames: {len(rows)}", f"Frame Time: {1 / FPS:.7f}"]
    return "\n".join(lines + [" ".join(f"{x:.4f}" for x in row) for row in np.hstack(columns)])


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")

    def load(text, **options):
        (folder / "take.bvh").write_text(text)
        return load_motions(folder / "take.bvh", **options)[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield load


def difference(clip, other):
    """The largest in angles, height, roll and pitch."""
    return np.abs(reference_rows(clip, 50) - reference_rows(other, 50))[:, np.r_[:31, 62:65]].max()


@pytest.mark.parametrize("name", GOOD)
def test_good_motion_passes_and_is_not_levelled(load, capsys, name):
    rows = reference_rows(load(write(GOOD[name])), 50)
    hips = np.interp(np.arange(len(rows)) / 50, TIME, GOOD[name][:, 1])
    assert np.abs(rows[:, 62] - hips).mean() < 0.08
    assert "tilted" not in capsys.readouterr().err


@pytest.mark.parametrize("scene", ["y", "z"])
@pytest.mark.parametrize("name", BAD)
def test_what_oli_cannot_do_is_refused_with_its_seconds(load, name, scene):
    rows, cause, start, end = BAD[name]
    with pytest.raises(InputError, match=f"take.bvh: [^;]*{cause}") as error:
        load(write(rows, SCENES[scene], built_in=True))
    seconds = [float(time) for time in re.findall(r"\d+\.\d", str(error.value).split("bvh")[-1])]
    assert [seconds[0], seconds[-1]] == pytest.approx([start, end], abs=0.35)


@pytest.mark.parametrize("built_in", [False, True])
@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize("name", ["walk", "squat"])
def test_any_axis_may_be_up(name, scene, built_in):
    human = read_human(write(GOOD[name], SCENES[scene], built_in=built_in), {})
    hips = np.interp(np.arange(151) / 50, TIME, GOOD[name][:, 1])
    np.testing.assert_allclose(human.position["pelvis"][:, 2], hips, atol=0.02)


@pytest.mark.parametrize("rows, shift", [(STAND, (2, 2, 2)), (SUPINE, (1, 2, 0))])
def test_a_body_that_may_stand_or_lie_is_refused(load, rows, shift):
    """The rest pose speaks for y. For z there is only the posture, or only the floor at 0."""
    with pytest.raises(InputError, match="up could be y or z"):
        load(write(rows, SCENES["z"], shift))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.floats(7, 25), st.floats(0, 360), st.floats(-180, 180), st.tuples(*[st.floats(-5, 5)] * 3)
)
def test_a_walk_is_upright_wherever_its_scene_is_put(tilt, towards, heading, shift):
    scene = Rotation.from_euler("yxy", [heading, tilt, towards], degrees=True)
    angles = scene.as_euler("xyz", degrees=True, suppress_warnings=True)
    human = read_human(write(gait(), angles, shift), {})
    assert human.notes[0].startswith("its floor is tilted")
    np.testing.assert_allclose(human.position["pelvis"][:, 2], 0.855, atol=0.02)
    assert human.rotation["pelvis"].apply([0, 0, 1])[:, 2].min() > np.cos(np.radians(1.5))


@pytest.mark.parametrize("scene", [(12, 0, 0), (0, 0, -12), (80, 0, 0)])
def test_a_tilted_scene_gives_the_clip_of_a_level_one(load, capsys, scene):
    level = load(write(gait()))
    for _ in "retargeted", "cached":
        assert difference(load(write(gait(), scene)), level) < 0.03
        assert re.search("tilted by 1[0-2] degrees", capsys.readouterr().err)


def test_a_span_rescues_the_good_part_and_keeps_the_clock(load):
    text = write(blend(SUPINE, STAND, 1, 1.5))
    assert difference(load(text, span=(2, 99)), load(write(STAND[2 * FPS :]))) < 1e-6
    with pytest.raises(InputError, match=r"not on its feet .* at 0\.5-1\.\d s"):
        load(text, span=(0.5, 3))
    with pytest.raises(InputError, match="leaves 0.00 s of its 3.00 s"):
        load(text, span=(4, 5))
    with pytest.raises(InputError, match="0 <= START < END"):
        load(text, span=(2, 1))


@pytest.mark.parametrize("value, message", [("nan", "not finite"), ("9000", "root jumps")])
def test_a_span_avoids_a_broken_frame(load, value, message):
    text = re.sub(r"\n\S+(?=.*$)", f"\n{value}", write(STAND))
    with pytest.raises(InputError, match=message):
        load(text)
    assert load(text, span=(0, 2.5)).seconds == pytest.approx(2.5)


def without(*joints):
    """The skeleton with End Sites in the place of these joints."""
    kept = {key: value for key, value in SKELETON.items() if not {key, value[0]} & set(joints)}
    return kept | {f".{key}": SKELETON[key] for key in joints if SKELETON[key][0] in kept}


WALK = write(gait())
OTHER_SKELETONS = {
    "no hands": write(gait(), skeleton=without("*Hand")),
    "no head": write(gait(), skeleton=without("Head")),
    "no neck": write(gait(), skeleton=without("Neck", "Head", ".head")),
    "unknown hands and head": WALK.replace("Hand", "Paw").replace("Head", "Face"),
    "a thigh called leg": WALK.replace("Thigh", "Leg"),
    "a shin called leg": WALK.replace("Shin", "Leg"),
    "leg and lower leg": WALK.replace("Thigh", "Leg").replace("Shin", "LowerLeg"),
}


@pytest.mark.parametrize("name", OTHER_SKELETONS)
def test_other_skeletons_need_no_map(load, name):
    assert difference(load(OTHER_SKELETONS[name]), load(write(gait()))) < 0.01


@pytest.mark.parametrize("frames", [90, 92])
def test_a_frame_count_that_is_off_by_one_is_noted(load, capsys, frames):
    clip = load(write(STAND).replace("Frames: 91", f"Frames: {frames}"))
    assert f"announces {frames} frames but holds 91" in capsys.readouterr().err
    assert np.array_equal(clip.qpos, load(write(STAND)).qpos)


def test_a_map_can_name_an_end_site(load, tmp_path):
    text = write(STAND, skeleton=without("Head")).replace("Neck", "Hals")
    with pytest.raises(InputError, match="no joint matches head; .*Hals End Site"):
        load(text)
    (tmp_path / "map.json").write_text('{"head": "Hals End Site"}')
    assert difference(load(text, joint_map=tmp_path / "map.json"), load(write(STAND))) < 1e-6


def test_a_fit_that_is_far_from_the_human_is_refused(load):
    giraffe = SKELETON | {"Neck": ("Chest", (0, 1.0, 0))}
    with pytest.raises(InputError, match="far from the human at 0.0-3.0 s"):
        load(write(STAND, skeleton=giraffe))


def test_a_mirrored_skeleton_is_refused(load):
    text = re.sub(
        "Left|Right", lambda side: "Right" if side[0] == "Left" else "Left", write(gait())
    )
    with pytest.raises(InputError, match="left and right are swapped"):
        load(text)
