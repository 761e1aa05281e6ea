"""The algorithm that the five scripts share."""

import json
import re

import numpy as np
import onnxruntime
import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.utils._python_dispatch import TorchDispatchMode
from training import SCRIPTS, assert_same_state, logged, parse, train

import oli_envs
import ppo
from oli import diagnostics
from oli.env import Env
from oli.flags import flatten


@pytest.mark.parametrize(
    ("done", "expected"), [(0, [1 + 0.4 * (3 + 0.4 * 5), 3 + 0.4 * 5, 5]), (1, [1 + 0.4 * 3, 3, 5])]
)
def test_gae_by_hand(done, expected):
    delta, dones = torch.tensor([[1, 3, 5], [0, done, 0]]).float()[..., None]
    advantages = ppo.gae(delta, dones, parse("ppo", "--gamma 0.5 --gae-lambda 0.8"))
    assert advantages[:, 0].tolist() == pytest.approx(expected)


def test_a_fall_has_no_future_and_a_time_out_has_that_of_its_final_state(tmp_path, monkeypatch):
    step = Env.step
    gae = ppo.gae
    seen = []

    def scripted(env, action):  # robots 0 to 2 fall, run out of time, and do both
        obs, reward, terminated, truncated, final = step(env, action)
        terminated[:4] = torch.tensor([1, 0, 1, 0])
        truncated[:4] = torch.tensor([0, 1, 1, 0])
        obs["critic"][:, 0] = 2
        return obs, 0 * reward, terminated, truncated, torch.full_like(final, 10)

    def value(agent, x):
        return x[..., 0].float() + 0 * agent.log_std.sum(), agent.critic.encoder(x)

    monkeypatch.setattr(Env, "step", scripted)
    monkeypatch.setattr(ppo.Agent, "value", value)
    monkeypatch.setattr(ppo, "gae", lambda *args: seen.append(args) or gae(*args))
    train("ppo", tmp_path, "--gamma 0.5", iterations=1)
    delta, dones, _ = seen[0]
    assert delta[1, :4].tolist() == [-2, 0.5 * 10 - 2, -2, 0.5 * 10 - 2]
    assert dones[1, :4].tolist() == [1, 1, 1, 0]


def test_the_ppo_loss_equals_numpy():
    torch.manual_seed(0)
    args = parse("ppo", "--ent-coef 0.3 --vf-coef 0.7 --value-clip 0.1 --clip-coef 0.2")
    x = {name: torch.randn(50) for name in ("log_prob", "advantage", "value", "return", "new")}
    x |= {name: torch.randn(50, 2) for name in ("action", "mean")}
    std = 0.9
    loss = ppo.ppo_loss(x["mean"], torch.full((2,), std).log(), x["new"], x, args)["loss"]
    x = {name: tensor.numpy() for name, tensor in x.items()}
    log_prob = (-((x["action"] - x["mean"]) ** 2) / (2 * std**2) - np.log(std)).sum(-1)
    ratio = np.exp(log_prob - x["log_prob"])
    gain = (
        np.where(x["advantage"] > 0, np.minimum(ratio, 1.2), np.maximum(ratio, 0.8))
        * x["advantage"]
    )
    clipped = x["value"] + np.clip(x["new"] - x["value"], -0.1, 0.1)
    error = np.maximum(abs(x["new"] - x["return"]), abs(clipped - x["return"])) ** 2
    expected = -gain.mean() + 0.7 * error.mean() - 0.3 * np.log(2 * np.pi * np.e * std**2)
    assert loss.item() == pytest.approx(expected, rel=1e-5)


def test_the_kl_divergence_is_exact():
    torch.manual_seed(0)
    old, new = ((torch.randn(50, 3), torch.randn(3)) for _ in range(2))
    expected = kl_divergence(*(Normal(mean, log_std.exp()) for mean, log_std in (old, new)))
    torch.testing.assert_close(ppo.kl_divergence(*old, *new), expected.sum(1).mean())


def test_muon_takes_the_steps_of_torchs_own():
    torch.manual_seed(0)
    ours, theirs = (
        [torch.ones(shape, requires_grad=True) for shape in ((6, 9), (9, 6), (4,))]
        for _ in range(2)
    )
    optimizers = [
        oli_envs.Muon(ours, ours[:2], 0.01, torch.float32),
        torch.optim.Muon(theirs[:2], 0.01, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(theirs[2:], 0.01),
    ]
    for _ in range(5):
        for own, other in zip(ours, theirs):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0] - 1).abs().max() > 0.01
    torch.testing.assert_close(ours, theirs, atol=5e-4, rtol=0)  # theirs rounds to bf16


