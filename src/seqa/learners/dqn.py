"""DQN (Mnih et al. 2015) for discrete actions: double, duelling and epsilon-greedy."""

from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor, nn

from seqa.config import setting
from seqa.learners.base import Learner, falling
from seqa.networks.heads import DuellingQ
from seqa.presets import Presets

if TYPE_CHECKING:
    from seqa.algorithms.sac import SAC as Networks


class DQN(Learner):
    class Settings(Learner.Settings):
        last_epsilon: float = setting(0.05, "the chance of a random action, in the end", 0, 1)
        epsilon_steps: int = setting(50_000, "steps in which it falls from 1", 1)

    settings: Settings
    presets: ClassVar[Presets] = {
        "paper": {"n_step": 3, "critic_lr": 1e-4},
        "quick": {"epsilon_steps": 5000},
        "fast": {"epsilon_steps": 20_000},
    }
    discrete = True

    def make_heads(self) -> nn.Module:
        return DuellingQ(self.feature_size, self.settings.hidden_size, self.action_size)

    def epsilon(self, nets: "Networks") -> Tensor:
        return falling(nets.step, 1, self.settings.last_epsilon, self.settings.epsilon_steps)

    def one_hot(self, choices: Tensor) -> Tensor:
        return (choices[:, None] == torch.arange(self.action_size, device=choices.device)).float()

    def random_actions(self, count: int, device: torch.device) -> Tensor:
        return self.one_hot(torch.randint(self.action_size, (count,), device=device))

    def best_action(self, nets: "Networks", features: Tensor) -> Tensor:
        return self.one_hot(nets.critic.heads(features).argmax(1))

    def exploring_action(self, nets: "Networks", features: Tensor) -> Tensor:
        count, device = len(features), features.device
        wandering = torch.rand(count, 1, device=device) < self.epsilon(nets)
        return self.random_actions(count, device).where(wandering, self.best_action(nets, features))

    def next_value(self, nets: "Networks", features: Tensor, target_features: Tensor) -> Tensor:
        return nets.target.heads(target_features, self.best_action(nets, features))[0]

    def figures(self, nets: "Networks") -> dict[str, Tensor]:
        return {"epsilon": self.epsilon(nets)}
