import numpy as np
import pytest
from scipy import stats

from seqa.experiments import statistics

RNG = np.random.default_rng(0)
OURS = [RNG.integers(20, size=size).astype(float) for size in (5, 5, 3)]
THEIRS = [RNG.integers(15, size=size).astype(float) for size in (4, 5, 5)]


def test_point_estimates_match_scipy():
    assert statistics.iqm(OURS) == pytest.approx(stats.trim_mean(np.concatenate(OURS), 0.25))
    assert statistics.standard_error(OURS[0]) == pytest.approx(stats.sem(OURS[0]))
    wins = [
        stats.mannwhitneyu(x, y).statistic / (len(x) * len(y))
        for x, y in zip(OURS, THEIRS, strict=True)
    ]
    assert statistics.improvement(OURS, THEIRS) == pytest.approx(np.mean(wins))


def test_profile_weights_tasks_equally():
    scores = [np.array([1.0, 2, 3, 4]), np.array([10.0])]
    assert statistics.profile(scores, np.array([0, 2, 4, 10])).tolist() == [1, 0.75, 0.5, 0]


def test_bootstrap_is_stratified_and_matches_scipy():
    constant_within_tasks = [np.full(5, value) for value in (0.0, 100.0, 700.0)]
    value, low, high = statistics.bootstrap(statistics.iqm, constant_within_tasks)
    assert value == low == high

    def iqm(*tasks, axis):
        return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    expected = stats.bootstrap(OURS, iqm, method="percentile", rng=1).confidence_interval
    assert statistics.bootstrap(statistics.iqm, OURS)[1:] == pytest.approx(expected, abs=0.45)


def test_a_lead_is_welchs():
    rng, verdicts = np.random.default_rng(0), set()
    for _ in range(100):
        ours, theirs = rng.normal(2, 1, rng.integers(2, 6)), rng.normal(0, 2, rng.integers(2, 6))
        low, _ = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
        assert statistics.leads([ours], [theirs]) == (low > 0)
        verdicts.add(low > 0)
    assert len(verdicts) == 2 and not statistics.leads([np.array([9.0])], [np.zeros(5)])
