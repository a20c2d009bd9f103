"""A Gymnasium vector environment as a pool, in each of its autoreset modes."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from seqa.config import Settings
from seqa.envs.adapter import read_reward, suite_repeat
from seqa.envs.contexts import mend_gymnasium
from seqa.envs.images import NO_IMAGE, Rendered, has_image
from seqa.envs.numbering import episode_seed, takes_numbers
from seqa.envs.workers import Outcome
from seqa.errors import SeqaError


class VectorPool:
    """Where single rows can be reset with a seed, we start each episode, so it can be repeated.

    Elsewhere a row waits for the environment's own reset, and that step is no transition.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], settings: Settings) -> None:
        self.env, self.size, core = env, env.num_envs, env.unwrapped
        if (action_repeat := settings.action_repeat or 1) != (held := suite_repeat(env) or 1):
            raise SeqaError(
                f"This vector environment holds an action for {held} frames, not {action_repeat}. "
                "Repeat actions in a wrapper of each copy, and leave action_repeat out."
            )
        # Copies of one class share their metadata, so its mode may be another vector's.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(core, "autoreset_mode", declared))
        # Without shared memory, a worker still resets by itself after we have reset it.
        self.seeded = isinstance(core, SyncVectorEnv) or (
            isinstance(core, AsyncVectorEnv)
            and (core.shared_memory or self.mode != AutoresetMode.NEXT_STEP)
        )
        space = env.single_observation_space
        self.rendered = None if has_image(space) else Rendered(space, settings.state_keys)
        self.single: gymnasium.Env[Any, Any] = gymnasium.Env()
        self.single.action_space = env.single_action_space
        self.single.observation_space = space
        self.latest: list[Any] = []
        self.fresh, self.ended = np.zeros((2, self.size), bool)
        self.actions: dict[int, Any] = {}
        mend_gymnasium()
        if self.rendered:
            if env.render_mode != "rgb_array":
                raise SeqaError(NO_IMAGE)
            if self.mode == AutoresetMode.SAME_STEP:
                raise SeqaError(
                    "In same-step mode an episode's last frame cannot be rendered. Choose another "
                    "autoreset mode, or wrap each copy in AddRenderObservation."
                )
            self.open(0)
            self.single.observation_space = self.rendered.space((env.render() or ())[0])

    def look(self, batch: Any) -> None:
        rows = iterate(self.env.observation_space, batch)
        self.latest = list(
            map(self.rendered, self.env.render() or (), rows) if self.rendered else rows
        )

    def open(self, seed: int) -> None:
        self.look(self.env.reset(seed=seed)[0])
        self.fresh[:], self.ended[:] = True, False

    def can_start(self, row: int) -> bool:
        return bool(self.seeded or self.fresh[row] or self.mode == AutoresetMode.DISABLED)

    def reset_rows(self, seeds: dict[int, int | None], **options: int) -> None:
        mask = np.isin(np.arange(self.size), list(seeds))
        seed: Any = [seeds.get(row) for row in range(self.size)] if self.seeded else None
        self.look(self.env.reset(seed=seed, options={"reset_mask": mask, **options})[0])
        self.ended[mask] = False

    def start(self, seed: int, episodes: dict[int, int]) -> dict[int, Any]:
        rows = [row for row in episodes if self.seeded or not self.fresh[row]]
        if self.seeded and takes_numbers(self.env):
            for row in rows:  # the rows share their options
                self.reset_rows({row: seed}, episode=episodes[row])
        elif rows:
            self.reset_rows({row: episode_seed(seed, episodes[row]) for row in rows})
        return {row: self.latest[row] for row in episodes}

    def send(self, actions: dict[int, Any]) -> None:
        self.actions = actions

    def receive(self) -> dict[int, Outcome]:
        if self.mode == AutoresetMode.DISABLED and self.ended.any():  # rows that nobody plays
            self.reset_rows(dict.fromkeys(np.flatnonzero(self.ended).tolist()))
        space = self.single.action_space
        idle: Any = space.start if isinstance(space, spaces.Discrete) else middle(space)
        actions = np.stack([self.actions.get(row, idle) for row in range(self.size)])
        batch, rewards, terminated, truncated, info = self.env.step(actions)
        self.look(batch)
        ended, same_step = terminated | truncated, self.mode == AutoresetMode.SAME_STEP
        self.fresh, self.ended = (ended if same_step else self.ended), ended
        outcomes = {}
        for row in self.actions:
            final = same_step and ended[row]
            outcomes[row] = Outcome(
                info["final_obs"][row] if final else self.latest[row],
                read_reward(rewards[row]),
                bool(terminated[row]),
                bool(ended[row]),
                row_of(info.get("final_info", {}) if final else info, row),
            )
        return outcomes

    def close(self) -> None:
        """The environment is its owner's to close."""


def middle(space: Any) -> np.ndarray:
    return ((space.low + space.high) / 2).astype(space.dtype)


def row_of(info: dict[str, Any], row: int) -> dict[str, Any]:
    held = (name for name in info if f"_{name}" in info and info[f"_{name}"][row])
    return {
        name: row_of(info[name], row) if isinstance(info[name], dict) else info[name][row]
        for name in held
    }
