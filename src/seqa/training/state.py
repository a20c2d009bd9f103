"""Everything that training changes, and so everything that resuming needs."""

import dataclasses
import time
from typing import Any

import torch
from torch import Tensor

from seqa import accelerate
from seqa.algorithms.sac import SAC, Learner
from seqa.envs import gl
from seqa.envs.adapter import Env, Recipe, adapt
from seqa.envs.modes import Mode
from seqa.interface import Interface
from seqa.overlays import OverlayBank
from seqa.policy import Policy
from seqa.training import provenance, resources
from seqa.training.collector import Collector

RANDOM = "random."


@dataclasses.dataclass
class Position:
    step: int = 0
    seconds: float = 0.0
    logged_step: int = 0
    evaluated_step: int = 0
    scored_step: int = 0  # of the last final evaluation


class TrainingState:
    def __init__(self, kind: type[SAC], settings: SAC.Settings, env: Env | None) -> None:
        """Without `env`, the settings name it."""
        self.settings = settings
        self.accelerator = accelerate.Accelerator(settings)
        self.device = device = self.accelerator.device
        gl.choose(device.index or 0)
        resources.check_update(settings, device)
        with accelerate.isolated_randomness(device), self.accelerator.active():
            if env is None:
                self.env = Recipe.of(settings, Mode("train")).make()
            else:
                self.env = adapt(env, settings.action_repeat)
            self.identity = provenance.identity(
                kind, self.env, settings.task, self.accelerator.precision
            )
            interface = Interface.of(self.env, settings)
            torch.manual_seed(settings.seed)
            method = kind(settings, interface.action_size, interface.state_size)
            self.learner = Learner(method, self.accelerator)
            # The generators' state while training is not running.
            self.random_state = accelerate.random_state(device)
        self.policy = Policy(method, interface)
        self.replay = resources.make_replay(settings, interface, device, method.code_size)
        self.collector = Collector(self.env, interface, self.replay, settings.seed)
        self.bank = None
        if method.uses_overlays():
            self.bank = OverlayBank(settings.overlays, settings.image_size, settings.seed, device)
            method.bank = self.bank.images
        self.position = Position()
        self.started = time.monotonic()

    def wake(self) -> None:
        """Take over the random generators and start the clock."""
        self.collector.recover()
        accelerate.set_random_state(self.random_state, self.device)
        self.started = time.monotonic() - self.position.seconds

    def settle(self) -> None:
        """Record the generators and the clock, for a checkpoint or the next `wake`."""
        self.random_state = accelerate.random_state(self.device)
        self.position.seconds = self.seconds()

    def seconds(self) -> float:
        return round(time.monotonic() - self.started, 2)

    def snapshot(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """All but the replay, as of the last `settle`."""
        random = {RANDOM + name: value for name, value in self.random_state.items()}
        return self.learner.tensors() | random, {
            "position": dataclasses.asdict(self.position),
            "updates": self.learner.updates,
            "collector": self.collector.cursor(),
        }

    def adopt(self, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
        for name, tensor in self.learner.tensors().items():
            tensor.copy_(tensors[name])
        self.random_state = {
            name.removeprefix(RANDOM): value
            for name, value in tensors.items()
            if name.startswith(RANDOM)
        }
        self.position = Position(**header["position"])
        self.policy.step = self.position.step
        self.learner.updates = header["updates"]
        self.collector.seek(header["collector"])
