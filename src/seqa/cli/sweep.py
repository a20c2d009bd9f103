import typing
from pathlib import Path

from seqa.cli.parsing import Parser
from seqa.config import Rule, without_none
from seqa.errors import SeqaError, unknown
from seqa.experiments.studies import STUDIES
from seqa.resolve import assemble, combinations, read_config

AXES = ("algo", "learner", "encoder", "task", "seed")


def config_grid(path: Path, typed: dict[str, list[str]]) -> dict[str, list[typing.Any]]:
    """What the file chose, as one value on each axis."""
    chosen, _ = read_config(path, {name: values[0] for name, values in typed.items()})
    return {name: [value] for name, value in chosen.items()}


def main(arguments: list[str]) -> int:
    first = Parser("sweep", add_help=False)
    for name in ("algo", "learner", "encoder", "preset", "task"):
        first.add_argument(f"--{name}s", f"--{name}", dest=name, nargs="+")
    first.add_argument("--init", nargs="+")
    first.add_argument("--env-kwargs", nargs="+", action="append")
    first.add_argument("--study")
    first.add_argument("--config")
    early = first.parse_known_args(arguments)[0]
    typed = {name: values for name, values in vars(early).items() if isinstance(values, list)}
    if early.study and early.study not in STUDIES:
        raise unknown("study", early.study, STUDIES)
    study = STUDIES.get(early.study, {})
    if early.config:
        study = config_grid(Path(early.config), typed) | study
    schema: dict[str, tuple[typing.Any, Rule]] = {}
    for parts in combinations(study | typed):
        schema |= assemble(parts)[1].schema()

    parser = Parser("sweep")
    parser.epilog = "Give a setting several values to sweep it, as in --batch-size 64 128."
    for name in AXES:
        parser.add_argument(f"--{name}s", f"--{name}", dest=name, nargs="+", metavar=name.upper())
    parser.add_argument("--study", help=f"one of the paper's experiments: {', '.join(STUDIES)}")
    parser.add_argument(
        "--config", metavar="FILE", help="a config.json or TOML file; flags override it"
    )
    parser.add_argument("--out", type=Path, default=Path("runs"), metavar="DIR", help="[runs]")
    parser.add_argument(
        "--backend", choices=["local", "ray", "slurm"], default="local", help="[local]"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print the grid, its state and its needs"
    )
    parser.add_count("jobs", "runs at once [as many as fit]")
    parser.add_count("runs_per_gpu", "runs that share a GPU, locally or on Ray [2]", 2)
    parser.add_argument(
        "--ray-address", metavar="HOST:PORT", help="[$RAY_ADDRESS, or the one running here]"
    )
    parser.add_argument(
        "--slurm", nargs="+", default=[], metavar="KEY=VALUE", help="such as partition=gpu time=240"
    )
    parser.add_settings({k: v for k, v in schema.items() if k not in AXES}, {}, several=True)
    args = vars(parser.read(arguments))

    from seqa.experiments import backends, sweep

    grid = dict(study)
    for name in grid.keys() - schema.keys():
        raise unknown("setting", name, schema)
    for name, (kind, _) in schema.items():
        if (values := args.get(name)) is not None:
            is_list = typing.get_origin(without_none(kind)) in (tuple, dict)
            grid[name] = [values] if is_list else values or [True]
    if any("=" not in pair for pair in args["slurm"]):
        raise SeqaError("--slurm takes KEY=VALUE pairs, such as partition=gpu time=240.")
    slurm = dict(pair.split("=", 1) for pair in args["slurm"])
    placement = backends.Placement(
        args["backend"], args["jobs"], args["runs_per_gpu"], args["ray_address"], slurm
    )
    jobs = sweep.plan(grid, args["out"])
    if args["dry_run"]:
        print(
            sweep.status_table(jobs, args["out"]), sweep.describe_needs(jobs, placement), sep="\n"
        )
        return 0
    try:
        sweep.run(jobs, args["out"], placement)
    except KeyboardInterrupt:
        print(sweep.status_table(jobs, args["out"]))
        raise
    print(sweep.status_table(jobs, args["out"]))
    return int(not all(job.is_finished() for job in jobs))
