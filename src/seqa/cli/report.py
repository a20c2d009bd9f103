from pathlib import Path

from seqa.cli.parsing import Parser


def main(arguments: list[str]) -> None:
    parser = Parser("report")
    parser.add_argument("runs", type=Path, help="a folder of runs, or one run")
    parser.add_argument("--out", type=Path, metavar="DIR", help="[RUNS/report]")
    text = "the methods to show, in this order; an algorithm stands for all its variants"
    parser.add_argument("--methods", nargs="+", default=[], metavar="NAME", help=text)
    parser.add_argument(
        "--rename", nargs=2, action="append", default=[], metavar=("OLD", "NEW"), help="repeatable"
    )
    text = "the method that others are compared with [the first of --methods, else seqa]"
    parser.add_argument("--reference", metavar="NAME", help=text)
    parser.add_argument("--best", action="store_true", help="each run's best policy, not its last")
    args = parser.read(arguments)

    from seqa.experiments.report import write_report
    from seqa.experiments.results import Shape

    out = args.out or args.runs / "report"
    write_report(args.runs, out, Shape(args.methods, dict(args.rename), args.reference, args.best))
    print(f"Report: {out / 'index.html'}\nLearning curves and other figures: {out / 'figures'}")
