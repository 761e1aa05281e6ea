"""PPO with SPR (Schwarzer et al., 2021) for the LimX Oli humanoid.

SPR adds a loss for state representation learning (SRL). From one latent and the actions that
followed, a transition model must predict the next few latents of a slowly moving target encoder.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from oli_envs import (
    EnvArgs,
    Fraction,
    InputError,
    NonNegative,
    Positive,
    Run,
    RunArgs,
    Share,
    diagnose,
    make_env,
    mean_over_ranks,
    one_line_errors,
    parse_args,
)

# SPR: its target starts as a copy of the encoder.
import copy  # isort: skip

Tensors = dict[str, Tensor]


@dataclass
class Args:
    env: EnvArgs
    run: RunArgs
    num_envs: Positive[int] = 256
    """environments that run side by side, in each process"""
    num_steps: Positive[int] = 24
    """steps of each environment per iteration"""
    update_epochs: Positive[int] = 2
    """passes over each rollout"""
    num_minibatches: Positive[int] = 6
    """gradient steps per pass"""
    learning_rate: Positive[float] = 1e-3
    """the first learning rate, which then adapts"""
    target_kl: Positive[float] = 0.04
    """the rate adapts to keep the policy's change near this"""
    gamma: Fraction[float] = 0.97
    """the discount per step"""
    gae_lambda: Fraction[float] = 0.9
    """the λ of generalised advantage estimation"""
    clip_coef: Positive[float] = 0.2
    """PPO's ε"""
    value_clip: Positive[float] = 10.0
    """how far a value may move before its loss is clipped; 10 is in effect off"""
    ent_coef: NonNegative[float] = 0.002
    """the weight of the entropy bonus"""
    vf_coef: NonNegative[float] = 1.0
    """the weight of the value loss"""
    max_grad_norm: Positive[float] = 1.0
    """gradients are scaled down to this norm"""
    init_std: Positive[float] = 0.9
    """the first standard deviation of the actions"""
    encoder: Positive[tuple[int, ...]] = (128, 64)
    """the widths of each encoder's layers; the last is the latent's"""
    normalize_inputs: bool = True
    """standardise the observations by their running statistics"""
    mirror: bool = True
    """also learn from each sample with left and right swapped"""

    # SPR: the loss is PPO's + λ SPR's, in one iteration of every --srl-interval.
    srl_coef: NonNegative[float] = 0.5
    """λ; with 0, this script is ppo.py"""
    srl_interval: Positive[int] = 1
    """one iteration in this many carries the loss"""
    srl_data_proportion: Share[float] = 1.0
    """the share of each minibatch that the loss sees"""
    srl_target: Literal["policy", "value"] = "policy"
    """whose encoder the loss trains; SPR has only the policy"""
    srl_augmentation: Literal["mask", "noise", "scale", "identity"] = "noise"
    """of every observation in a window"""
    srl_horizon: Positive[int] = 5
    """K, the number of steps predicted"""
    srl_ema: Fraction[float] = 0.99
    """the share of itself that the target keeps at each update"""
    srl_average: bool = False
    """average the loss over the K steps, instead of summing it"""

    def check(self) -> None:
        if self.srl_target == "value":
            raise InputError("--srl-target value: SPR predicts where the policy's actions lead")
        if self.srl_horizon >= self.num_steps:
            raise InputError(f"--srl-horizon {self.srl_horizon}: must be less than --num-steps")


# fmt: off
PRESETS = {
    "default": dict(total_timesteps=10_000_000),
    "mimic": dict(num_envs=512, num_minibatches=8, gamma=0.98, ent_coef=0.001, init_std=0.8,
                  encoder=(256, 64)),
    "paper": dict(total_timesteps=30_000 * 4096 * 32, num_envs=4096, num_steps=32, update_epochs=5,
                  num_minibatches=4, target_kl=0.01, gamma=0.99, gae_lambda=0.95, value_clip=0.2,
                  ent_coef=0.01, max_grad_norm=0.5, init_std=1.0, encoder=(512, 256, 128),
                  normalize_inputs=False, mirror=False),
}
# fmt: on


