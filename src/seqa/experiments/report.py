"""One self-contained page for a folder of runs, with the same tables and figures as files."""

import dataclasses
import re
from pathlib import Path

from matplotlib.figure import Figure

from seqa.errors import SeqaError
from seqa.experiments import figures, formats, pages, statistics, tables
from seqa.experiments.results import Experiment, Shape, read_results
from seqa.experiments.tables import Table
from seqa.files import write_atomically


@dataclasses.dataclass
class Picture:
    caption: str
    png: bytes


@dataclasses.dataclass
class Section:
    title: str
    tables: list[Table]
    figures: list[Picture] = dataclasses.field(default_factory=list)
    stills: list[Picture] = dataclasses.field(default_factory=list)


def build_section(experiment: Experiment, folder: Path) -> Section:
    section = Section(experiment.title, [])

    def keep(caption: str, figure: Figure) -> None:
        stem = re.sub(r"\W+", "-", f"{experiment.preset} {experiment.steps} {caption}").strip("-")
        section.figures.append(Picture(caption, figures.encode(figure, "png")))
        write_atomically(folder / f"{stem}.png", section.figures[-1].png)
        write_atomically(folder / f"{stem}.pdf", figures.encode(figure, "pdf"))

    for curve in dict.fromkeys(
        name for run in experiment.runs for name, points in run.curves.items() if points
    ):
        keep(f"curves: {curve}", figures.learning_curves(experiment, curve))
    across_tasks = []
    for protocol in experiment.protocols:
        section.tables.append(tables.score_table(experiment, protocol))
        if (rates := tables.score_table(experiment, protocol, success=True)).rows:
            section.tables.append(rates)
        for name in experiment.swept():
            if any(protocol in run.scores and name in run.settings for run in experiment.runs):
                keep(
                    f"setting {name}: {protocol}",
                    figures.setting_curves(experiment, protocol, name),
                )
        tasks, scores = experiment.comparable(protocol)
        if tasks and len(experiment.runs) > 1:
            iqms = {
                method: statistics.bootstrap(statistics.iqm, runs)
                for method, runs in scores.items()
            }
            across_tasks.append(tables.aggregate_table(experiment, protocol, iqms))
            keep(f"aggregates: {protocol}", figures.aggregates(experiment, protocol, iqms))
    summaries = (
        tables.retention_table,
        tables.cost_table,
        tables.departures_table,
        tables.settings_table,
    )
    section.tables += across_tasks + [
        table for make in summaries if (table := make(experiment)).rows
    ]
    for task in experiment.tasks:
        for method in experiment.methods:
            if shown := [run for run in experiment.cells[method, task] if run.still.is_file()]:
                section.stills.append(Picture(f"{task}, {method}", shown[0].still.read_bytes()))
    return section


def check_ownership(out: Path) -> None:
    if pages.is_ours(out / "index.html", "report"):
        return
    for name in ("index.html", "scores.csv", "tables.md", "tables.tex"):
        if (out / name).exists():
            raise SeqaError(f"{out / name} is not part of a seqa report. Give another --out.")


def write_report(root: Path, out: Path, shape: Shape) -> None:
    experiments, left_out = read_results(root, shape)
    check_ownership(out)
    for stale in (out / "figures").glob("*"):  # they would pass for current ones
        if re.fullmatch(r".+-\d+-(curves|aggregates|setting)-.+\.(png|pdf)", stale.name):
            stale.unlink()
    with figures.style():
        sections = [build_section(experiment, out / "figures") for experiment in experiments]
    if left_out:
        table = Table("Not in the tables", ["run", "why"], [list(entry) for entry in left_out])
        sections.insert(0, Section("Missing and unfinished runs", [table]))
    titled = [(section.title, table) for section in sections for table in section.tables]
    files = {
        "index.html": pages.render("report.html", name=root.resolve().name, sections=sections),
        "scores.csv": formats.scores_csv(experiments),
        "tables.md": "\n".join(formats.markdown(*entry) for entry in titled),
        "tables.tex": "\n".join(formats.latex(*entry) for entry in titled),
    }
    for name, text in files.items():
        write_atomically(out / name, text.encode())
