"""PPO whose actor reads the privileged state, which no robot has.

It shows what that state is worth to an actor. It is scored, and cannot be exported.
"""

import math
import os
from dataclasses import dataclass
from typing import Any, Literal

os.environ.setdefault("GOMP_SPINCOUNT", "60000")  # or torch's idle threads slow the physics

import torch
from torch import Tensor, nn

from oli_envs import (
    EnvArgs,
    Fraction,
    Muon,
    NonNegative,
    Positive,
    Run,
    RunArgs,
    make_env,
    mean_over_ranks,
    one_line_errors,
    parse_args,
)

Tensors = dict[str, Tensor]


@dataclass
class Args:
    env: EnvArgs
    run: RunArgs
    num_envs: Positive[int] = 256
    """environments that run side by side, in each process"""
    num_steps: Positive[int] = 24
    """steps of each environment per iteration"""
    update_epochs: Positive[int] = 3
    """passes over each rollout"""
    num_minibatches: Positive[int] = 6
    """gradient steps per pass"""
    optimizer: Literal["muon", "adam"] = "muon"
    """of the hidden layers' matrices; Adam has all else"""
    learning_rate: Positive[float] = 1e-3
    """the first learning rate, which then adapts"""
    target_kl: Positive[float] = 0.07
    """the rate adapts to keep the policy's change near this"""
    kl_decay: NonNegative[float] = 0.006
    """that target is divided by 1 + kl_decay · iteration, so that the policy settles"""
    adapt_each: Literal["iteration", "minibatch"] = "iteration"
    """how often the rate adapts"""
    gamma: Fraction[float] = 0.97
    """the discount per step"""
    gae_lambda: Fraction[float] = 0.85
    """the λ of generalised advantage estimation"""
    clip_coef: Positive[float] = 0.2
    """PPO's ε"""
    value_clip: Positive[float] = 10.0
    """how far a value may move before its loss is clipped; 10 is in effect off"""
    ent_coef: NonNegative[float] = 0.0
    """the weight of the entropy bonus"""
    vf_coef: NonNegative[float] = 1.0
    """the weight of the value loss"""
    max_grad_norm: Positive[float] = 1.0
    """gradients are scaled down to this norm"""
    init_std: Positive[float] = 0.9
    """the first standard deviation of the actions"""
    encoder: Positive[tuple[int, ...]] = (128, 64)
    """the widths of each encoder's layers; the last is the latent's"""
    layer_norm: bool = True
    """normalise each hidden layer"""
    normalize_inputs: bool = True
    """standardise the observations by their running statistics"""
    std_floor: Positive[float] = 0.15
    """is added to their deviations, so that the noise of a still joint stays small"""
    mirror: bool = True
    """also learn from each sample with left and right swapped"""


# fmt: off
PRESETS: dict[str, dict[str, Any]] = {
    "default": dict(total_timesteps=6_000_000),
    "rough": dict(total_timesteps=10_000_000, kl_decay=0.003),
    "mimic": dict(total_timesteps=10_000_000, num_envs=512, num_minibatches=8, target_kl=0.06,
                  kl_decay=0.003, gamma=0.98, gae_lambda=0.9, ent_coef=0.001, init_std=0.8,
                  encoder=(256, 64), std_floor=0.01),
    "paper": dict(total_timesteps=30_000 * 4096 * 32, keep_every=500, num_envs=4096, num_steps=32,
                  update_epochs=5, num_minibatches=4, optimizer="adam", target_kl=0.01,
                  kl_decay=0.0, adapt_each="minibatch", gamma=0.99, gae_lambda=0.95, value_clip=0.2,
                  ent_coef=0.01, max_grad_norm=0.5, init_std=1.0, encoder=(512, 256, 128),
                  layer_norm=False, normalize_inputs=False, mirror=False),
}
# fmt: on


class Normalizer(nn.Module):
    """Standardises by running statistics. They move between iterations, so the first ratio is 1."""

    def __init__(self, width: int, std_floor: float) -> None:
        super().__init__()
        self.std_floor = std_floor
        self.mean = nn.Buffer(torch.zeros(width))
        self.std = nn.Buffer(torch.ones(width))
        self.moments = nn.Buffer(torch.zeros(2, width).double())  # the means of x and of x²
        self.updates = nn.Buffer(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std

    def update(self, x: Tensor) -> None:
        moments = mean_over_ranks(torch.stack([x.mean(0), x.square().mean(0)]))
        self.updates.add_(1)
        self.moments.add_((moments - self.moments) / self.updates)
        mean, mean_square = self.moments
        self.mean.copy_(mean)
        self.std.copy_((mean_square - mean**2).clamp(min=0).sqrt() + self.std_floor)


class Network(nn.Module):
    """An encoder f, from an observation to a latent z, and a head on z."""

    def __init__(self, inputs: int, outputs: int, args: Args) -> None:
        def activation(width: int) -> nn.Module:
            elu = nn.ELU(inplace=True)
            return nn.Sequential(nn.LayerNorm(width), elu) if args.layer_norm else elu

        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(inputs, args.encoder[0]))
        for before, width in zip(args.encoder, args.encoder[1:]):
            self.encoder.extend([activation(before), nn.Linear(before, width)])
        self.hidden = nn.Sequential(nn.Linear(args.encoder[-1], 128), activation(128))
        self.output = nn.Linear(128, outputs)
        self.output.weight.data *= 0.1  # the first actions and values are near 0
        self.output.bias.data.zero_()

    def head(self, z: Tensor) -> Tensor:
        hidden = self.hidden(z)
        with torch.autocast(z.device.type, enabled=False):  # bf16 is too coarse for the output
            return self.output(hidden.float())


