"""What a run needs of memory and disk, and what this machine has."""

import contextlib
import gc
import importlib.metadata
import platform
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import torch

import seqa
from seqa.accelerate import Accelerator
from seqa.config import Settings
from seqa.envs.workers import usable_cores
from seqa.errors import SeqaError, gigabytes
from seqa.interface import Interface
from seqa.replay import Replay, replay_bytes
from seqa.training import provenance

# Networks, activations and libraries beside the replay, in a `paper` run.
WORKING_BYTES = 2_500_000_000
CURE = "Lower --replay-capacity or --image-size"
UPDATE_CURE = "Lower --batch-size, --image-size or the networks' widths"


def replay_need(settings: Settings) -> int:
    transitions = min(settings.steps, settings.replay_capacity)
    return replay_bytes(transitions, settings.frame_size, settings.cameras)


def host_memory() -> int:
    """What is free, within the limit of a container or a Slurm job."""
    limits = [psutil.virtual_memory().available]
    if (groups := Path("/proc/self/cgroup")).exists():
        group = Path("/sys/fs/cgroup", groups.read_text().strip().rpartition(":")[2].lstrip("/"))
        files = [folder / "memory.max" for folder in (group, *group.parents)]
        limits += [
            int(text) for f in files if f.exists() and (text := f.read_text().strip()).isdigit()
        ]
    return min(limits)


def gpu_memory(device: torch.device) -> int:
    """What is free, once earlier agents' replays and PyTorch's cache are handed back."""
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def make_replay(
    settings: Settings, interface: Interface, device: torch.device, code_size: int
) -> Replay:
    """On the GPU when it fits there. Host memory is touched only as the replay fills."""
    whole = replay_bytes(settings.replay_capacity, settings.frame_size, settings.cameras)
    fits = device.type == "cuda" and whole + 2 * WORKING_BYTES < gpu_memory(device)
    try:
        return Replay(
            settings.replay_capacity,
            frame_size=settings.frame_size,
            frame_stack=settings.frame_stack,
            state_size=interface.state_size,
            action_size=interface.action_size,
            n_step=settings.n_step,
            discount=settings.discount,
            device=device if fits else torch.device("cpu"),
            code_size=code_size,
            streams=settings.envs,
            cameras=settings.cameras,
        )
    except (RuntimeError, MemoryError) as error:
        raise too_big(whole) from error


def too_big(need: int) -> SeqaError:
    free = gigabytes(host_memory())
    return SeqaError(f"The replay needs {gigabytes(need)} of memory, and {free} is free. {CURE}.")


def check_memory(settings: Settings, replay: Replay) -> None:
    need = replay_need(settings)
    if replay.frames.is_cpu and need - len(replay) * replay.frames[0].nbytes > host_memory():
        raise too_big(need)


def check_update(settings: Settings, device: torch.device) -> None:
    free = gpu_memory(device) if device.type == "cuda" else host_memory()
    if settings.update_bytes > free:
        raise SeqaError(
            f"An update needs over {gigabytes(settings.update_bytes)} of memory, and "
            f"{gigabytes(free)} is free. {UPDATE_CURE}."
        )


@contextlib.contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        full = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if full or "can't allocate memory" in str(error):
            raise SeqaError(f"The memory ran out. {UPDATE_CURE}.") from error
        raise


def free_disk(folder: Path) -> int:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return shutil.disk_usage(existing).free


def check_disk(folder: Path, need: int) -> None:
    if need > (free := free_disk(folder)):
        raise SeqaError(
            f"Checkpoints need {gigabytes(need)} of disk in {folder}, and {gigabytes(free)} is "
            f"free. {CURE}, or give another --out."
        )


def peak_memory(device: torch.device) -> dict[str, int]:
    """This process's, in bytes."""
    if sys.platform == "win32":
        host = psutil.Process().memory_info().peak_wset
    else:
        import resource

        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        host *= 1 if sys.platform == "darwin" else 1024
    on_gpu = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else 0
    return {"peak_memory": host, "peak_gpu_memory": on_gpu}


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


def describe_system(accelerator: Accelerator) -> dict[str, Any]:
    libraries = ("torch", "numpy", "gymnasium", "dm_control", "mujoco")
    return {
        "seqa": seqa.__version__,
        "commit": provenance.commit(),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in libraries},
        "platform": platform.platform(),
        "cpu": processor(),
        "cores": usable_cores(),
        "threads": accelerator.threads or torch.get_num_threads(),
        "device": str(accelerator.device),
        "gpu": torch.cuda.get_device_name(accelerator.device) if accelerator.cuda else None,
        "precision": accelerator.precision,
    }
