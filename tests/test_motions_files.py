"""Oli's own motion files, folders, the download and `oli retarget`."""

import hashlib
import os
import pickle
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from oli import InputError, robot
from oli.motions import body, cache, cmu, load_motions
from oli_tools.retarget import retarget

RANDOM = np.random.default_rng(0)
POSITION = np.linspace([0.5, 0.7, 0.905], [0.501, 0.701, 0.905], 10)
ANGLES = robot.HOME + np.linspace(*RANDOM.uniform(0, 0.005, (2, 31)), 10)
TURN = Rotation.from_rotvec(np.arange(10)[:, None] * [0, 0, 0.003] + [0, 0, 1])
XYZW = TURN.as_quat()
WXYZ = TURN.as_quat(scalar_first=True)
QPOS = np.hstack([POSITION, WXYZ, ANGLES])
SHUFFLE = RANDOM.permutation(31)
NAMES = [f"{robot.JOINTS[i]}_joint" for i in SHUFFLE]
BREADTH_FIRST = [0, 6, 12, 1, 7, 13, 2, 8, 14, 3, 9, 15, 17, 24, 4, 10, 16, 18, 25, 5, 11]
BREADTH_FIRST += [19, 26, 20, 27, 21, 28, 22, 29, 23, 30]


def bodies(base):
    return np.stack([np.zeros_like(base), base], axis=1)


GMR = {
    "fps": np.float64(30),
    "root_pos": POSITION,
    "root_rot": XYZW,
    "dof_pos": ANGLES,
    "link_body_list": None,
}
LIMX = {
    "fps": np.array([30]),
    "joint_pos": ANGLES[:, SHUFFLE],
    "joint_names": np.array(NAMES, object),
}
LIMX |= {"body_pos_w": bodies(POSITION), "body_quat_w": bodies(WXYZ)}
LIMX |= {"body_names": np.array(["world", "base_link"], object)}
LIMX_NPY = {"fps": 30, "dof_names": NAMES, "body_names": ["world", "base_link"]}
LIMX_NPY |= {"dof_pos_vel": np.stack([ANGLES[:, SHUFFLE], ANGLES], axis=2)}
LIMX_NPY |= {"body_states": bodies(np.hstack([POSITION, XYZW, np.zeros((10, 6))]))}
BEYOND_MIMIC = {"fps": [30], "joint_pos": ANGLES[:, BREADTH_FIRST]}
BEYOND_MIMIC |= {"body_pos_w": POSITION[:, None], "body_quat_w": WXYZ[:, None]}


def table(*columns):
    return "".join(",".join(map(str, row)) + "\n" for row in np.hstack(columns))


CSV = table(POSITION, XYZW, ANGLES)
ROOT = "x,y,z,qx,qy,qz,qw"
LINKS, LINK_QUATS = body.link_poses(QPOS)
MJLAB = {"fps": [30], "joint_pos": ANGLES, "body_pos_w": LINKS, "body_quat_w": LINK_QUATS}
MORE_BODIES = np.hstack([LINKS[:, :1], LINKS[:, :0:-1], LINKS[:, 5:15] + 0.1])


def headed(spelling="{}", root=ROOT, position=POSITION, angles=ANGLES):
    """A CSV whose header names the shuffled joints in this way."""
    names = [spelling.format(robot.JOINTS[i]) for i in SHUFFLE]
    return ",".join([root, *names]) + "\n" + table(position, XYZW, angles[:, SHUFFLE])


def write(path, content, protocol=4):
    if isinstance(content, str):
        path.write_bytes(content.encode())
    elif path.suffix == ".pkl":
        path.write_bytes(pickle.dumps(content, protocol))
    elif path.suffix == ".npy":
        np.save(path, content)
    else:
        np.savez(path, **content)
    return path


