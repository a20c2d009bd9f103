"""dm_control's manipulation tasks, with their camera and the arm's own sensors."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from seqa.config import Rendering
from seqa.envs import contexts, gl
from seqa.envs.scene import set_quality

CAMERA = "front_close"


class ManipulationEnv(gymnasium.Env[Any, np.ndarray]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012

    def __init__(
        self, task: str, rendering: Rendering = "exact", render_mode: str | None = None
    ) -> None:
        gl.require()
        contexts.forget_current()
        from dm_control import manipulation

        self.game, self.render_mode = manipulation.load(task), render_mode
        visual = self.game.task.root_entity.mjcf_model.visual
        set_quality(visual, rendering, shadowsize=0)
        controls = self.game.action_spec()
        self.action_space = spaces.Box(controls.minimum, controls.maximum, dtype=np.float64)
        # Each observation comes with a leading axis of one.
        shapes = {name: spec.shape[1:] for name, spec in self.game.observation_spec().items()}
        getattr(visual, "global").offheight, getattr(visual, "global").offwidth, _ = shapes[CAMERA]
        vectors = {name: spaces.Box(-np.inf, np.inf, it, np.float64) for name, it in shapes.items()}
        image = spaces.Box(0, 255, shapes[CAMERA], np.uint8)
        self.observation_space = spaces.Dict({**vectors, CAMERA: image})

    @property
    def physics(self) -> Any:
        return self.game.physics

    def observe(self, moment: Any) -> dict[str, np.ndarray]:
        self.latest = {name: value[0] for name, value in moment.observation.items()}
        return self.latest

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        contexts.forget_current()
        self.game.random_state.seed(self.np_random.integers(2**31))
        return self.observe(self.game.reset()), {}

    def step(self, action: np.ndarray) -> Any:
        contexts.forget_current()
        moment = self.game.step(action)
        ended, terminated = moment.last(), bool(moment.discount == 0)
        return self.observe(moment), float(moment.reward), terminated, ended and not terminated, {}

    def render(self) -> Any:
        return self.latest[CAMERA].copy() if self.render_mode else None

    def close(self) -> None:
        contexts.forget_current()
        self.game.close()
