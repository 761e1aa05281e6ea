"""The yardsticks in examples/: who reads the privileged state, and what each loss trains."""

import pytest
import torch
from training import BATCH, assert_same_state, logged, train

from oli_tools.policy import open_policy

ONE_UPDATE = "--update-epochs 1 --num-minibatches 1 --max-grad-norm 1e9"


def same_weights(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters()))


@pytest.mark.parametrize("script", ["oracle", "estimator", "distil", "pvp_critic", "regress"])
def test_only_the_oracle_acts_on_privileged_state_and_each_resumes_exactly(tmp_path, script):
    script = f"ppo_{script}"
    flags = f"--teacher-timesteps {BATCH}" if script == "ppo_distil" else ""
    whole = train(script, tmp_path / "whole", flags).folder
    assert open_policy(whole).hidden == (["privileged"] if script == "ppo_oracle" else [])
    train(script, tmp_path / "parts", flags, iterations=1)
    train(script, None, f"--resume {tmp_path / 'parts'}")
    assert_same_state(whole, tmp_path / "parts")


def test_the_estimator_learns_and_the_actor_reads_it(tmp_path):
    run = train("ppo_estimator", tmp_path, "--privileged gravity --num-envs 32", iterations=80)
    losses = logged(tmp_path, "srl/loss")
    assert losses[-1] < 0.5 * max(losses)
    obs = run.env.observe()
    before = run.agent(obs)
    run.agent.estimator.output.bias.data += 1
    assert not torch.allclose(run.agent(obs), before)


def test_the_teacher_learns_for_its_own_steps_and_the_student_throughout(tmp_path):
    flags = f"--teacher-timesteps {2 * BATCH}"
    one, two, three = (train("ppo_distil", tmp_path / f"{n}", flags, n).agent for n in (1, 2, 3))
    assert not same_weights(one.teacher, two.teacher) and same_weights(two.teacher, three.teacher)
    assert not same_weights(one.actor, two.actor) and not same_weights(two.actor, three.actor)


def test_the_critics_latent_is_a_target_and_gets_no_gradient(tmp_path):
    plain, repaired = (
        train(script, tmp_path / script, ONE_UPDATE, iterations=1).agent
        for script in ("ppo", "ppo_pvp_critic")
    )
    assert same_weights(plain.critic, repaired.critic)
    assert not same_weights(plain.actor.encoder, repaired.actor.encoder)
    assert logged(tmp_path / "ppo_pvp_critic", "srl/view_gap")[0] > 0.05
