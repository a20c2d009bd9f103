"""The report's tables, as plain text cells that any format can escape."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean

import numpy as np

from seqa.errors import gigabytes
from seqa.experiments import published, statistics
from seqa.experiments.results import Experiment, Protocol, Run, grouped
from seqa.experiments.statistics import Estimate
from seqa.training.progress import duration

MISSING = "n/a"


@dataclasses.dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    best: set[tuple[int, int]] = dataclasses.field(default_factory=set)
    published_from: int | None = None  # the first column that we did not measure


def decimals(values: Iterable[float]) -> int:
    """Enough for three figures of the largest, so that a return under 1 does not read as 0."""
    largest = max(map(abs, values), default=0)
    return max(0, 2 - math.floor(math.log10(largest))) if largest else 0


def mean_and_error(scores: statistics.Scores, seeds: int, digits: int) -> str:
    error, fewest = statistics.overall_error(scores), min(map(len, scores))
    text = f"{statistics.overall(scores):.{digits}f}"
    text += "" if error is None else f" ± {error:.{digits}f}"
    return text if fewest == seeds else f"{text} (n={fewest})"


def score_table(experiment: Experiment, protocol: Protocol, success: bool = False) -> Table:
    shared, by_method = experiment.comparable(protocol, success)
    methods, reference = list(by_method), experiment.reference
    note = (
        f"Mean ± standard error over seeds {experiment.seeds}; n marks a cell with fewer. Bold: "
        "ahead of every other method by Welch's 95% interval. Margin: over the best other method."
    )
    title = f"{protocol}: success rate" if success else str(protocol)
    table = Table(title, ["task", *methods, f"margin of {reference}"], [], note)
    if untrained := {
        run.method
        for run in experiment.runs
        if run.settings["random_steps"] >= experiment.steps and not run.settings.get("init")
    }:
        table.note += f" Untrained, having taken only random steps: {', '.join(sorted(untrained))}."

    def add_row(name: str, scores: Mapping[str, statistics.Scores]) -> None:
        means = {method: statistics.overall(runs) for method, runs in scores.items()}
        digits = 2 if success else decimals(means.values())
        first, *others = sorted(means, key=lambda method: -means[method])
        if others and all(statistics.leads(scores[first], scores[other]) for other in others):
            table.best.add((len(table.rows), 1 + methods.index(first)))
        margin = MISSING
        if others and reference in means:
            base = max(mean for method, mean in means.items() if method != reference)
            lead = means[reference] - base
            margin = f"{lead:z.{digits}f}" + (f" ({lead / base:z.0%})" if base > 0 else "")
        seeds = len(experiment.seeds)
        cells = [
            mean_and_error(scores[m], seeds, digits) if m in scores else MISSING for m in methods
        ]
        table.rows.append([name, *cells, margin])

    for task in experiment.tasks:
        found = {method: experiment.scores(method, task, protocol, success) for method in methods}
        if any(found.values()):
            add_row(task, {method: [np.array(runs)] for method, runs in found.items() if runs})
    if not success:
        add_published(table, protocol.mode, {run.settings["algo"] for run in experiment.runs})
    if methods and len(shared) > 1:
        add_row(f"mean of {len(shared)} tasks", by_method)
        table.rows[-1] += [""] * (len(table.header) - len(table.rows[-1]))
    return table


def add_published(table: Table, mode: str, algos: set[str]) -> None:
    """Columns for the methods that were run, and always for SEQA and SimGRL."""
    for source in published.SOURCES:
        before = len(table.header)
        for algo, by_mode in source.scores.items():
            scores = dict(zip(source.tasks, by_mode.get(mode, []), strict=False))
            if algo in algos | {"seqa", "simgrl"} and any(row[0] in scores for row in table.rows):
                table.published_from = table.published_from or len(table.header)
                table.header.append(f"{algo}, published ({published.BUDGET})")
                for row in table.rows:
                    row.append("{} ± {}".format(*scores[row[0]]) if row[0] in scores else MISSING)
        if len(table.header) > before:
            names = ", ".join(column.partition(",")[0] for column in table.header[before:])
            table.note += f" Published {names}: {source.name}, ± {source.spread}."


def with_interval(estimate: Estimate, digits: int, *methods: statistics.Scores) -> str:
    """Resampling one seed would show an interval of no width, as if the value were certain."""
    value, low, high = (f"{number:.{digits}f}" for number in estimate)
    lone = any(len(task) == 1 for scores in methods for task in scores)
    return f"{value} (one seed)" if lone else f"{value} [{low}, {high}]"


def aggregate_table(experiment: Experiment, protocol: Protocol, iqms: dict[str, Estimate]) -> Table:
    tasks, scores = experiment.comparable(protocol)
    leader = experiment.reference
    rows, digits = [], decimals(iqm.value for iqm in iqms.values())
    for method, iqm in iqms.items():
        odds = ""
        if method != leader and leader in scores:
            pair = scores[leader], scores[method]
            odds = with_interval(statistics.bootstrap(statistics.improvement, *pair), 2, *pair)
        rows.append([method, with_interval(iqm, digits, scores[method]), odds])
    note = f"Over {', '.join(tasks)}, with 95% stratified bootstrap intervals,"
    note += " which are too narrow with few seeds."
    return Table(
        f"{protocol}: across tasks", ["method", "IQM", f"P({leader} is better)"], rows, note
    )


def retention_table(experiment: Experiment) -> Table:
    """Each run is compared with its own longest `train` evaluation at the same rendering."""
    protocols = [protocol for protocol in experiment.protocols if protocol.mode != "train"]

    def share(method: str, protocol: Protocol) -> str:
        by_task = []
        for task in experiment.tasks:
            pairs = []
            for run in experiment.cells[method, task]:
                plain = [
                    p for p in run.scores if p.mode == "train" and p.rendering == protocol.rendering
                ]
                if plain and protocol in run.scores:
                    pairs.append((run.scores[protocol], run.scores[max(plain)]))
            if (trained := sum(pair[1] for pair in pairs)) > 0:
                by_task.append(sum(pair[0] for pair in pairs) / trained)
        return f"{fmean(by_task):.0%}" if by_task else MISSING

    rows = [[m, *(share(m, protocol) for protocol in protocols)] for m in experiment.methods]
    note = "Return in the mode over return in train, averaged over the tasks that a method has."
    return Table(
        "Share of the training return kept",
        ["method", *map(str, protocols)],
        rows if protocols else [],
        note,
    )


def cost_table(experiment: Experiment) -> Table:
    def most(runs: list[Run], fact: str, words: Callable[[int], str]) -> str:
        largest = max(run.facts.get(fact, 0) for run in runs)
        return words(largest) if largest else MISSING

    rows = []
    for runs in grouped(experiment.runs, lambda run: str([run.method, run.hardware])):
        seconds = fmean(run.seconds for run in runs)
        timing = [duration(seconds), f"{experiment.steps / max(seconds, 1e-9):.1f}"]
        sizes = [most(runs, "parameters", "{:,}".format)]
        sizes += [most(runs, fact, gigabytes) for fact in ("peak_memory", "peak_gpu_memory")]
        rows.append([runs[0].method, runs[0].hardware, str(len(runs)), *timing, *sizes])
    header = ["method", "hardware", "runs", "time a run", "steps/s", "parameters"]
    note = "Time includes evaluation during training. Parameters are those that train, without "
    note += (
        "target networks. Sizes are the largest among the runs; memory is the training process's."
    )
    return Table("Time and size", [*header, "peak memory", "on the GPU"], rows, note)


def departures_table(experiment: Experiment) -> Table:
    def changes(run: Run) -> list[str]:
        if (recorded := run.facts.get("departures")) is None:
            return ["not recorded"]
        return [f"{name}={value}" for name, value in recorded.items()]

    rows = [
        [
            runs[0].method,
            ", ".join(dict.fromkeys(c for run in runs for c in changes(run))) or "none",
        ]
        for runs in grouped(experiment.runs, lambda run: run.method)
    ]
    return Table(f"Changes to preset {experiment.preset}", ["method", "settings"], rows)


def settings_table(experiment: Experiment) -> Table:
    settings = {run.method: run.settings for run in experiment.runs}
    names = [
        name
        for name in dict.fromkeys(name for values in settings.values() for name in values)
        if name == "overlays"
        or (name != "algo" and len({repr(v[name]) for v in settings.values() if name in v}) > 1)
    ]

    def shown(method: str, name: str) -> str:
        value = settings[method].get(name, "")
        return str(value) if value is not None else "generated" if name == "overlays" else "default"

    rows = [[method, *(shown(method, name) for name in names)] for method in experiment.methods]
    return Table("Overlay source, and settings that differ", ["method", *names], rows)
