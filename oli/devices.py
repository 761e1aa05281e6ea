"""Where a run learns, in which precision, and with which other processes."""

import os
import sys

import psutil
import torch
import torch.distributed as dist
from torch import Tensor

from oli import InputError

BYTES_PER_ENV = 20_000  # less than any of our tasks needs, so that no run that fits is refused
BYTES_PER_SAMPLE = 3_000


def try_device(name: str) -> torch.device:
    """Under torchrun, each process takes a GPU of its own."""
    device = torch.empty(0, device=name).device
    if device.type != "cpu":
        device = torch.device(device.type, int(os.getenv("LOCAL_RANK", device.index)))
        torch.cuda.set_device(device)
        torch.ones(1, device=device).add(1).item()  # which fails on a GPU too old for this torch
    return device


def choose_device(name: str | None) -> torch.device:
    try:
        return try_device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except (RuntimeError, AssertionError, ValueError, TypeError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        if name or "LOCAL_RANK" in os.environ:
            needs = "needs cpu, or a CUDA GPU that this torch supports for each process"
            raise InputError(f"--device {name or 'cuda'}: {needs} ({cause})") from None
        print(f"note: this torch cannot use the GPU, so the CPU trains ({cause})", file=sys.stderr)
        return torch.device("cpu")


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def check_memory(num_envs: int, num_steps: int, device: torch.device) -> None:
    """The system would kill a run that is too large without a word."""
    needed = num_envs * (BYTES_PER_ENV + num_steps * BYTES_PER_SAMPLE)
    total = psutil.virtual_memory().total
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
    if needed > total:
        raise InputError(
            f"--num-envs {num_envs}: with {num_steps} steps each they need over"
            f" {needed / 1e9:,.0f} GB of memory, and there are {total / 1e9:,.0f}"
        )


def mean_over_ranks(x: Tensor) -> Tensor:
    """Under torchrun, the mean over all processes."""
    if not dist.is_initialized():
        return x
    total = x.clone()
    dist.all_reduce(total)
    return total / dist.get_world_size()


def of_first_rank(x: Tensor, device: torch.device) -> Tensor:
    """Under torchrun, the first process's, which travels by way of `device`."""
    if not dist.is_initialized():
        return x
    shared = x.to(device)
    dist.broadcast(shared, 0)
    return shared.to(x.device)
