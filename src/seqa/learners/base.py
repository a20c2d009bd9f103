"""What a learner must say. It sees features and actions, never an image."""

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from seqa import config
from seqa.networks.heads import SingleQ, TwinQ
from seqa.presets import Presets

if TYPE_CHECKING:
    from seqa.algorithms.sac import SAC as Networks


class Learner:
    """`nets` is the method, which holds `actor`, `critic.heads`, `target.heads` and `step`."""

    class Settings(config.Settings):
        pass

    settings: Settings
    presets: ClassVar[Presets] = {}  # changes to the method's
    discrete = False  # if so, an action is a one-hot vector
    target_trunk = True  # if not, the target's projection reads the online trunk
    logged: ClassVar[
        tuple[str, ...]
    ] = ()  # the names that `actor_losses` gives, beside the actor's

    def __init__(self, settings: Any, feature_size: int, action_size: int) -> None:
        self.settings, self.feature_size, self.action_size = settings, feature_size, action_size

    def make_heads(self) -> nn.Module:
        """From features and an action to values, as (heads, batch)."""
        s, inputs = self.settings, self.feature_size + self.action_size
        if s.heads == "twin":
            return TwinQ(inputs, s.hidden_size, s.critic_norm)
        return SingleQ(inputs, s.hidden_size, s.forecast_size)

    def make_actor(self) -> nn.Module | None:
        """Without one, actions are chosen from the critic's features."""
        return None

    def build(self, nets: "Networks") -> None:
        """Add further parameters to `nets`."""

    def parameter_groups(self, nets: "Networks") -> list[dict[str, Any]]:
        """Adam's groups for those. The actor's step moves them."""
        return []

    def random_actions(self, count: int, device: torch.device) -> Tensor:
        return torch.rand(count, self.action_size, device=device) * 2 - 1

    def best_action(self, nets: "Networks", features: Tensor) -> Tensor:
        raise NotImplementedError

    def exploring_action(self, nets: "Networks", features: Tensor) -> Tensor:
        raise NotImplementedError

    def next_value(self, nets: "Networks", features: Tensor, target_features: Tensor) -> Tensor:
        """The value of s', from the actor's features of it and the target's."""
        raise NotImplementedError

    def actor_losses(self, nets: "Networks", features: Tensor, judged: Tensor) -> dict[str, Tensor]:
        """`actor_loss` and any others, from the actor's features and the critic's."""
        raise NotImplementedError

    def figures(self, nets: "Networks") -> dict[str, Tensor]:
        """Present values, for a row of metrics."""
        return {}


def falling(step: Tensor, start: float, end: float, steps: int) -> Tensor:
    return start + (end - start) * (step / steps).clamp(max=1)
