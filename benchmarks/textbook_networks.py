"""The published networks, written plainly: NCHW, two separate Q heads, upsampling as it is said."""

import itertools

import torch
import torch.nn.functional as F
from torch import nn


def mlp(inputs, hidden, outputs):
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(),
        nn.Linear(hidden, hidden), nn.ReLU(),
        nn.Linear(hidden, outputs),
    )  # fmt: skip


class NormedMLP(nn.Module):
    def __init__(self, inputs, hidden, outputs):
        super().__init__()
        self.hidden = nn.Sequential(*(
            nn.Sequential(
                nn.Linear(width, hidden), nn.LayerNorm(hidden, elementwise_affine=False), nn.ReLU()
            )
            for width in (inputs, hidden)
        ))  # fmt: skip
        self.out = nn.Linear(hidden, outputs)

    def forward(self, x):
        return self.out(self.hidden(x))


def convolutions(channels, strides, padding=0):
    layers = []
    for index in range(len(channels) - 1):
        layers += [nn.Conv2d(*channels[index : index + 2], 3, strides[index], padding), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def recoded(x, s):
    """What the first layer sees of one camera's frames."""
    if not s.input_gain:
        return x
    frames = []
    for frame in (x - 0.5).split(3, 1):
        grey = frame.mean(1, keepdim=True)
        frames.append(grey + s.input_colour * (frame - grey))
    if s.input_motion:
        changes = [s.input_motion * (new - old) for old, new in itertools.pairwise(frames)]
        frames = [frames[-1], *changes]
    return s.input_gain * torch.cat(frames, 1)


def first_layers(channels, s):
    layers = convolutions(channels, s.strides)
    if s.patch_size:
        layers[0] = nn.Conv2d(*channels[:2], s.patch_size, s.patch_size)
    if s.input_gain:
        layers.register_forward_pre_hook(lambda _, inputs: recoded(inputs[0], s))
    return layers


class PerFrameTrunk(nn.Module):
    def __init__(self, s):
        super().__init__()
        first, half = min(s.frame_layers, s.conv_layers - 1), s.conv_channels // 2
        self.single = first_layers([3] + [half] * first, s)
        self.relu = nn.ReLU()
        rest = [s.conv_channels] * (s.conv_layers - first)
        self.joint = convolutions([s.frame_stack * half, *rest], s.strides[first:])

    def forward(self, x):
        return self.joint(self.relu(torch.cat([self.single(frame) for frame in x.split(3, 1)], 1)))


class Attention(nn.Module):
    """Eqs. 3 to 6 of the SEQA paper."""

    def __init__(self, channels, skip):
        super().__init__()
        self.skip = skip
        self.channel = nn.Sequential(
            nn.Linear(channels, channels // 4), nn.ReLU(), nn.Linear(channels // 4, channels)
        )
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)
        self.query, self.key, self.value = (nn.Linear(channels, channels) for _ in range(3))

    def forward(self, x):
        m_c = torch.sigmoid(self.channel(x.amax((2, 3))) + self.channel(x.mean((2, 3))))
        m_c = m_c[:, :, None, None]
        m_s = torch.sigmoid(self.spatial(torch.stack([(m_c * x).amax(1), (m_c * x).mean(1)], 1)))
        tokens = (m_s * m_c * x).flatten(2).transpose(1, 2)
        scores = self.query(tokens) @ self.key(tokens).transpose(1, 2) / x.shape[1] ** 0.5
        m_f = (scores.softmax(-1) @ self.value(tokens)).transpose(1, 2).reshape(x.shape)
        return m_c * m_s * m_f + (x if self.skip else 0)


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, x):
        parts = (part.chunk(self.heads, 2) for part in self.qkv(self.attention_norm(x)).chunk(3, 2))
        x = x + self.out(torch.cat(list(map(F.scaled_dot_product_attention, *parts)), 2))
        return x + self.mlp(self.mlp_norm(x))


class ViT(nn.Module):
    def __init__(self, s):
        super().__init__()
        self.s, width = s, s.vit_width
        self.patches = nn.Conv2d(3 * s.frame_stack, width, s.patch_size, s.patch_size)
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.zeros(1, 1 + s.trunk_size**2, width))
        self.blocks = nn.Sequential(*(Block(width, s.vit_heads) for _ in range(s.vit_blocks)))
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        x = self.patches(recoded(x, self.s)).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.repeat(len(x), 1, 1), x], 1) + self.positions
        return self.norm(self.blocks(x))[:, 0]


