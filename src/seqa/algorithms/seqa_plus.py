"""seqa-plus, this project's own method: the foreground is found from motion, not from reward.

The colours that move give each training frame a silhouette, and actor and critic learn from its
moments. A masker learns to find that silhouette again after it has been recoloured and pasted onto
generated scenes. The trained policy sees through the masker.
"""

from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa import augment
from seqa.accelerate import full_precision
from seqa.algorithms.sac import SAC, Auxiliary, Critic, frozen_copy
from seqa.config import setting
from seqa.errors import SeqaError
from seqa.networks.heads import NormedMLP, PredictiveQ, Projection, normed_layer
from seqa.networks.segmenter import Segmenter
from seqa.networks.silhouettes import ColourKey, Moments
from seqa.presets import PRESETS, Presets
from seqa.replay import Batch

# Its learner has no convolutions to shrink, so a preset gives it only these.
SIZES = (
    "steps", "rendering", "feature_size", "hidden_size", "decoder_channels", "replay_capacity",
    "eval_episodes", "eval_every", "curve_episodes", "best_episodes",
)  # fmt: skip
SIZED = {name: {k: v for k, v in preset.items() if k in SIZES} for name, preset in PRESETS.items()}


class SEQAPlus(SAC):
    class Settings(SAC.Settings):
        heads: Literal["twin", "single"] = "single"
        # Returns stay at one step: longer ones help the swing-up, but slow walker and finger.
        discount: float = 0.95
        initial_alpha: float = 0.05
        alpha_lr: float = 3e-4
        entropy_drop: float = 0.5
        weight_decay: float = 0.1
        encoder_tau: float = 0.04
        critic_tau: float = 0.04
        moment_order: int = setting(6, "cosine moments along each axis of a silhouette", 1, 32)
        thick_parts: bool = setting(True, "also describe the silhouette's thick parts alone")
        moment_noise: float = setting(0.3, "most noise on the moments, whose scale is 1", 0, 10)
        prediction: float = setting(30.0, "weight of the critic's forecast of the moments", 0)
        paste: bool = setting(True, "the masker learns on generated scenes too")
        recolour: float = setting(0.5, "largest relative change of a colour channel", 0, 1)
        masker_lr: float = setting(3e-3, "Adam's rate for the masker", 0, 1)
        masker_batch: int = setting(8, "frames in a step of the masker", 1, 4096)
        masker_every: int = setting(3, "updates between the masker's steps", 1)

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
    logged = ("forecast_loss",)
    code_mean: Tensor
    code_gain: Tensor
    motion_gain: Tensor

    def make_networks(self) -> tuple[Critic, Projection, nn.Module | None]:
        s = self.settings
        if s.cameras > 1:
            raise SeqaError(
                "seqa-plus sees one camera. Name it with --image-key, or use --algo seqa."
            )
        self.moments = Moments(s.image_size, s.moment_order, s.thick_parts)
        self.code_size = self.moments.size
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

    def build(self) -> None:
        self.key = ColourKey()
        self.masker = Segmenter(self.settings.decoder_channels, self.settings.image_size)
        self.steady_masker = frozen_copy(self.masker)
        self.register_buffer("code_mean", torch.zeros(self.code_size))
        self.register_buffer("code_gain", torch.ones(self.code_size))
        self.register_buffer("motion_gain", torch.ones(()))

    def critic_modules(self) -> list[nn.Module]:
        return [self.critic, self.forecaster] if self.forecaster else [self.critic]

    def uses_overlays(self) -> bool:
        return self.settings.paste

    def calibrate(self, frames: Tensor) -> None:
        """Find the moving colours, then give the moments and their changes a scale of 1."""
        self.key.fit(frames)
        moments = torch.cat([self.moments(self.key(part)) for part in frames.split(50)])
        self.code_mean.copy_(moments.mean(0))
        spread = moments.std(0, correction=0)
        if spread.max() < 1e-4:
            raise SeqaError(
                "seqa-plus saw nothing move against a calm background of another colour, so it "
                "would be blind. Start a run with more --random-steps, or with --algo svea."
            )
        # Halfway to equal spreads: small moments count, but their noise is not blown up.
        gain = (spread + 0.2 * spread.mean()).rsqrt()
        self.code_gain.copy_(gain / root_mean_square(spread * gain).clamp(min=1e-2))
        motion = root_mean_square((moments - moments.roll(1, 0)) * self.code_gain)
        self.motion_gain.copy_(1 / motion.clamp(min=0.1))

    def describe(self, masks: Tensor) -> Tensor:
        with full_precision(masks):
            return (self.moments(masks) - self.code_mean) * self.code_gain

    def encode(self, frames: Tensor) -> Tensor:
        return self.describe(self.key(frames))

    def encoded_part(self, frames: Tensor) -> Tensor:
        kept: Tensor = self.key(frames)
        return kept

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
        return loss + self.settings.prediction * error, batch, [batch.obs]

    def features_from(self, masks: Tensor, state: Tensor) -> Tensor:
        codes = self.describe(masks).reshape(state.shape[0], -1)
        return self.policy_features(self.critic.trunk(self.pose_and_motion(codes)), state)

    def silhouettes(self, frames: Tensor) -> Tensor:
        return self.steady_masker(frames, self.key.likeness(frames)).sigmoid()

    def actor_features(self, pixels: Tensor, state: Tensor) -> Tensor:
        frames = self.acting_view(pixels).reshape(-1, 3, *pixels.shape[2:])
        return self.features_from(self.silhouettes(frames), state)

    @torch.no_grad()
    def sampled_action(self, pixels: Tensor, state: Tensor) -> Tensor:
        """Training acts through the colour key, as it learns, and so never waits for the masker."""
        masks = self.key(pixels.reshape(-1, 3, *pixels.shape[2:]))
        return self.learner.exploring_action(self, self.features_from(masks, state))

    def auxiliary(self) -> Auxiliary:
        s, averaged = self.settings, [(self.steady_masker, self.masker, 0.005)]
        return Auxiliary(
            self.mask_loss, [self.masker], s.masker_lr, s.masker_every, s.masker_batch, averaged,
            name="masker",
        )  # fmt: skip

    def mask_loss(self, batch: Batch) -> Tensor:
        frames = batch.obs[:, -3:]
        truth = self.key(frames)
        seen = self.disguised(augment.to_unit(frames), truth)
        logits = self.masker(seen, self.key.likeness(seen)).float()
        # A speck far from the body costs little cross-entropy, but moves the moments far.
        found, wanted = self.describe(logits.sigmoid()), self.describe(truth)
        error = F.smooth_l1_loss(found, wanted, beta=0.1)
        return F.binary_cross_entropy_with_logits(logits, truth) + 0.3 * truth.mean() * error

    def disguised(self, frames: Tensor, mask: Tensor) -> Tensor:
        """Body and ground are recoloured apart, and a generated scene may cover the ground.

        Only the masker sees these: as the critic's views they are slower, and no more general.
        """
        cover, change = torch.rand(2, len(frames), 1, 1, 1, device=frames.device)
        # Six scenes in ten are opaque, some are absent, and the rest let the real one through.
        opacity = (4 * cover - 0.6).clamp(0, 1) * self.settings.paste
        # In clutter, colour is most of what tells the body apart, so it changes seldom and little.
        strength = self.settings.recolour * (1 - 0.85 * opacity) * (change > 0.3 + 0.5 * opacity)
        spread = torch.rand(2, 2, len(frames), 3, 1, 1, device=frames.device) * 2 - 1
        gain, offset = strength * spread
        body, ground = (frames * (1 + gain)).add_(0.7 * offset).clamp_(0, 1)
        if self.settings.paste:
            colour = (frames * mask).mean((0, 2, 3), keepdim=True)
            ground = ground.lerp(augment.camouflage(frames, self.bank, colour), opacity)
        return ground.lerp(body, mask)

    def explain(self, images: Tensor, state: Tensor, action: Tensor) -> Tensor:
        return self.silhouettes(images[:, -3:])


def root_mean_square(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()
