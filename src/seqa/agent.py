"""The Python front door."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from seqa.algorithms.sac import SAC
from seqa.config import Rule, coerce
from seqa.envs.adapter import Env, adapt, describe_env
from seqa.errors import SeqaError
from seqa.resolve import resolve
from seqa.training.evaluation import Evaluator, summarise
from seqa.training.loop import Trainer
from seqa.training.trackers import Callback


class Agent:
    """A method and its environment. Keywords are the settings of `seqa train`.

    `env` is a Gymnasium environment, or a task's name. With `out`, the agent keeps a run folder
    and resumes from it.
    """

    def __init__(
        self,
        algo: str | type[SAC],
        env: Env | str,
        *,
        out: str | Path | None = None,
        **settings: Any,
    ) -> None:
        facts = {"task": env} if isinstance(env, str) else describe_env(env)
        for name in facts.keys() & settings.keys():
            if facts[name] != settings[name]:
                raise SeqaError(
                    f"This environment has {name}={facts[name]!r}. Set it in seqa.make."
                )
        if out is None:
            if settings.get("tensorboard") or settings.get("wandb"):
                raise SeqaError(
                    "TensorBoard and W&B keep their files in the run's folder. Give out=."
                )
            if not any(name.startswith("eval_") for name in settings):
                settings["eval_episodes"] = 0  # nobody would read the scores
        kind, self.settings = resolve({**settings, **facts, "algo": algo})
        own_env = None if isinstance(env, str) else env
        self._trainer = Trainer(kind, self.settings, own_env, None if out is None else Path(out))
        self._steps_asked = 0
        self.policy = self._trainer.state.policy

    def learn(
        self, steps: int | None = None, callback: Callback | None = None, progress: bool = True
    ) -> Self:
        """Train for `steps` more, by default the preset's. `callback` gets each row of metrics.

        Steps that the run folder already holds count, so the same script resumes.
        """
        more = coerce("steps", self.settings.steps if steps is None else steps, int, Rule(low=1))
        try:
            self._trainer.train(self._steps_asked + more, callback, progress)
        except BaseException:
            self._steps_asked = max(self._steps_asked, self._trainer.state.position.step)
            raise
        self._steps_asked += more
        return self

    def evaluate(
        self, env: Env | None = None, episodes: int = 10, seed: int | None = None
    ) -> dict[str, Any]:
        """`{"mean": ..., "returns": [...]}`, by default on the training environment."""
        episodes = coerce("episodes", episodes, int, Rule(low=1))
        env = self._trainer.state.env if env is None else adapt(env, self.settings.action_repeat)
        self.policy.interface.require_same_actions(env)
        with Evaluator() as evaluator:
            return summarise(evaluator.play(self.policy, env, episodes, seed))

    def predict(self, observation: Any) -> np.ndarray:
        """The mean action for one observation or a batch, as the environment gives them."""
        return self.policy.predict(observation)

    def reset(self, rows: Sequence[int] | None = None) -> None:
        """An episode starts: forget past frames."""
        self.policy.reset(rows)

    def save(self, path: str | Path) -> None:
        self.policy.save(path)
