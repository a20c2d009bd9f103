"""A small U-shaped network that finds the foreground of one frame."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa import accelerate
from seqa.networks.foreground import Maps


class Segmenter(nn.Module):
    """Works at a half, a quarter and an eighth of the frame's size.

    It returns the silhouette's logits, pixel by pixel; and for each part, if it has any, half-size
    logits of where in the frame it is.
    """

    def __init__(self, width: int, size: int, parts: int = 0) -> None:
        super().__init__()
        self.fine = nn.Conv2d(4, width, 4, 2, 1)
        self.middle = nn.Conv2d(width, 2 * width, 3, 2, 1)
        self.coarse = nn.Sequential(
            nn.Conv2d(2 * width, 3 * width, 3, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(3 * width, 2 * width, 3, 1, 1),
        )
        self.overall = nn.Conv2d(2 * width, 2 * width, 1)
        self.wide = nn.Conv2d(2 * width, 2 * width, 3, 1, 2, dilation=2)
        side = -(-size // 8)
        self.place = nn.Parameter(torch.zeros(1, 2 * width, side, side))  # where bodies tend to be
        self.merge = nn.Conv2d(2 * width, 2 * width, 3, 1, 1)
        self.up = nn.ConvTranspose2d(2 * width, width, 2, 2)
        self.out = nn.Conv2d(width, 4, 3, 1, 1)
        assert self.out.bias is not None
        nn.init.constant_(self.out.bias, -4)  # most pixels are background
        self.parts = nn.Conv2d(width, parts, 3, 1, 1) if parts else None

    def forward(self, frames: Tensor, hint: Tensor) -> Maps:
        """`hint` is one more channel: a guess at the foreground, 0 where there is none.

        Without it, wood of the body's colour triples the error. More width gains nothing.
        """
        fine = self.fine(accelerate.conv_input(torch.cat([4 * frames - 2, 2 * hint], 1))).relu_()
        middle = self.middle(fine).relu_()
        coarse = self.coarse(middle)
        # Knowing the best match in the whole frame lets it reject a lesser one.
        overall = self.overall(F.max_pool2d(coarse, coarse.shape[-1]).relu())
        context = coarse + self.wide((coarse + overall).relu_()) + self.place.to(coarse.dtype)
        side = middle.shape[-1]
        context = F.interpolate(context, scale_factor=2)[..., :side, :side]
        middle = self.merge((middle + context).relu_()).relu_()
        fine = (fine + self.up(middle)).relu_()
        parts = 2 * self.parts(fine).float() if self.parts else None
        return Maps(F.pixel_shuffle(self.out(fine), 2).float(), parts)
