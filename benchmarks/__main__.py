"""python -m benchmarks COMMAND [--algos ...] [--set name=value ...] [--json]"""

import argparse
import json
import sys
import traceback

from benchmarks import checks, readout, screen, timings

COMMANDS = {
    function.__name__: function
    for function in (
        timings.update, timings.train, timings.custom, timings.act, timings.evaluate,
        timings.replay, timings.memory, timings.checkpoint, timings.startup, timings.sharing,
        timings.report, timings.faults, checks.check, screen.screen, screen.mask,
        readout.readout,
    )
}  # fmt: skip
ALL_ALGOS = ["drq", "svea", "seqa", "sgqn", "soda", "madi", "simgrl", "sada", "sac", "rad"]
GPU_SUITE = ["startup", "check", "update", "train", "evaluate", "sharing"]


def show(label, row):
    cells = (f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items())
    print(f"{label:16}{'  '.join(cells)}", flush=True)


def main():
    summaries = "\n".join(
        f"  {n:12}{(f.__doc__ or checks.__doc__).strip()}" for n, f in COMMANDS.items()
    )
    parser = argparse.ArgumentParser(
        usage=__doc__,
        epilog=f"{summaries}\n  gpu         {', '.join(GPU_SUITE)} in turn.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=[*COMMANDS, "gpu"])
    parser.add_argument("--algos", nargs="+", help="[every baseline for update, else seqa]")
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="NAME=VALUE", help="such as preset=quick"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    values = dict(pair.split("=", 1) for pair in args.set)
    suite = args.command == "gpu"
    if suite:
        values.setdefault("device", "cuda")
    results, failed = {}, False
    for name in GPU_SUITE if suite else [args.command]:
        for algo in args.algos or (ALL_ALGOS if args.command == "update" else ["seqa"]):
            label = f"{name} {algo}" if suite else algo
            try:
                row = COMMANDS[name](values | {"algo": algo}, args.rounds)
            except Exception:
                traceback.print_exc()
                row = {"passed": False}
            results[label] = row
            failed |= not row.get("passed", True)
            if not args.json:
                show(label, row)
    if args.json:
        print(json.dumps(results))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
