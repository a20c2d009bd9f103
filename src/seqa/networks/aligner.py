"""Finding how the camera has turned and zoomed since training, and undoing it.

A view is a 3x3 matrix. It takes a ray of the training camera, (x, y, FOCAL) with x and y from -1
to 1, to the same ray in the moved one.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa import accelerate
from seqa.augment import halved

FOCAL = 1 / math.tan(math.radians(45 / 2))  # MuJoCo's usual field of view, and near a webcam's
MOST_SHIFT = 0.55  # of half the frame
MOST_ZOOM = 0.12  # as a logarithm


def matrices(*rows: list[Tensor]) -> Tensor:
    return torch.stack([torch.stack(row, 1) for row in rows], 1)


def turning(shift: Tensor, roll: Tensor) -> Tensor:
    """Rolls by the angle of the pair `roll`, then pans until the centre shows at `shift`."""
    x, y, z = F.normalize(F.pad(shift, (0, 1), value=FOCAL)).unbind(1)
    cos, sin = F.normalize(roll).unbind(1)
    bend, zero = -x * y / (1 + z), 0 * z
    pan = matrices([1 - x * x / (1 + z), bend, x], [bend, 1 - y * y / (1 + z), y], [-x, -y, z])
    return pan @ matrices([cos, -sin, zero], [sin, cos, zero], [zero, zero, zero + 1])


def zooming(zoom: Tensor) -> Tensor:
    """What multiplies a view's rows."""
    return torch.stack([zoom, zoom, 0 * zoom], 1).exp()[..., None]


def project(views: Tensor, side: int) -> Tensor:
    """Where the centres of a square of pixels show, as (batch, side, side, 2)."""
    axis = (2 * torch.arange(side, device=views.device, dtype=views.dtype) + 1) / side - 1
    across, down, ahead = views[:, None, None].unbind(-1)
    rays = across * axis[:, None] + (down * axis[:, None, None] + ahead * FOCAL)
    return rays[..., :2] * (FOCAL / rays[..., 2:].clamp(min=0.1))


def resample(images: Tensor, views: Tensor, padding: str = "zeros") -> Tensor:
    """What the training camera would have seen, from the images of one with these views."""
    grid = project(views, images.shape[-1])
    return F.grid_sample(images, grid, padding_mode=padding, align_corners=False)


class Gauge(nn.Module):
    """From a half-size frame to the numbers of a view, and one logit."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.maps = nn.Sequential(
            nn.Conv2d(3, 12, 3, 2, 1), nn.ReLU(inplace=True),
            nn.Conv2d(12, 24, 3, 2, 1), nn.ReLU(inplace=True),
            nn.Conv2d(24, 32, 3, 2, 1), nn.ReLU(inplace=True),
        )  # fmt: skip
        self.hidden = nn.Sequential(
            nn.Flatten(), nn.Linear(32 * (-(-size // 8)) ** 2, 128), nn.LayerNorm(128), nn.ReLU()
        )
        self.out = nn.Linear(128, 6)
        self.out.weight.data *= 0.1

    def forward(self, frames: Tensor) -> Tensor:
        frames = frames - frames.mean((2, 3), keepdim=True)
        frames = frames * (frames.square().mean((1, 2, 3), keepdim=True) + 1e-3).rsqrt()
        hidden = self.hidden(self.maps(accelerate.conv_input(frames)))
        with accelerate.full_precision(frames):
            return self.out(hidden.float())


class Estimate(NamedTuple):
    rough: Tensor  # the first gauge's shift, roll and zoom
    view: Tensor
    moved: Tensor  # as a logit, like the next
    familiar: Tensor  # whether this is the training scene; a strange one says nothing of the view


class Aligner(nn.Module):
    """One gauge guesses the view. A second corrects it, from the frame with that guess undone."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.rough, self.fine = Gauge(size // 2), Gauge(size // 2)

    def estimate(self, small: Tensor) -> Estimate:
        rough = self.rough(small)
        with accelerate.full_precision(small):
            guess = zooming(0.1 * rough[:, 4]) * turning(0.3 * rough[:, :2], rough[:, 2:4])
            upright = resample(small, guess.detach())
        fine = self.fine(upright)
        with accelerate.full_precision(small):
            shift, roll, zoom = (0.1 * fine[:, :4]).split([2, 1, 1], 1)
            change = zooming(zoom[:, 0]) * turning(shift, F.pad(roll, (1, 0), value=1))
            return Estimate(rough[:, :5], guess.detach() @ change, rough[:, 5], fine[:, 5])

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each frame's camera has surely moved, as (batch, 1, 1, 1), and its view if so."""
        found = self.estimate(halved(frames))
        return ((found.moved > 1) & (found.familiar > 2))[:, None, None, None], found.view

    def loss(self, small: Tensor, strangers: int) -> Tensor:
        """Half-size frames get random views. The last `strangers` are not of the training scene."""
        draws = 2 * torch.rand(8, len(small), device=small.device) - 1
        # A camera may stay, roll alone or only pan, and small moves need the most practice.
        sizes = (draws[7] > -0.7) * (1.5 * draws[4:7] + 1.1).clamp(0, 1).square()
        shift = MOST_SHIFT * draws[:2].T * sizes[0, :, None]
        angle, zoom = math.pi * draws[2] * sizes[1], MOST_ZOOM * draws[3] * sizes[2]
        roll = torch.stack([angle.cos(), angle.sin()], 1)
        with accelerate.full_precision(small):
            turn = turning(shift, roll)
            # Mirrored edges pass for more of the scene; blank ones would give the view away.
            seen = resample(small, (zooming(-zoom) * turn).mT, "reflection")
        found, own = self.estimate(seen), len(small) - strangers
        truth = torch.cat([shift / 0.3, roll, zoom[:, None] / 0.1], 1)
        points, wanted = (project(it[:own], 2) for it in (found.view, zooming(zoom) * turn))
        familiar = (torch.arange(len(small), device=small.device) < own).float()
        moved = (sizes.amax(0) > 0) * familiar
        return (
            F.smooth_l1_loss(found.rough[:own], truth[:own], beta=0.05)
            + F.smooth_l1_loss(points, wanted, beta=0.01)
            + 0.3 * F.binary_cross_entropy_with_logits(found.moved, moved)
            + 0.1 * F.binary_cross_entropy_with_logits(found.familiar, familiar)
        )
