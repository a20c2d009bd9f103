"""Layers with the initialisation that all the methods share."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa import accelerate


def linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def initialise_conv(layer: nn.Conv2d, scheme: str) -> None:
    """`delta` fills the centre tap alone, which lets a signal cross a deep stack unchanged."""
    weight = torch.zeros(layer.weight.shape)
    centre = weight.shape[-1] // 2
    taps = weight[:, :, centre, centre] if scheme == "delta" else weight
    taps.copy_(nn.init.orthogonal_(torch.empty(taps.shape), gain=2**0.5))
    layer.load_state_dict({"weight": weight, "bias": torch.zeros(len(weight))}, strict=False)


class CentredConv(nn.Conv2d):
    """An unpadded convolution of mixing x (input - centre), which costs no pass over the input."""

    centre: Tensor
    mixing: Tensor

    def __init__(self, mixing: Tensor, outputs: int, side: int, stride: int) -> None:
        super().__init__(len(mixing), outputs, side, stride)
        self.register_buffer("mixing", mixing, persistent=False)
        self.register_buffer("centre", torch.full((len(mixing),), 0.5))

    def centre_on(self, frames: Tensor) -> None:
        """On the mean colour of these bytes, which are (count, 3 x cameras, size, size).

        Far from it, a small body is a tiny ripple on a constant, and the critic learns to be blind.
        """
        colours = (
            torch.stack([part.float().mean((0, 2, 3)) for part in frames.split(50)]).mean(0) / 255
        )
        if self.in_channels == 3:  # it sees each camera's frames in turn
            colours = colours.view(-1, 3).mean(0)
        self.centre.copy_(colours.repeat(self.in_channels // len(colours)))

    def forward(self, input: Tensor) -> Tensor:
        assert self.bias is not None
        with accelerate.full_precision(input):
            weight = (self.weight.movedim(1, -1) @ self.mixing).movedim(-1, 1)
        offset = (weight * self.centre[:, None, None]).sum((1, 2, 3))
        return F.conv2d(input, weight, self.bias - offset, self.stride)


class ConvStack(nn.Sequential):
    """3x3 convolutions with a ReLU between each pair. `side` and `mixing` change the first."""

    def __init__(
        self,
        channels: Sequence[int],
        strides: Sequence[int],
        init: str,
        padding: int = 0,
        side: int = 0,
        mixing: Tensor | None = None,
    ) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs, stride in zip(channels, channels[1:], strides, strict=False):
            shape = outputs, 3 if layers else side or 3, stride
            if mixing is None or layers:
                conv = nn.Conv2d(inputs, *shape, padding)
            else:
                conv = CentredConv(mixing, *shape)
            initialise_conv(conv, init)
            layers += [conv, nn.ReLU(inplace=True)]
        super().__init__(*layers[:-1])

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(accelerate.conv_input(input))


class UpsampledConv(nn.Conv2d):
    """Nearest upsampling by 2, then a padded 3x3 convolution, with 4/9 of the arithmetic.

    Each output pixel sees only 2x2 distinct inputs, so the pair equals a transposed convolution
    whose 4x4 kernel holds sums of neighbouring taps.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        taps = F.pad(self.weight, (1, 1, 1, 1))
        taps = taps[..., 1:, :] + taps[..., :-1, :]
        kernel = (taps[..., 1:] + taps[..., :-1]).flip(2, 3).transpose(0, 1)
        return F.conv_transpose2d(input, kernel, self.bias, stride=2, padding=1)


def flatten_maps(maps: Tensor) -> Tensor:
    """In channels-last order, which costs no copy."""
    return maps.movedim(1, -1).flatten(1)
