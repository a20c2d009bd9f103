"""Writing files so that a crash or a full disk leaves the old content whole."""

import itertools
import json
import os
import uuid
from pathlib import Path
from typing import Any

from seqa.errors import SeqaError, describe

POLICY_FILE, BEST_POLICY_FILE = "policy.safetensors", "best.safetensors"
PARTIAL_SUFFIX = ".partial"
PARTIAL_PATTERN = f".{'[0-9a-f]' * 32}{PARTIAL_SUFFIX}"


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def unused(path: Path) -> Path:
    """This path or, if it is taken, the first free one with a number added."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(free for free in itertools.chain([path], numbered) if not free.exists())


def policy_file(path: Path, best: bool = False) -> Path:
    """A run's last or best policy. A file stands for itself."""
    if best and not (path / BEST_POLICY_FILE).is_file():
        raise SeqaError(
            f"{path} is not a run that kept a best policy. That takes evaluations during training, "
            "with --eval-every and --best-episodes above 0."
        )
    return path / (BEST_POLICY_FILE if best else POLICY_FILE) if path.is_dir() else path


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=1) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise SeqaError(
            f"Cannot read {path} ({describe(error)}). Check the path, or restore the file."
        ) from error
    if not isinstance(value, dict):
        raise SeqaError(f"{path} is not one of seqa's files. Check the path.")
    return value


def check_format(found: object, known: int, source: object) -> None:
    if not isinstance(found, int):
        raise SeqaError(f"{source} was not written by seqa. Check the path.")
    if found > known:
        raise SeqaError(
            f"{source} has format {found}, and this seqa reads up to {known}. Upgrade it."
        )
