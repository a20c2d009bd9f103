"""From feature maps to actions and values. Both come out in float32."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqa.accelerate import full_precision
from seqa.networks.layers import flatten_maps, linear

LOG_STD_RANGE = (-10.0, 2.0)


class Projection(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = linear(inputs, outputs)
        self.norm = nn.LayerNorm(outputs)

    def forward(self, maps: Tensor, state: Tensor) -> Tensor:
        features: Tensor = self.norm(
            self.linear(flatten_maps(maps)).to(self.norm.weight.dtype)
        ).tanh()
        if not state.shape[1]:
            return features
        # A signed logarithm, so that a state in millimetres does not drown the image.
        return torch.cat([features, state.sign() * (1 + state.abs()).log()], 1)


def squashed_sample(mean: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
    """An action from a Gaussian, through tanh, and its log-probability."""
    noise = torch.randn(mean.shape, device=mean.device)
    raw = mean + noise * log_std.exp()
    gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    log_slope = 2 * (math.log(2) - raw - F.softplus(-2 * raw))  # log(1 - tanh^2), stably
    return raw.tanh(), (gaussian - log_slope).sum(1)


class MLP(nn.Sequential):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__(
            linear(inputs, hidden),
            nn.ReLU(inplace=True),
            linear(hidden, hidden),
            nn.ReLU(inplace=True),
            linear(hidden, outputs),
        )

    def forward(self, input: Tensor) -> Tensor:
        with full_precision(input):
            return super().forward(input)


class Actor(nn.Module):
    """Gives the mean and the log standard deviation, before squashing."""

    def __init__(self, inputs: int, hidden: int, actions: int) -> None:
        super().__init__()
        self.layers = MLP(inputs, hidden, 2 * actions)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw = self.layers(features).chunk(2, 1)
        low, high = LOG_STD_RANGE
        return mean, low + (high - low) / 2 * (raw.tanh() + 1)


def normed_layer(inputs: int, outputs: int) -> nn.Sequential:
    norm = nn.LayerNorm(outputs, elementwise_affine=False)
    return nn.Sequential(linear(inputs, outputs), norm, nn.ReLU(inplace=True))


class NormedMLP(nn.Module):
    """Its hidden units have unit scale, so only the last product needs float32."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(normed_layer(inputs, hidden), normed_layer(hidden, hidden))
        self.out = linear(hidden, outputs)
        self.out.weight.data *= 0.1

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.hidden(inputs)
        with full_precision(inputs):
            return self.out(hidden.to(self.out.weight.dtype))


class NormedActor(nn.Module):
    """Its first actions spread over their whole range."""

    def __init__(self, inputs: int, hidden: int, actions: int) -> None:
        super().__init__()
        self.layers = NormedMLP(inputs, hidden, 2 * actions)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw = self.layers(features).chunk(2, 1)
        return mean, 3.5 * (raw + 0.4).tanh() - 1.5


class PredictiveQ(nn.Module):
    """One value, whose hidden layers may also predict what will follow the action."""

    def __init__(self, inputs: int, hidden: int, predictions: int) -> None:
        super().__init__()
        self.layers = NormedMLP(inputs, hidden, 1 + predictions)

    def predict(self, features: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The value, as (1, batch), and the predictions."""
        outputs = self.layers(torch.cat([features, action], 1))
        return outputs[None, :, 0], outputs[:, 1:]

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return self.predict(features, action)[0]


class SingleQ(PredictiveQ):
    # Values run to tens, which the last layer would take thousands of updates to reach unaided.
    SCALE = 10

    def predict(self, features: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        with full_precision(features):
            value, predictions = super().predict(features, action)
        return self.SCALE * value, predictions


class DuellingQ(nn.Module):
    """The state's value, plus each action's advantage over their mean."""

    def __init__(self, inputs: int, hidden: int, actions: int) -> None:
        super().__init__()
        self.layers = NormedMLP(inputs, hidden, 1 + actions)

    def forward(self, features: Tensor, action: Tensor | None = None) -> Tensor:
        """A one-hot action's value, as (1, batch); or, without one, all as (batch, actions)."""
        with full_precision(features):
            outputs = self.layers(features)
        state, advantages = SingleQ.SCALE * outputs[:, :1], outputs[:, 1:]
        values = state + advantages - advantages.mean(1, keepdim=True)
        return values if action is None else (values * action).sum(1)[None]


class TwinLinear(nn.Module):
    """Two independent linear layers as one batched product."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        twins = [linear(inputs, outputs).weight.detach().T for _ in range(2)]
        self.weight = nn.Parameter(torch.stack(twins))
        self.bias = nn.Parameter(torch.zeros(2, 1, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)


class TwinQ(nn.Module):
    def __init__(self, inputs: int, hidden: int, norm: bool) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for width in (inputs, hidden):
            scale = nn.LayerNorm(hidden, elementwise_affine=False) if norm else nn.Identity()
            layers += [TwinLinear(width, hidden), scale, nn.ReLU(inplace=True)]
        self.layers = nn.Sequential(*layers, TwinLinear(hidden, 1))

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """Both values, as (2, batch)."""
        with full_precision(features):
            values: Tensor = self.layers(torch.cat([features, action], 1).expand(2, -1, -1))
        return values[..., 0]
