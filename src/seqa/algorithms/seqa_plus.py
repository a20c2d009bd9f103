"""seqa-plus, this project's own method: the foreground is found from motion, not from reward.

Actor and critic learn from a short code of each frame, which `sight` finds and learns to see.
"""

from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa.algorithms.sac import Critic
from seqa.algorithms.sight import Sighted
from seqa.config import setting
from seqa.errors import SeqaError
from seqa.networks.heads import NormedMLP, PredictiveQ, Projection, normed_layer
from seqa.presets import PRESETS, Presets
from seqa.replay import Batch

# Its learner has no convolutions to shrink, so a preset gives it only these.
SIZES = (
    "steps", "rendering", "feature_size", "hidden_size", "decoder_channels", "replay_capacity",
    "eval_episodes", "eval_every", "curve_episodes", "best_episodes",
)  # fmt: skip
SIZED = {name: {k: v for k, v in preset.items() if k in SIZES} for name, preset in PRESETS.items()}


class SEQAPlus(Sighted):
    class Settings(Sighted.Settings):
        heads: Literal["twin", "single"] = "single"
        # Returns stay at one step: longer ones help the swing-up, but slow walker and finger.
        discount: float = 0.95
        initial_alpha: float = 0.05
        alpha_lr: float = 3e-4
        entropy_drop: float = 0.5
        weight_decay: float = 0.1
        encoder_tau: float = 0.04
        critic_tau: float = 0.04
        policy_horizon: int = 1000
        moment_noise: float = setting(0.3, "most noise on the moments, whose scale is 1", 0, 10)
        prediction: float = setting(30.0, "weight of the critic's forecast of the moments", 0)

        def __post_init__(self) -> None:
            super().__post_init__()
            for name, own in (("jitter", "none"), ("encoder", "cnn"), ("heads", "single")):
                if getattr(self, name) != own:
                    raise SeqaError(f"seqa-plus has its own networks. Leave --{name} out.")

        @property
        def trunk_size(self) -> int:
            return 1  # no convolution shrinks its image

        @property
        def map_size(self) -> int:
            return self.hidden_size

        @property
        def update_bytes(self) -> int:
            return 8 * self.hidden_size * (self.batch_size + 8 * self.hidden_size)

    settings: Settings
    presets: ClassVar[Presets] = {
        "paper": SIZED["paper"] | {"decoder_channels": 32},
        "quick": SIZED["quick"] | {"eval_every": 10_000},
        "fast": SIZED["fast"] | {"batch_size": 512, "masker_batch": 64},
    }
    logged = ("forecast_loss", *Sighted.logged)

    def make_networks(self) -> tuple[Critic, Projection, nn.Module | None]:
        s = self.settings
        if s.cameras > 1:
            raise SeqaError(
                "seqa-plus sees one camera. Name it with --image-key, or use --algo seqa."
            )
        self.make_code()
        trunk = nn.Sequential(normed_layer(s.frame_stack * self.code_size, s.hidden_size))
        sizes = (self.feature_size + self.action_size, s.hidden_size, self.code_size)
        # A discrete learner's heads value all actions at once, so the forecast needs its own.
        value = self.learner.make_heads() if self.learner.discrete else PredictiveQ(*sizes)
        self.forecaster = NormedMLP(*sizes) if self.learner.discrete else None
        return (
            Critic(trunk, Projection(s.hidden_size, s.feature_size), value),
            Projection(s.hidden_size, s.feature_size),
            self.learner.make_actor(),
        )

    def critic_modules(self) -> list[nn.Module]:
        return [self.critic, self.forecaster] if self.forecaster else [self.critic]

    def pose_and_motion(self, codes: Tensor) -> Tensor:
        """From a stack's codes to the newest one, then the changes between them."""
        size = self.code_size
        motion = self.motion_gain * (codes[:, size:] - codes[:, :-size])
        return torch.cat([codes[:, -size:], motion], 1)

    def jitter(self, pixels: Tensor) -> Tensor:
        inputs = self.pose_and_motion(pixels)
        # Most samples get little noise, or fine control could not be learnt. The masker's own
        # errors, as the noise, suit the walker but spoil both cartpoles.
        strength = torch.rand(len(pixels), 1, device=pixels.device).square()
        strength = strength * (self.code_gain > 0).repeat(self.settings.frame_stack)
        return inputs.addcmul(torch.randn_like(inputs), strength, value=self.settings.moment_noise)

    def value_and_forecast(self, features: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        heads = self.critic.heads
        if isinstance(heads, PredictiveQ):
            return heads.predict(features, action)
        assert self.forecaster is not None
        return heads(features, action)[0], self.forecaster(torch.cat([features, action], 1))

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Batch, list[Tensor]]:
        size = self.code_size
        change = batch.next_obs[:, -size:] - batch.obs[:, -size:]
        change = change * self.motion_gain / self.settings.n_step**0.5
        next_obs = self.pose_and_motion(batch.next_obs)  # the target gets no noise, as in SVEA
        batch = batch.showing(self.jitter(batch.obs), next_obs)
        features = self.critic.features(batch.obs, batch.state)
        value, forecast = self.value_and_forecast(features, batch.action)
        loss, error = F.mse_loss(value, self.td_target(batch)), F.mse_loss(forecast, change)
        self.log("forecast_loss", error)
        return loss + self.settings.prediction * self.code_length * error, batch, [batch.obs]

    def features_from(self, codes: Tensor, state: Tensor) -> Tensor:
        codes = codes.reshape(state.shape[0], -1)
        return self.policy_features(self.critic.trunk(self.pose_and_motion(codes)), state)

    def actor_features(self, pixels: Tensor, state: Tensor) -> Tensor:
        return self.features_from(self.seen_codes(pixels), state)

    @torch.no_grad()
    def sampled_action(self, pixels: Tensor, state: Tensor) -> Tensor:
        """Training acts through the key, as it learns, and so never waits for the masker."""
        codes = self.encode(pixels.reshape(-1, 3, *pixels.shape[2:]))
        return self.learner.exploring_action(self, self.features_from(codes, state))
