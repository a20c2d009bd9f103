"""The base of the methods that have a strong augmentation, which `--augmentation` selects."""

from torch import Tensor

from seqa import augment
from seqa.algorithms.sac import SAC
from seqa.config import Augmentation, Jitter, setting


class Augmented(SAC):
    class Settings(SAC.Settings):
        jitter: Jitter | None = "shift"
        augmentation: Augmentation = setting("overlay", "the strong augmentation")

    settings: Settings

    def uses_overlays(self) -> bool:
        return augment.needs_bank(self.settings.augmentation)

    def augment(self, images: Tensor) -> Tensor:
        return augment.apply(self.settings.augmentation, images, self.bank)
