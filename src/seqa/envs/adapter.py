"""Making the environment that a run's settings name, and fitting any environment to pixels."""

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from seqa.config import Rendering, Settings
from seqa.envs import gl
from seqa.envs.contexts import OwnContext
from seqa.envs.control import ControlEnv
from seqa.envs.images import has_image
from seqa.envs.modes import Mode
from seqa.envs.scene import set_quality
from seqa.envs.tasks import OWN_ENV_PREFIX, is_suite_task
from seqa.errors import SeqaError, describe
from seqa.plugins import import_user_module

Env = gymnasium.Env[Any, Any]
AnyEnv = Env | VectorEnv[Any, Any, Any]
NO_IMAGE = (
    "This environment observes no image. Make it with render_mode='rgb_array', and seqa learns "
    "from what it renders."
)


class RenderedPixels(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Observes what a state-only environment renders. Its state is not shown to the agent."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        if env.render_mode != "rgb_array":
            raise SeqaError(NO_IMAGE)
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
    if not isinstance(env, gymnasium.Env | VectorEnv):
        raise SeqaError(f"Expected a Gymnasium environment, not a {type(env).__name__}.")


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


def suite_repeat(vector: Any) -> int | None:
    """The action repeat of a vector of our own dm_control environments."""
    is_ours = vector.metadata.get("suite") == ControlEnv.metadata["suite"]
    return int(vector.unwrapped.get_attr("action_repeat")[0]) if is_ours else None


def is_discrete(env: AnyEnv) -> bool:
    space = env.single_action_space if isinstance(env, VectorEnv) else env.action_space
    return isinstance(space, spaces.Discrete)


@functools.cache
def is_discrete_task(task: str, cuda_index: int) -> bool:
    gl.choose(cuda_index)  # before the environment can import MuJoCo
    with contextlib.closing(make_registered(task)) as env:
        return is_discrete(env)


def describe_env(env: AnyEnv) -> dict[str, Any]:
    """The settings that an environment handed over in Python fixes.

    It gets a task's name only if that name makes the same environment again.
    """
    require_env(env)
    core = env.unwrapped
    name = env.spec.id if env.spec else type(core).__name__
    facts: dict[str, Any] = {"task": OWN_ENV_PREFIX + name}
    if isinstance(env, VectorEnv):
        repeat = suite_repeat(env)
        return facts | {"envs": env.num_envs} | ({"action_repeat": repeat} if repeat else {})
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


def shrink_renders(env: Env, size: int, rendering: Rendering) -> None:
    """Have a MuJoCo task that is observed through `render` draw its shorter side at this size."""
    module, core = sys.modules.get("gymnasium.envs.mujoco.mujoco_env"), env.unwrapped
    if not (module and isinstance(core, module.MujocoEnv)) or has_image(env.observation_space):
        return
    renderer, visual = core.mujoco_renderer, core.model.vis
    if renderer.viewer is None and (scale := size / min(renderer.width, renderer.height)) < 1:
        renderer.width = visual.global_.offwidth = round(scale * renderer.width)
        renderer.height = visual.global_.offheight = round(scale * renderer.height)
        set_quality(visual, rendering)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that another process needs to make the same environment."""

    task: str
    mode: Mode
    size: int  # with 0, a Gymnasium task keeps its own
    frame_stack: int
    action_repeat: int | None
    rendering: Rendering

    @classmethod
    def of(cls, settings: Settings, mode: Mode, rendering: Rendering | None = None) -> "Recipe":
        s = settings
        size = s.camera_size or max(84, s.frame_size)
        if not is_suite_task(s.task):  # it has no exact rendering that others would cite
            rendering, size = None, size * s.small_renders
        return cls(s.task, mode, size, s.frame_stack, s.action_repeat, rendering or s.rendering)

    def make(self) -> Env:
        if self.task.startswith(OWN_ENV_PREFIX):
            raise SeqaError(
                "This run's environment was made in Python, so seqa cannot make it again. "
                "Give --task gym:ID, or use Agent.evaluate."
            )
        if is_suite_task(self.task):
            return ControlEnv(**vars(self))
        env = make_registered(self.task)
        if self.size:
            shrink_renders(env, self.size, self.rendering)
        return adapt(env, self.action_repeat)


def episode_seed(seed: int, episode: int) -> int:
    return int(np.random.default_rng([seed, episode]).integers(2**31))


def start_episode(env: Env, seed: int, episode: int) -> Any:
    """Begin the n-th episode of a seed, whatever was played before."""
    if env.metadata.get("numbered_episodes"):
        return env.reset(seed=seed, options={"episode": episode})[0]
    return env.reset(seed=episode_seed(seed, episode))[0]
