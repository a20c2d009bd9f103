"""Guided backpropagation (Springenberg et al. 2015), and the masks that SGQN makes of it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from seqa.augment import by_frame


def guided_gradient(
    network: nn.Module, value: Callable[[Tensor], Tensor], images: Tensor
) -> Tensor:
    """The gradient of `value`, when each ReLU of `network` passes back only what is positive."""

    def guide(_module: nn.Module, _inputs: object, output: Tensor) -> None:
        output.register_hook(torch.relu)

    relus = [module for module in network.modules() if isinstance(module, nn.ReLU)]
    hooks = [relu.register_forward_hook(guide) for relu in relus]
    try:
        with torch.enable_grad():
            images = images.detach().requires_grad_()
            return torch.autograd.grad(value(images).sum(), images)[0]
    finally:
        for hook in hooks:
            hook.remove()


def strongest_pixels(gradient: Tensor, quantile: float) -> Tensor:
    """Each frame's pixels at or above its quantile, as (batch, frames, 1, size, size) booleans."""
    strength = by_frame(gradient).abs().amax(2, keepdim=True)
    flat = strength.flatten(3)
    count = flat.shape[-1]
    # Reaching an interpolated quantile is reaching the next value up, which needs no sort.
    kept = count - math.ceil(quantile * (count - 1))
    return strength >= flat.topk(kept, sorted=False).values.amin(-1)[..., None, None]
