"""The Distracting Control Suite, against its paper's ranges."""

import numpy as np
import pytest
from PIL import Image

import seqa
from seqa import media
from seqa.envs.distracting import WanderingCamera
from seqa.envs.modes import Mode


@pytest.fixture
def davis(tmp_path):
    """Frame n of a training clip is a grey of 40 n + 20. The validation clip is red."""
    for name in ["aardvark", *"bcdef"]:
        (clip := tmp_path / "DAVIS/JPEGImages/480p" / name).mkdir(parents=True)
        for n in range(4):
            colour = (255, 0, 0) if name == "aardvark" else (40 * n + 20,) * 3
            Image.new("RGB", (16, 9), colour).save(clip / f"{n:05d}.jpg")
    (listed := tmp_path / "DAVIS/ImageSets/2017").mkdir(parents=True)
    (listed / "train.txt").write_text("f\ne\nd\nc\nb\n")
    return tmp_path / "DAVIS"


@pytest.mark.parametrize("task", ["walker_walk", "cartpole_swingup", "reacher_easy"])
def test_the_camera_fills_its_ranges_and_keeps_its_aim(task):
    with seqa.make(task, size=8, rendering="fast") as env:
        env.reset(seed=0)
        (stock, axes), body = env.scene.stock_pose(), env.scene.physics.data.subtree_com[1]
        centre, rng = body * (task == "walker_walk"), np.random.default_rng(0)
        aim, radius = (
            stock - axes[:, 2] * np.linalg.norm(stock - body),
            np.linalg.norm(stock - centre),
        )
        still = WanderingCamera(env.scene, 0.0, 0.0, rng).pose()
        assert np.allclose(still[0], stock) and np.allclose(still[1], axes, atol=1e-3)
        poses = []
        for _ in range(20):
            camera = WanderingCamera(env.scene, 0.3, 0.3, rng)
            poses += [camera.move() or camera.pose() for _ in range(100)]
        places, frames = map(np.array, zip(*poses, strict=True))
        assert np.allclose(frames @ frames.transpose(0, 2, 1), np.eye(3))
        distances = np.linalg.norm(places - aim, axis=1, keepdims=True)
        assert np.allclose(places - distances * frames[:, :, 2], aim)
        radii = np.linalg.norm(places - centre, axis=1) / radius
        assert np.allclose([radii.min(), radii.max()], [0.85, 1.45])
        polar = np.degrees(np.arccos((places - centre)[:, 2] / radii / radius))
        stock_polar = np.degrees(np.arccos((stock - centre)[2] / radius))
        assert polar.max() == pytest.approx(min(90, stock_polar + 27))
        if task != "reacher_easy":
            assert polar.min() == pytest.approx(stock_polar - 27)
            azimuth = np.degrees(np.arctan2((places - centre)[:, 1], (places - centre)[:, 0]))
            azimuth -= np.degrees(np.arctan2(*(stock - centre)[1::-1]))
            roll = np.degrees(np.arctan2(frames[:, 2, 0], frames[:, 2, 1]))
            assert np.allclose(
                [azimuth.min(), azimuth.max(), roll.min(), roll.max()], [-27, 27] * 2
            )
            moves = np.linalg.norm(np.diff(places.reshape(20, 100, 3), axis=1), axis=2)
            assert moves.max() == pytest.approx(0.4 * 0.3 * radius / 4, rel=0.05)


def test_the_sky_plays_to_and_fro_beneath_the_action_repeat(davis):
    options = {"backgrounds": davis, "size": 16, "rendering": "fast", "frame_stack": 1}

    def skies(mode, repeat):
        with seqa.make("cartpole_balance", mode, action_repeat=repeat, **options) as env:
            seen = [env.reset(seed=1)[0], *(env.step(np.zeros(1))[0] for _ in range(6 // repeat))]
            model = env.scene.physics.named.model
            change = np.abs(model.mat_rgba[:][:, :3] - env.scene.stock_colours)
            assert 0.05 < change.max() <= 0.1001
            assert model.mat_rgba["grid", 3] == pytest.approx(0.3)
        return [round((frame[:, 0, 8].mean() - 20) / 40) for frame in seen]

    played = skies("distracting_easy", 1)
    assert set(played) == {0, 1, 2, 3} and set(np.abs(np.diff(played))) == {1}
    assert skies("distracting_easy", 2) == played[::2]
    assert len(set(skies("distracting_easy_static", 2))) == 1


def test_davis_is_told_from_other_footage(davis, tmp_path):
    for folder in (davis, davis.parent, davis / "JPEGImages/480p"):
        mode = Mode.resolve("distracting_easy", "walker_walk", folder=folder)
        assert [clip[-1] for clip in mode.clips] == list("bcde")
        assert mode.test_data(30).startswith("DAVIS")
    (davis / "ImageSets/2017/train.txt").unlink()
    media.write_video(davis / "A.MP4", [np.zeros((16, 16, 3), np.uint8)] * 3, 25)
    mode = Mode.resolve("distracting_medium", "walker_walk", folder=davis)
    assert len(mode.clips) == 7 and mode.test_data(30).startswith("not DAVIS")
    with seqa.make("walker_walk", "distracting_easy", backgrounds=davis, clips="0", size=16) as env:
        assert np.median(env.reset(seed=0)[0][:, 0]) < 10
