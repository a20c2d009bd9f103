"""MaDi (Grooten et al. 2024): SVEA behind a small masker that only the critic's loss trains."""

import torch
from torch import Tensor, nn

from seqa.algorithms.svea import SVEA
from seqa.networks.layers import ConvStack


class MaDi(SVEA):
    def build(self) -> None:
        width = self.settings.decoder_channels // 2
        self.masker = ConvStack([3, width, width, 1], [1, 1, 1], self.settings.conv_init, padding=1)

    def critic_modules(self) -> list[nn.Module]:
        return [self.critic, self.masker]

    def mask(self, frames: Tensor) -> Tensor:
        logits: Tensor = self.masker(frames)
        return logits.to(frames.dtype).sigmoid()

    def preprocess(self, images: Tensor) -> Tensor:
        frames = images.reshape(-1, 3, *images.shape[2:])
        return (frames * self.mask(frames)).reshape(images.shape)

    def explain(self, images: Tensor, state: Tensor, action: Tensor) -> Tensor:
        newest = images[:, -3 * self.settings.cameras :]
        return torch.cat([self.mask(view) for view in newest.split(3, 1)], 1)
