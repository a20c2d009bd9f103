"""A policy that goes on learning its auxiliary task, without reward, through one episode."""

import copy
from collections import deque

import torch
from torch import Tensor

from seqa import accelerate
from seqa.algorithms.sac import SAC, trainable
from seqa.replay import Batch, Observation

CROPS = 32


class Adaptation:
    def __init__(self, method: SAC) -> None:
        self.method = copy.deepcopy(method)
        task = self.method.auxiliary()
        assert task is not None
        self.loss, self.parameters = task.loss, trainable(task.modules)
        self.optimiser = torch.optim.Adam(self.parameters, task.lr, fused=True)
        # The task was learnt on pairs of observations this far apart.
        self.past: deque[tuple[Observation, Tensor]] = deque(maxlen=method.settings.n_step)
        self.steps = 0

    def mean_action(self, seen: Observation) -> Tensor:
        """For a batch of one."""
        if len(self.past) == self.past.maxlen:
            self.learn(*self.past[0], seen)
        with torch.no_grad():
            action = self.method.mean_action(*seen)
        self.past.append((seen, action))
        return action

    @torch.enable_grad()
    def learn(self, before: Observation, action: Tensor, after: Observation) -> None:
        unknown = action.new_zeros(1)  # the reward and the discount
        parts = (*before, action, unknown, unknown, *after)
        batch = Batch(*(part.expand(CROPS, *part.shape[1:]) for part in parts))
        self.steps += 1
        # The crops depend on the step alone, and so not on which other episodes are in play.
        with accelerate.isolated_randomness(action.device, seed=self.steps):
            loss = self.loss(self.method.jittered(batch))
        self.optimiser.zero_grad()
        loss.backward(inputs=self.parameters)
        self.optimiser.step()
