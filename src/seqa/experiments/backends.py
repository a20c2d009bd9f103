"""Where a sweep's jobs run: local processes, Ray or Slurm. Each returns when all have ended."""

import dataclasses
import logging
import math
import os
import shutil
import subprocess
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from seqa.envs import gl
from seqa.envs.workers import usable_cores
from seqa.errors import SeqaError, describe
from seqa.experiments.jobs import Job
from seqa.plugins import require_extra
from seqa.resolve import resolve
from seqa.training import resources
from seqa.training.run import RunFolder
from seqa.training.signals import stop_requests

log = logging.getLogger("seqa")


@dataclasses.dataclass(frozen=True)
class Placement:
    backend: str = "local"
    jobs: int | None = None
    runs_per_gpu: int = 2
    ray_address: str | None = None
    slurm: dict[str, str] = dataclasses.field(default_factory=dict)


def replay_need(job: Job) -> int:
    return resources.replay_need(resolve(job.settings)[1])


def memory_need(job: Job) -> int:
    return replay_need(job) + resources.WORKING_BYTES


def wants_gpu(jobs: list[Job]) -> bool:
    return any(job.settings["device"].startswith(("auto", "cuda")) for job in jobs)


def local_gpus(jobs: list[Job]) -> list[str]:
    count = torch.cuda.device_count() if wants_gpu(jobs) else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = (visible.split(",") if visible else [str(index) for index in range(count)])[:count]
    usable = []
    for device in sorted({job.settings["device"] for job in jobs if wants_gpu([job])}):
        index = device.partition(":")[2]
        if index and not (index.isdigit() and int(index) < count):
            raise SeqaError(
                f"There is no device {device} among {count} GPUs. Give another --device."
            )
        usable += [gpus[int(index)]] if index else gpus
    return list(dict.fromkeys(usable))


