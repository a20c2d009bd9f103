"""Which pixels of another author's scene a test background may replace. No method sees this."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from seqa.envs import contexts
from seqa.envs.images import pick
from seqa.errors import SeqaError
from seqa.media import Pixels
from seqa.native import collection_paused

INFO_KEY = "foreground"
CURE = f"Give a mask in info[{INFO_KEY!r}], or use the modes nudge, light and sensor."
LEAST_CORRELATION = 0.8  # between an image and our own rendering of the same view
Turn = Callable[[np.ndarray], np.ndarray]
TURNS: list[Turn] = [np.asarray, np.flipud, np.fliplr, lambda image: image[::-1, ::-1]]


class NoForeground(SeqaError):
    """This environment's background cannot be replaced."""


def given_mask(info: Mapping[str, Any], key: str | None, frame: Pixels) -> np.ndarray | None:
    """One mask, or a dict of them by the images' keys or those keys' last parts."""
    if (mask := info.get(INFO_KEY)) is None:
        return None
    if isinstance(mask, Mapping):
        found = pick(mask, str(key))
        mask = mask.get(str(key).rpartition("/")[2]) if found is None else found
    kept = np.asarray(mask).squeeze()
    if kept.shape != frame.shape[:2]:
        raise SeqaError(
            f"info[{INFO_KEY!r}] needs a mask of shape {frame.shape[:2]} for {key or 'the image'}. "
            "For several cameras, make it a dict with the images' keys."
        )
    return kept.astype(bool)


def simulation(env: gymnasium.Env[Any, Any]) -> tuple[Any, Any]:
    """The MjModel and MjData, where Gymnasium, dm_control and robosuite keep them."""
    core = env.unwrapped
    holders = [core, *(getattr(core, name, None) for name in ("physics", "sim"))]
    held = [part for owner in holders for part in getattr(owner, "__dict__", {}).values()]
    held += [getattr(owner, name, None) for owner in holders for name in ("model", "data")]
    held += [getattr(part, "ptr", None) for part in held if "dm_control" in type(part).__module__]
    named = {type(part).__name__: part for part in held if type(part).__module__[:6] == "mujoco"}
    if not {"MjModel", "MjData"} <= named.keys():
        raise NoForeground(f"This environment holds no MuJoCo scene to put a background in. {CURE}")
    return named["MjModel"], named["MjData"]


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    one, other = (grey - grey.mean() for grey in (first.mean(2), second.mean(2)))
    return float((one * other).sum() / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-9))


class Segmenter:
    """Renders one image's view again, to find the sky and the world body's geoms in it.

    An environment does not say which camera made an image, so all are tried on the first.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self.env = env
        self.renderer: Any = None
        self.view: tuple[int | None, Turn] | None = None  # None is Gymnasium's own camera

    def __call__(self, frame: Pixels) -> np.ndarray:
        import mujoco

        model, data = simulation(self.env)
        with self.drawing():
            if self.renderer is None or self.renderer.model is not model:
                self.open(model, *frame.shape[:2])
            camera, turn = self.view = self.view or self.find_view(data, frame)
            self.renderer.enable_segmentation_rendering()
            index, kind = turn(self.render(data, camera)).transpose(2, 0, 1)
        is_geom = kind == int(mujoco.mjtObj.mjOBJ_GEOM)
        return (kind >= 0) & ~(is_geom & (model.geom_bodyid[index * is_geom] == 0))

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        with collection_paused():
            yield
        contexts.forget_current()

    def open(self, model: Any, height: int, width: int) -> None:
        import mujoco

        self.close()
        buffer, quality = model.vis.global_, model.vis.quality
        stock = buffer.offheight, buffer.offwidth, quality.offsamples, quality.shadowsize
        # Antialiasing would blend the geoms' numbers.
        buffer.offheight, buffer.offwidth, quality.offsamples, quality.shadowsize = (
            height,
            width,
            0,
            256,
        )
        self.renderer = mujoco.Renderer(model, height, width)
        buffer.offheight, buffer.offwidth, quality.offsamples, quality.shadowsize = stock

    @property
    def viewer(self) -> Any:
        return getattr(getattr(self.env.unwrapped, "mujoco_renderer", None), "viewer", None)

    def render(self, data: Any, camera: int | None) -> np.ndarray:
        options = self.viewer.vopt if self.viewer else None
        self.renderer.update_scene(data, self.viewer.cam if camera is None else camera, options)
        return np.asarray(self.renderer.render())

    def find_view(self, data: Any, frame: Pixels) -> tuple[int | None, Turn]:
        cameras = [*[None] * bool(self.viewer), *range(-1, self.renderer.model.ncam)]
        self.renderer.disable_segmentation_rendering()
        ours = {camera: self.render(data, camera) for camera in cameras}
        fits = {(it, turn): correlation(turn(ours[it]), frame) for it in cameras for turn in TURNS}
        if max(fits.values()) < LEAST_CORRELATION:
            raise NoForeground(f"No camera of the MuJoCo scene shows this image. {CURE}")
        return max(fits, key=fits.__getitem__)

    def close(self) -> None:
        if renderer := self.renderer:
            # Older versions free its buffers in whichever context is current.
            renderer._gl_context.make_current()
            renderer._mjr_context.free()
            renderer.close()
            contexts.forget_current()
        self.renderer = None
