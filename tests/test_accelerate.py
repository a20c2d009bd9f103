import pytest
import torch

from benchmarks import checks, rigs
from seqa.replay import Batch
from tests.support import TINY

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("algo", ["svea", "seqa", "madi", "seqa-plus"])
def test_bfloat16_update_agrees_with_float32(algo):
    result = checks.check(
        {"algo": algo, "preset": "quick", "precision": "bfloat16", "device": "cpu"}, 1
    )
    assert result["passed"], result


def test_convolutions_are_bfloat16_channels_last_and_heads_float32():
    learner, replay = rigs.tuned_learner(TINY | {"precision": "bfloat16"}, 20)
    seen, method = {}, learner.method
    watched = {
        "conv": method.critic.trunk[0][0],
        "q": method.critic.heads,
        "actor": method.actor.layers,
    }
    for name, module in watched.items():
        module.register_forward_hook(lambda _, __, out, name=name: seen.update({name: out}))
    learner.update(replay)
    assert [seen[name].dtype for name in watched] == [torch.bfloat16, torch.float32, torch.float32]
    assert seen["conv"].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("algo", ["seqa", "sgqn", "soda", "madi", "simgrl", "sada", "seqa-plus"])
def test_an_update_never_reads_a_value_on_the_host(algo):
    """Tensors on the meta device have no values, so any such read raises."""
    learner, replay = rigs.tuned_learner(TINY | {"algo": algo, "precision": "float32"}, 20)
    batch, own = (
        Batch(*(tensor.to("meta") for tensor in replay.sample(8, pixels)))
        for pixels in (False, True)
    )
    method = learner.method.to("meta")
    method.bank = method.bank.to("meta")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "is_autocast_enabled", lambda *_: False)
        patch.setattr(
            torch,
            "autocast",
            lambda *_, **__: torch.enable_grad() if torch.is_grad_enabled() else torch.no_grad(),
        )
        loss, jittered, views = method.critic_loss(batch)
        losses = [loss, *method.actor_loss(jittered, views)]
        if task := method.auxiliary():
            losses.append(task.loss(own if task.batch_size else jittered))
    assert all(loss.is_meta and loss.shape == () for loss in losses)


def test_failed_compilation_falls_back_in_one_line_and_leaves_no_trace(monkeypatch, caplog):
    def weights(compile):
        learner, replay = rigs.tuned_learner(TINY | {"algo": "drq", "compile": compile}, 20)
        learner.updates = 0
        for _ in range(3):
            learner.update(replay)
        return learner.tensors()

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


@needs_gpu
def test_captured_update():
    result = checks.check({"algo": "seqa", "preset": "quick", "device": "cuda"}, 1)
    assert result["passed"] and result["captured"], result
