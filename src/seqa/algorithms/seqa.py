"""SEQA (Han, Li and Yang 2025), and its ablations. docs/method.md lists our readings."""

from typing import Literal

import torch
from torch import Tensor, nn

from seqa.algorithms.augmented import Augmented
from seqa.config import Jitter, setting
from seqa.networks.attention import MixedAttention
from seqa.networks.decoder import MaskDecoder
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
        attention_skip: bool = setting(False, "add the attention's input to its output")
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

    settings: Settings

    def make_trunk(self) -> nn.Module:
        s, trunk = self.settings, super().make_trunk()
        if not s.mask:
            return trunk
        attention = MixedAttention(s.conv_channels, s.attention_skip, s.conv_init, s.attention_tied)
        return nn.Sequential(trunk, attention)

    def build(self) -> None:
        s, width = self.settings, self.settings.decoder_channels
        if s.mask:
            inputs, channels = self.feature_size + self.action_size, [width // 2, width, width, 1]
            self.decoder = MaskDecoder(inputs, channels, s.image_size, s.conv_init)

    def critic_modules(self) -> list[nn.Module]:
        return [self.critic, self.decoder] if self.settings.mask else [self.critic]

    def uses_overlays(self) -> bool:
        return self.settings.consistency and super().uses_overlays()

    def critic_views(self, batch: Batch) -> list[Tensor]:
        count = self.settings.augmentations
        views = [self.significant_view(batch) for _ in range(count)]
        return views + [batch.obs] * count if self.settings.plain_view else views

    def significant_view(self, batch: Batch) -> Tensor:
        """The image inside Eq. 9: s_n * M(f(tau(s_n)), a)."""
        s = self.settings
        noisy = self.add_noise(batch.obs) if s.noise else batch.obs
        augmented = self.augment(noisy) if s.consistency else noisy
        if not s.mask:
            return augmented
        mask = self.mask(augmented, batch.state, batch.action)
        return (noisy if s.masked_image == "plain" else augmented) * mask

    def mask(self, images: Tensor, state: Tensor, action: Tensor) -> Tensor:
        logits: Tensor = self.decoder(self.critic.features(images, state), action)
        return logits.sigmoid()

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
        return (self.mask if self.settings.mask else super().explain)(images, state, action)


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
