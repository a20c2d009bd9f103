"""Image augmentations. Each draws once a sample, has fixed shapes and never touches the host.

Images are (batch, 3 x frames, size, size). Geometric ones take any type; the rest take floats
in [0, 1]. `bank` is the bytes of an `OverlayBank`.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from seqa.config import Augmentation


def to_unit(pixels: Tensor) -> Tensor:
    return pixels.float().div_(255)


def by_frame(images: Tensor) -> Tensor:
    return images.unflatten(1, (-1, 3))


def halved(images: Tensor) -> Tensor:
    """As `avg_pool2d` by 2, which takes several times as long on a CPU."""
    rows = images[..., ::2, :] + images[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) * 0.25


def window(images: Tensor, corners: Tensor, size: int) -> Tensor:
    """The square at each (top, left) corner. Beyond the image, its edge is repeated."""
    side = images.shape[-1]
    lines = (corners[:, :, None] + torch.arange(size, device=images.device)).clamp(0, side - 1)
    index = (lines[:, 0, :, None] * side + lines[:, 1, None, :]).flatten(1)
    index = index[:, None].expand(-1, images.shape[1], -1)
    return images.flatten(2).gather(2, index).unflatten(2, (size, size))


def random_pairs(images: Tensor, low: int, high: int) -> Tensor:
    return torch.randint(low, high + 1, (len(images), 2), device=images.device)


def shift(images: Tensor, pad: int) -> Tensor:
    return window(images, random_pairs(images, -pad, pad), images.shape[-1])


def crop(images: Tensor, size: int) -> Tensor:
    return window(images, random_pairs(images, 0, images.shape[-1] - size), size)


def centre_crop(images: Tensor, size: int) -> Tensor:
    if images.shape[-1] == size:
        return images
    margin = (images.shape[-1] - size) // 2
    return images[..., margin : margin + size, margin : margin + size]


def pick(images: Tensor, bank: Tensor) -> Tensor:
    return bank.index_select(0, torch.randint(len(bank), (len(images),), device=bank.device))


def still_scenery(images: Tensor, bank: Tensor) -> Tensor:
    """A random crop of a bank image for each sample, as (batch, 1, 3, size, size)."""
    return to_unit(crop(pick(images, bank), images.shape[-1]))[:, None]


def moving_scenery(images: Tensor, bank: Tensor) -> Tensor:
    """A crop that drifts from the image's centre, as (batch, frames, 3, size, size)."""
    size = images.shape[-1]
    scenes = pick(images, bank)
    reach = max(1, round(size * 6 / 84))
    velocity = random_pairs(images, -reach, reach)
    centre = (bank.shape[-1] - size) // 2
    frames = [window(scenes, centre + i * velocity, size) for i in range(images.shape[1] // 3)]
    return to_unit(torch.stack(frames, 1))


def overlay(images: Tensor, scenery: Tensor) -> Tensor:
    return torch.lerp(by_frame(images), scenery, 0.5).flatten(1, 2)


def random_conv(images: Tensor) -> Tensor:
    batch = len(images)
    kernels = torch.randn(batch * 3, 3, 3, 3, device=images.device)
    # One group a sample, with its frames along the batch axis.
    frames = by_frame(images).transpose(0, 1).flatten(1, 2)
    mixed = F.conv2d(F.pad(frames, (1, 1, 1, 1), mode="replicate"), kernels, groups=batch)
    return mixed.float().sigmoid().unflatten(1, (batch, 3)).transpose(0, 1).flatten(1, 2)


def rotate(images: Tensor) -> Tensor:
    size = images.shape[-1]
    angle = (torch.rand(len(images), 1, 1, device=images.device) * 2 - 1) * math.pi
    x = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    y = x[:, None]
    grid = torch.stack([angle.cos() * x - angle.sin() * y, angle.sin() * x + angle.cos() * y], -1)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def big_shift(images: Tensor) -> Tensor:
    return shift(images, round(images.shape[-1] * 16 / 84))


def mixed(images: Tensor, bank: Tensor) -> Tensor:
    """Per sample, one of: conv, conv + overlay, overlay, rotate, rotate + big shift, big shift."""
    choice = torch.randint(6, (len(images), 1, 1, 1), device=images.device)
    stages: dict[int, Augmentation] = {0: "conv", 1: "overlay", 3: "rotate", 4: "big_shift"}
    for first, name in stages.items():
        chosen = (choice == first) | (choice == first + 1)
        images = torch.where(chosen, apply(name, images, bank), images)
    return images


def needs_bank(name: Augmentation) -> bool:
    return "overlay" in name or name == "mixed"


def apply(name: Augmentation, images: Tensor, bank: Tensor) -> Tensor:
    match name:
        case "none":
            return images
        case "overlay":
            return overlay(images, still_scenery(images, bank))
        case "moving_overlay":
            return overlay(images, moving_scenery(images, bank))
        case "conv":
            return random_conv(images)
        case "conv_overlay":
            return apply("overlay", random_conv(images), bank)
        case "rotate":
            return rotate(images)
        case "big_shift":
            return big_shift(images)
        case "rotate_shift":
            return big_shift(rotate(images))
        case "mixed":
            return mixed(images, bank)
