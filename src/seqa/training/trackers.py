"""Copies of the metrics for TensorBoard and Weights & Biases."""

import contextlib
import importlib
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from seqa.config import Settings
from seqa.files import read_json, write_json
from seqa.plugins import require_extra

Callback = Callable[[dict[str, Any]], object]


def check_installed(settings: Settings) -> None:
    for name in ("tensorboard", "wandb"):
        if getattr(settings, name):
            require_extra(name, name)


def scalars(row: dict[str, Any]) -> dict[str, float]:
    if row["kind"] == "eval":
        success = {f"success/{row['mode']}": row["success"]} if "success" in row else {}
        return {f"eval/{row['mode']}": row["return"], "frames": row["frames"], **success}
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
            record = folder / "wandb" / "seqa.json"
            if not (step and record.exists()):
                write_json(record, {"id": uuid.uuid4().hex[:12]})
            run = require_extra("wandb", "wandb").init(
                project=settings.wandb,
                name=f"{settings.task}/{settings.algo}/{settings.seed}",
                id=read_json(record)["id"],
                reinit="create_new",  # beside any run that the user has open
                resume="allow",
                dir=folder,
                config=settings.to_dict(),
            )
            stack.callback(run.finish)
            run.define_metric("*", step_metric="step")
            callbacks.append(lambda row: run.log(scalars(row) | {"step": row["step"]}))
        yield callbacks
