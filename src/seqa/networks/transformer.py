"""A vision transformer (Dosovitskiy et al. 2021), as SVEA's authors sized it for control."""

import torch
from torch import Tensor, nn

from seqa import accelerate


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, tokens: Tensor, wanted: int) -> Tensor:
        """The first `wanted` tokens, after attending to all."""
        parts = self.qkv(self.attention_norm(tokens)).unflatten(2, (3, self.heads, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4).flatten(1, 2)
        attended = accelerate.attention(query[:, :wanted], key, value)
        attended = attended.unflatten(0, (-1, self.heads)).transpose(1, 2).flatten(2)
        tokens = tokens[:, :wanted] + self.out(attended)
        return tokens + self.mlp(self.mlp_norm(tokens))


class VisionTransformer(nn.Module):
    """From images to the normalised class token, as (batch, width)."""

    def __init__(
        self, patches: nn.Module, count: int, width: int, depth: int, heads: int, std: float
    ) -> None:
        super().__init__()
        self.patches = patches
        self.token = nn.Parameter(torch.empty(1, 1, width))
        self.positions = nn.Parameter(torch.empty(1, 1 + count, width))
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        layers = [layer for layer in self.modules() if isinstance(layer, nn.Linear)]
        for weight in (self.token, self.positions, *(layer.weight for layer in layers)):
            nn.init.trunc_normal_(weight, std=std)
        for layer in layers:
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patches(accelerate.conv_input(images)).flatten(2).mT.to(self.token.dtype)
        tokens = torch.cat([self.token.expand(patches.shape[0], -1, -1), patches], 1)
        tokens = tokens + self.positions
        for block in self.blocks:
            # Only the class token is read, so the last block moves no other.
            tokens = block(tokens, 1 if block is self.blocks[-1] else tokens.shape[1])
        return self.norm(tokens[:, 0])
