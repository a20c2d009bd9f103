from pathlib import Path

from seqa.cli.parsing import Parser
from seqa.config import MOST_EPISODES
from seqa.errors import figure, success_rate


def main(arguments: list[str]) -> None:
    parser = Parser("stress")
    parser.add_policy_options()
    parser.add_argument("--modes", nargs="+", metavar="MODE", help="[all that apply]")
    parser.add_argument("--out", type=Path, metavar="FILE", help="[RUN/stress.html]")
    parser.add_argument(
        "--download", action="store_true", help="fetch the benchmark's files that are missing"
    )
    parser.add_count("episodes", "a mode [10]", 10, MOST_EPISODES)
    parser.add_count("workers", "processes [one a core]")
    parser.add_scene_options()
    args = vars(parser.read(arguments))

    from seqa.experiments.stress import Stress
    from seqa.training.scoring import Request

    path, out, download, workers = (args.pop(k) for k in ("run", "out", "download", "workers"))
    stress = Stress(Path(path), Request(**args), out, download)
    for score in stress.scores(workers):
        print(f"{score['mode']}: {figure(score['mean'])}{success_rate(score)}", flush=True)
    for reason, modes in stress.skipped.items():
        print(f"Not scored: {', '.join(modes)}. {reason}")
    print(f"Page: {stress.write_page()}")
