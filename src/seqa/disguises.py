"""Other scenes, colours, light and sensors, for networks that learn to see through them.

Frames are (batch, 3, size, size) in [0, 1]. Each draws anew for each sample, with fixed shapes.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from seqa.accelerate import full_precision
from seqa.augment import halved, still_scenery


def uniform(frames: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return low + (high - low) * torch.rand(len(frames), channels, 1, 1, device=frames.device)


def camouflage(images: Tensor, bank: Tensor, colour: Tensor) -> Tensor:
    """Scenes in which a body of that colour is hard to find, as (batch, 3, size, size).

    A crop gets fine texture, patches of the body's hue and patches of grain. The batch's other
    crops supply the texture and the patches' shapes. Patches teach more than a tint of all of it.
    """
    scene = still_scenery(images, bank)[:, 0]
    texture, tint, grain = torch.rand(3, len(images), 1, 1, 1, device=images.device)
    detail = halved(scene.roll(1, 0))
    detail = texture.square() * (detail - detail.mean((2, 3), keepdim=True))
    scene = scene.add_(detail.repeat(1, 1, 2, 2)).clamp_(0, 1)
    hue = colour / (colour.mean() + 1e-6) * (1 + 0.1 * torch.randn_like(scene[..., :1, :1]))
    patches = (5 * scene[:, :1].roll(2, 0) - 1.25).clamp_(0, 1) * (2 * tint - 0.5).clamp(0, 1)
    scene = scene.lerp_(hue * scene.mean(1, keepdim=True), patches)
    patches = (2 * scene[:, 1:2].roll(3, 0) - 0.6).clamp_(0, 1) * grain
    return scene.mul_(1 + 1.6 * patches * (torch.rand_like(patches) - 0.5)).clamp_(0, 1)


def calm_scenery(frames: Tensor, bank: Tensor) -> Tensor:
    """Crops of the bank, some of them enlarged until they are as plain as a wall or a sky."""
    scenes = still_scenery(frames, bank)[:, 0]
    size = frames.shape[-1]
    plain = F.interpolate(scenes[..., : 1 + size // 5, : 1 + size // 5], size, mode="bilinear")
    return torch.where(uniform(frames, 0, 1) < 0.5, plain, scenes)


def restaged(frames: Tensor, mask: Tensor, bank: Tensor | None, recolour: float) -> Tensor:
    """Body and ground are recoloured apart, and a scene from the bank may cover the ground."""
    cover, change = torch.rand(2, len(frames), 1, 1, 1, device=frames.device)
    # Six scenes in ten are opaque, some are absent, and the rest let the real one through.
    opacity = (4 * cover - 0.6).clamp(0, 1) * (bank is not None)
    # In clutter, colour is most of what tells the body apart, so it changes seldom and little.
    strength = recolour * (1 - 0.85 * opacity) * (change > 0.3 + 0.5 * opacity)
    spread = torch.rand(2, 2, len(frames), 3, 1, 1, device=frames.device) * 2 - 1
    gain, offset = strength * spread
    body, ground = (frames * (1 + gain)).add_(0.7 * offset).clamp_(0, 1)
    if bank is not None:
        colour = (frames * mask).mean((0, 2, 3), keepdim=True)
        ground = ground.lerp(camouflage(frames, bank, colour), opacity)
    return ground.lerp(body, mask)


def relit(frames: Tensor) -> Tensor:
    """Another exposure, white balance and gamma, and a shadow that deepens across the frame."""
    gain = uniform(frames, 0.55, 1.45) * uniform(frames, 0.83, 1.17, 3)
    axis = torch.linspace(-1, 1, frames.shape[-1], device=frames.device)
    slope = uniform(frames, -0.2, 0.2) * axis + uniform(frames, -0.2, 0.2) * axis[:, None]
    shade = (uniform(frames, 0.8, 1.05) + slope).clamp(max=1)
    return (frames * gain).clamp_(1e-4, 1).log_().mul_(
        uniform(frames, -0.3, 0.3).exp()
    ).exp_() * shade


def blurred(frames: Tensor) -> Tensor:
    size = frames.shape[-1]
    axis = torch.arange(size, device=frames.device) * (84 / size)
    distance = (axis[:, None] - axis) / uniform(frames, 0.1, 1.1)
    weights = F.threshold((-0.5 * distance.square()).clamp(min=-20).softmax(-1), 1e-4, 0)
    return weights @ frames @ weights.mT


def compressed(frames: Tensor) -> Tensor:
    """Much as JPEG does: colour at half the resolution, and rounded cosines in blocks of 8."""
    size = frames.shape[-1]
    luma = 0.3 * frames[:, :1] + 0.59 * frames[:, 1:2] + 0.11 * frames[:, 2:]
    coarseness = uniform(frames, 0.1, 1)
    colour = rounded_cosines(halved(frames - luma), 2 * coarseness)
    return rounded_cosines(luma, coarseness) + F.interpolate(colour, size, mode="bilinear")


def rounded_cosines(planes: Tensor, coarseness: Tensor) -> Tensor:
    size = planes.shape[-1]
    planes = F.pad(planes, (0, -size % 8) * 2, mode="replicate")
    index = torch.arange(planes.shape[-1], device=planes.device)
    place, block = index % 8, index // 8
    waves = (math.pi / 8 * place[:, None] * (place + 0.5)).cos() * (block[:, None] == block)
    basis = F.normalize(waves)
    step = coarseness * (10 + 8 * (place[:, None] + place)) / 255
    spectrum = (basis @ planes @ basis.T / step).round() * step
    return (basis.T @ spectrum @ basis)[..., :size, :size]


def sensed(frames: Tensor) -> Tensor:
    with full_precision(frames):
        grain = torch.randn_like(frames).mul_(uniform(frames, 0, 0.035))
        # Not every camera blurs or compresses.
        frames = blurred(frames).add_(grain)
        return frames.lerp(compressed(frames), (uniform(frames, 0, 1) < 0.7).float()).clamp_(0, 1)


def faulty(frames: Tensor, share: float) -> Tensor:
    """That share of the batch gets other light, and as many, mostly the same, a poor sensor."""
    count = round(share * len(frames))
    if not count:
        return frames
    frames = torch.cat([relit(frames[:count]), frames[count:]]).roll(-(count // 4), 0)
    return torch.cat([sensed(frames[:count]), frames[count:]]).roll(count // 4, 0)