class Normalizer(nn.Module):
    """Standardises by running statistics. They move between iterations, so the first ratio is 1."""

    def __init__(self, width: int) -> None:
        super().__init__()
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
        self.std.copy_((mean_square - mean**2).clamp(min=0).sqrt() + 0.01)


class Network(nn.Module):
    """An encoder f, from an observation to a latent z, and a head on z."""

    def __init__(self, inputs: int, widths: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(inputs, widths[0]))
        for before, width in zip(widths, widths[1:]):
            self.encoder.extend([nn.ELU(), nn.Linear(before, width)])
        self.hidden = nn.Sequential(nn.Linear(widths[-1], 128), nn.ELU())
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
        self.actor = Network(widths["actor"], args.encoder, num_actions)
        self.critic = Network(widths["critic"], args.encoder, 1)
        self.log_std = nn.Parameter(torch.full((num_actions,), math.log(args.init_std)))
        self.normalize: Any = nn.ModuleDict({name: Normalizer(n) for name, n in widths.items()})
        self.return_scale = Normalizer(1)  # rewards are divided by its std, so values stay small

    def forward(self, obs: Tensors) -> Tensor:
        """The mean action, from raw observations. This is what runs on the robot."""
        x = self.normalize["actor"](obs["actor"])
        return self.actor.head(self.actor.encoder(x))

    def encode(self, obs: Tensors) -> tuple[Tensor, Tensor]:
        """The actor's latent and the critic's, from normalised observations."""
        x = obs["actor"]
        return self.actor.encoder(x), self.critic.encoder(obs["critic"])

    def value(self, x: Tensor) -> Tensor:
        return self.critic.head(self.critic.encoder(self.normalize["critic"](x))).squeeze(-1)

    def log_prob(self, mean: Tensor, action: Tensor) -> Tensor:
        """Of a Gaussian, less the constant that cancels in PPO's ratio."""
        return -0.5 * ((action - mean) * (-self.log_std).exp()).square().sum(-1) - self.log_std.sum()


def gae(delta: Tensor, dones: Tensor, args: Args) -> Tensor:
    """Advantages, from temporal-difference errors [steps, envs]."""
    advantages = delta.clone()
    carry = args.gamma * args.gae_lambda * (1 - dones)
    for t in reversed(range(len(delta) - 1)):
        advantages[t] += carry[t] * advantages[t + 1]
    return advantages


