"""seqa-plus, this project's own method: the foreground is found from motion, not from reward.

Actor and critic learn from a short code of each frame, which `sight` finds and learns to see.
"""

from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from seqa.algorithms.sac import Critic, Target
from seqa.algorithms.sight import Sighted
from seqa.config import setting
from seqa.errors import SeqaError
from seqa.networks.heads import PredictiveQ, Projection, normed_layer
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
        prediction: float = 30.0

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
        def forecast_size(self) -> int:
            return self.code_size

        @property
        def update_bytes(self) -> int:
            return 8 * self.hidden_size * (self.batch_size + 8 * self.hidden_size)

    settings: Settings
    presets: ClassVar[Presets] = {
        "paper": SIZED["paper"] | {"decoder_channels": 32},
        "quick": SIZED["quick"] | {"eval_every": 10_000},
        "fast": SIZED["fast"] | {"batch_size": 512, "masker_batch": 64},
    }

    def make_networks(self) -> tuple[Critic, Projection, nn.Module | None]:
        s = self.settings
        if s.cameras > 1:
            raise SeqaError(
                "seqa-plus sees one camera. Name it with --image-key, or use --algo seqa."
            )
        self.make_code()
        trunk = nn.Sequential(normed_layer(s.frame_stack * self.code_size, s.hidden_size))
        sizes = (self.feature_size + self.action_size, s.hidden_size, self.code_size)
        value = self.learner.make_heads() if self.learner.discrete else PredictiveQ(*sizes)
        return (
            Critic(trunk, Projection(s.hidden_size, s.feature_size), value),
            Projection(s.hidden_size, s.feature_size),
            self.learner.make_actor(),
        )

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

    def jittered(self, batch: Batch) -> Batch:
        """The target gets no noise, as in SVEA."""
        return batch.showing(self.jitter(batch.obs), self.pose_and_motion(batch.next_obs))

    def forecast_goal(self, replayed: Batch, target: Target) -> tuple[Tensor, Tensor | float]:
        change = (replayed.next_obs - replayed.obs)[:, -self.code_size :]
        return change * self.motion_gain / self.settings.n_step**0.5, self.code_length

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
