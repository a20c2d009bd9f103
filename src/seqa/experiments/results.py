"""Reading a folder of runs, and deciding which of them may be pooled."""

import dataclasses
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seqa.algorithms import BUILT_IN
from seqa.config import Settings
from seqa.envs.tasks import MODES, PAPER_TASKS, default_action_repeat
from seqa.errors import SeqaError
from seqa.files import read_json
from seqa.resolve import PARTS
from seqa.training.run import PLAN_FILE, STILL_FILE, RunFolder, find_runs

EPISODES_CURVE = "training episodes"
CURVE_POINTS = 50
ABSENT = "absent"
BY_TASK = {"action_repeat", "camera_size"}  # tasks have their own
NOT_IDENTITY = {"seed", "task", "chosen"} | {
    n for n, (_, rule) in Settings.schema().items() if rule.role != "training"
}


class Protocol(NamedTuple):
    """Scores are comparable only when all of this is equal."""

    mode: str
    test_data: str
    episodes: int
    rendering: str

    def __str__(self) -> str:
        details = [self.test_data, f"{self.episodes} episodes"]
        details += ["fast rendering"] * (self.rendering == "fast")
        return f"{self.mode} ({', '.join(filter(None, details))})"


@dataclasses.dataclass
class Run:
    name: str
    task: str
    seed: int
    settings: dict[str, Any]  # those that shape training, less the task and the seed
    environment: dict[str, Any]
    frames: int
    seconds: float
    hardware: str
    scores: dict[Protocol, float]
    curves: dict[str, dict[int, float]]
    still: Path
    method: str = ""


@dataclasses.dataclass
class Experiment:
    """The finished runs of one budget. Each of its methods is one exact set of settings."""

    preset: str
    steps: int
    runs: list[Run]

    def __post_init__(self) -> None:
        label_tasks(self.runs)
        label_methods(self.runs)
        order = {name: index for index, name in enumerate(BUILT_IN)}
        ranked = sorted(
            self.runs, key=lambda r: (order.get(r.settings["algo"], len(order)), r.method)
        )
        self.methods = list(dict.fromkeys(run.method for run in ranked))
        present = {run.task for run in self.runs}
        self.tasks = [t for t in PAPER_TASKS if t in present] + sorted(present - set(PAPER_TASKS))
        self.seeds = sorted({run.seed for run in self.runs})
        protocols = {protocol for run in self.runs for protocol in run.scores}
        self.protocols = sorted(protocols, key=lambda p: (MODES.index(p.mode), p))
        self.cells: dict[tuple[str, str], list[Run]] = defaultdict(list)
        for run in sorted(self.runs, key=lambda run: run.seed):
            self.cells[run.method, run.task].append(run)

    @property
    def title(self) -> str:
        return f"Preset {self.preset}, {self.steps:,} steps"

    def scores(self, method: str, task: str, protocol: Protocol) -> list[float]:
        return [run.scores[protocol] for run in self.cells[method, task] if protocol in run.scores]

    def comparable(self, protocol: Protocol) -> tuple[list[str], dict[str, list[np.ndarray]]]:
        """The tasks that all scored methods share, and each method's scores on them."""
        methods = [m for m in self.methods if any(self.scores(m, t, protocol) for t in self.tasks)]
        tasks = [t for t in self.tasks if all(self.scores(m, t, protocol) for m in methods)]
        return tasks, {m: [np.array(self.scores(m, t, protocol)) for t in tasks] for m in methods}

    def gaps(self) -> Iterator[tuple[str, str]]:
        for (method, task), runs in list(self.cells.items()):
            if runs and (missing := sorted(set(self.seeds) - {run.seed for run in runs})):
                yield f"{task}, {method} ({self.title})", f"no finished run with seeds {missing}"


def differing(groups: Iterable[Mapping[str, Any]]) -> list[str]:
    """The names whose values are not the same in all of these. Lacking one is a value too."""
    groups = list(groups)
    names = {name for group in groups for name in group}
    return sorted(n for n in names if len({repr(group.get(n, ABSENT)) for group in groups}) > 1)


def labelled(name: str, values: Mapping[str, Any], names: Iterable[str]) -> str:
    details = ", ".join(f"{key}={values.get(key, ABSENT)}" for key in names)
    return f"{name} ({details})" if details else name


