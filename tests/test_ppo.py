"""The algorithm that the five scripts share, and what they do with flags, folders and faults."""

import errno
import importlib
import json
import math
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import onnxruntime
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from training import BATCH, ROOT, SCRIPTS, TINY, checkpoint, logged, train

import oli_envs
import ppo
from oli import InputError


@pytest.fixture
def task_flags(head_clips):
    return {"velocity": "", "mimic": f"--task mimic --motions {head_clips} --motion-fps 50"}


def assert_same_state(a, b):
    a, b = checkpoint(a), checkpoint(b)
    for state in (a, b):
        state["progress"] = state["progress"][:2], state["progress"][3]  # all but the seconds
        state["optimizer"]["param_groups"] = [group["lr"] for group in state["optimizer"]["param_groups"]]
    torch.testing.assert_close(a, b, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("terminated", "done", "expected"),
    [  # The TD errors are 1 + 0.5 * 4 - 2 = 1, then 2 + 0.5 * 10 - 4 = 3 (after a fall, 2 - 4), then 3 + 3 - 1 = 5.
        (0, 0, [1 + 0.4 * (3 + 0.4 * 5), 3 + 0.4 * 5, 5]),
        (0, 1, [1 + 0.4 * 3, 3, 5]),  # a time-out
        (1, 1, [1 + 0.4 * -2, -2, 5]),  # a fall, with or without a time-out
    ],
)
def test_gae_by_hand(terminated, done, expected):
    columns = torch.tensor([[1, 2, 3], [2, 4, 1], [4, 10, 6], [0, terminated, 0], [0, done, 0]]).float()[..., None]
    assert ppo.gae(*columns, ppo.Args(gamma=0.5, gae_lambda=0.8))[:, 0].tolist() == pytest.approx(expected)


def test_the_loop_bootstraps_from_the_state_before_the_reset(tmp_path, monkeypatch):
    step, gae, seen = oli_envs.Task.step, ppo.gae, []

    def scripted(env, action):  # worlds 0 to 2 fall, run out of time, and do both
        obs, result = step(env, action)
        result["terminated"][:3], result["truncated"][:3] = torch.tensor([[1, 0, 1], [0, 1, 1]])
        result["final"][:] = 0
        return obs, result

    monkeypatch.setattr(oli_envs.Task, "step", scripted)
    monkeypatch.setattr(ppo, "gae", lambda *args: seen.append(args) or gae(*args))
    train("ppo", tmp_path, iterations=1)
    _, value, next_value, terminated, done, _ = seen[0]
    assert next_value.std() < 1e-6 < value.std()
    assert terminated[0, :4].tolist() == [1, 0, 1, 0] and done[0, :4].tolist() == [1, 1, 1, 0]


def test_the_ppo_loss_equals_numpy():
    torch.manual_seed(0)
    args = ppo.Args(encoder=(4,), ent_coef=0.3, vf_coef=0.7, value_clip=0.1)
    agent = ppo.Agent({"actor": 3, "critic": 3}, 2, args)
    mb = {name: torch.randn(2, 50, width) for name, width in (("actor", 3), ("critic", 3), ("action", 2))}
    mb |= {name: torch.randn(1, 50) for name in ("log_prob", "advantage", "value", "return")}
    mean, value = (
        net(mb[name])[0].detach().numpy() for name, net in (("actor", agent.actor), ("critic", agent.critic))
    )
    x, std = {name: tensor.numpy() for name, tensor in mb.items()}, args.init_std
    ratio = np.exp((-((x["action"] - mean) ** 2) / (2 * std**2) - np.log(std)).sum(-1) - x["log_prob"])
    gain = np.where(x["advantage"] > 0, np.minimum(ratio, 1.2), np.maximum(ratio, 0.8)) * x["advantage"]
    clipped = x["value"] + np.clip(value[..., 0] - x["value"], -0.1, 0.1)
    error = np.maximum(abs(value[..., 0] - x["return"]), abs(clipped - x["return"])) ** 2
    expected = -gain.mean() + 0.7 * error.mean() - 0.3 * np.log(2 * np.pi * np.e * std**2)
    assert ppo.ppo_loss(agent, mb, args)[0].item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("precision", "rounding"), [("fp32", 1e-6), ("bf16", 1e-4)])
def test_the_first_ratio_of_every_iteration_is_one(tmp_path, precision, rounding):
    train("ppo", tmp_path, f"--precision {precision} --init-std 0.002", iterations=4)  # a narrow policy shows more
    assert max(np.abs(logged(tmp_path, "losses/first_kl"))) < rounding < min(logged(tmp_path, "losses/approx_kl"))
    assert json.loads((tmp_path / "args.json").read_text())["precision"] == precision


