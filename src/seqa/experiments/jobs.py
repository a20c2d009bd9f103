"""One run of a sweep, in a form that any backend can carry to another process or machine."""

import contextlib
import dataclasses
import json
import signal
import sys
from pathlib import Path
from typing import Any

from seqa.config import flag
from seqa.errors import Interrupted, describe
from seqa.resolve import resolve
from seqa.training.run import RunFolder


@dataclasses.dataclass(frozen=True)
class Job:
    folder: Path
    settings: dict[str, Any]
    chosen: dict[str, Any]  # the run resolves the others itself, and records which are which

    @property
    def log_file(self) -> Path:
        return self.folder / "log.txt"

    def is_finished(self) -> bool:
        return RunFolder(self.folder).is_finished(self.settings["steps"])

    def on(self, **machine: Any) -> "Job":
        """With these machine settings, where the user chose none."""
        unset = {k: v for k, v in machine.items() if self.settings[k] is None}
        if self.settings["device"].startswith("cuda:"):  # each backend shows a run one GPU
            unset["device"] = "cuda"
        return Job(self.folder, self.settings | unset, self.chosen | unset)

    def command(self) -> list[str]:
        words = [sys.executable, "-m", "seqa", "train", f"--out={self.folder}"]
        for name, value in self.chosen.items():
            if isinstance(value, list):
                words += [flag(name), *map(str, value)]
            elif isinstance(value, dict):
                words += [flag(name), *(f"{k}={json.dumps(v)}" for k, v in value.items())]
            elif value is not None:
                words.append(f"{flag(name)}={value}")
        return words

    def record_failure(self, reason: str) -> None:
        """For a run that died before it could say why itself."""
        folder = RunFolder(self.folder)
        status = folder.status()
        if status["state"] in ("new", "stopped"):
            folder.set_status("failed", status["step"], status["seconds"], reason)

    def __call__(self) -> None:
        """Train in this process, as Ray and Slurm do."""
        from seqa.training.loop import train

        self.folder.mkdir(parents=True, exist_ok=True)
        with self.log_file.open("a") as log, contextlib.redirect_stderr(log):
            try:
                train(*resolve(self.chosen), self.folder)
            except Interrupted as stop:
                # The run is saved. Now the backend's own handler may requeue or end the process.
                signal.raise_signal(stop.signal)
                raise
            except Exception as error:
                self.record_failure(describe(error))
                raise

    def checkpoint(self) -> Any:
        """What submitit requeues after pre-emption or a time limit: this same job."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)
