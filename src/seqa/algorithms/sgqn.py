"""SGQN (Bertoin et al. 2022): values must rest on the salient pixels, which a decoder predicts."""

import torch
import torch.nn.functional as F
from torch import Tensor

from seqa.algorithms.augmented import Augmented
from seqa.algorithms.sac import Auxiliary, CriticPass
from seqa.augment import by_frame
from seqa.config import setting
from seqa.networks.decoder import MaskDecoder
from seqa.replay import Batch

LARGE_BODIES = ("walker", "finger", "cheetah", "hopper", "humanoid")


class SGQN(Augmented):
    class Settings(Augmented.Settings):
        critic_weight_decay: float = 1e-5
        quantile: float | None = setting(None, "share of pixels masked; unset, by domain", 0, 1)
        aux_lr: float = setting(3e-4, "Adam's rate for the auxiliary task", 0, 1)
        aux_every: int = setting(2, "updates between auxiliary steps", 1)

    settings: Settings
    logged = ("consistency_loss",)

    def build(self) -> None:
        s, width = self.settings, self.settings.decoder_channels
        channels = [width // 2, 2 * width, width, 3 * s.planes]
        self.decoder = MaskDecoder(
            self.feature_size + self.action_size, channels, s.image_size, None
        )

    def salient(self, images: Tensor, state: Tensor, action: Tensor) -> Tensor:
        quantile = self.settings.quantile
        if quantile is None:
            quantile = 0.95 if self.settings.task.startswith(LARGE_BODIES) else 0.98
        return self.saliency(images, state, action, quantile)

    def extra_critic_loss(self, batch: Batch, seen: CriticPass) -> Tensor:
        mask = self.salient(batch.obs, batch.state, batch.action)
        low, high = batch.obs.aminmax()
        fill = low + (high - low) * torch.rand((), device=low.device)
        masked = torch.lerp(fill, by_frame(batch.obs), mask.to(fill.dtype)).flatten(1, 2)
        values: Tensor = self.critic(self.preprocess(masked), batch.state, batch.action)
        loss = 0.5 * (seen.values[:, 0] - values).square().mean(1).sum()
        self.log("consistency_loss", loss)
        return loss

    def auxiliary(self) -> Auxiliary:
        modules = [self.critic.trunk, self.critic.projection, self.decoder]
        s = self.settings
        return Auxiliary(self.mask_loss, modules, s.aux_lr, s.aux_every, name="saliency")

    def mask_loss(self, batch: Batch) -> Tensor:
        mask = self.salient(batch.obs, batch.state, batch.action)
        features = self.encoded(self.augment(batch.obs), batch.state).features
        logits = by_frame(self.decoder(features, batch.action))
        return F.binary_cross_entropy_with_logits(logits, mask.to(logits.dtype).expand_as(logits))

    def explain(self, images: Tensor, state: Tensor, action: Tensor) -> Tensor:
        return self.salient(images, state, action)[:, -self.settings.cameras :, 0].float()