class Projection(nn.Module):
    def __init__(self, s):
        super().__init__()
        self.linear = nn.Linear(s.map_size, s.feature_size)
        self.norm = nn.LayerNorm(s.feature_size)

    def forward(self, maps):
        return torch.tanh(self.norm(self.linear(maps.flatten(1))))


class Critic(nn.Module):
    def __init__(self, s, actions):
        super().__init__()
        if s.encoder == "vit":
            self.trunk = ViT(s)
        elif s.algo == "simgrl":
            self.trunk = PerFrameTrunk(s)
        else:
            channels = [3 * s.frame_stack] + [s.conv_channels] * s.conv_layers
            self.trunk = first_layers(channels, s)
            if s.last_relu:
                self.trunk.append(nn.ReLU())
        if getattr(s, "mask", False):
            self.trunk = nn.Sequential(self.trunk, Attention(s.conv_channels, s.attention_skip))
        self.projection = Projection(s)
        sizes, twin = (s.feature_size + actions, s.hidden_size), s.heads == "twin"
        outputs = 1 + s.feature_size * bool(s.prediction)
        heads = [mlp(*sizes, 1), mlp(*sizes, 1)] if twin else [NormedMLP(*sizes, outputs)]
        self.heads = nn.ModuleList(heads)
        self.scale, self.duelling = 1 if twin else 10, s.learner == "dqn"
        if self.duelling:
            self.heads = nn.ModuleList([NormedMLP(s.feature_size, s.hidden_size, 1 + actions)])

    def all_values(self, features):
        outputs = self.heads[0](features)
        return 10 * outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True)

    def judge(self, maps, action):
        features = self.projection(maps)
        if self.duelling:
            return self.all_values(features).gather(1, action.argmax(1, keepdim=True)).T
        both = torch.cat([features, action], 1)
        return torch.stack([self.scale * head(both)[:, 0] for head in self.heads])

    def forward(self, x, action, detach=False):
        maps = self.trunk(x)
        return self.judge(maps.detach() if detach else maps, action)


class Decoder(nn.Module):
    def __init__(self, s, actions, channels):
        super().__init__()
        self.shape = (channels[0], s.image_size // 4, s.image_size // 4)
        self.linear = nn.Linear(s.feature_size + actions, torch.Size(self.shape).numel())
        self.convs = nn.ModuleList(nn.Conv2d(*channels[i : i + 2], 3, padding=1) for i in range(3))

    def forward(self, features, action):
        x = self.linear(torch.cat([features, action], 1)).view(-1, *self.shape)
        x = F.interpolate(self.convs[0](F.relu(x)), scale_factor=2)
        x = F.interpolate(self.convs[1](F.relu(x)), scale_factor=2)
        return self.convs[2](F.relu(x))


def gaussian_average(maps, side, width):
    """At each of side x side places, the mean of a square map under a Gaussian cut at 5 widths."""
    for axis in (2, 3):
        count = maps.shape[axis]
        here, there = ((torch.arange(n).to(maps) + 0.5) / n for n in (side, count))
        z = (here[:, None] - there) / width
        weights = torch.exp(-z * z / 2) * (z.abs() <= 5)
        weights = weights / weights.sum(1, keepdim=True)
        maps = torch.tensordot(maps, weights, ([axis], [1])).movedim(-1, axis)
    return maps


class PixelDecoder(nn.Module):
    def __init__(self, s, actions):
        super().__init__()
        self.colours = nn.Parameter(0.03 * torch.randn(3, 3))
        self.places = nn.Parameter(torch.zeros(s.frame_stack * 36, s.feature_size + actions))

    def forward(self, features, action, images):
        side, marks = images.shape[-1], []
        for frame in images.split(3, 1):
            contrast = frame - gaussian_average(frame, side, 1 / 24)
            own, signed, unsigned = self.colours.view(3, 1, 3, 1, 1)
            mark = F.conv2d(frame, own) + F.conv2d(contrast, signed)
            mark = mark + F.conv2d(contrast, unsigned).abs()
            variance, mean = torch.var_mean(mark, (2, 3), correction=0, keepdim=True)
            marks.append((mark - mean) / (variance + 1e-8).sqrt())
        cells = (torch.cat([features, action], 1) @ self.places.T).unflatten(1, (-1, 6, 6))
        return torch.cat(marks, 1) + 0.3 * gaussian_average(cells, side, 1 / 12)


def soda_mlp(inputs, width):
    norm = nn.BatchNorm1d(width, track_running_stats=False)
    return nn.Sequential(nn.Linear(inputs, width), norm, nn.ReLU(), nn.Linear(width, width))
