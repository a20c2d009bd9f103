"""Playing training episodes into the replay, and finding one's place in them again."""

import logging
import zlib
from typing import Any

import torch
from torch import Tensor

from seqa.envs.adapter import Env, read_reward, start_episode
from seqa.envs.fingerprint import fingerprint
from seqa.interface import BlankWatch, EpisodeView, Interface
from seqa.replay import Observation, Replay

log = logging.getLogger("seqa")
LONGEST_REPEATED = 10_000  # steps of an episode, unless the environment numbers its episodes


def checksum(observation: Observation) -> int:
    return zlib.crc32(b"".join(part.numpy().tobytes() for part in observation))


class Collector:
    CURSOR = ("episode", "running", "actions", "checksums", "episode_return")

    def __init__(self, env: Env, interface: Interface, replay: Replay, seed: int) -> None:
        self.env, self.interface, self.replay, self.seed = env, interface, replay, seed
        self.numbered = bool(env.metadata.get("numbered_episodes"))
        self.episode = 0
        self.running = False
        # The episode's actions, and a checksum of the observation that each one answered.
        self.actions: list[list[float]] = []
        self.checksums: list[int] = []
        self.episode_return = 0.0
        self.view, self.watch = EpisodeView(interface), BlankWatch()
        self.left_as: list[Any] | None = None

    def observation(self) -> Observation:
        if not self.running:
            self.episode += 1
            self.actions, self.checksums, self.episode_return = [], [], 0.0
            self.replay.start(self.begin())
            self.running = True
            self.watch.see(self.replay.current.pixels, first=True)
        return self.replay.current

    def begin(self) -> Observation:
        self.view = EpisodeView(self.interface)
        return self.view(start_episode(self.env, self.seed, self.episode))

    def send(self, action: Tensor) -> tuple[Observation, float, bool, bool]:
        scaled = self.interface.scale_action(action)[0].numpy()
        raw, reward, terminated, truncated, _ = self.env.step(scaled)
        return self.view(raw), read_reward(reward), bool(terminated), bool(terminated or truncated)

    def step(self, action: Tensor) -> None:
        self.running = False  # an episode in which the environment raises is over
        observation, reward, terminated, ended = self.send(action)
        self.watch.see(observation.pixels, last=ended)
        if self.numbered:
            self.actions.append(action.tolist())
        elif len(self.actions) < LONGEST_REPEATED:
            self.actions.append(action.tolist())
            self.checksums.append(checksum(self.replay.current))
        self.replay.add(action, reward, observation, terminated, ended)
        self.episode_return += reward
        self.running = not ended

    def cursor(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.CURSOR}

    def seek(self, cursor: dict[str, Any]) -> None:
        vars(self).update({name: cursor.get(name, []) for name in self.CURSOR}, left_as=None)

    def leave(self) -> None:
        """Others may use the environment from now until `recover`."""
        self.left_as = fingerprint(self.env) if self.running else None

    def recover(self) -> None:
        """Return to the unfinished episode, after a restart or any other use of the environment."""
        if self.running and self.left_as != fingerprint(self.env) and not self.play_again():
            self.running = False
            log.warning(
                "This environment cannot be restored, so training resumes from a new episode."
            )

    def play_again(self) -> bool:
        """Repeating the actions restores what lives in the model as well as the bodies' state.

        Blind actions could harm a real robot, so one is repeated only in answer to the very same
        observation, unless the environment promises to repeat itself.
        """
        if len(self.checksums) == LONGEST_REPEATED:
            return False
        observation = self.begin()
        for index, action in enumerate(self.actions):
            if not self.numbered and checksum(observation) != self.checksums[index]:
                return False
            observation, _, _, ended = self.send(torch.tensor(action))
            if ended:
                return False
        return all(map(torch.equal, observation, self.replay.current))