@pytest.mark.parametrize(("precision", "rounding"), [("fp32", 1e-6), ("bf16", 1e-4)])
def test_the_first_ratio_of_every_iteration_is_one(tmp_path, precision, rounding):
    train(
        "ppo", tmp_path, f"--precision {precision} --init-std 0.002", iterations=4
    )  # a narrow policy shows more
    assert (
        max(np.abs(logged(tmp_path, "losses/first_kl")))
        < rounding
        < min(logged(tmp_path, "losses/approx_kl"))
    )
    assert json.loads((tmp_path / "args.json").read_text())["precision"] == precision


@pytest.mark.parametrize(("each", "times"), [("iteration", 1), ("minibatch", 3)])
@pytest.mark.parametrize(("target", "factor"), [(1e-9, 1 / 1.5), (100, 1.5)])
def test_the_rate_adapts_to_the_kl(tmp_path, target, factor, each, times):
    train("ppo", tmp_path, f"--target-kl {target} --learning-rate 3e-4 --adapt-each {each}")
    expected = [3e-4 * factor**times, 3e-4 * factor ** (2 * times)]
    assert logged(tmp_path, "charts/learning_rate") == pytest.approx(expected)


def test_the_normalizer_pools_all_that_it_has_seen():
    torch.manual_seed(0)
    normalizer = ppo.Normalizer(3, 0.01)
    batches = torch.randn(4, 100, 3) * 5 + torch.arange(4)[:, None, None]
    for batch in batches:
        normalizer.update(batch)
    torch.testing.assert_close(normalizer.mean, batches.mean((0, 1)))
    torch.testing.assert_close(normalizer.std, batches.std((0, 1), correction=0) + 0.01)


def test_the_diagnostics_on_latents_of_known_content():
    torch.manual_seed(0)
    z = torch.randn(20, 100, 8)
    assert diagnostics.effective_rank(z.flatten(0, 1)) == pytest.approx(8, abs=0.1)
    assert diagnostics.effective_rank(z[..., :1].flatten(0, 1) * torch.ones(8)) == pytest.approx(
        1, abs=0.1
    )
    collapsed = 1 + 1e-3 * z.flatten(0, 1)  # which the rank does not see
    assert diagnostics.spread(collapsed) < 0.01 and diagnostics.effective_rank(collapsed) > 7
    assert diagnostics.spread(z.flatten(0, 1)) == pytest.approx(1, abs=0.01)
    assert diagnostics.probe_r2(z, z[..., :3] + 5) > 0.99
    assert diagnostics.probe_r2(z, z[..., :3] + torch.randn(20, 100, 3)) == pytest.approx(
        0.5, abs=0.05
    )
    assert (
        diagnostics.probe_r2(torch.randn(2, 20, 16), torch.randn(2, 20, 3)) < 0
    )  # a fit to noise does not count


def test_an_environment_may_reuse_its_buffers(tmp_path, monkeypatch):
    train("ppo", tmp_path / "fresh")
    buffers = {}
    step = Env.step

    def reusing(env, action):
        obs, *rest = step(env, action)
        kept = {
            name: buffers.setdefault(name, x.clone()).copy_(x)
            for name, x in [*obs.items(), *enumerate(rest)]
        }
        return {name: kept[name] for name in obs}, *(kept[i] for i in range(4))

    monkeypatch.setattr(Env, "step", reusing)
    train("ppo", tmp_path / "reused")
    assert_same_state(tmp_path / "fresh", tmp_path / "reused")


@pytest.mark.parametrize("task", ["velocity", "mimic"])
@pytest.mark.parametrize("script", SCRIPTS)
def test_resuming_is_exact_and_the_export_is_the_policy(tmp_path, script, task, task_flags):
    flags = f"{task_flags[task]} --num-steps 16"  # long enough for clips to end
    run = train(script, tmp_path / "whole", flags, iterations=8)
    train(script, tmp_path / "first", flags, iterations=4).folder.rename(tmp_path / "moved")
    train(script, None, f"--resume {tmp_path / 'moved'} {flags}", iterations=8)
    assert_same_state(tmp_path / "whole", tmp_path / "moved")
    assert logged(tmp_path / "whole", "losses/value_loss") == logged(
        tmp_path / "moved", "losses/value_loss"
    )

    frames = run.env.frames
    expected = run.env.interface.action(frames, run.agent(run.env.observe())).detach()
    (actions,) = onnxruntime.InferenceSession(run.folder / "policy.onnx").run(
        None, {"obs": frames.numpy()}
    )
    rounding = 1e-5 if task == "velocity" else 1e-4  # the odometry divides a difference by 0.01
    np.testing.assert_allclose(actions, expected, rtol=0, atol=rounding)
    assert run.agent.normalize["actor"].mean.abs().max() > 0.5


