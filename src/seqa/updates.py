"""Stepping a method's losses on schedule, and counting what it logs."""

import contextlib
import copy
import functools
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from seqa import accelerate
from seqa.algorithms.sac import SAC, trainable
from seqa.networks.layers import CentredConv
from seqa.replay import Batch, Observation, Replay

CALIBRATION_FRAMES = 1000
AVERAGE_EVERY = 8  # updates, for the deployed policy


class Average:
    """Moves a copy toward its original. Listing their parameters takes longer, so is done once."""

    def __init__(self, follower: nn.Module, leader: nn.Module, rate: float) -> None:
        self.followers, self.leaders = list(follower.parameters()), list(leader.parameters())
        self.with_buffers = [(follower, leader)] if list(follower.buffers()) else []
        self.rate = rate

    @torch.no_grad()
    def step(self) -> None:
        if self.followers:
            torch._foreach_lerp_(self.followers, self.leaders, self.rate)  # type: ignore[arg-type]
        for follower, leader in self.with_buffers:  # such as BatchNorm's: averages already
            for copied, original in zip(follower.buffers(), leader.buffers(), strict=True):
                copied.copy_(original)


class Due(NamedTuple):
    """The parts of an update that follow the critic's step."""

    actor: bool
    target: bool
    auxiliary: bool


