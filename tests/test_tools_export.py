"""The `oli` command, the opening of a policy's folder, and `oli export`."""

import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import yaml

import oli_envs
from oli import robot
from oli.motions import Clip, save_clips
from oli_tools import controller
from oli_tools.evaluate import measure
from oli_tools.export import export
from oli_tools.policy import open_policy

# Where each block of 31 joints starts, written out from the controller's frames.
JOINT_BLOCKS = {"velocity": [102 * frame + 9 + 31 * i for frame in range(5) for i in range(3)]}
JOINT_BLOCKS["mimic"] = [6, 37, 68, 99, 130]


@pytest.fixture
def run(tiny_runs, tmp_path):
    return shutil.copytree(tiny_runs["velocity"], tmp_path / "run")


@pytest.fixture(scope="module")
def exports(tiny_runs, tmp_path_factory):
    """Of each tiny run. Copy one before changing it."""
    folders = {task: tmp_path_factory.mktemp(task) for task in tiny_runs}
    for task, folder in folders.items():
        export(tiny_runs[task], folder)
    return folders


@pytest.fixture
def exported(exports, tmp_path):
    return shutil.copytree(exports["mimic"], tmp_path / "out")


def swap_head(x, starts):
    x = x.copy()
    for start in starts:
        x[:, [start + 15, start + 16]] = x[:, [start + 16, start + 15]]
    return x


def contents(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file()
    }


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_help_imports_no_verb():
    code = "import sys, oli_tools.cli as cli; cli.main([])"
    code += "; assert not {'numpy', 'mujoco', 'torch'} & set(sys.modules)"
    assert "retarget" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_an_unknown_verb_lists_the_verbs(refusal):
    assert "play, eval, export, retarget, compare, plot" in refusal("train")


@pytest.mark.parametrize("task", ["velocity", "mimic"])
def test_the_graph_is_the_runs_with_the_head_swapped(task, tiny_runs, exports):
    file = exports[task] / "policy/default/policy.onnx"
    own = onnxruntime.InferenceSession(tiny_runs[task] / "policy.onnx")
    session = onnxruntime.InferenceSession(file)
    width = {"velocity": 510, "mimic": 168}[task]
    shapes = [x.shape for x in (*session.get_inputs(), *session.get_outputs())]
    assert shapes == [[1, width], [1, 31]]
    onnx.checker.check_model(file, full_check=True)

    x = np.random.default_rng(0).normal(size=(1, width)).astype(np.float32)
    expected = own.run(None, {"obs": x})[0]
    actions = session.run(None, {"obs": swap_head(x, JOINT_BLOCKS[task])})[0]
    np.testing.assert_allclose(swap_head(actions, [0]), expected, atol=1e-5)
    np.testing.assert_allclose(open_policy(exports[task])(x), expected, atol=1e-5)


def test_clips_are_in_the_stated_order(exported, tiny_runs):
    params = yaml.safe_load((exported / "clips_param.yaml").read_text())["HumanoidRobotCfg"]
    assert params["joint_names"][15:17] == ["head_pitch_joint", "head_yaw_joint"]
    assert params["control"]["decimation"] == 20
    nod = np.load(exported / "clips/nod.npy")
    assert nod.shape == (31, 69)
    np.testing.assert_allclose(nod[-1, [15, 16, 46, 47, 62]], [0.3, 0, 0.5, 0, 0.9], atol=1e-5)
    np.testing.assert_array_equal(
        *(open_policy(folder).references["nod"] for folder in (exported, tiny_runs["mimic"]))
    )


def test_the_settings_are_limxs(exports, reference_data):
    def leaves(tree, path=""):
        branches = (
            leaves(x, key) if isinstance(x, dict) else {f"{path}/{key}": x}
            for key, x in tree.items()
        )
        return {key: x for branch in branches for key, x in branch.items()}

    folders = exports["velocity"], reference_data / "limx/walk_controller"
    ours, theirs = (
        leaves(yaml.safe_load((folder / "walk_param.yaml").read_text())) for folder in folders
    )
    differing = {key.split("/")[1] for key in theirs if ours.get(key, theirs[key]) != theirs[key]}
    assert differing == {"decimation", "max_vz"}


