"""SEQA's mixed attention (Eqs. 3 to 6)."""

import torch
from torch import Tensor, nn

from seqa import accelerate
from seqa.networks.layers import initialise_conv, linear

# With independent unit-gain Q and K, attention starts uniform and gives every position the same
# vector. Equal, larger ones make positions attend to their like, so the layout gets through.
TIED_GAIN = 8.0


class MixedAttention(nn.Module):
    def __init__(self, channels: int, skip: bool, init: str, tied: bool) -> None:
        super().__init__()
        self.skip = skip
        narrow = channels // 4
        self.channel = nn.Sequential(linear(channels, narrow), nn.ReLU(), linear(narrow, channels))
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)
        initialise_conv(self.spatial, init)
        self.query, self.key, self.value = (linear(channels, channels) for _ in range(3))
        if tied:
            self.query.weight.data *= TIED_GAIN
            self.key.load_state_dict(self.query.state_dict())

    def forward(self, maps: Tensor) -> Tensor:
        sides = maps.shape[2:]
        x = maps.flatten(2).mT  # (batch, positions, channels)
        pooled = torch.stack([x.amax(1), x.mean(1)], 1)
        channel_gate = self.channel(pooled).sum(1, keepdim=True).sigmoid()  # M_c
        gated = channel_gate * x
        summary = torch.stack([gated.amax(2), gated.mean(2)], 1).unflatten(2, sides)
        spatial_gate = self.spatial(summary).flatten(2).mT.sigmoid()  # M_s
        gated = spatial_gate * gated
        attended = accelerate.attention(
            self.query(gated), self.key(gated), self.value(gated)
        )  # M_f
        mixed: Tensor = attended * channel_gate * spatial_gate
        return (x + mixed if self.skip else mixed).mT.unflatten(2, sides)
