"""PAD (Hansen et al. 2021): the trunk learns to tell which action was taken, even when deployed."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa import accelerate
from seqa.algorithms.sac import SAC, Auxiliary
from seqa.config import Jitter, evaluation_setting, setting
from seqa.errors import SeqaError
from seqa.networks.heads import MLP, Projection
from seqa.networks.layers import ConvStack
from seqa.replay import Batch


class PAD(SAC):
    class Settings(SAC.Settings):
        jitter: Jitter | None = "crop"
        shared_layers: int | None = setting(None, "convolutions that adapt; unset, 8 in 11", 1)
        aux_lr: float = setting(1e-3, "Adam's rate for the auxiliary task", 0, 1)
        aux_every: int = setting(2, "updates between auxiliary steps", 1)
        adapt: bool = evaluation_setting(True, "go on learning that task while it plays")

        def __post_init__(self) -> None:
            super().__post_init__()
            self.require_convolutions("PAD's second branch")
            self.shared_layers = self.shared_layers or round(self.conv_layers * 8 / 11)
            if self.shared_layers >= self.conv_layers:
                raise SeqaError("PAD's branch needs a layer of its own. Raise --conv-layers.")

    settings: Settings

    def build(self) -> None:
        s = self.settings
        strides = s.strides[s.shared_layers :]
        self.branch = ConvStack([s.conv_channels] * (len(strides) + 1), strides, s.conv_init)
        self.branch_projection = Projection(self.map_size, s.feature_size)
        self.inverse = MLP(2 * s.feature_size, s.hidden_size, self.action_size)

    def shared(self) -> list[nn.Module]:
        """Each convolution, and its ReLU."""
        return list(self.critic.trunk.children())[: 2 * (self.settings.shared_layers or 0)]

    def auxiliary(self) -> Auxiliary:
        s, own = self.settings, [self.branch, self.branch_projection, self.inverse]
        modules = [*self.shared(), *own]
        return Auxiliary(self.inverse_loss, modules, s.aux_lr, s.aux_every, name="inverse")

    def inverse_loss(self, batch: Batch) -> Tensor:
        maps = accelerate.conv_input(self.preprocess(torch.cat([batch.obs, batch.next_obs])))
        for layer in self.shared():
            maps = layer(maps)
        before, after = self.branch_projection(self.branch(maps), batch.state[:, :0]).chunk(2)
        return F.mse_loss(self.inverse(torch.cat([before, after], 1)), batch.action)
