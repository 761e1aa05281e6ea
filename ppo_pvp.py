"""PPO with PvP (arXiv 2512.13093) for the LimX Oli humanoid.

The policy's encoder sees each state twice: with the privileged part, and with that part zeroed. Each view's latent
must predict the other's. The policy acts on the zeroed view alone, so the robot needs nothing privileged.
"""

# ruff: noqa: E402
import os
import time

START = time.monotonic()  # --max-minutes includes the imports
os.environ.setdefault("GOMP_SPINCOUNT", "60000")  # or torch's idle threads spin on the cores that the physics needs

import io
import json
import math
import shlex
import signal
import sys
import threading
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import tyro


@dataclass
class Args:
    task: Literal["velocity", "mimic"] = "velocity"
    """walk at a commanded velocity, or imitate motion clips"""
    preset: Literal["quick", "paper"] = "quick"
    """learn in minutes on a laptop, or use the paper's tables; the defaults shown here are quick's, on velocity"""
    sim: Literal["mujoco", "isaac"] = "mujoco"
    """the simulator"""
    motions: str | None = None
    """for mimic: a clip, a folder of clips, or `cmu`; by default, 20 synthetic clips"""
    motion_fps: float | None = None
    """the frame rate of clips whose files hold none"""
    joint_map: str | None = None
    """a file that names the joints of an unknown BVH skeleton"""
    seed: int = 1
    """one seed gives one run, bit for bit on a CPU"""
    run_dir: str | None = None
    """a new folder for the run; by default, one under runs/"""
    resume: str | None = None
    """a run's folder, to go on from its checkpoint with its flags"""
    total_timesteps: int | None = None
    """stop after this many steps; with neither this nor --max-minutes, after the preset's number"""
    max_minutes: float | None = None
    """stop this long after the process started"""
    save_seconds: float = 30.0
    """the time between checkpoints"""
    device: str | None = None
    """where the networks learn; by default, a GPU if there is one"""
    threads: int | None = None
    """CPU threads for physics and learning; by default, one per core"""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """of the hidden layers; auto is bf16 where the hardware has it"""
    compile: bool = False
    """compile the policy and the PPO loss, as CUDA graphs on a GPU"""

    num_envs: int = 256
    """worlds that run side by side, in each process"""
    num_steps: int = 24
    """steps of each world per iteration"""
    update_epochs: int = 2
    """passes over each rollout"""
    num_minibatches: int = 6
    """gradient steps per pass"""
    learning_rate: float = 1e-3
    """Adam's first rate, which then adapts"""
    target_kl: float = 0.04
    """the rate adapts to keep the policy's change per iteration near this"""
    gamma: float = 0.97
    """the discount per step"""
    gae_lambda: float = 0.9
    """the λ of generalised advantage estimation"""
    clip_coef: float = 0.2
    """PPO's ε"""
    value_clip: float = 10.0
    """how far a value may move per iteration before its loss is clipped; 10 is in effect off"""
    ent_coef: float = 0.002
    """the weight of the entropy bonus"""
    vf_coef: float = 1.0
    """the weight of the value loss"""
    max_grad_norm: float = 1.0
    """gradients are scaled down to this norm"""
    init_std: float = 0.9
    """the first standard deviation of the actions"""
    encoder: tuple[int, ...] = (128, 64)
    """the widths of each encoder's layers; the last is the latent's"""
    normalize_inputs: bool = True
    """standardise the inputs by their running statistics"""
    mirror: bool = True
    """also learn from each sample with left and right swapped"""

    # PvP: the loss is PPO's + λ PvP's, in one iteration of every --srl-interval.
    srl_coef: float = 0.5
    """λ; with 0, this script is ppo.py"""
    srl_interval: int = 1
    """one iteration in this many carries the loss"""
    srl_data_proportion: float = 1.0
    """the share of each minibatch that the loss sees"""
    srl_target: Literal["policy", "value"] = "policy"
    """whose encoder the loss trains"""
    srl_frozen_gain: float | None = None
    """not in the paper: freeze the privileged inputs' weights, this many times as large, so that they cannot fade"""


if __name__ == "__main__":  # --help and a mistyped flag need not wait seconds for torch
    tyro.cli(Args, description=__doc__)  # only a check: parse_args reads the flags

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from oli_envs import InputError, make_env

