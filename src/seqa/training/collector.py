"""Playing training episodes into the replay, and finding one's place in them again."""

import logging
import math
from typing import Any

import torch
from torch import Tensor

from seqa.envs.adapter import Env, start_episode
from seqa.errors import SeqaError
from seqa.interface import EpisodeView, Interface
from seqa.replay import Observation, Replay

log = logging.getLogger("seqa")


class Collector:
    def __init__(self, env: Env, interface: Interface, replay: Replay, seed: int) -> None:
        self.env, self.interface, self.replay, self.seed = env, interface, replay, seed
        # Only an environment that says so is replayed: blind actions could harm a real robot.
        self.restorable = bool(env.metadata.get("numbered_episodes"))
        self.episode = 0
        self.running = False
        self.actions: list[list[float]] = []
        self.episode_return = 0.0
        self.view = EpisodeView(interface)

    def observation(self) -> Observation:
        if not self.running:
            self.episode += 1
            self.running, self.actions, self.episode_return = True, [], 0.0
            self.replay.start(self.begin())
        return self.replay.current

    def begin(self) -> Observation:
        self.view = EpisodeView(self.interface)
        return self.view(start_episode(self.env, self.seed, self.episode))

    def send(self, action: Tensor) -> tuple[Observation, float, bool, bool]:
        scaled = self.interface.scale_action(action)[0].numpy()
        raw, reward, terminated, truncated, _ = self.env.step(scaled)
        return self.view(raw), float(reward), bool(terminated), bool(terminated or truncated)

    def step(self, action: Tensor) -> None:
        observation, reward, terminated, ended = self.send(action)
        if not math.isfinite(reward):
            raise SeqaError(f"The environment gave the reward {reward}. Make its rewards finite.")
        self.replay.add(action, reward, observation, terminated, ended)
        if self.restorable:
            self.actions.append(action.tolist())
        self.episode_return += reward
        self.running = not ended

    def cursor(self) -> dict[str, Any]:
        names = ("episode", "running", "actions", "episode_return")
        return {name: getattr(self, name) for name in names}

    def seek(self, cursor: dict[str, Any]) -> None:
        self.episode, self.running = cursor["episode"], cursor["running"]
        self.actions, self.episode_return = cursor["actions"], cursor["episode_return"]

    def recover(self) -> None:
        """Return to the unfinished episode, after a restart or any other use of the environment."""
        if self.running and not (self.restorable and self.play_again()):
            self.running = False
            log.warning(
                "This environment cannot be restored, so training resumes from a new episode."
            )

    def play_again(self) -> bool:
        """Repeating the actions restores what lives in the model as well as the bodies' state."""
        observation = self.begin()
        for action in self.actions:
            observation, _, _, ended = self.send(torch.tensor(action))
            if ended:
                return False
        return all(map(torch.equal, observation, self.replay.current))
