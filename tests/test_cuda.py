"""What only a GPU can show. Compilation is left to `python -m benchmarks gpu`."""

import gc
import itertools

import numpy as np
import pytest
import torch

import seqa
from benchmarks import checks
from seqa.algorithms.drq import DrQ
from seqa.training import resources
from tests.algorithms.test_learning import LEARNING
from tests.support import EVERY_PART, TINY, Spot, named

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.usefixtures("small_bank"),
]
GPU = {"device": "cuda", "compile": False}
EXACT = TINY | GPU | {"deterministic": True}


def weights(algo, steps=30, **settings):
    agent = seqa.Agent(algo, Spot(numbered=True), **EXACT | settings)
    return agent.learn(steps, progress=False).policy.method.state_dict()


@pytest.mark.parametrize("values", EVERY_PART, ids=named)
def test_every_update_is_captured(values):
    result = checks.check(values | {"preset": "quick"} | GPU, 1)
    assert result["passed"] and result["captured"], result


@pytest.mark.parametrize("algo", ["seqa", "sgqn", "soda", "sada", "seqa-plus"])
def test_graphs_change_no_bit(algo, caplog):
    torch.testing.assert_close(weights(algo), weights(algo, cuda_graphs=False), rtol=0, atol=0)
    assert not caplog.messages


def test_a_resumed_run_is_bit_identical(tmp_path):
    weights("seqa", 17, out=tmp_path, keep_replay=True)
    resumed = weights("seqa", out=tmp_path, keep_replay=True)
    torch.testing.assert_close(resumed, weights("seqa"), rtol=0, atol=0)


class ReadsAValue(DrQ):
    def td_noise(self, values):
        return 0 * values.sum().item()


class WaitsForTheDevice(DrQ):
    def td_noise(self, values):
        torch.cuda.synchronize()
        return 0.0


@pytest.mark.parametrize("algo", [ReadsAValue, WaitsForTheDevice])
def test_a_failed_capture_trains_eagerly_and_spoils_no_later_one(algo, caplog):
    torch.testing.assert_close(weights(algo), weights("drq"), rtol=0, atol=0)
    (message,) = caplog.messages
    assert "without CUDA graphs" in message


def test_a_replay_that_differs_is_not_used(caplog):
    calls = itertools.count()

    class Fickle(DrQ):
        def td_noise(self, values):
            next(calls)
            return 100.0 * torch.cuda.is_current_stream_capturing()

    torch.testing.assert_close(weights(Fickle), weights("drq"), rtol=0, atol=0)
    assert next(calls) > 29 and "differs" in caplog.text


def test_agents_come_and_go_in_one_process():
    def agent():
        return seqa.Agent("drq", Spot(), **TINY | GPU | {"replay_capacity": 500_000})

    kept = agent().learn(15, progress=False)
    sizes = []
    for _ in range(3):
        agent().learn(15, progress=False)
        gc.collect()
        sizes.append(torch.cuda.memory_allocated())
        kept.learn(5, progress=False)
    assert sizes[-1] - sizes[0] < kept._trainer.state.replay.frames.nbytes


@pytest.mark.parametrize("room", [0, 10**11])
def test_learns_with_the_replay_on_either_side_and_acts_alike_on_a_cpu(room, tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "gpu_memory", lambda _: room)
    agent = seqa.Agent("svea", Spot(), **LEARNING | GPU).learn(600, progress=False)
    assert agent._trainer.state.replay.frames.is_cuda == bool(room)
    assert agent.evaluate(Spot(), episodes=20)["mean"] > 4
    agent.save(tmp_path / "policy.safetensors")
    obs = Spot().reset(seed=0)[0]
    np.testing.assert_allclose(seqa.load(tmp_path).predict(obs), agent.predict(obs), atol=5e-3)
