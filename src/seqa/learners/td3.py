"""TD3 (Fujimoto et al. 2018) as DrQ-v2 has it: no target actor or trunk, and noise that falls."""

from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor, nn

from seqa.config import setting
from seqa.learners.base import Learner, falling
from seqa.networks.heads import MLP, NormedMLP
from seqa.presets import Presets

if TYPE_CHECKING:
    from seqa.algorithms.sac import SAC as Networks


class TD3(Learner):
    class Settings(Learner.Settings):
        first_noise: float = setting(1.0, "the action noise's first standard deviation", 0, 10)
        last_noise: float = setting(0.1, "its last", 0, 10)
        noise_steps: int = setting(100_000, "steps between the two", 1)
        noise_clip: float = setting(0.3, "the most noise in an update", 0, 10)

    settings: Settings
    presets: ClassVar[Presets] = {
        "paper": {
            "batch_size": 256, "n_step": 3, "critic_lr": 1e-4, "actor_lr": 1e-4, "actor_every": 1,
            "target_every": 1, "encoder_tau": 0.01, "updates_per_step": 0.5, "random_steps": 2000,
            "burst": False,
        },
        "quick": {"noise_steps": 10_000, "last_noise": 0.2, "actor_lr": 3e-4},
        "fast": {"noise_steps": 50_000, "actor_lr": 4e-4},
    }  # fmt: skip
    target_trunk = False

    def make_actor(self) -> nn.Module:
        kind = MLP if self.settings.heads == "twin" else NormedMLP
        return kind(self.feature_size, self.settings.hidden_size, self.action_size)

    def spread(self, nets: "Networks") -> Tensor:
        s = self.settings
        return falling(nets.step, s.first_noise, s.last_noise, s.noise_steps)

    def best_action(self, nets: "Networks", features: Tensor) -> Tensor:
        return nets.actor(features).tanh()

    def noisy_action(self, nets: "Networks", features: Tensor, clip: float) -> Tensor:
        mean = self.best_action(nets, features)
        noise = self.spread(nets) * torch.randn(mean.shape, device=mean.device)
        action = mean + noise.clamp(-clip, clip)
        return action + (action.clamp(-1, 1) - action).detach()  # the gradient ignores the bounds

    def exploring_action(self, nets: "Networks", features: Tensor) -> Tensor:
        return self.noisy_action(nets, features, 2.0)

    def next_value(self, nets: "Networks", features: Tensor, target_features: Tensor) -> Tensor:
        action = self.noisy_action(nets, features, self.settings.noise_clip)
        return nets.target.heads(target_features, action).amin(0)

    def actor_losses(self, nets: "Networks", features: Tensor, judged: Tensor) -> dict[str, Tensor]:
        action = self.noisy_action(nets, features, self.settings.noise_clip)
        return {"actor_loss": -nets.critic.heads(judged, action).amin(0).mean()}

    def figures(self, nets: "Networks") -> dict[str, Tensor]:
        return {"action_noise": self.spread(nets)}
