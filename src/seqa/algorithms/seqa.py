"""SEQA (Han, Li and Yang 2025), and its ablations. docs/method.md lists our readings."""

from typing import Literal

import torch
from torch import Tensor, nn

from seqa import augment
from seqa.algorithms.augmented import Augmented
from seqa.algorithms.sac import Encoded
from seqa.config import Jitter, setting
from seqa.networks.attention import MixedAttention
from seqa.networks.decoder import MaskDecoder, PixelDecoder, standardised, with_area
from seqa.replay import Batch


class SEQA(Augmented):
    class Settings(Augmented.Settings):
        noise: bool = setting(True, "the observation noise and the reward noise")
        mask: bool = setting(True, "the mixed attention and the mask decoder")
        consistency: bool = setting(True, "shift and overlay, against a target without overlay")
        jitter: Jitter | None = None
        augmentations: int = setting(1, "K: overlays and noises drawn for each sample", 1, 64)
        plain_view: bool = setting(False, "give plain s half of the critic's loss")
        masked_image: Literal["plain", "augmented"] = setting("plain", "what the mask multiplies")
        overlay_view: bool = setting(True, "give the overlaid s half of the critic's loss")
        mask_source: Literal["image", "features"] = setting(
            "image", "the decoder marks the image's pixels, or draws from the features alone"
        )
        mask_fill: Literal["image", "black"] = setting("image", "what replaces dropped pixels")
        mask_area: float = setting(0.1, "the share of each frame that is kept; 0 for any", 0, 0.9)
        mask_contrast: float = setting(2.0, "the spread of each frame's logits; 0 for any", 0, 5)
        masked_share: float = setting(
            0.5, "the share of a batch that is masked; the rest is s", 0, 1
        )
        attention_skip: bool = setting(True, "add the attention's input to its output")
        attention_tied: bool = setting(False, "start with K equal to Q, both scaled up")
        obs_noise: float = setting(
            0.001, "half-width of the uniform noise on pixels in [0, 1]", 0, 1
        )
        obs_noise_prob: float = setting(1.0, "chance that an observation gets it", 0, 1)
        reward_noise: float = setting(0.001, "standard deviation of the Gaussian reward noise", 0)
        reward_noise_prob: float = setting(0.05, "chance that a reward gets it", 0, 1)

        def __post_init__(self) -> None:
            super().__post_init__()
            self.jitter = self.jitter or ("shift" if self.consistency else "none")
            if self.mask:
                self.require_convolutions("SEQA's attention")

    settings: Settings

    def make_trunk(self) -> nn.Module:
        s, trunk = self.settings, super().make_trunk()
        if not s.mask:
            return trunk
        attention = MixedAttention(s.conv_channels, s.attention_skip, s.conv_init, s.attention_tied)
        return nn.Sequential(trunk, attention)

    def build(self) -> None:
        s, width = self.settings, self.settings.decoder_channels
        inputs = self.feature_size + self.action_size
        if s.mask and s.mask_source == "image":
            self.decoder: nn.Module = PixelDecoder(inputs, s.planes, s.image_size)
        elif s.mask:
            channels = [width // 2, width, width, 1]
            self.decoder = MaskDecoder(inputs, channels, s.image_size, s.conv_init)

    def critic_modules(self) -> list[nn.Module]:
        return [self.critic, self.decoder] if self.settings.mask else [self.critic]

    def uses_overlays(self) -> bool:
        s = self.settings
        overlaid = (
            s.consistency or s.overlay_view or s.augmented_actor
        ) and super().uses_overlays()
        return overlaid or (s.mask and s.mask_fill == "image")

    def critic_views(self, batch: Batch) -> list[Tensor | Encoded]:
        s = self.settings
        draws = [self.draw_views(batch) for _ in range(s.augmentations)]
        views: list[Tensor | Encoded] = [significant for significant, _ in draws]
        if s.plain_view:
            views += [batch.obs] * s.augmentations
        if s.overlay_view and s.consistency:
            views += [overlaid for _, overlaid in draws]
        return views

    def draw_views(self, batch: Batch) -> tuple[Tensor, Tensor | Encoded]:
        """The image inside Eq. 9, s_n * M(f(tau(s_n)), a), and tau(s_n) itself."""
        s = self.settings
        noisy = self.add_noise(batch.obs) if s.noise else batch.obs
        augmented = self.augment(noisy) if s.consistency or s.overlay_view else noisy
        if not s.mask:
            return noisy if s.consistency and s.overlay_view else augmented, augmented
        seen = self.encoded(augmented, batch.state)
        # The TD target and the actor's loss ask the critic about plain images, so it must fit some.
        rows = max(1, round(s.masked_share * len(noisy)))
        mask = self.mask(Encoded(*(part[:rows] for part in seen)), batch.action[:rows])
        masked = self.masked((noisy if s.masked_image == "plain" else augmented)[:rows], mask)
        return (masked if rows == len(noisy) else torch.cat([masked, noisy[rows:]])), seen

    def masked(self, images: Tensor, mask: Tensor) -> Tensor:
        s, frames, mask = self.settings, augment.by_frame(images), mask[:, :, None]
        if s.mask_fill == "black":
            return (frames * mask).flatten(1, 2)
        # A dimmed pixel loses nothing, so the mask would have no reason to keep the body.
        moving = s.augmentation == "moving_overlay"
        scenery = (augment.moving_scenery if moving else augment.still_scenery)(images, self.bank)
        return (mask * (frames - scenery)).add_(scenery).flatten(1, 2)

    def mask(self, seen: Encoded, action: Tensor) -> Tensor:
        """(batch, frames or 1, size, size) in [0, 1]."""
        s = self.settings
        images = [seen.images] if s.mask_source == "image" else []
        logits: Tensor = self.decoder(seen.features, action, *images)
        if s.mask_contrast:  # a flat mask would let a faint copy of everything through
            logits = s.mask_contrast * standardised(logits)
        return with_area(logits, s.mask_area) if s.mask_area else logits.sigmoid()

    def add_noise(self, images: Tensor) -> Tensor:
        s = self.settings
        noise = torch.empty(images.shape, device=images.device).uniform_(-s.obs_noise, s.obs_noise)
        chosen = torch.rand(len(images), 1, 1, 1, device=images.device) < s.obs_noise_prob
        return torch.addcmul(images, noise, chosen.to(noise.dtype))

    def td_noise(self, values: Tensor) -> Tensor | float:
        s = self.settings
        if not s.noise:
            return 0.0
        chosen = torch.rand(values.shape[1:], device=values.device) < s.reward_noise_prob
        return s.reward_noise * torch.randn(chosen.shape, device=values.device) * chosen

    def explain(self, images: Tensor, state: Tensor, action: Tensor) -> Tensor:
        if not self.settings.mask:
            return super().explain(images, state, action)
        return self.mask(self.encoded(images, state), action)[:, -self.settings.cameras :]


class Printed(SEQA):
    """The equations as they are printed."""

    class Settings(SEQA.Settings):
        overlay_view: bool = False
        mask_source: Literal["image", "features"] = "features"
        mask_fill: Literal["image", "black"] = "black"
        mask_area: float = 0.0
        mask_contrast: float = 0.0
        masked_share: float = 1.0
        attention_skip: bool = False


class NoiseOnly(SEQA):
    class Settings(SEQA.Settings):
        mask: bool = False
        consistency: bool = False


class MaskOnly(SEQA):
    class Settings(SEQA.Settings):
        noise: bool = False
        consistency: bool = False


class ConsistencyOnly(SEQA):
    class Settings(SEQA.Settings):
        noise: bool = False
        mask: bool = False
