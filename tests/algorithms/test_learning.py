import pytest

import seqa
from benchmarks import rigs
from seqa.algorithms import BUILT_IN
from seqa.presets import PRESETS
from tests.support import TINY, Spot

LEARNING = TINY | {
    "batch_size": 32, "random_steps": 150, "discount": 0.0, "n_step": 1, "critic_lr": 2e-3,
    "actor_lr": 2e-3, "actor_every": 1,
}  # fmt: skip


@pytest.mark.parametrize("algo", BUILT_IN)
def test_learns_a_task_that_needs_pixels(algo, small_bank):
    agent = seqa.Agent(algo, Spot(), **LEARNING)
    assert agent.evaluate(Spot(), episodes=20)["mean"] < 2
    for _ in range(4):
        if agent.learn(200, progress=False).evaluate(Spot(), episodes=20)["mean"] > 4:
            return
    pytest.fail("the return stayed under 4 of 5")


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("algo", BUILT_IN)
def test_every_method_updates_under_every_preset(algo, preset):
    values = {"algo": algo, "preset": preset, "batch_size": 2, "hidden_size": 16, "device": "cpu"}
    learner, replay = rigs.tuned_learner(values, stored=20)
    learner.updates = 0
    learner.update(replay)
    assert 0 < learner.read_metrics()["critic_loss"] < float("inf")
    assert all(tensor.isfinite().all() for tensor in learner.tensors().values())


@pytest.mark.parametrize("algo", ["rad", "svea", "soda", "sgqn", "madi", "simgrl", "sada", "seqa"])
def test_the_augmentation_is_selectable(algo):
    def loss(augmentation):
        learner, replay = rigs.tuned_learner(
            TINY | {"algo": algo, "augmentation": augmentation}, 20
        )
        learner.updates = 0
        learner.update(replay)
        return learner.read_metrics()

    assert loss("conv") == loss("conv") != loss("rotate")
