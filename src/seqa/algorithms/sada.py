"""SADA (Almuzairee, Hansen and Christensen 2024): SVEA's recipe for the actor as well."""

from torch import Tensor

from seqa.algorithms.svea import SVEA
from seqa.config import Augmentation
from seqa.replay import Batch


class SADA(SVEA):
    class Settings(SVEA.Settings):
        augmentation: Augmentation = "mixed"

    def actor_views(self, batch: Batch, critic_views: list[Tensor]) -> list[Tensor]:
        return critic_views
