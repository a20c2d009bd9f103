"""The faults of a real camera: a knocked mount, other light, and a cheap sensor."""

import io
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from PIL import Image

from seqa.media import Pixels

REFERENCE_SIDE = 84  # lengths in pixels are for a frame with this shorter side


class Faults:
    """One camera's in one episode. A fault draws the same values whichever others it joins."""

    def __init__(self, names: Collection[str], seed: Sequence[int]) -> None:
        self.names = names
        mount, light, self.noise = np.random.default_rng([*seed, 1]).spawn(3)
        self.roll = math.radians(mount.uniform(-8, 8))
        self.shift, self.zoom = mount.uniform(-0.06, 0.06, 2), mount.uniform(0.9, 1.1)
        self.gains = light.uniform(0.6, 1.4) * light.uniform(0.85, 1.15, 3)
        self.gamma = math.exp(light.uniform(math.log(0.75), math.log(1.33)))
        self.darkest, self.shadow_angle = light.uniform(0.6, 1), light.uniform(0, 2 * math.pi)
        self.blur, self.grain = self.noise.uniform(0, 1), self.noise.uniform(0, 8)
        self.quality = int(self.noise.integers(60, 96))
        self.warp: Any = None
        self.blurs: list[np.ndarray] = []
        self.shadow: np.ndarray | None = None

    def __call__(self, frame: Pixels) -> Pixels:
        """A frame is (height, width, 1 or 3), and keeps its size through the episode."""
        if "nudge" in self.names:
            frame = to_bytes(self.nudged(frame))
        if "light" in self.names:
            frame = self.lit(frame)
        return self.sensed(frame) if "sensor" in self.names else frame

    def nudged(self, frame: np.ndarray) -> np.ndarray:
        if self.warp is None:
            self.warp = self.make_warp(*frame.shape[:2])
        pixels = frame.reshape(-1, frame.shape[2]).astype(np.float32)
        return np.asarray(self.warp @ pixels).reshape(frame.shape)

    def make_warp(self, height: int, width: int) -> Any:
        """Bilinear sampling as a matrix, with four weights a pixel."""
        from scipy import sparse

        sides = np.array([[height], [width]])
        centre = (sides - 1) / 2
        places = np.mgrid[:height, :width].reshape(2, -1) - centre - self.shift[:, None] * sides
        cos, sin = math.cos(self.roll), math.sin(self.roll)
        source = (np.array([[cos, -sin], [sin, cos]]) @ places / self.zoom + centre).clip(
            0, sides - 1
        )
        lower = source.astype(int)
        rows, columns = np.stack([lower, np.minimum(lower + 1, sides - 1)], 2)
        down, across = np.stack([1 - source + lower, source - lower], 2).astype(np.float32)
        weights = (down[:, :, None] * across[:, None]).ravel()
        taps = (rows[:, :, None] * width + columns[:, None]).ravel()
        count = height * width
        return sparse.csr_array((weights, taps, 4 * np.arange(count + 1)), (count, count))

    def lit(self, frame: Pixels) -> Pixels:
        if self.shadow is None:
            down, across = np.mgrid[: frame.shape[0], : frame.shape[1]]
            along = down * math.sin(self.shadow_angle) + across * math.cos(self.shadow_angle)
            fade = (1 + np.cos(math.pi * (along - along.min()) / np.ptp(along))) / 2
            self.shadow = (1 - (1 - self.darkest) * fade)[..., None].astype(np.float32)
        channels = frame.shape[2]
        levels = (self.gains[:channels, None] * np.arange(256) / 255).clip(0, 1) ** self.gamma
        curve = (255 * levels).astype(np.float32).ravel()
        return to_bytes(curve.take(frame + 256 * np.arange(channels)) * self.shadow)

    def blurred(self, frame: Pixels) -> np.ndarray:
        """As two matrix products, which are several times as fast as the filter that they hold."""
        from scipy.ndimage import gaussian_filter1d

        sigma = 1e-6 + self.blur * min(frame.shape[:2]) / REFERENCE_SIDE
        self.blurs = self.blurs or [
            gaussian_filter1d(np.eye(side, dtype=np.float32), sigma, 0, mode="nearest")
            for side in frame.shape[:2]
        ]
        planes = frame.transpose(2, 0, 1).astype(np.float32, order="C")
        return (self.blurs[0] @ planes @ self.blurs[1].T).transpose(1, 2, 0)

    def sensed(self, frame: Pixels) -> Pixels:
        noise = self.grain * self.noise.standard_normal(frame.shape, np.float32)
        noisy = to_bytes(noise + self.blurred(frame))
        jpeg = io.BytesIO()
        Image.fromarray(noisy.squeeze()).save(jpeg, "JPEG", quality=self.quality)
        return np.asarray(Image.open(jpeg, formats=["JPEG"])).reshape(frame.shape)


def to_bytes(values: np.ndarray) -> Pixels:
    return (values + 0.5).clip(0, 255).astype(np.uint8)
