"""Pictures of a policy at work: observation | mask or saliency | masked observation."""

import contextlib
import io
import itertools
from collections.abc import Generator
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from seqa import media
from seqa.config import Rendering
from seqa.envs.adapter import AnyEnv, Recipe
from seqa.envs.modes import Mode
from seqa.policy import Policy
from seqa.replay import Observation
from seqa.training.evaluation import SEED_OFFSET, Evaluator, play, undisturbed

PANEL_PIXELS = 240
SIGHT_ROWS = 4


def panels(policy: Policy, observation: Observation, side: int) -> media.Pixels:
    """A row for each camera."""
    masks = policy.attention(observation)[0]
    views = policy.method.acting_view(observation.pixels)[0].split(3)[-len(masks) :]
    return side_by_side(torch.cat(views, 1), masks.flatten(0, 1), side)


def side_by_side(frame: Tensor, mask: Tensor, side: int) -> media.Pixels:
    strip = torch.cat([frame, mask.expand(3, -1, -1), frame * mask], 2)
    zoom = max(1, side // frame.shape[-1])
    strip = strip.repeat_interleave(zoom, 1).repeat_interleave(zoom, 2)
    return (255 * strip).round().byte().permute(1, 2, 0).contiguous().numpy()


def watch(
    policy: Policy, mode: Mode, rendering: Rendering, episode: int, env: AnyEnv | None = None
) -> Generator[Observation, None, None]:
    recipe = Recipe.of(policy.settings, mode, rendering)
    with undisturbed(policy), Evaluator(1, env=env) as crew, crew.hired(policy, recipe, 1) as pool:
        for moment in play(policy, pool, [episode], policy.settings.seed + SEED_OFFSET):
            if not moment.outcome.ended:
                yield Observation(*(tensor[None] for tensor in moment.observation))


def film(
    policy: Policy, mode: Mode, rendering: Rendering, out: Path, episode: int, steps: int
) -> None:
    with contextlib.closing(watch(policy, mode, rendering, episode)) as observations:
        frames = (
            panels(policy, seen, PANEL_PIXELS) for seen in itertools.islice(observations, steps)
        )
        media.write_video(out, frames, rate=25)


def still(policy: Policy, mode: Mode, env: AnyEnv | None) -> bytes:
    """A PNG of an early moment of the first episode, for the report."""
    with contextlib.closing(watch(policy, mode, policy.settings.rendering, 1, env)) as observations:
        *_, last = itertools.islice(observations, 30)
    return png(panels(policy, last, 1))


def sight(policy: Policy, frames: Tensor) -> bytes | None:
    """A PNG of some of these frames, a row each, if the method sees them through a fixed code."""
    frames = frames[:: -(-len(frames) // SIGHT_ROWS)].to(policy.method.step.device)
    if (masks := policy.method.encoded_part(frames)) is None:
        return None
    frame = torch.cat(frames.flatten(0, 1).split(3), 1).cpu() / 255
    return png(side_by_side(frame, masks.cpu().flatten(0, 2), PANEL_PIXELS))


def png(pixels: media.Pixels) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG")
    return content.getvalue()


def loop(policy: Policy, mode: Mode, rendering: Rendering, steps: int) -> bytes:
    """The first episode's start as an animated WebP, which any browser plays."""
    with contextlib.closing(watch(policy, mode, rendering, 1)) as observations:
        seen = itertools.islice(observations, steps)
        first, *rest = (Image.fromarray(panels(policy, moment, 1)) for moment in seen)
    content = io.BytesIO()
    first.save(
        content, "WEBP", save_all=True, append_images=rest, duration=60, lossless=True, method=0
    )
    return content.getvalue()


def first_frame(policy: Policy, mode: Mode, env: AnyEnv | None = None) -> Observation:
    """Raises now what this mode would raise later."""
    with contextlib.closing(watch(policy, mode, policy.settings.rendering, 1, env)) as observations:
        return next(observations)
