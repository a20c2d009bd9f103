"""Turning Ctrl-C, SIGTERM and Slurm's warnings into a request that a loop honours when it can."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from seqa.errors import Interrupted

# Slurm sends SIGTERM before or after its warning, and only the warning has the job requeued.
REQUEUE = ("SIGUSR1", "SIGUSR2")
NAMES = ("SIGINT", "SIGTERM", *REQUEUE)


class StopRequest:
    def __init__(self) -> None:
        self.signal = 0

    def receive(self, number: int, _frame: object) -> None:
        if self.signal and number == signal.SIGINT:  # a second request by Ctrl-C does not wait
            raise KeyboardInterrupt
        if not self.signal or signal.Signals(number).name in REQUEUE:
            self.signal = number

    def honour(self, message: str) -> None:
        if self.signal:
            raise Interrupted(message, self.signal)


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    request = StopRequest()
    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in NAMES if hasattr(signal, name)):
                # A handler that C code installed reads as None, and cannot be put back.
                before = signal.signal(number, request.receive)
                undo.callback(signal.signal, number, signal.SIG_DFL if before is None else before)
        yield request
