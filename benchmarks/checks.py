"""That the tuned path (bfloat16, compiled, captured) computes what the plain one does."""

import torch

from benchmarks import rigs
from seqa.accelerate import Accelerator


def snapshot(updater):
    return {name: tensor.clone() for name, tensor in updater.tensors().items()}


def first_update(values):
    """The critic's loss and gradient. Compiled code draws the same random numbers as eager code."""
    updater, replay = rigs.tuned_updater(values)
    torch.manual_seed(1)
    with updater.accelerator.active(), torch._inductor.config.patch(fallback_random=True):
        updater.update(replay)
    state = updater.tensors()
    moments = [
        t.flatten()
        for n, t in state.items()
        if n.startswith("adam.critic") and n.endswith("exp_avg")
    ]
    return updater.read_metrics()["critic_loss"], torch.cat(moments).double().cpu()


def check(values, _rounds):
    plain_loss, plain_gradient = first_update(values | {"precision": "float32", "compile": False})
    loss, gradient = first_update(values)
    torch.compiler.reset()

    updater, replay = rigs.tuned_updater(values)
    with updater.accelerator.active():
        for _ in range(4):
            updater.update(replay)
        steps = {
            int(t)
            for n, t in updater.tensors().items()
            if n.startswith("adam.critic") and n.endswith("step")
        }
        # From one state and one batch, only fresh random numbers can change the loss.
        before, batch, losses = snapshot(updater), replay.sample(updater.settings.batch_size), set()
        if updater.due().auxiliary and updater.task.batch_size:
            batch += replay.sample(updater.task.batch_size, pixels=True)
        for _ in range(3):
            for name, tensor in updater.tensors().items():
                tensor.copy_(before[name])
            updater.read_metrics()
            updater.steps[updater.due()](*batch)
            losses.add(updater.read_metrics()["critic_loss"])
    result = {
        "compiled": updater.accelerator.compiling,
        "captured": all(step.graph is not None for step in updater.steps.values()),
        "loss_error": abs(loss - plain_loss) / plain_loss,
        "gradient_cosine": float(torch.cosine_similarity(gradient, plain_gradient, 0)),
        "no_extra_updates": steps == {4},
        "fresh_random_numbers": len(losses) == 3,
    }
    agrees = result["loss_error"] < 0.03 and result["gradient_cosine"] > 0.97
    agrees &= result["compiled"] == Accelerator(updater.settings).compiling
    agrees &= result["captured"] == (updater.accelerator.cuda and updater.settings.cuda_graphs)
    return result | {
        "passed": agrees and result["no_extra_updates"] and result["fresh_random_numbers"]
    }