class Updater:
    def __init__(self, method: SAC, accelerator: accelerate.Accelerator) -> None:
        self.method, self.accelerator, self.settings = method, accelerator, method.settings
        method.to(device=accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        s, names = self.settings, ["critic_loss", *method.logged, *method.learner.logged]
        # What is scored and saved. Training acts by `method` itself.
        self.deployed = copy.deepcopy(method, {id(s): s}) if s.policy_horizon else method
        self.policy_average = Average(self.deployed, method, 1.0)
        decay = {"weight_decay": s.weight_decay, "decoupled_weight_decay": True}
        critic_decay = decay if s.weight_decay else {"weight_decay": s.critic_weight_decay}
        valuers = trainable([*method.critic_modules(), method.forecaster])
        critic = {"params": valuers, "lr": s.critic_lr, **critic_decay}
        names += ["forecast_loss"] if s.prediction else []
        self.optimisers = {"critic": self.adam([critic])}
        if method.has_actor:
            actor = trainable([getattr(method, "actor_projection", None), method.actor])
            groups = [{"params": actor, "lr": s.actor_lr, **decay}]
            self.optimisers["actor"] = self.adam(groups + method.learner.parameter_groups(method))
            names.append("actor_loss")
        self.critic_loss = accelerator.loss(method.critic_loss)
        self.actor_losses = accelerator.loss(method.actor_losses)
        self.task = method.auxiliary()
        if self.task:
            group = {"params": trainable(self.task.modules), "lr": self.task.lr}
            self.optimisers["auxiliary"] = self.adam([group])
            self.auxiliary_loss = accelerator.loss(self.task.loss)
            names.append(f"{self.task.name}_loss")
        averaged = self.task.averaged if self.task else ()
        self.auxiliary_averages = [Average(*pair) for pair in averaged]
        self.target_averages = [
            Average(
                part,
                method.critic.get_submodule(name),
                s.critic_tau if name == "heads" else s.encoder_tau,
            )
            for name, part in method.target.named_children()
        ]
        copies = [method.target, *(pair[0] for pair in averaged)]
        learners = [module.train() for module in method.eval().children() if module not in copies]
        self.learning = [part for it in learners for part in it.modules() if part.training]
        method.eval()
        method.tallies = {name: torch.zeros(2, device=accelerator.device) for name in names}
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
        if self.deployed is not self.method:
            tensors |= {f"deployed.{name}": it for name, it in self.deployed.state_dict().items()}
        names: dict[Tensor, str] = {
            parameter: name for name, parameter in self.method.named_parameters()
        }
        for role, optimiser in self.optimisers.items():
            for parameter, state in optimiser.state.items():
                tensors |= {f"adam.{role}.{names[parameter]}.{k}": v for k, v in state.items()}
        return tensors | {f"tally.{name}": tally for name, tally in self.method.tallies.items()}

    def choose(self, observations: Observation, step: int) -> Tensor:
        """The training actions for a batch, on the host."""
        if step < self.settings.random_steps and not self.settings.init:
            return self.method.learner.random_actions(len(observations.pixels), torch.device("cpu"))
        return self.act(*observations).cpu()

    @property
    def burst(self) -> int:
        """The updates that follow the random steps at once."""
        s = self.settings
        return max(1, math.floor(s.updates_per_step * s.random_steps) if s.burst else 1)

    def updates_owed(self, step: int) -> int:
        s = self.settings
        if step < s.random_steps:
            return 0
        return self.burst + math.floor(s.updates_per_step * (step - s.random_steps)) - self.updates

    def due(self) -> Due:
        """All parts run in the first burst, and each on its own period afterwards."""
        since_burst = max(0, self.updates + 1 - self.burst)
        return Due(
            actor=self.method.has_actor and since_burst % self.settings.actor_every == 0,
            target=since_burst % self.settings.target_every == 0,
            auxiliary=self.task is not None and since_burst % self.task.every == 0,
        )

    def calibrate(self, frames: Tensor) -> None:
        for layer in self.method.modules():
            if isinstance(layer, CentredConv) and self.settings.input_centre == "scene":
                layer.centre_on(frames)
        self.method.calibrate(frames)

    def update(self, replay: Replay) -> None:
        due, method, device = self.due(), self.method, self.accelerator.device
        if self.updates == 0 and not self.settings.init:
            self.calibrate(replay.newest_frames(CALIBRATION_FRAMES).to(device))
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
        if self.deployed is not method:
            self.average_policy()

    def average_policy(self) -> None:
        """Early on it averages only the last tenth of the updates, lest it lag far behind."""
        horizon = min(self.settings.policy_horizon, self.updates / 10)
        if horizon <= AVERAGE_EVERY or self.updates % AVERAGE_EVERY == 0:
            self.policy_average.rate = min(1.0, AVERAGE_EVERY / horizon)
            self.policy_average.step()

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
        # `train` and `eval` would take a tenth of a small update.
        for module in self.learning:
            vars(module)["training"] = True
        try:
            yield
        finally:
            for module in self.learning:
                vars(module)["training"] = False

    def learn(self, due: Due, *inputs: Tensor) -> None:
        with self.training():
            self.descend_all(due, *inputs)

    def descend_all(self, due: Due, *inputs: Tensor) -> None:
        fields = len(Batch._fields)
        replayed = Batch(*inputs[:fields])
        loss, batch, views = self.critic_loss(replayed)
        self.descend("critic", {"critic_loss": loss})
        if due.actor:
            self.descend("actor", self.actor_losses(batch, views))
        if due.target:
            for average in self.target_averages:
                average.step()
        if due.auxiliary and self.task:
            batches = [Batch(*inputs[fields:]) if self.task.batch_size else batch]
            batches += [replayed] if self.task.with_bytes else []
            self.descend("auxiliary", {f"{self.task.name}_loss": self.auxiliary_loss(*batches)})
            for average in self.auxiliary_averages:
                average.step()

    def descend(self, role: str, losses: dict[str, Tensor]) -> None:
        optimiser = self.optimisers[role]
        optimiser.zero_grad()
        parameters = [p for group in optimiser.param_groups for p in group["params"]]
        torch.autograd.backward(list(losses.values()), inputs=parameters)
        optimiser.step()
        for name, loss in losses.items():
            self.method.log(name, loss)

    def read_metrics(self) -> dict[str, float]:
        """The learner's figures, and the mean of all that was logged since the last reading."""
        figures = self.method.learner.figures(self.method)
        metrics = {name: float(value.item()) for name, value in figures.items()}
        for name, tally in self.method.tallies.items():
            total, count = tally.tolist()
            tally.zero_()
            if count:
                metrics[name] = total / count
        return metrics
