"""A trained policy: predict, save and load. It needs no simulator."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.torch
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from seqa import accelerate, algorithms, learners
from seqa.adaptation import Adaptation
from seqa.algorithms.pad import PAD
from seqa.algorithms.sac import SAC
from seqa.errors import SeqaError, describe
from seqa.files import POLICY_FILE, check_format, policy_file, write_atomically
from seqa.interface import FrameHistory, Interface, chosen_rows
from seqa.migration import FORMAT, upgrade, upgrade_interface
from seqa.plugins import Table, refuse_untyped
from seqa.replay import Observation
from seqa.resolve import settings_class

T = TypeVar("T")
Typed = str | type | Sequence[str | type] | None


def pack(tensors: dict[str, Tensor], header: dict[str, Any]) -> bytes:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(plain, {"seqa": json.dumps({"format": FORMAT, **header})})


def unpack(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("seqa", "{}"))
            check_format(header.get("format"), FORMAT, path)
            if "settings" in header:
                header["settings"] = upgrade(header["settings"], header["format"], path)
            return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, json.JSONDecodeError) as error:
        raise SeqaError(
            f"Cannot read {path} ({describe(error)}). Name a run's folder or a whole policy file."
        ) from error


class Policy:
    def __init__(self, method: SAC, interface: Interface) -> None:
        self.method, self.interface, self.step = method.eval(), interface, 0
        self.settings = method.settings
        self.history = FrameHistory(interface)
        # Whether each episode is played by a copy that goes on learning, as PAD's are.
        self.adapt = self.can_adapt and vars(self.settings)["adapt"]
        self.adaptations: list[Adaptation | None] = []

    @property
    def can_adapt(self) -> bool:
        return isinstance(self.method, PAD)

    @property
    def device(self) -> torch.device:
        return self.method.step.device

    def reset(self, rows: ArrayLike | None = None) -> None:
        """An episode starts: forget the past, of all rows, or of those indexed or masked."""
        self.history.reset(rows)
        if rows is None:
            self.adaptations = []
        elif self.adaptations:
            for row in chosen_rows(rows, len(self.adaptations)):
                self.adaptations[row] = None

    def predict(self, observation: Any) -> np.ndarray:
        """The mean action, in the environment's units, for one observation or a batch."""
        (frames, state), batched = self.interface.read(observation)
        batch = Observation(self.history.push(frames), state)
        if self.adapt:
            kept = self.adaptations if len(self.adaptations) == len(state) else [None] * len(state)
            self.adaptations = [copy or Adaptation(self.method) for copy in kept]
            rows = zip(batch.pixels.split(1), state.split(1), self.adaptations, strict=True)
            actions = np.concatenate([self.act(Observation(p, s), copy) for p, s, copy in rows])
        else:
            actions = self.act(batch)
        return actions if batched else actions[0]

    @torch.no_grad()
    def act(self, batch: Observation, adaptation: Adaptation | None = None) -> np.ndarray:
        seen = Observation(*(tensor.to(self.device) for tensor in batch))
        action = adaptation.mean_action(seen) if adaptation else self.method.mean_action(*seen)
        return self.interface.scale_action(action.cpu()).numpy()

    def mask(self, observation: Any) -> np.ndarray:
        """What `predict` would attend to in this observation, in [0, 1]. The history stays.

        Its shape is (size, size), after an axis for a batch and one for several cameras.
        """
        (frames, state), batched = self.interface.read(observation)
        masks = self.attention(Observation(self.history.stacked(frames), state)).squeeze(1).numpy()
        return masks if batched else masks[0]

    @torch.no_grad()
    def attention(self, batch: Observation) -> Tensor:
        """(batch, cameras, size, size)."""
        method, (pixels, state) = self.method, (tensor.to(self.device) for tensor in batch)
        masks = method.explain(method.acting_view(pixels), state, method.mean_action(pixels, state))
        return masks.float().cpu().expand(-1, self.settings.cameras, -1, -1)

    def evaluate(
        self, env: Any = None, episodes: int = 10, seed: int | None = None, mode: str = "train"
    ) -> dict[str, Any]:
        """As `Agent.evaluate`. `env` is an environment or a task's name; unset, the run's."""
        from seqa.training.evaluation import evaluate

        if env is None:
            refuse_untyped("This policy", task=self.settings.task)
        return evaluate(self, env, episodes, seed, mode)

    def save(self, path: str | Path) -> None:
        weights = self.method.state_dict()
        header = {
            "settings": self.settings.to_dict(),
            "interface": dataclasses.asdict(self.interface),
            "step": self.step,
        }
        online = {name: value for name, value in weights.items() if not name.startswith("target.")}
        write_atomically(Path(path), pack(online, header))

    def adopt(self, path: Path) -> None:
        """Take a saved policy's weights. The target, which is not saved, gets the critic's."""
        weights, header = unpack(path)
        sources = {f"target.{name}": f"critic.{name}" for name in self.method.target.state_dict()}
        target = {name: weights[source] for name, source in sources.items() if source in weights}
        try:
            self.method.load_state_dict(weights | target)
        except RuntimeError as error:
            raise SeqaError(
                f"{path} does not fit {type(self.method).__name__}'s networks. "
                f"Load it with {header['settings']['algo']} as it was when trained."
            ) from error
        self.step = header["step"]


def trusted_class(path: Path, table: Table[T], option: str, stored: str, given: Typed) -> type[T]:
    typed = [given] if isinstance(given, str | type) else given
    if not typed or ":" not in stored:
        refuse_untyped(path, **{option: stored})
        return table.find(stored)[1]
    kinds = dict(map(table.find, typed))
    # Its module may have moved.
    namesakes = [name for name in kinds if name.rpartition(":")[2] == stored.rpartition(":")[2]]
    if stored not in kinds and len(namesakes) != 1:
        raise SeqaError(
            f"{path} was trained by {stored}, not {' or '.join(kinds)}. "
            f"Give that class as --{option}."
        )
    return kinds.get(stored) or kinds[namesakes[0]]


def load(
    path: str | Path,
    device: str = "cpu",
    algo: Typed = None,
    learner: Typed = None,
    best: bool = False,
) -> Policy:
    """Open a policy file or a run's folder. Classes of your own must be among those given."""
    path = policy_file(Path(path), best)
    _, header = unpack(path)
    if "interface" not in header:
        raise SeqaError(f"{path} is not a policy. Name a run's folder or its {POLICY_FILE}.")
    stored = header["settings"]
    kind = trusted_class(path, algorithms.TABLE, "algo", stored["algo"], algo)
    its_learner = trusted_class(path, learners.TABLE, "learner", stored["learner"], learner)
    settings = settings_class(kind, its_learner, stored["encoder"]).parse(stored)
    interface = Interface.stored(upgrade_interface(header["interface"]))
    settings.cameras = len(interface.cameras)
    with accelerate.isolated_randomness(torch.device("cpu")):
        method = kind(settings, interface.action_size, interface.state_size)
    method.to(device=accelerate.choose_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
    policy = Policy(method, interface)
    policy.adopt(path)
    return policy
