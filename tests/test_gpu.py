"""What only a GPU can show. `pytest tests/test_gpu.py` runs it; elsewhere it is skipped."""

import importlib

import numpy as np
import onnxruntime
import pytest
import torch
from training import SCRIPTS, logged, train

import oli_envs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize("script", SCRIPTS)
def test_every_script_learns_on_the_gpu(script, tmp_path):
    run = train(script, tmp_path, "--device cuda", sizes="--num-envs 512 --total-timesteps 500000")
    returns = logged(run.folder, "charts/episodic_return")
    assert next(run.agent.parameters()).is_cuda and returns[-1] > 2 * returns[1] > 0
    assert max(logged(run.folder, "losses/first_kl")) < 1e-3


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_host_waits_for_the_gpu_once_an_iteration(script, tmp_path, monkeypatch):
    """MuJoCo's own transfers aside. The watch ends at the iteration's one wait, and starts again with the next."""
    module = importlib.import_module(script)
    step = oli_envs.Task.step
    watched = []

    def watch_after_step(env, action):
        torch.cuda.set_sync_debug_mode("default")
        result = step(env, action)
        if env.age > 0.2:  # the first iteration fills the optimiser
            torch.cuda.set_sync_debug_mode("error")
            watched.append(True)
        return result

    def stop_watching(x):
        if x.ndim == 1:
            torch.cuda.set_sync_debug_mode("default")
        return x

    monkeypatch.setattr(oli_envs.Task, "step", watch_after_step)
    monkeypatch.setattr(module, "mean_over_ranks", stop_watching)
    try:
        train(script, tmp_path, "--device cuda", iterations=3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert watched


def test_cuda_graphs_do_not_freeze_the_noise(tmp_path, monkeypatch):
    """Every step has one and the same input, and the weights all but stay."""
    actions = []
    step = oli_envs.Task.step

    def same_input(env, action):
        actions.append(action.cpu())
        obs, result = step(env, action)
        return {name: torch.zeros_like(x) for name, x in obs.items()}, result

    monkeypatch.setattr(oli_envs.Task, "step", same_input)
    torch._dynamo.utils.counters.clear()
    run = train(
        "ppo_pvp",
        tmp_path,
        "--device cuda --compile --no-normalize-inputs --learning-rate 1e-5",
        iterations=6,
    )
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    assert torch.stack(actions[16:]).std(0).mean() == pytest.approx(run.args.init_std, rel=0.1)


@pytest.mark.parametrize("task", ["velocity", "mimic"])
def test_a_gpu_run_exports_and_resumes_on_the_cpu(task, tmp_path, head_clips):
    clips = f"--motions {head_clips} --motion-fps 50" if task == "mimic" else ""
    run = train("ppo_pvp", tmp_path, f"--device cuda --task {task} {clips}")
    expected = run.env.controller_action(
        run.env.frames, run.agent(run.env.observe()["actor"])
    ).detach()
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
        None, {"obs": run.env.frames.numpy()}
    )
    np.testing.assert_allclose(actions, expected, atol=1e-4)
    train("ppo_pvp", None, f"--resume {tmp_path} --device cpu", iterations=3)
    assert len(logged(tmp_path, "losses/value_loss")) == 3
