"""The table of method names."""

import importlib
from typing import TYPE_CHECKING

from seqa.errors import SeqaError, unknown
from seqa.plugins import import_user_module

if TYPE_CHECKING:
    from seqa.algorithms.sac import SAC

BUILT_IN = {
    "sac": "sac:SAC",
    "drq": "drq:DrQ",
    "rad": "rad:RAD",
    "svea": "svea:SVEA",
    "soda": "soda:SODA",
    "sgqn": "sgqn:SGQN",
    "madi": "madi:MaDi",
    "simgrl": "simgrl:SimGRL",
    "sada": "sada:SADA",
    "sac+noise": "seqa:NoiseOnly",
    "sac+mask": "seqa:MaskOnly",
    "sac+consistency": "seqa:ConsistencyOnly",
    "seqa-printed": "seqa:Printed",
    "seqa": "seqa:SEQA",
    "seqa-plus": "seqa_plus:SEQAPlus",
}


def canonical(name: str) -> str:
    if ":" in name:
        return name
    if (tidy := name.lower().replace("_", "-")) not in BUILT_IN:
        raise unknown("algorithm", name, BUILT_IN)
    return tidy


def find(algo: "str | type[SAC]") -> "tuple[str, type[SAC]]":
    """A method's name and class. `module:Class` imports the module: pass only what a user typed."""
    from seqa.algorithms.sac import SAC

    if not isinstance(algo, str):
        path = f"{algo.__module__}:{algo.__name__}"
        names = {f"{__name__}.{where}": name for name, where in BUILT_IN.items()}
        return names.get(path, path), algo
    name = canonical(algo)
    where, _, attribute = BUILT_IN.get(name, name).partition(":")
    built_in = name in BUILT_IN
    module = (
        importlib.import_module(f"{__name__}.{where}") if built_in else import_user_module(where)
    )
    method = getattr(module, attribute, None)
    if not (isinstance(method, type) and issubclass(method, SAC)):
        raise SeqaError(f"{where} has no subclass of seqa.algorithms.sac.SAC named {attribute!r}.")
    return name, method
