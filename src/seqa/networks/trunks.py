"""Convolutional trunks: from stacked frames to feature maps."""

import torch
from torch import Tensor, nn

from seqa.config import Settings
from seqa.networks.layers import ConvStack


def input_mixing(s: Settings, frames: int, cameras: int) -> Tensor | None:
    """The matrix from a pixel's channels to what the first layer sees of them, if they differ.

    Brightness varies far more than colour does, or than one frame does from the next. Those two
    tell a body from its scenery and give its speed, so they are learnt sooner when amplified.
    """
    if not (s.input_gain or s.input_motion or s.input_colour != 1):
        return None
    times = torch.eye(frames)
    if s.input_motion:
        times = torch.cat([times[-1:], s.input_motion * times.diff(dim=0)])
    colours = s.input_colour * torch.eye(3) + (1 - s.input_colour) / 3
    return (s.input_gain or 1) * torch.kron(times, torch.block_diag(*[colours] * cameras))


def first_layers(channels: list[int], s: Settings, frames: int, cameras: int) -> ConvStack:
    mixing = input_mixing(s, frames, cameras)
    channels = [3 * frames * cameras, *channels]
    return ConvStack(channels, s.strides, s.conv_init, side=s.patch_size, mixing=mixing)


def plain_trunk(s: Settings) -> ConvStack:
    layers = first_layers([s.conv_channels] * s.conv_layers, s, s.frame_stack, s.cameras)
    if s.last_relu:
        layers.append(nn.ReLU(inplace=True))
    return layers


class PerFrameTrunk(nn.Module):
    """The first layers, half as wide, see each frame alone; the rest see them side by side."""

    def __init__(self, settings: Settings, layers: int) -> None:
        super().__init__()
        width, strides, init = settings.conv_channels, settings.strides, settings.conv_init
        self.frames = settings.planes
        self.single = first_layers([width // 2] * layers, settings, frames=1, cameras=1)
        self.relu = nn.ReLU(inplace=True)
        channels = [self.frames * (width // 2)] + [width] * (settings.conv_layers - layers)
        self.joint = ConvStack(channels, strides[layers:], init)
        if settings.last_relu:
            self.joint.append(nn.ReLU(inplace=True))

    def forward(self, images: Tensor) -> Tensor:
        maps = self.relu(self.single(images.reshape(-1, 3, *images.shape[2:])))
        maps = maps.unflatten(0, (-1, self.frames)).permute(0, 3, 4, 1, 2).flatten(3)
        return self.joint(maps.permute(0, 3, 1, 2))
