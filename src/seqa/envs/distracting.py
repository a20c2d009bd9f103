"""The Distracting Control Suite (Stone et al. 2021): a wandering camera, colours and sky."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from seqa import media
from seqa.envs import footage
from seqa.envs.cameras import turn
from seqa.envs.modes import Mode
from seqa.envs.scene import Scene

SCALES = {"easy": 0.1, "medium": 0.2, "hard": 0.3}
FLOOR_OPACITY = {"walker": 1.0, "cheetah": 1.0, "reacher": 0.0}
TRACKING = 2  # MuJoCo's mjCAMLIGHT_TRACKCOM
SKY_SIDE = 800


def spherical(point: np.ndarray) -> np.ndarray:
    """Radius, azimuth, and the polar angle from +z."""
    x, y, z = point
    return np.array([math.hypot(x, y, z), math.atan2(y, x), math.atan2(math.hypot(x, y), z)])


def cartesian(coordinates: np.ndarray) -> np.ndarray:
    radius, azimuth, polar = coordinates
    flat = radius * math.sin(polar)
    return np.array([flat * math.cos(azimuth), flat * math.sin(azimuth), radius * math.cos(polar)])


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


class WanderingCamera:
    """With a `pace` of 0, it stays where the reset put it."""

    def __init__(self, scene: Scene, scale: float, pace: float, rng: np.random.Generator) -> None:
        self.data, self.index, self.rng = scene.physics.data, scene.camera_id, rng
        self.tracking = scene.physics.model.cam_mode[self.index] == TRACKING
        self.overhead = scene.domain == "reacher"
        self.first_aim = self.stock_aim()
        stock = spherical(self.data.cam_xpos[self.index] - self.centre())
        self.swing, self.pace, self.reach = scale * math.pi / 2, pace, stock[0] / 4
        self.low = stock - [0.5 * scale * stock[0], self.swing, self.swing]
        self.high = stock + [1.5 * scale * stock[0], self.swing, self.swing]  # noqa: RUF005
        if not self.overhead:
            self.low = np.maximum(self.low, [0, -math.pi, 0])
            self.high = np.minimum(self.high, [math.inf, 0, math.pi / 2])
        self.place = cartesian(rng.uniform(self.low, self.high))
        self.roll = rng.uniform(-self.swing, self.swing)
        self.velocity = unit(rng.normal(size=3)) * rng.uniform(0, 0.4 * pace)
        self.spin = rng.uniform(-1, 1) * pace * math.pi / 50
        self.move()

    def centre(self) -> np.ndarray:
        return self.data.subtree_com[1] if self.tracking else np.zeros(3)

    def stock_aim(self) -> np.ndarray:
        """The point on the stock camera's axis that is as far away as the body."""
        place, backward = self.data.cam_xpos[self.index], self.data.cam_xmat[self.index, 2::3]
        return place - backward * np.linalg.norm(place - self.data.subtree_com[1])

    def move(self) -> None:
        velocity = self.velocity + self.rng.normal(0, 0.1 * self.pace * self.reach, 3)
        if (speed := np.linalg.norm(velocity)) > (fastest := 0.4 * self.pace * self.reach):
            velocity *= fastest / speed
        place = cartesian(spherical(self.place + velocity).clip(self.low, self.high))
        self.place, self.velocity = place, place - self.place
        fastest = self.pace * math.pi / 50
        spin = np.clip(self.spin + self.rng.normal(0, fastest / 6), -fastest, fastest)
        roll = np.clip(self.roll + spin, -self.swing, self.swing)
        self.roll, self.spin = roll, roll - self.roll

    def pose(self) -> tuple[np.ndarray, np.ndarray]:
        """Its position, and its axes as columns: right, up and backward."""
        place = self.centre() + self.place
        backward = unit(place - (self.stock_aim() if self.tracking else self.first_aim))
        if self.overhead:  # the first column of the shortest rotation from +z
            x, y, z = backward
            right = np.array([1 - x * x / (1 + z), -x * y / (1 + z), -x])
        else:
            right = unit(np.cross([0, 0, 1], backward))
        level = np.stack([right, np.cross(backward, right), backward], 1)
        return place, level @ turn(2, math.degrees(self.roll))


class Distraction:
    """One episode's. It moves after each dm_control frame, and is shown before each render."""

    def __init__(self, scene: Scene, mode: Mode, rng: np.random.Generator) -> None:
        self.scene, self.rng = scene, rng
        scale = SCALES[mode.distraction.split("_")[1]]
        self.pace = 0.0 if mode.distraction.endswith("static") else scale
        self.camera = WanderingCamera(scene, scale, self.pace, rng)
        self.colours = scene.physics.model.mat_rgba[:, :3]
        self.limits = [(scene.stock_colours + change).clip(0, 1) for change in (-scale, scale)]
        self.colours[:] = rng.uniform(*self.limits)
        scene.physics.named.model.mat_rgba["grid", 3] = FLOOR_OPACITY.get(scene.domain, 0.3)
        self.frames = footage.frames(Path(mode.clips[rng.integers(len(mode.clips))]))
        # Forward and then back again, so that one draw gives a frame and a direction.
        self.period = max(1, 2 * len(self.frames) - 2)
        self.phase, self.shown = int(rng.integers(self.period)), -1

    def move(self) -> None:
        if self.pace:
            self.camera.move()
            walk = self.rng.normal(self.colours, 0.03 * self.pace)
            self.colours[:] = walk.clip(*self.limits)
            self.phase = (self.phase + 1) % self.period

    def show(self) -> tuple[np.ndarray, np.ndarray]:
        """Write the sky, and return the camera's pose."""
        if (index := min(self.phase, self.period - self.phase)) != self.shown:
            frame, self.shown = self.frames[index], index
            picture = media.read_picture(frame, SKY_SIDE) if isinstance(frame, Path) else frame
            sky = picture.resize((SKY_SIDE, SKY_SIDE), Image.Resampling.BILINEAR)
            self.scene.paint_sky(np.asarray(sky))
        return self.camera.pose()
