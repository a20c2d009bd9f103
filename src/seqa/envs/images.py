"""Telling the images of an observation space from its vectors."""

from typing import Any

from gymnasium import Space, spaces

SMALLEST_SIDE = 8  # a stack of state vectors has two axes too


def is_image(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and sum(side >= SMALLEST_SIDE for side in space.shape) >= 2


def has_image(space: Space[Any]) -> bool:
    return any(map(is_image, space.values() if isinstance(space, spaces.Dict) else [space]))
