"""Telling whether someone has used an environment, without changing it."""

import itertools
import zlib
from collections import deque
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

WRAPPERS = (gymnasium.Wrapper, gymnasium.vector.VectorWrapper)
DEPTH = 3
MOST_ITEMS = 100


def fingerprint(env: object) -> list[Any]:
    """The counters, arrays and generators that its layers hold. Stepping changes some of them."""
    inner = fingerprint(env.env) if isinstance(env, WRAPPERS) else []
    return [summary({k: v for k, v in vars(env).items() if k != "env"}, DEPTH), *inner]


def summary(value: Any, depth: int) -> Any:
    if isinstance(value, bool | int | float | str | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.flat[:100_000].tobytes())
    if isinstance(value, np.random.Generator):
        return str(value.bit_generator.state)
    if not depth or isinstance(value, gymnasium.Space | gymnasium.envs.registration.EnvSpec):
        return None  # sampling a space is no use of the environment
    if isinstance(value, Mapping):
        value = list(value.values())
    elif not isinstance(value, list | tuple | deque):
        value = list(getattr(value, "__dict__", {}).values())
    parts = (summary(part, depth - 1) for part in itertools.islice(value, MOST_ITEMS))
    return [part for part in parts if part]
