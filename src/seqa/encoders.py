"""The encoders: each makes a trunk from images to `map_size` numbers, and knows no actions."""

from typing import Any, ClassVar

from torch import nn

from seqa import config
from seqa.config import setting
from seqa.errors import SeqaError
from seqa.networks.layers import CentredConv
from seqa.networks.transformer import VisionTransformer
from seqa.networks.trunks import input_mixing, plain_trunk
from seqa.presets import Presets


class Encoder:
    """The convolutional one, whose settings are among the shared."""

    class Settings(config.Settings):
        pass

    presets: ClassVar[Presets] = {}  # changes to the method's and the learner's

    @staticmethod
    def make(settings: Any) -> nn.Module:
        return plain_trunk(settings)


class ViT(Encoder):
    class Settings(Encoder.Settings):
        patch_size: int = 8
        vit_width: int = setting(128, "numbers in a token", 2, 4096)
        vit_blocks: int = setting(4, "transformer blocks", 1, 64)
        vit_heads: int = setting(8, "attention heads in each", 1, 64)
        vit_init: float = setting(0.02, "standard deviation of its first weights", 0.001, 1)
        vit_positions: float = setting(0.02, "and of its first position embeddings", 0.001, 1)

        def __post_init__(self) -> None:
            if not self.patch_size or self.image_size % self.patch_size:
                raise SeqaError(
                    f"--patch-size {self.patch_size} must divide --image-size {self.image_size}."
                )
            if self.vit_width % self.vit_heads:
                raise SeqaError(f"--vit-heads must divide --vit-width ({self.vit_width}).")
            super().__post_init__()

        @property
        def trunk_size(self) -> int:
            return self.image_size // self.patch_size

        @property
        def map_size(self) -> int:
            return self.vit_width

        @property
        def trunk_bytes(self) -> tuple[int, int]:
            tokens, width = self.trunk_size**2, self.vit_width
            block = 2 * tokens * (10 * width + self.vit_heads * tokens)
            return self.vit_blocks * block, self.vit_blocks * 6 * width**2

    presets: ClassVar[Presets] = {
        "paper": {"image_size": 96, "shift_pad": 6, "batch_size": 512},
        # From small weights or at a high rate, its features collapse before they see anything.
        # Faint positions, few heads and many patches each slow its finding where things are.
        "quick": {
            "patch_size": 12, "vit_width": 64, "vit_blocks": 2, "vit_heads": 8, "vit_init": 0.12,
            "vit_positions": 0.7, "critic_lr": 3e-4,
        },
        "fast": {"image_size": 96, "shift_pad": 6},
    }  # fmt: skip

    @staticmethod
    def make(settings: Settings) -> nn.Module:
        s = settings
        shape = s.vit_width, s.patch_size, s.patch_size
        mixing = input_mixing(s, s.frame_stack, s.cameras)
        patches = nn.Conv2d(3 * s.planes, *shape) if mixing is None else CentredConv(mixing, *shape)
        sizes = (s.trunk_size**2, s.vit_width, s.vit_blocks, s.vit_heads)
        trunk = VisionTransformer(patches, *sizes, s.vit_init)
        trunk.positions.data *= s.vit_positions / s.vit_init
        return trunk


ENCODERS: dict[str, type[Encoder]] = {"cnn": Encoder, "vit": ViT}
