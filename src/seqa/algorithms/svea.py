"""SVEA (Hansen, Su and Wang 2021): the plain and the augmented view share one plain TD target."""

from torch import Tensor

from seqa.algorithms.augmented import Augmented
from seqa.replay import Batch


class SVEA(Augmented):
    def critic_views(self, batch: Batch) -> list[Tensor]:
        return [batch.obs, self.augment(batch.obs)]