@pytest.mark.parametrize(("target", "factor"), [(1e-9, 1 / 1.5), (100, 1.5)])
def test_the_rate_adapts_to_the_kl(tmp_path, target, factor):
    train("ppo", tmp_path, f"--target-kl {target}")
    assert logged(tmp_path, "charts/learning_rate") == pytest.approx([1e-3 * factor, 1e-3 * factor**2])


def test_the_normalizer_pools_all_that_it_has_seen():
    torch.manual_seed(0)
    normalizer, batches = ppo.Normalizer(3), torch.randn(4, 100, 3) * 5 + torch.arange(4)[:, None, None]
    for batch in batches:
        normalizer.update(batch)
    torch.testing.assert_close(normalizer.mean, batches.mean((0, 1)))
    torch.testing.assert_close(normalizer.std, batches.std((0, 1), correction=0) + 0.01)


def test_the_diagnostics_on_latents_of_known_content():
    torch.manual_seed(0)
    z = torch.randn(20, 100, 8)
    assert ppo.effective_rank(z.flatten(0, 1)) == pytest.approx(8, abs=0.1)
    assert ppo.effective_rank(z[..., :1].flatten(0, 1) * torch.ones(8)) == pytest.approx(1, abs=0.1)
    collapsed = 1 + 1e-3 * z.flatten(0, 1)  # which the rank does not see
    assert ppo.spread(collapsed) < 0.01 and ppo.effective_rank(collapsed) > 7
    assert ppo.spread(z.flatten(0, 1)) == pytest.approx(1, abs=0.01)
    assert ppo.probe_r2(z, z[..., :3] + 5) > 0.99
    assert ppo.probe_r2(z, z[..., :3] + torch.randn(20, 100, 3)) == pytest.approx(0.5, abs=0.05)
    assert ppo.probe_r2(torch.randn(2, 20, 16), torch.randn(2, 20, 3)) < 0  # a fit to noise does not count


def test_an_environment_may_reuse_its_buffers(tmp_path, monkeypatch):
    train("ppo", tmp_path / "fresh")
    buffers = {}

    def reuse(env, tensors):
        return {name: buffers.setdefault(name, x.clone()).copy_(x) for name, x in tensors.items()}

    monkeypatch.setattr(oli_envs.Task, "send", reuse)
    train("ppo", tmp_path / "reused")
    assert_same_state(tmp_path / "fresh", tmp_path / "reused")


@pytest.mark.parametrize("task", ["velocity", "mimic"])
@pytest.mark.parametrize("script", SCRIPTS)
def test_resuming_is_exact_and_the_export_is_the_policy(tmp_path, script, task, task_flags):
    flags = f"{task_flags[task]} --num-steps 16"  # long enough for clips to end
    run = train(script, tmp_path / "whole", flags, iterations=8)
    train(script, tmp_path / "first", flags, iterations=4).folder.rename(tmp_path / "moved")
    train(script, None, sizes=f"--resume {tmp_path / 'moved'} --device cpu --threads 1 --total-timesteps {8 * BATCH}")
    assert_same_state(tmp_path / "whole", tmp_path / "moved")
    assert logged(tmp_path / "whole", "losses/value_loss") == logged(tmp_path / "moved", "losses/value_loss")

    frames = run.env.frames
    expected = run.env.controller_action(frames, run.agent(run.env.observe()["actor"])).detach()
    (actions,) = onnxruntime.InferenceSession(run.folder / "policy.onnx").run(None, {"obs": frames.numpy()})
    np.testing.assert_allclose(actions, expected, rtol=0, atol=1e-5)
    assert run.agent.normalize["actor"].mean.abs().max() > 0.5


def test_one_seed_is_one_run(tmp_path):
    for name, flags in (("a", "--seed 5"), ("b", "--seed 5"), ("c", "--seed 6")):
        train("ppo", tmp_path / name, flags)
    assert_same_state(tmp_path / "a", tmp_path / "b")
    with pytest.raises(AssertionError):
        assert_same_state(tmp_path / "a", tmp_path / "c")


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_paper_preset_has_table_6(script):
    parse = importlib.import_module(script).parse_args
    table = {"num_envs": 4096, "num_steps": 32, "total_timesteps": 30000 * 4096 * 32, "update_epochs": 5}
    table |= {"num_minibatches": 4, "learning_rate": 1e-3, "target_kl": 0.01, "gamma": 0.99, "gae_lambda": 0.95}
    table |= {"ent_coef": 0.01, "vf_coef": 1.0, "value_clip": 0.2, "max_grad_norm": 0.5, "encoder": (512, 256, 128)}
    table |= {"mirror": False, "normalize_inputs": False} | {
        "ppo": {},
        "ppo_pvp": {"srl_coef": 0.5},
        "ppo_simsiam": {"srl_coef": 0.5, "srl_augmentations": ("mask", "identity")},
        "ppo_spr": {"srl_coef": 0.5, "srl_horizon": 5, "srl_augmentation": "noise", "srl_average": False},
        "ppo_vae": {"srl_coef": 0.1},
    }[script]
    for task in ("velocity", "mimic"):
        assert vars(parse(["--preset", "paper", "--task", task])).items() >= table.items()
    assert parse(["--num-envs", "256", "--preset", "paper"]).num_envs == 256  # a flag wins, even at quick's value


