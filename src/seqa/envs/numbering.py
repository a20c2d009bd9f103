"""Starting the n-th episode of a seed in any environment, whatever was played before."""

from typing import Any

import gymnasium
import numpy as np


def episode_seed(seed: int, episode: int) -> int:
    return int(np.random.default_rng([seed, episode]).integers(2**31))


def takes_numbers(env: Any) -> bool:
    """Only `numbered_episodes` also promises that an episode repeats itself."""
    return bool(env.metadata.get("numbered_episodes") or env.metadata.get("counted_episodes"))


def start_episode(
    env: gymnasium.Env[Any, Any], seed: int, episode: int
) -> tuple[Any, dict[str, Any]]:
    if takes_numbers(env):
        return env.reset(seed=seed, options={"episode": episode})
    seed = episode_seed(seed, episode)
    if isinstance(getattr(env.unwrapped, "_np_random", None), np.random.Generator):
        env.unwrapped.np_random = np.random.default_rng(seed)  # Meta-World ignores reset's seed
    return env.reset(seed=seed)
