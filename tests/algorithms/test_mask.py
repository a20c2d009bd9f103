import pytest
import torch

from benchmarks.screen import mask_figures
from seqa.accelerate import Accelerator
from seqa.overlays import OverlayBank
from seqa.replay import Batch
from seqa.resolve import resolve
from seqa.updates import Updater
from tests.support import TINY

SIDE = 24


def bars(count):
    """Upright bars, and where each stands, from -1 to 1."""
    left = torch.randint(2, SIDE - 4, (count, 1, 1))
    lines = torch.arange(SIDE)
    body = (lines >= left) & (lines < left + 2) & ((lines - SIDE // 2).abs() < 8)[:, None]
    return body, left.flatten() / (SIDE / 2) - 1


def painted(body, colour, scenery):
    frame = torch.where(body[:, None], torch.tensor(colour)[:, None, None], scenery)
    return frame.repeat(1, 3, 1, 1).byte()


def scenes(seed):
    bank = OverlayBank(None, SIDE, seed, torch.device("cpu"))
    bank.advance(0)
    return bank.images


class Lesson:
    """The reward is the bar's place, in a grey scene."""

    def __init__(self, colour):
        self.colour = colour

    def sample(self, size):
        body, place = bars(size)
        obs, none = painted(body, self.colour, 100), torch.empty(size, 0)
        return Batch(obs, none, torch.zeros(size, 1), 5 * place, 0 * place, obs, none)


@pytest.mark.parametrize("colour", [(30, 220, 30), (200, 10, 200)], ids=["green", "purple"])
def test_the_critics_loss_alone_teaches_seqas_mask_the_body(colour, small_bank):
    kind, settings = resolve(TINY | {"algo": "seqa", "image_size": SIDE, "batch_size": 16})
    torch.manual_seed(0)
    updater = Updater(kind(settings, 1), Accelerator(settings))
    updater.method.bank = scenes(seed=0)
    updater.updates = settings.random_steps
    body, _ = bars(64)
    images = painted(body, colour, scenes(seed=1)[:64, :, :SIDE, :SIDE]) / 255

    @torch.no_grad()
    def match():
        masks = updater.method.explain(images, torch.empty(64, 0), torch.zeros(64, 1))
        return mask_figures(masks, body)["match"]

    assert match() < 0.75  # it marks every edge
    for _ in range(150):
        updater.update(Lesson(colour))
    assert match() > 0.9