@pytest.mark.parametrize(("task", "actor", "critic"), [("velocity", 510, 167), ("mimic", 168, 252)])
@pytest.mark.parametrize("script", SCRIPTS)
def test_the_paper_preset_runs_with_the_papers_networks(tmp_path, script, task, actor, critic, task_flags):
    sizes = "--preset paper --num-envs 2 --num-steps 8 --update-epochs 1 --total-timesteps 16 --threads 1 --device cpu"
    agent = train(script, tmp_path, task_flags[task], sizes=sizes).agent
    for network, inputs, outputs in ((agent.actor, actor, 31), (agent.critic, critic, 1)):
        layers = [getattr(x, "out_features", type(x).__name__) for x in network.modules() if not list(x.children())]
        assert [network.encoder[0].in_features, *layers] == [inputs, 512, "ELU", 256, "ELU", 128, 128, "ELU", outputs]


def test_minutes_alone_lift_the_limit_on_steps(tmp_path):
    assert ppo.parse_args([]).total_timesteps and ppo.parse_args(["--max-minutes", "1"]).total_timesteps is None
    train("ppo", tmp_path, sizes=f"{TINY} --max-minutes 1e-6")
    assert checkpoint(tmp_path)["progress"][0] == 1


@pytest.mark.parametrize(
    ("script", "flags", "named"),
    [
        ("ppo", "--num-envs 0", "--num-envs 0"),
        ("ppo", "--num-minibatches 65", "--num-minibatches 65"),
        ("ppo", "--gamma 1.5", "--gamma 1.5"),
        ("ppo", "--learning-rate nan", "--learning-rate nan"),
        ("ppo", "--max-minutes -1", "--max-minutes -1"),
        ("ppo", "--encoder 0", "--encoder"),
        ("ppo", "--device abacus", "--device abacus"),
        ("ppo", "--device mps", "--device mps"),
        ("ppo", "--task mimic --motions nowhere", "nowhere"),
        ("ppo", "--motions cmu", "--task mimic"),
        ("ppo", "--resume nowhere", "--resume nowhere"),
        ("ppo_pvp", "--srl-interval 0", "--srl-interval 0"),
        ("ppo_pvp", "--srl-frozen-gain 0", "--srl-frozen-gain 0"),
        ("ppo_pvp", "--srl-frozen-gain 15 --srl-target value", "--srl-frozen-gain"),
        ("ppo_vae", "--srl-coef -1", "--srl-coef -1"),
        ("ppo_simsiam", "--srl-data-proportion 50", "--srl-data-proportion 50"),
        ("ppo_spr", "--srl-target value", "SPR predicts"),
        ("ppo_spr", "--srl-horizon 8", "--srl-horizon 8"),
    ],
)
def test_a_bad_flag_is_named_before_anything_is_written(tmp_path, script, flags, named):
    with pytest.raises(InputError, match=named) as error:
        train(script, tmp_path / "run", flags)
    assert "\n" not in str(error.value) and not list(tmp_path.iterdir())


def test_a_run_never_overwrites_another_and_resuming_refuses_by_name(tmp_path):
    def refused(script, flags, words):
        with pytest.raises(InputError, match=words):
            train(script, None, flags, iterations=3)

    train("ppo_pvp", tmp_path)
    files = {file: file.read_bytes() for file in tmp_path.iterdir()}
    refused("ppo_pvp", f"--run-dir {tmp_path}", "not empty")
    refused("ppo_pvp", f"--resume {tmp_path} --srl-coef 1", "--srl-coef 1.0: this cannot change.* 0.5")
    refused("ppo_pvp", f"--resume {tmp_path} --task mimic", "--task mimic: this cannot change.* velocity")
    refused("ppo_pvp", f"--resume {tmp_path} --total-timesteps 100", "has made its 128 steps; add --max-minutes")
    for other in ("ppo", "ppo_vae"):
        refused(other, f"--resume {tmp_path}", "ppo_pvp.py")
    assert files == {file: file.read_bytes() for file in tmp_path.iterdir()}

    plain = train("ppo", tmp_path.with_name(f"{tmp_path.name}-ppo")).folder
    refused("ppo_pvp", f"--resume {plain}", "its method is ppo, and this one's is ppo_pvp")

    info = (tmp_path / "args.json").read_text()
    for old, new, words in (
        ('"history": 5', '"history": 3', "'history': 3.*'history': 5"),
        ('"format": 1', '"format": 9', "format 9"),
    ):
        (tmp_path / "args.json").write_text(info.replace(old, new))
        refused("ppo_pvp", f"--resume {tmp_path}", words)
    (tmp_path / "args.json").write_text(info)
    (tmp_path / "checkpoint.pt").write_bytes(files[tmp_path / "checkpoint.pt"][:9999])
    refused("ppo_pvp", f"--resume {tmp_path}", "checkpoint.pt is missing or damaged")


