"""The table of learners. A learner owns the TD target, the exploration and the actor."""

from typing import TYPE_CHECKING

from seqa.plugins import Table

if TYPE_CHECKING:
    from seqa.learners.base import Learner

TABLE: "Table[Learner]" = Table(
    "learner", __name__, "base:Learner", {"sac": "sac:Soft", "td3": "td3:TD3", "dqn": "dqn:DQN"}
)