# fmt: off
PAPER = dict(num_envs=4096, num_steps=32, update_epochs=5, num_minibatches=4, learning_rate=1e-3, target_kl=0.01,
             gamma=0.99, gae_lambda=0.95, clip_coef=0.2, value_clip=0.2, ent_coef=0.01, vf_coef=1.0, max_grad_norm=0.5,
             init_std=1.0, encoder=(512, 256, 128), normalize_inputs=False, mirror=False)
MIMIC = dict(num_envs=512, num_minibatches=8, gamma=0.98, ent_coef=0.001, init_std=0.8, encoder=(256, 64))
# fmt: on
PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("quick", "velocity"): {},
    ("quick", "mimic"): MIMIC,
    ("paper", "velocity"): PAPER,
    ("paper", "mimic"): PAPER,
}
TOTAL_TIMESTEPS = {"quick": 10_000_000, "paper": 30_000 * 4096 * 32}
POSITIVE = "num_envs num_steps update_epochs num_minibatches learning_rate target_kl clip_coef value_clip".split()
POSITIVE += "max_grad_norm init_std total_timesteps max_minutes save_seconds threads motion_fps".split()
NON_NEGATIVE = "seed gamma gae_lambda ent_coef vf_coef".split()
AT_MOST_ONE = ["gamma", "gae_lambda"]
# PvP: the limits of its flags.
POSITIVE += ["srl_interval", "srl_data_proportion", "srl_frozen_gain"]
NON_NEGATIVE += ["srl_coef"]
AT_MOST_ONE += ["srl_data_proportion"]
MAY_CHANGE = "resume total_timesteps max_minutes save_seconds device threads precision compile".split()  # on --resume
FORMAT = 1  # of the run folder


def parse_args(argv: list[str]) -> Args:
    """The first pass finds the defaults: the preset's, or the resumed run's flags. The second lays `argv` over them."""
    given = tyro.cli(Args, args=argv, description=__doc__)
    default = Args(**PRESETS[given.preset, given.task])
    if given.resume:
        try:
            saved = json.loads(Path(given.resume, "args.json").read_bytes())
            method, version, flags = saved["method"], saved["format"], saved["args"]
        except (OSError, ValueError, LookupError, TypeError):
            raise InputError(f"--resume {given.resume}: name a run's folder, with its args.json whole") from None
        if version != FORMAT or flags.keys() - vars(default).keys():  # a flag that it lacks takes its default
            raise InputError(f"--resume {given.resume}: use the {method}.py that made it (run format {version})")
        flags = {name: tuple(value) if isinstance(value, list) else value for name, value in flags.items()}
        default = replace(Args(**flags), run_dir=given.resume, device=None, threads=None)  # it may have moved
        if given.total_timesteps or given.max_minutes:
            default = replace(default, total_timesteps=None, max_minutes=None)
    args = tyro.cli(Args, args=argv, default=default)

    for name, value in vars(args).items():
        flag = f"--{name.replace('_', '-')} {value}"
        if args.resume and name not in MAY_CHANGE and value != getattr(default, name):
            raise InputError(f"{flag}: this cannot change on --resume, and the run has {getattr(default, name)}")
        if name in POSITIVE and value is not None and not 0 < value < math.inf:
            raise InputError(f"{flag}: must be more than 0, and finite")
        if name in NON_NEGATIVE and not 0 <= value < math.inf:
            raise InputError(f"{flag}: must be 0 or more, and finite")
        if name in AT_MOST_ONE and value > 1:
            raise InputError(f"{flag}: must be 1 at most")
    if min(args.encoder, default=0) < 1:
        raise InputError(f"--encoder {args.encoder}: needs one width or more, each more than 0")
    if 2 * args.num_minibatches > (samples := args.num_envs * args.num_steps):
        raise InputError(f"--num-minibatches {args.num_minibatches}: each needs 2 of an iteration's {samples} samples")
    # PvP: what it cannot do.
    if args.srl_frozen_gain and args.srl_target == "value":
        raise InputError("--srl-frozen-gain: the critic needs its privileged weights to learn; use --srl-target policy")
    if args.total_timesteps is None and args.max_minutes is None:
        args.total_timesteps = TOTAL_TIMESTEPS[args.preset]
    return args


def mean_over_ranks(x: Tensor) -> Tensor:
    """Under torchrun, the mean over all processes."""
    if dist.is_initialized():
        dist.all_reduce(x)
        x /= dist.get_world_size()
    return x


