"""Everything that training changes, and so everything that resuming needs."""

import dataclasses
import time
from pathlib import Path
from typing import Any

import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from seqa import accelerate
from seqa.algorithms.sac import SAC
from seqa.envs import gl
from seqa.envs.adapter import AnyEnv, Recipe, adapt
from seqa.envs.modes import Mode
from seqa.envs.tasks import OWN_ENV_PREFIX, is_suite_task
from seqa.envs.vector import VectorPool
from seqa.envs.workers import WorkerPool, usable_cores
from seqa.episodes import Episodes, Pool
from seqa.errors import SeqaError
from seqa.files import policy_file
from seqa.interface import Interface
from seqa.migration import upgrade_interface
from seqa.overlays import OverlayBank
from seqa.policy import Policy, unpack
from seqa.training import provenance, resources
from seqa.training.collector import Collector
from seqa.updates import Updater

RANDOM = "random."


@dataclasses.dataclass
class Position:
    step: int = 0
    seconds: float = 0.0
    logged_step: int = 0
    evaluated_step: int = 0
    scored_step: int = 0  # of the last final evaluation
    origin: int = 0  # the steps behind a fine-tuned policy, where its schedules go on


def has_spare_core(settings: SAC.Settings) -> bool:
    """For the suite's simulator to step during the update. A GPU's update leaves it this core."""
    if not is_suite_task(settings.task) or accelerate.choose_device(settings.device).type != "cpu":
        return False
    return (settings.eval_workers or usable_cores()) > torch.get_num_threads()


def make_pool(settings: SAC.Settings, env: AnyEnv | None) -> tuple[AnyEnv, Pool]:
    """The environment in this process, and the pool that it is part of."""
    if isinstance(env, VectorEnv):
        return env, VectorPool(env, settings)
    if settings.envs > 1 and settings.task.startswith(OWN_ENV_PREFIX):
        raise SeqaError(
            "seqa cannot copy this environment. Give a vector environment, or the task's name."
        )
    recipe = Recipe.of(settings, Mode("train"))
    first = (
        recipe.make() if env is None else adapt(env, settings.action_repeat, settings.state_keys)
    )
    if env is None and settings.envs == 1 and has_spare_core(settings):
        return first, WorkerPool([recipe], apart=True)
    return first, WorkerPool([first, *[recipe] * (settings.envs - 1)])


class TrainingState:
    def __init__(self, kind: type[SAC], settings: SAC.Settings, env: AnyEnv | None) -> None:
        """Without `env`, the settings name it."""
        self.settings = settings
        self.accelerator = accelerate.Accelerator(settings)
        self.device = device = self.accelerator.device
        gl.choose(device.index or 0)
        resources.check_update(settings, device)
        with accelerate.isolated_randomness(device), self.accelerator.active():
            self.env, self.pool = make_pool(settings, env)
            self.identity = provenance.identity(
                (kind, settings.learner_kind), self.env, settings.task, self.accelerator.precision
            )
            single = self.pool.single if isinstance(self.pool, VectorPool) else self.env
            assert not isinstance(single, VectorEnv)
            interface = Interface.of(single, settings, settings.learner_kind.discrete)
            settings.cameras = len(interface.cameras)
            torch.manual_seed(settings.seed)
            method = kind(settings, interface.action_size, interface.state_size)
            self.updater = Updater(method, self.accelerator)
            # The generators' state while training is not running.
            self.random_state = accelerate.random_state(device)
        self.policy = Policy(self.updater.deployed, interface)
        self.replay = resources.make_replay(settings, interface, device, method.code_size)
        self.collector = Collector(
            self.env, Episodes(self.pool, interface, settings.seed), self.replay
        )
        self.bank = None
        if method.uses_overlays():
            self.bank = OverlayBank(settings.overlays, settings.image_size, settings.seed, device)
            method.bank = self.bank.images
        self.position = Position()
        self.started = time.monotonic()

    def start_from(self, path: Path) -> None:
        """Take a saved policy's networks, to fine-tune them."""
        path = policy_file(path)
        stored, ours = (
            Interface.stored(upgrade_interface(unpack(path)[1]["interface"])),
            self.policy.interface,
        )
        if (stored.frame_channels, stored.state_size, stored.action_size) != (
            ours.frame_channels,
            ours.state_size,
            ours.action_size,
        ):
            raise SeqaError(
                f"{path} has other cameras, vectors or actions than this environment. "
                "Fine-tune it in one with the same body and sensors."
            )
        self.policy.adopt(path)
        self.updater.method.load_state_dict(self.policy.method.state_dict())
        self.position.origin, self.policy.step = self.policy.step, 0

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
        return self.updater.tensors() | random, {
            "position": dataclasses.asdict(self.position),
            "updates": self.updater.updates,
            "collector": self.collector.cursor(),
        }

    def adopt(self, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
        for name, tensor in self.updater.tensors().items():
            # What a release logs may change; the sums of a figure that is new start at 0.
            absent = name.startswith("tally.") and name not in tensors
            tensor.copy_(torch.zeros(2) if absent else tensors[name])
        self.random_state = {
            name.removeprefix(RANDOM): value
            for name, value in tensors.items()
            if name.startswith(RANDOM)
        }
        self.position = Position(**header["position"])
        self.policy.step = self.position.step
        self.updater.updates = header["updates"]
        self.collector.seek(header["collector"])
