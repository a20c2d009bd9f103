"""seqa-plus, this project's own method: the foreground is found by motion, not learned.

Each observation gets a distracted twin, whose foreground is pasted onto a moving generated scene
and recoloured. Critic and actor learn on both, and the twin's feature maps must match the plain
ones. It sees pixels only. docs/results.md has the ablation.
"""

import torch
from torch import Tensor

from seqa import augment
from seqa.algorithms.sac import SAC, CriticPass
from seqa.config import Jitter, setting
from seqa.replay import Batch

LEVELS = 12  # of each channel, in the table of colours
BACKGROUND_CHANGE = 0.12


def foreground(images: Tensor) -> Tensor:
    """How surely each pixel belongs to something that moves, as (batch, frames, 1, size, size).

    A colour is foreground if, where one observation shows it, another tends to show something
    else. Pooling by colour also catches a body that a tracking camera holds still.
    """
    frames = augment.by_frame(images)
    red, green, blue = (frames * (LEVELS - 0.01)).int().unbind(2)
    colours = (red * LEVELS + green) * LEVELS + blue
    newest = frames[:32, -1]
    change = (newest - newest.roll(1, 0)).abs().amax(1).flatten()
    seen = colours[:32, -1].flatten()
    prior = torch.ones(LEVELS**3, device=images.device)  # a colour never seen is foreground
    counts = prior.index_add(0, seen, torch.ones_like(change))
    excess = ((0.5 * prior).index_add(0, seen, change) / counts - BACKGROUND_CHANGE).relu()
    # An edge pixel is part background and changes less, so it stays partly transparent.
    typical = (counts * excess.square()).sum() / (counts * excess).sum()
    table = (excess / typical).clamp(max=1)
    return table.index_select(0, colours.flatten()).view(colours.shape)[:, :, None]


class SEQAPlus(SAC):
    class Settings(SAC.Settings):
        jitter: Jitter | None = "shift"
        paste: bool = setting(True, "paste the foreground; off, overlay the whole image at half")
        recolour: float = setting(0.4, "largest relative change of a colour channel", 0, 1)
        agreement: float = setting(1.0, "weight of the match between the two views' maps", 0)

    settings: Settings

    def uses_overlays(self) -> bool:
        return True

    def critic_views(self, batch: Batch) -> list[Tensor]:
        return [batch.obs, self.distracted(batch.obs)]

    def actor_views(self, batch: Batch, critic_views: list[Tensor]) -> list[Tensor]:
        return critic_views

    def distracted(self, images: Tensor) -> Tensor:
        frames, count = augment.by_frame(images), len(images)
        scenery = augment.moving_scenery(images, self.bank)
        spread = torch.rand(2, count, 1, 3, 1, 1, device=images.device) * 2 - 1
        body_gain, ground_gain = 1 + self.settings.recolour * spread
        if not self.settings.paste:
            return augment.overlay((frames * body_gain).flatten(1, 2), scenery)
        # Half the scenes are opaque; the rest show the real background, some of them fully.
        opacity = (torch.rand(count, 1, 1, 1, 1, device=images.device) * 2.4 - 0.2).clamp(0, 1)
        ground = (frames * (ground_gain * (1 - opacity))).addcmul_(scenery, opacity)
        return ground.lerp_(frames * body_gain, foreground(images)).clamp_(0, 1).flatten(1, 2)

    def extra_critic_loss(self, batch: Batch, seen: CriticPass) -> Tensor:
        plain, distracted = seen.maps.float().chunk(2)
        plain = plain.detach()
        spread = (plain - plain.mean(0)).square().mean()
        return self.settings.agreement * (distracted - plain).square().mean() / (spread + 1e-8)
