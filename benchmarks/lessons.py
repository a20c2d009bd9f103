"""States, with what a trained teacher makes of them, for screening a method offline."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

import seqa
from seqa.resolve import resolve
from seqa.training.loop import train

CACHE = Path("runs/screen")
EPISODES = 120
CLIPS = "31-49"  # those that results are not reported on


class Lessons(NamedTuple):
    frames: Tensor  # (frames, 3, 84, 84)
    stacks: Tensor  # each state's three frames
    action: Tensor  # the one taken
    value: Tensor  # the teacher's Q for it
    advice: Tensor  # the teacher's mean action


def teacher(task):
    values = {"algo": "seqa-plus", "preset": "quick", "task": task, "eval_episodes": 0}
    if not (CACHE / task / "policy.safetensors").exists():
        train(*resolve(values), CACHE / task)
    return seqa.load(CACHE / task).method


@torch.no_grad()
def play(method, env, episode):
    """One episode of (stack, action, value, advice). Spells of random actions vary the poses."""
    rng, none = np.random.default_rng(episode), torch.empty(1, 0)
    obs, ended, lost = env.reset(seed=0, options={"episode": episode})[0], False, False
    while not ended:
        stack = torch.from_numpy(obs)
        codes = method.pose_and_motion(method.encode(stack.view(-1, 3, 84, 84)).view(1, -1))
        advice = method.actor(method.actor_projection(method.critic.trunk(codes), none))[0].tanh()
        lost ^= rng.random() < (0.2 if lost else 0.02)
        noise = torch.from_numpy(rng.uniform(-1, 1, advice.shape)).float()
        action = noise if lost else (advice + 0.3 * noise).clamp(-1, 1)
        yield stack, action[0], method.critic(codes, none, action)[0, 0], advice[0]
        obs, _, _, ended, _ = env.step(action[0].numpy())


def cached(name, make):
    path = CACHE / f"{name}.safetensors"
    if not path.exists():
        safetensors.torch.save_file(make(), path)
    return safetensors.torch.load_file(path)


def lessons(task):
    def make():
        method, frames, rows = teacher(task), [], []
        with seqa.make(task, rendering="fast") as env:
            for episode in range(1, EPISODES + 1):
                first = len(frames)
                for stack, *taught in play(method, env, episode):
                    numbers = (len(frames) + torch.arange(-2, 1)).clamp(min=first)
                    frames.append(stack[-3:].clone())
                    rows.append((numbers, *taught))
        columns = map(torch.stack, [frames, *zip(*rows, strict=True)])
        return Lessons(*columns)._asdict()

    return Lessons(**cached(f"{task}-lessons", make))


def body(env):
    """The simulator's segmentation of all that can move. It scores masks, and trains nothing."""
    import mujoco  # only once seqa has chosen its renderer

    geoms, kinds = env.scene.camera.render(segmentation=True).transpose(2, 0, 1)
    moving = env.scene.physics.model.geom_bodyid > 0
    is_geom = kinds == mujoco.mjtObj.mjOBJ_GEOM.value
    return torch.from_numpy(is_geom & moving[geoms * is_geom])


def exam(task):
    """New states, each drawn plainly and on video_hard, with the body's pixels."""

    def make():
        method, rows = teacher(task), []
        with contextlib.ExitStack() as stack:
            plain = stack.enter_context(seqa.make(task, rendering="fast"))
            video = stack.enter_context(
                seqa.make(task, "video_hard", rendering="fast", clips=CLIPS)
            )
            for episode in range(1001, 1001 + len(video.mode.clips)):
                seen = video.reset(seed=0, options={"episode": episode})[0]
                for step, row in enumerate(play(method, plain, episode)):
                    if step % 5 == 4:
                        rows.append((*row, torch.from_numpy(seen), body(plain)))
                    seen = video.step(row[1].numpy())[0]
        names = ("plain", "action", "value", "advice", "video", "body")
        return dict(zip(names, map(torch.stack, zip(*rows, strict=True)), strict=True))

    return cached(f"{task}-exam", make)
