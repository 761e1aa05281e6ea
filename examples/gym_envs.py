"""Gymnasium's inverted pendulum in place of oli_envs. The actor never sees the cart's speed."""

from dataclasses import make_dataclass

import gymnasium as gym
import torch

from oli_envs import *  # noqa: F403

EnvArgs = make_dataclass("EnvArgs", [("task", str, "InvertedPendulum-v5")])  # type: ignore


class make_env:  # type: ignore
    def __init__(self, args: EnvArgs, num_envs: int, device: torch.device, resume: object) -> None:
        self.envs = gym.make_vec(args.task, num_envs, "sync", {"autoreset_mode": "Disabled"})
        self.state = self.envs.reset(seed=torch.initial_seed())[0]
        self.num_actions = gym.spaces.flatdim(self.envs.single_action_space)
        self.proprioceptive = torch.arange(self.state.shape[1], device=device) != 2

    def observe(self) -> dict[str, torch.Tensor]:
        sensed = self.proprioceptive
        state = torch.tensor(self.state, dtype=torch.float32, device=sensed.device)
        return {"actor": state[:, sensed], "critic": state, "privileged": state[:, ~sensed]}

    def step(self, action: torch.Tensor) -> tuple:
        self.state, reward, terminated, truncated, _ = self.envs.step(action.cpu().numpy())
        final = self.observe()["critic"]
        if (done := terminated | truncated).any():
            self.state = self.envs.reset(options={"reset_mask": done})[0]
        return self.observe(), *map(torch.tensor, (reward, terminated, truncated)), final