def grouped(runs: list[Run], key: Callable[[Run], str]) -> Iterable[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups.values()


def label_tasks(runs: list[Run]) -> None:
    """An environment with other arguments is another task."""
    for group in grouped(runs, lambda run: run.task):
        names = differing(run.environment for run in group)
        for run in group:
            run.task = labelled(run.task, run.environment, names)


def label_methods(runs: list[Run]) -> None:
    """A method's name, with each setting that tells it from another run of that algorithm."""
    mixed_sources = len({run.settings.get("overlays") for run in runs}) > 1
    for group in grouped(runs, lambda run: run.settings["algo"]):
        # Another learner or encoder brings other settings, which its name stands for.
        parts = [name for name in PARTS if name in differing(run.settings for run in group)]
        for alike in grouped(group, lambda run: str([run.settings.get(name) for name in PARTS])):
            label_alike(alike, {*parts, *["overlays"] * mixed_sources})


def label_alike(group: list[Run], named: set[str]) -> None:
    tasks = grouped(group, lambda run: run.task)
    within_a_task = {name for task in tasks for name in differing(r.settings for r in task)}
    if len({run.settings["action_repeat"] for run in group}) > 1:
        for run in group:
            if run.settings["action_repeat"] == default_action_repeat(run.task):
                run.settings["action_repeat"] = None
    names = set(differing(run.settings for run in group)) - (BY_TASK - within_a_task)
    for run in group:
        run.method = labelled(run.settings["algo"], run.settings, sorted(names | named))


def read_curves(folder: RunFolder, steps: int) -> dict[str, dict[int, float]]:
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    bins = defaultdict(list)
    for row in folder.metrics(most_training_rows=4 * CURVE_POINTS):
        if row["kind"] == "eval":
            curves[row["mode"]][row["step"]] = row["return"]
        elif "return" in row:
            bins[-(-row["step"] * CURVE_POINTS // steps) * steps // CURVE_POINTS].append(
                row["return"]
            )
    curves[EPISODES_CURVE] = {step: sum(returns) / len(returns) for step, returns in bins.items()}
    return curves


def read_run(folder: RunFolder, name: str) -> Run:
    config, status = folder.config(), folder.status()
    steps, task = config["steps"], config["task"]
    if not folder.is_finished(steps):
        raise SeqaError(
            f"{status['state']} at step {status['step']:,} of {steps:,}. {status.get('error', '')}"
        )
    settings = {key: value for key, value in config.items() if key not in NOT_IDENTITY}
    system = folder.system()
    settings["precision"] = system.get("precision", settings["precision"])
    if system.get("method_source"):
        settings["source"] = system["method_source"]
    scores = {
        Protocol(s["mode"], s["test_data"], len(s["returns"]), s["rendering"]): s["mean"]
        for s in folder.scores()
        if s["step"] == steps and math.isfinite(s["mean"])
    }
    hardware = system["gpu"] or f"{system['cpu']}, threads: {system['threads']}"
    frames, curves = steps * config["action_repeat"], read_curves(folder, steps)
    return Run(
        name,
        task,
        config["seed"],
        settings,
        system.get("environment", {}),
        frames,
        status["seconds"],
        hardware,
        scores,
        curves,
        folder.path / STILL_FILE,
    )


def read_results(root: Path) -> tuple[list[Experiment], list[tuple[str, str]]]:
    """The experiments, and each run that is not in them with the reason."""
    budgets: dict[tuple[str, int], list[Run]] = defaultdict(list)
    left_out = []
    first_of: dict[str, str] = {}
    folders = {folder.path.relative_to(root).as_posix(): folder for folder in find_runs(root)}
    for name, folder in folders.items():
        try:
            run = read_run(folder, name)
        except (SeqaError, KeyError) as error:
            left_out.append(
                (name, str(error) if isinstance(error, SeqaError) else f"lacks {error}")
            )
            continue
        identity = json.dumps([run.task, run.seed, run.settings, run.environment], sort_keys=True)
        if first_of.setdefault(identity, name) != name:
            left_out.append((name, f"the same settings and seed as {first_of[identity]}"))
        else:
            budgets[run.settings["preset"], run.settings["steps"]].append(run)
    if (root / PLAN_FILE).exists():
        planned = read_json(root / PLAN_FILE)["runs"]
        left_out += [(name, "planned, never started") for name in planned if name not in folders]
    if not budgets and not left_out:
        raise SeqaError(f"{root} holds no runs. Name the --out of `seqa train` or `seqa sweep`.")
    experiments = [Experiment(*budget, runs) for budget, runs in sorted(budgets.items())]
    return experiments, left_out + [gap for experiment in experiments for gap in experiment.gaps()]