def ppo_loss(agent: Agent, z_actor: Tensor, z_critic: Tensor, mb: Tensors, args: Args) -> Tensors:
    log_ratio = agent.log_prob(agent.actor.head(z_actor), mb["action"]) - mb["log_prob"]
    ratio = log_ratio.clamp(max=10).exp()  # a mirror image could overflow it
    clipped_ratio = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef)
    policy_loss = -torch.min(ratio * mb["advantage"], clipped_ratio * mb["advantage"]).mean()

    value = agent.critic.head(z_critic).squeeze(-1)
    clipped = value.clamp(mb["value"] - args.value_clip, mb["value"] + args.value_clip)
    value_loss = torch.max((value - mb["return"]) ** 2, (clipped - mb["return"]) ** 2).mean()

    entropy = (agent.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum()
    return {
        "loss": policy_loss + args.vf_coef * value_loss - args.ent_coef * entropy,
        "losses/policy_loss": policy_loss,
        "losses/value_loss": value_loss,
        "losses/entropy": entropy,
        "kl": (ratio - 1 - log_ratio).detach(),
    }


def adapt_rate(optimizer: torch.optim.Optimizer, kl: Tensor, args: Args) -> None:
    rate = optimizer.param_groups[0]["lr"]
    kl = mean_over_ranks(kl).item()
    if kl >= 2 * args.target_kl:
        rate = max(rate / 1.5, 1e-5)
    elif kl <= args.target_kl / 2:
        rate = min(rate * 1.5, 1e-2)
    for group in optimizer.param_groups:
        group["lr"] = rate


# SPR: the PvP paper's four augmentations, with the figures of its authors' code.
def augment(x: Tensor, kind: str, generator: torch.Generator) -> Tensor:
    if kind == "mask":
        return x * (torch.rand(x.shape, device=x.device, generator=generator) > 0.1)
    if kind == "noise":
        return x + torch.randn(x.shape, device=x.device, generator=generator)
    if kind == "scale":
        return x * (0.6 + 0.6 * torch.rand(*x.shape[:-1], 1, device=x.device, generator=generator))
    return x


def windows(starts: Tensor, dones: Tensor, horizon: int) -> tuple[Tensor, Tensor]:
    """The batch's rows [K + 1, k] from each start on, and which windows lie in one episode [k]."""
    rows = starts + dones.shape[1] * torch.arange(horizon + 1, device=starts.device)[:, None]
    in_rollout = rows[-1] < dones.numel()
    rows = rows.clamp(max=dones.numel() - 1)
    return rows, in_rollout & (dones.flatten()[rows[:-1]].sum(0) == 0)


class SPR(nn.Module):
    def __init__(self, f: nn.Module, num_actions: int, args: Args) -> None:
        super().__init__()
        self.args = args
        latent = args.encoder[-1]
        self.transition = nn.Sequential(
            nn.Linear(latent + num_actions, 512), nn.ReLU(), nn.Linear(512, latent)
        )
        self.projector = nn.Linear(latent, 256)
        self.predictor = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))
        self.target = copy.deepcopy(nn.Sequential(f, self.projector)).requires_grad_(False)

    def forward(self, f: nn.Module, x: Tensor, actions: Tensor, valid: Tensor) -> Tensor:
        """The squared distance of unit vectors: those predicted from x[0], and those of x[1:]."""
        z = [f(x[0])]
        for action in actions:
            z.append(self.transition(torch.cat([z[-1], action.to(z[-1].dtype)], dim=1)))
        predicted = self.predictor(self.projector(torch.stack(z[1:]))).float()
        distance = 2 - 2 * torch.cosine_similarity(predicted, self.target(x[1:]).float(), dim=-1)
        per_window = distance.mean(0) if self.args.srl_average else distance.sum(0)
        return (per_window * valid).sum() / valid.sum().clamp(min=1)

    @torch.no_grad()
    def follow(self, f: nn.Module) -> None:
        online = [*f.parameters(), *self.projector.parameters()]
        for slow, fast in zip(self.target.parameters(), online):
            slow.lerp_(fast, 1 - self.args.srl_ema)


