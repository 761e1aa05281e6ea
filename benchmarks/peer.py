"""rsl_rl's PPO on our environment, through its own runner: the peer in the benchmarks.

It takes the flags of ppo.py, and gives rsl_rl each one that rsl_rl has a setting for, our networks
and mirroring too. It has none for Muon, for scaling the rewards, or for --adapt-each, --kl-decay
and --std-floor.
"""

import contextlib
import io
from typing import Any

import torch
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict
from torch import Tensor, nn

from oli_envs import Run, make_env, one_line_errors, parse_args
from ppo import PRESETS, Args, Network


class VecEnv:
    def __init__(self, env: Any) -> None:
        self.env = env
        self.num_envs = env.num_envs
        self.num_actions = env.num_actions
        self.device = env.learner_device
        self.cfg = {"task": type(env).__name__}

    def pack(self, obs: dict[str, Tensor]) -> TensorDict:
        return TensorDict({"actor": obs["actor"], "critic": obs["critic"]}, [self.num_envs])

    def get_observations(self) -> TensorDict:
        return self.pack(self.env.observe())

    def step(self, action: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Tensor]]:
        obs, reward, terminated, truncated, _ = self.env.step(action)
        done = terminated + truncated > 0
        return self.pack(obs), reward, done, {"time_outs": truncated > terminated}


class WholeNetwork(Network):
    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(x))


class Policy(nn.Module):
    """rsl_rl's actor, in the form that a run's folder exports."""

    def __init__(self, actor: Any) -> None:
        super().__init__()
        self.network = nn.Sequential(actor.obs_normalizer, actor.mlp)

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        return self.network(obs["actor"])


def mirror(env: VecEnv, obs: Any, actions: Tensor | None) -> tuple[Any, Tensor | None]:
    if obs is not None:
        both = {name: torch.cat([x, env.env.mirror(name, x)]) for name, x in obs.items()}
        obs = TensorDict(both, [2 * len(obs)])
    if actions is not None:
        actions = torch.cat([actions, env.env.mirror("action", actions)])
    return obs, actions


def configuration(args: Args, precision: str) -> dict[str, Any]:
    critic = {
        "class_name": "MLPModel",
        "obs_normalization": args.normalize_inputs,
        "network_cfg": {"class_name": WholeNetwork, "args": args},
    }
    gaussian = {"class_name": "GaussianDistribution", "init_std": args.init_std}
    symmetry = {"data_augmentation_func": mirror, "use_data_augmentation": True}
    algorithm = {
        "class_name": "PPO",
        "num_learning_epochs": args.update_epochs,
        "num_mini_batches": args.num_minibatches,
        "learning_rate": args.learning_rate,
        "desired_kl": args.target_kl,
        "gamma": args.gamma,
        "lam": args.gae_lambda,
        "clip_param": args.clip_coef,
        "use_clipped_value_loss": args.value_clip == args.clip_coef,
        "value_loss_coef": args.vf_coef,
        "entropy_coef": args.ent_coef,
        "max_grad_norm": args.max_grad_norm,
        "use_mixed_precision": precision == "bf16",
        "symmetry_cfg": symmetry if args.mirror else None,
    }
    return {
        "num_steps_per_env": args.num_steps,
        "save_interval": 50,
        "obs_groups": {"actor": ["actor"], "critic": ["critic"]},
        "actor": critic | {"distribution_cfg": gaussian},
        "critic": critic,
        "algorithm": algorithm,
    }


def main(args: Args) -> None:
    run = Run(args, __file__)
    torch.backends.cuda.matmul.allow_tf32 = True  # as in Isaac Lab's training script
    torch.manual_seed(args.run.seed)
    env = make_env(args.env, args.num_envs, run.device)
    with contextlib.redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(VecEnv(env), configuration(args, run.precision), None, run.device)
    run.start(env, {"agent": Policy(runner.alg.actor)})
    while not run.is_finished:
        runner.learn(1)
        run.end_iteration()


if __name__ == "__main__":
    with one_line_errors():
        main(parse_args(Args, PRESETS))
