"""Chroma keying, and the endless streams of frames that it puts behind the scene."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from seqa import media
from seqa.media import Pixels

GREEN = (0.2, 0.8, 0.2)


def key(frame: Pixels, background: Pixels) -> Pixels:
    """Replace pixels with hue in [100, 185] degrees, saturation >= 80/255 and value >= 70/255."""
    red, green, blue = frame.transpose(2, 0, 1).astype(np.int32, order="C")
    value = np.maximum(green, blue)
    spread = value - np.minimum(np.minimum(red, green), blue)
    # The hue's two limits, cleared of division: in the green third, and in the blue one.
    in_hue = np.where(green >= blue, 3 * (red - blue) <= spread, 12 * (green - red) >= 11 * spread)
    keyed = in_hue & (value >= red) & (255 * spread >= 80 * value) & (value >= 70)
    return np.where(keyed[..., None], background, frame)


@functools.lru_cache(16)
def bilinear_taps(source: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    position = ((np.arange(size) + 0.5) * source / size - 0.5).clip(0)
    lower = position.astype(int)
    return np.stack([lower, (lower + 1).clip(max=source - 1)]), (position - lower).astype(
        np.float32
    )


def resize(frame: Pixels, height: int, width: int) -> Pixels:
    """The benchmark's resizing: bilinear, no antialiasing, truncated to bytes."""
    rows, down = bilinear_taps(frame.shape[0], height)
    columns, across = bilinear_taps(frame.shape[1], width)
    channels = (3 * columns[..., None] + np.arange(3)).ravel()
    taps = frame[rows.ravel()].reshape(2 * height, -1).take(channels, 1).astype(np.float32)
    upper, lower = taps.reshape(2, height, 2, 3 * width)
    left, right = (upper + (lower - upper) * down[:, None, None]).transpose(1, 0, 2)
    resized: Pixels = (left + (right - left) * across.repeat(3)).astype(np.uint8)
    return resized.reshape(height, width, 3)


def play(path: Path, height: int, width: int) -> Iterator[Pixels]:
    """A picture, or a looping video. One frame is in memory at a time."""
    if path.suffix.lower() in media.PICTURE_SUFFIXES:
        picture = media.read_picture(path, 4 * max(height, width))
        yield from itertools.repeat(resize(np.asarray(picture), height, width))
    while True:
        for frame in media.read_video(path):
            yield resize(frame, height, width)


def custom_files(folder: Path) -> list[Path]:
    """The folder's videos and pictures in natural order, so that clip2 precedes clip10."""

    def natural(path: Path) -> list[str]:
        return [
            part.zfill(20) if part.isdigit() else part
            for part in re.split(r"(\d+)", str(path).lower())
        ]

    listing = media.walk(folder, media.VIDEO_SUFFIXES + media.PICTURE_SUFFIXES)
    return sorted((Path(parent, name) for parent, names in listing for name in names), key=natural)


def synthetic(rng: np.random.Generator, height: int, width: int) -> Iterator[Pixels]:
    """A drifting, zooming mosaic of warped Voronoi cells, some of them striped.

    It shares nothing with the generator of training overlays, so it stays a fair test.
    """
    side, cells = 192, int(rng.integers(15, 90))
    points = np.mgrid[:side, :side].reshape(2, -1).T.astype(np.float32) / side
    points = points + rng.uniform(0, 0.04) * np.sin(points @ rng.normal(0, 14, (2, 2)))
    sites = rng.random((cells, 2))
    cell = (np.square(sites).sum(1) - 2 * points @ sites.T).argmin(1)
    tones = rng.uniform(0.1, 0.9, (cells, 1)) * rng.uniform(0.6, 1.2, 3)
    colours = tones + rng.uniform(0.05, 0.3) * rng.uniform(-1, 1, (cells, 3))
    waves = np.sin((points * rng.normal(0, 60, (cells, 2))[cell]).sum(1, keepdims=True))
    shaded = colours[cell] + waves * rng.exponential(0.05, (cells, 1))[cell]
    mosaic = Image.fromarray((255 * shaded.clip(0, 1)).astype(np.uint8).reshape(side, side, 3))
    phase, speed = rng.uniform(0, 2 * np.pi, 3), rng.uniform(0.01, 0.06, 3)
    for step in itertools.count():
        zoom, x, y = (1 + np.sin(phase + speed * step)) / 2
        span = side * (0.45 + 0.25 * zoom)
        left, top = x * (side - span), y * (side - span)
        box = (left, top, min(side, left + span), min(side, top + span))
        yield np.asarray(mosaic.resize((width, height), Image.Resampling.BILINEAR, box))
