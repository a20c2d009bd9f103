"""Argument parsing with one-line errors, and a flag for every setting."""

import argparse
import math
import typing
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from seqa.cli import COMMANDS
from seqa.config import Rule, coerce, flag, without_none
from seqa.errors import SeqaError, unknown

TITLES = {
    "training": "settings",
    "evaluation": "evaluation",
    "machine": "machine (free to change when resuming)",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, add_help: bool = True) -> None:
        super().__init__(
            f"seqa {command}",
            usage=f"seqa {command} [options]" if command in ("train", "sweep") else None,
            description=COMMANDS[command].capitalize() + ".",
            allow_abbrev=False,
            add_help=add_help,
        )

    def error(self, message: str) -> NoReturn:
        raise SeqaError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        parsed, rest = self.parse_known_args(arguments)
        if isinstance(getattr(parsed, "algo", None), list):  # --algo one:Class other:Class
            parsed.algo += [word for word in rest if ":" in word]
            rest = [word for word in rest if ":" not in word]
        if rest and rest[0].startswith("-"):
            raise unknown("option", rest[0].partition("=")[0], self._option_string_actions)
        if rest:
            self.error(f"unexpected argument {rest[0]!r}")
        return parsed

    def add_count(
        self, name: str, help: str, default: int | None = None, high: float = math.inf
    ) -> None:
        def count(text: str) -> int:
            try:
                return int(coerce(name, text, int, Rule(low=1, high=high)))
            except SeqaError as error:
                raise argparse.ArgumentTypeError(
                    str(error).partition(" ")[2].rstrip(".")
                ) from error

        self.add_argument(flag(name), type=count, default=default, metavar="N", help=help)

    def add_settings(
        self,
        schema: Mapping[str, tuple[Any, Rule]],
        defaults: Mapping[str, Any],
        several: bool = False,
    ) -> None:
        """Only the flags that are typed appear in the result. With `several`, each takes a list."""
        groups = {role: self.add_argument_group(title) for role, title in TITLES.items()}
        for name, (hint, rule) in schema.items():
            kind = without_none(hint)
            shown = "" if defaults.get(name) is None else f" [{defaults[name]}]"
            options: dict[str, Any] = {"default": argparse.SUPPRESS, "dest": name}
            group, text = groups[rule.role], (rule.help + shown).replace("%", "%%")
            if kind is bool:
                nargs = "*" if several else "?"
                const = None if several else True
                group.add_argument(
                    flag(name), nargs=nargs, const=const, metavar="true|false", help=text, **options
                )
                off = [False] if several else False
                group.add_argument(
                    flag(f"no_{name}"),
                    action="store_const",
                    const=off,
                    help=argparse.SUPPRESS,
                    **options,
                )
                continue
            if several or typing.get_origin(kind) in (tuple, dict):
                options["nargs"] = "+"
            choices = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()
            usual = {int: "N", float: "X", dict: "KEY=VALUE"}
            metavar = "|".join(map(str, choices)) or usual.get(
                typing.get_origin(kind) or kind, "TEXT"
            )
            group.add_argument(flag(name), metavar=metavar, help=text, **options)

    def add_policy_options(self) -> None:
        self.add_argument("run", help="a run's folder, or a policy file")
        text = "module:Class, for a policy trained by your own method; several for a folder of them"
        self.add_argument("--algo", "--algos", action="append", default=[], help=text)
        text = "the same, for a learner of your own; repeat it for several"
        self.add_argument("--learner", action="append", default=[], help=text)
        self.add_argument("--best", action="store_true", help="the run's best policy, not its last")

    def add_scene_options(self) -> None:
        self.add_argument("--task", help="play another task; gym:module:ID must be typed here")
        self.add_argument(
            "--env-kwargs", nargs="+", default=[], metavar="KEY=VALUE", help="change the run's"
        )
        text = "your own videos or pictures: mode custom; or, for a distracting mode, DAVIS"
        self.add_argument("--backgrounds", metavar="DIR", help=text)
        self.add_argument(
            "--keying", choices=["hard", "easy"], default="hard", help="easy keeps the floor"
        )
        self.add_argument(
            "--clips", metavar="A-B", help="the range of videos to play, such as 31-49"
        )
        self.add_argument("--rendering", choices=["exact", "fast"], default="exact", help="[exact]")
        self.add_argument(
            "--adapt", action=argparse.BooleanOptionalAction, help="for pad [as it was trained]"
        )
        self.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
