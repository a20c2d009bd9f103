"""The report's tables, as plain text cells that any format can escape."""

import dataclasses
import math
from collections.abc import Iterable
from statistics import fmean

from seqa.experiments import published, statistics
from seqa.experiments.results import Experiment, Protocol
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


def mean_and_error(values: list[float], seeds: int, digits: int) -> str:
    if not values:
        return MISSING
    error = statistics.standard_error(values)
    text = f"{fmean(values):.{digits}f}" + ("" if error is None else f" ± {error:.{digits}f}")
    return text if len(values) == seeds else f"{text} (n={len(values)})"


def score_table(experiment: Experiment, protocol: Protocol) -> Table:
    shared, by_method = experiment.comparable(protocol)
    methods = list(by_method)
    note = f"Mean ± standard error over seeds {experiment.seeds}; n marks a cell with fewer."
    table = Table(
        str(protocol),
        ["task", *methods, "margin"],
        [],
        f"{note} Margin: the best over the runner-up.",
    )
    if untrained := {
        r.method for r in experiment.runs if r.settings["random_steps"] >= experiment.steps
    }:
        table.note += f" Untrained, having taken only random steps: {', '.join(sorted(untrained))}."

    def add_row(name: str, cells: list[str], means: dict[int, float]) -> None:
        first, *others = sorted(means, key=lambda column: -means[column])
        margin = MISSING
        if others:
            table.best.add((len(table.rows), first + 1))
            lead, base = means[first] - means[others[0]], means[others[0]]
            margin = f"{lead:.{decimals(means.values())}f}"
            margin += f" ({lead / base:.0%})" if base > 0 else ""
        table.rows.append([name, *cells, margin])

    for task in experiment.tasks:
        scores = [experiment.scores(method, task, protocol) for method in methods]
        if means := {column: fmean(values) for column, values in enumerate(scores) if values}:
            seeds, digits = len(experiment.seeds), decimals(means.values())
            add_row(task, [mean_and_error(values, seeds, digits) for values in scores], means)
    add_published(table, protocol.mode, {run.settings["algo"] for run in experiment.runs})
    if len(shared) > 1:
        overall = [fmean(task.mean() for task in scores) for scores in by_method.values()]
        add_row(
            f"mean of {len(shared)} tasks",
            [f"{mean:.{decimals(overall)}f}" for mean in overall],
            dict(enumerate(overall)),
        )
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
    leader = max(iqms, key=lambda method: iqms[method].value)
    rows, digits = [], decimals(iqm.value for iqm in iqms.values())
    for method, iqm in iqms.items():
        chance = statistics.bootstrap(statistics.improvement, scores[leader], scores[method])
        odds = "" if method == leader else with_interval(chance, 2, scores[leader], scores[method])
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


def time_table(experiment: Experiment) -> Table:
    rows = []
    for method in experiment.methods:
        runs = [run for run in experiment.runs if run.method == method]
        for hardware in sorted({run.hardware for run in runs}):
            seconds = [run.seconds for run in runs if run.hardware == hardware]
            speed = experiment.steps / max(fmean(seconds), 1e-9)
            rows.append(
                [method, hardware, str(len(seconds)), duration(fmean(seconds)), f"{speed:.1f}"]
            )
    header = ["method", "hardware", "runs", "time a run", "steps/s"]
    return Table("Wall-clock time", header, rows, "Evaluation during training is included.")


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
