"""The one training loop, behind both `seqa train` and `seqa.Agent`."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from seqa.accelerate import isolated_randomness
from seqa.algorithms.sac import SAC
from seqa.envs.adapter import AnyEnv
from seqa.envs.modes import Mode
from seqa.envs.tasks import OWN_ENV_PREFIX, is_suite_task
from seqa.episodes import Episode
from seqa.errors import BlankFrames, Interrupted, SeqaError, describe
from seqa.files import write_atomically
from seqa.training import films, resources, trackers
from seqa.training.evaluation import CHOICE_SEED_OFFSET, Evaluator
from seqa.training.keeper import Keeper
from seqa.training.progress import Display
from seqa.training.run import SIGHT_FILE, STILL_FILE, RunFolder
from seqa.training.signals import stop_requests
from seqa.training.state import TrainingState
from seqa.updates import CALIBRATION_FRAMES

log = logging.getLogger("seqa")
T = TypeVar("T")
# An environment with long episodes still gets a row of losses this often.
MOST_STEPS_A_ROW = 1000
FORECAST_UPDATES = 30_000  # fewer rarely take a day


class Trainer:
    def __init__(
        self,
        kind: type[SAC],
        settings: SAC.Settings,
        env: AnyEnv | None = None,
        out: Path | None = None,
        eval_env: AnyEnv | None = None,
    ) -> None:
        """Without `env`, the settings name it. Without `out`, nothing is written."""
        self.settings, self.eval_env = settings, eval_env
        trackers.check_installed(settings)
        playable = eval_env is not None or not settings.task.startswith(OWN_ENV_PREFIX)
        names = (settings.eval_modes or ()) if settings.eval_episodes and playable else ()
        self.modes = [Mode.resolve(name, settings.task) for name in names]
        for mode in self.modes:
            mode.verify(settings.eval_episodes)
        with resources.within_memory():
            self.state = TrainingState(kind, settings, env)
        self.keeper = None if out is None else Keeper(out, self.state)
        if settings.init and not (self.keeper and self.keeper.folder.has_trained()):
            self.state.start_from(Path(settings.init))
        if eval_env is not None or not is_suite_task(settings.task):
            for mode in self.modes:
                if eval_env is not None or mode.background:
                    films.first_frame(self.state.policy, mode, eval_env)

    def train(
        self, steps: int, callback: trackers.Callback | None = None, progress: bool = True
    ) -> bool:
        """Train until `steps` in all, from the folder's checkpoint. False if it was there."""
        state, keeper, settings = self.state, self.keeper, self.settings
        if steps != settings.steps:
            settings.steps, settings.chosen = steps, {**settings.chosen, "steps": steps}
        self.display = Display(settings, progress)
        self.callbacks: list[trackers.Callback] = [self.display.note]
        if callback:
            self.callbacks.append(functools.partial(self.call_user, callback))
        if not (keeper and keeper.folder.is_finished(steps)):
            resources.check_memory(settings, state.replay)
            if state.bank:
                state.bank.advance(state.position.step)
        with contextlib.ExitStack() as stack:
            stack.enter_context(isolated_randomness(state.device))
            stack.enter_context(state.accelerator.active())
            if keeper:
                path = keeper.folder.path
                stack.enter_context(keeper.folder.locked())
                if not keeper.open():
                    self.display.say(f"{path} already holds step {steps:,}.")
                    return False
                if step := state.position.step:
                    self.display.say(f"Resuming {path} from step {step:,}.")
                self.callbacks += stack.enter_context(trackers.open_trackers(settings, path, step))
            self.stop = stack.enter_context(stop_requests())
            stack.enter_context(self.display)
            state.wake()
            stack.callback(state.settle)
            stack.callback(state.collector.leave)
            self.last_save = time.monotonic()
            try:
                with resources.within_memory():
                    self.forecast()
                    self.loop()
                    self.finish()
            except Interrupted:
                self.save("stopped")
                raise
            except Exception as error:
                with contextlib.suppress(OSError):
                    if keeper:
                        keeper.set_status("failed", describe(error))
                raise
        return True

    def call_user(self, callback: trackers.Callback, row: dict[str, Any]) -> None:
        self.state.collector.leave()
        try:
            callback(row)
        finally:
            self.state.collector.recover()

    def in_environment(self, call: Callable[..., T], *args: Any) -> T:
        """If the environment fails, the run is saved, and resumes from the next episode."""
        try:
            return call(*args)
        except Exception as error:
            if self.state.position.step and not isinstance(error, BlankFrames):
                self.save("failed")
            raise

    def forecast(self) -> None:
        """On a CPU, learn at once whether the run will take days. A GPU must compile first."""
        state = self.state
        updates = state.updater.updates_owed(self.settings.steps)
        if updates >= FORECAST_UPDATES and not (
            state.accelerator.cuda or state.accelerator.compiling
        ):
            self.display.forecast(updates * state.updater.time_update(state.replay))

    def loop(self) -> None:
        settings, state = self.settings, self.state
        updater, collector, position = state.updater, state.collector, state.position
        every, a_round = settings.eval_every, math.ceil(settings.envs * settings.updates_per_step)
        while position.step < settings.steps:
            step = position.step
            if every and step // every > position.evaluated_step // every:
                self.evaluate(min(settings.curve_episodes, settings.eval_episodes))
            if state.bank:
                state.bank.advance(step)
            updater.method.step.fill_(position.origin + step)
            # It is empty by now only if its files were lost, or many environments share few steps.
            learning = len(state.replay) > 0
            while learning and updater.updates_owed(step) > a_round:  # after the random steps
                self.update()
                self.pause()
            actions = updater.choose(self.in_environment(collector.observations), step)
            self.require_finite(actions.flatten().tolist())
            collector.send(actions)
            # Other processes' environments step during these; and a GPU works while ours does.
            for _ in range(updater.updates_owed(step) if learning else 0):
                self.update()
            ended = self.in_environment(collector.receive)
            position.step = state.policy.step = step + settings.envs
            for episode in ended:
                self.log_training(episode)
            if position.step - position.logged_step >= MOST_STEPS_A_ROW:
                self.log_training(None)
            self.pause()

    def update(self) -> None:
        state = self.state
        state.updater.update(state.replay)
        if state.updater.updates > 1 or not self.keeper:
            return
        if picture := films.sight(state.policy, state.replay.newest_frames(CALIBRATION_FRAMES)):
            write_atomically(file := self.keeper.folder.path / SIGHT_FILE, picture)
            self.display.say(
                f"{file} shows all that {self.settings.algo} will see. "
                "If something that matters is missing, use --algo svea."
            )

    def finish(self) -> None:
        state, keeper = self.state, self.keeper
        if not state.updater.updates:
            log.warning(
                "The policy is untrained: its first update follows %d random steps. "
                "Train for more steps, or lower --random-steps.",
                self.settings.random_steps,
            )
        if self.modes and state.position.scored_step != state.position.step:
            self.save("running")
            scores = self.evaluate(self.settings.eval_episodes)
            if keeper:
                for score in scores:
                    keeper.folder.save_score(score)
                picture = films.still(state.policy, self.modes[-1], self.eval_env)
                write_atomically(keeper.folder.path / STILL_FILE, picture)
            state.position.scored_step = state.position.step
        self.settle()
        if keeper:
            keeper.finish()

    def pause(self) -> None:
        """A point at which the run can be saved, or stopped."""
        step, updater = self.state.position.step, self.state.updater
        self.display.tick(step, updater.updates, updater.updates_owed(self.settings.steps))
        self.honour_stop()
        if time.monotonic() - self.last_save >= self.settings.checkpoint_seconds:
            self.save("running")

    def honour_stop(self) -> None:
        saved = " and saved. The same command resumes" if self.keeper else ""
        self.stop.honour(f"Stopped at step {self.state.position.step:,}{saved}.")

    def save(self, status: str) -> None:
        self.settle()
        if self.keeper:
            self.keeper.save(status)
        self.last_save = time.monotonic()

    def settle(self) -> None:
        """Only a finite state may replace the last good one."""
        sums = [tensor.sum().float() for tensor in self.state.updater.tensors().values()]
        self.require_finite(torch.stack(sums).tolist())
        self.state.settle()

    def require_finite(self, values: list[float]) -> None:
        if not all(map(math.isfinite, values)):
            kept = " The last good checkpoint is kept." if self.keeper else ""
            raise SeqaError(
                f"A loss became non-finite by step {self.state.position.step:,}.{kept} "
                "Check the rewards' scale, or start a run with a lower --critic-lr."
            )

    def evaluate(self, episodes: int) -> list[dict[str, Any]]:
        state, rendering = self.state, self.settings.rendering
        with Evaluator(self.settings.eval_workers, self.honour_stop, self.eval_env) as evaluator:
            scores = [evaluator.score(state.policy, m, episodes, rendering) for m in self.modes]
            self.consider_as_best(evaluator)
        state.position.evaluated_step = state.position.step
        for score in scores:
            row = {"mode": score["mode"], "return": score["mean"], "episodes": episodes}
            self.log("eval", row | ({"success": score["success"]} if "success" in score else {}))
        return scores

    def consider_as_best(self, evaluator: Evaluator) -> None:
        """By episodes in the training scene that no score shows. A lone candidate needs none."""
        s, policy = self.settings, self.state.policy
        if self.keeper and self.modes and s.best_episodes and 0 < s.eval_every <= policy.step:
            seed = s.seed + CHOICE_SEED_OFFSET
            self.keeper.keep_if_best(
                evaluator.play(policy, Mode("train"), s.best_episodes, seed=seed)
            )

    def log_training(self, ended: Episode | None) -> None:
        state = self.state
        losses = state.updater.read_metrics()
        self.require_finite(list(losses.values()))
        state.position.logged_step = state.position.step
        row: dict[str, Any] = {"episode": ended.number if ended else state.collector.episode}
        if ended:
            row["return"] = ended.total
        if ended and ended.success is not None:
            row["success"] = float(ended.success)
        self.log("train", row | losses)

    def log(self, kind: str, values: dict[str, Any]) -> None:
        step, seconds = self.state.position.step, self.state.seconds()
        frames = step * (self.settings.action_repeat or 1)
        row = {"kind": kind, "step": step, "frames": frames, "seconds": seconds, **values}
        if self.keeper:
            self.keeper.folder.log(row)
        with isolated_randomness(self.state.device):
            for callback in self.callbacks:
                callback(dict(row))


def train(kind: type[SAC], settings: SAC.Settings, out: Path) -> bool:
    """Bring the run in `out` to its end. False if it was there already."""
    folder = RunFolder(out)
    folder.check(settings, {})
    folder.check_steps(settings.steps)
    trainer = Trainer(kind, settings, out=out)
    with contextlib.closing(trainer.state.env), contextlib.closing(trainer.state.pool):
        return trainer.train(settings.steps)
