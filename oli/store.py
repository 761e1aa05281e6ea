"""Saving a run, and loading it again."""

import hashlib
import io
import json
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from oli import InputError, source
from oli.flags import MAY_CHANGE
from oli.folder import FORMAT, KEPT, read_checkpoint, read_run, write_atomically
from oli.motions import save_clips

Progress = tuple[int, int, float]  # iterations, steps and seconds


def identity(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that cannot change, as they come back from JSON."""
    return json.loads(json.dumps({name: x for name, x in flags.items() if name not in MAY_CHANGE}))


def from_format_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    env = checkpoint["env"]
    episodes = torch.stack([env.pop("episode_return"), env["steps"]])
    return checkpoint | {"discounted": checkpoint["progress"][3], "episodes": episodes}


class Store:
    """`stateful` is what a checkpoint holds: tensors, and things with a state_dict."""

    def __init__(self, folder: Path, script: Path, info: dict, env: Any, stateful: dict) -> None:
        self.folder = folder
        self.env = env
        self.stateful = stateful | ({"env": env} if hasattr(env, "state_dict") else {})
        self.clips = getattr(env, "clips", [])
        self.fixed = {"method": script.stem} | (env.describe() if hasattr(env, "describe") else {})
        code, self.source = source.snapshot(script, env)
        self.source_file = folder / "source" / f"{code['script']}-{code['task']}.zip"
        self.info: dict[str, Any] = {"format": FORMAT} | self.fixed | info | {"code": code}
        if self.clips:
            poses = b"".join(f"{clip.fps:g}".encode() + clip.qpos.tobytes() for clip in self.clips)
            self.info["clips"] = hashlib.sha256(poses).hexdigest()[:6]

    def load(self) -> Progress:
        """Refuses what was made by another method, with other observations, or in another run."""
        run = read_run(self.folder)
        for name, value in (self.fixed | {"ranks": self.info["ranks"]}).items():
            if run.get(name) not in (value, None):
                problem = f"its {name} is {run[name]}, and this one's is {value}"
                remedy = f"; start {run[name]} with torchrun" if name == "ranks" else ""
                raise InputError(f"--resume {self.folder}: {problem}{remedy}")

        checkpoint = read_checkpoint(self.folder)
        if len(checkpoint["progress"]) == 4:
            checkpoint = from_format_1(checkpoint)
        foreign = InputError(
            f"{self.folder / 'checkpoint.pt'} is not that of the run that args.json describes;"
            " restore a copy of each"
        )
        if not checkpoint.get("flags", {}).items() <= identity(run["args"]).items():
            raise foreign
        try:
            for name, part in self.stateful.items():
                if isinstance(part, Tensor):
                    part.copy_(checkpoint[name])
                else:
                    part.load_state_dict(checkpoint[name])
        except (RuntimeError, LookupError, ValueError):
            raise foreign from None

        for part, digest in self.info["code"].items():
            history = run["code"][part]
            if history.split("+")[-1] != digest:
                history += f"+{digest}"
                note = f"note: the {part}'s code has changed since this run last trained"
                print(f"{note}; its flags and settings are its own", file=sys.stderr)
            self.info["code"][part] = history
        return checkpoint["progress"][:3]

    def save_description(self) -> None:
        """args.json is first, since it marks the folder as a run's."""
        write_atomically(self.folder / "args.json", json.dumps(self.info, indent=2).encode())
        write_atomically(self.source_file, self.source)

    def save_start(self) -> None:
        self.save_description()
        if self.clips:
            save_clips(self.clips, self.folder / "clips.npz")
        self.save_policy([self.folder / KEPT / "0.onnx"])

    def save(self, progress: Progress, keep: bool) -> None:
        checkpoint = {"progress": progress, "flags": identity(self.info["args"])}
        for name, part in self.stateful.items():
            checkpoint[name] = part if isinstance(part, Tensor) else part.state_dict()
        torch.save(checkpoint, buffer := io.BytesIO())
        write_atomically(self.folder / "checkpoint.pt", buffer.getvalue())
        kept = [self.folder / KEPT / f"{progress[1]}.onnx"] if keep else []
        self.save_policy([self.folder / "policy.onnx", *kept])

    def save_policy(self, files: list[Path]) -> None:
        """A policy that cannot be exported still trains. The tools tell its user why."""
        if "no_policy" in self.info:
            return
        try:
            if not hasattr(self.env, "export"):
                raise InputError("its environment exports no policy")
            policy = self.env.export(self.stateful["agent"])
        except InputError as reason:
            self.info["no_policy"] = str(reason)
            self.save_description()
            print(f"note: there will be no policy.onnx, since {reason}", file=sys.stderr)
            return
        for file in files:
            write_atomically(file, policy)
