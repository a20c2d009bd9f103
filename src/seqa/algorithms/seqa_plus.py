"""seqa-plus, this project's own method: the foreground is found from motion, not from reward.

The colours that move give each training frame a silhouette, and actor and critic learn from its
moments. A masker learns to find that silhouette again after it has been recoloured and pasted onto
generated scenes. The trained policy sees through the masker.
"""

from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa import augment, disguises
from seqa.accelerate import full_precision
from seqa.algorithms.sac import SAC, Auxiliary, Critic, frozen_copy
from seqa.config import setting
from seqa.errors import SeqaError
from seqa.networks.aligner import Aligner, resample
from seqa.networks.foreground import Backdrop, ColourKey, Maps, Parts, some
from seqa.networks.heads import NormedMLP, PredictiveQ, Projection, normed_layer
from seqa.networks.segmenter import Segmenter
from seqa.networks.silhouettes import Moments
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
        parts: int = setting(4, "most hues of the foreground that get moments of their own", 0, 16)
        backdrop: bool = setting(True, "also find dim things, and those of the scenery's colours")
        moment_noise: float = setting(0.3, "most noise on the moments, whose scale is 1", 0, 10)
        prediction: float = setting(30.0, "weight of the critic's forecast of the moments", 0)
        paste: bool = setting(True, "the masker learns on generated scenes too")
        recolour: float = setting(0.5, "largest relative change of a colour channel", 0, 1)
        faults: float = setting(0.5, "share of its frames with other light and a poor sensor", 0, 1)
        align: bool = setting(True, "find and undo a turn or zoom of the camera")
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
    logged = ("forecast_loss", "aligner_loss")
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
        self.part_moments = Moments(s.image_size // 2, 3, thick=False, smooth=False)
        self.code_size = self.moments.size + s.parts * self.part_moments.size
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
        s = self.settings
        self.key = ColourKey()
        self.backdrop = Backdrop(s.image_size) if s.backdrop else None
        self.parts = Parts(s.parts, s.image_size) if s.parts else None
        self.masker = Segmenter(s.decoder_channels, s.image_size, s.parts)
        self.steady_masker = frozen_copy(self.masker)
        if s.align:
            self.aligner = Aligner(s.image_size)
            self.steady_aligner = frozen_copy(self.aligner)
        self.register_buffer("code_mean", torch.zeros(self.code_size))
        self.register_buffer("code_gain", torch.ones(self.code_size))
        self.register_buffer("motion_gain", torch.ones(()))

    def critic_modules(self) -> list[nn.Module]:
        return [self.critic, self.forecaster] if self.forecaster else [self.critic]

    def uses_overlays(self) -> bool:
        return self.settings.paste

    def calibrate(self, frames: Tensor) -> None:
        """Find the foreground, then give the moments and their changes a scale of 1."""
        self.key.fit(frames, faint=self.settings.backdrop)
        if self.backdrop:
            self.backdrop.fit(frames, self.key)
        used = torch.ones(self.code_size, dtype=torch.bool, device=frames.device)
        if self.parts:
            self.parts.fit(some(frames), self.encoded_part(some(frames)))
            used[self.moments.size :] = self.parts.found.repeat_interleave(self.part_moments.size)
        moments = torch.cat([self.all_moments(self.true_maps(it)) for it in frames.split(50)])
        self.code_mean.copy_(moments.mean(0))
        moments = moments[:, used]
        spread = moments.std(0, correction=0)
        if spread.max() < 1e-4:
            raise SeqaError(
                "seqa-plus saw nothing move against a calm background of another colour, so it "
                "would be blind. Start a run with more --random-steps, or with --algo svea."
            )
        # Halfway to equal spreads: small moments count, but their noise is not blown up.
        gain = (spread + 0.2 * spread.mean()).rsqrt()
        gain /= root_mean_square(spread * gain).clamp(min=1e-2)
        self.code_gain.zero_().masked_scatter_(used, gain)
        motion = root_mean_square((moments - moments.roll(1, 0)) * gain)
        self.motion_gain.copy_(1 / motion.clamp(min=0.1))

    def encoded_part(self, frames: Tensor) -> Tensor:
        kept: Tensor = self.key(frames)
        return kept.maximum(self.backdrop(frames)) if self.backdrop else kept

    def true_maps(self, frames: Tensor) -> Maps:
        """Of frames of the training scene."""
        whole = self.encoded_part(frames)
        return Maps(whole, self.parts(frames, whole) if self.parts else None)

    def all_moments(self, maps: Maps) -> Tensor:
        whole: Tensor = self.moments(maps.whole)
        return whole if maps.parts is None else torch.cat([whole, self.part_moments(maps.parts)], 1)

    def describe(self, maps: Maps) -> Tensor:
        with full_precision(maps.whole):
            return (self.all_moments(maps) - self.code_mean) * self.code_gain

    def encode(self, frames: Tensor) -> Tensor:
        return self.describe(self.true_maps(frames))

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
        return loss + self.settings.prediction * error, batch, [batch.obs]

    def features_from(self, maps: Maps, state: Tensor) -> Tensor:
        codes = self.describe(maps).reshape(state.shape[0], -1)
        return self.policy_features(self.critic.trunk(self.pose_and_motion(codes)), state)

    def seen_maps(self, frames: Tensor) -> Maps:
        return from_logits(self.steady_masker(frames, self.key.likeness(frames)))

    def aligned(self, images: Tensor) -> Tensor:
        """One view serves a whole stack, so that its error is never taken for motion."""
        if not self.settings.align:
            return images
        moved, view = self.steady_aligner(images[:, -3:])
        return torch.where(moved, resample(images, view), images)

    def actor_features(self, pixels: Tensor, state: Tensor) -> Tensor:
        frames = self.aligned(self.acting_view(pixels)).reshape(-1, 3, *pixels.shape[2:])
        return self.features_from(self.seen_maps(frames), state)

    @torch.no_grad()
    def sampled_action(self, pixels: Tensor, state: Tensor) -> Tensor:
        """Training acts through the colour key, as it learns, and so never waits for the masker."""
        maps = self.true_maps(pixels.reshape(-1, 3, *pixels.shape[2:]))
        return self.learner.exploring_action(self, self.features_from(maps, state))

    def auxiliary(self) -> Auxiliary:
        s, pairs = self.settings, [(self.steady_masker, self.masker)]
        pairs += [(self.steady_aligner, self.aligner)] if s.align else []
        return Auxiliary(
            self.sight_loss, [it for _, it in pairs], s.masker_lr, s.masker_every, s.masker_batch,
            [(*pair, 0.005) for pair in pairs], name="masker",
        )  # fmt: skip

    def sight_loss(self, batch: Batch) -> Tensor:
        loss = self.mask_loss(batch.obs[:, -3:])
        if not self.settings.align:
            return loss
        return loss + self.view_loss(torch.cat([batch.obs[:, :3], batch.next_obs[:, -3:]]))

    def mask_loss(self, frames: Tensor) -> Tensor:
        """Only the masker sees these disguises: as the critic's they are slower, and no better."""
        s, truth = self.settings, self.true_maps(frames)
        bank = self.bank if s.paste else None
        seen = disguises.restaged(augment.to_unit(frames), truth.whole, bank, s.recolour)
        seen = disguises.faulty(seen, s.faults)
        logits = self.masker(seen, self.key.likeness(seen))
        # A speck far from the body costs little cross-entropy, but moves the moments far.
        found, wanted = self.describe(from_logits(logits)), self.describe(truth)
        error = F.smooth_l1_loss(found, wanted, beta=0.1) * (self.code_size / self.moments.size)
        if truth.parts is not None:
            shares = truth.parts / truth.parts.sum((2, 3), keepdim=True).clamp(min=1)
            surprise = -shares.flatten(2) * logits.parts.flatten(2).log_softmax(2)
            error = error + 0.3 * surprise.sum((1, 2)).mean()
        pixelwise = F.binary_cross_entropy_with_logits(logits.whole, truth.whole)
        return pixelwise + 0.3 * truth.whole.mean() * error

    def view_loss(self, frames: Tensor) -> Tensor:
        s, mask = self.settings, augment.halved(self.key(frames))
        small = augment.halved(augment.to_unit(frames))
        small = disguises.restaged(small, mask, None, s.recolour)
        strangers = len(frames) // 4 * s.paste
        if strangers:
            scenes = disguises.calm_scenery(small[-strangers:], self.bank)
            small = torch.cat([small[:-strangers], scenes.lerp(small[-strangers:], mask[-strangers:])])
        loss = self.aligner.loss(small, strangers)
        self.log("aligner_loss", loss)
        return loss

    def explain(self, images: Tensor, state: Tensor, action: Tensor) -> Tensor:
        masks = self.seen_maps(self.aligned(images[:, -3:])).whole
        if not self.settings.align:
            return masks
        moved, view = self.steady_aligner(images[:, -3:])
        return torch.where(moved, resample(masks, view.inverse()), masks)


def from_logits(logits: Maps) -> Maps:
    whole, parts = logits
    if parts is not None:  # each has a peak of 1, as the true ones have
        parts = (parts - parts.amax((2, 3), keepdim=True)).clamp(min=-10).exp()
    return Maps(whole.sigmoid(), parts)


def root_mean_square(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()
