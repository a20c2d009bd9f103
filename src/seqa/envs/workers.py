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
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from seqa.envs.adapter import Env, Recipe, read_reward, start_episode
from seqa.errors import SeqaError, describe


class Outcome(NamedTuple):
    observation: Any
    reward: float = 0.0
    ended: bool = False


class LocalWorker:
    """Obeys `send` in this process. It closes only environments that it made."""

    def __init__(self) -> None:
        self.env: Env
        self.owned = False
        self.outcome = Outcome(None)

    def send(self, command: str, *args: Any) -> None:
        if command == "use":
            self.close()
            source = args[0]
            self.env = source.make() if isinstance(source, Recipe) else source
            self.owned = isinstance(source, Recipe)
        elif command == "start":
            self.outcome = Outcome(start_episode(self.env, *args))
        else:
            observation, reward, terminated, truncated, _ = self.env.step(*args)
            self.outcome = Outcome(observation, read_reward(reward), bool(terminated or truncated))

    def receive(self) -> Outcome:
        return self.outcome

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

    def send(self, command: str, *args: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports a dead worker
            self.connection.send((command, *args))

    def receive(self) -> Outcome:
        try:
            reply = self.connection.recv()
        except (EOFError, ConnectionError) as error:
            raise SeqaError(
                "An evaluation worker died. Try --eval-workers 1 to see why."
            ) from error
        if isinstance(reply, str):
            raise SeqaError(reply)
        return Outcome(*reply)

    def close(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.wait()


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
                reply = tuple(worker.receive())
            except SeqaError as error:
                reply = describe(error)
            connection.send(reply)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
