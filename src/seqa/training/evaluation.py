"""Scoring a policy: its mean action, on episodes 1 to N of the run's seed + 42."""

import contextlib
import dataclasses
import random
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch

from seqa.accelerate import isolated_randomness
from seqa.config import Rendering
from seqa.envs.adapter import Env, Recipe
from seqa.envs.modes import Mode
from seqa.envs.tasks import is_suite_task
from seqa.envs.workers import LocalWorker, ProcessWorker, usable_cores
from seqa.errors import SeqaError
from seqa.interface import BlankWatch, EpisodeView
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


@dataclasses.dataclass
class Playing:
    episode: int
    view: EpisodeView
    steps: int = 0


class Evaluator:
    """Plays episodes in parallel. The returns do not depend on the number of workers."""

    def __init__(self, workers: int | None = None, poll: Callable[[], None] = lambda: None) -> None:
        self.most = (
            1 if sys.platform == "win32" else min(workers or usable_cores(), 4 * usable_cores())
        )
        self.poll = poll
        self.workers: list[LocalWorker | ProcessWorker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self.workers:
            self.workers.pop().close()

    def score(
        self, policy: Policy, mode: Mode, episodes: int, rendering: Rendering
    ) -> dict[str, Any]:
        """The returns in one mode, with all that makes them comparable to others."""
        mode.verify(episodes)
        recipe = Recipe.of(policy.settings, mode, rendering)
        return {
            **summarise(self.play(policy, recipe, episodes)),
            "mode": mode.name,
            "step": policy.step,
            "frames": policy.step * (recipe.action_repeat or 1),
            "test_data": mode.test_data(episodes),
            "rendering": rendering if is_suite_task(recipe.task) else "exact",
        }

    def play(
        self, policy: Policy, source: Recipe | Env, episodes: int, seed: int | None = None
    ) -> list[float]:
        seed = policy.settings.seed + SEED_OFFSET if seed is None else seed
        with undisturbed(policy):
            workers = self.hire(source, episodes)
            returns = [0.0] * episodes
            waiting = list(range(episodes, 0, -1))
            playing: dict[int, Playing] = {}
            watches = [BlankWatch() for _ in workers]
            while waiting or playing:
                self.poll()
                for index, worker in enumerate(workers):
                    if index not in playing and waiting:
                        playing[index] = Playing(waiting.pop(), EpisodeView(policy.interface))
                        worker.send("start", seed, playing[index].episode)
                seen = {}
                for index, game in list(playing.items()):
                    outcome = workers[index].receive()
                    returns[game.episode - 1] += outcome.reward
                    game.steps += 1
                    if outcome.ended:
                        watches[index].see(game.view(outcome.observation).pixels, last=True)
                        del playing[index]
                    elif game.steps > LONGEST_EPISODE:
                        raise SeqaError(
                            f"An episode passed {LONGEST_EPISODE:,} steps. Give the environment a "
                            "gymnasium.wrappers.TimeLimit, or set --eval-episodes 0."
                        )
                    else:
                        seen[game.episode] = game.view(outcome.observation)
                        watches[index].see(seen[game.episode].pixels, first=game.steps == 1)
                actions = act(policy, seen)
                for index, game in playing.items():
                    workers[index].send("step", actions[game.episode])
        return returns

    def hire(self, source: Recipe | Env, episodes: int) -> list[LocalWorker | ProcessWorker]:
        """Only dm_control runs in other processes: a user's environment may not survive copying."""
        parallel = isinstance(source, Recipe) and is_suite_task(source.task)
        count = min(self.most, episodes) if parallel else 1
        kind = ProcessWorker if count > 1 else LocalWorker
        if len(self.workers) != count:
            self.__exit__()
            self.workers.extend(kind() for _ in range(count))
        for worker in self.workers:
            worker.send("use", source)
        for worker in self.workers:
            worker.receive()
        return self.workers


def act(policy: Policy, observations: dict[int, Observation]) -> dict[int, Any]:
    """Actions by episode number.

    Kernels round differently by shape and by row, so an episode always takes the same row of a
    batch of the same width, whichever others are being played.
    """
    width = 32 if policy.device.type == "cuda" else 2
    waiting, actions = dict(observations), {}
    while waiting:
        seated = {episode % width: episode for episode in waiting}
        padding = next(iter(waiting))
        rows = [waiting[seated.get(row, padding)] for row in range(width)]
        batch = policy.act(Observation(*map(torch.stack, zip(*rows, strict=True))))
        for row, episode in seated.items():
            actions[episode] = batch[row]
            del waiting[episode]
    return actions
