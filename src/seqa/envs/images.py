"""Reading an observation space: which parts are images, and their axes and ranges."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from seqa.errors import SeqaError, unknown

RANGES = {"bytes": (0, 255), "unit": (0, 1), "signed": (-1, 1)}
DEPTH_UNITS = {"metres": 1.0, "millimetres": 1000.0}  # each in a metre
VECTORS = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)
NO_IMAGE = (
    "This environment observes no image. Make it with render_mode='rgb_array', and seqa learns "
    "from what it renders."
)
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


def replaced(observation: Any, changes: Mapping[str | None, Any], path: str | None = None) -> Any:
    """A copy in which the parts with these names are others."""
    if path in changes or not isinstance(observation, Mapping | tuple):
        return changes.get(path, observation)
    prefix = "" if path is None else f"{path}/"
    if isinstance(observation, tuple):
        return tuple(replaced(it, changes, f"{prefix}{i}") for i, it in enumerate(observation))
    return {name: replaced(it, changes, f"{prefix}{name}") for name, it in observation.items()}


@dataclasses.dataclass(frozen=True)
class Camera:
    """One image of an observation."""

    key: str | None  # None if it is the whole observation
    shape: list[int]
    layout: str
    range: str  # of colours, or the unit of a depth image

    def image_in(self, observation: Any) -> Any:
        return observation if self.key is None else pick(observation, self.key)


def find_cameras(
    env: gymnasium.Env[Any, Any], key: str | None = None, layout: str = "auto", values: str = "auto"
) -> list[Camera]:
    named = list(parts(env.observation_space))
    if len(dict(named)) < len(named):
        raise SeqaError("Two parts of the observation have the same name. Rename one.")
    images = {name: it for name, it in named if isinstance(it, spaces.Box) and is_image(it)}
    if key is not None and None not in images:
        if key not in images:
            raise unknown("--image-key", key, map(str, images))
        images = {key: images[key]}
    cameras = []
    for name, image in images.items():
        # Beside colour images, a depth image is told by itself: what was given is for those.
        depth = guess_depth(name, image)
        axes, given = (layout, values) if len(images) == 1 or not depth else ("auto", "auto")
        axes = guess_layout(image.shape, stacks_frames(env)) if axes == "auto" else axes
        if len(axes) != len(image.shape):
            raise SeqaError(f"--image-layout {axes} does not fit images of shape {image.shape}.")
        value_range = (depth or guess_range(image)) if given == "auto" else given
        cameras.append(Camera(name, list(image.shape), axes, value_range))
    return cameras


def find_vectors(space: Space[Any], keys: Sequence[str] | None) -> dict[str, Space[Any]]:
    """Those with these names, or within parts with these names; with None, all."""
    others = {name: it for name, it in parts(space) if name is not None and not is_image(it)}
    if keys and not others:
        raise SeqaError(
            "--state-keys picks named vectors, and this observation has none. Make it a Dict, as "
            "gymnasium.wrappers.AddRenderObservation(env, render_only=False) does."
        )
    for key in keys or ():
        if not any(is_within(name, [key]) for name in others):
            raise unknown("--state-keys", key, others)
    vectors = {name: it for name, it in others.items() if keys is None or is_within(name, keys)}
    for name, part in vectors.items():
        if not isinstance(part, VECTORS):
            raise SeqaError(
                f"Observation {name!r} is a {type(part).__name__}, neither an image nor a vector. "
                "Flatten it, or name the vectors to use with --state-keys."
            )
    return vectors


def is_within(name: str, keys: Sequence[str]) -> bool:
    return any(f"{name}/".startswith(f"{key}/") for key in keys)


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


def guess_depth(name: str | None, image: spaces.Box) -> str | None:
    """The unit of an image that is named as depth, and is not scaled like a grey one already."""
    if "depth" not in str(name).lower() or (image.low.min(), image.high.max()) in RANGES.values():
        return None
    return "millimetres" if np.issubdtype(image.dtype or float, np.integer) else "metres"


def guess_range(image: spaces.Box) -> str:
    for name, bounds in RANGES.items():
        if (image.low.min(), image.high.max()) == bounds:
            return name
    raise SeqaError(
        f"Cannot tell the pixel range of {image}. Give --image-range (image_range= in Python): "
        "bytes for 0 to 255, unit for 0 to 1, signed for -1 to 1; metres or millimetres for depth."
    )


def check_pixels(image: np.ndarray, value_range: str) -> None:
    """Refuse values that turning them into bytes would clip, or flatten."""
    if value_range in DEPTH_UNITS or (image.dtype == np.uint8 and value_range == "bytes"):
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


class Rendered:
    """What stands for an observation without images: the rendered frame, and chosen vectors."""

    KEY = "pixels"

    def __init__(self, space: Space[Any], state_keys: Sequence[str] | None) -> None:
        self.vectors = find_vectors(space, state_keys or ())

    def space(self, frame: Any) -> Space[Any]:
        image = spaces.Box(0, 255, np.shape(frame), np.uint8)
        return spaces.Dict({self.KEY: image, **self.vectors}) if self.vectors else image

    def __call__(self, frame: Any, observation: Any) -> Any:
        vectors = {key: pick(observation, key) for key in self.vectors}
        return {self.KEY: np.asarray(frame), **vectors} if vectors else np.asarray(frame)