def local_width(jobs: list[Job], placement: Placement) -> int:
    """How many run at once: a core each, or a share of a GPU, within the memory."""
    cores = usable_cores() // (jobs[0].settings["threads"] or 1)
    shares = len(local_gpus(jobs)) * placement.runs_per_gpu or cores
    fit = min(cores, shares, resources.host_memory() // max(map(memory_need, jobs)))
    return max(1, min(placement.jobs or fit, len(jobs)))


def announce(job: Job) -> None:
    status = RunFolder(job.folder).status()
    log.warning("%s: %s %s", job.folder, status["state"], status.get("error", ""))


def run_locally(jobs: list[Job], placement: Placement, _out: Path) -> None:
    width = local_width(jobs, placement)
    cores = max(1, usable_cores() // width)

    def start(job: Job, slot: int) -> subprocess.Popen[bytes]:
        # A run that sees one GPU also renders on it.
        gpus = local_gpus([job])
        variables = {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}
        variables["LP_NUM_THREADS"] = str(cores if cores > 1 else 0)
        job.folder.mkdir(parents=True, exist_ok=True)
        with job.log_file.open("a") as output:
            return subprocess.Popen(
                job.on(threads=cores, eval_workers=cores).command(),
                env=gl.user_environment() | variables,
                stdout=output,
                stderr=output,
                start_new_session=True,  # so that a run gets one signal, from us
            )

    waiting = deque(jobs)
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
    with stop_requests() as stop:
        try:
            while waiting or running:
                stop.honour("Stopped, and the runs are saved. The same command resumes.")
                for slot in range(width):
                    if slot not in running and waiting:
                        running[slot] = (waiting[0], start(waiting.popleft(), slot))
                time.sleep(0.2)
                for slot, (job, process) in list(running.items()):
                    if (code := process.poll()) is not None:
                        del running[slot]
                        if code:
                            said = (
                                job.log_file.read_text(errors="replace").strip().rpartition("\n")[2]
                            )
                            job.record_failure(said if code > 0 else f"Killed by signal {-code}.")
                        announce(job)
        finally:
            for _, process in running.values():
                process.terminate()
            for _, process in running.values():
                process.wait()


def run_on_ray(jobs: list[Job], placement: Placement, _out: Path) -> None:
    """Ray retries a job whose worker or node dies, and the job resumes from the shared folder."""
    ray = require_extra("ray", "ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # With no address, or `local`, Ray would start a cluster, which queries cloud metadata servers.
    address = placement.ray_address or os.environ.get("RAY_ADDRESS") or "auto"
    cure = "Give a running cluster's --ray-address, or use --backend local."
    if address == "local":
        raise SeqaError(f"seqa starts no Ray cluster. {cure}")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise SeqaError(f"Cannot reach Ray at {address} ({describe(error)}). {cure}") from error
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpu = wants_gpu(jobs) and any(node.get("GPU") for node in nodes)
        cores = jobs[0].settings["threads"] or (2 if gpu else 1)
        task = ray.remote(
            num_cpus=cores,
            num_gpus=1 / placement.runs_per_gpu if gpu else 0,
            memory=min(max(map(memory_need, jobs)), int(max(node["memory"] for node in nodes))),
            max_calls=1,
            max_retries=10,
        )(call_from)
        waiting = deque(jobs)
        running: dict[Any, Job] = {}
        while waiting or running:
            while waiting and len(running) < (placement.jobs or len(jobs)):
                job = waiting.popleft()
                running[task.remote(job.on(threads=cores, eval_workers=cores), os.getcwd())] = job
            (done,), _ = ray.wait(list(running))
            job = running.pop(done)
            try:
                ray.get(done)
            except ray.exceptions.RayError as error:
                job.record_failure(describe(error))
            announce(job)
    finally:
        ray.shutdown()


def call_from(job: Job, folder: str) -> None:
    """In the sweep's own folder, where a user's module:Class is looked for."""
    if os.path.isdir(folder):
        os.chdir(folder)
    job()


def run_on_slurm(jobs: list[Job], placement: Placement, out: Path) -> None:
    """One job array. A job that is pre-empted or out of time saves, and submitit requeues it."""
    submitit = require_extra("submitit", "slurm")
    if not shutil.which("sbatch"):
        raise SeqaError(
            "There is no sbatch here. Run this on a Slurm login node, or use --backend local."
        )
    options: dict[str, Any] = {
        "job_name": "seqa",
        "time": 24 * 60,
        "cpus_per_task": jobs[0].settings["threads"] or 4,
        "mem": f"{math.ceil(max(map(memory_need, jobs)) / 2**30)}G",
        "array_parallelism": placement.jobs or 256,
        **({"gpus_per_node": 1} if wants_gpu(jobs) else {}),
        **{k.replace("-", "_"): int(v) if v.isdigit() else v for k, v in placement.slurm.items()},
    }
    executor = submitit.SlurmExecutor(out / ".slurm", max_num_timeout=1000)
    cores = options["cpus_per_task"]
    try:
        executor.update_parameters(**options)
        submitted = executor.submit_array(
            [job.on(threads=cores, eval_workers=cores) for job in jobs]
        )
    except (ValueError, submitit.core.utils.FailedJobError) as error:
        raise SeqaError(f"Slurm refused the jobs ({describe(error)}). Adjust --slurm.") from error
    log.warning(
        "Submitted as job %s. It goes on if you stop waiting.", submitted[0].job_id.split("_")[0]
    )
    job_of = dict(zip(submitted, jobs, strict=True))
    for handle in submitit.helpers.as_completed(submitted, poll_frequency=2):
        if not job_of[handle].is_finished():
            job_of[handle].record_failure(
                f"Slurm job {handle.job_id} ended. See {handle.paths.stderr}."
            )
        announce(job_of[handle])


BACKENDS: dict[str, Callable[[list[Job], Placement, Path], None]] = {
    "local": run_locally,
    "ray": run_on_ray,
    "slurm": run_on_slurm,
}
