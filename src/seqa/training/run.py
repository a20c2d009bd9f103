"""A run's folder: its settings, status, metrics and scores. Reading it needs no PyTorch."""

import contextlib
import hashlib
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from seqa.config import Settings, flag
from seqa.errors import SeqaError
from seqa.files import BEST_POLICY_FILE, PARTIAL_PATTERN, POLICY_FILE, read_json, write_json
from seqa.migration import FORMAT, upgrade
from seqa.resolve import PARTS, Resolved, resolve, split

LOCK = ".lock"
PLAN_FILE = "sweep.json"
STILL_FILE = "mask.png"
SIGHT_FILE = "sight.png"
FOLDERS = ("checkpoints", "scores", "stages")
# A folder that has no run yet may hold anything else.
RESERVED = (
    POLICY_FILE, BEST_POLICY_FILE, "best.json", "metrics.jsonl", "system.json", STILL_FILE,
    SIGHT_FILE, *FOLDERS,
)  # fmt: skip
log = logging.getLogger("seqa")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config_file = self.path / "config.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.best_file = self.path / "best.json"

    def exists(self) -> bool:
        return self.config_file.is_file()

    def config(self) -> dict[str, Any]:
        config = read_json(self.config_file)
        found = config.pop("format", None) if "algo" in config else None
        return upgrade(config, found, self.config_file)

    def system(self) -> dict[str, Any]:
        file = self.path / "system.json"
        return read_json(file) if file.exists() else {}

    def best(self) -> dict[str, Any] | None:
        """The best policy's step, and the results that chose it."""
        return read_json(self.best_file) if self.best_file.exists() else None

    def drop_best(self) -> None:
        for file in (self.best_file, self.path / BEST_POLICY_FILE):
            file.unlink(missing_ok=True)

    def stage(self, step: int) -> Path:
        """Where the policy of an earlier `Agent.learn` is kept."""
        return self.path / "stages" / f"policy-{step}.safetensors"

    def has_trained(self) -> bool:
        """If not, another run may take the folder, as after a failure at the start."""
        return self.exists() and bool(
            self.status()["step"] or any(self.checkpoints.glob("state-*"))
        )

    def status(self) -> dict[str, Any]:
        """`state` is new, running, stopped, failed or finished."""
        file = self.path / "status.json"
        status = read_json(file) if file.exists() else {"state": "new", "step": 0, "seconds": 0.0}
        if not {"state", "step", "seconds"} <= status.keys():
            raise SeqaError(f"{file} was not written by seqa. Give another --out.")
        if status["state"] == "running" and not self.is_live():
            status["state"] = "stopped"
        return status

    def set_status(
        self, state: str, step: int, seconds: float, error: str = "", **peaks: int
    ) -> None:
        status = {"state": state, "step": step, "seconds": seconds, "error": error}
        write_json(self.path / "status.json", status | peaks)

    def is_finished(self, steps: int) -> bool:
        status = self.status()
        return bool(status["state"] == "finished" and status["step"] == steps)

    def is_live(self) -> bool:
        if not (self.exists() and (self.path / LOCK).exists()):
            return False
        try:
            with filelock.FileLock(self.path / LOCK, timeout=0):
                return False
        except filelock.Timeout:
            return True
        except OSError:  # a read-only copy
            return False

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.check_ownership()
        lock = filelock.FileLock(self.path / LOCK)
        try:
            lock.acquire(timeout=1)  # long enough to outlast another process's `is_live`
        except filelock.Timeout as error:
            raise SeqaError(
                f"{self.path} holds a live run. Stop it, or give another --out."
            ) from error
        try:
            for folder in ("", *FOLDERS):
                for leftover in (self.path / folder).glob(PARTIAL_PATTERN):
                    leftover.unlink()
            yield
        finally:
            lock.release()

    def check_ownership(self) -> None:
        if self.path.is_file():
            raise SeqaError(f"{self.path} is a file. Give a folder as --out.")
        self.status()
        if self.exists():
            self.config()
            return
        lock = self.path / LOCK
        for name in (*RESERVED, *[LOCK] * (lock.exists() and lock.stat().st_size > 0)):
            if (self.path / name).exists():
                raise SeqaError(f"{self.path} holds {name} but no config.json. Give another --out.")

    def resolve(
        self, values: Mapping[str, Any], inherited: Mapping[str, Any] | None = None
    ) -> Resolved:
        """As `resolve`; but a run that is here keeps the defaults that it began with."""
        kind, settings = resolve(values, inherited)
        if inherited or not self.has_trained():
            return kind, settings
        config = self.config()
        if any(config[name] != getattr(settings, name) for name in (*PARTS, "preset")):
            return kind, settings
        machine = {name for name, (_, rule) in settings.schema().items() if rule.role == "machine"}
        _, defaults = split(config, kind, settings.learner_kind)
        defaults = {name: value for name, value in defaults.items() if name not in machine}
        kind, kept = resolve(values, defaults)
        if changed := [flag(k) for k, v in kept.to_dict().items() if v != settings.to_dict()[k]]:
            log.warning(
                "%s keeps the defaults that it began with: %s.", self.path, ", ".join(changed)
            )
        return kind, kept

    def check(self, settings: Settings, identity: Mapping[str, Any]) -> None:
        """Refuse a folder that holds something other than this run."""
        self.check_ownership()
        if not self.has_trained():
            return
        stored, wanted, system = self.config(), settings.to_dict(), self.system()
        if all(stored[name] == wanted[name] for name in PARTS):  # a later setting has its default
            stored = (
                type(settings).parse({k: v for k, v in stored.items() if k in wanted}).to_dict()
            )
        differences = [
            f"{flag(name)} is {stored[name]} there and {wanted[name]} here"
            for name, (_, rule) in settings.schema().items()
            if rule.role != "machine"
            and name not in ("steps", "precision")
            and stored.get(name, wanted[name]) != wanted[name]
        ]
        words = {"environment": "the environment", "method_source": "the method's source"}
        differences += [
            f"{words.get(name, flag(name))} is {system[name]} there and {value} here"
            for name, value in identity.items()
            if system.get(name, value) != value  # format 1 recorded the precision alone
        ]
        if differences:
            raise SeqaError(
                f"{self.path} holds a different run: {'; '.join(differences[:4])}. "
                "Match it, or give another --out."
            )

    def check_steps(self, steps: int) -> None:
        status = self.status()
        if steps < status["step"]:
            raise SeqaError(
                f"{self.path} is already at step {status['step']}, past --steps {steps}. "
                "Give more steps, or another --out."
            )
        resumable = any(self.checkpoints.glob("state-*"))
        if steps > status["step"] and status["state"] == "finished" and not resumable:
            raise SeqaError(
                f"{self.path} finished at step {status['step']} and dropped its replay. To extend "
                "a run, train it with --keep-replay; now give another --out."
            )

    def describe(self, settings: Settings, system: dict[str, Any]) -> None:
        write_json(
            self.config_file,
            {"format": FORMAT, **settings.to_dict(), "chosen": dict(settings.chosen)},
        )
        write_json(self.path / "system.json", system)

    def log(self, row: dict[str, Any]) -> None:
        with self.metrics_file.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def sync_metrics(self) -> int:
        """Put the rows on disk, and return their length for a checkpoint to keep."""
        with self.metrics_file.open("ab") as file:
            os.fsync(file.fileno())
            return file.tell()

    def rewind_metrics(self, length: int) -> None:
        """Drop the rows after a checkpoint; training is about to write them again."""
        os.truncate(self.metrics_file, min(length, self.sync_metrics()))

    def metrics(self, most_training_rows: int | None = None) -> list[dict[str, Any]]:
        """The rows in order. A limit thins the training rows evenly, and keeps every evaluation."""
        if not self.metrics_file.exists():
            return []
        whole_lines = self.metrics_file.read_text().split("\n")[:-1]
        stride = 1 + len(whole_lines) // most_training_rows if most_training_rows else 1
        kept = [line for i, line in enumerate(whole_lines) if i % stride == 0 or '"eval"' in line]
        try:
            return list(json.loads(f"[{','.join(kept)}]"))
        except ValueError as error:
            raise SeqaError(f"{self.metrics_file} is damaged. Restore or remove it.") from error

    def save_score(self, score: dict[str, Any]) -> None:
        """One file for each protocol, so that a quick look never replaces a full evaluation."""
        protocol = json.dumps(
            [score["step"], len(score["returns"]), score["test_data"], score["rendering"]]
        )
        digest = hashlib.sha1(protocol.encode()).hexdigest()[:8]
        write_json(self.path / "scores" / f"{score['mode']}-{digest}.json", score)

    def scores(self) -> list[dict[str, Any]]:
        return [read_json(file) for file in sorted(self.path.glob("scores/[!.]*.json"))]


def default_folder(root: Path, task: str, method: str, seed: int) -> Path:
    return root.joinpath(*(re.sub(r"[^\w+,=.-]", "_", str(part)) for part in (task, method, seed)))


def find_runs(root: Path) -> list[RunFolder]:
    """The runs in `root` and below it."""
    if not root.is_dir():
        raise SeqaError(f"{root} is not a folder. Name a run's folder, or a folder of runs.")
    runs = []
    for parent, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if "config.json" in files and ("system.json" in files or "metrics.jsonl" in files):
            runs.append(RunFolder(parent))
            folders[:] = [name for name in folders if name not in (*FOLDERS, "wandb")]
    return runs
