"""What `seqa doctor` checks."""

import os
import shutil
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

import torch

from seqa.accelerate import Accelerator
from seqa.config import Settings
from seqa.envs import data
from seqa.envs.control import ControlEnv
from seqa.errors import SeqaError, gigabytes
from seqa.training import resources


class Finding(NamedTuple):
    level: Literal["ok", "note", "fault"]
    topic: str
    text: str


def findings() -> Iterator[Finding]:
    accelerator = Accelerator(Settings())
    system = resources.describe_system(accelerator)
    names = ("seqa", "python", "torch", "dm_control", "mujoco")
    yield Finding("ok", "versions", ", ".join(f"{name} {system[name]}" for name in names))
    yield Finding(
        "ok",
        "device",
        f"{system['device']}: {system['gpu'] or system['cpu']}, {system['cores']} cores",
    )
    if not accelerator.cuda and shutil.which("nvidia-smi"):
        cure = (
            "Check the driver with nvidia-smi"
            if torch.version.cuda
            else "Install torch's CUDA build"
        )
        yield Finding(
            "note", "device", f"NVIDIA's tools are here, but PyTorch sees no GPU. {cure}."
        )
    yield Finding("ok", "precision", f"{accelerator.precision} convolutions, float32 heads")
    if accelerator.cuda and not (shutil.which("cc") or os.environ.get("CC")):
        yield Finding("note", "compiler", "None, so updates run uncompiled. Install gcc.")
    need, free = resources.replay_need(Settings()), resources.host_memory()
    cure = "" if need < free else " Use --preset quick, or lower --replay-capacity."
    yield Finding(
        "note" if cure else "ok",
        "memory",
        f"{gigabytes(free)} free; a paper run's replay takes {gigabytes(need)}.{cure}",
    )
    yield from renderer(accelerator.cuda)
    yield benchmark_files()


def renderer(has_gpu: bool) -> Iterator[Finding]:
    env = ControlEnv("walker_walk", seed=0)
    try:
        env.reset()
    except SeqaError as error:
        yield Finding("fault", "renderer", str(error))
        return
    with env:
        start = time.perf_counter()
        for _ in range(20):
            env.draw()
        milliseconds = (time.perf_counter() - start) / 20 * 1000
        name = env.scene.renderer()
    yield Finding(
        "ok",
        "renderer",
        f"{name} through {os.environ.get('MUJOCO_GL', 'glfw')}, {milliseconds:.1f} ms a frame",
    )
    if has_gpu and ("llvmpipe" in name or "softpipe" in name):
        cure = "Install the driver's EGL library; in Docker, set NVIDIA_DRIVER_CAPABILITIES=all."
        yield Finding("note", "renderer", f"It is software, though there is a GPU. {cure}")


def benchmark_files() -> Finding:
    names = list(data.checksums())
    found = [name for name in names if (data.folder() / name).exists()]
    if damaged := [name for name in found if not data.is_present(name)]:
        return Finding(
            "fault", "data", f"Damaged in {data.folder()}: {', '.join(damaged)}. Run `seqa data`."
        )
    text = f"{len(found)} of {len(names)} files in {data.folder()}."
    if len(found) == len(names):
        return Finding("ok", "data", text)
    return Finding("note", "data", f"{text} They are fetched on first use, or by `seqa data`.")
