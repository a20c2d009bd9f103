"""Tables as Markdown, LaTeX and CSV. Names come from users, so each format escapes them."""

import csv
import io
import re
from collections.abc import Callable

from seqa.experiments.results import Experiment
from seqa.experiments.tables import Table, decimals

LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}",
    "[": "{[}", "]": "{]}", "\n": " ",
    **{character: "\\" + character for character in "&%$#_{}"},
}  # fmt: skip


def markdown_text(text: str) -> str:
    # An underscore inside a word means nothing to Markdown, and task names are full of them.
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def latex_text(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def cells(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The header and the rows, escaped, with the best cells in the `bold` template."""
    rows = [
        [
            bold % escape(cell) if (r, c) in table.best else escape(cell)
            for c, cell in enumerate(row)
        ]
        for r, row in enumerate(table.rows)
    ]
    return [list(map(escape, table.header)), *rows]


def markdown(heading: str, table: Table) -> str:
    header, *rows = cells(table, markdown_text, "**%s**")
    lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)]
    title = markdown_text(f"{heading}: {table.title}")
    return "\n".join([f"## {title}", "", *lines, "", markdown_text(table.note), ""])


def latex(heading: str, table: Table) -> str:
    """Needs the booktabs and graphicx packages."""
    header, *rows = (" & ".join(row) + r" \\" for row in cells(table, latex_text, r"\textbf{%s}"))
    return "\n".join(
        [
            r"\begin{table}\centering",
            rf"\caption{{{latex_text(f'{heading}: {table.title}. {table.note}')}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )


def spreadsheet_text(value: object) -> object:
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def scores_csv(experiments: list[Experiment]) -> str:
    """One row for each run and protocol."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = "method task seed preset steps frames overlays mode test_data episodes rendering"
    writer.writerow(
        [*columns.split(), "mean_return", "seconds", "hardware", "success", "policy", "run"]
    )
    for experiment in experiments:
        for run in experiment.runs:
            budget = [experiment.preset, experiment.steps, run.frames]
            head = [
                run.method,
                run.task,
                run.seed,
                *budget,
                run.settings["overlays"] or "generated",
            ]
            for protocol, score in run.scores.items():
                row = [
                    *head,
                    *protocol,
                    round(score, max(2, decimals([score]) + 2)),
                    round(run.seconds),
                    run.hardware,
                    run.successes.get(protocol),
                    "best" if experiment.shape.best else "last",
                    run.name,
                ]
                writer.writerow(map(spreadsheet_text, row))
    return text.getvalue()
