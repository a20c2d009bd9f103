"""SimGRL (Song et al. 2024): SVEA with a moving overlay and per-frame first layers."""

from torch import nn

from seqa.algorithms.svea import SVEA
from seqa.config import Augmentation, setting
from seqa.networks.trunks import PerFrameTrunk


class SimGRL(SVEA):
    class Settings(SVEA.Settings):
        augmentation: Augmentation = "moving_overlay"
        frame_layers: int = setting(3, "per-frame convolutions; the last is always joint", 1)

        def __post_init__(self) -> None:
            super().__post_init__()
            self.require_convolutions("SimGRL's per-frame trunk")

    settings: Settings

    def make_trunk(self) -> nn.Module:
        layers = min(self.settings.frame_layers, self.settings.conv_layers - 1)
        return PerFrameTrunk(self.settings, layers)
