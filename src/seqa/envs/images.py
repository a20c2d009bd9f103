"""Reading an observation space: which part is the image, and its axes and range."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from seqa.errors import SeqaError, unknown

RANGES = {"bytes": (0, 255), "unit": (0, 1), "signed": (-1, 1)}
SMALLEST_SIDE = 8  # a stack of state vectors has two axes too


def is_image(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and sum(side >= SMALLEST_SIDE for side in space.shape) >= 2


def has_image(space: Space[Any]) -> bool:
    return any(map(is_image, space.values() if isinstance(space, spaces.Dict) else [space]))


def split_space(
    space: Space[Any], key: str | None
) -> tuple[str | None, spaces.Box, dict[str, int]]:
    """The image's key and space, and the sizes of the vectors beside it."""
    if isinstance(space, spaces.Box):
        return None, space, {}
    assert isinstance(space, spaces.Dict)
    images, vectors = {}, {}
    for name, part in space.items():
        if isinstance(part, spaces.Box) and is_image(part):
            images[name] = part
        elif isinstance(part, spaces.Box | spaces.Discrete | spaces.MultiBinary):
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
