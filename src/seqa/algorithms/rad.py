"""RAD (Laskin et al. 2020): SAC on augmented s and s', by default randomly cropped."""

from torch import Tensor

from seqa.algorithms.augmented import Augmented
from seqa.config import Augmentation, Jitter


class RAD(Augmented):
    class Settings(Augmented.Settings):
        jitter: Jitter | None = "crop"
        augmentation: Augmentation = "none"

    def jitter(self, pixels: Tensor) -> Tensor:
        return self.augment(super().jitter(pixels))
