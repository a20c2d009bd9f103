"""Test modes for any environment with images."""

import difflib
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from seqa.envs import gl
from seqa.envs.contexts import OwnContext
from seqa.envs.control import ControlEnv
from seqa.envs.foreground import Segmenter, given_mask
from seqa.envs.images import DEPTH_UNITS, NO_IMAGE, RANGES, Camera, find_cameras, replaced
from seqa.envs.modes import Mode
from seqa.envs.numbering import start_episode
from seqa.errors import SeqaError

RENDERED = Camera(None, [], "hwc", "bytes")


def split_frames(image: np.ndarray, layout: str) -> np.ndarray:
    """As (frames, height, width, 1 or 3)."""
    missing = [axis for axis in "tc" if axis not in layout]
    full = layout + "".join(missing)
    image = image.reshape(*image.shape, *[1] * len(missing)).transpose(*map(full.index, "tchw"))
    if (channels := image.shape[1]) > 1 and channels % 3:
        raise SeqaError(f"An image has {channels} channels. Make it grey or RGB, without alpha.")
    return image.reshape(-1, min(3, channels), *image.shape[2:]).transpose(0, 2, 3, 1)


def join_frames(frames: np.ndarray, like: np.ndarray, layout: str) -> np.ndarray:
    full = layout + "".join(axis for axis in "tc" if axis not in layout)
    sides = dict(zip(layout, like.shape, strict=True))
    image = frames.transpose(0, 3, 1, 2).reshape([sides.get(axis, 1) for axis in "tchw"])
    return np.ascontiguousarray(image.transpose(*map("tchw".index, full))).reshape(like.shape)


class Feed:
    """One camera through one episode. A frame that stays in a stack is changed only once."""

    def __init__(self, owner: "Perturbed", camera: Camera, number: int) -> None:
        self.camera, self.segmenter = camera, owner.segmenters[number]
        self.mode, self.episode = owner.mode, (owner.episode_seed, owner.episode)
        self.faults = self.mode.faults(*self.episode, number)
        self.scenery: Any = None
        self.before = self.after = np.empty(0)

    def __call__(self, image: Any, info: dict[str, Any]) -> np.ndarray:
        image = np.asarray(image)
        frames = split_frames(image, self.camera.layout)
        changed = np.empty_like(frames)
        changed[:] = self.change(frames[-1], info)
        if len(self.before) and np.array_equal(frames[:-1], self.before[1:]):
            changed[:-1] = self.after[1:]
        else:
            for index in np.flatnonzero((frames != frames[-1]).any((1, 2, 3))):
                changed[index] = self.change(frames[index], info)
        self.before, self.after = frames.copy(), changed.copy()
        return join_frames(changed, image, self.camera.layout)

    def change(self, frame: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        if self.camera.range in DEPTH_UNITS:
            return self.faults.nudged(frame) if "nudge" in self.faults.names else frame
        low, high = RANGES[self.camera.range]
        if frame.dtype != np.uint8:
            frame = np.rint((frame - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
        if self.mode.background:
            self.scenery = self.scenery or self.mode.scenery(*self.episode, *frame.shape[:2])
            mask = given_mask(info, self.camera.key, frame)
            mask = self.segmenter(frame) if mask is None else mask
            behind = next(self.scenery)
            if frame.shape[2] == 1:
                behind = behind.mean(2, keepdims=True).astype(np.uint8)
            frame = np.where(mask[..., None], frame, behind)
        frame = self.faults(frame)
        return frame if high == 255 else low + frame / 255 * (high - low)


class Perturbed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Changes the observed images; or, if there are none, what `render` gives."""

    def __init__(self, env: gymnasium.Env[Any, Any], mode: Mode, cameras: list[Camera]) -> None:
        gl.choose()
        super().__init__(OwnContext(env))
        if not cameras and env.render_mode != "rgb_array":
            raise SeqaError(NO_IMAGE)
        if mode.background and isinstance(core := env.unwrapped, ControlEnv):
            raise SeqaError(
                "The benchmark keys its backgrounds in its own way. Use "
                f"seqa.make({core.task!r}, {mode.name!r})."
            )
        mode.verify(episodes=1)
        self.mode, self.cameras = mode, cameras
        self.metadata = {**env.metadata, "counted_episodes": True}
        self.segmenters = [Segmenter(env) for _ in cameras or [RENDERED]]
        self.episode_seed, self.episode = int(np.random.default_rng().integers(2**31)), 0
        self.feeds: list[Feed] = []
        self.info: dict[str, Any] = {}
        self.rendered: np.ndarray | None = None

    def mount(self, camera: Camera) -> int:
        """A depth image moves with the colour image whose key is most like its own."""
        colours = {str(it.key): it for it in self.cameras if it.range not in DEPTH_UNITS}
        twins = difflib.get_close_matches(str(camera.key), colours, 1, 0)
        return self.cameras.index(colours[twins[0]]) if twins else 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.episode_seed, self.episode = seed, 0
        self.episode = int((options or {}).get("episode", self.episode + 1))
        if options and list(options) == ["episode"]:
            observation, info = start_episode(self.env, self.episode_seed, self.episode)
        else:
            observation, info = self.env.reset(seed=seed, options=options)
        self.feeds = [Feed(self, it, self.mount(it)) for it in self.cameras or [RENDERED]]
        return self.observe(observation, info), info

    def step(self, action: Any) -> Any:
        observation, *outcome, info = self.env.step(action)
        return self.observe(observation, info), *outcome, info

    def observe(self, observation: Any, info: dict[str, Any]) -> Any:
        self.info, self.rendered = info, None
        feeds = self.feeds if self.cameras else []
        changes = {it.camera.key: it(it.camera.image_in(observation), info) for it in feeds}
        return replaced(observation, changes)

    def render(self) -> Any:
        if self.cameras or not self.feeds:
            return self.env.render()
        if self.rendered is None:
            self.rendered = self.feeds[0](self.env.render(), self.info)
        return self.rendered.copy()

    def release(self) -> None:
        """Free what is ours, and leave the environment open."""
        for segmenter in self.segmenters:
            segmenter.close()

    def close(self) -> None:
        self.release()
        super().close()


def perturb(
    env: gymnasium.Env[Any, Any],
    mode: str,
    *,
    backgrounds: str | Path | None = None,
    clips: str | None = None,
    image_layout: str = "auto",
    image_range: str = "auto",
) -> Perturbed:
    """`env` in a test mode, such as "light+sensor" or "video_hard+nudge"."""
    if not isinstance(env, gymnasium.Env):
        raise SeqaError(f"Cannot perturb a {type(env).__name__}. Wrap each single environment.")
    chosen = Mode.showing(mode, "a wrapped environment", clips, backgrounds)
    return Perturbed(env, chosen, find_cameras(env, None, image_layout, image_range))
