"""Soft actor-critic from pixels: the core that every method extends through its hooks.

`SAC` holds the networks and the losses. `Learner` steps them on schedule.
"""

import contextlib
import copy
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from seqa import accelerate, augment, config
from seqa.networks.heads import Actor, NormedActor, Projection, SingleQ, SquashedGaussian, TwinQ
from seqa.networks.saliency import guided_gradient, strongest_pixels
from seqa.networks.trunks import plain_trunk
from seqa.presets import PRESETS, Presets
from seqa.replay import Batch, Observation, Replay

CALIBRATION_FRAMES = 1000
M = TypeVar("M", bound=nn.Module)


@dataclasses.dataclass
class Auxiliary:
    """A further loss, which the core steps with its own Adam after the actor and the target."""

    loss: Callable[[Batch], Tensor]
    modules: list[nn.Module]
    lr: float
    every: int = 1
    # With a size, the loss gets a fresh batch of unjittered bytes instead of the critic's batch.
    batch_size: int | None = None
    # (copy, original, rate): the copy moves toward the original after each step.
    averaged: Sequence[tuple[nn.Module, nn.Module, float]] = ()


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
    values: Tensor  # (2, views, batch)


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
        pass

    settings: Settings
    presets: ClassVar[Presets] = PRESETS
    # Above 0, actor and critic learn from `encode`'s numbers for each frame, not from its pixels.
    code_size = 0

    def __init__(self, settings: Settings, action_size: int, state_size: int = 0) -> None:
        super().__init__()
        self.settings, self.action_size, self.state_size = settings, action_size, state_size
        self.map_size = settings.conv_channels * settings.trunk_size**2
        self.feature_size = settings.feature_size + state_size
        critic, projection, actor = self.make_networks()
        self.critic, self.target = critic, frozen_copy(critic)
        self.actor_projection, self.actor = projection, actor
        self.log_alpha = nn.Parameter(torch.tensor(math.log(settings.initial_alpha)))
        self.bank = torch.empty(0)  # the overlay images, once training starts
        self.build()

    # Hooks. They take and return tensors, and never step, log or touch the host.

    def make_networks(self) -> tuple[Critic, Projection, SquashedGaussian]:
        """The critic, the actor's projection and the actor."""
        s = self.settings
        twin, inputs = s.heads == "twin", self.feature_size + self.action_size
        heads = (
            TwinQ(inputs, s.hidden_size, s.critic_norm) if twin else SingleQ(inputs, s.hidden_size)
        )
        projection = Projection(self.map_size, s.feature_size)
        return (
            Critic(self.make_trunk(), projection, heads),
            Projection(self.map_size, s.feature_size),
            (Actor if twin else NormedActor)(self.feature_size, s.hidden_size, self.action_size),
        )

    def build(self) -> None:
        """Add the method's own networks."""

    def make_trunk(self) -> nn.Module:
        return plain_trunk(self.settings)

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
        """Added inside the TD error, whose shape is (2, views, batch)."""
        return 0.0

    def extra_critic_loss(self, batch: Batch, seen: CriticPass) -> Tensor | float:
        return 0.0

    def actor_views(self, batch: Batch, critic_views: list[Tensor]) -> list[Tensor]:
        """Images that the actor learns from. The critic scores all its actions on the first."""
        return [batch.obs]

    def auxiliary(self) -> Auxiliary | None:
        return None

    def explain(self, images: Tensor, state: Tensor, action: Tensor) -> Tensor:
        """What `seqa show` draws for the newest frame: (batch, 1, size, size) in [0, 1]."""
        return self.saliency(images, state, action, 0.95)[:, -1].float()

    # The core.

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

    def actor_features(self, pixels: Tensor, state: Tensor) -> Tensor:
        maps = self.critic.trunk(self.preprocess(self.acting_view(pixels)))
        return self.actor_projection(maps, state)

    def mean_action(self, pixels: Tensor, state: Tensor) -> Tensor:
        mean: Tensor = self.actor(self.actor_features(pixels, state))[0]
        return mean.tanh()

    @torch.no_grad()
    def sampled_action(self, pixels: Tensor, state: Tensor) -> Tensor:
        return self.actor.sample(self.actor_features(pixels, state))[0]

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Tensor:
        images = accelerate.conv_input(self.preprocess(batch.next_obs))
        features = self.actor_projection(self.critic.trunk(images), batch.next_state)
        action, log_prob = self.actor.sample(features)
        value: Tensor = self.target(images, batch.next_state, action).amin(0)
        return batch.reward + batch.discount * (value - self.log_alpha.exp() * log_prob)

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Batch, list[Tensor]]:
        """The loss, with the jittered batch and the views, which the later losses reuse."""
        batch = batch.showing(self.jitter(batch.obs), self.jitter(batch.next_obs))
        target = self.td_target(batch)
        given = self.critic_views(batch)
        views = [view.images if isinstance(view, Encoded) else view for view in given]
        passes = [view for view in given if isinstance(view, Encoded)]
        if fresh := views[: len(views) - len(passes)]:
            passes.insert(0, self.encoded(joined(fresh), batch.state.repeat(len(fresh), 1)))
        maps = joined([part.maps for part in passes])
        features = joined([part.features for part in passes])
        values = self.critic.heads(features, batch.action.repeat(len(views), 1))
        values = values.unflatten(1, (len(views), -1))
        loss = (values + self.td_noise(values) - target).square().mean((1, 2)).sum()
        loss = loss + self.extra_critic_loss(batch, CriticPass(maps, features, values))
        return loss, batch, [view.detach() for view in views]

    def actor_loss(self, batch: Batch, critic_views: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The actor's loss and the temperature's. Neither reaches the trunk."""
        with torch.no_grad():
            views = self.actor_views(batch, critic_views)
            maps = self.critic.trunk(self.preprocess(joined(views)))
            judged = self.critic.projection(maps[: len(batch.obs)], batch.state)
        features = self.actor_projection(maps, batch.state.repeat(len(views), 1))
        action, log_prob = self.actor.sample(features)
        value = self.critic.heads(judged.repeat(len(views), 1), action).amin(0)
        alpha = self.log_alpha.exp()
        entropy_surplus = self.settings.entropy_drop * self.action_size - log_prob.detach().mean()
        return (alpha.detach() * log_prob - value).mean(), alpha * entropy_surplus


def trainable(modules: Iterable[nn.Module]) -> list[nn.Parameter]:
    return [p for p in nn.ModuleList(modules).parameters() if p.requires_grad]


@torch.no_grad()
def average(follower: nn.Module, leader: nn.Module, rate: float) -> None:
    """Buffers, such as BatchNorm's statistics, are averages already, and are copied."""
    if any(True for _ in follower.parameters()):
        torch._foreach_lerp_(list(follower.parameters()), list(leader.parameters()), rate)
    for copied, original in zip(follower.buffers(), leader.buffers(), strict=True):
        copied.copy_(original)


class Due(NamedTuple):
    """The parts of an update that follow the critic's step."""

    actor: bool
    target: bool
    auxiliary: bool


class Learner:
    LOSSES = ("critic_loss", "actor_loss", "auxiliary_loss")

    def __init__(self, method: SAC, accelerator: accelerate.Accelerator) -> None:
        self.method, self.accelerator, self.settings = method, accelerator, method.settings
        method.to(device=accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        s = self.settings
        decay = {"weight_decay": s.weight_decay, "decoupled_weight_decay": True}
        critic_decay = decay if s.weight_decay else {"weight_decay": s.critic_weight_decay}
        critic = trainable(method.critic_modules())
        actor = trainable([method.actor_projection, method.actor])
        self.optimisers = {
            "critic": self.adam([{"params": critic, "lr": s.critic_lr, **critic_decay}]),
            "actor": self.adam(
                [
                    {"params": actor, "lr": s.actor_lr, **decay},
                    {"params": [method.log_alpha], "lr": s.alpha_lr, "betas": (0.5, 0.999)},
                ]
            ),
        }
        self.critic_loss = accelerator.loss(method.critic_loss)
        self.actor_loss = accelerator.loss(method.actor_loss)
        self.task = method.auxiliary()
        if self.task:
            group = {"params": trainable(self.task.modules), "lr": self.task.lr}
            self.optimisers["auxiliary"] = self.adam([group])
            self.auxiliary_loss = accelerator.loss(self.task.loss)
        copies = [method.target, *(pair[0] for pair in (self.task.averaged if self.task else ()))]
        self.learning = [module for module in method.eval().children() if module not in copies]
        # Each loss's sum and count since it was last read. They stay on the device.
        self.tallies = {name: torch.zeros(2, device=accelerator.device) for name in self.LOSSES}
        self.updates = 0
        self.steps: dict[Due, accelerate.Step[None]] = {}
        self.act = accelerator.step(method.sampled_action)

    def adam(self, groups: list[dict[str, object]]) -> torch.optim.Adam:
        """Its state exists from the start, so that a checkpoint can fill it in place."""
        optimiser = torch.optim.Adam(groups, fused=True, capturable=self.accelerator.cuda)
        for group in optimiser.param_groups:
            for parameter in group["params"]:
                optimiser.state[parameter] = {
                    "step": torch.zeros((), device=parameter.device),
                    "exp_avg": torch.zeros_like(parameter),
                    "exp_avg_sq": torch.zeros_like(parameter),
                }
        return optimiser

    def tensors(self) -> dict[str, Tensor]:
        """Every tensor that an update changes, by a name that checkpoints keep."""
        tensors = {f"network.{name}": value for name, value in self.method.state_dict().items()}
        names: dict[Tensor, str] = {
            parameter: name for name, parameter in self.method.named_parameters()
        }
        for role, optimiser in self.optimisers.items():
            for parameter, state in optimiser.state.items():
                tensors |= {f"adam.{role}.{names[parameter]}.{k}": v for k, v in state.items()}
        return tensors | {f"tally.{name}": tally for name, tally in self.tallies.items()}

    def choose(self, observation: Observation, step: int) -> Tensor:
        """The training action for this step, on the host."""
        if step < self.settings.random_steps:
            return torch.rand(self.method.action_size) * 2 - 1
        return self.act(observation.pixels[None], observation.state[None])[0].cpu()

    def updates_owed(self, step: int) -> int:
        """One for every step taken, but none until the random steps are over."""
        return step - self.updates if step >= self.settings.random_steps else 0

    def due(self) -> Due:
        """All parts run in the first burst, and each on its own period afterwards."""
        since_burst = max(0, self.updates + 1 - self.settings.random_steps)
        return Due(
            actor=since_burst % self.settings.actor_every == 0,
            target=since_burst % self.settings.target_every == 0,
            auxiliary=self.task is not None and since_burst % self.task.every == 0,
        )

    def update(self, replay: Replay) -> None:
        due, method, device = self.due(), self.method, self.accelerator.device
        if self.updates == 0:
            method.calibrate(replay.newest_frames(CALIBRATION_FRAMES).to(device))
        if method.code_size:
            replay.encode(lambda frames: method.encode(frames.to(device)))
        inputs = list(replay.sample(self.settings.batch_size))
        if due.auxiliary and self.task and self.task.batch_size:
            inputs += replay.sample(self.task.batch_size, pixels=True)
        if due not in self.steps:
            state = list(self.tensors().values())
            self.steps[due] = self.accelerator.step(functools.partial(self.learn, due), state)
        self.steps[due](*inputs)
        self.updates += 1

    def time_update(self, replay: Replay) -> float:
        """Seconds for the cheapest kind of update, on a blank batch and leaving no trace."""
        batch = [
            tensor.to(self.accelerator.device) for tensor in replay.blank(self.settings.batch_size)
        ]
        with accelerate.rehearsal(list(self.tensors().values()), self.accelerator.device):
            for _ in range(3):  # the first ones also choose kernels and touch fresh memory
                start = time.perf_counter()
                self.learn(Due(actor=False, target=False, auxiliary=False), *batch)
            return time.perf_counter() - start

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        """Dropout and batch statistics serve the losses alone: never acting, nor a copy."""
        for module in self.learning:
            module.train()
        try:
            yield
        finally:
            for module in self.learning:
                module.eval()

    def learn(self, due: Due, *inputs: Tensor) -> None:
        with self.training():
            self.descend_all(due, *inputs)

    def descend_all(self, due: Due, *inputs: Tensor) -> None:
        method, fields = self.method, len(Batch._fields)
        loss, batch, views = self.critic_loss(Batch(*inputs[:fields]))
        self.descend("critic", loss)
        if due.actor:
            self.descend("actor", *self.actor_loss(batch, views))
        if due.target:
            average(method.target.trunk, method.critic.trunk, self.settings.encoder_tau)
            average(method.target.projection, method.critic.projection, self.settings.encoder_tau)
            average(method.target.heads, method.critic.heads, self.settings.critic_tau)
        if due.auxiliary and self.task:
            own_batch = Batch(*inputs[fields:]) if self.task.batch_size else batch
            self.descend("auxiliary", self.auxiliary_loss(own_batch))
            for follower, leader, rate in self.task.averaged:
                average(follower, leader, rate)

    def descend(self, role: str, loss: Tensor, *more: Tensor) -> None:
        optimiser = self.optimisers[role]
        optimiser.zero_grad()
        parameters = [p for group in optimiser.param_groups for p in group["params"]]
        torch.autograd.backward([loss, *more], inputs=parameters)
        optimiser.step()
        self.tallies[f"{role}_loss"] += torch.stack([loss.detach(), torch.ones_like(loss)])

    def read_metrics(self) -> dict[str, float]:
        """Mean losses since the last reading."""
        metrics = {"alpha": self.method.log_alpha.exp().item()}
        for name, tally in self.tallies.items():
            total, count = tally.tolist()
            tally.zero_()
            if count:
                metrics[name] = total / count
        return metrics
