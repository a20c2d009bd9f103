"""Environments that step side by side, each in its own process.

Workers start as `python -m`, not through multiprocessing, whose spawning would run the user's
script again and whose forking breaks OpenGL.
"""

import contextlib
import gc
import multiprocessing
import os
import subprocess
import sys
import weakref
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from seqa.envs.adapter import SUCCESS_KEYS, Env, Recipe, read_reward
from seqa.envs.numbering import start_episode
from seqa.errors import SeqaError, describe


class Outcome(NamedTuple):
    observation: Any
    reward: float = 0.0
    terminated: bool = False
    ended: bool = False  # by a termination or a time limit
    info: Mapping[str, Any] = {}


class LocalWorker:
    """Obeys `send` in this process, once `receive` asks. It closes only what it made."""

    def __init__(self) -> None:
        self.env: Env
        self.owned = False
        self.request: tuple[Any, ...] = ()

    def send(self, *request: Any) -> None:
        self.request = request

    def receive(self) -> Outcome:
        command, *args = self.request
        if command == "use":
            self.close()
            source = args[0]
            self.env = source.make() if isinstance(source, Recipe) else source
            self.owned = isinstance(source, Recipe)
            return Outcome(None)
        if command == "start":
            return Outcome(start_episode(self.env, *args)[0])
        observation, reward, terminated, truncated, info = self.env.step(*args)
        ended = bool(terminated or truncated)
        return Outcome(observation, read_reward(reward), bool(terminated), ended, info)

    def close(self) -> None:
        if self.owned:
            self.owned = False
            self.env.close()
            del self.env
            gc.collect()  # what it holds of OpenGL must not be freed in another's context


class ProcessWorker:
    def __init__(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        # The workers are the parallelism. Their own session keeps Ctrl-C for the parent.
        variables = {"LP_NUM_THREADS": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        variables["PYTHONPATH"] = os.pathsep.join(sys.path)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=os.environ | variables,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        self.close = weakref.finalize(self, stop, self.connection, self.process)

    def send(self, command: str, *args: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports a dead worker
            self.connection.send((command, *args))

    def receive(self) -> Outcome:
        try:
            reply = self.connection.recv()
        except (EOFError, ConnectionError) as error:
            raise SeqaError(
                "An environment's process died. Try --envs 1 and --eval-workers 1 to see why."
            ) from error
        if isinstance(reply, str):
            raise SeqaError(reply)
        return Outcome(*reply)


def stop(connection: Connection, process: "subprocess.Popen[bytes]") -> None:
    connection.close()
    process.kill()
    process.wait()


class WorkerPool:
    """Each row is an environment here, or a recipe; if there are several rows, in a process."""

    def __init__(self, sources: Sequence[Recipe | Env] = (), apart: bool = False) -> None:
        """With `apart`, a lone recipe gets a process too."""
        self.sources, self.apart = sources, apart
        self.workers: list[LocalWorker | ProcessWorker] = []
        self.asked: list[int] = []

    @property
    def size(self) -> int:
        return len(self.sources)

    def open(self, _seed: int) -> None:
        apart = [(self.apart or self.size > 1) and isinstance(it, Recipe) for it in self.sources]
        kinds = [ProcessWorker if own else LocalWorker for own in apart]
        if self.asked or kinds != list(map(type, self.workers)):  # a failure left replies unread
            self.close()
            self.workers.extend(kind() for kind in kinds)
        self.ask({row: ("use", source) for row, source in enumerate(self.sources)})
        self.receive()

    def ask(self, requests: dict[int, tuple[Any, ...]]) -> None:
        self.asked = sorted(requests)
        for row, request in requests.items():
            self.workers[row].send(*request)

    def can_start(self, _row: int) -> bool:
        return True

    def start(self, seed: int, episodes: dict[int, int]) -> dict[int, Any]:
        self.ask({row: ("start", seed, number) for row, number in episodes.items()})
        return {row: outcome.observation for row, outcome in self.receive().items()}

    def send(self, actions: dict[int, Any]) -> None:
        self.ask({row: ("step", action) for row, action in actions.items()})

    def receive(self) -> dict[int, Outcome]:
        outcomes = {row: self.workers[row].receive() for row in self.asked}
        self.asked = []
        return outcomes

    def close(self) -> None:
        while self.workers:
            self.workers.pop().close()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def serve(connection: Connection) -> None:
    with (
        contextlib.closing(LocalWorker()) as worker,
        contextlib.suppress(EOFError, ConnectionError),
    ):
        while True:
            request = connection.recv()
            reply: tuple[Any, ...] | str
            try:
                worker.send(*request)
                outcome = worker.receive()
                # Anything more may not survive the journey.
                info = {
                    k: v for k, v in outcome.info.items() if np.isscalar(v) or k in SUCCESS_KEYS
                }
                reply = tuple(outcome._replace(info=info))
            except SeqaError as error:
                reply = describe(error)
            connection.send(reply)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
