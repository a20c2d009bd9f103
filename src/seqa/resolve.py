"""From what a user gave to a method and its complete, checked settings."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqa import algorithms
from seqa.config import Settings
from seqa.envs import tasks
from seqa.errors import SeqaError, describe, unknown
from seqa.files import check_format, read_json
from seqa.plugins import refuse_untyped

if TYPE_CHECKING:
    from seqa.algorithms.sac import SAC

FORMAT = 1


def resolve(values: Mapping[str, Any]) -> "tuple[type[SAC], SAC.Settings]":
    """The method's defaults, then the preset, then `values`."""
    name, method = algorithms.find(values.get("algo", Settings.algo))
    preset = str(values.get("preset", Settings.preset)).lower()
    if preset not in method.presets:
        raise unknown("preset", preset, method.presets)
    task = str(values.get("task", Settings.task))
    task = task if task.startswith(tasks.OWN_ENV_PREFIX) else tasks.canonical_task(task)
    sized = {k: v for k, v in method.presets[preset].items() if k in method.Settings.schema()}
    merged = {**sized, **values, "algo": name, "preset": preset, "task": task}
    settings = method.Settings.parse(merged)
    settings.action_repeat = settings.action_repeat or tasks.default_action_repeat(task)
    if settings.camera_size is None and tasks.is_suite_task(task):
        settings.camera_size = max(100 if settings.jitter == "crop" else 84, settings.frame_size)
    modes = settings.eval_modes
    if modes is None:
        modes = ("train", "synthetic") if tasks.is_suite_task(task) else ("train",)
    settings.eval_modes = tuple(dict.fromkeys(tasks.canonical_mode(mode, task) for mode in modes))
    if "custom" in settings.eval_modes:
        raise SeqaError(
            "Score your own backgrounds after training: seqa eval RUN --backgrounds DIR"
        )
    if settings.overlays is not None:
        settings.overlays = str(Path(settings.overlays).expanduser().resolve())
    return method, settings


def with_config_file(path: Path, typed: Mapping[str, Any]) -> dict[str, Any]:
    """A run's config.json or a TOML file, overridden by what the user typed."""
    if path.suffix.lower() == ".toml":
        try:
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise SeqaError(f"Cannot read {path} ({describe(error)}). Correct it.") from error
    else:
        values = read_json(path)
    check_format(values.pop("format", FORMAT), FORMAT, path)
    values = {name.replace("-", "_"): value for name, value in values.items()}
    refuse_untyped(
        path, **{k: str(values[k]) for k in ("algo", "task") if k in values and k not in typed}
    )
    old = str(values.get("task"))
    if "task" in typed and values.get("action_repeat") == tasks.default_action_repeat(old):
        del values["action_repeat"]  # it was the old task's own, not a choice
    return {**values, **typed}
