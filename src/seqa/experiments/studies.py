"""The SEQA paper's experiments, as grids for `seqa sweep --study`."""

from typing import Any

from seqa.envs.tasks import HEADLINE_TASKS, PAPER_TASKS

COMPARED = ["sac", "drq", "soda", "svea", "sgqn", "seqa"]
ABLATIONS = ["sac", "sac+noise", "sac+mask", "sac+consistency", "seqa"]
PROTOCOL = {"seed": [0, 1, 2, 3, 4], "eval_modes": [["train", "video_easy", "video_hard"]]}

STUDIES: dict[str, dict[str, Any]] = {
    "table2": {"algo": COMPARED, "task": HEADLINE_TASKS, **PROTOCOL},
    "table3": {"algo": ABLATIONS, "task": HEADLINE_TASKS, **PROTOCOL},
    "fig4": {"algo": COMPARED, "task": PAPER_TASKS, **PROTOCOL},
}
