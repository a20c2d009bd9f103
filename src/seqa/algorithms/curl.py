"""CURL (Laskin, Srinivas and Abbeel 2020): two crops of one observation must find each other."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa.accelerate import full_precision
from seqa.algorithms.sac import SAC, Auxiliary
from seqa.config import Jitter, setting
from seqa.replay import Batch


class CURL(SAC):
    class Settings(SAC.Settings):
        jitter: Jitter | None = "crop"
        aux_lr: float = setting(1e-3, "Adam's rate for the auxiliary task", 0, 1)
        aux_every: int = setting(1, "updates between auxiliary steps", 1)

    settings: Settings

    def build(self) -> None:
        width = self.settings.feature_size
        self.bilinear = nn.Linear(width, width, bias=False)
        nn.init.uniform_(self.bilinear.weight)

    def auxiliary(self) -> Auxiliary:
        s, modules = self.settings, [self.critic.trunk, self.critic.projection, self.bilinear]
        return Auxiliary(
            self.contrast_loss, modules, s.aux_lr, s.aux_every, name="contrast", with_bytes=True
        )

    def contrast_loss(self, batch: Batch, replayed: Batch) -> Tensor:
        no_state = batch.state[:, :0]  # it would give the pairs away
        anchors = self.encoded(batch.obs, no_state).features
        with torch.no_grad():
            others = self.target_features(self.preprocess(self.jitter(replayed.obs)), no_state)
        with full_precision(anchors):
            scores = anchors @ self.bilinear(others).T
        return -F.log_softmax(scores, 1).diagonal().mean()
