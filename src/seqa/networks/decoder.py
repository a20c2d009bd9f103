"""Decoders that draw a mask from the critic's features and the action."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa.accelerate import full_precision
from seqa.networks.layers import UpsampledConv, initialise_conv, linear

NEWTON_STEPS = 5


class MaskDecoder(nn.Module):
    """Linear to a quarter-size map; convolution, upsampling, and again; an output convolution.

    `channels` are those of the map and of the three convolutions. With no `init`, the layers keep
    PyTorch's default initialisation. Returns logits.
    """

    def __init__(self, inputs: int, channels: Sequence[int], size: int, init: str | None) -> None:
        super().__init__()
        self.shape = (size // 4, size // 4, channels[0])
        self.linear = (linear if init else nn.Linear)(inputs, channels[0] * (size // 4) ** 2)
        convs = [
            nn.Conv2d(channels[0], channels[1], 3, padding=1),
            UpsampledConv(channels[1], channels[2]),
            UpsampledConv(channels[2], channels[3]),
        ]
        if init:
            for conv in convs:
                initialise_conv(conv, init)
        self.convs = nn.ModuleList(convs)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        flat: Tensor = self.linear(torch.cat([features, action], 1)).relu_()
        maps = flat.unflatten(1, self.shape).permute(0, 3, 1, 2)
        first, second, last = self.convs
        logits: Tensor = last(second(first(maps).relu_()).relu_())
        return logits.contiguous().to(features.dtype)


class PixelDecoder(nn.Module):
    """Marks each pixel by its colour and by how it stands out from its surround. Returns logits.

    It starts by marking any difference from the surround, of either sign. From a signed start it
    is as likely to settle on the body's outline, and a dropped pixel gets too little gradient to
    come back. It has no hidden units, which would saturate on strong colours.

    The features and the action add a coarse map of where to look. Alone, that is a blob where the
    body tends to be.
    """

    CELLS = 6  # along the coarse map's side
    SURROUND = 1 / 24  # a Gaussian's width, as a share of the image's side
    MAP_WEIGHT = 0.3

    blur: Tensor
    stretch: Tensor

    def __init__(self, inputs: int, frames: int, size: int) -> None:
        super().__init__()
        unsigned = 0.12 * F.normalize(torch.randn(1, 3))
        self.colours = nn.Parameter(torch.cat([torch.zeros(2, 3), unsigned]))
        self.places = nn.Parameter(torch.zeros(frames * self.CELLS**2, inputs))
        self.register_buffer("blur", smoothing(size, size, self.SURROUND), persistent=False)
        stretch = smoothing(size, self.CELLS, 0.5 / self.CELLS)
        self.register_buffer("stretch", stretch, persistent=False)

    def forward(self, features: Tensor, action: Tensor, images: Tensor) -> Tensor:
        batch, channels, *sides = images.shape
        with full_precision(features):  # a pixel and its surround nearly cancel
            frames = images.reshape(batch * channels // 3, 3, -1).to(features.dtype)
            tints = torch.bmm(self.colours.expand(len(frames), -1, -1), frames)
            own, *relative = tints.view(batch, -1, 3, *sides).unbind(2)
            signed, unsigned = (tint - self.blur @ tint @ self.blur.T for tint in relative)
            marks = own + signed + unsigned.abs()
            cells = F.linear(torch.cat([features, action], 1), self.MAP_WEIGHT * self.places)
            coarse = self.stretch @ cells.view(batch, -1, self.CELLS, self.CELLS) @ self.stretch.T
            return standardised(marks) + coarse


def smoothing(outputs: int, inputs: int, width: float) -> Tensor:
    """The matrix that resamples a line of unit length by a Gaussian of this width."""
    rows, columns = ((torch.arange(count) + 0.5) / count for count in (outputs, inputs))
    distances = (rows[:, None] - columns) / width
    # Cutting the tails off keeps out denormal numbers, which are slow.
    return (-0.5 * distances.square()).masked_fill(distances.abs() > 5, -math.inf).softmax(1)


def standardised(maps: Tensor) -> Tensor:
    return F.layer_norm(maps, maps.shape[2:], eps=1e-8)


def with_area(logits: Tensor, area: float) -> Tensor:
    """A sigmoid, after the shift of each map that gives it this mean.

    Newton's method finds the shift. Its gradient is that of the exact one, so keeping more of one
    pixel costs some of the others.
    """

    def mean(maps: Tensor) -> Tensor:
        return maps.mean((2, 3), keepdim=True)

    with torch.no_grad():
        shift = math.log(area / (1 - area)) - mean(logits)
        for _ in range(NEWTON_STEPS):
            mask = (logits + shift).sigmoid_()
            slopes = torch.addcmul(mask, mask, mask, value=-1)
            shift = shift - ((mean(mask) - area) / (mean(slopes) + 1e-3)).clamp(-3, 3)
        slopes += 1e-6
    level = mean(slopes * logits) / mean(slopes)
    return (logits + (shift + level.detach() - level)).sigmoid()
