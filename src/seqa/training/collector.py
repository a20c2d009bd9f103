"""Playing training episodes into the replay, and finding one's place in them again."""

import dataclasses
import logging
import zlib
from typing import Any

import torch
from torch import Tensor

from seqa.envs.adapter import AnyEnv
from seqa.envs.fingerprint import fingerprint
from seqa.envs.vector import VectorPool
from seqa.episodes import Episode, Episodes
from seqa.replay import Observation, Replay

log = logging.getLogger("seqa")
LONGEST_REPEATED = 10_000  # steps of an episode, unless the environment numbers its episodes


def checksum(observation: Observation) -> int:
    return zlib.crc32(b"".join(part.numpy().tobytes() for part in observation))


@dataclasses.dataclass
class Record:
    """An unfinished episode's actions, and a checksum of the observation that each answered."""

    number: int
    actions: list[list[float]] = dataclasses.field(default_factory=list)
    checksums: list[int] = dataclasses.field(default_factory=list)


class Collector:
    def __init__(self, env: AnyEnv, episodes: Episodes, replay: Replay) -> None:
        self.env, self.episodes, self.replay = env, episodes, replay
        self.numbered = bool(env.metadata.get("numbered_episodes"))
        self.episode = 0
        self.records: dict[int, Record] = {}
        self.sent = torch.empty(0)
        self.settled = False  # the environments are where `records` say, and await an action
        self.left_as: list[Any] | None = None

    def observations(self) -> Observation:
        """A batch with a row for each environment. One that is between episodes is blank."""
        episodes = self.episodes
        if not self.settled:
            self.records = {}
            episodes.open()
        self.settled = False
        numbers = {row: self.episode + n for n, row in enumerate(episodes.free_rows(), 1)}
        self.episode += len(numbers)
        episodes.start(numbers)
        for row, number in numbers.items():
            self.records[row] = Record(number)
            self.replay.start(episodes.playing[row].observation, row)
        self.settled = True
        playing, rows = episodes.playing, range(episodes.pool.size)
        blank = None if len(playing) == len(rows) else episodes.interface.blank()
        seen = [playing[row].observation if row in playing else blank for row in rows]
        return Observation(*map(torch.stack, zip(*seen, strict=True)))

    def scaled(self, action: Tensor) -> Any:
        return self.episodes.interface.scale_action(action).numpy()[0]

    def send(self, actions: Tensor) -> None:
        self.settled, self.sent = False, actions  # if an environment raises, its episode is over
        self.episodes.send({row: self.scaled(actions[row]) for row in self.episodes.playing})

    def receive(self) -> list[Episode]:
        """Store the step, and return the episodes that it ended."""
        stepped = self.episodes.receive()
        for row, episode in sorted(stepped.items()):
            record, action, outcome = self.records[row], self.sent[row], episode.outcome
            if self.numbered:
                record.actions.append(action.tolist())
            elif len(record.actions) < LONGEST_REPEATED:
                record.actions.append(action.tolist())
                record.checksums.append(checksum(self.replay.streams[row].current))
            ending = (outcome.terminated, outcome.ended)
            self.replay.add(action, outcome.reward, episode.observation, *ending, row)
            if outcome.ended:
                del self.records[row]
        self.settled = True
        return [episode for _, episode in sorted(stepped.items()) if episode.outcome.ended]

    def cursor(self) -> dict[str, Any]:
        kept = self.records if self.settled else {}
        rows = range(self.episodes.pool.size)
        records = [vars(kept[row]) if row in kept else None for row in rows]
        return {"episode": self.episode, "records": records}

    def seek(self, cursor: dict[str, Any]) -> None:
        """An episode whose frames the replay has lost is dropped."""
        self.episode, self.left_as, self.settled = cursor["episode"], None, True
        self.records = {
            row: Record(**record)
            for row, record in enumerate(cursor["records"])
            if record and self.replay.streams[row].frames
        }

    def leave(self) -> None:
        """Others may use the environment from now until `recover`."""
        self.left_as = fingerprint(self.env)

    def recover(self) -> None:
        """Return to the unfinished episodes, after a restart or another use of the environment."""
        if not self.settled or self.left_as == fingerprint(self.env):
            return
        self.settled, unfinished = False, len(self.records)
        self.play_again()
        self.settled = True
        if len(self.records) < unfinished:
            log.warning(
                "This environment cannot be restored, so training resumes from a new episode."
            )

    def play_again(self) -> None:
        """Repeating the actions restores what lives in the model as well as the bodies' state.

        Blind actions could harm a real robot, so one is repeated only in answer to the very same
        observation, unless the environment promises to repeat itself.
        """
        episodes = self.episodes
        episodes.open()
        playing = episodes.playing
        records = {r: it for r, it in self.records.items() if len(it.checksums) < LONGEST_REPEATED}
        if isinstance(episodes.pool, VectorPool) and not episodes.pool.seeded:
            records = {}
        # A vector's rows step together, so the episodes are lined up to end at the same moment.
        for left in range(max((len(it.actions) for it in records.values()), default=-1), -1, -1):
            episodes.start({r: it.number for r, it in records.items() if len(it.actions) == left})
            for row, episode in list(playing.items()):
                if not left:
                    current = self.replay.streams[row].current
                    same = all(map(torch.equal, episode.observation, current))
                else:
                    sums = records[row].checksums
                    same = self.numbered or checksum(episode.observation) == sums[-left]
                if not same:
                    del playing[row]
            if left and playing:
                actions = {row: torch.tensor(records[row].actions[-left]) for row in playing}
                episodes.send({row: self.scaled(action) for row, action in actions.items()})
                episodes.receive()
        self.records = {row: records[row] for row in playing}