class Agent(nn.Module):
    def __init__(self, obs: Tensors, num_actions: int, args: Args) -> None:
        super().__init__()
        widths = {name: x.shape[1] for name, x in obs.items()}
        self.actor = Network(widths["actor"], num_actions, args)
        self.critic = Network(widths["critic"], 1, args)
        self.log_std = nn.Parameter(torch.full((num_actions,), math.log(args.init_std)))
        normalizers = {name: Normalizer(width, args.std_floor) for name, width in widths.items()}
        self.normalize: Any = nn.ModuleDict(normalizers)
        self.return_scale = Normalizer(1, 0.01)  # its std divides the rewards, so values stay small
        # Oracle: the first layer has more inputs.
        self.actor.encoder[0] = nn.Linear(widths["actor"] + widths["privileged"], args.encoder[0])

    def policy(self, obs: Tensors) -> tuple[Tensor, Tensor]:
        """The mean action and the actor's latent, from standardised observations."""
        x = obs["actor"]
        # Oracle: it sees what the others must infer.
        x = torch.cat([x, obs["privileged"]], dim=-1)
        z = self.actor.encoder(x)
        return self.actor.head(z), z

    def value(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The value and the critic's latent."""
        z = self.critic.encoder(x)
        return self.critic.head(z).squeeze(-1), z

    def forward(self, obs: Tensors) -> Tensor:
        """The mean action from raw observations, which is what runs on the robot."""
        return self.policy({name: self.normalize[name](x) for name, x in obs.items()})[0]


def log_prob(action: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """Of a Gaussian, less the constant that cancels in PPO's ratio."""
    return -0.5 * ((action - mean) * (-log_std).exp()).square().sum(-1) - log_std.sum()


@torch.no_grad()
def kl_divergence(old_mean: Tensor, old_log_std: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    variance = (2 * old_log_std).exp() + (old_mean - mean).square().mean(0)
    return (log_std - old_log_std + variance / (2 * log_std).exp() / 2 - 0.5).sum()


def gae(delta: Tensor, dones: Tensor, args: Args) -> Tensor:
    """Advantages, from temporal-difference errors [steps, envs]."""
    advantages = delta.clone()
    for t in reversed(range(len(delta) - 1)):
        advantages[t] += args.gamma * args.gae_lambda * (1 - dones[t]) * advantages[t + 1]
    return advantages


def ppo_loss(mean: Tensor, log_std: Tensor, value: Tensor, mb: Tensors, args: Args) -> Tensors:
    log_ratio = log_prob(mb["action"], mean, log_std) - mb["log_prob"]
    ratio = log_ratio.clamp(max=10).exp()  # a mirror image could overflow it
    clipped_ratio = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef)
    policy_loss = -torch.min(ratio * mb["advantage"], clipped_ratio * mb["advantage"]).mean()
    clipped = value.clamp(mb["value"] - args.value_clip, mb["value"] + args.value_clip)
    value_loss = torch.max((value - mb["return"]) ** 2, (clipped - mb["return"]) ** 2).mean()
    entropy = (log_std + 0.5 * math.log(2 * math.pi * math.e)).sum()
    loss = policy_loss + args.vf_coef * value_loss - args.ent_coef * entropy
    return {"loss": loss, "policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}


def adapt_rate(optimizer: torch.optim.Optimizer, kl: Tensor, target_kl: float) -> None:
    """The rate stays a tensor, so that nothing waits for a GPU."""
    kl = mean_over_ranks(kl)
    factor = torch.where(kl > 2 * target_kl, 1 / 1.5, 1.0)
    factor = torch.where(kl < target_kl / 2, 1.5, factor)
    for group in optimizer.param_groups:
        group["lr"] = (group["lr"] * factor).clamp(1e-5, 1e-2)


def main(args: Args) -> None:
    run = Run(args, __file__)  # the device, the folder, the budget and the logs
    device = run.device
    torch.manual_seed(hash((args.run.seed, run.rank)))
    env = make_env(args.env, args.num_envs, device, args.run.resume)
    obs = env.observe()
    torch.manual_seed(args.run.seed)  # the same weights in every process
    agent = Agent(obs, env.num_actions, args).to(device)
    matrices = [p for name, p in agent.named_parameters() if p.ndim == 2 and "output" not in name]
    matrices = matrices if args.optimizer == "muon" else []
    optimizer = Muon(agent.parameters(), matrices, args.learning_rate, run.dtype)
    discounted = torch.zeros(args.num_envs, device=device)  # each episode's return so far
    stateful: dict[str, Any] = {"agent": agent, "optimizer": optimizer, "discounted": discounted}
    run.start(env, stateful)  # which a checkpoint holds, and --resume loads
    obs = env.observe()
    policy = run.compile(agent.policy)
    critic = run.compile(agent.value)
    losses = run.compile(ppo_loss)

    def buffer(*shape: int) -> Tensor:
        return torch.zeros(args.num_steps, args.num_envs, *shape, device=device)

    observations = {name: buffer(x.shape[1]).to(run.dtype) for name, x in obs.items()}
    finals = torch.zeros_like(observations["critic"])  # where each step led, before any reset
    means = buffer(env.num_actions)
    rewards = buffer()
    terminated = buffer()
    truncated = buffer()
    size = args.num_steps * args.num_envs
    mirror = args.mirror and hasattr(env, "mirror")

    while not run.is_finished:
        torch.manual_seed(hash((args.run.seed, run.rank, run.iteration)))  # so resuming is exact

        # 1. Collect a rollout
        log_std = agent.log_std.detach().clone()
        noise = log_std.exp() * torch.randn_like(means)
        with run.acting():
            for t in range(args.num_steps):
                for name, x in obs.items():
                    observations[name][t] = agent.normalize[name](x)
                with run.autocast:
                    means[t], _ = policy({name: x[t] for name, x in observations.items()})
                obs, rewards[t], terminated[t], truncated[t], final = env.step(means[t] + noise[t])
                finals[t] = agent.normalize["critic"](final)
        actions = means + noise

        # 2. Estimate advantages. A fall has no future; a time-out has that of its final state
        with torch.no_grad(), run.autocast:
            values, _ = agent.value(observations["critic"])
            next_values, _ = agent.value(finals)
        dones = torch.max(terminated, truncated)
        returns_so_far = torch.zeros_like(rewards)
        for t in range(args.num_steps):
            returns_so_far[t] = args.gamma * discounted + rewards[t]
            discounted.copy_(returns_so_far[t] * (1 - dones[t]))
        agent.return_scale.update(returns_so_far.view(-1, 1))
        scaled_rewards = rewards / agent.return_scale.std
        delta = scaled_rewards + args.gamma * next_values * (1 - terminated) - values
        advantages = gae(delta, dones, args)

        # 3. Flatten it. Mirror images follow as more rows, and share their originals' scalars
        batch = {name: x.flatten(0, 1) for name, x in (observations | {"action": actions}).items()}
        if mirror:
            batch = {name: torch.cat([x, env.mirror(name, x)]) for name, x in batch.items()}
        scalars = {"value": values, "return": advantages + values}
        scalars["advantage"] = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        scalars["log_prob"] = log_prob(actions, means, log_std)
        batch |= {name: x.flatten().repeat(1 + mirror) for name, x in scalars.items()}

        # 4. Update. A minibatch has n samples as they happened, and then their mirror images
        kls: list[Tensor] = []
        target_kl = args.target_kl / (1 + args.kl_decay * run.iteration)
        for _ in range(args.update_epochs):
            for rows in torch.randperm(size, device=device).tensor_split(args.num_minibatches):
                n = len(rows)
                both = torch.cat([rows, rows + size]) if mirror else rows
                mb = {name: x.index_select(0, both) for name, x in batch.items()}
                with run.autocast:
                    mean, z_actor = policy(mb)  # PPO has no use for the latents; SRL may
                    value, z_critic = critic(mb["critic"])
                    logs = losses(mean, agent.log_std, value, mb, args)
                    loss = logs.pop("loss")
                kl = kl_divergence(means.flatten(0, 1)[rows], log_std, mean[:n], agent.log_std)
                if args.adapt_each == "minibatch" and kls:  # the first one's KL is 0
                    adapt_rate(optimizer, kl, target_kl)
                kls.append(kl)
                optimizer.zero_grad()
                loss.backward()
                run.share_gradients(optimizer)
                norm = nn.utils.clip_grad_norm_(agent.parameters(), args.max_grad_norm)
                optimizer.step()
                run.log(logs | {"approx_kl": kl, "grad_norm": norm})
        if args.adapt_each == "iteration":
            adapt_rate(optimizer, torch.stack(kls).mean(), target_kl)

        # 5. Move the normalisers by the last minibatch, then log and save
        if args.normalize_inputs:
            for name, normalizer in agent.normalize.items():
                normalizer.update(mb[name] * normalizer.std + normalizer.mean)
        run.log_episodes(rewards, terminated, dones)
        run.log_latents(agent, observations)
        run.log({"first_kl": kls[0], "charts/learning_rate": optimizer.param_groups[0]["lr"]})
        run.end_iteration()


if __name__ == "__main__":
    with one_line_errors():
        main(parse_args(Args, PRESETS))
