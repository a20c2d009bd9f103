"""What tells runs apart beside their settings: code, the environment's arguments, precision."""

import ast
import contextlib
import dataclasses
import hashlib
import inspect
import subprocess
import sys
import sysconfig
import textwrap
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorWrapper

import seqa
from seqa.envs.adapter import AnyEnv
from seqa.envs.control import ControlEnv
from seqa.envs.perturbed import Perturbed
from seqa.envs.tasks import is_suite_task

NOT_ARGUMENTS = ("self", "env", "seed", "render_mode")


def digest(text: str) -> str:
    return hashlib.sha1(text.encode()).hexdigest()[:8]


def commit() -> str | None:
    """Of this package: stamped into a wheel as it was built, or asked of its clone."""
    package = Path(seqa.__file__).parent
    if (stamp := package / "commit.txt").exists():
        return stamp.read_text().strip()
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        if (package.parents[1] / ".git").exists() and package.parent.name == "src":
            words = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(
                words, cwd=package, stderr=subprocess.DEVNULL, text=True
            ).strip()
    return None


def outline(value: Any) -> str:
    """A value in words that are the same in every process."""
    if isinstance(value, np.ndarray | np.generic):
        return outline(value.tolist())
    if isinstance(value, Mapping):
        return outline({(outline(key), outline(part)) for key, part in value.items()})
    if isinstance(value, set | frozenset):
        return str(sorted(map(outline, value)))
    if isinstance(value, list | tuple):
        return str(list(map(outline, value)))
    if value is None or isinstance(value, bool | int | float | str | Path | gymnasium.Space):
        return str(value)
    if isinstance(value, types.FunctionType):
        return "".join(code_outline(value.__code__))
    return getattr(value, "__qualname__", type(value).__qualname__)


def code_outline(code: types.CodeType) -> Iterator[str]:
    yield code.co_code.hex() + str(code.co_names)
    for constant in code.co_consts:
        yield from code_outline(constant) if inspect.iscode(constant) else [outline(constant)]


def arguments(layer: AnyEnv) -> dict[str, Any]:
    """Those that a wrapper recorded, else the attributes named as the constructor's parameters."""
    if (recorded := getattr(layer, "_saved_kwargs", None)) is not None:
        return dict(recorded)
    held = {name.lstrip("_"): value for name, value in vars(layer).items()}
    return {name: held[name] for name in inspect.signature(type(layer)).parameters if name in held}


def environment(env: AnyEnv, task: str) -> dict[str, Any]:
    """Numbers stand as they are. All else is a digest, since a text may be a password."""
    found: dict[str, Any] = {}
    while isinstance(env, gymnasium.Wrapper | VectorWrapper | SyncVectorEnv):
        if isinstance(env, SyncVectorEnv):
            env = env.envs[0]
            continue
        name = type(env).__name__
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            found["max_episode_steps"] = env._max_episode_steps
        elif isinstance(env, Perturbed):
            found[name] = [found.get(name), env.mode.name, env.mode.clips]
        elif not type(env).__module__.startswith(("seqa.", "gymnasium.wrappers.common")):
            given = {k: v for k, v in arguments(env).items() if k not in NOT_ARGUMENTS}
            found[name] = [found.get(name), given]
        env = env.env
    if isinstance(env, ControlEnv):
        found |= {"size": env.size, "clips": env.mode.clips, "keying": env.mode.keying}
    else:
        found |= env.spec.kwargs if env.spec else arguments(env)
    return {
        name: value
        if type(value) in (bool, int, float) and value == value
        else digest(outline(value))
        for name, value in sorted(found.items())
        if name not in NOT_ARGUMENTS and not is_suite_task(task)
    }


def method_source(kind: type) -> str | None:
    """A digest of a user's class, and of the user's functions and constants that it names.

    Comments and layout do not count, nor does the rest of its file.
    """
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    texts: list[str] = []
    seen: set[int] = set()

    def is_users(module: str) -> bool:
        top, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
        own = top == kind.__module__.partition(".")[0] or bool(
            file and not file.startswith(libraries)
        )
        return own and top != "seqa"

    def visit(thing: Any) -> None:
        thing = getattr(thing, "fget", None) or getattr(thing, "__wrapped__", thing)
        if not (inspect.isclass(thing) or inspect.isfunction(thing)):
            texts.append(outline(thing))
        elif id(thing) not in seen and is_users(thing.__module__):
            seen.add(id(thing))
            for part in members(thing) if inspect.isclass(thing) else named(thing):
                visit(part)

    def members(owner: type) -> Iterator[Any]:
        yield from owner.__bases__
        for name, member in vars(owner).items():
            generated = name == "__init__" and dataclasses.is_dataclass(owner)
            if name.strip("_") in ("init", "post_init", "call") or not name.startswith("__"):
                yield from () if generated else (name, member)

    def named(function: types.FunctionType) -> Iterator[Any]:
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
            yield ast.unparse(tree)
        except (OSError, SyntaxError):  # typed at a prompt
            yield outline(function)
        names = dict.fromkeys(code_names(function.__code__))
        for value in (function.__globals__[name] for name in names if name in function.__globals__):
            if not inspect.ismodule(value):
                yield value
            elif is_users(value.__name__):
                yield from (vars(value)[name] for name in names if name in vars(value))

    visit(kind)
    return digest("\n".join(texts)) if texts else None


def code_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in filter(inspect.iscode, code.co_consts):
        yield from code_names(constant)


def source(*kinds: type) -> str | None:
    return "".join(method_source(kind) or "" for kind in kinds) or None


def identity(kinds: tuple[type, ...], env: AnyEnv, task: str, precision: str) -> dict[str, Any]:
    return {
        "precision": precision,
        "environment": environment(env, task),
        "method_source": source(*kinds),
    }
