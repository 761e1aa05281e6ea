"""A run's folder says everything that made it, and nothing that a user does loses it."""

import errno
import importlib
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import pytest
from training import BATCH, ROOT, TINY, assert_same_state, checkpoint, contents, logged, train

import ppo
from oli import InputError, presets
from oli.source import without_comments


def refused(words, flags, script="ppo"):
    with pytest.raises(InputError, match=words) as error:
        train(script, None, flags, iterations=3)
    assert "\n" not in str(error.value)


def start(folder, flag="--run-dir", **streams):
    """A run in a process of its own, once it has made two iterations."""
    before = len(logged(folder, "charts/SPS"))
    flags = f"{TINY} --max-minutes 2 --save-seconds 999 --keep-every 99999".split()
    process = subprocess.Popen([sys.executable, ROOT / "ppo.py", *flags, flag, folder], **streams)
    while process.poll() is None and len(logged(folder, "charts/SPS")) < before + 2:
        time.sleep(0.1)
    return process


def test_a_run_never_overwrites_another_and_resuming_refuses_by_name(tmp_path):
    run = train("ppo_pvp", tmp_path / "pvp").folder
    files = contents(run)
    for flags, words in {
        f"--run-dir {run}": "not empty",
        f"--resume {run} --srl-coef 1": "--srl-coef 1.0: this cannot change.* 0.5",
        f"--resume {run} --task mimic": "--task mimic: this cannot change.* velocity",
        f"--resume {run} --rewards tilt 7": "--rewards tilt 7.0: this cannot .* --rewards tilt -",
        f"--resume {run} --total-timesteps 100": "has made its 128 steps; add --max-minutes",
    }.items():
        refused(words, flags, "ppo_pvp")
    for other in ("ppo", "ppo_vae"):
        refused("ppo_pvp.py", f"--resume {run}", other)
    assert files == contents(run)

    plain = train("ppo", tmp_path / "ppo").folder
    refused("its method is ppo, and this one's is ppo_pvp", f"--resume {plain}", "ppo_pvp")
    info = (plain / "args.json").read_text()
    for old, new, words in (
        ('"history": 5', '"history": 3', "'history': 3.*'history': 5"),
        ('"format": 2', '"format": 9', "format 9"),
        ('"ranks": 1', '"ranks": 4', "start 4 with torchrun"),
        ('"seed": 1', '"seed": 2', "is not that of the run that args.json describes"),
    ):
        (plain / "args.json").write_text(info.replace(old, new))
        refused(words, f"--resume {plain}")


def test_a_folder_of_the_users_is_left_alone(tmp_path):
    (tmp_path / "args.json").write_text("{}")
    refused("not empty", f"--run-dir {tmp_path}")
    assert contents(tmp_path) == {tmp_path / "args.json": b"{}"}


def test_a_resumed_run_keeps_its_task_when_the_defaults_change(tmp_path, monkeypatch):
    train("ppo", tmp_path / "whole", "--noise 1", iterations=4)
    run = train("ppo", tmp_path / "run", "--noise 1").folder
    quick = presets.QUICK["velocity"]
    monkeypatch.setitem(quick, "rewards", {"alive": 99.0, "torque_limits": -1.0})
    monkeypatch.setitem(quick, "critic", ("friction",))
    monkeypatch.setitem(quick, "push", 3.0)
    train("ppo", None, f"--resume {run}", iterations=4)
    assert_same_state(tmp_path / "whole", run)


def test_a_run_keeps_its_code_and_a_resume_says_that_it_has_changed(tmp_path, monkeypatch, capsys):
    script = tmp_path / "edited.py"
    source = (ROOT / "ppo.py").read_text("utf-8")
    script.write_text(source, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    run = train("edited", tmp_path / "run").folder
    (archive,) = run.glob("source/*.zip")
    assert zipfile.ZipFile(archive).read("oli/shaping.py") == (ROOT / "oli/shaping.py").read_bytes()

    for iterations, edit, is_noted in ((3, "# a comment", False), (4, "X = 1", True)):
        script.write_text(source + edit, "utf-8")
        train("edited", None, f"--resume {run}", iterations=iterations)
        assert ("the script's code has changed" in capsys.readouterr().err) == is_noted
    assert len(json.loads((run / "args.json").read_text())["code"]["script"].split("+")) == 2
    assert len(list(run.glob("source/*.zip"))) == 2


def test_the_digest_reads_code_as_it_is_written():
    """`ast.unparse` would quote this differently in Python 3.11 and 3.12, and so split a group."""
    code = "x = f\"{y['#']}\""
    assert without_comments(f"# above\n\n{code}  # beside\n") == code


def test_a_second_resume_of_one_folder_is_refused(tmp_path):
    train("ppo", tmp_path)
    with start(tmp_path, "--resume") as first:
        try:
            refused("another process is training in it", f"--resume {tmp_path}")
        finally:
            first.terminate()
    assert first.returncode == 0 and checkpoint(tmp_path)["progress"][0] >= 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, None])
