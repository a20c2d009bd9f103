"""The report's figures. Margins are fixed, since automatic layout would double the time."""

import io
import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from seqa.envs.tasks import is_suite_task
from seqa.experiments import statistics
from seqa.experiments.results import Experiment, Protocol, differing, labelled
from seqa.resolve import PARTS

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,
    "pdf.fonttype": 42,
}
PANEL_WIDTH, PANEL_HEIGHT = 3.3, 2.5


def pen(lines: list[str], line: str) -> dict[str, Any]:
    index = lines.index(line)
    return {"color": f"C{index % 10}", "linestyle": ("-", "--", ":", "-.")[index // 10 % 4]}


def grid(lines: list[str], panels: int) -> tuple[Figure, list[Axes]]:
    """Panels, three a row, above one legend."""
    columns, rows = min(panels, 3), math.ceil(panels / 3)
    width = max(PANEL_WIDTH * columns, 6.0)
    across = max(1, int(width / (0.7 + 0.07 * max(map(len, lines)))))
    legend = 0.2 * math.ceil(len(lines) / across)
    height = PANEL_HEIGHT * rows + legend + 0.4
    figure = Figure((width, height))
    margins = {"left": 0.65 / width, "right": 0.98, "top": 1 - 0.3 / height}
    figure.subplots_adjust(**margins, bottom=(legend + 0.65) / height, hspace=0.45, wspace=0.28)
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]
    for panel in axes:
        panel.xaxis.set_major_locator(MaxNLocator(4))
        panel.yaxis.set_major_locator(MaxNLocator(4))
        panel.xaxis.set_label_coords(0.5, -0.15)
        panel.yaxis.set_label_coords(-0.42 * columns / (width - 1.4), 0.5)
    handles = [Line2D([], [], **pen(lines, line)) for line in lines]
    figure.legend(handles, lines, loc="lower center", ncols=across, frameon=False)
    return figure, axes


def learning_curves(experiment: Experiment, curve: str) -> Figure:
    """Mean and standard error over seeds, at the steps that all of a method's seeds have."""
    tasks = [
        t
        for t in experiment.tasks
        if any(r.task == t and r.curves.get(curve) for r in experiment.runs)
    ]
    figure, axes = grid(experiment.methods, len(tasks))
    for task, panel in zip(tasks, axes, strict=True):
        for method in experiment.methods:
            seeds = [
                run.curves[curve] for run in experiment.cells[method, task] if run.curves.get(curve)
            ]
            steps = sorted(set.intersection(*map(set, seeds))) if seeds else []
            if not steps:
                continue
            returns = np.array([[seed[step] for step in steps] for seed in seeds])
            mean, style = returns.mean(0), pen(experiment.methods, method)
            panel.plot(steps, mean, linewidth=1.3, marker="." if len(steps) < 8 else "", **style)
            if len(seeds) > 1:
                error = returns.std(0, ddof=1) / math.sqrt(len(seeds))
                panel.fill_between(
                    steps, mean - error, mean + error, color=style["color"], alpha=0.15, linewidth=0
                )
        panel.set(title=task, xlabel="steps (agent decisions)", ylabel=f"return: {curve}")
        panel.set_xlim(0, experiment.steps * 1.02)
        if is_suite_task(task):
            panel.set(ylim=(0, 1000), yticks=[0, 250, 500, 750, 1000])
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def setting_curves(experiment: Experiment, protocol: Protocol, name: str) -> Figure:
    """The score against one swept setting. Each line holds all the others still."""
    others = [other for other in experiment.swept() if other != name]
    parts = [part for part in PARTS[1:] if part in differing(r.settings for r in experiment.runs)]
    points: dict[str, dict[str, dict[Any, list[float]]]] = {}
    for run in experiment.runs:
        if protocol in run.scores and name in run.settings:
            algo, value = run.settings["algo"], run.settings[name]
            held = [other for other in (*parts, *others) if other in run.settings]
            line = labelled(experiment.shape.names.get(algo, algo), run.settings, held)
            place = value if type(value) in (int, float) else str(value)
            series = points.setdefault(run.task, {}).setdefault(line, {})
            series.setdefault(place, []).append(run.scores[protocol])
    lines = list(dict.fromkeys(line for task in points.values() for line in task))
    figure, axes = grid(lines, len(points))
    for (task, by_line), panel in zip(points.items(), axes, strict=True):
        values = {value for series in by_line.values() for value in series}
        numeric = not any(isinstance(value, str) for value in values)
        order = sorted(values, key=lambda value: (isinstance(value, str), value))
        places = {value: value if numeric else index for index, value in enumerate(order)}
        for line, series in by_line.items():
            shown = [value for value in order if value in series]
            means = [np.mean(series[value]) for value in shown]
            errors = [statistics.standard_error(series[value]) or 0 for value in shown]
            panel.errorbar(
                [places[v] for v in shown], means, errors, marker="o", **pen(lines, line)
            )
        if numeric and 0 < 4 * order[0] <= order[-1]:
            panel.set_xscale("log")
            panel.minorticks_off()
        panel.set_xticks(list(places.values()), list(map(str, order)))
        panel.set(title=task, xlabel=name, ylabel=f"return: {protocol.mode}")
    return figure


def aggregates(
    experiment: Experiment, protocol: Protocol, iqms: dict[str, statistics.Estimate]
) -> Figure:
    figure, (left, right) = grid(experiment.methods, 2)
    _, scores = experiment.comparable(protocol)
    everything = np.concatenate([task for tasks in scores.values() for task in tasks])
    thresholds = np.linspace(min(0, everything.min()), everything.max(), 200)
    for position, (method, iqm) in enumerate(iqms.items()):
        style = pen(experiment.methods, method)
        left.plot([iqm.low, iqm.high], [-position] * 2, linewidth=3, **style)
        left.plot(iqm.value, -position, "k|")
        right.plot(thresholds, statistics.profile(scores[method], thresholds), **style)
    left.set(title=f"{protocol.mode}: IQM, 95% interval", xlabel="return", yticks=[])
    right.set(title="performance profile", xlabel="return", ylabel="share of runs above")
    return figure


def style() -> Any:
    return matplotlib.rc_context(STYLE)


def encode(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=120)
    return content.getvalue()
