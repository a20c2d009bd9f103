"""The images that training blends over observations: generated ones, or the user's photographs."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter

from seqa import media
from seqa.errors import SeqaError

ImageSource = Callable[[np.random.Generator, int], Image.Image]


def smooth_noise(rng: np.random.Generator, size: int, cells: tuple[int, int]) -> np.ndarray:
    coarse = Image.fromarray(rng.standard_normal(cells, dtype=np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BILINEAR))[..., None]


def generate(rng: np.random.Generator, size: int) -> Image.Image:
    """A dead-leaves image: occluding shapes with power-law sizes, then shading and texture.

    Such images have the scale invariance and the sharp edges of photographs.
    """
    count = int(2 ** rng.uniform(4, 7.5))
    # In photographs colour varies most in brightness, then from warm to cool, least toward green.
    axes = np.array([[1, 0.1, -1], [-0.3, 0.45, -0.3]]) * rng.uniform(5, 45)
    palette = (
        rng.uniform(15, 240, (6, 1)) + (rng.normal(size=(6, 2)) + rng.normal(0, 0.7, 2)) @ axes
    )
    colours = palette[rng.integers(6, size=count)] + rng.normal(0, 18, (count, 1))
    colours = (colours + rng.normal(0, 5, (count, 3))).clip(0, 255).astype(int).tolist()
    radii = 0.6 * size * np.arange(1, count + 1) ** -rng.uniform(0.55, 0.85)
    halves = radii[:, None] * np.exp(rng.normal(0, 0.7, (count, 1)) * [1, -1])
    centres = rng.uniform(0, size, (count, 2))
    # Built scenes are full of near-upright edges; natural ones are not.
    angles = rng.normal(0, rng.choice([0.05, 0.4, 2.0]), count)
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * halves[:, None]
    turned = (corners[..., 0] + 1j * corners[..., 1]) * np.exp(1j * angles)[:, None]
    quads = np.stack([turned.real, turned.imag], -1) + centres[:, None]
    boxes = np.concatenate([centres - halves, centres + halves], 1).tolist()
    rounded = rng.random(count) < rng.random()

    canvas = Image.new("RGB", (size, size), tuple(colours[-1]))
    draw = ImageDraw.Draw(canvas)
    for colour, quad, box, is_round in zip(
        colours, quads.reshape(count, 8).tolist(), boxes, rounded, strict=True
    ):
        if is_round:
            draw.ellipse(box, fill=tuple(colour))
        else:
            draw.polygon(quad, fill=tuple(colour))
    image = np.asarray(canvas.filter(ImageFilter.BoxBlur(rng.uniform(0.1, 0.8))), np.float32)
    image = image * (1 + 0.2 * smooth_noise(rng, size, (3, 3)))
    rows, columns = rng.integers(4, size // 2 + 5, 2)
    grain = smooth_noise(rng, size, (rows, columns)) * smooth_noise(rng, size, (4, 4)).clip(0)
    return Image.fromarray((image + rng.uniform(0, 35) * grain).clip(0, 255).astype(np.uint8))


class PhotoFolder:
    """Random resized, flipped crops of a folder's photographs. Only those drawn are opened."""

    ATTEMPTS = 50

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Packed names keep Places365's 1.8 million in about 25 MB.
        self.listing = [
            (parent, np.array([os.fsencode(name) for name in names]))
            for parent, names in media.walk(folder, media.PICTURE_SUFFIXES)
        ]
        self.ends = np.cumsum([len(names) for _, names in self.listing])

    def __call__(self, rng: np.random.Generator, size: int) -> Image.Image:
        photo = self.draw(rng, size)
        area = photo.width * photo.height * rng.uniform(0.08, 1)
        aspect = (4 / 3) ** rng.uniform(-1, 1)
        width = min(photo.width, (area * aspect) ** 0.5)
        height = min(photo.height, (area / aspect) ** 0.5)
        left, top = rng.uniform(0, photo.width - width), rng.uniform(0, photo.height - height)
        box = (left, top, left + width, top + height)
        crop = photo.resize((size, size), Image.Resampling.BILINEAR, box)
        return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else crop

    def draw(self, rng: np.random.Generator, size: int) -> Image.Image:
        """One broken download among a million photographs should not end a run."""
        for _ in range(self.ATTEMPTS):
            index = rng.integers(self.ends[-1])
            group = int(np.searchsorted(self.ends, index, side="right"))
            parent, names = self.listing[group]
            path = Path(parent, os.fsdecode(names[index - self.ends[group]]))
            try:
                return media.read_picture(path, 2 * size)
            except SeqaError as error:
                failure = error
        raise SeqaError(f"Hardly any picture in {self.folder} is readable. {failure}")


class OverlayBank:
    """Images on the device, replaced a chunk at a time.

    Its content is a function of the seed and the step, so a checkpoint need not hold it.
    """

    CHUNKS = 32
    CHUNK = 32
    STEPS_A_CHUNK = 256

    def __init__(
        self, folder: str | None, image_size: int, seed: int, device: torch.device
    ) -> None:
        self.source: ImageSource = PhotoFolder(Path(folder)) if folder else generate
        self.size = round(image_size * 120 / 84)
        self.seed = seed
        shape = (self.CHUNKS * self.CHUNK, 3, self.size, self.size)
        self.images = torch.empty(shape, dtype=torch.uint8, device=device)
        self.loaded = 0
        self.loader = ThreadPoolExecutor(1)
        self.upcoming: dict[int, Future[torch.Tensor]] = {}

    def advance(self, step: int) -> None:
        wanted = self.CHUNKS + step // self.STEPS_A_CHUNK
        if wanted == self.loaded:
            return
        for chunk in range(max(self.loaded, wanted - self.CHUNKS), wanted):
            images = self.upcoming[chunk].result() if chunk in self.upcoming else self.make(chunk)
            self.images[chunk % self.CHUNKS * self.CHUNK :][: self.CHUNK] = images
        self.loaded = wanted
        self.upcoming = {wanted: self.loader.submit(self.make, wanted)}

    def make(self, chunk: int) -> torch.Tensor:
        rng = np.random.default_rng([self.seed, chunk])
        images = np.stack([np.asarray(self.source(rng, self.size)) for _ in range(self.CHUNK)])
        return torch.from_numpy(images).permute(0, 3, 1, 2)
