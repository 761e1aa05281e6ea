"""What a training script needs besides its algorithm: a device, a folder, a budget and logs."""

import math
import os
import shlex
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from oli import InputError, devices, folder
from oli.devices import mean_over_ranks
from oli.diagnostics import diagnose
from oli.display import Display, check_tracking
from oli.flags import flatten
from oli.metrics import episode_totals
from oli.store import Store

EPISODE_TAGS = [
    f"charts/{x}" for x in ("episodes", "episodic_return", "episodic_length", "completed")
]


class Run:
    """Under torchrun each process, or rank, has environments of its own, and rank 0 writes."""

    def __init__(self, args: Any, script: str) -> None:
        self.started = time.monotonic()
        self.args = args.run
        self.flags = flatten(args)
        self.script = Path(script)
        self.rank = int(os.getenv("RANK", 0))
        self.ranks = int(os.getenv("WORLD_SIZE", 1))
        self.batch_size = args.num_envs * args.num_steps * self.ranks
        if 2 * args.num_minibatches > args.num_envs * args.num_steps:
            problem = f"each needs 2 of an iteration's {args.num_envs * args.num_steps} samples"
            raise InputError(f"--num-minibatches {args.num_minibatches}: {problem}")
        check_tracking(self.args.track)

        self.device = devices.choose_device(self.args.device)
        devices.check_memory(args.num_envs, args.num_steps, self.device)
        self.threads = self.args.threads or torch.get_num_threads()
        torch.set_num_threads(self.threads)
        self.precision = self.args.precision
        if self.precision == "auto":
            self.precision = "bf16" if devices.has_bf16(self.device) else "fp32"
        self.dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        self.autocast = torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16")

        name = f"{self.flags.get('task', 'run')}_{self.args.exp_name or self.script.stem}"
        name += f"_{self.args.seed}_{time.strftime('%m%d_%H%M')}_{os.getpid()}"
        self.folder = Path(self.args.run_dir or Path("runs", name.replace(os.sep, "_")))
        folder.unlock()  # a run of this process may have ended in an error
        self.is_resumed = bool(self.args.resume) and folder.has_learnt(self.folder)
        if self.is_resumed and self.rank == 0:
            folder.lock(self.folder)
        if self.ranks > 1:
            dist.init_process_group("nccl" if self.device.type == "cuda" else "gloo")

        self.iteration = 0
        self.global_step = 0
        self.earlier_seconds = 0.0
        self.logs: dict[str, list[Tensor]] = defaultdict(list)
        self.episodes = torch.zeros(2, args.num_envs, device=self.device)  # returns and lengths
        self.is_finished = False
        self.is_signalled = False
        self.handlers: dict[int, Any] = {}  # the signals' own, for when the run has ended

    def start(self, env: Any, stateful: dict[str, Any]) -> None:
        """Make the folder, or load `stateful` and `env` from the checkpoint."""
        self.env = env
        info = {"precision": self.precision, "ranks": self.ranks, "args": self.flags}
        self.store = Store(
            self.folder, self.script, info, env, stateful | {"episodes": self.episodes}
        )
        if self.is_resumed:
            self.iteration, self.global_step, self.earlier_seconds = self.store.load()
        if self.global_step >= (self.args.total_timesteps or math.inf):
            problem = f"{self.folder} has made its {self.global_step:,} steps"
            raise InputError(f"{problem}; add --max-minutes or --total-timesteps")
        if self.ranks > 1:
            dist.barrier()  # all have read the folder before one writes to it

        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            under_nohup = name == "SIGHUP" and number and signal.getsignal(number) == signal.SIG_IGN
            if number and not under_nohup:  # finish the iteration, then save
                self.handlers[number] = signal.signal(number, self.on_signal)

        if self.rank == 0:
            if self.is_resumed:
                folder.keep_a_copy(self.folder, self.global_step)
                self.store.save_description()
            else:
                folder.claim(self.folder)
                self.store.save_start()
            self.display = Display(self.folder, self.flags, self.global_step, self.title())
        self.first_step = self.global_step
        self.first_time = time.monotonic()
        self.last_save = self.first_time

    def on_signal(self, *_: Any) -> None:
        self.is_signalled = True

    def title(self) -> str:
        limits = []
        if self.args.total_timesteps:
            limits.append(f"to {self.args.total_timesteps:,} steps")
        if self.args.max_minutes:
            limits.append(f"for {self.args.max_minutes:g} min")
        hardware = f"{self.device} in {self.precision}, {self.threads} thread(s)"
        hardware += f" in each of {self.ranks} ranks" if self.ranks > 1 else ""
        return f"Training on {hardware}, in {self.folder}, {' or '.join(limits) or 'until stopped'}"

    def compile(self, function: Callable) -> Callable:
        if not self.args.compile:
            return function
        return torch.compile(function, mode="reduce-overhead", fullgraph=True)

    @contextmanager
    def acting(self) -> Iterator[None]:
        """No gradients, and few threads, which cost more to wake than a small operation takes."""
        torch.set_num_threads(min(self.threads, 1 + self.flags["num_envs"] // 1024))
        with torch.inference_mode():
            yield
        torch.set_num_threads(self.threads)

    def share_gradients(self, optimizer: torch.optim.Optimizer) -> None:
        """All ranks take the mean gradient, so their weights stay equal."""
        if self.ranks > 1:
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            grads = [p.grad for p in parameters if p.grad is not None]
            mean = mean_over_ranks(nn.utils.parameters_to_vector(grads))
            nn.utils.vector_to_parameters(mean, grads)

    def log(self, values: dict[str, Tensor]) -> None:
        """Each gets a curve of its mean per iteration, under losses/ unless it names a group."""
        for name, x in values.items():
            tag = name if "/" in name else f"losses/{name}"
            self.logs[tag].append(x.detach().clone())  # a CUDA graph reuses its outputs

    def log_episodes(self, rewards: Tensor, terminated: Tensor, dones: Tensor) -> None:
        self.log(dict(zip(EPISODE_TAGS, episode_totals(self.episodes, rewards, terminated, dones))))

    def log_latents(self, agent: Any, observations: dict[str, Tensor]) -> None:
        """Now and then, what the latents of these observations [steps, envs, width] hold."""
        if self.iteration % 20 == 0:
            flat = {name: x.flatten(0, 1).float() for name, x in observations.items()}
            with torch.no_grad():
                _, z_actor = agent.policy(flat)
                _, z_critic = agent.value(flat["critic"])
            self.log(diagnose(z_actor, z_critic, observations["critic"].float()))

    def end_iteration(self) -> None:
        """Log, save when it is due, and set `is_finished`."""
        self.iteration += 1
        self.global_step += self.batch_size
        now = time.monotonic()
        steps = self.global_step - self.first_step
        progress = max(
            steps / ((self.args.total_timesteps or math.inf) - self.first_step),
            (now - self.started) / 60 / (self.args.max_minutes or math.inf),
        )
        stop = progress >= 1 or self.is_signalled or (self.rank == 0 and self.display.is_cut_off)

        # Metrics leave the device only now, and as means over the ranks, so that all stop together
        means = {name: torch.stack(values).float().mean() for name, values in self.logs.items()}
        means["stop"] = torch.full((), float(stop), device=self.device)
        metrics = dict(zip(means, mean_over_ranks(torch.stack(list(means.values()))).tolist()))
        self.logs.clear()
        self.is_finished = metrics.pop("stop") > 0
        episodes = metrics.pop(EPISODE_TAGS[0], 0)
        totals = {tag: metrics.pop(tag, 0) for tag in EPISODE_TAGS[1:]}
        metrics |= {tag: total / episodes for tag, total in totals.items() if episodes}
        if not math.isfinite(metrics.get("losses/grad_norm", 0)):
            problem = f"a gradient was not finite in iteration {self.iteration}"
            raise InputError(f"{problem}; what was last saved is in {self.folder}")

        if self.rank == 0:
            metrics |= self.env.metrics() if hasattr(self.env, "metrics") else {}
            metrics["charts/seconds"] = self.earlier_seconds + now - self.started
            metrics["charts/SPS"] = steps / (now - self.first_time)
            self.display.show(metrics, self.global_step, progress)
            keep = self.iteration % self.args.keep_every == 0
            if keep or self.is_finished or now - self.last_save > self.args.save_seconds:
                self.display.writer.flush()
                self.store.save((self.iteration, self.global_step, metrics["charts/seconds"]), keep)
                self.last_save = now
        if self.is_finished:
            self.close()

    def close(self) -> None:
        if self.rank == 0:
            self.display.close()
            folder.unlock()
            name = shlex.quote(str(self.folder))
            line = f"{self.global_step:,} steps are saved in {name}, which --resume can extend."
            line += "" if "no_policy" in self.store.info else f" Next: oli play {name}"
            self.display.say(line)
        for number, handler in self.handlers.items():
            signal.signal(number, handler)
        if self.ranks > 1:
            dist.destroy_process_group()
