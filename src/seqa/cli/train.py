from pathlib import Path

from seqa.cli.parsing import Parser
from seqa.errors import figure, success_rate
from seqa.resolve import assemble, read_config, resolve
from seqa.training.run import RunFolder, default_folder


def main(arguments: list[str]) -> None:
    # The method, learner and encoder decide which flags exist, so they are read first.
    first = Parser("train", add_help=False)
    for option in (
        "--algo",
        "--learner",
        "--encoder",
        "--task",
        "--preset",
        "--device",
        "--config",
        "--init",
    ):
        first.add_argument(option)
    first.add_argument("--env-kwargs", nargs="+")
    early = vars(first.parse_known_args(arguments)[0])
    config = early.pop("config")
    known = {name: value for name, value in early.items() if value is not None}
    known = read_config(Path(config), known)[0] if config else known
    _, kind, sized = assemble(known)

    parser = Parser("train")
    parser.add_argument("--out", metavar="DIR", help="the run's folder [runs/TASK/ALGO/SEED]")
    parser.add_argument(
        "--config", metavar="FILE", help="a config.json or TOML file; flags override it"
    )
    defaults = {name: getattr(kind, name, None) for name in kind.schema()}
    parser.add_settings(kind.schema(), defaults | sized)
    typed = vars(parser.read(arguments))
    out, _ = typed.pop("out"), typed.pop("config")
    given = read_config(Path(config), typed) if config else (typed, {})
    _, settings = resolve(*given)
    folder = Path(out or default_folder(Path("runs"), settings.task, settings.algo, settings.seed))
    method, settings = RunFolder(folder).resolve(*given)

    from seqa.training.loop import train

    trained = train(method, settings, folder)
    print(f"{'Finished' if trained else 'Already finished'}: {folder}")
    for score in RunFolder(folder).scores():
        if score["step"] == settings.steps:
            episodes = f"over {len(score['returns'])} episodes{success_rate(score)}"
            print(f"  {score['mode']}: {figure(score['mean'])} {episodes}")
    if (best := RunFolder(folder).best()) and best["step"] != settings.steps:
        print(f"The policy of step {best['step']:,} did better in training. --best selects it.")