def main(args: Args) -> Run:
    run = Run(args, __file__)  # the device, the folder, the budget and the logs
    device = run.device
    torch.manual_seed(hash((args.run.seed, run.rank)))
    env = make_env(args.env, args.num_envs, device, args.run.resume)
    obs = env.observe()
    torch.manual_seed(args.run.seed)  # the same weights in every process
    agent = Agent(obs, env.num_actions, args).to(device)
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, fused=True)
    discounted = torch.zeros(args.num_envs, device=device)  # each episode's return so far
    stateful: dict[str, Any] = {"agent": agent, "optimizer": optimizer, "discounted": discounted}
    # SPR: its heads learn with the same optimiser, and are saved with the rest.
    srl = SPR(agent.actor.encoder, env.num_actions, args).to(device)
    optimizer.add_param_group({"params": [p for p in srl.parameters() if p.requires_grad]})
    stateful["srl"] = srl
    generator = torch.Generator(device)
    run.start(env, stateful)
    obs = env.observe()
    policy = run.compile(agent.forward)
    encode = run.compile(agent.encode)
    compute_loss = run.compile(ppo_loss)

    def buffer(*shape: int) -> Tensor:
        return torch.zeros(args.num_steps, args.num_envs, *shape, device=device)

    observations = {name: buffer(x.shape[1]) for name, x in obs.items()}
    finals = buffer(obs["critic"].shape[1])  # where each step led, before any reset
    actions = buffer(env.num_actions)
    log_probs = buffer()
    rewards = buffer()
    terminated = buffer()
    truncated = buffer()
    returns_so_far = buffer()
    batch_size = args.num_steps * args.num_envs
    copies = 2 if args.mirror and hasattr(env, "mirror") else 1

    while not run.is_finished:
        torch.manual_seed(hash((args.run.seed, run.rank, run.iteration)))  # so resuming is exact
        # SPR: a random stream of its own, so that all methods' runs of one seed are paired.
        generator.manual_seed(hash((args.run.seed, run.rank, run.iteration, 1)))

        # 1. Collect a rollout
        with run.acting():
            for t in range(args.num_steps):
                for name, x in obs.items():
                    observations[name][t] = x
                with run.autocast:
                    mean = policy(obs)
                actions[t] = mean + agent.log_std.exp() * torch.randn_like(mean)
                log_probs[t] = agent.log_prob(mean, actions[t])
                obs, rewards[t], terminated[t], truncated[t], finals[t] = env.step(actions[t])

        # 2. Estimate advantages. A fall has no future; a time-out has that of its final state
        with torch.no_grad(), run.autocast:
            values = agent.value(observations["critic"])
            next_values = agent.value(finals)
        dones = torch.max(terminated, truncated)
        for t in range(args.num_steps):
            returns_so_far[t] = args.gamma * discounted + rewards[t]
            discounted.copy_(returns_so_far[t] * (1 - dones[t]))
        agent.return_scale.update(returns_so_far.view(-1, 1))
        scaled_rewards = rewards / agent.return_scale.std
        delta = scaled_rewards + args.gamma * next_values * (1 - terminated) - values
        advantages = gae(delta, dones, args)

        # 3. Flatten it. Mirror images follow as more rows, with their originals' advantages
        raw = {name: x.flatten(0, 1) for name, x in (observations | {"action": actions}).items()}
        if copies == 2:
            raw = {name: torch.cat([x, env.mirror(name, x)]) for name, x in raw.items()}
        batch = raw | {name: agent.normalize[name](raw[name]) for name in obs}
        batch |= {name: batch[name].to(run.dtype) for name in ("actor", "critic")}
        scalars = {"log_prob": log_probs, "value": values, "return": advantages + values}
        scalars["advantage"] = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        batch |= {name: x.flatten().repeat(copies) for name, x in scalars.items()}

        # 4. Update
        kls = []
        for _ in range(args.update_epochs):
            for rows in torch.randperm(batch_size, device=device).tensor_split(args.num_minibatches):
                n = len(rows)  # a minibatch has n samples as they happened, then their images
                both = torch.cat([rows + copy * batch_size for copy in range(copies)])
                mb = {name: x.index_select(0, both) for name, x in batch.items()}
                with run.autocast:
                    z_actor, z_critic = encode(mb)
                    logs = compute_loss(agent, z_actor, z_critic, mb, args)
                    loss = logs.pop("loss")
                    # SPR: a minibatch is in random order, so its first k rows are a random share.
                    if args.srl_coef and run.iteration % args.srl_interval == 0:
                        k = max(2, round(args.srl_data_proportion * n))
                        window, valid = windows(rows[:k], dones, args.srl_horizon)
                        x = augment(batch["actor"][window], args.srl_augmentation, generator)
                        taken = batch["action"][window[:-1]]
                        logs["srl/loss"] = srl(agent.actor.encoder, x, taken, valid)
                        loss = loss + args.srl_coef * logs["srl/loss"]
                optimizer.zero_grad()
                loss.backward()
                run.share_gradients(optimizer)
                norm = nn.utils.clip_grad_norm_(agent.parameters(), args.max_grad_norm, foreach=True)
                optimizer.step()
                # SPR: the target follows the encoder slowly.
                if "srl/loss" in logs:
                    srl.follow(agent.actor.encoder)
                kls.append(logs.pop("kl")[:n].mean())
                run.log(logs | {"losses/approx_kl": kls[-1], "losses/grad_norm": norm})
        adapt_rate(optimizer, torch.stack(kls).mean(), args)

        # 5. Move the normalisers, then log and save
        if args.normalize_inputs:
            for name in obs:
                agent.normalize[name].update(raw[name])
        if run.iteration % 20 == 0:
            with torch.no_grad():
                seen = {name: batch[name][:batch_size].float() for name in obs}
                z_actor, z_critic = (z.unflatten(0, rewards.shape) for z in agent.encode(seen))
            run.log(diagnose(z_actor, z_critic, observations["critic"]))
        rate = torch.tensor(optimizer.param_groups[0]["lr"], device=device)
        run.log({"losses/first_kl": kls[0], "charts/learning_rate": rate})
        run.end_iteration()
    return run


if __name__ == "__main__":
    with one_line_errors():
        main(parse_args(Args, PRESETS))
