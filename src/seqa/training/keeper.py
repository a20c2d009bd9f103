"""Keeping a run's folder in step with the training in memory."""

from pathlib import Path
from typing import Any

from seqa.algorithms.sac import trainable
from seqa.envs.control import ControlEnv
from seqa.errors import SeqaError, describe
from seqa.files import BEST_POLICY_FILE, POLICY_FILE, write_json
from seqa.resolve import departures
from seqa.training import resources
from seqa.training.checkpoints import Checkpoints
from seqa.training.run import RunFolder
from seqa.training.state import TrainingState


class Keeper:
    """Call its methods only while holding the folder's lock."""

    def __init__(self, out: Path, state: TrainingState) -> None:
        self.folder, self.state = RunFolder(out), state
        self.checkpoints = Checkpoints(self.folder.checkpoints)
        self.saved_step = 0
        self.status_written: dict[str, Any] | None = None

    def adopt_policy(self) -> None:
        """Take the folder's latest policy, if it has trained. This needs no lock."""
        if self.folder.has_trained() and (path := self.folder.path / POLICY_FILE).exists():
            # Acting is float32 whatever the training's precision was.
            identity = {k: v for k, v in self.state.identity.items() if k != "precision"}
            self.folder.check(self.state.settings, identity)
            self.state.policy.adopt(path)

    def open(self) -> bool:
        """Catch up with the folder. False if it is done; then only its policy is loaded."""
        folder, state, settings = self.folder, self.state, self.state.settings
        status = folder.status()
        in_memory = status == self.status_written  # nobody else has used the folder since we did
        ahead = status["step"] > settings.steps  # a script finds its earlier `learn` calls done
        folder.check(settings, state.identity)
        if ahead or folder.is_finished(settings.steps):
            stage = folder.stage(settings.steps)
            state.policy.adopt(stage if ahead and stage.exists() else folder.path / POLICY_FILE)
            if not (ahead or folder.config()["keep_replay"]):  # a kill at the finish leaves them
                self.checkpoints.drop()
            return False
        if not in_memory:
            folder.check_steps(settings.steps)
        two_saves = 2 * sum(tensor.nbytes for tensor in state.updater.tensors().values())
        need = resources.replay_need(settings) + two_saves - self.checkpoints.size()
        resources.check_disk(folder.path, need)
        if not in_memory:
            self.restore(status["step"])
        elif not self.checkpoints.pieces:  # going on after a finish that dropped them
            self.save("running")
        system = resources.describe_system(state.accelerator) | state.identity
        if isinstance(control := state.env.unwrapped, ControlEnv):
            system["gl_renderer"] = control.scene.renderer()
        system["overlays"] = (settings.overlays or "generated") if state.bank else None
        system["parameters"] = sum(p.numel() for p in trainable([state.policy.method]))
        system["departures"] = departures(type(state.policy.method), settings)
        folder.describe(settings, system)
        self.set_status("running")
        return True

    def restore(self, expected_step: int) -> None:
        folder, state = self.folder, self.state
        loaded = self.checkpoints.load(state.replay)
        if loaded is None and expected_step:
            raise SeqaError(
                f"{folder.path} reached step {expected_step:,}, but its checkpoints are gone. "
                "Restore them, or give another --out."
            )
        if loaded is None:
            folder.rewind_metrics(0)
            folder.drop_best()
            return
        tensors, header = loaded
        state.adopt(tensors, header)
        self.saved_step = state.position.step
        if self.saved_step > state.settings.steps:
            raise SeqaError(f"{folder.path} is at step {self.saved_step:,}. Give more --steps.")
        folder.rewind_metrics(header["metrics_length"])

    def save(self, status: str, resumable: bool = True) -> None:
        try:
            if resumable:
                tensors, header = self.state.snapshot()
                header["metrics_length"] = self.folder.sync_metrics()
                self.checkpoints.save(tensors, header, self.state.replay)
            self.state.policy.save(self.folder.path / POLICY_FILE)
            self.saved_step = self.state.position.step
            self.set_status(status)
        except OSError as error:
            raise SeqaError(
                f"Cannot save in {self.folder.path} ({describe(error)}). Earlier saves are "
                "intact: make room, and the same command resumes."
            ) from error

    def keep_if_best(self, summary: dict[str, Any]) -> None:
        """By success where there is any, and then by return. Of equals, the later is kept."""

        def merit(result: dict[str, Any]) -> tuple[float, float]:
            return result.get("success", 0.0), result["mean"]

        folder, policy = self.folder, self.state.policy
        if (best := folder.best()) is None or merit(summary) >= merit(best):
            policy.save(folder.path / BEST_POLICY_FILE)
            write_json(folder.best_file, {"step": policy.step, **summary})

    def finish(self) -> None:
        keep = self.state.settings.keep_replay
        self.save("finished", resumable=keep)
        if not keep:
            self.checkpoints.drop()

    def set_status(self, status: str, error: str = "") -> None:
        before = self.folder.status()  # an earlier process may have needed more
        peaks = resources.peak_memory(self.state.device)
        peaks = {name: max(size, before.get(name, 0)) for name, size in peaks.items()}
        self.folder.set_status(status, self.saved_step, self.state.position.seconds, error, **peaks)
        self.status_written = self.folder.status() | {"state": status}