def test_one_seed_is_one_run(tmp_path):
    for name, flags in (("a", "--seed 5"), ("b", "--seed 5"), ("c", "--seed 6")):
        train("ppo", tmp_path / name, flags)
    assert_same_state(tmp_path / "a", tmp_path / "b")
    with pytest.raises(AssertionError):
        assert_same_state(tmp_path / "a", tmp_path / "c")


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_paper_preset_has_table_6(script):
    table = {
        "num_envs": 4096,
        "num_steps": 32,
        "total_timesteps": 30000 * 4096 * 32,
        "update_epochs": 5,
    }
    table |= {
        "num_minibatches": 4,
        "learning_rate": 1e-3,
        "target_kl": 0.01,
        "gamma": 0.99,
        "gae_lambda": 0.95,
    }
    table |= {
        "ent_coef": 0.01,
        "vf_coef": 1.0,
        "value_clip": 0.2,
        "max_grad_norm": 0.5,
        "encoder": (512, 256, 128),
    }
    table |= {"mirror": False, "normalize_inputs": False, "optimizer": "adam"} | {
        "ppo": {},
        "ppo_pvp": {"srl_coef": 0.5},
        "ppo_simsiam": {"srl_coef": 0.5, "srl_augmentations": ("mask", "identity")},
        "ppo_spr": {
            "srl_coef": 0.5,
            "srl_horizon": 5,
            "srl_augmentation": "noise",
            "srl_average": False,
        },
        "ppo_vae": {"srl_coef": 0.1},
    }[script]
    for task in ("velocity", "mimic"):
        assert flatten(parse(script, f"--preset paper --task {task}")).items() >= table.items()
    assert parse(script, "--num-envs 256 --preset paper").num_envs == 256  # a flag wins


@pytest.mark.parametrize(("task", "actor", "critic"), [("velocity", 510, 171), ("mimic", 168, 252)])
@pytest.mark.parametrize("script", SCRIPTS)
def test_the_paper_preset_runs_with_the_papers_networks(
    tmp_path, script, task, actor, critic, task_flags
):
    sizes = "--preset paper --num-envs 2 --num-steps 8 --update-epochs 1 --total-timesteps 16"
    sizes += " --threads 1 --device cpu"
    agent = train(script, tmp_path, task_flags[task], sizes=sizes).agent
    for network, inputs, outputs in ((agent.actor, actor, 31), (agent.critic, critic, 1)):
        layers = [
            getattr(x, "out_features", type(x).__name__)
            for x in network.modules()
            if not list(x.children())
        ]
        assert [network.encoder[0].in_features, *layers] == [
            inputs,
            512,
            "ELU",
            256,
            "ELU",
            128,
            128,
            "ELU",
            outputs,
        ]


def waits_in_the_hot_path(folder, patch, script, flags):
    """What would make the host wait for a GPU, from the first step to the update's end."""
    events = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            name = str(function)
            by_mask = (
                "aten.index" in name
                and "index_" not in name
                and any(i is not None and i.dtype == torch.bool for i in args[1])
            )
            if by_mask or re.search(
                r"item|_local_scalar|nonzero|masked_select|unique|where.default", name
            ):
                events.append(name)
            return function(*args, **kwargs or {})

    def watch(owner, name):
        function = getattr(owner, name)
        patch.setattr(owner, name, lambda *args: (function(*args), events.append(name))[0])

    patch.setattr("oli.sim_mujoco.Simulator.set_state", lambda *args: None)  # the host's own
    patch.setattr("oli.env.Env.export", lambda *args: b"")
    patch.setattr("oli.env.Env.some_are", lambda env, mask: True)  # as on a GPU
    for name in ("tolist", "cpu", "numpy"):
        watch(torch.Tensor, name)
    watch(Env, "step")
    watch(oli_envs.Muon, "step")
    with Watch():
        train(script, folder, f"{flags} --adapt-each minibatch", iterations=1)
    last = len(events) - events[::-1].index("step")
    return set(events[events.index("step") : last]) - {"step"}


@pytest.mark.parametrize(
    ("script", "task"), [*((script, "velocity") for script in SCRIPTS), ("ppo", "mimic")]
)
def test_nothing_in_the_rollout_or_the_update_would_wait_for_a_gpu(
    tmp_path, monkeypatch, script, task, task_flags
):
    assert not waits_in_the_hot_path(tmp_path, monkeypatch, script, task_flags[task])


@pytest.mark.parametrize(
    "wait", [lambda x: x[0].item(), lambda x: x[x > 0], lambda x: x.tolist(), lambda x: bool(x[0])]
)
def test_such_a_wait_would_be_seen(tmp_path, monkeypatch, wait):
    monkeypatch.setattr(oli_envs.Velocity, "update_command", lambda env: wait(env.steps))
    assert waits_in_the_hot_path(tmp_path, monkeypatch, "ppo", "")


def test_the_compiled_functions_have_no_graph_break(tmp_path, monkeypatch):
    graphs = []
    real = torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda function, **_: real(function, backend=backend, fullgraph=True)
    )
    train("ppo", tmp_path / "compiled", "--compile")
    train("ppo", tmp_path / "eager")
    assert len(graphs) >= 3 and not any("rand" in graph.code for graph in graphs)
    assert_same_state(tmp_path / "compiled", tmp_path / "eager")
