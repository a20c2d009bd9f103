"""DrQ-v2 (Yarats et al. 2022): DrQ on the TD3 learner, with a four-layer trunk."""

from typing import Any, ClassVar

from seqa.algorithms.drq import DrQ
from seqa.envs.tasks import is_suite_task
from seqa.presets import PRESETS, Presets


class DrQv2(DrQ):
    own_learner = "td3"
    presets: ClassVar[Presets] = PRESETS | {
        "paper": {
            "conv_layers": 4, "conv_init": "orthogonal", "input_gain": 1.0, "last_relu": True,
            "feature_size": 50, "replay_capacity": 1_000_000,
        }
    }  # fmt: skip

    @classmethod
    def task_defaults(cls, task: str, preset: str) -> dict[str, Any]:
        if preset != "paper" or not is_suite_task(task):
            return {}
        walker = {"batch_size": 512, "n_step": 1} if task.startswith("walker") else {}
        slow = {"noise_steps": 500_000} if task.startswith(("cheetah", "reacher")) else {}
        return {"action_repeat": 2, **walker, **slow}
