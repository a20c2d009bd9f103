"""Reading a folder of runs, and deciding which of them may be pooled."""

import dataclasses
import functools
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seqa.algorithms import BUILT_IN
from seqa.config import Settings
from seqa.envs.tasks import MODES, PAPER_TASKS, default_action_repeat
from seqa.errors import SeqaError, unknown
from seqa.files import read_json
from seqa.resolve import PARTS
from seqa.training.run import PLAN_FILE, STILL_FILE, RunFolder, find_runs

EPISODES_CURVE = "training episodes"
CURVE_POINTS = 50
ABSENT = "absent"
BY_TASK = {"action_repeat", "camera_size"}  # tasks have their own
NOT_IDENTITY = {"seed", "task", "chosen", "env_kwargs"} | {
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
    successes: dict[Protocol, float]
    facts: dict[str, Any]  # its system.json and status.json
    method: str = ""


@dataclasses.dataclass(frozen=True)
class Shape:
    """What the user asked of a report. A method is named by its label, or by its algorithm."""

    methods: Sequence[str] = ()
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    reference: str | None = None
    best: bool = False

    def rank(self, run: Run) -> int | None:
        """Its place among the chosen methods, or None if it is left out."""
        if not self.methods:
            return [*BUILT_IN, run.settings["algo"]].index(run.settings["algo"])
        known = (run.method, run.settings["algo"], self.name(run))
        return next((i for i, name in enumerate(self.methods) if name in known), None)

    def name(self, run: Run) -> str:
        algo = run.settings["algo"]
        return self.names.get(run.method, self.names.get(algo, algo) + run.method[len(algo) :])

    def check(self, runs: list[Run]) -> None:
        known = dict.fromkeys(n for r in runs for n in (r.method, r.settings["algo"], self.name(r)))
        for name in (*self.methods, *self.names, *filter(None, [self.reference])):
            if name not in known:
                raise unknown("method", name, known)


AS_FOUND = Shape()


@dataclasses.dataclass
class Experiment:
    """The finished runs of one budget. Each of its methods is one exact set of settings."""

    preset: str
    steps: int
    runs: list[Run]
    shape: Shape

    def __post_init__(self) -> None:
        shape = self.shape
        self.runs.sort(key=lambda run: (shape.rank(run), run.method))
        if len({shape.name(run) for run in self.runs}) < len({run.method for run in self.runs}):
            raise SeqaError("--rename gives two methods one name. Give each its own.")
        default = None if shape.methods else "seqa"
        wanted = shape.reference or default
        exact = [run for run in self.runs if wanted in (run.method, shape.name(run))]
        alike = [run for run in self.runs if wanted == run.settings["algo"]]
        self.reference = shape.name([*exact, *alike, *self.runs][0])
        for run in self.runs:
            run.method = shape.name(run)
        self.methods = list(dict.fromkeys(run.method for run in self.runs))
        present = {run.task for run in self.runs}
        self.tasks = [t for t in PAPER_TASKS if t in present] + sorted(present - set(PAPER_TASKS))
        self.seeds = sorted({run.seed for run in self.runs})
        protocols = {protocol for run in self.runs for protocol in run.scores}
        self.protocols = sorted(protocols, key=lambda p: (mode_order(p.mode), p))
        self.cells: dict[tuple[str, str], list[Run]] = defaultdict(list)
        for run in sorted(self.runs, key=lambda run: run.seed):
            self.cells[run.method, run.task].append(run)

    @property
    def title(self) -> str:
        policy = "best" if self.shape.best else "last"
        return f"Preset {self.preset}, {self.steps:,} steps, each run's {policy} policy"

    def scores(
        self, method: str, task: str, protocol: Protocol, success: bool = False
    ) -> list[float]:
        held = (run.successes if success else run.scores for run in self.cells[method, task])
        return [scores[protocol] for scores in held if protocol in scores]

    def comparable(
        self, protocol: Protocol, success: bool = False
    ) -> tuple[list[str], dict[str, list[np.ndarray]]]:
        """The tasks that all scored methods share, and each method's scores on them."""
        scores = functools.partial(self.scores, protocol=protocol, success=success)
        methods = [m for m in self.methods if any(scores(m, t) for t in self.tasks)]
        tasks = [t for t in self.tasks if all(scores(m, t) for m in methods)]
        return tasks, {m: [np.array(scores(m, t)) for t in tasks] for m in methods}

    def swept(self) -> list[str]:
        """The settings that take several values within one algorithm and task."""
        groups = grouped(self.runs, lambda r: str([r.task, *map(r.settings.get, PARTS)]))
        names = {name for group in groups for name in differing(r.settings for r in group)}
        return sorted(names - {"source"})

    def gaps(self) -> Iterator[tuple[str, str]]:
        for (method, task), runs in list(self.cells.items()):
            if runs and (missing := sorted(set(self.seeds) - {run.seed for run in runs})):
                yield f"{task}, {method} ({self.title})", f"no finished run with seeds {missing}"


def mode_order(mode: str) -> list[int]:
    return [mode.count("+"), *(MODES.index(part) for part in mode.split("+"))]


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


def read_run(folder: RunFolder, name: str, best: bool) -> Run:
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
    step = (folder.best() or {}).get("step") if best else steps
    scores = {
        Protocol(s["mode"], s["test_data"], len(s["returns"]), s["rendering"]): s
        for s in folder.scores()
        if s["step"] == step and math.isfinite(s["mean"])
    }
    if best and not scores:
        raise SeqaError("it has no score of a best policy: run `seqa eval --best`")
    hardware = system["gpu"] or f"{system['cpu']}, threads: {system['threads']}"
    frames, curves = steps * config["action_repeat"], read_curves(folder, steps)
    return Run(
        name,
        task,
        config["seed"],
        settings,
        system.get("environment", {}) | (config.get("env_kwargs") or {}),
        frames,
        status["seconds"],
        hardware,
        {protocol: score["mean"] for protocol, score in scores.items()},
        curves,
        folder.path / STILL_FILE,
        {protocol: score["success"] for protocol, score in scores.items() if "success" in score},
        system | status,
    )


def read_results(
    root: Path, shape: Shape = AS_FOUND
) -> tuple[list[Experiment], list[tuple[str, str]]]:
    """The experiments, and each run that is not in them with the reason."""
    budgets: dict[tuple[str, int], list[Run]] = defaultdict(list)
    left_out = []
    first_of: dict[str, str] = {}
    folders = {folder.path.relative_to(root).as_posix(): folder for folder in find_runs(root)}
    for name, folder in folders.items():
        try:
            run = read_run(folder, name, shape.best)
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
    for runs in budgets.values():
        label_tasks(runs)
        label_methods(runs)
    shape.check([run for runs in budgets.values() for run in runs])
    experiments = [
        Experiment(*budget, chosen, shape)
        for budget, runs in sorted(budgets.items())
        if (chosen := [run for run in runs if shape.rank(run) is not None])
    ]
    return experiments, left_out + [gap for experiment in experiments for gap in experiment.gaps()]
