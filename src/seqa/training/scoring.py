"""Scoring stored policies: one file, one run, or every run in a folder."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from seqa.config import Keying, Rendering
from seqa.envs.modes import Mode
from seqa.errors import SeqaError, describe
from seqa.files import POLICY_FILE
from seqa.plugins import refuse_untyped
from seqa.policy import Policy, load
from seqa.training.evaluation import Evaluator, playing
from seqa.training.run import RunFolder, find_runs

log = logging.getLogger("seqa")


@dataclasses.dataclass
class Request:
    """What the user typed. Only its `algo`, `learner` and `task` may import code."""

    modes: list[str] | None = None
    episodes: int = 30
    clips: str | None = None
    backgrounds: str | None = None
    keying: Keying = "hard"
    rendering: Rendering = "exact"
    device: str = "auto"
    algo: Sequence[str] = ()
    learner: Sequence[str] = ()
    task: str | None = None
    env_kwargs: Sequence[str] = ()
    adapt: bool | None = None
    best: bool = False

    def open(self, path: Path) -> Policy:
        policy = load(path, self.device, self.algo, self.learner, self.best)
        if self.adapt is not None:
            policy.adapt = self.adapt and policy.can_adapt
        if not self.task:
            refuse_untyped(path, task=policy.settings.task)
        if self.task or self.env_kwargs:
            return playing(policy, self.task or policy.settings.task, self.env_kwargs)
        return policy

    def modes_for(self, policy: Policy) -> list[Mode]:
        names = self.modes or ([] if self.backgrounds else policy.settings.eval_modes or [])
        details = (policy.settings.task, self.clips, self.backgrounds, self.keying)
        modes = [Mode.resolve(name, *details) for name in names]
        if self.backgrounds and not any(mode.takes_folder for mode in modes):
            modes.append(Mode.resolve("custom", *details))
        if self.clips and not any(mode.clips for mode in modes):
            raise SeqaError("--clips picks videos, and these modes have none. Add video_hard.")
        return list(dict.fromkeys(modes))


def keep_score(run: Path, policy: Policy, score: dict[str, Any]) -> None:
    """In the run's folder, unless it was taken in another environment."""
    folder, names = RunFolder(run), ("task", "env_kwargs")
    if folder.exists() and all(
        folder.config().get(k) == getattr(policy.settings, k) for k in names
    ):
        try:
            folder.save_score(score)
        except OSError as error:
            log.warning("The score is not kept in %s: %s", run, describe(error))


def score_all(
    path: Path, request: Request, workers: int | None
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each policy's scores by mode. A run keeps its own, for the report."""
    if not path.exists():
        raise SeqaError(f"{path} does not exist. Name a run, a folder of runs or a policy file.")
    paths = [run.path for run in find_runs(path)] if path.is_dir() else []
    if path not in paths and (path.is_file() or (path / POLICY_FILE).exists()):
        paths.insert(0, path)
    for untrained in [run for run in paths if run.is_dir() and not (run / POLICY_FILE).exists()]:
        log.warning("Skipping %s, which has no policy yet.", untrained)
        paths.remove(untrained)
    if not paths:
        raise SeqaError(
            f"{path} holds no trained run. Name the --out of `seqa train` or `seqa sweep`."
        )
    verified: set[Mode] = set()
    for run in paths:  # every fault that can be seen now is reported before any episode
        for mode in set(request.modes_for(request.open(run))) - verified:
            mode.verify(request.episodes)
            verified.add(mode)
    with Evaluator(workers) as evaluator:
        for run in paths:
            policy, scores = request.open(run), {}
            for mode in request.modes_for(policy):
                scores[mode.name] = evaluator.score(
                    policy, mode, request.episodes, request.rendering
                )
                keep_score(run, policy, scores[mode.name])
            yield run, scores