class Normalizer(nn.Module):
    """Standardises by all that it has been shown. It is updated between iterations, so PPO's first ratio is 1."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean, self.std = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))
        self.moments = nn.Buffer(torch.zeros(2, width).double())  # the means of x and of x²
        self.updates = nn.Buffer(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std

    def update(self, x: Tensor) -> None:
        x = x.flatten(0, -2)
        moments = mean_over_ranks(torch.stack([x.mean(0), x.square().mean(0)]))
        self.updates.add_(1)
        self.moments.add_((moments - self.moments) / self.updates)
        mean, mean_square = self.moments
        self.mean.copy_(mean)
        self.std.copy_((mean_square - mean**2).clamp(min=0).sqrt() + 0.01)


class Network(nn.Module):
    """An encoder f and a head, as in the paper."""

    def __init__(self, inputs: int, widths: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(inputs, widths[0]))
        for before, width in zip(widths, widths[1:]):
            self.encoder.extend([nn.ELU(), nn.Linear(before, width)])
        self.hidden = nn.Sequential(nn.Linear(widths[-1], 128), nn.ELU())
        self.output = nn.Linear(128, outputs)
        with torch.no_grad():  # the first actions and values are near 0
            self.output.weight *= 0.1
            self.output.bias.zero_()

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output and the latent z."""
        z = self.encoder(x)
        hidden = self.hidden(z)
        with torch.autocast(x.device.type, enabled=False):  # bf16 is too coarse for actions and values
            return self.output(hidden.float()), z


class Agent(nn.Module):
    def __init__(self, widths: dict[str, int], num_actions: int, args: Args) -> None:
        super().__init__()
        self.actor = Network(widths["actor"], args.encoder, num_actions)
        self.critic = Network(widths["critic"], args.encoder, 1)
        self.log_std = nn.Parameter(torch.full((num_actions,), math.log(args.init_std)))
        self.normalize: Any = nn.ModuleDict({name: Normalizer(width) for name, width in widths.items()})
        self.return_scale = Normalizer(1)  # rewards are divided by its deviation, so values stay near 1 in size

    def forward(self, obs: Tensor) -> Tensor:
        """The mean action for a raw input: what runs on the robot."""
        return self.actor(self.normalize["actor"](obs))[0]

    def log_prob(self, mean: Tensor, action: Tensor) -> Tensor:
        """Of a Gaussian, less the constant that cancels in PPO's ratio."""
        return -0.5 * ((action - mean) * (-self.log_std).exp()).square().sum(-1) - self.log_std.sum()

    def act(self, obs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """An action and its log-probability. The noise is an argument so that a CUDA graph cannot freeze it."""
        mean = self(obs)
        action = mean + self.log_std.exp() * noise
        return action, self.log_prob(mean, action)


def gae(reward: Tensor, value: Tensor, next_value: Tensor, terminated: Tensor, done: Tensor, args: Args) -> Tensor:
    """Advantages [steps, worlds]. A fall has no future; a time-out has one, that of the state before the reset."""
    advantage = reward + args.gamma * next_value * (1 - terminated) - value
    carry = args.gamma * args.gae_lambda * (1 - done)
    for t in reversed(range(len(reward) - 1)):
        advantage[t] += carry[t] * advantage[t + 1]
    return advantage


def ppo_loss(agent: Agent, mb: dict[str, Tensor], args: Args) -> tuple[Tensor, dict[str, Tensor], dict[str, Tensor]]:
    """The loss on a minibatch, figures to log, and both networks' latents.

    Tensors are [copies, samples, ...]. Copy 0 is what happened, and copy 1, with --mirror, is its mirror image. That
    counts as a sample of its own, drawn with its original's probability, as a symmetric policy would have drawn it.
    """
    mean, z_actor = agent.actor(mb["actor"])
    value, z_critic = agent.critic(mb["critic"])
    log_ratio = agent.log_prob(mean, mb["action"]) - mb["log_prob"]
    ratio = log_ratio.clamp(max=10).exp()  # the clamp keeps a mirror image from overflowing it
    clipped_ratio = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef)
    policy_loss = -torch.min(ratio * mb["advantage"], clipped_ratio * mb["advantage"]).mean()

    value = value.squeeze(-1)
    clipped_value = value.clamp(mb["value"] - args.value_clip, mb["value"] + args.value_clip)
    value_loss = torch.max((value - mb["return"]).square(), (clipped_value - mb["return"]).square()).mean()

    entropy = (agent.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum()
    loss = policy_loss + args.vf_coef * value_loss - args.ent_coef * entropy
    kl = (ratio[0] - 1 - log_ratio[0]).mean()
    logs = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "approx_kl": kl}
    latents = {"actor": z_actor[0], "critic": z_critic[0]}
    return loss, {f"losses/{name}": x.detach() for name, x in logs.items()}, latents


