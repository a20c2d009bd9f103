"""The Python front door."""

import logging
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from seqa.algorithms.sac import SAC
from seqa.config import Rule, coerce
from seqa.envs.adapter import AnyEnv, describe_env, is_discrete, require_env
from seqa.envs.tasks import is_suite_task
from seqa.errors import SeqaError
from seqa.policy import Policy
from seqa.resolve import resolve
from seqa.training.evaluation import evaluate
from seqa.training.loop import Trainer
from seqa.training.run import RunFolder
from seqa.training.trackers import Callback

log = logging.getLogger("seqa")


class Agent:
    """A method and its environment. Keywords are the settings of `seqa train`.

    `env` is a Gymnasium environment, a vector of them, or a task's name. With `out`, the agent
    keeps a run folder and resumes from it. `eval_env` is a second one, to evaluate on in training.
    """

    def __init__(
        self,
        algo: str | type[SAC],
        env: AnyEnv | str,
        *,
        out: str | Path | None = None,
        eval_env: AnyEnv | None = None,
        **settings: Any,
    ) -> None:
        facts = {"task": env} if isinstance(env, str) else describe_env(env)
        for name in facts.keys() & settings.keys():
            if facts[name] != settings[name]:
                raise SeqaError(
                    f"This environment has {name}={facts[name]!r}. Set it in seqa.make, or where "
                    "else you made it."
                )
        if not isinstance(env, str) and is_discrete(env):
            settings["learner"] = settings.get("learner") or "dqn"
        if eval_env is not None:
            require_env(eval_env)
            if isinstance(env, str) or eval_env.unwrapped is env.unwrapped:
                raise SeqaError("eval_env goes with an environment object. Make two of them.")
            settings.setdefault("eval_modes", ["train"])
        if out is not None:
            settings.setdefault("keep_replay", True)  # another `learn` may follow, after a kill too
        elif settings.get("tensorboard") or settings.get("wandb"):
            raise SeqaError("TensorBoard and W&B keep their files in the run's folder. Give out=.")
        elif eval_env is None and not any(name.startswith("eval_") for name in settings):
            settings["eval_episodes"] = 0  # nobody would read the scores
        values = {**settings, **facts, "algo": algo}
        self._folder = None if out is None else RunFolder(out)
        kind, self.settings = self._folder.resolve(values) if self._folder else resolve(values)
        self._default_steps = resolve(values)[1].steps
        self._named = isinstance(env, str)
        self._env = own_env = None if isinstance(env, str) else env
        folder = None if out is None else Path(out)
        self._trainer = Trainer(kind, self.settings, own_env, folder, eval_env)
        self._steps_asked = 0
        self._learning = self._policy_used = False
        if self._trainer.keeper:
            self._trainer.keeper.adopt_policy()

    @property
    def policy(self) -> Policy:
        """The policy as of the steps asked for; before any `learn`, the folder's latest."""
        policy = self._trainer.state.policy
        if self._is_past():
            raise SeqaError(
                f"This run is at step {policy.step:,}, and kept no policy of step "
                f"{self._steps_asked:,}. Call learn() for at least the difference first."
            )
        self._policy_used = True
        return policy

    def _is_past(self) -> bool:
        return not self._learning and 0 < self._steps_asked < self._trainer.state.policy.step

    def learn(
        self, steps: int | None = None, callback: Callback | None = None, progress: bool = True
    ) -> Self:
        """Train for `steps` more, by default the preset's. `callback` gets each row of metrics.

        Steps that the run folder already holds count, so the same script resumes. A policy that
        was used between two calls is kept there, and the script finds it again at that point.
        """
        more = coerce("steps", self._default_steps if steps is None else steps, int, Rule(low=1))
        more = self.settings.whole_rounds(more)
        if self._learning:
            raise SeqaError(
                "learn() was called from its own callback. Call it after this one ends."
            )
        state = self._trainer.state
        if self._folder and self._policy_used and 0 < self._steps_asked == state.policy.step:
            stage = self._folder.stage(self._steps_asked)
            if not stage.exists():
                state.policy.save(stage)
        self._learning = True
        try:
            self._trainer.train(self._steps_asked + more, callback, progress)
        except BaseException:
            self._steps_asked = max(self._steps_asked, state.position.step)
            raise
        finally:
            self._learning = self._policy_used = False
        self._steps_asked += more
        return self

    def evaluate(
        self,
        env: AnyEnv | str | None = None,
        episodes: int = 10,
        seed: int | None = None,
        mode: str = "train",
    ) -> dict[str, Any]:
        """`{"mean": ..., "returns": [...]}`, and `"success"` if the environment reports it.

        By default it plays the training environment.
        """
        policy, state = self.policy, self._trainer.state
        remade = self._named or (mode != "train" and is_suite_task(self.settings.task))
        if env is None and not remade:
            env = self._env if self._trainer.eval_env is None else self._trainer.eval_env
        if getattr(env, "unwrapped", None) is state.env.unwrapped:
            state.collector.left_as = None
        return evaluate(policy, env, episodes, seed, mode)

    def mask(self, observation: Any) -> np.ndarray:
        """What `predict` would attend to in this observation, in [0, 1]."""
        return self.policy.mask(observation)

    def predict(self, observation: Any) -> np.ndarray:
        """The mean action for one observation or a batch, as the environment gives them."""
        return self.policy.predict(observation)

    def reset(self, rows: ArrayLike | None = None) -> None:
        """An episode starts: forget past frames, of all rows, or of those indexed or masked."""
        self._trainer.state.policy.reset(rows)

    def save(self, path: str | Path) -> None:
        if self._is_past() and Path(path).is_file():
            log.warning("%s stays as it is: the run is past step %d.", path, self._steps_asked)
        else:
            self.policy.save(path)
