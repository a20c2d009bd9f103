"""The base of the methods that have a strong augmentation, which `--augmentation` selects."""

from torch import Tensor

from seqa import augment
from seqa.algorithms.sac import SAC
from seqa.config import Augmentation, Jitter, setting
from seqa.replay import Batch


class Augmented(SAC):
    class Settings(SAC.Settings):
        jitter: Jitter | None = "shift"
        augmentation: Augmentation = setting("overlay", "the strong augmentation")
        augmented_actor: bool = setting(False, "the actor learns on an augmented view too")

    settings: Settings

    def uses_overlays(self) -> bool:
        return augment.needs_bank(self.settings.augmentation)

    def augment(self, images: Tensor) -> Tensor:
        return augment.apply(self.settings.augmentation, images, self.bank)

    def actor_views(self, batch: Batch, critic_views: list[Tensor]) -> list[Tensor]:
        if not self.settings.augmented_actor:
            return [batch.obs]
        return [batch.obs, critic_views[-1] if len(critic_views) > 1 else self.augment(batch.obs)]
