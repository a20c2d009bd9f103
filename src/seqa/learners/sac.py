"""Soft actor-critic (Haarnoja et al. 2018), with a learnt temperature."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from seqa.config import setting
from seqa.learners.base import Learner
from seqa.networks.heads import Actor, NormedActor, squashed_sample

if TYPE_CHECKING:
    from seqa.algorithms.sac import SAC as Networks


class Soft(Learner):
    class Settings(Learner.Settings):
        initial_alpha: float = setting(0.1, "the temperature's first value", 1e-8, 1000)
        alpha_lr: float = setting(1e-4, "Adam's rate for the temperature", 0, 1)
        entropy_drop: float = setting(
            1.0, "the target entropy is minus this, for each action", -0.6, 10
        )

    settings: Settings
    logged = ("alpha_loss",)

    def make_actor(self) -> nn.Module:
        kind = Actor if self.settings.heads == "twin" else NormedActor
        return kind(self.feature_size, self.settings.hidden_size, self.action_size)

    def build(self, nets: "Networks") -> None:
        nets.log_alpha = nn.Parameter(torch.tensor(math.log(self.settings.initial_alpha)))

    def parameter_groups(self, nets: "Networks") -> list[dict[str, Any]]:
        return [{"params": [nets.log_alpha], "lr": self.settings.alpha_lr, "betas": (0.5, 0.999)}]

    def alpha(self, nets: "Networks") -> Tensor:
        return nets.get_parameter("log_alpha").exp()

    def best_action(self, nets: "Networks", features: Tensor) -> Tensor:
        return nets.actor(features)[0].tanh()

    def exploring_action(self, nets: "Networks", features: Tensor) -> Tensor:
        return squashed_sample(*nets.actor(features))[0]

    def next_value(self, nets: "Networks", features: Tensor, target_features: Tensor) -> Tensor:
        action, log_prob = squashed_sample(*nets.actor(features))
        return nets.target.heads(target_features, action).amin(0) - self.alpha(nets) * log_prob

    def actor_losses(self, nets: "Networks", features: Tensor, judged: Tensor) -> dict[str, Tensor]:
        action, log_prob = squashed_sample(*nets.actor(features))
        value, alpha = nets.critic.heads(judged, action).amin(0), self.alpha(nets)
        surplus = self.settings.entropy_drop * self.action_size - log_prob.detach().mean()
        return {
            "actor_loss": (alpha.detach() * log_prob - value).mean(),
            "alpha_loss": alpha * surplus,
        }

    def figures(self, nets: "Networks") -> dict[str, Tensor]:
        return {"alpha": self.alpha(nets)}
