"""A tiny task that can be solved only from pixels, and settings small enough for tests."""

import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from seqa.algorithms import BUILT_IN
from seqa.config import flag

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(
    not (SHARED / "dmcgb").is_dir(), reason="needs the benchmark's files"
)
SPOT = "gym:tests.support:Spot-v0"
TWO_VIEWS = "gym:tests.support:TwoViews-v0"
CHOICES = "gym:tests.support:Choices-v0"
TINY = {
    "preset": "quick",
    "image_size": 16,
    "conv_layers": 2,
    "conv_channels": 8,
    "strided_layers": 1,
    "feature_size": 16,
    "hidden_size": 32,
    "decoder_channels": 4,
    "batch_size": 8,
    "random_steps": 10,
    "replay_capacity": 1000,
    "shift_pad": 1,
    "eval_every": 0,
    "eval_episodes": 1,
    "best_episodes": 1,
    "threads": 1,
    "eval_workers": 1,
    "device": "cpu",
}
EVERY_PART = [
    *({"algo": name} for name in BUILT_IN),
    {"algo": "seqa", "learner": "td3"},
    {"algo": "seqa", "learner": "dqn"},
    {"algo": "seqa-plus", "learner": "dqn"},
    {"algo": "svea", "encoder": "vit", "patch_size": 8},
]


def named(values):
    return ",".join(map(str, values.values()))


class Spot(gymnasium.Env):
    """A bright bar stands on the left or the right, and the action should point at it.

    No blind policy can expect more than 0 a step; a seeing one gets 1.
    """

    def __init__(self, length=5, reward_scale=1.0, numbered=False):
        self.observation_space = spaces.Box(0, 255, (20, 24, 3), np.uint8)
        self.action_space = spaces.Box(0.0, 4.0, (1,), np.float32)
        self.length, self.reward_scale = length, reward_scale
        self.metadata = {"render_modes": [], "numbered_episodes": numbered}

    def observe(self):
        self.side = self.np_random.choice([-1, 1])
        image = self.np_random.integers(30, size=(20, 24, 3), dtype=np.uint8)
        image[4:16, 9 + 6 * self.side :][:, :6] = (250, 200, 120)
        return image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed + 1000 * options["episode"] if options else seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = self.reward_scale * self.side * (float(action[0]) - 2) / 2
        self.time += 1
        return self.observe(), reward, False, self.time == self.length, {}


class Delayed(Spot):
    """The reward for pointing comes a step late, and only the bar's height tells of it meanwhile.

    A policy can learn to point only through its TD target. It then gets 4 in an episode, not 0.
    """

    def observe(self):
        return np.roll(super().observe(), round(4 * self.owed), 0)

    def reset(self, **options):
        self.owed = 0.0
        return super().reset(**options)

    def step(self, action):
        paid, self.owed = self.owed, self.side * (float(action[0]) - 2) / 2
        observation, _, _, ended, info = super().step(action)
        return observation, paid, False, ended, info


def with_choices(env):
    """Left, middle and right, numbered from 5."""
    return gymnasium.wrappers.TransformAction(
        env, lambda choice: np.float32([2 * (choice - 5)]), spaces.Discrete(3, start=5)
    )


class TwoViews(gymnasium.Env):
    """One camera shows a target's side and a depth camera its height. Success needs both.

    With one camera, no policy can expect to succeed more than half the time.
    """

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self, brightness=250):
        front = spaces.Box(0, 255, (20, 24, 3), np.uint8)
        depth = spaces.Box(0, np.inf, (16, 16), np.float32)
        self.observation_space = spaces.Dict(
            pixels=spaces.Dict(front=front, wrist_depth=depth), agent_pos=spaces.Box(-1, 1, (2,))
        )
        self.action_space, self.brightness = spaces.Box(-1, 1, (2,)), brightness

    def observe(self):
        self.target = self.np_random.choice([-1, 1], 2)
        front = self.np_random.integers(30, size=(20, 24, 3), dtype=np.uint8)
        front[4:16, 9 + 6 * self.target[0] :][:, :6] = self.brightness
        depth = np.full((16, 16), 3, np.float32)
        depth[6 + 4 * self.target[1] :][:4] = 0.3
        pixels = {"front": front, "wrist_depth": depth}
        return {"pixels": pixels, "agent_pos": np.zeros(2, np.float32)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        agreement = action * self.target
        self.time += 1
        info = {"is_success": (agreement > 0).all()}
        return self.observe(), float(agreement.mean()), False, self.time == 3, info


class Unrepeatable(Spot):
    """Like a real robot's, its frames are never the same twice."""

    def observe(self):
        return super().observe() ^ np.random.default_rng().integers(2, size=(20, 24, 3), dtype="B")


gymnasium.register("Spot-v0", Spot, kwargs={"numbered": True})
gymnasium.register("TwoViews-v0", TwoViews)
gymnasium.register("Choices-v0", lambda: with_choices(Spot()))
gymnasium.register("Broken-v0", Spot, kwargs={"reward_scale": float("nan")})


def flags(**settings):
    words = []
    for name, value in (TINY | settings).items():
        words += [flag(name), *map(str, value if isinstance(value, list) else [value])]
    return words


def launch(*words, **options):
    command = [sys.executable, "-m", "seqa", *map(str, words)]
    variables = os.environ | {"PYTHONPATH": str(ROOT)} | options.pop("env", {})
    variables = {name: value for name, value in variables.items() if value is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=variables, **pipes | options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def timeless(rows):
    return [{name: value for name, value in row.items() if name != "seconds"} for row in rows]
