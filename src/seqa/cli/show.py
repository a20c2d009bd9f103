from pathlib import Path

from seqa.cli.parsing import Parser
from seqa.files import unused


def main(arguments: list[str]) -> None:
    parser = Parser("show")
    parser.add_policy_options()
    parser.add_argument("--mode", help="[train]")
    parser.add_argument("--out", metavar="FILE", help="an .mp4 or .gif [RUN/MODE.mp4]")
    parser.add_count("episode", "which episode of the evaluation [1]", 1)
    parser.add_count("steps", "the most to film [1000]", 1000)
    parser.add_scene_options()
    args = vars(parser.read(arguments))

    from seqa.envs.modes import Mode
    from seqa.training.films import film
    from seqa.training.scoring import Request

    path, out, mode, episode, steps = (
        args.pop(k) for k in ("run", "out", "mode", "episode", "steps")
    )
    request = Request(**args)
    policy = request.open(Path(path))
    scenery = (request.clips, request.backgrounds, request.keying)
    request.modes = [Mode.showing(mode or "train", policy.settings.task, *scenery).name]
    (chosen,) = request.modes_for(policy)
    source = Path(path)
    folder, prefix = (source, "") if source.is_dir() else (source.parent, f"{source.stem}-")
    out = Path(out) if out else unused(folder / f"{prefix}{chosen.name}.mp4")
    film(policy, chosen, request.rendering, out, episode, steps)
    print(f"Video: {out}")