# PvP: the loss, and its two views: the state s, and s~, which is s with the privileged part zeroed.
def pvp_loss(z: Tensor, z_masked: Tensor, predictor: nn.Module) -> Tensor:
    """Each view predicts the other's latent. Without the stop-gradients both collapse to a constant."""
    to_masked = torch.cosine_similarity(predictor(z).float(), z_masked.detach().float())
    to_full = torch.cosine_similarity(predictor(z_masked).float(), z.detach().float())
    return -(to_masked + to_full).mean()


class PvP(nn.Module):
    def __init__(self, obs: dict[str, Tensor], proprioceptive: Tensor, args: Args) -> None:
        super().__init__()
        self.target, self.proprioceptive = args.srl_target, proprioceptive
        latent, norm = args.encoder[-1], nn.BatchNorm1d(512, track_running_stats=False)
        self.predictor = nn.Sequential(nn.Linear(latent, 512, bias=False), norm, nn.ReLU(), nn.Linear(512, latent))
        # The first layer's weights for the privileged inputs. In s~ they meet zeros, so the policy goes without them.
        self.privileged = nn.Linear(obs["privileged"].shape[1], args.encoder[0], bias=False)
        bound = (obs["actor"].shape[1] + obs["privileged"].shape[1]) ** -0.5  # as for one layer on all of s
        nn.init.uniform_(self.privileged.weight, -bound, bound)
        if args.srl_frozen_gain:
            self.privileged.weight.requires_grad_(False).mul_(args.srl_frozen_gain)

    def forward(self, agent: Agent, mb: dict[str, Tensor], latents: dict[str, Tensor], n: int) -> dict[str, Tensor]:
        """The loss on the first n samples, unmirrored. `latents`, from PPO's own pass, hold one of the two views."""
        if self.target == "policy":
            # The first layer on s is W₁ obs + W₂ privileged. On s~ the second term is 0, so rather than feed the
            # actor zeros, we give it W₁ alone, and add W₂'s term here.
            first, rest = agent.actor.encoder[0], agent.actor.encoder[1:]
            z = rest(first(mb["actor"][0, :n]) + self.privileged(mb["privileged"][0, :n]))  # f(s)
            z_masked = latents["actor"][:n]  # f(s~)
        else:  # the critic's input is s already
            z = latents["critic"][:n]
            z_masked = agent.critic.encoder(mb["critic"][0, :n] * self.proprioceptive)
        with torch.no_grad():  # near 0, the encoder meets the loss by ignoring the privileged part
            gap = (z - z_masked).float().norm() / (z - z.mean(0)).float().norm()
        return {"srl/loss": pvp_loss(z, z_masked, self.predictor), "srl/view_gap": gap}


def effective_rank(z: Tensor) -> Tensor:
    """Over how many directions the latents [samples, width] vary, however little: 1 if they lie on a line."""
    deviations = torch.linalg.eigvalsh(torch.atleast_2d(z.T.cov())).clamp(min=0).sqrt()  # along each principal axis
    return torch.special.entr(deviations / deviations.sum()).sum().exp()


def spread(z: Tensor) -> Tensor:
    """How far the latents' directions stray from their mean: 0 if all point one way, which is collapse; 1 at most."""
    return nn.functional.normalize(z, dim=1).var(0, correction=0).sum().sqrt()


def probe_r2(z: Tensor, target: Tensor) -> Tensor:
    """R² of a linear map from z to target, both [steps, worlds, ...], on the worlds that it was not fitted to."""
    x, x_test = (half.flatten(0, 1) for half in z.tensor_split(2, dim=1))
    y, y_test = (half.flatten(0, 1) for half in target.tensor_split(2, dim=1))
    x, x_test = x - x.mean(0), x_test - x.mean(0)
    y, y_test = y - y.mean(0), y_test - y.mean(0)
    ridge = (1e-4 * x.square().sum(0).mean() + 1e-9) * torch.eye(x.shape[1], device=x.device)
    weights = torch.linalg.solve(x.T @ x + ridge, x.T @ y)
    return 1 - (x_test @ weights - y_test).square().sum() / (y_test - y_test.mean(0)).square().sum()


