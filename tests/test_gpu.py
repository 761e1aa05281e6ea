"""What a GPU should do. Each body also runs on the CPU, so that it cannot rot."""

import numpy as np
import onnxruntime
import pytest
import torch
from training import SCRIPTS, logged, parse, train

from oli.env import Env
from oli.run import Run

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@pytest.mark.parametrize("script", SCRIPTS)
def test_every_script_learns(script, device, tmp_path):
    """To change its actions less, which takes few samples."""
    zero = " ".join(f"{name} 0" for name in parse("ppo").env.rewards)
    flags = f"--rewards {zero} alive 3 action_rate -0.01 --fall-cost 0 --device {device}"
    run = train(script, tmp_path, flags, sizes="--num-envs 32 --threads 1 --total-timesteps 12000")
    penalty = logged(run.folder, "rewards/action_rate")
    assert penalty[0] < 0 and penalty[-1] > 0.97 * penalty[0]
    assert next(run.agent.parameters()).device.type == device
    assert max(logged(run.folder, "losses/first_kl")) < 1e-3


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_host_waits_only_at_the_end_of_an_iteration(script, device, tmp_path, monkeypatch):
    """MuJoCo's own transfers aside. Without a GPU, only the watch's hooks are tried."""
    step = Env.step
    log_latents = Run.log_latents
    modes = []

    def watch(mode):
        modes.append(mode)
        if device == "cuda":
            torch.cuda.set_sync_debug_mode(mode)

    def watch_after_step(env, action):
        watch("default")
        result = step(env, action)
        if env.age > 0.2:  # the first iteration fills the optimiser
            watch("error")
        return result

    monkeypatch.setattr(Env, "step", watch_after_step)
    monkeypatch.setattr(Run, "log_latents", lambda *args: watch("default") or log_latents(*args))
    try:
        train(script, tmp_path, f"--device {device} --adapt-each minibatch", iterations=3)
        assert modes[-2:] == ["error", "default"]
    finally:
        watch("default")


def test_compiling_does_not_freeze_the_noise(device, tmp_path, monkeypatch):
    """Every step has one and the same observation, and the weights all but stay."""
    actions = []
    step = Env.step

    def same_observation(env, action):
        actions.append(action.cpu())
        obs, *rest = step(env, action)
        return {name: torch.zeros_like(x) for name, x in obs.items()}, *rest

    monkeypatch.setattr(Env, "step", same_observation)
    if device == "cpu":  # inductor would need a compiler, and a minute
        real = torch.compile
        monkeypatch.setattr(torch, "compile", lambda function, **_: real(function, backend="eager"))
    torch._dynamo.utils.counters.clear()
    flags = f"--device {device} --compile --no-normalize-inputs --learning-rate 1e-5"
    run = train("ppo_pvp", tmp_path, flags, iterations=6)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    assert torch.stack(actions[16:]).std(0).mean() == pytest.approx(run.args.init_std, rel=0.1)


@pytest.mark.parametrize("task", ["velocity", "mimic"])
def test_a_run_exports_and_resumes_on_the_cpu(task, device, tmp_path, task_flags):
    run = train("ppo_pvp", tmp_path, f"--device {device} {task_flags[task]}")
    frames = run.env.frames
    expected = run.env.interface.action(frames, run.agent(run.env.observe())).detach()
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    np.testing.assert_allclose(session.run(None, {"obs": frames.numpy()})[0], expected, atol=1e-4)
    train("ppo_pvp", None, f"--resume {tmp_path} --device cpu", iterations=3)
    assert len(logged(tmp_path, "losses/value_loss")) == 3
