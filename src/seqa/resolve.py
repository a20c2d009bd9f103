"""From what a user gave to a method and its complete, checked settings."""

import functools
import itertools
import json
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqa import algorithms, learners
from seqa.config import Settings, coerce, parse_pairs
from seqa.envs import tasks
from seqa.errors import SeqaError, describe, unknown
from seqa.files import policy_file, read_json
from seqa.migration import upgrade, was_default
from seqa.plugins import refuse_untyped

if TYPE_CHECKING:
    from seqa.algorithms.sac import SAC

Resolved = tuple[type["SAC"], "SAC.Settings"]
PARTS = ("algo", "learner", "encoder")  # they decide which other settings exist


def join_settings(method: Any, learner: Any, encoder: str) -> "type[SAC.Settings]":
    from seqa.encoders import ENCODERS

    kind = ENCODERS[coerce("encoder", encoder, *Settings.schema()["encoder"])]
    bases = (method.Settings, learner.Settings, kind.Settings)
    return type("Settings", bases, {"learner_kind": learner, "encoder_kind": kind})


settings_class: "Callable[[type, type, str], type[SAC.Settings]]" = functools.cache(join_settings)


def has_discrete_actions(task: str, given: Mapping[str, Any]) -> bool:
    if not task.startswith("gym:"):
        return False
    from seqa.envs.adapter import is_discrete_task

    index = str(given.get("device")).partition(":")[2]
    kwargs = json.dumps(parse_pairs("env_kwargs", given.get("env_kwargs") or {}))
    return is_discrete_task(task, kwargs, int(index) if index.isdigit() else 0)


