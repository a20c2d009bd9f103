import contextlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks import checks, rigs
from seqa.accelerate import agrees
from seqa.algorithms.sac import SAC
from seqa.updates import Due, Updater
from tests.support import EVERY_PART, TINY, named


@pytest.mark.parametrize("algo", ["svea", "seqa", "madi", "seqa-plus"])
def test_bfloat16_update_agrees_with_float32(algo):
    result = checks.check(
        {"algo": algo, "preset": "quick", "precision": "bfloat16", "device": "cpu"}, 1
    )
    assert result["passed"], result


def test_convolutions_are_bfloat16_channels_last_and_heads_float32():
    updater, replay = rigs.tuned_updater(TINY | {"precision": "bfloat16"}, 20)
    seen, method = {}, updater.method
    watched = {
        "conv": method.critic.trunk[0][0],
        "q": method.critic.heads.layers,
        "actor": method.actor.layers,
    }
    for name, module in watched.items():
        module.register_forward_hook(lambda _, __, out, name=name: seen.update({name: out}))
    updater.update(replay)
    assert [seen[name].dtype for name in watched] == [torch.bfloat16, torch.float32, torch.float32]
    assert seen["conv"].is_contiguous(memory_format=torch.channels_last)


class NoHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        seen = [part for part in tree_leaves((args, kwargs, result)) if torch.is_tensor(part)]
        assert all(tensor.is_meta for tensor in seen), f"{function} touches the host"
        return result


def update_on_meta(algo, monkeypatch, **values):
    """Tensors there have no values, so reading one raises too."""
    updater, replay = rigs.tuned_updater(TINY | values | {"algo": algo, "precision": "float32"}, 20)
    inputs = [tensor.to("meta") for tensor in (*replay.sample(8), *replay.sample(8, pixels=True))]
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    method, updater.accelerator.device = updater.method, torch.device("meta")
    method.bank = method.bank.to("meta")
    updater = Updater(method, updater.accelerator)
    with NoHostTensors():
        updater.learn(Due(actor=method.has_actor, target=True, auxiliary=True), *inputs)
        method.sampled_action(inputs[7], inputs[8])
    return updater


@pytest.mark.parametrize("values", EVERY_PART, ids=named)
def test_a_whole_update_never_touches_the_host(values, monkeypatch):
    updater = update_on_meta(monkeypatch=monkeypatch, **values)
    groups = [group for adam in updater.optimisers.values() for group in adam.param_groups]
    assert all(p.grad.is_meta for group in groups for p in group["params"])


def test_a_host_tensor_in_a_hook_is_caught(monkeypatch):
    class Careless(SAC):
        def td_noise(self, values):
            return torch.randn(())

    with pytest.raises(AssertionError, match="touches the host"):
        update_on_meta(Careless, monkeypatch)


def test_a_replay_may_differ_from_eager_calls_only_as_they_differ_from_each_other():
    expected = [torch.ones(100), torch.zeros(3)]
    noisy = [torch.ones(100), torch.full((3,), 0.01)]
    assert agrees(noisy, expected, [torch.ones(100), torch.full((3,), -0.01)])
    assert not agrees(noisy, expected, expected)
    assert not agrees([torch.zeros(100), torch.zeros(3)], expected, noisy)
    assert not agrees([torch.full((100,), torch.nan), torch.zeros(3)], expected, noisy)


def test_failed_compilation_falls_back_in_one_line_and_leaves_no_trace(monkeypatch, caplog):
    def weights(compile):
        updater, replay = rigs.tuned_updater(TINY | {"algo": "drq", "compile": compile}, 20)
        updater.updates = 0
        for _ in range(3):
            updater.update(replay)
        return updater.tensors()

    def compile_only_the_critic(function, calls=[], **_):  # noqa: B006
        def fail(*_):
            raise RuntimeError("no compiler\nmore lines")

        calls.append(function)
        return function if len(calls) == 1 else fail  # so the rehearsal has already stepped

    monkeypatch.setattr(torch, "compile", compile_only_the_critic)
    torch.testing.assert_close(weights(True), weights(False), rtol=0, atol=0)
    assert caplog.messages == ["Training without compilation, which failed: no compiler"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("algo", ["seqa", "sgqn"])
def test_compiled_update(algo):
    result = checks.check({"algo": algo, "preset": "quick", "compile": True, "device": "cpu"}, 1)
    assert result["passed"] and result["compiled"], result
