"""The scripts' flags: their limits, their defaults, and what the task's flags do."""

import subprocess
import sys

import pytest
import torch
from training import ROOT, TINY, checkpoint, parse, settings, train

import oli_envs
from oli import InputError, devices, robot

CPU = torch.device("cpu")


def test_minutes_alone_lift_the_limit_on_steps(tmp_path):
    assert parse("ppo").run.total_timesteps
    assert parse("ppo", "--max-minutes 1").run.total_timesteps is None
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
        ("ppo", "--resume nowhere", "nowhere: no such folder"),
        ("ppo", "--seed 12345678901234567890123", "--seed 1234"),
        ("ppo", "--num-envs 1000000000", "--num-envs 1000000000: .* GB of memory"),
        ("ppo", "--rewards alvie 0", "--rewards alvie: .* alive"),
        ("ppo", "--rewards alive inf", "--rewards .*alive inf"),
        ("ppo", "--curriculum footfall 3", "--curriculum footfall: .* drift"),
        ("ppo", "--privileged contacts", "--privileged contacts: .* contact, "),
        ("ppo", "--privileged", "--privileged: needs one"),
        ("ppo", "--actor friction", "--actor friction: .* gravity"),
        ("ppo", "--history 0 5", "--history 0 5"),
        ("ppo", "--action-gain toe 1", "--action-gain toe: .* ankle"),
        ("ppo", "--friction 1 0.5", "--friction 1.0 0.5"),
        ("ppo", "--delay 0 0.5", "--delay 0.0 0.5"),
        ("ppo", "--control-rate 60", "--control-rate 60"),
        ("ppo", "--noise -1", "--noise -1"),
        ("ppo", "--task mimic --clock", "--clock: this is for walking"),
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


@pytest.mark.parametrize("flag", ["--resume", "--run-dir"])
def test_an_empty_name_is_refused(flag):
    import ppo

    with pytest.raises(InputError, match=f"{flag} '': the name is empty"):
        oli_envs.parse_args(ppo.Args, ppo.PRESETS, [flag, ""])


def test_a_refusal_is_one_line_without_a_traceback(tmp_path):
    result = subprocess.run(
        [sys.executable, ROOT / "ppo.py", "--num-envs", "0"], cwd=tmp_path, capture_output=True
    )
    assert (result.returncode, result.stderr.strip()) == (
        1,
        b"error: --num-envs 0: must be more than 0, and finite",
    )


def test_help_shows_the_defaults_of_the_given_task_and_preset(capsys):
    def shown(flags):
        with pytest.raises(SystemExit):
            parse("ppo_pvp", flags)
        return " ".join(capsys.readouterr().out.replace("│", "").split())

    assert "(default: 4096)" in shown("--help --preset paper")
    assert "(default: 4096)" not in shown("--help")
    assert "feet_distance 0.5" in shown("--task mimic --preset paper --help")


def test_a_table_flag_changes_only_the_names_that_it_lists():
    changed = settings(flags="--rewards foot_slide -1e-3 alive 0")
    assert changed.rewards == settings().rewards | {"foot_slide": -0.001, "alive": 0}
    env = oli_envs.make_env(changed, 2, CPU)
    assert "alive" not in env.terms
    assert env.weights[env.terms.index("foot_slide")] == pytest.approx(-0.001)


def test_the_privileged_state_is_what_was_named_and_drawn():
    flags = "--privileged contact friction mass gain delay --friction 0.7 0.7 --mass 1.5 1.5"
    flags += " --payload 0 0 --gain 0.8 0.8 --delay 0.01 0.01"
    env = oli_envs.make_env(settings(flags=flags), 2, CPU)
    assert not env.observe()["privileged"][:, :2].any()  # it starts 1 cm over the floor
    for _ in range(5):
        obs, *_ = env.step(torch.zeros(2, env.num_actions))
    expected = [1, 1, 0.7, *[0.5] * 32, *[-0.2] * 62, 0.5]
    assert obs["privileged"][0].tolist() == pytest.approx(expected, abs=1e-5)
    assert env.sim.batch.get_model(1).body_mass[1] == pytest.approx(1.5 * robot.MASS[0])


@pytest.mark.parametrize("rate", [25, 100, 200])
def test_another_control_rate_needs_no_other_flag(rate):
    env = oli_envs.make_env(settings(flags=f"--control-rate {rate} --push 0"), 1, CPU)
    qpos = env.state.qpos + 10 * torch.eye(38)[2]
    env.set_state(env.everywhere, qpos, 0 * env.state.qvel)
    env.step(torch.zeros(1, env.num_actions))
    assert env.state.qvel[0, 2] == pytest.approx(-9.81 / rate, rel=0.02)


def test_a_gpu_that_torch_cannot_use_gives_way_to_the_cpu_unless_it_was_named(monkeypatch, capsys):
    def too_old(name):
        raise RuntimeError("CUDA error: no kernel image is available\nand more")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "try_device", too_old)
    assert devices.choose_device(None) == CPU
    assert "the CPU trains (CUDA error: no kernel image is available)" in capsys.readouterr().err
    with pytest.raises(InputError, match="--device cuda: .* no kernel image"):
        devices.choose_device("cuda")
