from pathlib import Path

from seqa.cli.parsing import Parser


def main(arguments: list[str]) -> None:
    parser = Parser("report")
    parser.add_argument("runs", type=Path, help="a folder of runs, or one run")
    parser.add_argument("--out", type=Path, metavar="DIR", help="[RUNS/report]")
    args = parser.read(arguments)

    from seqa.experiments.report import write_report

    out = args.out or args.runs / "report"
    write_report(args.runs, out)
    print(f"Report: {out / 'index.html'}\nLearning curves and other figures: {out / 'figures'}")
