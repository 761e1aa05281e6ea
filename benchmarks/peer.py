"""rsl_rl's PPO on our environment, through its own runner: the peer that the benchmarks compare with.

    python -m benchmarks.peer --max-minutes M --run-dir DIR [--seed N]

trains it to walk with its stock settings, and leaves a policy that `oli` reads.
"""

import contextlib
import io
import json
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import ppo  # isort: skip  (before torch, since it sets up torch's threads)
import torch
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict
from torch import Tensor

from oli_envs import Task, make_env

# Isaac Lab's settings for a humanoid (G1RoughPPORunnerCfg, in 3.0.0), under the names of our flags.
STOCK = "--num-envs 4096 --num-steps 24 --update-epochs 5 --num-minibatches 4 --learning-rate 1e-3 --target-kl 0.01"
STOCK += " --gamma 0.99 --gae-lambda 0.95 --ent-coef 0.008 --max-grad-norm 1 --init-std 1 --encoder 512 256 128"
STOCK += " --no-normalize-inputs --no-mirror"


class VecEnv:
    def __init__(self, env: Task) -> None:
        self.env = env
        self.num_envs = env.num_envs
        self.num_actions = env.num_actions
        self.device = env.learner_device
        self.cfg = {"task": type(env).__name__}

    def pack(self, obs: dict[str, Tensor]) -> TensorDict:
        return TensorDict(
            {name: obs[name] for name in ("actor", "critic")}, batch_size=[self.num_envs]
        )

    def get_observations(self) -> TensorDict:
        return self.pack(self.env.observe())

    def step(self, action: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Tensor]]:
        obs, step = self.env.step(action)
        fell = step["terminated"] > 0
        out_of_time = step["truncated"] > 0
        return (
            self.pack(obs),
            step["reward"],
            fell | out_of_time,
            {"time_outs": out_of_time & ~fell},
        )


class OurNetwork(ppo.Network):
    def __init__(self, inputs: int, outputs: int, widths: tuple[int, ...]) -> None:
        super().__init__(inputs, widths, outputs)

    def forward(self, x: Tensor) -> Any:
        return super().forward(x)[0]


def mirror(
    env: VecEnv, obs: Any, actions: Tensor | None
) -> tuple[TensorDict | None, Tensor | None]:
    if obs is not None:
        both = {name: torch.cat([x, env.env.mirror(name, x)]) for name, x in obs.items()}
        obs = TensorDict(both, batch_size=[2 * len(obs)])
    return obs, None if actions is None else torch.cat([actions, env.env.mirror("action", actions)])


def make_runner(env: Task, args: ppo.Args, our_networks: bool) -> OnPolicyRunner:
    """rsl_rl with the settings of `args`, where any precision but bf16 is its default."""
    torch.backends.cuda.matmul.allow_tf32 = True  # as in Isaac Lab's training script
    model: dict[str, Any] = {"class_name": "MLPModel", "obs_normalization": args.normalize_inputs}
    model |= (
        {"network_cfg": {"class_name": OurNetwork, "widths": args.encoder}} if our_networks else {}
    )
    model |= {"hidden_dims": args.encoder}
    algorithm = {
        "class_name": "PPO",
        "num_learning_epochs": args.update_epochs,
        "num_mini_batches": args.num_minibatches,
        "learning_rate": args.learning_rate,
        "desired_kl": args.target_kl,
        "gamma": args.gamma,
        "lam": args.gae_lambda,
        "entropy_coef": args.ent_coef,
        "max_grad_norm": args.max_grad_norm,
        "use_mixed_precision": args.precision == "bf16",
        "symmetry_cfg": {"data_augmentation_func": mirror, "use_data_augmentation": True}
        if args.mirror
        else None,
    }
    config = {
        "num_steps_per_env": args.num_steps,
        "save_interval": 50,
        "obs_groups": {"actor": ["actor"], "critic": ["critic"]},
        "actor": model
        | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": args.init_std}},
        "critic": model,
        "algorithm": algorithm,
    }
    with contextlib.redirect_stdout(io.StringIO()):
        return OnPolicyRunner(VecEnv(env), config, device=str(env.learner_device))


def main() -> None:
    args = ppo.parse_args([*STOCK.split(), *sys.argv[1:]])
    torch.manual_seed(args.seed)
    env = make_env("velocity", "quick", "mujoco", args.num_envs, torch.device("cpu"))
    folder = Path(str(args.run_dir))
    env.ramp_seconds *= (
        ppo.Args.num_envs / args.num_envs
    )  # its rewards then grow over as many samples as ours do
    runner = make_runner(env, args, our_networks=False)
    folder.mkdir(parents=True)
    info = {"format": ppo.FORMAT, "method": "rsl_rl", "args": asdict(args), **env.describe()}
    (folder / "args.json").write_text(json.dumps(info))
    while time.monotonic() - ppo.START < 60 * (args.max_minutes or 0):
        runner.learn(1)
        env.export(runner.alg.actor.mlp, policy := io.BytesIO())
        ppo.write_atomically(folder / "policy.onnx", policy.getvalue())


if __name__ == "__main__":
    main()
