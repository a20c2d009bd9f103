"""The one exception that users are meant to read, and the helpers that word it."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any


class SeqaError(ValueError):
    """A fault that the user can cure. The message is one line: the cause, then the cure."""


class BlankFrames(SeqaError):
    """What was learnt since the frames went blank must not be saved."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work, and everything needed to resume it is saved."""

    def __init__(self, message: str, signal: int = 2) -> None:
        super().__init__(message)
        self.signal = signal


def unknown(kind: str, name: str, choices: Iterable[str]) -> SeqaError:
    choices = list(choices)
    close = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    cure = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(choices)}."
    return SeqaError(f"Unknown {kind} {name!r}. {cure}")


def describe(error: BaseException) -> str:
    """Another library's exception, short enough for a one-line message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def figure(value: float) -> str:
    """A return, with three figures even if it is small."""
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"


def success_rate(score: Mapping[str, Any]) -> str:
    """To follow a return, if the environment reports success."""
    return f", success {score['success']:.0%}" if "success" in score else ""
