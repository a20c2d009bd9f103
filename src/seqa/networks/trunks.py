"""Convolutional trunks: from stacked frames to feature maps."""

from torch import Tensor, nn

from seqa.config import Settings
from seqa.networks.layers import ConvStack


def first_layers(channels: list[int], s: Settings) -> ConvStack:
    return ConvStack(channels, s.strides, s.conv_init, side=s.patch_size, gain=s.input_gain)


def plain_trunk(s: Settings) -> ConvStack:
    layers = first_layers([3 * s.planes] + [s.conv_channels] * s.conv_layers, s)
    if s.last_relu:
        layers.append(nn.ReLU(inplace=True))
    return layers


class PerFrameTrunk(nn.Module):
    """The first layers, half as wide, see each frame alone; the rest see them side by side."""

    def __init__(self, settings: Settings, layers: int) -> None:
        super().__init__()
        width, strides, init = settings.conv_channels, settings.strides, settings.conv_init
        self.frames = settings.planes
        self.single = first_layers([3] + [width // 2] * layers, settings)
        self.relu = nn.ReLU(inplace=True)
        channels = [self.frames * (width // 2)] + [width] * (settings.conv_layers - layers)
        self.joint = ConvStack(channels, strides[layers:], init)
        if settings.last_relu:
            self.joint.append(nn.ReLU(inplace=True))

    def forward(self, images: Tensor) -> Tensor:
        maps = self.relu(self.single(images.reshape(-1, 3, *images.shape[2:])))
        maps = maps.unflatten(0, (-1, self.frames)).permute(0, 3, 4, 1, 2).flatten(3)
        return self.joint(maps.permute(0, 3, 1, 2))
