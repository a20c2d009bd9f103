"""Reading an observation space: which part is the image, and its axes and range."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from seqa.errors import SeqaError, unknown

RANGES = {"bytes": (0, 255), "unit": (0, 1), "signed": (-1, 1)}
VECTORS = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)
SMALLEST_SIDE = 8  # a stack of state vectors has two axes too


def is_image(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and sum(side >= SMALLEST_SIDE for side in space.shape) >= 2


def parts(space: Space[Any], path: str | None = None) -> Iterator[tuple[str | None, Space[Any]]]:
    """What nested dicts and tuples hold, under names such as `sensors/0/rgb`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
        return
    for name, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from parts(part, str(name) if path is None else f"{path}/{name}")


def pick(observation: Any, path: str) -> Any:
    """The part that `parts` gives this name, or None."""
    if not isinstance(observation, Mapping | tuple | list):
        return None
    for name, part in (
        observation.items() if isinstance(observation, Mapping) else enumerate(observation)
    ):
        if path == str(name):
            return part
        rest = path.removeprefix(f"{name}/")
        if rest != path and (found := pick(part, rest)) is not None:
            return found
    return None


def has_image(space: Space[Any]) -> bool:
    return any(is_image(part) for _, part in parts(space))


def split_space(
    space: Space[Any], key: str | None
) -> tuple[str | None, spaces.Box, dict[str, int]]:
    """The image's key and space, and the sizes of the vectors beside it."""
    if isinstance(space, spaces.Box):
        return None, space, {}
    images: dict[str, spaces.Box] = {}
    vectors: dict[str, int] = {}
    for name, part in parts(space):
        assert name is not None
        if name in images or name in vectors:
            raise SeqaError(f"Two parts of the observation are both named {name!r}. Rename one.")
        if isinstance(part, spaces.Box) and is_image(part):
            images[name] = part
        elif isinstance(part, VECTORS):
            vectors[name] = int(np.prod(part.shape or ()))
        else:
            raise SeqaError(
                f"Observation {name!r} is a {type(part).__name__}, neither an image nor a vector. "
                "Flatten it, or drop it with gymnasium.wrappers.FilterObservation."
            )
    if key is None and len(images) > 1:
        raise SeqaError(f"The observation holds images {list(images)}. Name one with --image-key.")
    key = key or next(iter(images))
    if key not in images:
        raise unknown("--image-key", key, images)
    return key, images[key], vectors


def stacks_frames(env: gymnasium.Env[Any, Any]) -> bool:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.FrameStackObservation):
            return True
        env = env.env
    return False


def guess_layout(shape: tuple[int, ...], stacked: bool) -> str:
    time = "t" if stacked or len(shape) == 4 else ""
    frame = shape[len(time) :]
    if len(frame) == 2:
        return time + "hw"
    if len(frame) == 3:
        first, last = (side in (1, 3, 4, 6, 9, 12, 15) for side in (frame[0], frame[-1]))
        if first != last:
            return time + ("chw" if first else "hwc")
    raise SeqaError(
        f"Cannot tell the axes of images of shape {shape}. Give --image-layout (image_layout= in "
        "Python): hw, hwc, chw, thw, thwc or tchw."
    )


def guess_range(image: spaces.Box) -> str:
    for name, bounds in RANGES.items():
        if (image.low.min(), image.high.max()) == bounds:
            return name
    raise SeqaError(
        f"Cannot tell the pixel range of {image}. Give --image-range (image_range= in Python): "
        "bytes for 0 to 255, unit for 0 to 1, or signed for -1 to 1."
    )


def check_pixels(image: np.ndarray, value_range: str) -> None:
    """Refuse values that turning them into bytes would clip, or flatten."""
    if image.dtype == np.uint8 and value_range == "bytes":
        return
    low, high = RANGES[value_range]
    least, most = float(image.min()), float(image.max())
    if not math.isfinite(least + most):
        raise SeqaError("An image holds NaN or infinity. Replace those, as numpy.nan_to_num does.")
    rounding = (high - low) / 510
    if least < low - rounding or most > high + rounding:
        raise SeqaError(
            f"This policy takes pixels from {low} to {high}, and an image runs from {least:g} to "
            f"{most:g}. Scale or clip it, or train with another --image-range."
        )
    if value_range == "bytes" and most <= 1 and (image % 1).any():
        raise SeqaError("This policy takes pixels from 0 to 255, not from 0 to 1.")
