"""How an environment's observations and actions map to the networks'. A policy stores this."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike
from torch import Tensor

from seqa.config import Settings
from seqa.envs.images import (
    DEPTH_UNITS,
    RANGES,
    Camera,
    check_pixels,
    find_cameras,
    find_vectors,
    pick,
)
from seqa.errors import BlankFrames, SeqaError
from seqa.replay import Observation


@functools.lru_cache(16)
def overlaps(source: int, size: int) -> np.ndarray:
    """How much of each source pixel lies in each target pixel, in whole units."""
    starts, target_starts = np.arange(source)[:, None] * size, np.arange(size) * source
    shared = np.minimum(starts + size, target_starts + source) - np.maximum(starts, target_starts)
    return shared.clip(0).astype(np.float32)


def resize(images: Tensor, size: int) -> Tensor:
    """Area resizing of byte values. Its sums are whole numbers, so every runtime agrees exactly."""
    if images.shape[-2:] == (size, size):
        return images
    images = images.float()
    for _ in range(2):
        source = int(images.shape[-1])
        sums = images @ torch.from_numpy(overlaps(source, size))
        images = ((sums + (source / 2 + 0.25)) / source).floor().mT
    return images


def action_bounds(space: spaces.Space[Any], discrete: bool) -> tuple[Any, Any]:
    continuous = isinstance(space, spaces.Box) and np.issubdtype(space.dtype or int, np.floating)
    if not (continuous or isinstance(space, spaces.Discrete)):
        raise SeqaError(
            f"seqa needs continuous actions or one discrete choice, not {space}. Make it a float "
            "Box or a Discrete, for example with gymnasium.wrappers.TransformAction."
        )
    if discrete == continuous:
        raise SeqaError(
            f"This learner is for {'discrete' if discrete else 'continuous'} actions, not {space}. "
            "Leave --learner out."
        )
    if isinstance(space, spaces.Discrete):
        return int(space.start), int(space.start + space.n - 1)
    assert isinstance(space, spaces.Box)
    if not np.all(np.abs([space.low, space.high]) < 1e30):
        raise SeqaError("seqa needs bounded actions. Give the action_space a finite low and high.")
    return space.low.tolist(), space.high.tolist()


@dataclasses.dataclass(frozen=True)
class Interface:
    """The networks see RGB planes: frame after frame, and within one, camera after camera."""

    cameras: list[Camera]
    state_sizes: dict[str, int]
    action_low: Any  # nested lists; or, if discrete, the first action's number
    action_high: Any
    frame_size: int
    frame_stack: int
    discrete: bool = False

    @classmethod
    def of(
        cls, env: gymnasium.Env[Any, Any], settings: Settings, discrete: bool = False
    ) -> "Interface":
        low, high = action_bounds(env.action_space, discrete)
        s = settings
        cameras = find_cameras(env, s.image_key, s.image_layout, s.image_range)
        vectors = find_vectors(env.observation_space, s.state_keys)
        sizes = {name: int(np.prod(part.shape or ())) for name, part in vectors.items()}
        interface = cls(cameras, sizes, low, high, s.frame_size, s.frame_stack, discrete)
        interface.frames([torch.zeros(1, *camera.shape, dtype=torch.uint8) for camera in cameras])
        return interface

    @classmethod
    def stored(cls, fields: Mapping[str, Any]) -> "Interface":
        return cls(**{**fields, "cameras": [Camera(**camera) for camera in fields["cameras"]]})

    @property
    def frame_channels(self) -> int:
        return 3 * len(self.cameras)

    @property
    def action_size(self) -> int:
        """Of the networks' actions, which are one-hot if they are discrete."""
        return self.action_high - self.action_low + 1 if self.discrete else np.size(self.action_low)

    @property
    def state_size(self) -> int:
        return sum(self.state_sizes.values())

    def blank(self) -> Observation:
        shape = (self.frame_channels * self.frame_stack, self.frame_size, self.frame_size)
        return Observation(torch.zeros(shape, dtype=torch.uint8), torch.zeros(self.state_size))

    def frames(self, images: Sequence[Tensor], layouts: Sequence[str] = ()) -> Tensor:
        """Each camera's batch in the environment's form, as bytes (batch, channels, size, size)."""
        layouts = layouts or [camera.layout for camera in self.cameras]
        views = list(map(self.view, images, layouts, (camera.range for camera in self.cameras)))
        if len(views) == 1:
            return views[0]
        if any(view.shape != views[0].shape for view in views):
            raise SeqaError(
                "The cameras give different numbers of frames. Stack or batch all of them alike."
            )
        return torch.cat([view.unflatten(1, (-1, 3)) for view in views], 2).flatten(1, 2)

    def view(self, images: Tensor, layout: str, value_range: str) -> Tensor:
        given = tuple(images.shape[1:])
        if value_range in DEPTH_UNITS:
            # Near things get most of the levels. No reading looks like one of 0.
            metres = images.float() / DEPTH_UNITS[value_range]
            images, value_range = 1 - 1 / (1 + torch.where(metres > 0, metres, 0)), "unit"
        for axis in "tc":
            if axis not in layout:
                images, layout = images[..., None], layout + axis
        images = images.permute(0, *(1 + layout.index(axis) for axis in "tchw"))
        if images.shape[2] == 1:
            images = images.expand(-1, -1, 3, -1, -1)
        if images.shape[2] % 3:
            raise SeqaError(
                f"Images of shape {given} have {images.shape[2]} channels; seqa takes grey or RGB. "
                "Drop alpha, give depth its own key, or give --image-layout thw for grey frames."
            )
        images = images.flatten(1, 2)
        if (count := images.shape[1] // 3) not in (1, self.frame_stack):
            raise SeqaError(
                f"Images of shape {given} stack {count} frames, not {self.frame_stack}. "
                f"Train with --frame-stack {count}, or give single frames."
            )
        if images.dtype != torch.uint8 or value_range != "bytes":
            low, high = RANGES[value_range]
            images = ((images.float() - low) * (255 / (high - low))).round().clamp(0, 255)
        return resize(images, self.frame_size).to(torch.uint8).contiguous()

    def read(self, observation: Any) -> tuple[Observation, bool]:
        """One observation or a batch, as a batch; and whether it was one."""
        found = [camera.image_in(observation) for camera in self.cameras]
        vectors = [pick(observation, key) for key in self.state_sizes]
        if any(part is None or isinstance(part, Mapping) for part in (*found, *vectors)):
            keys = [*(it.key for it in self.cameras if it.key is not None), *self.state_sizes]
            raise SeqaError(
                f"This policy takes {f'a dict with keys {keys}' if keys else 'an image'}."
            )
        batches, layouts = [], []
        for camera, image in zip(self.cameras, map(np.asarray, found), strict=True):
            layouts.append(self.layout_of(camera, image))
            check_pixels(image, camera.range)
            batched = image.ndim > len(camera.layout)
            batches.append(
                torch.from_numpy(np.array(image, ndmin=len(camera.layout) + 1, order="C"))
            )
        images = self.frames(batches, layouts)
        parts = [np.empty((len(images), 0), np.float32)]
        for vector, (key, size) in zip(vectors, self.state_sizes.items(), strict=True):
            part = np.asarray(vector, np.float32)
            if part.size != len(images) * size or not np.isfinite(part).all():
                raise SeqaError(f"Observation {key!r} must be {size} finite numbers, not {vector}.")
            parts.append(part.reshape(len(images), size))
        state = torch.from_numpy(np.concatenate(parts, 1))
        return Observation(images, state), batched

    def layout_of(self, camera: Camera, image: np.ndarray) -> str:
        """The training layout; or its twin, for a frame with its channels at the other end."""
        shape, rank = image.shape, len(camera.layout)
        if len(shape) not in (rank, rank + 1):
            raise SeqaError(
                f"This policy takes images like {tuple(camera.shape)}, or a batch of them, not "
                f"shape {shape}. For a state-only environment, give it env.render()."
            )
        if camera.layout in ("chw", "hwc"):
            channels = (1, 3, 3 * self.frame_stack)
            fits = {"chw": shape[-3] in channels, "hwc": shape[-1] in channels}
            if not fits[camera.layout] and any(fits.values()):
                return camera.layout[::-1].replace("wh", "hw")
        return camera.layout

    def require_same_actions(self, env: gymnasium.Env[Any, Any]) -> None:
        space, shape = env.action_space, np.shape(self.action_low)
        choices = spaces.Discrete(self.action_size, start=self.action_low if self.discrete else 0)
        if space != choices if self.discrete else space.shape != shape:
            given = choices if self.discrete else f"shape {shape}"
            raise SeqaError(
                f"This policy gives actions of {given}, and that environment takes "
                f"{env.action_space}. Choose one with the same body."
            )

    def scale_action(self, action: Tensor) -> Tensor:
        """From the actor's [-1, 1] to the environment's bounds and shape, or to its choice."""
        if self.discrete:
            return action.reshape(-1, self.action_size).argmax(1) + self.action_low
        low, high = torch.tensor(self.action_low), torch.tensor(self.action_high)
        scaled = (high + low) / 2 + action.reshape(-1, *low.shape) * ((high - low) / 2)
        least, most = (torch.tensor(bound) for bound in self.inner_bounds)
        return torch.minimum(torch.maximum(scaled, least), most)

    @functools.cached_property
    def inner_bounds(self) -> list[Any]:
        """The actions' bounds in float32, rounded inward so that a float64 space contains them."""
        exact = np.array([self.action_low, self.action_high])
        near = exact.astype(np.float32)
        outside = np.stack([near[0] < exact[0], near[1] > exact[1]])
        return np.where(outside, np.nextafter(near, near[::-1]), near).tolist()


def chosen_rows(rows: ArrayLike, count: int) -> list[int]:
    try:
        return np.arange(count)[np.ravel(rows)].tolist() if np.size(rows) else []
    except IndexError as error:
        raise SeqaError(
            f"The batch has {count} rows, so {rows!r} does not fit. Give reset() their indices, or "
            "a boolean for each."
        ) from error


class FrameHistory:
    """Stacks single frames, repeating the first. Stacked input passes through."""

    def __init__(self, interface: Interface) -> None:
        self.width, self.count = interface.frame_channels, interface.frame_stack
        self.stack: Tensor | None = None
        self.restarting: list[int] = []

    def reset(self, rows: ArrayLike | None = None) -> None:
        """`rows` are indices, or a boolean for each row."""
        if rows is None:
            self.stack, self.restarting = None, []
        elif self.stack is not None:
            self.restarting += chosen_rows(rows, len(self.stack))

    def stacked(self, frames: Tensor) -> Tensor:
        """What `push` would give, with the history left as it is."""
        if frames.shape[1] == self.width * self.count:
            return frames
        first = frames.repeat(1, self.count, 1, 1)
        if self.stack is None:
            return first
        if len(self.stack) != len(frames):
            raise SeqaError(
                f"The batch changed from {len(self.stack)} observations to {len(frames)}. "
                "Call reset() first."
            )
        stack = torch.cat([self.stack[:, self.width :], frames], 1)
        stack[self.restarting] = first[self.restarting]
        return stack

    def push(self, frames: Tensor) -> Tensor:
        if (stack := self.stacked(frames)) is not frames:
            self.stack, self.restarting = stack, []
        return stack


class EpisodeView:
    """One episode's raw observations, as the networks see them."""

    def __init__(self, interface: Interface) -> None:
        self.interface, self.history = interface, FrameHistory(interface)

    def __call__(self, raw: Any) -> Observation:
        (frames, state), _ = self.interface.read(raw)
        return Observation(self.history.push(frames)[0], state[0])


class BlankWatch:
    """Stops work on a camera that has gone blank for good, but not on one that blinks."""

    LONGEST = 1000
    LONGEST_OVER_EPISODES = 50

    def __init__(self, channels: int) -> None:
        self.channels, self.streak = channels, 0
        self.blank_episode = False

    def see(self, pixels: Tensor, first: bool = False, last: bool = False) -> None:
        frame = pixels[-self.channels :].numpy()
        blank = bool((frame == frame[:, :1, :1]).all())
        self.streak = blank * (self.streak + 1)
        self.blank_episode = blank and (first or self.blank_episode)
        whole = last and self.blank_episode
        if self.streak >= (self.LONGEST_OVER_EPISODES if whole else self.LONGEST):
            raise BlankFrames(
                f"The environment's last {self.streak:,} frames were blank, so its camera or "
                "renderer has failed. Check its images, and any other use of OpenGL here."
            )
