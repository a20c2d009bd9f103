"""Decoders that draw a mask from the critic's features and the action."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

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
    """Marks each pixel of each frame by its colour, as the features and the action direct.

    It treats all places alike. Given a place, it settles for a blob where the body tends to be;
    given a stride, for a chequer that keeps a little of everything. Returns logits.
    """

    WIDTH = 8

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.colour = nn.Linear(3, self.WIDTH)
        self.context = nn.Linear(inputs, self.WIDTH, bias=False)
        self.out = nn.Linear(self.WIDTH, 1, bias=False)

    def forward(self, features: Tensor, action: Tensor, images: Tensor) -> Tensor:
        batch, channels, *sides = images.shape
        frames = images.reshape(batch * channels // 3, 3, -1)
        # The layer sees 4 x frames - 2. Folding that into its weights spares two passes.
        bias = self.colour.bias - 2 * self.colour.weight.sum(1)
        bias = bias + 0.3 * self.context(torch.cat([features, action], 1))
        bias = bias.repeat_interleave(channels // 3, 0)[..., None]
        hidden = torch.baddbmm(bias, (4 * self.colour.weight).expand(len(frames), -1, -1), frames)
        logits = torch.bmm(self.out.weight.expand(len(frames), -1, -1), hidden.relu_())
        return logits.view(batch, -1, *sides).to(features.dtype)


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
