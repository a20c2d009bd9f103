"""Pictures of a policy at work: observation | mask or saliency | masked observation."""

import contextlib
import io
import itertools
from collections.abc import Generator
from pathlib import Path

import torch
from PIL import Image

from seqa import media
from seqa.config import Rendering
from seqa.envs.adapter import Recipe
from seqa.envs.modes import Mode
from seqa.envs.workers import WorkerPool
from seqa.policy import Policy
from seqa.replay import Observation
from seqa.training.evaluation import SEED_OFFSET, play, undisturbed

PANEL_PIXELS = 240


@torch.no_grad()
def panels(policy: Policy, observation: Observation, side: int) -> media.Pixels:
    method = policy.method
    pixels, state = (tensor.to(policy.device) for tensor in observation)
    images = method.acting_view(pixels)
    mask = method.explain(images, state, method.mean_action(pixels, state))[0]
    frame = images[0, -3:]
    strip = torch.cat([frame, mask.expand(3, -1, -1), frame * mask], 2)
    zoom = max(1, side // frame.shape[-1])
    strip = strip.repeat_interleave(zoom, 1).repeat_interleave(zoom, 2)
    return (255 * strip).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()


def watch(
    policy: Policy, mode: Mode, rendering: Rendering, episode: int
) -> Generator[Observation, None, None]:
    pool = WorkerPool([Recipe.of(policy.settings, mode, rendering)])
    with undisturbed(policy), contextlib.closing(pool):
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


def still(policy: Policy, mode: Mode) -> bytes:
    """A PNG of an early moment of the first episode, for the report."""
    with contextlib.closing(watch(policy, mode, policy.settings.rendering, 1)) as observations:
        *_, last = itertools.islice(observations, 30)
    content = io.BytesIO()
    Image.fromarray(panels(policy, last, 1)).save(content, "PNG")
    return content.getvalue()
