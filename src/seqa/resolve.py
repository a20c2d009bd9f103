"""From what a user gave to a method and its complete, checked settings."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqa import algorithms
from seqa.config import Settings
from seqa.envs import tasks
from seqa.errors import SeqaError, describe, unknown
from seqa.files import read_json
from seqa.migration import upgrade, was_default
from seqa.plugins import refuse_untyped

if TYPE_CHECKING:
    from seqa.algorithms.sac import SAC

Resolved = tuple[type["SAC"], "SAC.Settings"]


def resolve(values: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> Resolved:
    """The method's defaults, then the preset, then an earlier run's, then the user's `values`."""
    given = {**(inherited or {}), **values}
    name, method = algorithms.find(given.get("algo", Settings.algo))
    preset = str(given.get("preset", Settings.preset)).lower()
    if preset not in method.presets:
        raise unknown("preset", preset, method.presets)
    task = str(given.get("task", Settings.task))
    task = task if task.startswith(tasks.OWN_ENV_PREFIX) else tasks.canonical_task(task)
    sized = {k: v for k, v in method.presets[preset].items() if k in method.Settings.schema()}
    settings = method.Settings.parse(
        {**sized, **given, "algo": name, "preset": preset, "task": task}
    )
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
    settings.chosen = {k: v for k, v in settings.to_dict().items() if values.get(k) is not None}
    return method, settings


def split(config: Mapping[str, Any], algo: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A stored run's chosen settings, and the defaults that it was given. `algo` is trusted."""
    stored = {name: value for name, value in config.items() if name != "chosen"}
    names = {name: stored[name] for name in ("preset", "task") if name in stored}
    if (chosen := config.get("chosen")) is None:  # format 1 did not record it
        defaults = resolve(names | {"algo": algo})[1].to_dict()
        unusual = [k for k, v in stored.items() if v != defaults.get(k)]
        chosen = [*names, *(name for name in unusual if not was_default(stored, name))]
    given = {k: v for k, v in stored.items() if k in chosen or k == "algo"}
    # What follows from other settings, such as the action repeat, has None as its default.
    kind = algorithms.find(algo)[1].Settings
    rest = {k: v for k, v in stored.items() if getattr(kind, k, None) is not None}
    return given, {k: v for k, v in rest.items() if k not in given}


def read_config(path: Path, typed: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """`resolve`'s arguments for a run's config.json or a TOML file, beside what the user typed.

    Under another method or preset, a run hands on only what its own user chose.
    """
    if path.suffix.lower() == ".toml":
        try:
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise SeqaError(f"Cannot read {path} ({describe(error)}). Correct it.") from error
    else:
        values = read_json(path)
    values = {name.replace("-", "_"): value for name, value in values.items()}
    refuse_untyped(
        path, **{k: str(values[k]) for k in ("algo", "task") if k in values and k not in typed}
    )
    if "format" not in values:
        return {**values, **typed}, {}
    config = upgrade(values, values.pop("format"), path)
    stored = str(config.get("algo", Settings.algo))
    algo = algorithms.canonical(typed.get("algo", stored))
    preset = str(typed.get("preset", config.get("preset"))).lower()
    chosen, defaults = split(config, algo if ":" in stored else stored)
    if (algo, preset) == (stored, config.get("preset")):
        return {**chosen, **typed}, defaults
    schema = algorithms.find(algo)[1].Settings.schema()
    return {**{k: v for k, v in chosen.items() if k in schema}, **typed}, {}
