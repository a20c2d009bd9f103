import numpy as np
import pytest
import torch
from PIL import Image

from seqa import augment
from seqa.errors import SeqaError
from seqa.overlays import OverlayBank, PhotoFolder, generate


def test_shift_takes_every_offset_of_the_edge_padded_image():
    torch.manual_seed(0)
    image = np.random.default_rng(0).integers(256, size=(6, 7, 7), dtype=np.uint8)
    padded = np.pad(image, [(0, 0), (2, 2), (2, 2)], mode="edge")
    windows = {padded[:, y : y + 7, x : x + 7].tobytes() for y in range(5) for x in range(5)}
    shifted = augment.shift(torch.tensor(image).expand(400, -1, -1, -1), 2)
    assert {sample.numpy().tobytes() for sample in shifted} == windows


def test_moving_scenery_drifts_evenly_from_the_centre():
    torch.manual_seed(0)
    rows, columns = torch.meshgrid(torch.arange(120), torch.arange(120), indexing="ij")
    bank = torch.stack([rows, columns, rows])[None].byte()
    corners = (
        augment.moving_scenery(torch.zeros(200, 9, 84, 84), bank)[:, :, :2, 0, 0] * 255
    ).round()
    assert (corners[:, 0] == 18).all()
    velocity = corners[:, 1] - corners[:, 0]
    assert torch.equal(corners[:, 2] - corners[:, 1], velocity)
    assert velocity.unique().tolist() == list(range(-6, 7))


def test_generated_images_have_the_spectrum_of_photographs():
    rng = np.random.default_rng(0)
    grey = np.stack([np.asarray(generate(rng, 120).convert("L"), float) for _ in range(60)])
    power = (np.abs(np.fft.rfft(grey)) ** 2).mean((0, 1))
    slope = np.polyfit(np.log(np.arange(2, 30)), np.log(power[2:30]), 1)[0]
    assert -2.3 < slope < -0.9  # rows of natural images fall off about as 1/f to 1/f^2


def test_bank_is_refreshed_and_depends_only_on_seed_and_step(small_bank):
    def bank(seed, *steps):
        made = OverlayBank(None, 16, seed, torch.device("cpu"))
        for step in steps:
            made.advance(step)
        return made.images

    assert torch.equal(bank(0, 0, 256, 512, 800), bank(0, 800))
    assert not torch.equal(bank(0, 0), bank(0, 256))
    assert not torch.equal(bank(0, 0), bank(1, 0))


def test_photographs_as_users_save_them(tmp_path):
    (tmp_path / "a" / "abbey").mkdir(parents=True)
    Image.new("L", (50, 30), 10).save(tmp_path / "a" / "abbey" / "GREY.JPG")
    Image.new("RGBA", (9, 300), (60, 60, 60, 255)).save(tmp_path / "alpha.png")
    Image.fromarray(np.full((20, 20), 110 * 257, np.uint16)).save(tmp_path / "deep.png")
    Image.new("RGB", (40, 40), (160,) * 3).convert("CMYK").save(tmp_path / "print.jpeg")
    for stray in ("notes.txt", "._GREY.JPG", "broken.jpg"):
        (tmp_path / stray).write_text("not a picture")
    folder, rng = PhotoFolder(tmp_path), np.random.default_rng(0)
    crops = [np.asarray(folder(rng, 24)) for _ in range(60)]
    assert {crop.shape for crop in crops} == {(24, 24, 3)}
    assert {round(crop.mean(), -1) for crop in crops} == {10, 60, 110, 160}


def test_a_folder_of_broken_photographs_is_refused(tmp_path):
    (tmp_path / "broken.jpg").write_text("not a picture")
    with pytest.raises(SeqaError, match=r"broken\.jpg"):
        OverlayBank(str(tmp_path), 16, 0, torch.device("cpu")).advance(0)
