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
from oli.motions import cmu, load, load_motions
from oli_tools.retarget import retarget

RANDOM = np.random.default_rng(0)
POSITION = RANDOM.uniform(0.5, 1, (10, 3))
ANGLES = RANDOM.uniform(robot.LOWER, robot.UPPER, (10, 31))
TURN = Rotation.from_rotvec(np.arange(10)[:, None] * [0.01, 0.02, 0.03])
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
        ("plain.csv", CSV),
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
        ("no_rate.csv", CSV, "--motion-fps"),
        ("cut.csv", CSV[:-100], "line 10 has 3. values, not 38"),
        (
            "gap.csv",
            CSV.replace(str(POSITION[3, 1]), ""),
            "line 4: could not convert string to float: ''",
        ),
        ("formula.csv", CSV.replace(str(POSITION[0, 0]), "#REF!"), "line 1: could not convert"),
        ("g1.csv", table(POSITION, XYZW, ANGLES[:, :29]), "29 joints and Oli has 31"),
        ("empty.npz", "", "empty"),
        ("text.npz", "hello", "cut off or damaged"),
        ("array.npy", QPOS, "no dictionary"),
        ("other.npz", {"poses": QPOS}, "lacks 'joint_pos'"),
        ("ragged.pkl", GMR | {"root_pos": POSITION[:5]}, "do not fit"),
        ("nan.pkl", GMR | {"root_pos": POSITION * np.nan}, "frame 0 .* not finite"),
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
        load_motions(write(tmp_path / name, content))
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


def test_a_quaternion_in_the_other_order_is_refused(tmp_path):
    (tmp_path / "qpos.csv").write_text(table(QPOS))
    with pytest.raises(InputError, match="qpos.csv.*upside down"):
        load_motions(tmp_path, fps=30)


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
    write(tmp_path / "z.pkl", "")
    with pytest.raises(InputError, match="z.pkl: it is empty"):
        load_motions(tmp_path)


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
        (load.cache_folder() / "cmu/02_01.pkl").write_text("damaged")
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
        np.testing.assert_allclose(
            written["body_ang_vel_w"][:, 0], [[0.3, 0.6, 0.9]] * 10, atol=1e-3
        )
    with pytest.raises(InputError, match="exists already"):
        retarget([source], out)
    with pytest.raises(InputError, match="one of the inputs"):
        retarget([out], out, overwrite=True)
    retarget([write(source, GMR | {"fps": 60})], out, overwrite=True)
    assert load_motions(out)[0].fps == 60
    with pytest.raises(InputError, match="empty"):
        retarget([source, write(tmp_path / "bad.csv", "")], tmp_path / "new")
    assert not (tmp_path / "new").exists()
