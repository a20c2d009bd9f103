"""The one training loop, behind both `seqa train` and `seqa.Agent`."""

import contextlib
import dataclasses
import math
import time
from pathlib import Path
from typing import Any

import torch

from seqa import accelerate
from seqa.algorithms.sac import SAC, Learner
from seqa.envs import gl
from seqa.envs.adapter import Env, Recipe, adapt
from seqa.envs.control import ControlEnv
from seqa.envs.modes import Mode
from seqa.envs.tasks import OWN_ENV_PREFIX
from seqa.errors import Interrupted, SeqaError, describe
from seqa.files import write_atomically
from seqa.interface import Interface
from seqa.overlays import OverlayBank
from seqa.policy import FILE_NAME, Policy
from seqa.training import films, resources, trackers
from seqa.training.checkpoints import Checkpoints
from seqa.training.collector import Collector
from seqa.training.evaluation import Evaluator
from seqa.training.progress import Display
from seqa.training.run import STILL_FILE, RunFolder
from seqa.training.signals import StopRequest, stop_requests

# An environment with long episodes still gets a row of losses this often.
MOST_STEPS_A_ROW = 1000
FORECAST_STEPS = 30_000  # fewer rarely take a day


@dataclasses.dataclass
class Position:
    step: int = 0
    seconds: float = 0.0
    logged_step: int = 0
    evaluated_step: int = 0
    scored_step: int = 0  # of the last final evaluation