def starting_point(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a run takes from the policy that it fine-tunes, unless given others."""
    path = policy_file(Path(str(given.get("init"))).expanduser())
    if not given.get("init") or (not path.exists() and "conv_layers" in given):  # they are stored
        return {}
    from seqa.policy import unpack

    stored = unpack(path)[1].get("settings", {})
    refuse_untyped(
        path, **{k: stored[k] for k in ("algo", "learner", "task") if k in stored.keys() - given}
    )
    free = {"steps", "seed", "envs", "init", "precision", "overlays"}
    free |= {name for name, (_, rule) in Settings.schema().items() if rule.role != "training"}
    if str(given.get("task", stored.get("task"))) != stored.get("task"):
        free.add("env_kwargs")
    return {name: value for name, value in stored.items() if name not in free}


def assemble(given: Mapping[str, Any]) -> "tuple[type[SAC], type[SAC.Settings], dict[str, Any]]":
    """The method, the class of all its settings, and their values under the preset."""
    given = {**starting_point(given), **given}
    algo, method = algorithms.TABLE.find(given.get("algo", Settings.algo))
    preset = str(given.get("preset", Settings.preset)).lower()
    if preset not in method.presets:
        raise unknown("preset", preset, method.presets)
    task = str(given.get("task", Settings.task))
    task = task if task.startswith(tasks.OWN_ENV_PREFIX) else tasks.canonical_task(task)
    name, learner = learners.TABLE.find(
        given.get("learner") or ("dqn" if has_discrete_actions(task, given) else method.own_learner)
    )
    kind = settings_class(method, learner, str(given.get("encoder", Settings.encoder)))
    sized = method.presets[preset] | learner.presets.get(preset, {})
    sized |= kind.encoder_kind.presets.get(preset, {}) | method.task_defaults(task, preset)
    names = {"algo": algo, "learner": name, "preset": preset, "task": task}
    return method, kind, {k: v for k, v in sized.items() if k in kind.schema()} | names


def combinations(grid: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    """Of those axes of a grid that decide which settings exist."""
    axes = {name: grid[name] for name in (*PARTS, "task", "env_kwargs", "init") if grid.get(name)}
    for values in itertools.product(*axes.values()):
        yield dict(zip(axes, values, strict=True))


def resolve(values: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> Resolved:
    """The defaults, then the preset, then an earlier run's, then the user's `values`."""
    given = {**(inherited or {}), **values}
    method, kind, sized = assemble(given)
    names = {name: sized[name] for name in ("algo", "learner", "preset", "task")}
    start = {name: value for name, value in starting_point(given).items() if name in kind.schema()}
    settings = kind.parse({**sized, **start, **given, **names})
    task = settings.task
    settings.action_repeat = settings.action_repeat or tasks.default_action_repeat(task)
    if settings.camera_size is None and tasks.is_suite_task(task):
        settings.camera_size = max(100 if settings.jitter == "crop" else 84, settings.frame_size)
    modes = settings.eval_modes
    if modes is None:
        modes = ("train", "synthetic") if tasks.is_suite_task(task) else ("train",)
    settings.eval_modes = tuple(dict.fromkeys(tasks.canonical_mode(mode, task) for mode in modes))
    if any("custom" in mode for mode in settings.eval_modes):
        raise SeqaError(
            "Score your own backgrounds after training: seqa eval RUN --backgrounds DIR"
        )
    for name in ("overlays", "init"):
        if (path := getattr(settings, name)) is not None:
            setattr(settings, name, str(Path(path).expanduser().resolve()))
    settings.chosen = {k: v for k, v in settings.to_dict().items() if values.get(k) is not None}
    return method, settings


def departures(method: "type[SAC]", settings: "SAC.Settings") -> dict[str, Any]:
    """The settings that shape learning and are not the preset's for this method and task."""
    values = settings.to_dict()
    names = {name: values[name] for name in ("encoder", "preset", "task")}
    defaults = resolve(names | {"algo": method, "learner": settings.learner_kind})[1].to_dict()
    return {
        name: values[name]
        for name, (_, rule) in settings.schema().items()
        if rule.role == "training"
        and name not in (*PARTS, "seed")
        and values[name] != defaults[name]
    }


def split(config: Mapping[str, Any], algo: Any, learner: Any) -> tuple[dict[str, Any], ...]:
    """A stored run's chosen settings, and the defaults that it was given.

    `algo` and `learner` stand for its own, which are not to be trusted.
    """
    stored = {name: value for name, value in config.items() if name != "chosen"}
    names = {name: stored[name] for name in ("preset", "task") if name in stored}
    parts = {"algo": algo, "learner": learner, "encoder": stored.get("encoder", Settings.encoder)}
    if (chosen := config.get("chosen")) is None:  # format 1 did not record it
        defaults = resolve(names | parts)[1].to_dict()
        unusual = [k for k, v in stored.items() if v != defaults.get(k)]
        chosen = [*names, *(name for name in unusual if not was_default(stored, name))]
    given = {k: v for k, v in stored.items() if k in chosen or k == "algo"}
    # What follows from other settings, such as the action repeat, has None as its default.
    kind = assemble(parts)[1]
    rest = {k: v for k, v in stored.items() if getattr(kind, k, None) is not None}
    return given, {k: v for k, v in rest.items() if k not in given}


def read_config(path: Path, typed: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """`resolve`'s arguments for a run's config.json or a TOML file, beside what the user typed.

    Under another method, learner, encoder or preset, a run hands on only what its own user chose.
    """
    if path.suffix.lower() == ".toml":
        try:
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise SeqaError(f"Cannot read {path} ({describe(error)}). Correct it.") from error
    else:
        values = read_json(path)
    values = {name.replace("-", "_"): value for name, value in values.items()}
    untyped = {"algo", "learner", "task"} & values.keys() - typed.keys()
    refuse_untyped(path, **{name: str(values[name]) for name in untyped})
    if "format" not in values:
        return {**values, **typed}, {}
    config = upgrade(values, values.pop("format"), path)
    stored = {name: str(config.get(name)) for name in ("algo", "learner")}
    trusted = (typed[k] if ":" in name else name for k, name in stored.items())
    chosen, defaults = split(config, *trusted)
    _, kind, wanted = assemble({**chosen, **typed})
    wanted["encoder"] = typed.get("encoder", config.get("encoder"))
    if all(wanted[name] == config.get(name) for name in (*PARTS, "preset")):
        if wanted["task"] != config.get("task"):  # some defaults follow the task
            # With the learner named, the stored task is never made, nor its module imported.
            before = {"learner": wanted["learner"], **typed, "task": config["task"]}
            theirs = assemble({**chosen, **before})[2]
            defaults = {k: v for k, v in defaults.items() if wanted.get(k) == theirs.get(k)}
        return {**chosen, **typed}, defaults
    return {**{k: v for k, v in chosen.items() if k in kind.schema()}, **typed}, {}
