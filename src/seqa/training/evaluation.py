"""Scoring a policy: its mean action, on episodes 1 to N of the run's seed + 42."""

import contextlib
import copy
import random
import statistics
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from seqa.accelerate import isolated_randomness
from seqa.adaptation import Adaptation
from seqa.config import MOST_EPISODES, Rendering, Rule, coerce, parse_pairs
from seqa.envs.adapter import AnyEnv, Recipe, borrowed
from seqa.envs.modes import Mode
from seqa.envs.tasks import canonical_task, is_suite_task
from seqa.envs.vector import VectorPool
from seqa.envs.workers import WorkerPool, usable_cores
from seqa.episodes import Episode, Episodes, Pool
from seqa.errors import SeqaError
from seqa.policy import Policy
from seqa.replay import Observation

SEED_OFFSET = 42
CHOICE_SEED_OFFSET = 1_000_003  # of the episodes that choose the best policy, which no score shows
# An episode this long belongs to an environment without a time limit.
LONGEST_EPISODE = 100_000


class Result(NamedTuple):
    total: float
    success: bool | None


def summarise(episodes: list[Result]) -> dict[str, Any]:
    """An environment may speak of success only when it happens."""
    returns, successes = [it.total for it in episodes], [it.success for it in episodes]
    summary = {"mean": statistics.fmean(returns), "returns": returns}
    if any(success is not None for success in successes):
        summary["success"] = statistics.fmean(map(bool, successes))
    return summary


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

    def __init__(
        self,
        workers: int | None = None,
        poll: Callable[[], None] = lambda: None,
        env: AnyEnv | None = None,
    ) -> None:
        """`env` is played in place of the one that a policy's settings name."""
        self.most = (
            1 if sys.platform == "win32" else min(workers or usable_cores(), 4 * usable_cores())
        )
        self.poll, self.env = poll, env
        self.workers = WorkerPool()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.workers.close()

    def score(
        self, policy: Policy, mode: Mode, episodes: int, rendering: Rendering
    ) -> dict[str, Any]:
        """The returns in one mode, with all that makes them comparable to others."""
        settings, frozen = (
            policy.settings,
            ["not adapting"] * (policy.can_adapt and not policy.adapt),
        )
        return {
            **self.play(policy, mode, episodes, rendering),
            "mode": mode.name,
            "step": policy.step,
            "frames": policy.step * (settings.action_repeat or 1),
            "test_data": ", ".join(filter(None, [mode.test_data(episodes), *frozen])),
            "rendering": rendering if is_suite_task(settings.task) else "exact",
        }

    def play(
        self,
        policy: Policy,
        mode: Mode,
        episodes: int,
        rendering: Rendering | None = None,
        seed: int | None = None,
    ) -> dict[str, Any]:
        mode.verify(episodes)
        seed = policy.settings.seed + SEED_OFFSET if seed is None else seed
        recipe, ended = Recipe.of(policy.settings, mode, rendering), {}
        with undisturbed(policy), self.hired(policy, recipe, episodes) as pool:
            for episode in play(policy, pool, range(1, episodes + 1), seed):
                self.poll()
                if episode.outcome.ended:  # its frames are dropped
                    ended[episode.number] = Result(episode.total, episode.success)
        return summarise([ended[number] for number in sorted(ended)])

    @contextlib.contextmanager
    def hired(self, policy: Policy, recipe: Recipe, episodes: int) -> Iterator[Pool]:
        """Only dm_control runs in other processes: a user's environment may not survive copying."""
        if self.env is None:
            copies = min(self.most, episodes) if is_suite_task(recipe.task) else 1
            self.workers.sources = [recipe] * copies
            yield self.workers
        elif isinstance(self.env, VectorEnv):
            if recipe.mode.name != "train":
                raise SeqaError("A vector takes no mode. Wrap each of its copies in seqa.perturb.")
            pool = VectorPool(self.env, policy.settings)
            policy.interface.require_same_actions(pool.single)
            yield pool
        else:
            with borrowed(self.env, recipe) as env:
                policy.interface.require_same_actions(env)
                yield WorkerPool([env])


def evaluate(
    policy: Policy, env: AnyEnv | str | None, episodes: int, seed: int | None, mode: str
) -> dict[str, Any]:
    """Behind `Agent.evaluate` and `Policy.evaluate`. With no `env`, the settings name it."""
    episodes = coerce("episodes", episodes, int, Rule(low=1, high=MOST_EPISODES))
    if isinstance(env, str):
        policy, env = playing(policy, env), None
    task = policy.settings.task if env is None else "an environment that you give"
    with Evaluator(policy.settings.eval_workers, env=env) as evaluator:
        return evaluator.play(policy, Mode.showing(mode, task), episodes, seed=seed)


def playing(policy: Policy, task: str, env_kwargs: Any = None) -> Policy:
    """The same networks, set to play a task that the user typed."""
    policy = copy.copy(policy)
    settings = policy.settings = copy.copy(policy.settings)
    task = canonical_task(task)
    kwargs = (settings.env_kwargs or {}) if task == settings.task else {}
    settings.task, settings.env_kwargs = (
        task,
        kwargs | parse_pairs("env_kwargs", env_kwargs or {}) or None,
    )
    settings.check_task()
    with Recipe.of(settings, Mode("train")).make() as env:
        policy.interface.require_same_actions(env)
    return policy


def act(policy: Policy, episodes: dict[int, Episode]) -> dict[int, Any]:
    """Actions by the pool's row.

    Kernels round differently by shape and by row, so an episode always takes the same seat in a
    batch of the same width, whichever others are being played.
    """
    width = 32 if policy.device.type == "cuda" else 2
    waiting, actions = dict(episodes), {}
    while waiting:
        seated = {episode.number % width: row for row, episode in waiting.items()}
        padding = next(iter(waiting))
        seen = [waiting[seated.get(seat, padding)].observation for seat in range(width)]
        batch = policy.act(Observation(*map(torch.stack, zip(*seen, strict=True))))
        for seat, row in seated.items():
            actions[row] = batch[seat]
            del waiting[row]
    return actions
