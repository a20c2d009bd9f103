"""Episodes in play on a pool of environments: the one loop of training, scores and films."""

import dataclasses
from typing import Any

from seqa.envs.adapter import succeeded
from seqa.envs.vector import VectorPool
from seqa.envs.workers import Outcome, WorkerPool
from seqa.interface import BlankWatch, EpisodeView, Interface
from seqa.replay import Observation

Pool = WorkerPool | VectorPool


@dataclasses.dataclass
class Episode:
    number: int
    view: EpisodeView
    observation: Observation
    steps: int = 0
    total: float = 0.0
    success: bool | None = None  # None if the environment does not say
    outcome: Outcome = Outcome(None)  # noqa: RUF009


class Episodes:
    """`send` and `receive` are apart, so that other work can go between them."""

    def __init__(self, pool: Pool, interface: Interface, seed: int) -> None:
        self.pool, self.interface, self.seed = pool, interface, seed
        self.watches = [BlankWatch(interface.frame_channels) for _ in range(pool.size)]
        self.playing: dict[int, Episode] = {}

    def open(self) -> None:
        """Abandon whatever the environments were doing."""
        self.playing = {}
        self.pool.open(self.seed)

    def free_rows(self) -> list[int]:
        rows = range(self.pool.size)
        return [row for row in rows if row not in self.playing and self.pool.can_start(row)]

    def start(self, numbers: dict[int, int]) -> None:
        for row, raw in self.pool.start(self.seed, numbers).items():
            view = EpisodeView(self.interface)
            self.playing[row] = episode = Episode(numbers[row], view, view(raw))
            self.watches[row].see(episode.observation.pixels, first=True)

    def send(self, actions: dict[int, Any]) -> None:
        self.pool.send(actions)

    def receive(self) -> dict[int, Episode]:
        """Those that stepped. One that ended is no longer in play."""
        stepped = {}
        for row, outcome in self.pool.receive().items():
            stepped[row] = episode = self.playing.pop(row) if outcome.ended else self.playing[row]
            episode.outcome, episode.observation = outcome, episode.view(outcome.observation)
            episode.steps += 1
            episode.total += outcome.reward
            episode.success = succeeded(outcome.info, episode.success)
            self.watches[row].see(episode.observation.pixels, last=outcome.ended)
        return stepped
