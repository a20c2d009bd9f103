import json
import statistics
from pathlib import Path

from seqa.cli.parsing import Parser
from seqa.config import MOST_EPISODES
from seqa.errors import figure, success_rate


def main(arguments: list[str]) -> None:
    parser = Parser("eval")
    parser.add_policy_options()
    parser.add_argument("--modes", nargs="+", metavar="MODE", help="[the run's --eval-modes]")
    parser.add_count("episodes", "a mode [30]", 30, MOST_EPISODES)
    parser.add_count("workers", "processes [one a core]")
    parser.add_scene_options()
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    args = vars(parser.read(arguments))

    from seqa.training.scoring import Request, score_all

    path, as_json, workers = Path(args.pop("run")), args.pop("json"), args.pop("workers")
    results = {}
    for run, scores in score_all(path, Request(**args), workers):
        results[run] = scores
        for mode, score in scores.items() if not as_json else ():
            spread = statistics.pstdev(score["returns"])
            print(
                f"{run}  {mode}: {figure(score['mean'])} (standard deviation {figure(spread)}, "
                f"{len(score['returns'])} episodes, step {score['step']:,}){success_rate(score)}"
            )
    if as_json:
        by_run = {str(run.relative_to(path)): scores for run, scores in results.items()}
        print(json.dumps(results[path] if list(results) == [path] else by_run))
