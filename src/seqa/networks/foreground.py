"""What matters in a training frame, found without learning or reward: the things that move."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa import accelerate
from seqa.augment import halved

LEVELS = 16  # of each channel, in the key's table of colours
FINE_LEVELS = 32
FITTED_FRAMES = 256
HUES = 24  # two more shades follow them: grey and white
FAINTEST = 16  # the least change of a channel, in 255, that is not noise


class Maps(NamedTuple):
    whole: Tensor  # (frames, 1, size, size)
    parts: Tensor | None  # (frames, parts, size / 2, size / 2)


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


def colour_numbers(frames: Tensor, levels: int) -> Tensor:
    """Each pixel's place in a table of colours. Channels run from 0 to 255."""
    red, green, blue = (frames * (levels / 256)).int().unbind(1)
    return ((red * levels + green) * levels + blue).flatten()


def look_up(table: Tensor, frames: Tensor, levels: int) -> Tensor:
    return table.index_select(0, colour_numbers(frames, levels)).view_as(frames[:, :1])


def palette(levels: int) -> Tensor:
    return torch.cartesian_prod(*[torch.arange(levels) / levels] * 3)


def some(frames: Tensor) -> Tensor:
    return frames[:: -(-len(frames) // FITTED_FRAMES)]


def difference(one: Tensor, other: Tensor) -> Tensor:
    return (one.float() - other.float()).abs().amax(1, keepdim=True)


class ColourKey(nn.Module):
    """From frames of bytes to how much of each pixel is foreground, by its colour alone."""

    table: Tensor
    typical: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("table", torch.zeros(LEVELS**3))
        self.register_buffer("typical", torch.zeros(FINE_LEVELS**3))

    def fit(self, frames: Tensor, faint: bool = False) -> None:
        """Foreground colours come and go, and are unlike the common colours that stay.

        Pooling by colour also catches a body that a tracking camera holds still. With `faint`, it
        is enough that they often change at all, as those of a dim or slow thing do.
        """
        frames = some(frames).cpu()
        colours = colour_numbers(frames, LEVELS)
        changes = difference(frames, frames.roll(max(1, len(frames) // 3), 0)).flatten()
        # An unseen colour counts as one that moves.
        counts = colours.bincount(minlength=LEVELS**3) + 1
        change = (colours.bincount(changes / 255, LEVELS**3) + 0.5) / counts
        steady = counts * (change < 0.25)
        scenery = steady >= min(steady.max().item(), 0.015 * len(colours))
        shades = palette(LEVELS)
        shades -= 0.6 * shades.mean(1, keepdim=True)  # shadows and tiles differ in brightness
        distance = torch.cdist(shades, shades[scenery]).amin(1)
        moving = ramp(change, 0.06, 0.14)
        if faint:
            often = colours.bincount((changes > FAINTEST).float(), LEVELS**3) / counts
            moving = moving.maximum(ramp(often, 0.11, 0.18))
        table = moving * ramp(distance, 0.11, 0.3)
        self.table.copy_(table)
        shares = colour_numbers(frames, FINE_LEVELS).bincount(table[colours], FINE_LEVELS**3)
        self.typical.copy_((1000 * shares / shares.sum().clamp(min=1)).log1p() / 4)

    def forward(self, frames: Tensor) -> Tensor:
        return look_up(self.table, frames, LEVELS)

    def likeness(self, images: Tensor) -> Tensor:
        """How common each pixel's exact colour is in the foreground, for images in [0, 1]."""
        return look_up(self.typical, 255 * images + 0.5, FINE_LEVELS)


class Backdrop(nn.Module):
    """Finds things of the scenery's own colours, by where a frame departs from the usual one."""

    usual: Tensor
    commonness: Tensor
    table: Tensor
    reach: Tensor
    used: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("usual", torch.zeros(1, 3, size, size, dtype=torch.uint8))
        self.register_buffer("commonness", torch.zeros(LEVELS**3))
        self.register_buffer("table", torch.zeros(LEVELS**3))
        self.register_buffer("reach", torch.zeros(1, 1, size, size))
        self.register_buffer("used", torch.zeros(()))

    def fit(self, frames: Tensor, key: ColourKey) -> None:
        """It serves only a still camera whose key misses most of what moves.

        Elsewhere it would add a moving floor, or the reflections that no new background has.
        """
        frames = some(frames)
        self.usual.copy_(frames.cpu().median(0).values)
        colours = colour_numbers(frames, LEVELS).cpu()
        counts = colours.bincount(minlength=LEVELS**3) + 1
        self.commonness.copy_(counts.log())
        arrived = self.arrivals(frames)
        shares = colours.bincount(arrived.flatten().cpu(), LEVELS**3) / counts
        self.table.copy_(ramp(shares, 0.12, 0.2))
        self.reach.copy_(F.max_pool2d((arrived.mean(0) > 0.02).float(), 5, 1, 2))
        still = (difference(frames, self.usual) > FAINTEST / 2).float().mean() < 0.15
        self.used.copy_(still & ((arrived * key(frames)).sum() < 0.35 * arrived.sum()))

    def arrivals(self, frames: Tensor) -> Tensor:
        departure = ramp(difference(frames, self.usual), FAINTEST / 2, 1.5 * FAINTEST)
        # What a resting thing uncovers as it leaves has a commoner colour than the thing itself.
        now, before = (look_up(self.commonness, it, LEVELS) for it in (frames, self.usual))
        seen, usual = frames.float(), self.usual.float()
        shadow = seen.sum(1, keepdim=True) < usual.sum(1, keepdim=True)
        lengths = seen.square().sum(1, keepdim=True) * usual.square().sum(1, keepdim=True)
        shadow &= (seen * usual).sum(1, keepdim=True).square() > 0.96 * lengths
        # On grey ground, a grey thing looks just like a shadow.
        shadow &= usual.amax(1, keepdim=True) > 1.3 * usual.amin(1, keepdim=True)
        return departure * ((now < before + 1) & ~shadow)

    def forward(self, frames: Tensor) -> Tensor:
        """Colours that often arrive fill in a thing that hardly moves."""
        if accelerate.can_branch(frames) and not self.used:
            return self.used
        filled = self.reach * look_up(self.table, frames, LEVELS)
        return self.used * self.arrivals(frames).maximum(filled)


class Familiarity(nn.Module):
    """Whether a frame is so like the training scene's that its foreground can be read off."""

    strange: Tensor
    areas: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("strange", torch.ones(LEVELS**3))
        self.register_buffer("areas", torch.zeros(2))

    def fit(self, frames: Tensor, masks: Tensor) -> None:
        self.strange.copy_(colour_numbers(frames, LEVELS).bincount(minlength=LEVELS**3) == 0)
        areas = masks.mean((1, 2, 3))
        self.areas.copy_(torch.stack([areas.min() / 2, 2 * areas.max()]))

    def forward(self, frames: Tensor, masks: Tensor) -> Tensor:
        """A thousandth of its pixels may have new colours, as new poses give them."""
        area, novelty = masks.mean((1, 2, 3)), look_up(self.strange, frames, LEVELS).mean((1, 2, 3))
        return (novelty < 1e-3) & (area >= self.areas[0]) & (area <= self.areas[1])


def shade_table() -> Tensor:
    """Each fine colour's hue, or grey or white if it has hardly any."""
    colours = palette(FINE_LEVELS)
    red, green, blue = colours.T
    angle = torch.atan2(3**0.5 * (green - blue), 2 * red - green - blue)
    hue = (angle / math.tau * HUES).round().long() % HUES
    brightest = colours.amax(1)
    pale = brightest - colours.amin(1) < 0.02 + 0.08 * brightest
    return torch.where(pale, HUES + (brightest > 0.6), hue)


class Parts(nn.Module):
    """Splits the foreground by hue, so that a small target is not lost beside a large arm."""

    table: Tensor
    usual: Tensor

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.register_buffer("table", torch.full((FINE_LEVELS**3,), -1))
        self.register_buffer("usual", torch.zeros(count, size // 2, size // 2))

    def fit(self, frames: Tensor, masks: Tensor) -> None:
        """A part is a peak among the foreground's shades. A lone one would repeat the whole."""
        shades, count = shade_table(), len(self.usual)
        seen = look_up(shades, frames.cpu(), FINE_LEVELS)
        sure = masks.cpu() > 0.9  # an edge has a blend of two colours, and is no thing of its own
        areas = seen[sure].bincount(minlength=HUES + 2) / len(frames)
        hues = areas[:HUES]
        peaks = torch.cat([(hues >= hues.roll(1)) & (hues > hues.roll(-1)), torch.ones(2) > 0])
        least = torch.tensor([0.7] * HUES + [0.04 * areas.sum()] * 2)
        # One that is often hidden, as a slack string is, would be noise to the masker.
        shown = torch.zeros(len(frames), HUES + 2).scatter_add_(
            1, seen.flatten(1), sure.flatten(1).float()
        )
        areas *= peaks & (areas > least) & ((shown > 0).float().mean(0) > 0.85)
        chosen = areas.argsort(descending=True, stable=True)[: min(count, int((areas > 0).sum()))]
        if len(chosen) < 2:
            return
        apart = (shades[:, None] - chosen).abs()
        of_hues = (shades[:, None] < HUES) & (chosen < HUES)
        apart = torch.where(of_hues, apart.minimum(HUES - apart), HUES * apart)
        nearest = apart.min(1)
        self.table.copy_(torch.where(nearest.values <= 2, nearest.indices, -1))
        self.usual.copy_(with_peak_of_1(self.split(frames, masks).mean(0)))

    @property
    def found(self) -> Tensor:
        return self.usual.amax((1, 2)) > 0

    def split(self, frames: Tensor, masks: Tensor) -> Tensor:
        numbers = torch.arange(len(self.usual), device=frames.device)[:, None, None]
        return halved(masks * (look_up(self.table, frames, FINE_LEVELS) == numbers))

    def forward(self, frames: Tensor, masks: Tensor) -> Tensor:
        """A half-size map of each part. A hidden part is taken to be where it usually is."""
        return with_peak_of_1(self.split(frames, masks) + 0.005 * self.usual)


def with_peak_of_1(maps: Tensor) -> Tensor:
    return maps / maps.amax((-2, -1), keepdim=True).clamp(min=1e-6)
