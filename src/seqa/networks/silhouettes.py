"""Silhouettes without learning: found by the colours that move, and described by their moments."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEVELS = 16  # of each channel, in the key's table of colours
FINE_LEVELS = 32
FITTED_FRAMES = 256


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


def colour_numbers(frames: Tensor, levels: int) -> Tensor:
    """Each pixel's place in a table of colours. Channels run from 0 to 255."""
    red, green, blue = (frames * (levels / 256)).int().unbind(1)
    return ((red * levels + green) * levels + blue).flatten()


def look_up(table: Tensor, frames: Tensor, levels: int) -> Tensor:
    return table.index_select(0, colour_numbers(frames, levels)).view_as(frames[:, :1])


class ColourKey(nn.Module):
    """From frames of bytes to how much of each pixel is foreground, by its colour alone."""

    table: Tensor
    typical: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("table", torch.zeros(LEVELS**3))
        self.register_buffer("typical", torch.zeros(FINE_LEVELS**3))

    def fit(self, frames: Tensor) -> None:
        """Foreground colours come and go, and are unlike the common colours that stay.

        Pooling by colour also catches a body that a tracking camera holds still.
        """
        frames = frames[:: -(-len(frames) // FITTED_FRAMES)].cpu()
        colours = colour_numbers(frames, LEVELS)
        others = frames.roll(max(1, len(frames) // 3), 0)
        changes = (torch.maximum(frames, others) - torch.minimum(frames, others)).amax(1) / 255
        # An unseen colour counts as one that moves.
        counts = colours.bincount(minlength=LEVELS**3) + 1
        change = (colours.bincount(changes.flatten(), LEVELS**3) + 0.5) / counts
        steady = counts * (change < 0.25)
        scenery = steady >= min(steady.max().item(), 0.015 * len(colours))
        palette = torch.cartesian_prod(*[torch.arange(LEVELS) / LEVELS] * 3)
        palette -= 0.6 * palette.mean(1, keepdim=True)  # shadows and tiles differ in brightness
        distance = torch.cdist(palette, palette[scenery]).amin(1)
        table = ramp(change, 0.06, 0.14) * ramp(distance, 0.11, 0.3)
        self.table.copy_(table)
        shares = colour_numbers(frames, FINE_LEVELS).bincount(table[colours], FINE_LEVELS**3)
        self.typical.copy_((1000 * shares / shares.sum().clamp(min=1)).log1p() / 4)

    def forward(self, frames: Tensor) -> Tensor:
        return look_up(self.table, frames, LEVELS)

    def likeness(self, images: Tensor) -> Tensor:
        """How common each pixel's exact colour is in the foreground, for images in [0, 1]."""
        return look_up(self.typical, 255 * images + 0.5, FINE_LEVELS)


class Moments(nn.Module):
    """A silhouette's centre of mass, then its lowest cosine moments about that centre.

    With `thick`, the same follow for the blurred silhouette's fourth power. That leaves only its
    thick parts, and so tells a torso from legs, a cart from its pole and a ball from its cup.
    Convolutions, principal components and moments about the frame's centre all learn more slowly.
    """

    axis: Tensor
    blur: Tensor
    frequencies: Tensor
    weights: Tensor

    def __init__(self, size: int, order: int, thick: bool) -> None:
        super().__init__()
        self.thick, self.size = thick, (1 + thick) * (2 + order**2)
        axis, waves = torch.linspace(-1, 1, size), torch.arange(order).float()
        blur = (-0.5 * ((axis[:, None] - axis) / 0.048).square()).exp()
        constants = {
            "axis": axis,
            "blur": F.threshold(blur, 1e-3, 0) / blur[size // 2].sum(),
            "frequencies": math.pi / 2 * waves[:, None],
            "weights": 2 * (1 + waves[:, None].hypot(waves)).rsqrt(),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, masks: Tensor) -> Tensor:
        """From (batch, 1, size, size) in [0, 1] to (batch, self.size)."""
        # The ramp clears a masker's faint haze, which would outweigh a small object.
        blurred = self.blur @ ramp(masks, 0.15, 0.95) @ self.blur
        blurred = F.threshold(blurred, 1e-3, 0)  # powers of less would be subnormal, and slow
        mass = torch.cat([blurred, blurred.square().square()], 1) if self.thick else blurred
        mass = mass.clamp(min=1e-8)  # the ONNX exporter would drop so small an added term
        profiles = torch.stack([mass.sum(3), mass.sum(2)], 2)
        total = profiles[:, :, :1].sum(3, keepdim=True)
        centres = (profiles * self.axis).sum(3, keepdim=True) / total
        waves = (self.frequencies * ((self.axis - centres[..., None]) / 1.2 + 1)).cos()
        moments = waves[:, :, 0] @ mass @ waves[:, :, 1].mT * self.weights / total
        return torch.cat([3 * centres.flatten(2), moments.flatten(2)], 2).flatten(1)
