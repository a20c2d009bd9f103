"""A dm_control task, in one mode, as a Gymnasium environment."""

import functools
import logging
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from seqa.config import Keying, Rendering, Settings, coerce
from seqa.envs import backgrounds as scenery
from seqa.envs import cameras, data, tasks
from seqa.envs.distracting import Distraction
from seqa.envs.modes import Mode
from seqa.envs.scene import Scene
from seqa.errors import SeqaError
from seqa.media import Pixels

log = logging.getLogger("seqa")


def checked(name: str, value: Any) -> Any:
    return coerce(name, value, *Settings.schema()[name])


class ControlEnv(gymnasium.Env[Pixels, np.ndarray]):
    """Observations are the last frames as bytes, oldest first: (3 x frame_stack, size, size).

    An episode is a function of the seed and its number. `reset(seed=s)` starts at episode 1,
    `reset()` takes the next, and `reset(options={"episode": n})` takes the n-th.
    """

    metadata = {  # noqa: RUF012
        "render_modes": ["rgb_array"], "render_fps": 25, "numbered_episodes": True,
        "suite": "seqa/dm_control",
    }  # fmt: skip

    def __init__(
        self,
        task: str,
        mode: str | Mode = "train",
        *,
        seed: int | None = None,
        size: int = 84,
        frame_stack: int = 3,
        action_repeat: int | None = None,
        rendering: Rendering = "exact",
        clips: str | None = None,
        backgrounds: str | Path | None = None,
        keying: Keying = "hard",
        render_mode: str | None = None,
    ) -> None:
        self.task = tasks.canonical_task(task)
        if not tasks.is_suite_task(self.task):
            name = task[4:] if task.startswith("gym:") else f"seqa/{self.task}-v0"
            raise SeqaError(f"{task} is not in dm_control's suite. Use gymnasium.make({name!r}).")
        if isinstance(mode, str):
            mode = Mode.showing(mode, self.task, clips, backgrounds, keying)
        mode.verify(episodes=1)
        self.mode, self.size, self.render_mode = mode, checked("camera_size", size), render_mode
        self.action_repeat: int = checked(
            "action_repeat", action_repeat
        ) or tasks.default_action_repeat(self.task)
        self.rendering: Rendering = checked("rendering", rendering)
        self.frames: deque[Pixels] = deque(maxlen=checked("frame_stack", frame_stack))
        table = mode.part(tasks.COLOR_MODES)
        self.colours = data.colour_table(table) if table else []
        self.action_space = gymnasium.spaces.Box(-1, 1, (tasks.action_size(self.task),), np.float32)
        self.observation_space = gymnasium.spaces.Box(
            0, 255, (3 * frame_stack, size, size), np.uint8
        )
        self.seed = int(np.random.default_rng().integers(2**31)) if seed is None else seed
        self.episode = self.steps_taken = 0
        self.running = False
        self.background: Iterator[Pixels] | None = None
        self.rotation = np.eye(3)
        self.distraction: Distraction | None = None

    @functools.cached_property
    def scene(self) -> Scene:
        """Made at first use: a vector environment builds one of us before it forks."""
        scene = Scene(self.task, self.size, self.rendering)
        green = dict.fromkeys(("rgb1", "rgb2", "markrgb"), scenery.GREEN)
        if self.mode.keying:
            scene.paint_texture("skybox", **green)
        if self.mode.keying == "hard":
            scene.paint_texture("grid", **green)
        return scene

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Pixels, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.seed, self.episode = seed, 0
        episode = int((options or {}).get("episode", self.episode + 1))
        if episode < 1:
            raise SeqaError(f"Episodes are numbered from 1, not {episode}.")
        self.episode = episode
        self.seed %= 2**32
        self.scene.env.task.random.seed([self.seed, episode])
        self.scene.env.reset()
        self.dress()
        self.running = True
        self.frames.extend([self.draw()] * (self.frames.maxlen or 1))
        return np.concatenate(self.frames), {}

    def dress(self) -> None:
        """Choose this episode's colours, camera, background and faults."""
        scene, mode, seed, episode = self.scene, self.mode, self.seed, self.episode
        if self.colours:
            entry = self.colours[np.random.RandomState(seed).randint(100, size=episode)[-1]]
            if mode.keying != "hard":
                scene.paint_texture("grid", rgb1=entry["grid_rgb1"], rgb2=entry["grid_rgb2"])
            if not mode.keying:
                scene.paint_texture("skybox", rgb1=entry["skybox_rgb"])
            scene.paint_body(entry["self_rgb"])
        if turning := mode.part(tasks.CAMERA_MODES):
            rotations = cameras.rotations(turning, scene.domain, seed)
            self.rotation = rotations[(episode - 1) % len(rotations)]
        if mode.distraction:
            self.distraction = Distraction(scene, mode, np.random.default_rng([seed, episode]))
        self.background = mode.scenery(seed, episode, self.size, self.size)
        self.faults = mode.faults(seed, episode)

    def draw(self) -> Pixels:
        place, axes = self.distraction.show() if self.distraction else self.scene.stock_pose()
        frame = self.scene.render((place, axes @ self.rotation))
        if self.background is not None:
            frame = scenery.key(frame, next(self.background))
        return np.ascontiguousarray(self.faults(frame).transpose(2, 0, 1))

    def step(self, action: np.ndarray) -> tuple[Pixels, float, bool, bool, dict[str, Any]]:
        if not self.running:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset() first.")
        if np.shape(action) != self.action_space.shape or np.isnan(action).any():
            raise SeqaError(f"{self.task} takes an action from {self.action_space}, not {action}.")
        low, high = self.scene.controls.minimum, self.scene.controls.maximum
        control = low + (np.clip(action, -1, 1, dtype=np.float64) + 1) / 2 * (high - low)
        reward = 0.0
        self.steps_taken += 1
        for _ in range(self.action_repeat):
            if (outcome := self.scene.step(control)) is None:
                log.warning("The physics became unstable, so episode %d ends early.", self.episode)
                self.running = False
                return np.concatenate(self.frames), reward, False, True, {"unstable": True}
            reward += float(outcome.reward)
            if self.distraction:
                self.distraction.move()
            if outcome.last():
                break
        self.frames.append(self.draw())
        self.running = not outcome.last()
        terminated = bool(outcome.discount == 0)
        return (
            np.concatenate(self.frames),
            reward,
            terminated,
            outcome.last() and not terminated,
            {},
        )

    def render(self) -> Any:
        return self.frames[-1].transpose(1, 2, 0).copy() if self.render_mode else None

    def close(self) -> None:
        self.background, self.distraction, self.running = None, None, False
        if scene := vars(self).pop("scene", None):
            scene.close()
