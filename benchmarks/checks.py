"""That the tuned path (bfloat16, compiled, captured) computes what the plain one does."""

import torch

from benchmarks import rigs
from seqa.accelerate import Accelerator


def snapshot(learner):
    return {name: tensor.clone() for name, tensor in learner.tensors().items()}


def first_update(values):
    """The critic's loss and gradient. Compiled code draws the same random numbers as eager code."""
    learner, replay = rigs.tuned_learner(values)
    torch.manual_seed(1)
    with learner.accelerator.active(), torch._inductor.config.patch(fallback_random=True):
        learner.update(replay)
    state = learner.tensors()
    moments = [
        t.flatten()
        for n, t in state.items()
        if n.startswith("adam.critic") and n.endswith("exp_avg")
    ]
    return learner.read_metrics()["critic_loss"], torch.cat(moments).double().cpu()


def check(values, _rounds):
    plain_loss, plain_gradient = first_update(values | {"precision": "float32", "compile": False})
    loss, gradient = first_update(values)
    torch.compiler.reset()

    learner, replay = rigs.tuned_learner(values)
    with learner.accelerator.active():
        for _ in range(4):
            learner.update(replay)
        steps = {
            int(t)
            for n, t in learner.tensors().items()
            if n.startswith("adam.critic") and n.endswith("step")
        }
        # From one state and one batch, only fresh random numbers can change the loss.
        before, batch, losses = snapshot(learner), replay.sample(learner.settings.batch_size), set()
        if learner.due().auxiliary and learner.task.batch_size:
            batch += replay.sample(learner.task.batch_size, pixels=True)
        for _ in range(3):
            for name, tensor in learner.tensors().items():
                tensor.copy_(before[name])
            learner.read_metrics()
            learner.steps[learner.due()](*batch)
            losses.add(learner.read_metrics()["critic_loss"])
    result = {
        "compiled": learner.accelerator.compiling,
        "captured": all(step.graph is not None for step in learner.steps.values()),
        "loss_error": abs(loss - plain_loss) / plain_loss,
        "gradient_cosine": float(torch.cosine_similarity(gradient, plain_gradient, 0)),
        "no_extra_updates": steps == {4},
        "fresh_random_numbers": len(losses) == 3,
    }
    agrees = result["loss_error"] < 0.03 and result["gradient_cosine"] > 0.97
    agrees &= result["compiled"] == Accelerator(learner.settings).compiling
    agrees &= result["captured"] == (learner.accelerator.cuda and learner.settings.cuda_graphs)
    return result | {
        "passed": agrees and result["no_extra_updates"] and result["fresh_random_numbers"]
    }