def test_the_joystick_stays_within_the_trained_commands(exports, sim_name):
    params = yaml.safe_load((exports["velocity"] / "walk_param.yaml").read_text())
    control = params["HumanoidRobotCfg"]["control"]
    env = oli_envs.make_env(oli_envs.EnvArgs(sim=sim_name).defaults(), 50, torch.device("cpu"))
    drawn = torch.cat([env.draw_command() for _ in range(200)]).numpy()
    np.testing.assert_allclose([drawn.min(0), drawn.max(0)], oli_envs.COMMAND_RANGE, atol=0.02)
    limits = [control[key] for key in ("max_vx", "max_vy", "max_vz")]
    np.testing.assert_allclose(limits, np.minimum(-drawn.min(0), drawn.max(0)), atol=0.02)


@pytest.mark.parametrize("name", ["no", "007", "a: [b] #c"])
def test_a_runs_name_stays_text(name, tiny_runs, tmp_path, oli):
    oli("export", shutil.copytree(tiny_runs["mimic"], tmp_path / name), tmp_path / "out")
    assert yaml.safe_load((tmp_path / "out/clips_param.yaml").read_text())["source"]["run"] == name


def test_exporting_again_replaces_only_the_export(exported, tiny_runs, head_clips, oli):
    users = {"notes.txt": b"mine", "clips/own.npy": b"mine too"}
    for name, content in users.items():
        (exported / name).write_bytes(content)
    flags = "--motions", head_clips / "shake.csv", "--motion-fps", 25
    oli("export", tiny_runs["mimic"], exported, *flags)
    assert sorted(file.stem for file in (exported / "clips").iterdir()) == ["own", "shake"]
    assert len(np.load(exported / "clips/shake.npy")) == 31
    oli("export", tiny_runs["velocity"], exported)
    assert set(contents(exported)) == {
        *users,
        "walk_param.yaml",
        "policy/default/policy.onnx",
        "oli_export.sha256",
    }
    assert contents(exported).items() >= users.items()


@pytest.mark.parametrize(
    "name", [*controller.PARAM_FILES, "policy/default/policy.onnx", "clips/nod.npy"]
)
def test_a_users_file_is_not_overwritten(name, exported, tiny_runs, refusal):
    (exported / name).write_text("mine")
    before = contents(exported)
    assert f"{name} is not as an export left it" in refusal("export", tiny_runs["mimic"], exported)
    assert contents(exported) == before


def test_an_export_that_passes_is_kept_unless_forced(run, tiny_runs, tmp_path, oli, refusal):
    out = tmp_path / "out"
    assert oli("export", run, out).splitlines()[-1].startswith("FAIL:")
    assert oli("export", tiny_runs["mimic"], out).splitlines()[-1].startswith("PASS:")
    before = contents(out)
    assert "holds an export that passes, and this one fails" in refusal("export", run, out)
    assert contents(out) == before
    assert "in place of the earlier export" in oli("export", run, out, "--force")
    assert contents(out) != before


def test_a_clip_that_passes_through_the_body_is_named_and_not_exported(
    tiny_runs, tmp_path, refusal, capsys, sim_name
):
    qpos = np.tile([0, 0, robot.STANDING_HEIGHT, 1, 0, 0, 0, *robot.HOME], (10, 1))
    qpos[:, 7 + robot.JOINTS.index("left_shoulder_roll")] = -0.2
    run = shutil.copytree(tiny_runs["mimic"], tmp_path / "run")
    save_clips([Clip("through", 50, qpos)], run / "clips.npz")
    measure(run, sim=sim_name)
    assert capsys.readouterr().err.count("through: a limb passes through the body") == 1
    for flags in ([], ["--clip", "through"], ["--force"]):
        assert "passes through the body by up to" in refusal(
            "export", run, tmp_path / "out", *flags
        )
    assert not (tmp_path / "out").exists()


