"""SODA (Hansen and Wang 2021): the trunk learns to give augmented images the plain features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa.algorithms.augmented import Augmented
from seqa.algorithms.sac import Auxiliary, frozen_copy
from seqa.config import Jitter, setting
from seqa.networks.layers import flatten_maps, linear
from seqa.replay import Batch


def projector(inputs: int, width: int) -> nn.Sequential:
    norm = nn.BatchNorm1d(width, track_running_stats=False)
    return nn.Sequential(linear(inputs, width), norm, nn.ReLU(), linear(width, width))


class SODA(Augmented):
    class Settings(Augmented.Settings):
        jitter: Jitter | None = "crop"
        aux_lr: float = setting(3e-4, "Adam's rate for the auxiliary task", 0, 1)
        aux_every: int = setting(2, "updates between auxiliary steps", 1)
        aux_batches: int = setting(2, "the auxiliary batch, in multiples of --batch-size", 1)
        aux_tau: float = setting(0.005, "averaging rate of the auxiliary target", 0, 1)

    settings: Settings

    def build(self) -> None:
        width = self.settings.feature_size
        self.projector = projector(self.map_size, width)
        self.predictor = projector(width, width)
        self.slow_trunk = frozen_copy(self.critic.trunk)
        self.slow_projector = frozen_copy(self.projector)

    def auxiliary(self) -> Auxiliary:
        s = self.settings
        return Auxiliary(
            self.prediction_loss,
            [self.critic.trunk, self.projector, self.predictor],
            name="prediction",
            lr=s.aux_lr,
            every=s.aux_every,
            batch_size=s.aux_batches * s.batch_size,
            averaged=[
                (self.slow_trunk, self.critic.trunk, s.aux_tau),
                (self.slow_projector, self.projector, s.aux_tau),
            ],
        )

    def prediction_loss(self, batch: Batch) -> Tensor:
        maps = self.critic.trunk(self.preprocess(self.augment(self.jitter(batch.obs))))
        guess = self.predictor(self.projector(flatten_maps(maps)))
        with torch.no_grad():
            plain = self.preprocess(self.jitter(batch.obs))
            truth = self.slow_projector(flatten_maps(self.slow_trunk(plain)))
        return F.mse_loss(F.normalize(guess.float()), F.normalize(truth.float()))
