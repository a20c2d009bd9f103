"""DrQ (Kostrikov, Yarats and Fergus 2021), with K = M = 1: SAC on randomly shifted images."""

from seqa.algorithms.sac import SAC
from seqa.config import Jitter


class DrQ(SAC):
    class Settings(SAC.Settings):
        jitter: Jitter | None = "shift"
