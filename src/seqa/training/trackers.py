"""Copies of the metrics for TensorBoard and Weights & Biases."""

import contextlib
import hashlib
import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from seqa.config import Settings
from seqa.plugins import require_extra

Callback = Callable[[dict[str, Any]], object]


def check_installed(settings: Settings) -> None:
    for name in ("tensorboard", "wandb"):
        if getattr(settings, name):
            require_extra(name, name)


def scalars(row: dict[str, Any]) -> dict[str, float]:
    if row["kind"] == "eval":
        return {f"eval/{row['mode']}": row["return"], "frames": row["frames"]}
    named = {f"train/{k}": v for k, v in row.items() if k not in ("kind", "step", "frames")}
    return named | {"frames": row["frames"]}


@contextlib.contextmanager
def open_trackers(settings: Settings, folder: Path, step: int) -> Iterator[list[Callback]]:
    callbacks: list[Callback] = []
    with contextlib.ExitStack() as stack:
        if settings.tensorboard:
            board = importlib.import_module("torch.utils.tensorboard")
            writer = stack.enter_context(
                board.SummaryWriter(folder / "tensorboard", purge_step=step + 1)
            )
            callbacks.append(
                lambda row: [writer.add_scalar(k, v, row["step"]) for k, v in scalars(row).items()]
            )
        if settings.wandb:
            identity = f"{folder.resolve()} {settings.algo} {settings.task} {settings.seed}"
            run = require_extra("wandb", "wandb").init(
                project=settings.wandb,
                name=f"{settings.task}/{settings.algo}/{settings.seed}",
                id=hashlib.sha1(identity.encode()).hexdigest()[:12],
                resume="allow",
                dir=folder,
                config=settings.to_dict(),
            )
            stack.callback(run.finish)
            run.define_metric("*", step_metric="step")
            callbacks.append(lambda row: run.log(scalars(row) | {"step": row["step"]}))
        yield callbacks
