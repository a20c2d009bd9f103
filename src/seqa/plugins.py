"""Importing the user's own code, which happens only for a name that they typed."""

import importlib
import os
import sys
from types import ModuleType

from seqa.errors import SeqaError, describe


def import_user_module(name: str) -> ModuleType:
    if os.getcwd() not in sys.path:  # as under `python -m seqa`
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(name)
    except (ImportError, ValueError, TypeError) as error:
        raise SeqaError(
            f"Cannot import {name!r} ({describe(error)}). Run from its folder, or install it."
        ) from error


def require_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SeqaError(
            f"This needs {module}. In seqa's folder, run: pip install '.[{extra}]'"
        ) from error


def refuse_untyped(source: object, algo: str = "", task: str = "") -> None:
    """Stop if a name read from a file would cause an import."""
    for option, name, imports in (("algo", algo, ":" in algo), ("task", task, task.count(":") > 1)):
        if imports:
            raise SeqaError(
                f"{source} names the code {name!r}, and a file never causes an import. "
                f"If you trust that code, give --{option} {name} ({option}= in Python)."
            )
