"""A silhouette as a short code."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa.networks.foreground import ramp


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

    def __init__(self, size: int, order: int, thick: bool, smooth: bool = True) -> None:
        super().__init__()
        self.thick, self.smooth, self.size = thick, smooth, self.count(order, thick)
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

    @staticmethod
    def count(order: int, thick: bool) -> int:
        return (1 + thick) * (2 + order**2)

    def forward(self, masks: Tensor) -> Tensor:
        """From (batch, masks, size, size) in [0, 1] to (batch, masks x self.size)."""
        # The ramp clears a masker's faint haze, which would outweigh a small object.
        mass = ramp(masks, 0.15, 0.95)
        if self.smooth:  # powers of less than the threshold would be subnormal, and slow
            mass = F.threshold(self.blur @ mass @ self.blur, 1e-3, 0)
        if self.thick:
            mass = torch.cat([mass, mass.square().square()], 1)
        mass = mass.clamp(min=1e-8)  # the ONNX exporter would drop so small an added term
        profiles = torch.stack([mass.sum(3), mass.sum(2)], 2)
        total = profiles[:, :, :1].sum(3, keepdim=True)
        centres = (profiles * self.axis).sum(3, keepdim=True) / total
        waves = (self.frequencies * ((self.axis - centres[..., None]) / 1.2 + 1)).cos()
        moments = waves[:, :, 0] @ mass @ waves[:, :, 1].mT * self.weights / total
        return torch.cat([3 * centres.flatten(2), moments.flatten(2)], 2).flatten(1)
