"""A small U-shaped network that finds the foreground of one frame."""

import torch.nn.functional as F
from torch import Tensor, nn

from seqa import accelerate


class Segmenter(nn.Module):
    """Works at a half and a quarter of the frame's size, and returns full-size logits."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fine = nn.Conv2d(3, width, 4, 2, 1)
        self.down = nn.Conv2d(width, 2 * width, 3, 2, 1)
        self.coarse = nn.Conv2d(2 * width, 2 * width, 3, 1, 1)
        self.up = nn.ConvTranspose2d(2 * width, width, 2, 2)
        self.out = nn.Conv2d(width, 4, 3, 1, 1)
        assert self.out.bias is not None
        nn.init.constant_(self.out.bias, -2.5)  # most pixels are background

    def forward(self, frames: Tensor) -> Tensor:
        fine = self.fine(accelerate.conv_input(4 * frames - 2)).relu_()
        coarse = self.coarse(self.down(fine).relu_()).relu_()
        return F.pixel_shuffle(self.out((fine + self.up(coarse)).relu_()), 2)