@pytest.mark.parametrize(("script", "loss"), [("ppo", "ppo_loss"), ("ppo_pvp", "pvp_loss")])
def test_a_gradient_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(tmp_path, monkeypatch, script, loss):
    module, calls = importlib.import_module(script), []
    honest = getattr(module, loss)

    def poisoned(*args):
        calls.append(result := honest(*args))
        if len(calls) == 8:  # the second iteration's last minibatch
            (result[0] if script == "ppo" else result).register_hook(lambda gradient: gradient * math.nan)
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
    assert len(logged(tmp_path / "run", "losses/value_loss")) == 4  # the lost iteration is not there twice


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run(tmp_path, number):
    command = [sys.executable, ROOT / "ppo.py", *TINY.split(), "--max-minutes", "2", "--run-dir", tmp_path]
    with subprocess.Popen([*command, "--save-seconds", "999"], stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not logged(tmp_path, "charts/SPS"):
            time.sleep(0.1)
        process.send_signal(number)
        assert "steps are saved" in process.communicate(timeout=60)[0] and process.returncode == 0
    assert checkpoint(tmp_path)["progress"][0] == len(logged(tmp_path, "charts/SPS")) > 0


def test_a_refusal_is_one_line_without_a_traceback(tmp_path):
    result = subprocess.run([sys.executable, ROOT / "ppo.py", "--num-envs", "0"], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stderr.strip()) == (1, b"error: --num-envs 0: must be more than 0, and finite")


def waits_in_the_hot_path(folder, patch, script, flags):
    """What would make the host wait for a GPU, from the first step to the update's end."""
    events, module = [], importlib.import_module(script)

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            name = str(function)
            by_mask = (
                "aten.index" in name
                and "index_" not in name
                and any(i is not None and i.dtype == torch.bool for i in args[1])
            )
            if by_mask or re.search(r"item|_local_scalar|nonzero|masked_select|unique|where.default", name):
                events.append(name)
            return function(*args, **kwargs or {})

    def watch(owner, name):
        function = getattr(owner, name)
        patch.setattr(owner, name, lambda *args: (function(*args), events.append(name))[0])

    for on_the_host in ("oli.sim_mujoco.Simulator.set_state", "oli_envs.Task.export"):
        patch.setattr(on_the_host, lambda *args: None)
    for name in ("tolist", "cpu", "numpy"):
        watch(torch.Tensor, name)
    watch(oli_envs.Task, "step")
    watch(module, "mean_over_ranks")
    with Watch():
        train(script, folder, flags, iterations=1)
    hot_path = events[events.index("step") : len(events) - events[::-1].index("mean_over_ranks")]
    return set(hot_path) - {"step", "mean_over_ranks"}


@pytest.mark.parametrize(("script", "task"), [*((script, "velocity") for script in SCRIPTS), ("ppo", "mimic")])
def test_nothing_in_the_rollout_or_the_update_would_wait_for_a_gpu(tmp_path, monkeypatch, script, task, task_flags):
    assert not waits_in_the_hot_path(tmp_path, monkeypatch, script, task_flags[task])


@pytest.mark.parametrize(
    "wait", [lambda x: x[0].item(), lambda x: x[x > 0], lambda x: x.tolist(), lambda x: bool(x[0])]
)
def test_such_a_wait_would_be_seen(tmp_path, monkeypatch, wait):
    monkeypatch.setattr(oli_envs.Velocity, "advance", lambda env: wait(env.steps))
    assert waits_in_the_hot_path(tmp_path, monkeypatch, "ppo", "")


def test_the_compiled_functions_have_no_graph_break(tmp_path, monkeypatch):
    graphs, real = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda function, **_: real(function, backend=backend, fullgraph=True))
    train("ppo", tmp_path / "compiled", "--compile")
    train("ppo", tmp_path / "eager")
    assert len(graphs) == 2 and not any("rand" in graph.code for graph in graphs)
    assert_same_state(tmp_path / "compiled", tmp_path / "eager")
