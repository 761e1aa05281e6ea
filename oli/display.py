"""Where a run's metrics go: TensorBoard, the progress bar and, with --track, Weights & Biases."""

import hashlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from oli import InputError

BAR = "{percentage:3.0f}%|{bar:10}| {elapsed}<{remaining}{postfix}"
POSTFIX = "{:,} steps, return {:.1f}, length {:.0f}, {:,.0f} steps/s"


def check_tracking(track: bool) -> None:
    if track and not importlib.util.find_spec("wandb"):
        raise InputError("--track needs wandb; in the project's folder, pip install -e '.[track]'")


class Display:
    def __init__(self, folder: Path, flags: dict[str, Any], first_step: int, title: str) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.is_cut_off = False  # by a closed pipe or terminal
        threading.excepthook = lambda _: None  # on a full disk, TensorBoard also raises in ours
        self.writer = SummaryWriter(folder, purge_step=first_step + 1)
        self.tracker = None
        if flags["track"]:
            import wandb

            self.tracker = wandb.init(
                project=flags["wandb_project_name"],
                entity=flags["wandb_entity"],
                name=folder.resolve().name,
                group=hashlib.sha256(bytes(folder.resolve())).hexdigest()[:8],  # with its resumes
                config=flags,
            )
        self.bar = tqdm(disable=True)
        self.say(title)
        with self.terminal():
            self.bar = tqdm(total=1.0, bar_format=BAR)

    @contextmanager
    def terminal(self) -> Iterator[None]:
        """A terminal that has gone must not keep the run from saving."""
        try:
            yield
        except OSError:
            self.is_cut_off = True
            for stream in (sys.stdout, sys.stderr):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

    def say(self, line: str) -> None:
        with self.terminal():
            self.bar.write(line)
            sys.stdout.flush()

    def show(self, metrics: dict[str, float], step: int, progress: float) -> None:
        for name, value in metrics.items():
            self.writer.add_scalar(name, value, step)
        if self.tracker:
            self.tracker.log(metrics, step=step)
        if "charts/episodic_return" in metrics:
            shown = (metrics[f"charts/{x}"] for x in ("episodic_return", "episodic_length", "SPS"))
            self.bar.postfix = POSTFIX.format(step, *shown)
        with self.terminal():
            self.bar.update(min(progress, 1) - self.bar.n)

    def close(self) -> None:
        with self.terminal():
            self.bar.close()
        self.writer.close()
        if self.tracker:
            self.tracker.finish()
