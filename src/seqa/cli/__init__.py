"""The command line. Each command's module is imported only when that command runs."""

import importlib
import logging
import sys
from collections.abc import Sequence

from seqa import __version__
from seqa.errors import Interrupted, SeqaError, describe, unknown

COMMANDS = {
    "train": "train a policy; the same command again resumes",
    "eval": "score a run, or a folder of runs, in any mode",
    "show": "film a policy beside its mask or saliency",
    "stress": "score a run in every mode that applies, and make a page of bars and films",
    "sweep": "train tasks x algorithms x seeds x settings, here or on a cluster",
    "report": "turn a folder of runs into tables, figures and one HTML page",
    "export": "write a policy as one ONNX file",
    "data": "fetch and verify the benchmark's videos and colours",
    "doctor": "check the device, the renderer and the data",
}


class StandardError(logging.Handler):
    """Looks up the stream at each line, since a progress bar replaces it for a while."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"seqa: {record.getMessage()}", file=sys.stderr, flush=True)


def usage() -> str:
    lines = "\n".join(f"  {name:8}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: seqa COMMAND [options]\n\n"
        "Control policies from pixels that keep working when the background changes.\n\n"
        f"{lines}\n\n`seqa COMMAND --help` lists a command's options."
    )


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(f"seqa {__version__}" if command == "--version" else usage())
        return 0
    logger, handler = logging.getLogger("seqa"), StandardError()
    logger.addHandler(handler)
    logger.propagate = False
    try:
        if command not in COMMANDS:
            raise unknown("command", command, COMMANDS)
        return int(importlib.import_module(f"seqa.cli.{command}").main(rest) or 0)
    except SeqaError as error:
        logger.error("%s", error)
        return 1
    except OSError as error:
        logger.error("%s. Check the path, its permissions and the free space.", describe(error))
        return 1
    except KeyboardInterrupt as stop:
        logger.error("%s", str(stop) or "Interrupted.")
        return 128 + (stop.signal if isinstance(stop, Interrupted) else 2)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
