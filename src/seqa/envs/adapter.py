"""Making the environment that a run's settings name, and fitting any environment to pixels."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces

from seqa.config import Rendering, Settings
from seqa.envs import gl
from seqa.envs.contexts import OwnContext
from seqa.envs.control import ControlEnv
from seqa.envs.images import has_image
from seqa.envs.modes import Mode
from seqa.envs.tasks import OWN_ENV_PREFIX, is_suite_task
from seqa.errors import SeqaError, describe
from seqa.plugins import import_user_module

Env = gymnasium.Env[Any, Any]


class RenderedPixels(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Observes what a state-only environment renders. Its state is not shown to the agent."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        if env.render_mode != "rgb_array":
            raise SeqaError(
                "This environment observes no image. Make it with render_mode='rgb_array', "
                "and seqa learns from what it renders."
            )
        env.reset(seed=0)
        self.observation_space = spaces.Box(0, 255, self.observation(None).shape, np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        try:
            return np.asarray(self.env.render())
        except gymnasium.error.DependencyNotInstalled as error:
            raise SeqaError(f"This environment cannot render: {describe(error)}") from error


def read_reward(reward: Any) -> float:
    if np.size(reward) != 1:
        raise SeqaError(f"The environment gave the reward {reward}. Sum it to one number.")
    number = math.nan if reward is None else float(np.asarray(reward).item())
    if not math.isfinite(number):
        raise SeqaError(f"The environment gave the reward {reward}. Make its rewards finite.")
    return number


class RepeatedAction(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, repeat: int) -> None:
        super().__init__(env)
        self.repeat = repeat

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += read_reward(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def require_env(env: object) -> None:
    if not isinstance(env, gymnasium.Env):
        raise SeqaError(f"Expected one Gymnasium environment, not a {type(env).__name__}.")


def adapt(env: Env, action_repeat: int | None) -> Env:
    require_env(env)
    if not isinstance(env.unwrapped, ControlEnv):
        gl.choose()
        env = OwnContext(env)
        if action_repeat and action_repeat > 1:
            env = RepeatedAction(env, action_repeat)
    return env if has_image(env.observation_space) else RenderedPixels(env)


@contextlib.contextmanager
def borrowed(env: Env, action_repeat: int | None) -> Iterator[Env]:
    """Another environment, in which each action is held for as long as in training."""
    adapted = adapt(env, action_repeat)
    with contextlib.ExitStack() as undo:
        if isinstance(core := env.unwrapped, ControlEnv) and action_repeat:
            undo.callback(setattr, core, "action_repeat", core.action_repeat)
            core.action_repeat = action_repeat
        yield adapted


def describe_env(env: Env) -> dict[str, Any]:
    """The settings that an environment handed over in Python fixes.

    It gets a task's name only if that name makes the same environment again.
    """
    require_env(env)
    core = env.unwrapped
    name = env.spec.id if env.spec else type(core).__name__
    facts: dict[str, Any] = {"task": OWN_ENV_PREFIX + name}
    plain = env is core or bool(env.spec and not env.spec.additional_wrappers)
    if isinstance(core, ControlEnv):
        stock = (
            plain and core.mode.name == "train" and not (env.spec and env.spec.max_episode_steps)
        )
        facts = {"action_repeat": core.action_repeat, "rendering": core.rendering}
        facts["task"] = core.task if stock else f"{OWN_ENV_PREFIX}{core.task}/{core.mode.name}"
        if (count := core.frames.maxlen or 1) > 1:
            facts["frame_stack"] = count
        if stock:
            facts["camera_size"] = core.size
    return facts


def make_registered(task: str) -> Env:
    gl.choose()
    module, _, name = task.removeprefix("gym:").rpartition(":")
    if module:
        import_user_module(module)
    try:
        env = gymnasium.make(name)
        if not has_image(env.observation_space) and "rgb_array" in env.metadata["render_modes"]:
            env.close()
            env = gymnasium.make(name, render_mode="rgb_array")
    except gymnasium.error.Error as error:
        raise SeqaError(f"Cannot make {task}: {describe(error)}") from error
    return env


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that another process needs to make the same environment."""

    task: str
    mode: Mode
    size: int
    frame_stack: int
    action_repeat: int | None
    rendering: Rendering

    @classmethod
    def of(cls, settings: Settings, mode: Mode, rendering: Rendering | None = None) -> "Recipe":
        s = settings
        return cls(
            s.task,
            mode,
            s.camera_size or 84,
            s.frame_stack,
            s.action_repeat,
            rendering or s.rendering,
        )

    def make(self) -> Env:
        if self.task.startswith(OWN_ENV_PREFIX):
            raise SeqaError(
                "This run's environment was made in Python, so seqa cannot make it again. "
                "Give --task gym:ID, or use Agent.evaluate."
            )
        if is_suite_task(self.task):
            return ControlEnv(**vars(self))
        return adapt(make_registered(self.task), self.action_repeat)


def start_episode(env: Env, seed: int, episode: int) -> Any:
    """Begin the n-th episode of a seed, whatever was played before."""
    if env.metadata.get("numbered_episodes"):
        return env.reset(seed=seed, options={"episode": episode})[0]
    return env.reset(seed=int(np.random.default_rng([seed, episode]).integers(2**31)))[0]