class Trainer:
    def __init__(
        self,
        kind: type[SAC],
        settings: SAC.Settings,
        env: Env | None = None,
        out: Path | None = None,
    ) -> None:
        """Without `env`, the settings name it. Without `out`, nothing is written."""
        self.settings = settings
        self.folder = None if out is None else RunFolder(out)
        self.checkpoints = self.folder and Checkpoints(self.folder.checkpoints)
        trackers.check_installed(settings)
        self.accelerator = accelerate.Accelerator(settings)
        device = self.accelerator.device
        gl.choose(device.index or 0)
        evaluating = settings.eval_episodes and not settings.task.startswith(OWN_ENV_PREFIX)
        names = (settings.eval_modes or ()) if evaluating else ()
        self.modes = [Mode.resolve(name, settings.task) for name in names]
        for mode in self.modes:
            mode.verify(settings.eval_episodes)
        with accelerate.isolated_randomness(device), self.accelerator.active():
            self.env = (
                Recipe.of(settings, Mode("train")).make()
                if env is None
                else adapt(env, settings.action_repeat)
            )
            interface = Interface.of(self.env, settings)
            torch.manual_seed(settings.seed)
            self.method = kind(settings, interface.action_size, interface.state_size)
            self.learner = Learner(self.method, self.accelerator)
            self.random_state = accelerate.random_state(device)
        self.policy = Policy(self.method, interface)
        self.replay = resources.make_replay(settings, interface, device)
        self.collector = Collector(self.env, interface, self.replay, settings.seed)
        self.bank = None
        if self.method.uses_overlays():
            self.bank = OverlayBank(settings.overlays, settings.image_size, settings.seed, device)
            self.method.bank = self.bank.images
        self.position = Position()
        self.saved_step = 0
        self.callbacks: list[trackers.Callback] = []
        self.stop = StopRequest()
        self.started = self.last_save = time.monotonic()
        self.status_seen: dict[str, Any] | None = None

    def train(
        self, steps: int, callback: trackers.Callback | None = None, progress: bool = True
    ) -> None:
        """Train until `steps` in all, from the folder's checkpoint if it has one."""
        self.settings.steps = steps
        with contextlib.ExitStack() as stack:
            stack.enter_context(accelerate.isolated_randomness(self.accelerator.device))
            stack.enter_context(self.accelerator.active())
            self.display = Display(self.settings, progress)
            self.callbacks = [self.display.note, *([callback] if callback else [])]
            resources.check_memory(self.settings, self.replay)
            if self.bank:
                self.bank.advance(self.position.step)
            if self.folder and not self.open_folder(self.folder, stack):
                return
            self.collector.recover()
            accelerate.set_random_state(self.random_state, self.accelerator.device)
            self.stop = stack.enter_context(stop_requests())
            stack.enter_context(self.display)
            self.forecast()
            self.started = time.monotonic() - self.position.seconds
            self.last_save = time.monotonic()
            try:
                self.loop()
            except Interrupted:
                self.save("stopped")
                raise
            except Exception as error:
                with contextlib.suppress(OSError):
                    self.set_status("failed", describe(error))
                raise
            finally:
                self.random_state = accelerate.random_state(self.accelerator.device)
                self.position.seconds = time.monotonic() - self.started

    def open_folder(self, folder: RunFolder, stack: contextlib.ExitStack) -> bool:
        """Take the folder and catch up with it. False if there is nothing left to do."""
        assert self.checkpoints
        settings = self.settings
        stack.enter_context(folder.locked())
        status = folder.status()
        in_memory = status == self.status_seen  # nobody else has used the folder since we did
        folder.check(settings, compare_steps=not in_memory and status["step"] <= settings.steps)
        # A script that calls `learn` several times finds its earlier calls done.
        if folder.is_finished(settings.steps) or status["step"] > settings.steps:
            self.policy.adopt(folder.path / FILE_NAME)
            self.display.say(f"{folder.path} is already at step {status['step']:,}.")
            return False
        saved_twice = 2 * sum(tensor.nbytes for tensor in self.learner.tensors().values())
        need = resources.replay_need(settings) + saved_twice - self.checkpoints.size()
        resources.check_disk(folder.path, need)
        if not in_memory:
            self.restore(folder)
        system = resources.describe_system(self.accelerator)
        if isinstance(control := self.env.unwrapped, ControlEnv):
            system["gl_renderer"] = control.scene.renderer()
        system["overlays"] = (settings.overlays or "generated") if self.bank else None
        folder.describe(settings, system)
        self.set_status("running")
        self.callbacks += stack.enter_context(
            trackers.open_trackers(settings, folder.path, self.position.step)
        )
        return True

    def forecast(self) -> None:
        """On a CPU, learn at once whether the run will take days. A GPU must compile first."""
        steps = self.settings.steps - self.position.step
        if steps >= FORECAST_STEPS and not (self.accelerator.cuda or self.accelerator.compiling):
            self.display.forecast(steps * self.learner.time_update(self.replay))

    def loop(self) -> None:
        settings, learner, position = self.settings, self.learner, self.position
        while position.step < settings.steps:
            if settings.eval_every and position.step % settings.eval_every == 0:
                self.evaluate(min(settings.curve_episodes, settings.eval_episodes))
            if self.bank:
                self.bank.advance(position.step)
            while learner.updates_owed(position.step) > 1:  # the burst after the random steps
                learner.update(self.replay)
                self.pause()
            action = learner.choose(self.collector.observation(), position.step)
            self.require_finite(action.tolist())
            if learner.updates_owed(position.step):
                learner.update(self.replay)  # on a GPU, this runs while the simulator steps
            self.collector.step(action)
            position.step = self.policy.step = position.step + 1
            if (
                not self.collector.running
                or position.step - position.logged_step >= MOST_STEPS_A_ROW
            ):
                self.log_training()
            self.pause()
        self.save("running")
        self.evaluate(settings.eval_episodes, final=True)
        if self.folder and self.modes:
            write_atomically(
                self.folder.path / STILL_FILE, films.still(self.policy, self.modes[-1])
            )
        if settings.keep_replay:
            self.save("running")
        self.set_status("finished")
        if self.checkpoints and not settings.keep_replay:
            self.checkpoints.drop()
            self.checkpoints = Checkpoints(self.checkpoints.folder)

    def pause(self) -> None:
        """A point at which the run can be saved, or stopped."""
        self.display.tick(self.position.step, self.learner.updates)
        self.honour_stop()
        if time.monotonic() - self.last_save >= self.settings.checkpoint_seconds:
            self.save("running")

    def honour_stop(self) -> None:
        saved = " and saved. The same command resumes" if self.folder else ""
        self.stop.honour(f"Stopped at step {self.position.step:,}{saved}.")

    def require_finite(self, values: list[float]) -> None:
        if not all(map(math.isfinite, values)):
            kept = " The last good checkpoint is kept." if self.folder else ""
            raise SeqaError(
                f"A loss became non-finite by step {self.position.step:,}.{kept} "
                "Check the rewards' scale, or start a run with a lower --critic-lr."
            )

    def log_training(self) -> None:
        losses = self.learner.read_metrics()
        self.require_finite(list(losses.values()))
        ended = {} if self.collector.running else {"return": self.collector.episode_return}
        self.position.logged_step = self.position.step
        self.log("train", {"episode": self.collector.episode, **ended, **losses})

    def log(self, kind: str, values: dict[str, Any]) -> None:
        step = self.position.step
        frames = step * (self.settings.action_repeat or 1)
        seconds = round(time.monotonic() - self.started, 2)
        row = {"kind": kind, "step": step, "frames": frames, "seconds": seconds, **values}
        if self.folder:
            self.folder.log(row)
        with accelerate.isolated_randomness(self.accelerator.device):
            for callback in self.callbacks:
                callback(dict(row))

    def evaluate(self, episodes: int, final: bool = False) -> None:
        position = self.position
        if position.step == (position.scored_step if final else position.evaluated_step):
            return
        with Evaluator(self.settings.eval_workers, self.honour_stop) as evaluator:
            scores = [
                evaluator.score(self.policy, mode, episodes, self.settings.rendering)
                for mode in self.modes
            ]
        position.evaluated_step = position.step
        if final:
            position.scored_step = position.step
        for score in scores:
            self.log("eval", {"mode": score["mode"], "return": score["mean"], "episodes": episodes})
            if final and self.folder:
                self.folder.save_score(score)

    def set_status(self, state: str, error: str = "") -> None:
        if self.folder:
            self.folder.set_status(
                state, self.saved_step, round(time.monotonic() - self.started, 2), error
            )
            self.status_seen = self.folder.status() | {"state": state}

    def save(self, state: str) -> None:
        tensors = self.learner.tensors()
        self.require_finite([sum(tensor.sum() * 0 for tensor in tensors.values()).item()])  # type: ignore[union-attr]
        if self.folder and self.checkpoints:
            self.position.seconds = time.monotonic() - self.started
            random = accelerate.random_state(self.accelerator.device)
            tensors |= {f"random.{name}": value for name, value in random.items()}
            try:
                header = {
                    "position": dataclasses.asdict(self.position),
                    "updates": self.learner.updates,
                    "collector": self.collector.cursor(),
                    "metrics_length": self.folder.sync_metrics(),
                }
                self.checkpoints.save(tensors, header, self.replay)
                self.policy.save(self.folder.path / FILE_NAME)
                self.saved_step = self.position.step
                self.set_status(state)
            except OSError as error:
                raise SeqaError(
                    f"Cannot save in {self.folder.path} ({describe(error)}). Earlier saves are "
                    "intact: make room, and the same command resumes."
                ) from error
        self.last_save = time.monotonic()

    def restore(self, folder: RunFolder) -> None:
        assert self.checkpoints
        if (loaded := self.checkpoints.load(self.replay)) is None:
            folder.rewind_metrics(0)
            return
        tensors, header = loaded
        self.position = Position(**header["position"])
        if self.position.step > self.settings.steps:
            raise SeqaError(
                f"{folder.path} is already at step {self.position.step}. Give more --steps."
            )
        for name, tensor in self.learner.tensors().items():
            tensor.copy_(tensors[name])
        prefix = "random."
        self.random_state = {
            n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)
        }
        self.saved_step = self.policy.step = self.position.step
        self.learner.updates = header["updates"]
        self.collector.seek(header["collector"])
        folder.rewind_metrics(header["metrics_length"])
        self.display.say(f"Resuming {folder.path} from step {self.position.step:,}.")


def train(kind: type[SAC], settings: SAC.Settings, out: Path, progress: bool = True) -> bool:
    """Bring the run in `out` to its end. False if it was there already."""
    folder = RunFolder(out)
    folder.check(settings)
    if folder.is_finished(settings.steps):
        return False
    trainer = Trainer(kind, settings, out=out)
    with trainer.env:
        trainer.train(settings.steps, progress=progress)
    return True
