"""From names to classes. The user's own code is imported only for a name that they typed."""

import dataclasses
import importlib
import os
import sys
from types import ModuleType
from typing import Generic, TypeVar

from seqa.errors import SeqaError, describe, unknown

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Table(Generic[T]):
    """Built-in names, and their base class, as module:Class within a package."""

    what: str
    package: str
    base: str
    names: dict[str, str]

    def canonical(self, name: str) -> str:
        if ":" in name:
            return name
        if (tidy := name.lower().replace("_", "-")) not in self.names:
            raise unknown(self.what, name, self.names)
        return tidy

    def built_in(self, path: str) -> type[T]:
        where, _, attribute = path.partition(":")
        return getattr(importlib.import_module(f"{self.package}.{where}"), attribute)

    def find(self, wanted: str | type[T]) -> tuple[str, type[T]]:
        """Its name and class. `module:Class` imports the module: pass only what a user typed."""
        kind: object
        if isinstance(wanted, type):
            name, kind = f"{wanted.__module__}:{wanted.__name__}", wanted
            name = {f"{self.package}.{p}": n for n, p in self.names.items()}.get(name, name)
        elif (name := self.canonical(str(wanted))) in self.names:
            kind = self.built_in(self.names[name])
        else:
            where, _, attribute = name.partition(":")
            kind = getattr(import_user_module(where), attribute, None)
        if not (isinstance(kind, type) and issubclass(kind, self.built_in(self.base))):
            where, _, attribute = name.partition(":")
            base = f"{self.package}.{self.base.replace(':', '.')}"
            raise SeqaError(f"{where} has no subclass of {base} named {attribute!r}.")
        return name, kind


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


def refuse_untyped(source: object, **names: str) -> None:
    """Stop if a name read from a file would cause an import."""
    for option, name in names.items():
        if name.count(":") > (option == "task"):
            raise SeqaError(
                f"{source} names the code {name!r}, and a file never causes an import. "
                f"If you trust that code, give --{option} {name} ({option}= in Python)."
            )
