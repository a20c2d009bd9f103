"""The table of method names."""

from typing import TYPE_CHECKING

from seqa.plugins import Table

if TYPE_CHECKING:
    from seqa.algorithms.sac import SAC

BUILT_IN = {
    "sac": "sac:SAC",
    "drq": "drq:DrQ",
    "drqv2": "drqv2:DrQv2",
    "rad": "rad:RAD",
    "curl": "curl:CURL",
    "pad": "pad:PAD",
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
TABLE: "Table[SAC]" = Table("algorithm", __name__, "sac:SAC", BUILT_IN)
