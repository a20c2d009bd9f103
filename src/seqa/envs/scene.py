"""One dm_control task and its camera: physics, recolouring and rendering."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from seqa.config import Rendering
from seqa.envs import contexts, gl
from seqa.envs.tasks import TASKS
from seqa.errors import SeqaError, describe
from seqa.media import Pixels
from seqa.native import collection_paused

Colour = Sequence[float]
Pose = tuple[np.ndarray, np.ndarray]  # a camera's position, and its axes as columns
FAST_QUALITY = {"shadowsize": 256, "numslices": 10, "numstacks": 4, "numquads": 1}


def set_quality(visual: Any, rendering: Rendering, **changes: int) -> None:
    for name, value in (FAST_QUALITY | changes).items() if rendering == "fast" else ():
        setattr(visual.quality, name, value)


class Scene:
    def __init__(self, task: str, size: int, rendering: Rendering) -> None:
        gl.require()
        contexts.forget_current()
        try:
            from dm_control import mujoco, suite

            self.domain, goal = TASKS[task]
            self.env = suite.load(self.domain, goal)
            self.physics = self.env.physics
            self.controls = self.env.action_spec()
            self.stock_colours = self.physics.model.mat_rgba[:, :3].copy()
            visual = self.physics.model.vis
            # A buffer of the frame's own size spares clearing and resolving 640x480 pixels.
            visual.global_.offwidth = visual.global_.offheight = size
            set_quality(visual, rendering)
            self.camera_id = 2 if self.domain == "quadruped" else 0
            self.camera = mujoco.Camera(self.physics, size, size, self.camera_id)
        except (ImportError, RuntimeError, AttributeError) as error:
            raise SeqaError(
                f"OpenGL failed to start ({describe(error)}). "
                f"Unset MUJOCO_GL, or run: {gl.INSTALL_LINE}"
            ) from error

    @contextlib.contextmanager
    def drawing(self) -> Iterator[Any]:
        """With this scene's context current, whatever else has rendered since."""
        contexts.mend_gymnasium()
        contexts.forget_current()
        with collection_paused(), self.physics.contexts.gl.make_current() as context:
            yield context

    def renderer(self) -> str:
        """The real GL_RENDERER: EGL can fall back to software without a word."""
        from OpenGL import GL

        with self.drawing() as context:
            return str(context.call(GL.glGetString, GL.GL_RENDERER).decode())

    def stock_pose(self) -> Pose:
        data = self.physics.data
        return data.cam_xpos[self.camera_id], data.cam_xmat[self.camera_id].reshape(3, 3)

    def render(self, pose: Pose) -> Pixels:
        place, axes = self.stock_pose()
        stock = place.copy(), axes.copy()
        place[:], axes[:] = pose
        with self.drawing():
            frame: Pixels = self.camera.render().copy()
        place[:], axes[:] = stock
        return frame

    def step(self, control: np.ndarray) -> Any:
        """dm_control's time step, or None if the simulation blew up."""
        from dm_control.rl.control import PhysicsError

        try:
            return self.env.step(control)
        except PhysicsError:
            return None

    def paint_texture(self, name: str, **colours: Colour) -> None:
        """Give one of the suite's shared textures other colours, without reloading the task."""
        import mujoco
        from dm_control.suite import common

        model = self.physics.model.ptr
        if (index := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXTURE, name)) < 0:
            return
        file = "./common/skybox.xml" if name == "skybox" else "./common/materials.xml"
        spec = mujoco.MjSpec.from_string(common.ASSETS[file].decode())
        for attribute, colour in colours.items():
            setattr(spec.texture(name), attribute, colour)
        self.upload(index, spec.compile().tex_data)

    def paint_sky(self, square: Pixels) -> None:
        """A sky texture that is as high as it is wide shows on all six sides."""
        index = self.physics.model.name2id("skybox", "texture")
        self.physics.model.tex_height[index] = len(square)
        self.upload(index, square.ravel())

    def upload(self, index: int, pixels: Pixels) -> None:
        import mujoco

        model = self.physics.model.ptr
        model.tex_data[model.tex_adr[index] :][: len(pixels)] = pixels
        with self.drawing() as context:
            context.call(mujoco.mjr_uploadTexture, model, self.physics.contexts.mujoco.ptr, index)

    def paint_body(self, colour: Colour) -> None:
        self.physics.named.model.mat_rgba["self", :3] = colour

    def close(self) -> None:
        contexts.forget_current()
        self.physics.free()
