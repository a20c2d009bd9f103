"""Telling the user how training goes: a bar on a terminal, plain lines elsewhere."""

import logging
import statistics
import sys
import time
from collections import deque
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from seqa.config import Settings
from seqa.errors import figure, success_rate

log = logging.getLogger("seqa")
PLAIN_LINE_SECONDS = 30
DAY = 86_400


def duration(seconds: float) -> str:
    for unit, length in (("days", DAY), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


class Display:
    def __init__(self, settings: Settings, visible: bool) -> None:
        self.settings, self.visible = settings, visible
        console = Console(stderr=True)
        self.terminal = visible and console.is_terminal
        columns = (BarColumn(16), TextColumn("{task.description}", markup=False))
        self.bar = Progress(
            *columns, console=console, disable=not self.terminal, refresh_per_second=2
        )
        self.task = self.bar.add_task("starting", total=settings.steps)
        self.last_return: float | None = None
        self.last_tick = time.monotonic()
        self.updates = 0
        self.last_line = -float("inf")
        self.ticks: deque[float] = deque(maxlen=200)
        self.timed = self.warned = False

    def __enter__(self) -> Self:
        if self.terminal:
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.terminal:
            self.bar.stop()

    def say(self, line: str) -> None:
        if self.visible:
            print(line, file=sys.stderr, flush=True)

    def note(self, row: dict[str, Any]) -> None:
        if row["kind"] == "train":
            self.last_return = row.get("return", self.last_return)
        else:
            self.say(
                f"step {row['step']:,} ({row['frames']:,} frames): {row['mode']} scores "
                f"{figure(row['return'])} over {row['episodes']} episodes{success_rate(row)}"
            )

    def forecast(self, seconds: float) -> None:
        if seconds > DAY and not self.warned:
            self.warned = True
            quick = self.settings.preset == "quick"
            cure = "Use a GPU" if quick else "--preset quick takes minutes on a laptop"
            log.warning("At this speed the run will take %s. %s.", duration(seconds), cure)

    def tick(self, step: int, updates: int, updates_left: int) -> None:
        """Called after each step, and after each update of the first burst."""
        now, s = time.monotonic(), self.settings
        if updates > self.updates:
            self.ticks.append((now - self.last_tick) / (updates - self.updates))
        if updates > self.updates or not updates:
            self.last_tick, self.updates = now, updates
        pause = 0.5 if self.terminal else PLAIN_LINE_SECONDS
        forecasting = not self.timed and len(self.ticks) >= 8
        if not forecasting and now - self.last_line < pause and step < s.steps:
            return
        self.last_line = now
        parts = [f"step {step:,}/{s.steps:,}", f"{step * (s.action_repeat or 1):,} frames"]
        if self.last_return is not None:
            parts.append(f"return {figure(self.last_return)}")
        if len(self.ticks) >= 8:
            # Without the slowest, which hold a compilation, a save or an evaluation.
            pace = statistics.fmean(sorted(self.ticks)[:-3])
            left = pace * updates_left
            parts += [f"{1 / pace / s.updates_per_step:.1f} steps/s", f"{duration(left)} left"]
            if forecasting:
                self.forecast(left)
            self.timed = True
        if self.terminal:
            self.bar.update(self.task, completed=step, description="  ".join(parts))
        else:
            self.say("  ".join(parts))
