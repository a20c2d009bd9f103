"""seqa-plus, this project's own method: the foreground is found from motion, not from reward.

Motion labels the foreground of training frames. A masker learns to find it again after it has been
recoloured and pasted onto generated scenes. Actor and critic see only the masker's output.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa import augment
from seqa.algorithms.sac import SAC, Auxiliary
from seqa.config import Jitter, setting
from seqa.networks.segmenter import Segmenter
from seqa.networks.trunks import plain_trunk
from seqa.replay import Batch

LEVELS = 12  # of each channel, in the table of colours
BACKGROUND_CHANGE = 0.18  # the most that a sliding floor or a shadow alters a pixel


def foreground(frames: Tensor) -> Tensor:
    """How much of each pixel belongs to something that moves, as (batch, 1, size, size).

    A colour is foreground if, where one frame shows it, another tends to show something else.
    Pooling by colour also catches a body that a tracking camera holds still.
    """
    red, green, blue = (frames * (LEVELS - 0.01)).long().unbind(1)
    colours = ((red * LEVELS + green) * LEVELS + blue).flatten()
    change = (frames - frames.roll(1, 0)).abs().amax(1).flatten()
    prior = torch.ones(LEVELS**3, device=frames.device)  # a rare colour leans to foreground
    counts = prior.index_add(0, colours, torch.ones_like(change))
    excess = ((0.5 * prior).index_add(0, colours, change) / counts - BACKGROUND_CHANGE).relu()
    # An edge pixel is part background and changes less, so it stays partly transparent.
    typical = (counts * excess.square()).sum() / (counts * excess).sum()
    return (excess / typical).clamp(max=1).index_select(0, colours).view_as(frames[:, :1])


class SEQAPlus(SAC):
    class Settings(SAC.Settings):
        jitter: Jitter | None = "shift"
        recolour: float = setting(0.5, "largest relative change of a colour channel", 0, 1)
        silhouette: bool = setting(True, "the networks see the mask itself, not the masked image")
        masker_lr: float = setting(3e-3, "Adam's rate for the masker", 0, 1)
        masker_every: int = setting(2, "updates between the masker's steps", 1)

    settings: Settings

    def build(self) -> None:
        self.masker = Segmenter(self.settings.decoder_channels)

    def uses_overlays(self) -> bool:
        return True

    def preprocess(self, images: Tensor) -> Tensor:
        frames = images.reshape(-1, 3, *images.shape[2:])
        with torch.no_grad():
            mask = self.masker(frames).sigmoid()
        if self.settings.silhouette:
            return mask.reshape(images.shape[0], -1, *images.shape[2:])
        return (frames * mask.float()).reshape(images.shape)

    def make_trunk(self) -> nn.Module:
        return plain_trunk(self.settings, 1 if self.settings.silhouette else 3)

    def auxiliary(self) -> Auxiliary:
        return Auxiliary(
            self.mask_loss, [self.masker], self.settings.masker_lr, self.settings.masker_every
        )

    def mask_loss(self, batch: Batch) -> Tensor:
        frames = batch.obs[:, -3:]
        truth = foreground(frames)
        logits = self.masker(self.pasted(frames, truth))
        return F.binary_cross_entropy_with_logits(logits.float(), truth)

    def pasted(self, frames: Tensor, mask: Tensor) -> Tensor:
        scenery = augment.still_scenery(frames, self.bank)[:, 0]
        # Four scenes in ten are opaque, two are absent, and the rest let the real one through.
        draw = torch.rand(len(frames), 1, 1, 1, device=frames.device)
        opacity = (2.8 * draw - 0.6).clamp(0, 1)
        spread = torch.rand(2, 2, len(frames), 3, 1, 1, device=frames.device) * 2 - 1
        # In clutter, colour is most of what tells the body apart, so it changes less there.
        gain, offset = self.settings.recolour * (1 - 0.65 * opacity) * spread
        body, ground = (frames * (1 + gain) + 0.7 * offset).clamp(0, 1)
        return ground.lerp(scenery, opacity).lerp(body, mask)

    def explain(self, images: Tensor, state: Tensor, action: Tensor) -> Tensor:
        return self.masker(images[:, -3:]).sigmoid()
