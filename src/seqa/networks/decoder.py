"""The decoder that draws a mask from the critic's features and the action."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from seqa.networks.layers import UpsampledConv, initialise_conv, linear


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