def test_an_earlier_export_of_many_clips_opens_and_is_upgraded(exported, oli, capsys, sim_name):
    expected = measure(exported, sim=sim_name)
    (exported / "clips_param.yaml").rename(exported / "mimic_param.yaml")
    edit(exported / "oli_export.sha256", "clips_param", "mimic_param")
    assert measure(exported, sim=sim_name) == expected
    assert "fails in LimX's mimic_controller" in capsys.readouterr().err
    oli("export", exported, exported)
    assert [file.name for file in exported.glob("*.yaml")] == ["clips_param.yaml"]
    assert measure(exported, sim=sim_name) == expected


def test_an_export_stays_out_of_a_run(run, tiny_runs, refusal):
    assert "is a run's folder" in refusal("export", tiny_runs["mimic"], run)


def test_a_full_disk_leaves_the_earlier_export(exported, run, refusal, monkeypatch):
    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(exported)
    monkeypatch.setattr(Path, "write_bytes", full)
    assert "No space left" in refusal("export", run, exported)
    assert contents(exported) == before


@pytest.mark.parametrize(
    "verb", [["export", "out"], ["eval"], ["play"], ["plot", "--out", "out.png"]]
)
def test_a_wrong_folder(verb, tmp_path, refusal):
    assert "holds no args.json" in refusal(verb[0], tmp_path, *verb[1:])
    assert "no such folder" in refusal(verb[0], tmp_path / "typo", *verb[1:])


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize(
    "name", ["args.json", "policy.onnx", "clips.npz", "clips_param.yaml", "clips/nod.npy"]
)
def test_a_cut_off_file(name, kept, tiny_runs, exported, tmp_path, refusal):
    folder = (
        exported
        if (exported / name).exists()
        else shutil.copytree(tiny_runs["mimic"], tmp_path / "run")
    )
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: int(kept * len(content))])
    assert refusal("eval", folder).startswith(f"error: {folder / name}")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 3}, "has format 3, and this version reads 2"),
        ({"control_rate": 60}, "runs at 60 Hz"),
        (
            {"layout": {"frame": {"clock": 2}, "history": 3}},
            "takes 3 x (clock 2), but the velocity task gives 5 x (ang",
        ),
    ],
)
def test_a_run_that_the_tools_would_run_wrongly(change, cause, run, refusal):
    (run / "args.json").write_text(json.dumps(json.loads((run / "args.json").read_text()) | change))
    assert cause in refusal("eval", run)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("139.41", "150.0", "published kp only"),
        ("dof_vel: 0.05", "dof_vel: 0.1", "published dof_vel only"),
        ("observations_size: 168", "observations_size: 170", "takes 1 x (unknown 170)"),
        ("head_yaw", "head_pitch", "a key is missing or wrong"),
        ("clip_actions: 100.0", "clip_actions: -1", "clip_actions is -1; give a number"),
        ("decimation: 20", "decimation: 0", "a key is missing or wrong"),
    ],
)
def test_a_controller_that_the_tools_would_run_wrongly(old, new, cause, exported, refusal):
    edit(exported / "clips_param.yaml", old, new)
    assert cause in refusal("eval", exported)


def test_an_export_without_clips(exported, refusal):
    shutil.rmtree(exported / "clips")
    assert "holds no clip" in refusal("eval", exported)


def test_a_wrong_graph(run, tiny_runs, refusal):
    model = onnx.load(run / "policy.onnx")
    for weights in model.graph.initializer:
        weights.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) * np.nan, weights.name)
        )
    del model.metadata_props[:]  # its checksum
    onnx.save(model, run / "policy.onnx")
    assert "not finite" in refusal("eval", run)
    shutil.copy(tiny_runs["mimic"] / "policy.onnx", run)
    assert "maps [168] to [31], and velocity needs [510]" in refusal("eval", run)


def test_flags_for_clips_need_clips(tiny_runs, head_clips, tmp_path, refusal):
    assert "is a walking policy" in refusal(
        "export", tiny_runs["velocity"], tmp_path, "--motions", head_clips
    )
    assert "give that too" in refusal("export", tiny_runs["mimic"], tmp_path, "--motion-fps", 30)
