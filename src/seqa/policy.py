"""A trained policy: predict, save and load. It needs no simulator."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from seqa import accelerate, algorithms
from seqa.algorithms.sac import SAC
from seqa.errors import SeqaError, describe
from seqa.files import check_format, write_atomically
from seqa.interface import FrameHistory, Interface
from seqa.migration import FORMAT, upgrade
from seqa.plugins import refuse_untyped
from seqa.replay import Observation

FILE_NAME = "policy.safetensors"
Method = str | type[SAC]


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
        self.history = FrameHistory(interface.frame_stack)

    @property
    def device(self) -> torch.device:
        return self.method.log_alpha.device

    def reset(self, rows: ArrayLike | None = None) -> None:
        """An episode starts: forget past frames, of all rows, or of those indexed or masked."""
        self.history.reset(rows)

    def predict(self, observation: Any) -> np.ndarray:
        """The mean action, in the environment's units, for one observation or a batch."""
        (frames, state), batched = self.interface.read(observation)
        actions = self.act(Observation(self.history.push(frames), state))
        return actions if batched else actions[0]

    @torch.no_grad()
    def act(self, batch: Observation) -> np.ndarray:
        action = self.method.mean_action(batch.pixels.to(self.device), batch.state.to(self.device))
        return self.interface.scale_action(action.cpu()).numpy()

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
        critic = {name: value for name, value in weights.items() if name.startswith("critic.")}
        target = {name.replace("critic.", "target.", 1): value for name, value in critic.items()}
        try:
            self.method.load_state_dict(weights | target)
        except RuntimeError as error:
            raise SeqaError(
                f"{path} does not fit {type(self.method).__name__}'s networks. "
                f"Load it with {header['settings']['algo']} as it was when trained."
            ) from error
        self.step = header["step"]


def trusted_class(path: Path, stored: str, algo: Method | Sequence[Method] | None) -> type[SAC]:
    typed = [algo] if isinstance(algo, str | type) else algo
    if not typed or ":" not in stored:
        refuse_untyped(path, algo=stored)
        return algorithms.find(stored)[1]
    kinds = dict(map(algorithms.find, typed))
    # Its module may have moved.
    namesakes = [name for name in kinds if name.rpartition(":")[2] == stored.rpartition(":")[2]]
    if stored not in kinds and len(namesakes) != 1:
        raise SeqaError(
            f"{path} was trained by {stored}, not {' or '.join(kinds)}. Give that class as --algo."
        )
    return kinds.get(stored) or kinds[namesakes[0]]


def load(
    path: str | Path, device: str = "cpu", algo: Method | Sequence[Method] | None = None
) -> Policy:
    """Open a policy file or a run's folder. A method of your own must be among those in `algo`."""
    path = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    _, header = unpack(path)
    if "interface" not in header:
        raise SeqaError(f"{path} is not a policy. Name a run's folder or its {FILE_NAME}.")
    kind = trusted_class(path, header["settings"]["algo"], algo)
    interface = Interface(**header["interface"])
    with accelerate.isolated_randomness(torch.device("cpu")):
        method = kind(
            kind.Settings.parse(header["settings"]), interface.action_size, interface.state_size
        )
    method.to(device=accelerate.choose_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
    policy = Policy(method, interface)
    policy.adopt(path)
    return policy
