"""Scoring a policy: its mean action, on episodes 1 to N of the run's seed + 42."""

import contextlib
import random
import statistics
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from seqa.accelerate import isolated_randomness
from seqa.adaptation import Adaptation
from seqa.config import Rendering
from seqa.envs.adapter import AnyEnv, Recipe
from seqa.envs.modes import Mode
from seqa.envs.tasks import is_suite_task
from seqa.envs.vector import VectorPool
from seqa.envs.workers import WorkerPool, usable_cores
from seqa.episodes import Episode, Episodes, Pool
from seqa.errors import SeqaError
from seqa.policy import Policy
from seqa.replay import Observation

SEED_OFFSET = 42
# An episode this long belongs to an environment without a time limit.
LONGEST_EPISODE = 100_000


def summarise(returns: list[float]) -> dict[str, Any]:
    return {"mean": statistics.fmean(returns), "returns": returns}


@contextlib.contextmanager
def undisturbed(policy: Policy) -> Iterator[None]:
    """The training environment may draw from the same global generators as one that plays."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with isolated_randomness(policy.device):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def play(policy: Policy, pool: Pool, numbers: Iterable[int], seed: int) -> Iterator[Episode]:
    """Plays these episodes. Gives each before every action, and once more when it has ended."""
    waiting, episodes = deque(numbers), Episodes(pool, policy.interface, seed)
    adaptations: dict[int, Adaptation] = {}
    episodes.open()
    while waiting or episodes.playing:
        starting = {row: waiting.popleft() for row in episodes.free_rows()[: len(waiting)]}
        episodes.start(starting)
        yield from episodes.playing.values()
        if policy.adapt:
            adaptations |= {row: Adaptation(policy.method) for row in starting}
            actions = {
                row: policy.act(Observation(*(x[None] for x in it.observation)), adaptations[row])[
                    0
                ]
                for row, it in episodes.playing.items()
            }
        else:
            actions = act(policy, episodes.playing)
        episodes.send(actions)
        for episode in episodes.receive().values():
            if episode.outcome.ended:
                yield episode
            elif episode.steps >= LONGEST_EPISODE:
                raise SeqaError(
                    f"An episode passed {LONGEST_EPISODE:,} steps. Give the environment a "
                    "gymnasium.wrappers.TimeLimit, or set --eval-episodes 0."
                )


class Evaluator:
    """Plays episodes in parallel. The returns do not depend on the number of workers."""

    def __init__(self, workers: int | None = None, poll: Callable[[], None] = lambda: None) -> None:
        self.most = (
            1 if sys.platform == "win32" else min(workers or usable_cores(), 4 * usable_cores())
        )
        self.poll = poll
        self.workers = WorkerPool()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.workers.close()

    def score(
        self, policy: Policy, mode: Mode, episodes: int, rendering: Rendering
    ) -> dict[str, Any]:
        """The returns in one mode, with all that makes them comparable to others."""
        mode.verify(episodes)
        recipe = Recipe.of(policy.settings, mode, rendering)
        frozen = ["not adapting"] * (policy.can_adapt and not policy.adapt)
        return {
            **summarise(self.play(policy, recipe, episodes)),
            "mode": mode.name,
            "step": policy.step,
            "frames": policy.step * (recipe.action_repeat or 1),
            "test_data": ", ".join(filter(None, [mode.test_data(episodes), *frozen])),
            "rendering": rendering if is_suite_task(recipe.task) else "exact",
        }

    def play(
        self, policy: Policy, source: Recipe | AnyEnv, episodes: int, seed: int | None = None
    ) -> list[float]:
        seed = policy.settings.seed + SEED_OFFSET if seed is None else seed
        returns = [0.0] * episodes
        with undisturbed(policy):
            pool = self.hire(policy, source, episodes)
            for episode in play(policy, pool, range(1, episodes + 1), seed):
                self.poll()
                returns[episode.number - 1] = episode.total
        return returns

    def hire(self, policy: Policy, source: Recipe | AnyEnv, episodes: int) -> Pool:
        """Only dm_control runs in other processes: a user's environment may not survive copying."""
        if isinstance(source, VectorEnv):
            pool = VectorPool(source, policy.settings.action_repeat)
            policy.interface.require_same_actions(pool.single)
            return pool
        parallel = isinstance(source, Recipe) and is_suite_task(source.task)
        self.workers.sources = [source] * (min(self.most, episodes) if parallel else 1)
        return self.workers


def act(policy: Policy, playing: dict[int, Episode]) -> dict[int, Any]:
    """Actions by the pool's row.

    Kernels round differently by shape and by row, so an episode always takes the same seat in a
    batch of the same width, whichever others are being played.
    """
    width = 32 if policy.device.type == "cuda" else 2
    waiting, actions = dict(playing), {}
    while waiting:
        seated = {episode.number % width: row for row, episode in waiting.items()}
        padding = next(iter(waiting))
        seen = [waiting[seated.get(seat, padding)].observation for seat in range(width)]
        batch = policy.act(Observation(*map(torch.stack, zip(*seen, strict=True))))
        for seat, row in seated.items():
            actions[row] = batch[seat]
            del waiting[row]
    return actions
