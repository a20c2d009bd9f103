"""One dm_control task and its camera: physics, recolouring and rendering."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from seqa.config import Rendering
from seqa.envs import gl
from seqa.envs.tasks import TASKS
from seqa.errors import SeqaError, describe
from seqa.media import Pixels

Colour = Sequence[float]
FAST_QUALITY = {"shadowsize": 256, "numslices": 10, "numstacks": 4, "numquads": 1}


class Scene:
    def __init__(self, task: str, size: int, rendering: Rendering) -> None:
        gl.require()
        try:
            from dm_control import mujoco, suite

            self.domain, goal = TASKS[task]
            self.env = suite.load(self.domain, goal)
            self.physics = self.env.physics
            self.controls = self.env.action_spec()
            visual = self.physics.model.vis
            # A buffer of the frame's own size spares clearing and resolving 640x480 pixels.
            visual.global_.offwidth = visual.global_.offheight = size
            if rendering == "fast":
                for name, value in FAST_QUALITY.items():
                    setattr(visual.quality, name, value)
            self.camera_id = 2 if self.domain == "quadruped" else 0
            self.camera = mujoco.Camera(self.physics, size, size, self.camera_id)
        except (ImportError, RuntimeError, AttributeError) as error:
            raise SeqaError(
                f"OpenGL failed to start ({describe(error)}). "
                f"Unset MUJOCO_GL, or run: {gl.INSTALL_LINE}"
            ) from error

    def renderer(self) -> str:
        """The real GL_RENDERER: EGL can fall back to software without a word."""
        from OpenGL import GL

        with self.physics.contexts.gl.make_current() as context:
            return str(context.call(GL.glGetString, GL.GL_RENDERER).decode())

    def render(self, rotation: np.ndarray | None = None) -> Pixels:
        orientation = self.physics.data.cam_xmat[self.camera_id]
        upright = orientation.copy()
        if rotation is not None:
            orientation[:] = (upright.reshape(3, 3) @ rotation).ravel()
        frame: Pixels = self.camera.render().copy()
        orientation[:] = upright
        return frame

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
        pixels = spec.compile().tex_data
        model.tex_data[model.tex_adr[index] :][: len(pixels)] = pixels
        contexts: Any = self.physics.contexts
        with contexts.gl.make_current() as context:
            context.call(mujoco.mjr_uploadTexture, model, contexts.mujoco.ptr, index)

    def paint_body(self, colour: Colour) -> None:
        self.physics.named.model.mat_rgba["self", :3] = colour

    def close(self) -> None:
        self.physics.free()
