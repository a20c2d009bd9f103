"""How seqa-plus sees: a code that is read off training frames, and learnt for all other frames.

What moves gives each training frame a silhouette and its parts, whose moments are the code. A
masker learns to find them again through disguises, and an aligner to undo a moved camera.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa import augment, disguises
from seqa.accelerate import can_branch, full_precision
from seqa.algorithms.sac import SAC, Auxiliary, frozen_copy
from seqa.config import setting
from seqa.errors import SeqaError
from seqa.networks.aligner import Aligner, resample
from seqa.networks.foreground import Backdrop, ColourKey, Familiarity, Maps, Parts, some
from seqa.networks.segmenter import Segmenter
from seqa.networks.silhouettes import Moments
from seqa.replay import Batch

PART_ORDER = 3
MOST_FOREGROUND = 0.5  # of the frame: beyond it, the background moves too


class Sighted(SAC):
    class Settings(SAC.Settings):
        moment_order: int = setting(6, "cosine moments along each axis of a silhouette", 1, 32)
        thick_parts: bool = setting(True, "also describe the silhouette's thick parts alone")
        parts: int = setting(4, "most hues of the foreground that get moments of their own", 0, 16)
        backdrop: bool = setting(True, "also find dim things, and those of the scenery's colours")
        paste: bool = setting(True, "the masker learns on generated scenes too")
        recolour: float = setting(0.5, "largest relative change of a colour channel", 0, 1)
        faults: float = setting(0.5, "share of its frames with other light and a poor sensor", 0, 1)
        align: bool = setting(True, "find and undo a turn or zoom of the camera")
        trust_key: bool = setting(True, "in the training scene itself, the policy needs no masker")
        masker_lr: float = setting(3e-3, "Adam's rate for the masker", 0, 1)
        masker_batch: int = setting(8, "frames in a step of the masker", 1, 4096)
        masker_every: int = setting(3, "updates between the masker's steps", 1)

        @property
        def code_size(self) -> int:
            whole = Moments.count(self.moment_order, self.thick_parts)
            return whole + self.parts * Moments.count(PART_ORDER, thick=False)

    settings: Settings
    logged: ClassVar[tuple[str, ...]] = ("aligner_loss",)
    code_mean: Tensor
    code_gain: Tensor
    motion_gain: Tensor

    def make_code(self) -> None:
        s = self.settings
        self.moments = Moments(s.image_size, s.moment_order, s.thick_parts)
        self.part_moments = Moments(s.image_size // 2, PART_ORDER, thick=False, smooth=False)
        self.code_size = s.code_size
        # Losses sum over the code, in these units: a mean would shrink with each part not found.
        self.code_length = self.code_size / self.moments.size

    def build(self) -> None:
        s = self.settings
        self.key = ColourKey()
        self.backdrop = Backdrop(s.image_size) if s.backdrop else None
        self.parts = Parts(s.parts, s.image_size) if s.parts else None
        self.familiarity = Familiarity() if s.trust_key else None
        self.masker = Segmenter(s.decoder_channels, s.image_size, s.parts)
        self.steady_masker = frozen_copy(self.masker)
        if s.align:
            self.aligner = Aligner(s.image_size)
            self.steady_aligner = frozen_copy(self.aligner)
        self.register_buffer("code_mean", torch.zeros(self.code_size))
        self.register_buffer("code_gain", torch.ones(self.code_size))
        self.register_buffer("motion_gain", torch.ones(()))

    def uses_overlays(self) -> bool:
        return self.settings.paste

    def calibrate(self, frames: Tensor) -> None:
        """Find the foreground, then give the moments and their changes a scale of 1."""
        self.key.fit(frames, faint=self.settings.backdrop)
        if self.backdrop:
            self.backdrop.fit(frames, self.key)
        masks = self.encoded_part(some(frames))
        if self.familiarity:
            self.familiarity.fit(frames, masks)
        used = torch.ones(self.code_size, dtype=torch.bool, device=frames.device)
        if self.parts:
            self.parts.fit(some(frames), masks)
            used[self.moments.size :] = self.parts.found.repeat_interleave(self.part_moments.size)
        moments = torch.cat([self.all_moments(self.true_maps(it)) for it in frames.split(50)])
        self.code_mean.copy_(moments.mean(0))
        moments = moments[:, used]
        spread = moments.std(0, correction=0)
        if spread.max() < 1e-4 or masks.mean() > MOST_FOREGROUND:
            raise SeqaError(
                "seqa-plus saw nothing move against a calm background, so it "
                "would be blind. Start a run with more --random-steps, or with --algo svea."
            )
        # Halfway to equal spreads: small moments count, but their noise is not blown up.
        gain = (spread + 0.2 * spread.mean()).rsqrt()
        gain /= root_mean_square(spread * gain).clamp(min=1e-2)
        self.code_gain.zero_().masked_scatter_(used, gain)
        motion = root_mean_square((moments - moments.roll(1, 0)) * gain)
        self.motion_gain.copy_(1 / motion.clamp(min=0.1))

    def encoded_part(self, frames: Tensor) -> Tensor:
        kept: Tensor = self.key(frames)
        return kept.maximum(self.backdrop(frames)) if self.backdrop else kept

    def true_maps(self, frames: Tensor) -> Maps:
        """Of frames of the training scene."""
        whole = self.encoded_part(frames)
        return Maps(whole, self.parts(frames, whole) if self.parts else None)

    def all_moments(self, maps: Maps) -> Tensor:
        whole: Tensor = self.moments(maps.whole)
        return whole if maps.parts is None else torch.cat([whole, self.part_moments(maps.parts)], 1)

    def describe(self, maps: Maps) -> Tensor:
        with full_precision(maps.whole):
            return (self.all_moments(maps) - self.code_mean) * self.code_gain

    def encode(self, frames: Tensor) -> Tensor:
        return self.describe(self.true_maps(frames))

    def seen_maps(self, frames: Tensor) -> Maps:
        return from_logits(self.steady_masker(frames, self.key.likeness(frames)))

    def aligned(self, images: Tensor) -> Tensor:
        """One view serves a whole stack, so that its error is never taken for motion."""
        if not self.settings.align:
            return images
        moved, view = self.steady_aligner(images[:, -3:])
        if can_branch(images) and not moved.any():
            return images
        return torch.where(moved, resample(images, view), images)

    def read_off(self, frames: Tensor) -> tuple[Maps, Tensor]:
        """The key's maps of frames in [0, 1], and whether each frame is one that it knows."""
        assert self.familiarity is not None
        levels = (255 * frames).round()
        truth = self.true_maps(levels)
        return truth, self.familiarity(levels, truth.whole)

    def seen_codes(self, pixels: Tensor) -> Tensor:
        """From stacks of any scene to (batch, frames x code_size)."""
        images = self.aligned(self.acting_view(pixels))
        frames, stacks = images.reshape(-1, 3, *pixels.shape[2:]), (pixels.shape[0], -1)

        def by_masker() -> Tensor:
            return self.describe(self.seen_maps(frames)).reshape(stacks)

        if not self.familiarity:
            return by_masker()
        truth, familiar = self.read_off(frames)
        # Whole stacks, or a switch between the two would look like motion.
        trusted = familiar.float().reshape(stacks).amin(1, keepdim=True) > 0
        if can_branch(pixels) and not trusted.any():
            return by_masker()
        keyed = self.describe(truth).reshape(stacks)
        if can_branch(pixels) and trusted.all():
            return keyed
        return torch.where(trusted, keyed, by_masker())

    def auxiliary(self) -> Auxiliary:
        s = self.settings
        pairs: list[tuple[nn.Module, nn.Module]] = [(self.steady_masker, self.masker)]
        pairs += [(self.steady_aligner, self.aligner)] if s.align else []
        return Auxiliary(
            self.sight_loss, [it for _, it in pairs], s.masker_lr, s.masker_every, s.masker_batch,
            [(*pair, 0.005) for pair in pairs], name="masker",
        )  # fmt: skip

    def sight_loss(self, batch: Batch) -> Tensor:
        loss = self.mask_loss(batch.obs[:, -3:])
        if not self.settings.align:
            return loss
        return loss + self.view_loss(torch.cat([batch.obs[:, :3], batch.next_obs[:, -3:]]))

    def mask_loss(self, frames: Tensor) -> Tensor:
        """Only the masker sees these disguises: as the critic's they are slower, and no better."""
        s, truth = self.settings, self.true_maps(frames)
        bank = self.bank if s.paste else None
        seen = disguises.restaged(augment.to_unit(frames), truth.whole, bank, s.recolour)
        seen = disguises.faulty(seen, s.faults)
        logits = self.masker(seen, self.key.likeness(seen))
        # A speck far from the body costs little cross-entropy, but moves the moments far.
        found, wanted = self.describe(from_logits(logits)), self.describe(truth)
        error = F.smooth_l1_loss(found, wanted, beta=0.1) * self.code_length
        if truth.parts is not None:
            shares = truth.parts / truth.parts.sum((2, 3), keepdim=True).clamp(min=1)
            surprise = -shares.flatten(2) * logits.parts.flatten(2).log_softmax(2)
            error = error + 0.3 * surprise.sum((1, 2)).mean()
        pixelwise = F.binary_cross_entropy_with_logits(logits.whole, truth.whole)
        return pixelwise + 0.3 * truth.whole.mean() * error

    def view_loss(self, frames: Tensor) -> Tensor:
        s, mask = self.settings, augment.halved(self.encoded_part(frames))
        small = augment.halved(augment.to_unit(frames))
        small = disguises.restaged(small, mask, None, s.recolour)
        strangers = len(frames) // 4 * s.paste
        if strangers:
            scenes = disguises.calm_scenery(small[-strangers:], self.bank)
            small = torch.cat(
                [small[:-strangers], scenes.lerp(small[-strangers:], mask[-strangers:])]
            )
        loss = self.aligner.loss(small, strangers)
        self.log("aligner_loss", loss)
        return loss

    def explain(self, images: Tensor, state: Tensor, action: Tensor) -> Tensor:
        frames = images[:, -3:]
        if self.settings.align:
            moved, view = self.steady_aligner(frames)
            frames = torch.where(moved, resample(frames, view), frames)
        masks = self.seen_maps(frames).whole
        if self.familiarity:
            truth, familiar = self.read_off(frames)
            masks = torch.where(familiar[:, None, None, None], truth.whole, masks)
        if not self.settings.align:
            return masks
        return torch.where(moved, resample(masks, view.inverse()), masks)


def from_logits(logits: Maps) -> Maps:
    whole, parts = logits
    if parts is not None:  # each has a peak of 1, as the true ones have
        parts = (parts - parts.amax((2, 3), keepdim=True)).clamp(min=-10).exp()
    return Maps(whole.sigmoid(), parts)


def root_mean_square(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()
