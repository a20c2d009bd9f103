"""A grid of runs: planning it, checking it, and saying where it stands."""

import collections
import functools
import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from seqa.accelerate import choose_precision
from seqa.config import flag
from seqa.envs import gl
from seqa.envs.adapter import Recipe
from seqa.envs.modes import Mode
from seqa.envs.tasks import is_suite_task
from seqa.errors import SeqaError, gigabytes
from seqa.experiments import backends
from seqa.experiments.jobs import Job
from seqa.files import read_json, write_json
from seqa.overlays import PhotoFolder
from seqa.resolve import assemble, combinations, resolve
from seqa.training import provenance, resources, trackers
from seqa.training.run import PLAN_FILE, RunFolder, default_folder

log = logging.getLogger("seqa")
MOST_RUNS = 20_000
IN_THE_PATH = {"task", "algo", "seed"}


def plan(grid: Mapping[str, Sequence[Any]], out: Path) -> list[Job]:
    """Every combination of the settings that each method has, in DIR/TASK/ALGO[,k=v]/SEED."""
    jobs: dict[Path, Job] = {}
    for parts in combinations(grid):
        schema = assemble(parts)[1].schema()
        axes = {name: values for name, values in grid.items() if name in schema}
        swept = sorted({n for n, values in axes.items() if len(values) > 1} - IN_THE_PATH)
        axes |= {name: [value] for name, value in parts.items()}
        for values in itertools.product(*axes.values()):
            _, s = resolve(dict(zip(axes, values, strict=True)))
            label = ",".join([s.algo, *(f"{name}={getattr(s, name)}" for name in swept)])
            job = Job(
                default_folder(out.absolute(), s.task, label, s.seed), s.to_dict(), dict(s.chosen)
            )
            if jobs.setdefault(job.folder, job).settings != job.settings:
                raise SeqaError(f"Two runs would share {job.folder}. Sweep them separately.")
            if len(jobs) > MOST_RUNS:
                raise SeqaError(f"A sweep holds at most {MOST_RUNS:,} runs. Split the grid.")
    # Seed by seed, so that a sweep cut short still compares every method.
    return sorted(jobs.values(), key=lambda job: job.settings["seed"])


def check(jobs: list[Job]) -> None:
    """Find what would fail in every job, or hours in, before any is submitted."""
    needed: set[tuple[Mode, int]] = set()
    for job in jobs:
        _, s = resolve(job.settings)
        RunFolder(job.folder).check_steps(s.steps)
        trackers.check_installed(s)
        needed |= {(Mode.resolve(name, s.task), s.eval_episodes) for name in s.eval_modes or ()}
    for mode, episodes in needed:
        mode.verify(episodes)
    for folder in {job.settings["overlays"] for job in jobs} - {None}:
        PhotoFolder(Path(folder))


def check_folders(jobs: list[Job], placement: backends.Placement) -> None:
    """No folder may hold another run, finished or not."""
    environments: dict[str, dict[str, Any]] = {}
    source: Callable[..., str | None] = functools.cache(provenance.source)
    for job in jobs:
        kind, s = resolve(job.settings)
        recipe = Recipe.of(s, Mode("train"))
        if repr(recipe) not in environments and not is_suite_task(s.task):
            with recipe.make_plain() as env:
                environments[repr(recipe)] = provenance.environment(env, s.task)
        identity: dict[str, Any] = {"environment": environments.get(repr(recipe), {})}
        identity["method_source"] = source(kind, s.learner_kind)
        # A cluster's nodes resolve `auto` themselves.
        if RunFolder(job.folder).exists() and (
            placement.backend == "local" or s.precision != "auto"
        ):
            identity["precision"] = choose_precision(s)
        RunFolder(job.folder).check(s, identity)


def run(jobs: list[Job], out: Path, placement: backends.Placement) -> None:
    check_folders(jobs, placement)
    if (plan_file := out / PLAN_FILE).exists() and list(read_json(plan_file)) != ["runs"]:
        raise SeqaError(f"{plan_file} was not written by seqa. Give another --out.")
    pending = [job for job in jobs if not job.is_finished() and not RunFolder(job.folder).is_live()]
    check(pending)
    if pending and placement.backend == "local":
        if any(is_suite_task(job.settings["task"]) for job in pending):
            gl.require()
        resources.check_disk(out, disk_need(pending, backends.local_width(pending, placement)))
    # The report reads this list, to show runs that never started.
    planned = read_json(out / PLAN_FILE)["runs"] if (out / PLAN_FILE).exists() else []
    names = [job.folder.relative_to(out.absolute()).as_posix() for job in jobs]
    write_json(out / PLAN_FILE, {"runs": sorted({*planned, *names})})
    if pending:
        log.warning(
            "%d of %d runs to do. Each writes log.txt in its folder.", len(pending), len(jobs)
        )
        backends.BACKENDS[placement.backend](pending, placement, out)


def disk_need(jobs: list[Job], at_once: int) -> int:
    """A run holds its replay on disk while it trains, and after that only if it keeps it."""
    sizes = sorted((backends.replay_need(job) for job in jobs), reverse=True)
    return sum(sizes if any(job.settings["keep_replay"] for job in jobs) else sizes[:at_once])


def describe_needs(jobs: list[Job], placement: backends.Placement) -> str:
    local = placement.backend == "local"
    at_once = (
        backends.local_width(jobs, placement)
        if local
        else min(placement.jobs or len(jobs), len(jobs))
    )
    memory = max(map(backends.memory_need, jobs))
    return (
        f"Memory: up to {gigabytes(memory)} a run, "
        f"{gigabytes(memory * at_once)} for {at_once} at once.\n"
        f"Disk: up to {gigabytes(disk_need(jobs, at_once))} of replay in checkpoints "
        f"(dropped as runs finish, without {flag('keep_replay')})."
    )


def status_table(jobs: list[Job], out: Path) -> str:
    rows = [("run", "state", "steps", "")]
    for job in sorted(jobs, key=lambda job: job.folder):
        status = RunFolder(job.folder).status()
        state = (
            "stopped"
            if status["state"] == "finished" and not job.is_finished()
            else status["state"]
        )
        steps = f"{status['step']:,}/{job.settings['steps']:,}"
        rows.append(
            (str(job.folder.relative_to(out.absolute())), state, steps, status.get("error", ""))
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    counts = collections.Counter(row[1] for row in rows[1:])
    return "\n".join([*lines, ", ".join(f"{count} {state}" for state, count in counts.items())])
