"""Statistics over seeds and tasks (Agarwal et al. 2021).

`Scores` holds one array for each task, with that task's runs along the last axis.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

Scores = Sequence[np.ndarray]
RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def standard_error(values: Sequence[float]) -> float | None:
    return float(np.std(values, ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None


def squared_errors(scores: Scores) -> list[tuple[float, int]] | None:
    """Each task's part in the squared error of the mean over tasks, with its degrees of freedom."""
    if any(len(task) < 2 for task in scores):
        return None
    return [(task.var(ddof=1) / len(task) / len(scores) ** 2, len(task) - 1) for task in scores]


def overall(scores: Scores) -> float:
    return float(np.mean([task.mean() for task in scores]))


def overall_error(scores: Scores) -> float | None:
    parts = squared_errors(scores)
    return None if parts is None else math.sqrt(sum(part for part, _ in parts))


def leads(ours: Scores, theirs: Scores) -> bool:
    """Whether Welch's 95% interval for the difference of the means lies above 0."""
    first, second = squared_errors(ours), squared_errors(theirs)
    if first is None or second is None:
        return False
    lead, variance = overall(ours) - overall(theirs), sum(part for part, _ in first + second)
    if not variance:
        return lead > 0
    freedom = 1 / sum((part / variance) ** 2 / count for part, count in first + second)
    return bool(lead > special.stdtrit(freedom, 0.975) * math.sqrt(variance))


def iqm(scores: Scores) -> np.ndarray:
    """The mean of the middle half of all runs."""
    pooled = np.sort(np.concatenate(scores, -1), -1)
    cut = pooled.shape[-1] // 4
    return np.asarray(pooled[..., cut : pooled.shape[-1] - cut].mean(-1))


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold, with tasks weighted equally."""
    return np.asarray(np.mean([(task[:, None] > thresholds).mean(0) for task in scores], 0))


def improvement(ours: Scores, theirs: Scores) -> np.ndarray:
    """The chance that one of our runs beats one of theirs on a random task. Ties count half."""
    wins = [
        (1 + np.sign(x[..., :, None] - y[..., None, :])).mean((-1, -2)) / 2
        for x, y in zip(ours, theirs, strict=True)
    ]
    return np.asarray(np.mean(wins, 0))


def bootstrap(statistic: Callable[..., np.ndarray], *methods: Scores) -> Estimate:
    """A 95% percentile interval, resampling runs within each task."""
    rng = np.random.default_rng(0)
    resampled = [
        [rng.choice(task, (RESAMPLES, len(task))) for task in scores] for scores in methods
    ]
    low, high = np.percentile(statistic(*resampled), [2.5, 97.5])
    return Estimate(float(statistic(*methods)), float(low), float(high))
