"""The plain method, which every other extends through its hooks.

A method holds the networks, and says which views the critic and the actor learn from. It has its
default learner's name, but serves any.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from seqa import accelerate, augment, config
from seqa.encoders import Encoder
from seqa.errors import SeqaError
from seqa.learners.base import Learner
from seqa.networks.heads import NormedMLP, PredictiveQ, Projection
from seqa.networks.saliency import guided_gradient, strongest_pixels
from seqa.presets import PRESETS, Presets
from seqa.replay import Batch

M = TypeVar("M", bound=nn.Module)


@dataclasses.dataclass
class Auxiliary:
    """A further loss, which the core steps with its own Adam after the actor and the target."""

    loss: Callable[..., Tensor]
    modules: list[nn.Module]
    lr: float
    every: int = 1
    # With a size, the loss gets a fresh batch of unjittered bytes instead of the critic's batch.
    batch_size: int | None = None
    # (copy, original, rate): the copy moves toward the original after each step.
    averaged: Sequence[tuple[nn.Module, nn.Module, float]] = ()
    name: str = "auxiliary"  # it is logged as NAME_loss
    with_bytes: bool = False  # the loss also gets the critic's batch as it was replayed


class Critic(nn.Module):
    def __init__(self, trunk: nn.Module, projection: Projection, heads: nn.Module) -> None:
        super().__init__()
        self.trunk, self.projection, self.heads = trunk, projection, heads

    def features(self, images: Tensor, state: Tensor) -> Tensor:
        return self.projection(self.trunk(images), state)

    def forward(self, images: Tensor, state: Tensor, action: Tensor) -> Tensor:
        return self.heads(self.features(images, state), action)


class CriticPass(NamedTuple):
    """What the critic computed for its views, which are joined along the batch axis."""

    maps: Tensor
    features: Tensor
    values: Tensor  # (heads, views, batch)


class Target(NamedTuple):
    value: Tensor
    features: Tensor  # of s', by the target's networks


class Encoded(NamedTuple):
    """A view that the critic has encoded already."""

    images: Tensor
    maps: Tensor
    features: Tensor


def frozen_copy(module: M) -> M:
    return copy.deepcopy(module).requires_grad_(False)


def joined(views: list[Tensor]) -> Tensor:
    return views[0] if len(views) == 1 else torch.cat(views)


class SAC(nn.Module):
    class Settings(config.Settings):
        # Given by `seqa.resolve`, which joins these settings with theirs.
        learner_kind: ClassVar[type[Learner]]
        encoder_kind: ClassVar[type[Encoder]]

    settings: Settings
    presets: ClassVar[Presets] = PRESETS
    own_learner = "sac"
    logged: ClassVar[tuple[str, ...]] = ()  # the names that its hooks give to `log`
    # Above 0, actor and critic learn from `encode`'s numbers for each frame, not from its pixels.
    code_size = 0
    step: Tensor  # the training step, for schedules

    def __init__(self, settings: Settings, action_size: int, state_size: int = 0) -> None:
        super().__init__()
        self.settings, self.action_size, self.state_size = settings, action_size, state_size
        self.map_size = settings.map_size
        self.feature_size = settings.feature_size + state_size
        self.learner = settings.learner_kind(settings, self.feature_size, action_size)
        critic, projection, actor = self.make_networks()
        self.critic, self.target = critic, frozen_copy(critic)
        if not self.learner.target_trunk:
            del self.target.trunk
        self.has_actor = actor is not None
        if actor is not None:
            if not settings.shared_features:
                self.actor_projection = projection
            self.actor = actor
        self.forecaster = None
        if settings.forecast_size and not isinstance(critic.heads, PredictiveQ):
            sizes = (self.feature_size + action_size, settings.hidden_size, settings.forecast_size)
            self.forecaster = NormedMLP(*sizes)
        self.learner.build(self)
        self.register_buffer("step", torch.zeros(()), persistent=False)
        self.bank = torch.empty(0)  # the overlay images, once training starts
        self.tallies: dict[str, Tensor] = {}  # then too: each figure's sum and count, on the device
        self.build()

    @classmethod
    def task_defaults(cls, task: str, preset: str) -> dict[str, Any]:
        """Changes to the preset for one task."""
        return {}

    # Hooks. They take and return tensors, and never step an optimiser or touch the host.

    def make_networks(self) -> tuple[Critic, Projection, nn.Module | None]:
        """The critic, the actor's projection and the actor."""
        heads, size = self.learner.make_heads(), self.settings.feature_size
        projection = Projection(self.map_size, size)
        critic = Critic(self.make_trunk(), projection, heads)
        return critic, Projection(self.map_size, size), self.learner.make_actor()

    def build(self) -> None:
        """Add the method's own networks."""

    def make_trunk(self) -> nn.Module:
        return self.settings.encoder_kind.make(self.settings)

    def critic_modules(self) -> list[nn.Module]:
        """What the critic's loss trains."""
        return [self.critic]

    def uses_overlays(self) -> bool:
        """Whether training must fill `bank`."""
        return False

    def calibrate(self, frames: Tensor) -> None:
        """Fit buffers to the random steps' frames, once, before the first update."""

    def encode(self, frames: Tensor) -> Tensor:
        """From frames of bytes to (frames, code_size). The replay keeps the result."""
        raise NotImplementedError(f"{type(self).__name__} sets code_size, so it needs encode().")

    def encoded_part(self, frames: Tensor) -> Tensor | None:
        """How much of each pixel the code keeps, as (frames, 1, size, size), for a picture."""
        return None

    def jitter(self, pixels: Tensor) -> Tensor:
        """From replayed bytes to the floats that learning sees. Drawn anew for s and for s'."""
        if self.settings.jitter == "shift":
            pixels = augment.shift(pixels, self.settings.shift_pad)
        elif self.settings.jitter == "crop":
            pixels = augment.crop(pixels, self.settings.image_size)
        return augment.to_unit(pixels)

    def preprocess(self, images: Tensor) -> Tensor:
        """Applied to all that any network sees: in learning, targets, acting and export."""
        return images

    def critic_views(self, batch: Batch) -> Sequence[Tensor | Encoded]:
        """Images whose values are all regressed to the one TD target. Encoded ones come last."""
        return [batch.obs]

    def td_noise(self, values: Tensor) -> Tensor | float:
        """Added inside the TD error, whose shape is (heads, views, batch)."""
        return 0.0

    def forecast_goal(self, replayed: Batch, target: Target) -> tuple[Tensor, Tensor | float]:
        """What the critic forecasts, and a factor on the error's weight.

        The values' variance keeps the two losses in proportion, whatever the rewards' scale.
        """
        return target.features[:, : self.settings.feature_size], target.value.var()

    def extra_critic_loss(self, batch: Batch, seen: CriticPass) -> Tensor | float:
        return 0.0

    def actor_views(self, batch: Batch, critic_views: list[Tensor]) -> list[Tensor]:
        """Images that the actor learns from. The critic scores all its actions on the first."""
        return [batch.obs]

    def auxiliary(self) -> Auxiliary | None:
        return None

    def explain(self, images: Tensor, state: Tensor, action: Tensor) -> Tensor:
        """The newest frame's mask, in [0, 1]: (batch, cameras or 1, size, size)."""
        return self.saliency(images, state, action, 0.95)[:, -self.settings.cameras :, 0].float()

    # The core.

    def log(self, name: str, value: Tensor) -> None:
        """Add a number to the mean that the next row of metrics shows."""
        if name in self.tallies:
            value = value.detach().float().mean()
            self.tallies[name].add_(torch.stack([value, torch.ones_like(value)]))
        elif self.tallies:
            raise SeqaError(f"Add {name!r} to your class's tuple `logged`, to log it.")

    def jittered(self, batch: Batch) -> Batch:
        return batch.showing(self.jitter(batch.obs), self.jitter(batch.next_obs))

    def encoded(self, images: Tensor, state: Tensor) -> Encoded:
        maps = self.critic.trunk(self.preprocess(images))
        return Encoded(images, maps, self.critic.projection(maps, state))

    def saliency(self, images: Tensor, state: Tensor, action: Tensor, quantile: float) -> Tensor:
        def first_value(inputs: Tensor) -> Tensor:
            return self.critic(inputs, state, action)[0]

        gradient = accelerate.uncompiled(guided_gradient)(
            self.critic, first_value, self.preprocess(images)
        )
        return strongest_pixels(gradient, quantile)

    def acting_view(self, pixels: Tensor) -> Tensor:
        return augment.to_unit(augment.centre_crop(pixels, self.settings.image_size))

    def policy_features(self, maps: Tensor, state: Tensor) -> Tensor:
        return getattr(self, "actor_projection", self.critic.projection)(maps, state)

    def target_features(self, images: Tensor, state: Tensor, maps: Tensor | None = None) -> Tensor:
        """`maps` are the online trunk's, if they are at hand."""
        if self.learner.target_trunk:
            return self.target.features(images, state)
        return self.target.projection(self.critic.trunk(images) if maps is None else maps, state)

    def actor_features(self, pixels: Tensor, state: Tensor) -> Tensor:
        maps = self.critic.trunk(self.preprocess(self.acting_view(pixels)))
        return self.policy_features(maps, state)

    def mean_action(self, pixels: Tensor, state: Tensor) -> Tensor:
        return self.learner.best_action(self, self.actor_features(pixels, state))

    @torch.no_grad()
    def sampled_action(self, pixels: Tensor, state: Tensor) -> Tensor:
        return self.learner.exploring_action(self, self.actor_features(pixels, state))

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Target:
        images, state = self.preprocess(batch.next_obs), batch.next_state
        images = images if self.code_size else accelerate.conv_input(images)  # for both trunks
        maps = self.critic.trunk(images)
        features = self.target_features(images, state, maps)
        value = self.learner.next_value(self, self.policy_features(maps, state), features)
        return Target(batch.reward + batch.discount * value, features)

    def values_and_forecast(self, features: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        heads = self.critic.heads
        if isinstance(heads, PredictiveQ):
            return heads.predict(features, action)
        if self.forecaster is None:
            return heads(features, action), features[:, :0]
        return heads(features, action), self.forecaster(torch.cat([features, action], 1))

    def critic_loss(self, replayed: Batch) -> tuple[Tensor, Batch, list[Tensor]]:
        """The loss, with the jittered batch and the views, which the later losses reuse."""
        batch = self.jittered(replayed)
        target = self.td_target(batch)
        given = self.critic_views(batch)
        views = [view.images if isinstance(view, Encoded) else view for view in given]
        passes = [view for view in given if isinstance(view, Encoded)]
        if fresh := views[: len(views) - len(passes)]:
            passes.insert(0, self.encoded(joined(fresh), batch.state.repeat(len(fresh), 1)))
        maps = joined([part.maps for part in passes])
        features = joined([part.features for part in passes])
        values, forecast = self.values_and_forecast(features, batch.action.repeat(len(views), 1))
        values = values.unflatten(1, (len(views), -1))
        loss = (values + self.td_noise(values) - target.value).square().mean((1, 2)).sum()
        if self.settings.prediction:
            goal, factor = self.forecast_goal(replayed, target)
            error = (forecast.unflatten(0, (len(views), -1)) - goal).square().mean()
            self.log("forecast_loss", error)
            loss = loss + self.settings.prediction * factor * error
        loss = loss + self.extra_critic_loss(batch, CriticPass(maps, features, values))
        return loss, batch, [view.detach() for view in views]

    def actor_losses(self, batch: Batch, critic_views: list[Tensor]) -> dict[str, Tensor]:
        """None of them reaches the trunk."""
        with torch.no_grad():
            views = self.actor_views(batch, critic_views)
            maps = self.critic.trunk(self.preprocess(joined(views)))
            state = batch.state.repeat(len(views), 1)
            features = self.critic.projection(maps, state)
        judged = features[: len(batch.obs)].repeat(len(views), 1)
        if not self.settings.shared_features:
            features = self.actor_projection(maps, state)
        return self.learner.actor_losses(self, features, judged)


def trainable(modules: Iterable[nn.Module | None]) -> list[nn.Parameter]:
    present = nn.ModuleList(module for module in modules if module is not None)
    return [p for p in present.parameters() if p.requires_grad]
