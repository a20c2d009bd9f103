"""Keeping apart the environments that render with OpenGL in one thread.

Renderers assume that their context is still the current one. When it is not, their frames are
black or another scene's, and what they free is another's buffers, all without an error.
"""

import contextlib
import ctypes
import ctypes.util
import functools
import sys
from collections.abc import Callable
from typing import Any

import gymnasium

from seqa.native import collection_paused

EGL_DRAW, EGL_READ = 0x3059, 0x305A


def forget_current() -> None:
    """dm_control remembers which context is current, and sees no other library's switches."""
    if base := sys.modules.get("dm_control._render.base"):
        base._CURRENT_CONTEXT_FOR_THREAD.clear()
        base._CURRENT_THREAD_FOR_CONTEXT.clear()


def mend_gymnasium() -> None:
    """Have Gymnasium's MuJoCo viewers draw and free in their own context, whoever calls them."""
    if module := sys.modules.get("gymnasium.envs.mujoco.mujoco_rendering"):
        mend_viewers(module.OffScreenViewer)


@functools.cache
def mend_viewers(kind: Any) -> None:
    render, free = kind.render, kind.free

    def render_in_context(viewer: Any, *args: Any, **options: Any) -> Any:
        with collection_paused():  # a dead renderer would switch contexts as it is freed
            forget_current()
            viewer.make_context_current()
            return render(viewer, *args, **options)

    def free_in_context(viewer: Any) -> None:
        with contextlib.suppress(Exception):  # at exit, the display may be gone already
            forget_current()
            if buffers := vars(viewer).pop("con", None):
                viewer.make_context_current()
                buffers.free()
            free(viewer)

    kind.render, kind.free = render_in_context, free_in_context


@functools.cache
def egl_library() -> ctypes.CDLL | None:
    name = ctypes.util.find_library("EGL")
    return ctypes.CDLL(name) if name else None


def egl(name: str, *arguments: int | None) -> int | None:
    function = getattr(egl_library(), name)
    function.restype = ctypes.c_void_p
    return function(*map(ctypes.c_void_p, arguments))


class OwnContext(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives any environment back the EGL context that its last call left."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        mend_gymnasium()
        self.binding: list[int | None] = []

    def within(self, call: Callable[..., Any], *args: Any, **options: Any) -> Any:
        forget_current()
        if self.binding and egl("eglGetCurrentContext") != self.binding[-1]:
            egl("eglMakeCurrent", *self.binding)
            egl("eglGetError")  # its owner may have destroyed it
        result = call(*args, **options)
        if egl_library() and (context := egl("eglGetCurrentContext")):
            surfaces = [egl("eglGetCurrentSurface", side) for side in (EGL_DRAW, EGL_READ)]
            self.binding = [egl("eglGetCurrentDisplay"), *surfaces, context]
        return result

    def reset(self, **options: Any) -> Any:
        return self.within(self.env.reset, **options)

    def step(self, action: Any) -> Any:
        return self.within(self.env.step, action)

    def render(self) -> Any:
        return self.within(self.env.render)

    def close(self) -> None:
        self.within(self.env.close)
