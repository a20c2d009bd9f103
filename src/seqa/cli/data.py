from seqa.cli.parsing import Parser
from seqa.envs import data
from seqa.envs.tasks import COLOR_MODES, VIDEO_COUNTS


def main(arguments: list[str]) -> None:
    parser = Parser("data")
    modes = [*COLOR_MODES, *VIDEO_COUNTS]
    parser.add_argument("--modes", nargs="+", choices=modes, default=modes, help="[all]")
    wanted = tuple(parser.read(arguments).modes)
    names = [name for name in data.checksums() if name.startswith(wanted)]
    data.require(names, repair=True)
    print(f"{len(names)} files verified in {data.folder()}")
