"""Control policies from pixels that keep working when the background changes.

Importing this registers the environments with Gymnasium, and does not import PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from seqa.envs.tasks import MANIPULATION_TASKS, TASKS
from seqa.errors import SeqaError

if TYPE_CHECKING:
    from seqa.agent import Agent
    from seqa.envs.control import ControlEnv
    from seqa.envs.perturbed import perturb
    from seqa.policy import Policy, load

__version__ = "0.2.0"
__all__ = ["Agent", "Policy", "SeqaError", "load", "make", "perturb"]
_LAZY = {
    "Agent": "seqa.agent",
    "Policy": "seqa.policy",
    "load": "seqa.policy",
    "perturb": "seqa.envs.perturbed",
}

for _task in TASKS:
    gymnasium.register(f"seqa/{_task}-v0", "seqa.envs.control:ControlEnv", kwargs={"task": _task})
for _task in MANIPULATION_TASKS:
    _entry = "seqa.envs.manipulation:ManipulationEnv"
    gymnasium.register(f"seqa/{_task}-v0", _entry, kwargs={"task": _task})


def make(task: str, mode: str = "train", **options: Any) -> "ControlEnv":
    """A dm_control task in one of the benchmark's modes. docs/benchmark.md lists the options."""
    from seqa.envs.control import ControlEnv

    return ControlEnv(task, mode, **options)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'seqa' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
