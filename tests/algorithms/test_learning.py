import pytest

import seqa
from benchmarks import rigs
from seqa.algorithms import BUILT_IN
from seqa.presets import PRESETS
from tests.support import EVERY_PART, TINY, Delayed, named, with_choices

LEARNING = TINY | {
    "batch_size": 32, "random_steps": 150, "discount": 0.6, "n_step": 1, "critic_lr": 2e-3,
    "actor_lr": 2e-3, "actor_every": 1, "target_every": 1, "critic_tau": 0.2, "encoder_tau": 0.2,
}  # fmt: skip


def best_score(values, rounds):
    def make():
        return with_choices(Delayed()) if values.get("learner") == "dqn" else Delayed()

    gentle = {"critic_lr": 5e-4, "vit_width": 32, "vit_blocks": 1} if "encoder" in values else {}
    agent = seqa.Agent(env=make(), **LEARNING | gentle | values)
    scores = [agent.evaluate(make(), episodes=20)["mean"]]
    assert scores[0] < 2
    while len(scores) <= rounds and scores[-1] <= 3:
        scores.append(agent.learn(200, progress=False).evaluate(make(), episodes=20)["mean"])
    return max(scores)


@pytest.mark.parametrize("values", EVERY_PART, ids=named)
def test_learns_a_delayed_reward_from_pixels(values, small_bank):
    assert best_score(values, 8) > 3


def test_that_task_needs_the_td_target():
    assert best_score({"algo": "drq", "discount": 0.0}, 2) < 3


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("algo", BUILT_IN)
def test_every_method_updates_under_every_preset(algo, preset):
    values = {"algo": algo, "preset": preset, "batch_size": 2, "hidden_size": 16, "device": "cpu"}
    updater, replay = rigs.tuned_updater(values, stored=20)
    updater.updates = 0
    updater.update(replay)
    assert 0 < updater.read_metrics()["critic_loss"] < float("inf")
    assert all(tensor.isfinite().all() for tensor in updater.tensors().values())


@pytest.mark.parametrize("algo", ["rad", "svea", "soda", "sgqn", "madi", "simgrl", "sada", "seqa"])
def test_the_augmentation_is_selectable(algo):
    def loss(augmentation):
        updater, replay = rigs.tuned_updater(
            TINY | {"algo": algo, "augmentation": augmentation}, 20
        )
        updater.updates = 0
        updater.update(replay)
        return updater.read_metrics()

    assert loss("conv") == loss("conv") != loss("rotate")