@torch.no_grad()
def diagnose(agent: Agent, batch: dict[str, Tensor], velocity: Tensor) -> dict[str, float]:
    """What the latents hold. `velocity` is the root's, [steps, worlds, 3], which the actor is never told."""
    z, z_critic = agent.actor.encoder(batch["actor"][0].float()), agent.critic.encoder(batch["critic"][0].float())
    return {
        "srl/effective_rank": effective_rank(z).item(),
        "srl/value_effective_rank": effective_rank(z_critic).item(),
        "srl/spread": spread(z).item(),
        "srl/value_spread": spread(z_critic).item(),
        "srl/probe_r2": probe_r2(z.unflatten(0, velocity.shape[:2]), velocity).item(),
    }


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash or a full disk, `path` holds all of its old bytes or all of the new."""
    with open(path.with_suffix(".partial"), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def choose_device(name: str | None) -> torch.device:
    """Under torchrun, each process takes a GPU of its own."""
    try:
        device = torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
        if device.type != "cpu":
            device = torch.device(device.type, int(os.getenv("LOCAL_RANK", device.index)))
            torch.cuda.set_device(device)
    except (RuntimeError, AssertionError, ValueError, TypeError, ImportError):
        raise InputError(f"--device {name or 'cuda'}: needs cpu, or a CUDA GPU for each process") from None
    return device


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def read_checkpoint(run_dir: Path, info: dict[str, Any], device: torch.device) -> dict[str, Any]:
    """Refuses a run that was made with another method or other inputs than `info` describes."""
    saved = json.loads((run_dir / "args.json").read_bytes())
    for name in info:
        if saved[name] != info[name]:
            raise InputError(f"--resume {run_dir}: its {name} is {saved[name]}, and this one's is {info[name]}")
    try:
        return torch.load(run_dir / "checkpoint.pt", map_location=device, weights_only=True)
    except Exception:
        raise InputError(f"{run_dir / 'checkpoint.pt'} is missing or damaged; restore a copy of it") from None


def train(args: Args) -> Path:
    # ---- Devices. Under torchrun each process, or rank, has worlds of its own, and rank 0 writes
    rank, ranks = int(os.getenv("RANK", 0)), int(os.getenv("WORLD_SIZE", 1))
    device, threads = choose_device(args.device), args.threads or torch.get_num_threads()
    torch.set_num_threads(threads)
    if ranks > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    bf16 = args.precision == "bf16" or (args.precision == "auto" and has_bf16(device))
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=bf16)

    # ---- The environment and the agent
    method = Path(__file__).stem
    run_dir = Path(args.run_dir or f"runs/{args.task}_{method}_{args.seed}_{time.strftime('%m%d_%H%M')}_{os.getpid()}")
    torch.manual_seed(hash((args.seed, rank)))
    motions = dict(source=args.motions, fps=args.motion_fps, joint_map=args.joint_map)
    env = make_env(args.task, args.preset, args.sim, args.num_envs, device, run_dir if args.resume else None, **motions)
    obs = env.observe()
    torch.manual_seed(args.seed)  # the same weights on every rank
    agent = Agent({name: x.shape[1] for name, x in obs.items()}, env.num_actions, args).to(device)
    parameters = list(agent.parameters())  # their gradient is clipped; that of a method's own heads is not
    optimizer = torch.optim.Adam(parameters, args.learning_rate, fused=True)
    stateful: dict[str, Any] = {"agent": agent, "optimizer": optimizer, "env": env}
    # PvP: its heads learn with the same optimiser, and are saved with the rest.
    srl = stateful["srl"] = PvP(obs, env.proprioceptive, args).to(device)
    optimizer.add_param_group({"params": [p for p in srl.parameters() if p.requires_grad]})
    act = torch.compile(agent.act, mode="reduce-overhead", fullgraph=True) if args.compile else agent.act
    compute_loss = torch.compile(ppo_loss, mode="reduce-overhead", fullgraph=True) if args.compile else ppo_loss

    # ---- Saving and resuming
    iteration, global_step, earlier_seconds = 0, 0, 0.0
    discounted = torch.zeros(args.num_envs, device=device)  # each world's return so far, for agent.return_scale
    info = {"format": FORMAT, "method": method, **env.describe()}  # what a resumed run must share
    settings = {"precision": "bf16" if bf16 else "fp32", "args": asdict(args)}

    def save() -> None:
        checkpoint, policy = io.BytesIO(), io.BytesIO()
        progress = (iteration, global_step, earlier_seconds + time.monotonic() - START, discounted)
        torch.save({name: x.state_dict() for name, x in stateful.items()} | {"progress": progress}, checkpoint)
        env.export(agent, policy)
        write_atomically(run_dir / "policy.onnx", policy.getvalue())
        write_atomically(run_dir / "checkpoint.pt", checkpoint.getvalue())
        write_atomically(run_dir / "args.json", json.dumps(info | settings, indent=2).encode())

    if args.resume:
        checkpoint = read_checkpoint(run_dir, info, device)
        iteration, global_step, earlier_seconds, discounted = checkpoint["progress"]
        for name, x in stateful.items():
            x.load_state_dict(checkpoint[name])
        if args.total_timesteps and global_step >= args.total_timesteps:
            raise InputError(f"{run_dir} has made its {global_step:,} steps; add --max-minutes or --total-timesteps")
        obs = env.observe()
    elif rank == 0:
        run_dir.mkdir(parents=True, exist_ok=True)
        if any(run_dir.iterdir()):
            raise InputError(f"--run-dir {run_dir}: not empty; name a new folder, or go on with --resume")
        (run_dir / "checkpoint.partial").touch(exist_ok=False)  # of two runs that start at once, one gets the folder
        env.save(run_dir)
        save()
    writer = SummaryWriter(run_dir, purge_step=global_step + 1) if rank == 0 else None
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):  # finish the iteration, then save
        signal.signal(number, lambda number, frame: signals.append(number))

    # ---- The loop: act, estimate advantages, update
    rollout: dict[str, Tensor] = {}  # [steps, worlds, ...] of each entry of `obs` and `step`, and of what was done
    batch_size = args.num_envs * args.num_steps
    budget, seconds = args.total_timesteps or math.inf, 60 * (args.max_minutes or math.inf)
    first_step, first_time, last_save, stop = global_step, time.monotonic(), time.monotonic(), False
    bar = tqdm(total=1.0, disable=rank > 0, bar_format="{percentage:3.0f}%|{bar:10}| {elapsed}<{remaining}{postfix}")

    def store(t: int, tensors: dict[str, Tensor]) -> None:
        for name, x in tensors.items():
            if name not in rollout:
                rollout[name] = x.new_empty(args.num_steps, *x.shape)
            rollout[name][t] = x  # a copy: an environment may reuse its buffers

    while not stop:
        torch.manual_seed(hash((args.seed, rank, iteration)))  # so a checkpoint needs no generator's state

        # ---- Rollout. Waking a thread costs more than a small operation, so only the physics uses them all
        torch.set_num_threads(min(threads, 1 + args.num_envs // 1024))
        with torch.inference_mode():
            for t in range(args.num_steps):
                store(t, obs)
                noise = torch.randn(args.num_envs, env.num_actions, device=device)
                with autocast:
                    action, log_prob = act(rollout["actor"][t], noise)
                obs, step = env.step(action)
                done = torch.max(step["terminated"], step["truncated"])
                discounted = args.gamma * discounted + step["reward"]
                store(t, step | {"action": action, "log_prob": log_prob, "done": done, "discounted": discounted})
                discounted = discounted * (1 - done)
        torch.set_num_threads(threads)

        # ---- Advantages. Each entry of the batch is [copies, steps * worlds, ...]: as it happened, and mirrored
        with torch.no_grad():
            raw = {name: rollout[name].flatten(0, 1)[None] for name in (*obs, "action")}
            if args.mirror:
                raw = {name: torch.cat([x, env.mirror(name, x)]) for name, x in raw.items()}
            batch = {name: agent.normalize[name](raw[name]) for name in obs} | {"action": raw["action"]}
            if bf16:  # once, instead of in every epoch
                batch |= {name: batch[name].bfloat16() for name in ("actor", "critic")}
            with autocast:  # "final" is where each step led, before any reset
                value = agent.critic(batch["critic"][0])[0].view_as(rollout["reward"])
                next_value = agent.critic(agent.normalize["critic"](rollout["final"]))[0].squeeze(-1)
            agent.return_scale.update(rollout["discounted"][..., None])
            reward = rollout["reward"] / agent.return_scale.std
            advantage = gae(reward, value, next_value, rollout["terminated"], rollout["done"], args)
            scalars = {"log_prob": rollout["log_prob"], "value": value, "return": advantage + value}
            scalars["advantage"] = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            batch |= {name: x.view(1, -1) for name, x in scalars.items()}  # both copies share these

        # ---- Update
        history: dict[str, list[Tensor]] = {}
        for _ in range(args.update_epochs):
            for indices in torch.randperm(batch_size, device=device).tensor_split(args.num_minibatches):
                mb = {name: x.index_select(1, indices) for name, x in batch.items()}
                optimizer.zero_grad()
                with autocast:
                    loss, logs, latents = compute_loss(agent, mb, args)
                    # PvP: a minibatch is in random order, so its first n samples are a random share.
                    if args.srl_coef and iteration % args.srl_interval == 0:
                        n = max(2, round(args.srl_data_proportion * len(indices)))  # batch norm needs 2
                        logs |= srl(agent, mb, latents, n)
                        loss = loss + args.srl_coef * logs["srl/loss"]
                loss.backward()
                if ranks > 1:  # all take the mean gradient, so their weights stay equal
                    grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
                    nn.utils.vector_to_parameters(mean_over_ranks(nn.utils.parameters_to_vector(grads)), grads)
                logs["losses/grad_norm"] = nn.utils.clip_grad_norm_(parameters, args.max_grad_norm, foreach=True)
                optimizer.step()
                for name, x in logs.items():
                    history.setdefault(name, []).append(x.detach().clone())  # a CUDA graph reuses its outputs
        if args.normalize_inputs:
            for name in obs:
                agent.normalize[name].update(raw[name])

        # ---- Figures. They leave the device only now, and as means over the ranks, so all adapt and stop together
        iteration, global_step, now = iteration + 1, global_step + batch_size * ranks, time.monotonic()
        budget_used = max((global_step - first_step) / (budget - first_step), (now - START) / seconds)
        logs = {name: torch.stack(values).mean() for name, values in history.items()}
        logs["losses/first_kl"] = history["losses/approx_kl"][0]  # 0, if acting and learning agree
        logs["stop"] = torch.full((), float(budget_used >= 1 or bool(signals)), device=device)
        figures = dict(zip(logs, mean_over_ranks(torch.stack(list(logs.values()))).tolist()))
        stop = figures.pop("stop") > 0
        if not math.isfinite(figures["losses/grad_norm"]):
            raise InputError(f"a gradient was not finite in iteration {iteration}; the last checkpoint is in {run_dir}")

        # ---- Adapt the learning rate
        rate, kl = optimizer.param_groups[0]["lr"], figures["losses/approx_kl"]
        if kl >= 2 * args.target_kl:
            rate = max(rate / 1.5, 1e-5)
        elif kl <= args.target_kl / 2:
            rate = min(rate * 1.5, 1e-2)
        for group in optimizer.param_groups:
            group["lr"] = rate

        # ---- Logging and saving
        if writer:
            figures |= env.metrics() | {"charts/learning_rate": rate, "charts/seconds": earlier_seconds + now - START}
            figures["charts/SPS"] = (global_step - first_step) / (now - first_time)
            if iteration % 20 == 1:
                figures |= diagnose(agent, batch, velocity=rollout["critic"][..., :3])
            for name, figure in figures.items():
                writer.add_scalar(name, figure, global_step)
            if "charts/episodic_return" in figures:
                shown = (figures[f"charts/{name}"] for name in ("episodic_return", "episodic_length", "SPS"))
                bar.postfix = "{:,} steps, return {:.1f}, length {:.0f}, {:,.0f} steps/s".format(global_step, *shown)
            bar.update(min(budget_used, 1) - bar.n)
            if stop or now - last_save > args.save_seconds:
                writer.flush()
                save()
                last_save = now

    bar.close()
    if writer:
        writer.close()
        folder = shlex.quote(str(run_dir))
        print(f"{global_step:,} steps are saved in {folder}, which --resume can extend. Next: oli play {folder}")
    if ranks > 1:
        dist.destroy_process_group()
    return run_dir


if __name__ == "__main__":
    threading.excepthook = lambda _: None  # on a full disk, TensorBoard's thread raises its error in this one too
    try:
        train(parse_args(sys.argv[1:]))
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:  # before the first iteration, so there is nothing to save
        sys.exit(130)
