"""An agent is what its folder and its calls say."""

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import seqa
from seqa.algorithms.drq import DrQ
from seqa.training.run import RunFolder
from tests.support import TINY, Spot, Unrepeatable, timeless

pytestmark = pytest.mark.usefixtures("small_bank")
OBS = Spot().reset(seed=0)[0]


def agent_in(out=None, env=None, **settings):
    return seqa.Agent("drq", env or Spot(length=7), out=out, **TINY | settings)


def assert_same(one, other):
    weights = [agent.policy.method.state_dict().items() for agent in (one, other)]
    online = ({k: v for k, v in named if not k.startswith("target")} for named in weights)
    torch.testing.assert_close(*online, rtol=0, atol=0)


def test_many_calls_equal_one_though_each_is_another_process(tmp_path):
    whole = agent_in(tmp_path / "whole").learn(36, progress=False)
    for calls in (1, 2, 3):
        parts = agent_in(tmp_path / "parts")
        for _ in range(calls):
            parts.learn(12, progress=False)
    assert_same(parts, whole)
    assert timeless(RunFolder(tmp_path / "parts").metrics()) == timeless(
        RunFolder(tmp_path / "whole").metrics()
    )


def test_a_rerun_finds_each_earlier_policy_again(tmp_path):
    def script():
        agent, results = agent_in(tmp_path / "run"), []
        for index in range(3):
            agent.learn(12, progress=False).save(tmp_path / f"{index}.safetensors")
            agent.reset()
            saved = (tmp_path / f"{index}.safetensors").read_bytes()
            step = seqa.load(tmp_path / f"{index}.safetensors").step
            results.append((step, len(saved), agent.evaluate(episodes=2), *agent.predict(OBS)))
        return results

    first = script()
    assert [result[0] for result in first] == [12, 24, 36]
    assert script() == first


def test_a_policy_that_was_not_kept_is_not_passed_off(tmp_path):
    agent_in(tmp_path / "run").learn(12, progress=False).learn(12, progress=False)
    assert not (tmp_path / "run" / "stages").exists()
    agent = agent_in(tmp_path / "run").learn(12, progress=False)
    (tmp_path / "old").write_text("earlier")
    agent.save(tmp_path / "old")
    assert (tmp_path / "old").read_text() == "earlier"
    for call in (agent.evaluate, lambda: agent.save(tmp_path / "new"), lambda: agent.predict(OBS)):
        with pytest.raises(seqa.SeqaError, match="kept no policy of step 12"):
            call()


def test_a_reopened_agent_is_trained_and_another_is_refused(tmp_path):
    assert_same(agent_in(tmp_path).learn(20, progress=False), agent_in(tmp_path))
    with pytest.raises(seqa.SeqaError, match="--batch-size is 8 there"):
        agent_in(tmp_path, batch_size=4)


def test_each_call_without_a_count_trains_the_same_number_of_steps(tmp_path):
    for _ in range(2):
        agent = agent_in(tmp_path, steps=11)
        assert [agent.learn(progress=False).policy.step for _ in range(3)] == [11, 22, 33]


def test_an_untouched_episode_goes_on_and_a_touched_one_does_not():
    env, rows = Unrepeatable(length=20), []
    agent = agent_in(env=env)
    for _ in range(3):
        agent.learn(9, rows.append, progress=False)
        env.action_space.sample()
    assert [row["step"] for row in rows] == [20]
    env.step(env.action_space.sample())
    agent.learn(20, rows.append, progress=False)
    assert [row["step"] for row in rows] == [20, 47]


def test_evaluation_between_calls_or_within_one_changes_nothing():
    def make():
        return agent_in(env=Spot(length=1010), random_steps=1005)

    plain, busy = make().learn(1015, progress=False), make()
    busy.learn(500, progress=False).evaluate(episodes=1)
    assert_same(busy.learn(515, lambda _: busy.evaluate(episodes=1), progress=False), plain)


def test_learn_is_refused_in_its_own_callback():
    agent = agent_in()
    with pytest.raises(seqa.SeqaError, match="its own callback"):
        agent.learn(20, lambda _: agent.learn(1), progress=False)


def test_evaluation_holds_actions_as_long_as_training_did():
    agent = agent_in(env="cartpole_balance", action_repeat=250)
    with gymnasium.make("seqa/cartpole_balance-v0", rendering="fast") as env:
        assert agent.evaluate(env, episodes=1) == agent.evaluate(episodes=1)
        assert env.unwrapped.action_repeat == 8


@pytest.mark.parametrize("rows", [[False, False, True], np.array([False, False, True]), [2], 2])
def test_reset_takes_a_mask_or_indices(rows):
    agent = agent_in().learn(15, progress=False)
    old, new = np.random.default_rng(0).integers(256, size=(2, 3, 20, 24, 3), dtype=np.uint8)
    fresh = agent.predict(new)
    agent.reset()
    agent.predict(old)
    agent.reset(rows)
    assert (agent.predict(new) == fresh)[:, 0].tolist() == [False, False, True]
    for wrong in ([3], [True, False], [0.5]):
        with pytest.raises(seqa.SeqaError, match="has 3 rows"):
            agent.reset(wrong)


class Regularised(DrQ):
    def make_trunk(self):
        norm = nn.BatchNorm2d(self.settings.conv_channels)
        return nn.Sequential(super().make_trunk(), norm, nn.Dropout(0.5))


def test_dropout_and_batch_statistics_serve_learning_alone(tmp_path):
    agent = seqa.Agent(Regularised, Spot(), **TINY).learn(21, progress=False)
    online, target = (
        net.trunk[1] for net in (agent.policy.method.critic, agent.policy.method.target)
    )
    assert online.running_mean.abs().sum() > 0
    assert torch.equal(target.running_mean, online.running_mean)
    agent.save(tmp_path / "policy.safetensors")
    loaded, stack = seqa.load(tmp_path, algo=Regularised), np.concatenate([OBS] * 3, 2)
    among_others = loaded.predict(np.stack([stack, 255 - stack]))[0]
    for action in (agent.predict(stack), loaded.predict(stack), among_others):
        np.testing.assert_allclose(action, agent.predict(stack), atol=1e-6)


def test_a_run_without_an_update_says_so(caplog):
    agent = agent_in().learn(10, progress=False)
    assert "untrained" in caplog.text
    caplog.clear()
    agent.learn(1, progress=False)
    assert not caplog.messages
