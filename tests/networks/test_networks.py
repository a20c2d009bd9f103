import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import signal, special, stats
from torch import nn

from seqa.networks.attention import MixedAttention
from seqa.networks.decoder import with_area
from seqa.networks.heads import Actor, squashed_sample
from seqa.networks.layers import UpsampledConv
from seqa.networks.saliency import strongest_pixels
from seqa.networks.trunks import plain_trunk
from seqa.resolve import resolve


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_attention_follows_equations_3_to_6():
    module = MixedAttention(8, skip=False, init="orthogonal", tied=False).double()
    for parameter in module.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    w = {name: value.numpy() for name, value in module.state_dict().items()}
    x = np.random.default_rng(0).normal(size=(8, 5, 5))

    def linear(name, v):
        return v @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def mlp(v):
        return linear("channel.2", np.maximum(linear("channel.0", v), 0))

    m_c = special.expit(mlp(x.max((1, 2))) + mlp(x.mean((1, 2))))[:, None, None]
    planes = np.pad([(m_c * x).max(0), (m_c * x).mean(0)], [(0, 0), (3, 3), (3, 3)])
    m_s = special.expit(
        signal.correlate(planes, w["spatial.weight"][0], "valid") + w["spatial.bias"]
    )
    tokens = (m_s * m_c * x).reshape(8, 25).T
    weights = special.softmax(linear("query", tokens) @ linear("key", tokens).T / 8**0.5, axis=1)
    m_f = (weights @ linear("value", tokens)).T.reshape(8, 5, 5)
    np.testing.assert_allclose(
        module(torch.tensor(x)[None])[0].detach(), m_c * m_s * m_f, atol=1e-12
    )


def test_log_probability_is_that_of_a_squashed_gaussian():
    actor, features = Actor(4, 16, 3).double(), torch.randn(50, 4, dtype=torch.float64)
    with torch.no_grad():
        mean, log_std = actor(features)
        action, log_prob = squashed_sample(*actor(features))
    density = stats.norm.logpdf(action.atanh(), mean, log_std.exp()) - np.log1p(
        -(action.numpy() ** 2)
    )
    np.testing.assert_allclose(log_prob, density.sum(1), atol=1e-5)


def test_low_resolution_convolution_equals_upsampling_first():
    layer, maps = UpsampledConv(3, 5).double(), torch.randn(2, 3, 6, 7, dtype=torch.float64)
    expected = F.conv2d(F.interpolate(maps, scale_factor=2), layer.weight, layer.bias, padding=1)
    torch.testing.assert_close(layer(maps), expected)


@pytest.mark.parametrize("quantile", [0.0, 0.5, 0.95, 0.98, 1.0])
def test_strongest_pixels_reach_numpys_quantile(quantile):
    gradient = torch.randn(3, 6, 21, 21).round(decimals=2)  # with ties
    strength = gradient.abs().view(3, 2, 3, 21, 21).amax(2, keepdim=True).double().numpy()
    expected = strength >= np.quantile(strength, quantile, axis=(3, 4), keepdims=True)
    np.testing.assert_array_equal(strongest_pixels(gradient, quantile), expected)


def assert_orthogonal(matrix, gain=1.0):
    singular = torch.linalg.svdvals(matrix.detach())
    torch.testing.assert_close(singular, torch.full_like(singular, gain), atol=1e-3, rtol=0)


def test_paper_network_and_its_initialisation():
    kind, settings = resolve({"hidden_size": 64, "algo": "seqa-printed"})
    method = kind(settings, 6)
    for module in method.modules():
        if isinstance(module, nn.Linear):
            assert_orthogonal(module.weight)
        elif isinstance(module, nn.Conv2d):
            centre = module.weight[..., module.kernel_size[0] // 2, module.kernel_size[0] // 2]
            assert_orthogonal(centre, 2**0.5)
            assert module.weight.count_nonzero() == centre.count_nonzero()
    assert not any(p.any() for name, p in method.named_parameters() if name.endswith("bias"))
    first, second = method.critic.heads.layers[0].weight
    assert_orthogonal(first)
    assert not torch.equal(first, second)
    torch.testing.assert_close(method.target.state_dict(), method.critic.state_dict())
    assert method.log_alpha.exp().item() == pytest.approx(0.1)
    images = torch.rand(2, 9, 84, 84)
    assert method.critic.trunk(images).shape == (2, 32, 21, 21)
    assert method.explain(images, torch.empty(2, 0), torch.zeros(2, 6)).shape == (2, 1, 84, 84)


@pytest.mark.parametrize("area", [0.02, 0.1, 0.5])
@pytest.mark.parametrize("spread", [0.0, 1.0, 5.0])
def test_a_mask_has_its_area_and_the_exact_shifts_gradient(area, spread):
    generator = torch.Generator().manual_seed(0)
    logits = 7 + spread * torch.randn(2, 3, 12, 12, dtype=torch.float64, generator=generator)
    weights, step = torch.randn(2, *logits.shape, dtype=torch.float64, generator=generator)

    def bisected(logits):
        shift = torch.zeros(2, 3, 1, 1, dtype=torch.float64)
        for halving in range(50):
            surplus = (logits + shift).sigmoid().mean((2, 3), keepdim=True) - area
            shift -= surplus.sign() * 32 / 2**halving
        return (logits + shift).sigmoid()

    leaf = logits.clone().requires_grad_()
    mask = with_area(leaf, area)
    torch.testing.assert_close(mask, bisected(logits), atol=0.01, rtol=0)
    (gradient,) = torch.autograd.grad(mask, leaf, weights)
    slope = (weights * (bisected(logits + 1e-5 * step) - bisected(logits - 1e-5 * step))).sum()
    assert (gradient * step).sum().item() == pytest.approx(slope.item() / 2e-5, rel=0.02)


def test_the_first_layer_sees_each_cameras_colours_and_changes_amplified():
    settings = resolve({"algo": "drq", "preset": "quick"})[1]
    settings.cameras = 2
    layer = plain_trunk(settings)[0]
    layer.centre_on(torch.tensor([10, 20, 30, 200, 100, 0]).view(1, 6, 1, 1).expand(4, 6, 2, 2))
    images = torch.rand(5, 18, 6, 6)
    views = images.view(5, 3, 2, 3, 6, 6) - layer.centre[:6].view(2, 3, 1, 1)
    grey = views.mean(3, keepdim=True)
    oldest, middle, newest = (2 * (grey + 5 * (views - grey))).unbind(1)
    seen = torch.stack([newest, 3 * (middle - oldest), 3 * (newest - middle)], 1).flatten(1, 3)
    expected = F.conv2d(seen.double(), layer.weight.double(), layer.bias.double(), stride=3)
    torch.testing.assert_close(layer(images).double(), expected, rtol=1e-4, atol=1e-4)
