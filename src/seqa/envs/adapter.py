"""Making the environment that a run's settings name, and fitting any environment to pixels."""

import contextlib
import dataclasses
import functools
import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from seqa.config import Rendering, Settings
from seqa.envs import gl
from seqa.envs.contexts import OwnContext
from seqa.envs.control import ControlEnv
from seqa.envs.images import NO_IMAGE, Rendered, find_cameras, has_image
from seqa.envs.modes import Mode
from seqa.envs.perturbed import Perturbed
from seqa.envs.scene import set_quality
from seqa.envs.tasks import MANIPULATION_TASKS, OWN_ENV_PREFIX, is_suite_task
from seqa.errors import SeqaError, describe
from seqa.plugins import import_user_module

Env = gymnasium.Env[Any, Any]
AnyEnv = Env | VectorEnv[Any, Any, Any]
SUCCESS_KEYS = ("is_success", "success")


class RenderedPixels(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Observes what a state-only environment renders, and of its state only the chosen keys."""

    def __init__(self, env: Env, state_keys: Sequence[str] | None) -> None:
        super().__init__(env)
        if env.render_mode != "rgb_array":
            raise SeqaError(NO_IMAGE)
        self.rendered = Rendered(env.observation_space, state_keys)
        env.reset(seed=0)
        self.observation_space = self.rendered.space(self.frame())

    def frame(self) -> Any:
        try:
            return self.env.render()
        except gymnasium.error.DependencyNotInstalled as error:
            raise SeqaError(f"This environment cannot render: {describe(error)}") from error

    def observation(self, observation: Any) -> Any:
        return self.rendered(self.frame(), observation)


def succeeded(info: Mapping[str, Any], so_far: bool | None) -> bool | None:
    """`is_success` counts as last reported, as in Gymnasium-Robotics; `success` once it has been
    true, as in Meta-World."""
    if info.get("is_success") is not None:
        return bool(np.all(info["is_success"]))
    return so_far if info.get("success") is None else bool(so_far or np.all(info["success"]))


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
        total, success = 0.0, None
        for _ in range(self.repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += read_reward(reward)
            success = succeeded(info, success)
            if terminated or truncated:
                break
        if success is not None:
            info = {**info, "success" if "success" in info else "is_success": success}
        return observation, total, terminated, truncated, info


def require_env(env: object) -> None:
    if not isinstance(env, gymnasium.Env | VectorEnv):
        raise SeqaError(f"Expected a Gymnasium environment, not a {type(env).__name__}.")


def adapt(env: Env, action_repeat: int | None, state_keys: Sequence[str] | None) -> Env:
    require_env(env)
    if not isinstance(env.unwrapped, ControlEnv):
        gl.choose()
        env = OwnContext(env)
        if action_repeat and action_repeat > 1:
            env = RepeatedAction(env, action_repeat)
    return env if has_image(env.observation_space) else RenderedPixels(env, state_keys)


def in_mode(env: Env, mode: Mode, images: tuple[str | None, str, str]) -> Env:
    return env if mode.name == "train" else Perturbed(env, mode, find_cameras(env, *images))


@contextlib.contextmanager
def borrowed(env: Env, recipe: "Recipe") -> Iterator[Env]:
    """A user's environment, seen and stepped as the recipe's would be, and left as it was."""
    adapted = adapt(env, recipe.action_repeat, recipe.state_keys)
    with contextlib.ExitStack() as undo:
        if isinstance(core := env.unwrapped, ControlEnv) and recipe.action_repeat:
            undo.callback(setattr, core, "action_repeat", core.action_repeat)
            core.action_repeat = recipe.action_repeat
        if (changed := in_mode(adapted, recipe.mode, recipe.images)) is not adapted:
            assert isinstance(changed, Perturbed)
            undo.callback(changed.release)
        yield changed


def suite_repeat(vector: Any) -> int | None:
    """The action repeat of a vector of our own dm_control environments."""
    is_ours = vector.metadata.get("suite") == ControlEnv.metadata["suite"]
    return int(vector.unwrapped.get_attr("action_repeat")[0]) if is_ours else None


def is_discrete(env: AnyEnv) -> bool:
    space = env.single_action_space if isinstance(env, VectorEnv) else env.action_space
    return isinstance(space, spaces.Discrete)


@functools.cache
def is_discrete_task(task: str, kwargs_json: str, cuda_index: int) -> bool:
    gl.choose(cuda_index)  # before the environment can import MuJoCo
    with contextlib.closing(make_registered(task, json.loads(kwargs_json))) as env:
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


def make_registered(task: str, kwargs: Mapping[str, Any] | None) -> Env:
    gl.choose()
    module, _, name = task.removeprefix("gym:").rpartition(":")
    name, kwargs = f"seqa/{task}-v0" if task in MANIPULATION_TASKS else name, kwargs or {}
    if module:
        import_user_module(module)
    try:
        env = gymnasium.make(name, **kwargs)
        drawn = has_image(env.observation_space) or env.render_mode == "rgb_array"
        if not drawn and "rgb_array" in env.metadata["render_modes"]:
            env.close()
            env = gymnasium.make(name, **{**kwargs, "render_mode": "rgb_array"})
    except (gymnasium.error.Error, TypeError, ValueError, OSError) as error:
        cure = "" if isinstance(error, gymnasium.error.Error) else ". Check --env-kwargs."
        raise SeqaError(f"Cannot make {task}: {describe(error)}{cure}") from error
    return env


def shrink_renders(env: Env, size: int | None, rendering: Rendering) -> None:
    """Have a MuJoCo task that is observed through `render` draw its shorter side at this size."""
    module, core = sys.modules.get("gymnasium.envs.mujoco.mujoco_env"), env.unwrapped
    if not (module and isinstance(core, module.MujocoEnv)) or has_image(env.observation_space):
        return
    renderer, visual = core.mujoco_renderer, core.model.vis
    if renderer.viewer is None:
        scale = min(1, size / min(renderer.width, renderer.height)) if size else 1
        renderer.width = visual.global_.offwidth = round(scale * renderer.width)
        renderer.height = visual.global_.offheight = round(scale * renderer.height)
        # Shadows draw a robot's meshes again for each light, and coarse ones blotch its table.
        set_quality(visual, rendering, shadowsize=0)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that another process needs to make the same environment."""

    task: str
    mode: Mode
    size: int  # with 0, a Gymnasium task keeps its own
    frame_stack: int
    action_repeat: int | None
    rendering: Rendering
    kwargs: dict[str, Any]
    state_keys: Sequence[str] | None
    images: tuple[str | None, str, str]  # the key, layout and range that the user gave

    @classmethod
    def of(cls, settings: Settings, mode: Mode, rendering: Rendering | None = None) -> "Recipe":
        s = settings
        size, kwargs = s.camera_size or max(84, s.frame_size), s.env_kwargs or {}
        if not is_suite_task(s.task):  # it has no exact rendering that others would cite
            rendering, size = None, size * s.small_renders
        return cls(
            s.task, mode, size, s.frame_stack, s.action_repeat, rendering or s.rendering, kwargs,
            s.state_keys, (s.image_key, s.image_layout, s.image_range),
        )  # fmt: skip

    def make_plain(self) -> Env:
        """A task outside the suite, as its author gives it."""
        own = {"rendering": self.rendering} if self.task in MANIPULATION_TASKS else {}
        env = make_registered(self.task, own | self.kwargs)
        if self.size:
            keep_size = bool({"width", "height"} & self.kwargs.keys())
            shrink_renders(env, None if keep_size else self.size, self.rendering)
        return env

    def make(self) -> Env:
        if self.task.startswith(OWN_ENV_PREFIX):
            raise SeqaError(
                "This run's environment was made in Python, so seqa cannot make it again. "
                "Give --task gym:ID, or use Agent.evaluate."
            )
        if is_suite_task(self.task):
            return ControlEnv(
                self.task, self.mode, size=self.size, frame_stack=self.frame_stack,
                action_repeat=self.action_repeat, rendering=self.rendering,
            )  # fmt: skip
        env = adapt(self.make_plain(), self.action_repeat, self.state_keys)
        return in_mode(env, self.mode, self.images)