def test_a_signal_or_a_closed_pipe_saves_the_run(tmp_path, number):
    """Under `| tee`, Ctrl-C also ends the reader."""
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    with start(tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        signal.signal(signal.SIGHUP, previous)
        assert "on cpu in" in process.stdout.readline().decode()
        if number != signal.SIGTERM:
            process.stdout.close()
        if number:
            process.send_signal(number)
        if number == signal.SIGTERM:
            assert b"steps are saved" in process.stdout.read()
        assert process.wait(timeout=60) == 0
    assert checkpoint(tmp_path)["progress"][0] == len(logged(tmp_path, "charts/SPS")) > 0


@pytest.mark.parametrize("damage", ["zeroed", "cut off", "another task's"])
def test_a_damaged_checkpoint_is_refused_by_name(tmp_path, tiny_runs, damage):
    train("ppo", tmp_path)
    file = tmp_path / "checkpoint.pt"
    data = file.read_bytes()
    middle = len(data) // 2
    damaged = {
        "zeroed": data[:middle] + bytes(4096) + data[middle + 4096 :],
        "cut off": data[:9999],
        "another task's": (tiny_runs["mimic"] / "checkpoint.pt").read_bytes(),
    }
    file.write_bytes(damaged[damage])
    files = contents(tmp_path)
    refused("checkpoint.pt is (missing or damaged|not that of the run)", f"--resume {tmp_path}")
    assert files == contents(tmp_path)


def test_a_damaged_policy_is_refused_by_name(tmp_path, tiny_runs, refusal):
    file = shutil.copytree(tiny_runs["velocity"], tmp_path / "run") / "policy.onnx"
    with open(file, "r+b") as policy:
        policy.seek(file.stat().st_size // 2)
        policy.write(bytes(64))
    assert "policy.onnx is missing, damaged" in refusal("eval", file.parent)


def test_what_a_resume_started_from_is_kept_as_a_run(tmp_path, oli):
    run = train("ppo", tmp_path / "run", "--keep-every 3").folder
    policy = (run / "policy.onnx").read_bytes()
    train("ppo", None, f"--resume {run}", iterations=4)
    kept = run / "resumed" / str(2 * BATCH)
    assert (kept / "policy.onnx").read_bytes() == policy != (run / "policy.onnx").read_bytes()
    assert sorted(file.name for file in run.glob("policies/*")) == ["0.onnx", "192.onnx"]
    oli("eval", run / "policies/192.onnx", "--seconds", 3, "--commands", 0, 0, 0)
    train("ppo", None, f"--resume {kept}", iterations=4)
    assert_same_state(run, kept)


@pytest.mark.parametrize("flag", ["--run-dir", "--resume"])
@pytest.mark.parametrize("task", ["velocity", "mimic"])
def test_a_run_that_crashed_before_its_first_save_starts_again(
    tmp_path, monkeypatch, flag, task, task_flags
):
    train("ppo", tmp_path / "whole", task_flags[task])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ppo, "gae", lambda *args: 1 / 0)
        train("ppo", tmp_path / "run", task_flags[task])
    train("ppo", None, f"{flag} {tmp_path / 'run'} {task_flags[task]}")
    assert_same_state(tmp_path / "whole", tmp_path / "run")


@pytest.mark.parametrize(("script", "loss"), [("ppo", "ppo_loss"), ("ppo_pvp", "pvp_loss")])
def test_a_gradient_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(
    tmp_path, monkeypatch, script, loss
):
    module = importlib.import_module(script)
    calls = []
    honest = getattr(module, loss)

    def poisoned(*args):
        calls.append(result := honest(*args))
        if len(calls) == 8:  # the second iteration's last minibatch
            (result["loss"] if script == "ppo" else result).register_hook(
                lambda gradient: gradient * math.nan
            )
        return result

    monkeypatch.setattr(module, loss, poisoned)
    with pytest.raises(InputError, match="gradient was not finite in iteration 2"):
        train(script, tmp_path, "--save-seconds 1e-9", iterations=4)
    saved = checkpoint(tmp_path)
    assert saved["progress"][0] == 1 and all(x.isfinite().all() for x in saved["agent"].values())


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    def full(descriptor):
        os.ftruncate(descriptor, 100)
        raise OSError(errno.ENOSPC, "No space left on device")

    train("ppo", tmp_path / "whole", iterations=4)
    train("ppo", tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full)
        train("ppo", None, f"--resume {tmp_path / 'run'}", iterations=3)
    train("ppo", None, f"--resume {tmp_path / 'run'}", iterations=4)
    assert_same_state(tmp_path / "whole", tmp_path / "run")
    assert (
        len(logged(tmp_path / "run", "losses/value_loss")) == 4
    )  # the lost iteration is not there twice


def test_tracking_works_offline(tmp_path):
    pytest.importorskip("wandb", reason="needs the extra `track`")
    flags = f"{TINY} --total-timesteps {BATCH} --track --exp-name my-idea".split()
    own = {f"WANDB_{name}_DIR": str(tmp_path) for name in ("CONFIG", "CACHE", "DATA")}
    env = os.environ | own | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    subprocess.run([sys.executable, ROOT / "ppo.py", *flags], cwd=tmp_path, env=env, check=True)
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"losses/value_loss" in log.read_bytes() and b"my-idea" in log.read_bytes()
    assert list(tmp_path.glob("runs/velocity_my-idea_1_*"))