@pytest.mark.parametrize(
    "name, content",
    [
        ("gmr.pkl", GMR),
        ("limx.npz", LIMX),
        ("limx.pkl", LIMX),
        ("limx.npy", LIMX_NPY),
        ("beyond_mimic.npz", BEYOND_MIMIC),
        ("mjlab.npz", MJLAB),
        ("isaac.npz", MJLAB | BEYOND_MIMIC | {"body_pos_w": MORE_BODIES}),
        ("xyzw.npz", MJLAB | {"body_quat_w": np.roll(LINK_QUATS, -1, axis=2)}),
        ("wxyz.pkl", GMR | {"root_rot": WXYZ}),
        ("plain.csv", CSV),
        ("qpos.csv", table(QPOS)),
        ("units.csv", headed("{} [rad]", "x [m],y [m],z [m],qx,qy,qz,qw")),
        ("capitals.csv", headed("{} (Joint)").title()),
        ("prefixes.csv", headed("q_{}", "# pos_x,pos_y,pos_z,rotX,rotY,rotZ,rotW")),
        ("bare.csv", headed(root="x,y,z,x,y,z,w").replace("left", "L")),
        ("degrees.csv", headed("{}_deg", angles=np.degrees(ANGLES))),
        ("cm.csv", headed(root="x cm,y cm,z cm,qx,qy,qz,qw", position=100 * POSITION)),
        ("unit_row.csv", headed().replace("\n", "\nm,m,m,,,," + ",rad" * 31 + "\n", 1)),
        ("title.csv", "A walk, by A. Person\n\n" + headed()),
        ("numbered.csv", ROOT + "".join(f",joint_{i}" for i in range(31)) + "\n" + CSV),
        ("root_last.csv", ",".join([*robot.JOINTS, ROOT]) + "\n" + table(ANGLES, POSITION, XYZW)),
        ("WINDOWS.CSV", "\ufeff" + CSV.replace("\n", "\r\n\r\n")),
        ("semicolons.csv", CSV.replace(",", ";").replace(".", ",")),
        ("tabs.csv", CSV.replace(",", "\t")),
        ("header.csv", ",".join(f"column {i}" for i in range(38)) + "\n" + CSV),
        ("pandas.csv", table(np.arange(38)[None]) + CSV),
        (
            "named.csv",
            "x,y,z,qw,qx,qy,qz,"
            + ",".join(NAMES)
            + "\n"
            + table(POSITION, WXYZ, ANGLES[:, SHUFFLE]),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_every_layout_gives_the_same_clip(tmp_path, name, content):
    (clip,) = load_motions(
        write(tmp_path / name, content), fps=30 if isinstance(content, str) else 99
    )
    assert clip.fps == 30
    np.testing.assert_allclose(clip.qpos, QPOS, atol=1e-12)


@pytest.mark.parametrize("protocol", [2, 3, 5])
def test_every_pickle_protocol_is_read(tmp_path, protocol):
    np.testing.assert_allclose(
        load_motions(write(tmp_path / "gmr.pkl", GMR, protocol))[0].qpos, QPOS
    )


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("cut.csv", CSV[:-100], "line 10 has 3. values, not 38"),
        (
            "gap.csv",
            CSV.replace(str(POSITION[3, 1]), ""),
            "frame 3, at 0.10 s, .* not finite",
        ),
        ("formula.csv", CSV.replace(str(POSITION[0, 0]), "#REF!"), "line 1: could not convert"),
        ("g1.csv", table(POSITION, XYZW, ANGLES[:, :29]), "29 joints and Oli has 31"),
        ("empty.npz", "", "empty"),
        ("text.npz", "hello", "cut off or damaged"),
        ("array.npy", QPOS, "no dictionary"),
        ("other.npz", {"states": QPOS}, "lacks 'joint_pos'"),
        ("amass.npz", {"poses": np.zeros((9, 156)), "trans": POSITION}, "SMPL.*AMASS.*GMR"),
        ("smplx.pkl", {"pose_body": np.zeros((9, 63))}, "SMPL.*smplx_to_robot"),
        ("features.npy", np.zeros((9, 263)), "HumanML3D.*joints2bvh"),
        ("joints.npy", np.zeros((9, 22, 3)), "HumanML3D"),
        ("shuffled.npz", MJLAB | {"joint_pos": ANGLES[:, SHUFFLE]}, "add joint_names"),
        ("rates.csv", headed("{}_vel"), "_vel' is not understood"),
        ("euler.csv", headed(root="Frame,x,y,z,rx,ry,rz"), "'Frame' .*Euler angles or degrees"),
        ("twice.csv", headed().replace("head_yaw", "head_pitch"), "no column head_yaw"),
        ("short.csv", ",".join(NAMES) + "\n" + CSV, "31 names for 38 columns"),
        ("spaces.csv", "# " + " ".join(NAMES) + "\n" + CSV, "not understood"),
        ("sorted.csv", ",".join([ROOT, *sorted(f"q{i}" for i in range(31))]) + "\n" + CSV, "'q10'"),
        ("ragged.pkl", GMR | {"root_pos": POSITION[:5]}, "do not fit"),
        ("nan.pkl", GMR | {"root_pos": POSITION * np.nan}, "frame 0, .* not finite"),
        ("degrees.pkl", GMR | {"dof_pos": np.degrees(ANGLES)}, "radians"),
        ("centimetres.pkl", GMR | {"root_pos": 100 * POSITION}, "metres"),
        ("quaternion.pkl", GMR | {"root_rot": 0 * XYZW}, "quaternion"),
        ("rate.pkl", GMR | {"fps": 0}, "frame rate is 0"),
        (
            "renamed.npz",
            LIMX | {"joint_names": ["tail", *NAMES[1:]]},
            f"no joint {robot.JOINTS[SHUFFLE[0]]}",
        ),
        ("take.fbx", "hello", "not a motion file"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}") as error:
        load_motions(write(tmp_path / name, content), 30)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("name", ["code.pkl", "code.npy", "code.npz"])
def test_loading_never_runs_code(tmp_path, name):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="would run .*mkdir"):
        load_motions(write(tmp_path / name, GMR | {"note": Code()}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "name, joints", [("0807_yanjie_walk_001.pkl", 29), ("k1_fight_final_deploy.npz", 22)]
)
def test_real_files_of_other_robots_are_refused(reference_data, name, joints):
    with pytest.raises(InputError, match=f"{joints} joints and Oli has 31"):
        load_motions(reference_data / "formats" / name)


def test_a_csv_needs_a_frame_rate(tmp_path):
    with pytest.raises(InputError, match="--motion-fps"):
        load_motions(write(tmp_path / "take.csv", CSV))


def test_a_robot_that_stands_still_loads_without_a_note(head_clips, capsys):
    clips = load_motions(head_clips, 50)
    assert [clip.qpos[0, 3:7].tolist() for clip in clips] == [[1, 0, 0, 0]] * 2
    assert capsys.readouterr().err == ""


def test_an_unusual_or_doubtful_reading_is_noted(tmp_path, capsys):
    load_motions(write(tmp_path / "usual.csv", CSV), 30)
    assert capsys.readouterr().err == ""
    load_motions(write(tmp_path / "qpos.csv", table(QPOS)), 30)
    assert "qpos.csv: it was read with a wxyz quaternion" in capsys.readouterr().err
    # This column is a shoulder's in MuJoCo's order, and an elbow's in Isaac Lab's.
    rows = np.tile(np.r_[0, 0, 0.91, 0, 0, 0, 1, -0.5 * np.eye(31)[24]], (10, 1))
    (clip,) = load_motions(write(tmp_path / "doubt.csv", table(rows)), 30)
    assert "Isaac Lab's order of joints would fit too" in capsys.readouterr().err
    assert np.array_equal(clip.qpos[:, 7:], rows[:, 7:])
    load_motions(
        write(tmp_path / "stale.npz", LIMX | {"body_pos_w": np.stack([POSITION + 1, POSITION], 1)})
    )
    assert "its bodies are not where its joint angles put them" in capsys.readouterr().err


def test_a_header_is_believed_even_where_another_order_would_stand(tmp_path):
    with pytest.raises(InputError, match="(on its|over the) feet"):
        load_motions(write(tmp_path / "take.csv", headed(root="x,y,z,qw,qx,qy,qz")), 30)


@pytest.mark.parametrize("name", ["नमस्ते", "สวัสดี", "cafe\u0301", "می\u200cرود"])
def test_a_name_keeps_its_combining_marks(tmp_path, name):
    assert load_motions(write(tmp_path / f"{name} 1.pkl", GMR))[0].name == f"{name}_1"


def test_all_bad_files_are_named_and_can_be_left_out(tmp_path, capsys):
    write(tmp_path / "a.pkl", "")
    write(tmp_path / "c.pkl", GMR | {"root_pos": 0 * POSITION})
    with pytest.raises(InputError, match=r"2 of 2 files .*\(a.pkl, c.pkl\); correct them$"):
        load_motions(tmp_path, skip_bad=True)
    write(tmp_path / "b.pkl", GMR)
    with pytest.raises(InputError, match=r"2 of 3 files .*a.pkl, c.pkl.*--skip-bad-motions"):
        load_motions(tmp_path)
    capsys.readouterr()
    assert [clip.name for clip in load_motions(tmp_path, skip_bad=True)] == ["b"]
    lines = capsys.readouterr().err.splitlines()
    assert "a.pkl: it is empty" in lines[0] and "c.pkl: a link is under the floor" in lines[1]


def test_retarget_takes_a_span_and_leaves_out_bad_files(tmp_path, oli):
    files = write(tmp_path / "bad.pkl", ""), write(tmp_path / "good.pkl", GMR)
    flags = "--motion-span", 0.1, 0.2, "--skip-bad-motions"
    assert "Wrote 1 clip" in oli("retarget", *files, "--out", tmp_path / "out", *flags)
    (clip,) = load_motions(tmp_path / "out")
    assert clip.name == "good"
    np.testing.assert_allclose(clip.qpos, QPOS[3:7], atol=1e-12)


def test_a_folder_loses_no_clip_in_silence(tmp_path, capsys):
    with pytest.raises(InputError, match="holds no motion file"):
        load_motions(tmp_path)
    (tmp_path / "more").mkdir()
    for name in "a b.pkl", "more/A b.pkl":
        write(tmp_path / name, GMR)
    for name in "._a b.pkl", "README.md", "take.fbx":
        write(tmp_path / name, "hello")
    assert [clip.name for clip in load_motions(tmp_path)] == ["a_b", "A_b_2"]
    assert capsys.readouterr().err.splitlines() == [
        f"{tmp_path}/take.fbx: left out, since motion files end in .bvh, .csv, .npy, .npz, .pkl",
        f"{tmp_path / 'more/A b.pkl'}: another clip is called A_b, so this one is A_b_2",
    ]


def test_cmu_is_fetched_once_and_checked(tmp_path, monkeypatch, capsys):
    served = write(tmp_path / "02_01.pkl", GMR)
    pinned = write(
        tmp_path / "pinned.txt",
        f"sha256,path\n{hashlib.sha256(served.read_bytes()).hexdigest()},02_01.pkl",
    )
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(cmu, "SERVER", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(cmu, "TABLE", pinned)
        assert [clip.name for clip in load_motions("cmu")] == ["02_01"]
        assert "mocap.cs.cmu.edu" in capsys.readouterr().err
        served.write_text("changed")
        np.testing.assert_allclose(load_motions("cmu")[0].qpos, QPOS)
        (cache.cache_folder() / "cmu/02_01.pkl").write_text("damaged")
        with pytest.raises(InputError, match="checksum is wrong"):
            load_motions("cmu")
        served.unlink()
        with pytest.raises(InputError, match="cannot fetch it"):
            load_motions("cmu")
        server.shutdown()


def test_the_pinned_checksums_are_those_of_the_real_recordings(reference_data, monkeypatch):
    monkeypatch.setattr(cmu, "download", lambda url, *_: pytest.fail(f"{url} differs"))
    assert cmu.fetch(reference_data / "mocap") == sorted((reference_data / "mocap").glob("*.bvh"))


def test_retarget_writes_what_it_reads_and_overwrites_nothing_unasked(tmp_path, capsys):
    source = write(tmp_path / "take.pkl", GMR)
    out = tmp_path / "out"
    retarget([source], out)
    assert "| take " in capsys.readouterr().out and "| take " in (out / "report.md").read_text()
    np.testing.assert_allclose(load_motions(out)[0].qpos, QPOS, atol=1e-12)
    with np.load(out / "take.npz") as written:
        assert written["body_names"][0] == "base_link"
        np.testing.assert_allclose(written["body_ang_vel_w"][:, 0], [[0, 0, 0.09]] * 10, atol=1e-3)
    with pytest.raises(InputError, match="exists already"):
        retarget([source], out)
    with pytest.raises(InputError, match="one of the inputs"):
        retarget([out], out, overwrite=True)
    retarget([write(source, GMR | {"fps": 60})], out, overwrite=True)
    assert load_motions(out)[0].fps == 60
    with pytest.raises(InputError, match="bad.csv"):
        retarget([source, write(tmp_path / "bad.csv", "")], tmp_path / "new")
    assert not (tmp_path / "new").exists()
