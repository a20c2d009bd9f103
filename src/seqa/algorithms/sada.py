"""SADA (Almuzairee, Hansen and Christensen 2024): SVEA's recipe for the actor as well."""

from seqa.algorithms.svea import SVEA
from seqa.config import Augmentation


class SADA(SVEA):
    class Settings(SVEA.Settings):
        augmentation: Augmentation = "mixed"
        augmented_actor: bool = True
