"""seqa-plus's perception, on other people's scenes and through moved and faulty cameras."""

import io

import gymnasium
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage

import seqa
from seqa import augment, disguises
from seqa.envs import backgrounds, cameras
from seqa.networks import aligner
from seqa.resolve import resolve
from seqa.training.loop import Trainer


def calibrated(task, steps=300):
    """A method that has seen its random steps, its environment, and those frames."""
    values = {"algo": "seqa-plus", "preset": "quick", "task": task, "random_steps": steps}
    trainer = Trainer(*resolve(values | {"burst": False, "paste": False, "eval_episodes": 0}))
    trainer.train(steps + 1, progress=False)
    state = trainer.state
    return state.policy.method, state.env, state.replay.newest_frames(steps)


def centre(weights):
    return np.array(ndimage.center_of_mass(np.asarray(weights)))


def test_a_part_follows_the_reachers_target_of_one_pixel():
    method, env, _ = calibrated("gym:Reacher-v5")
    env.close()
    goals, centres = [], []
    with gymnasium.make("Reacher-v5", render_mode="rgb_array", width=84, height=84) as env:
        for seed in range(30):
            goals.append(env.reset(seed=seed)[0][4:6])
            frame = torch.from_numpy(env.render().copy()).permute(2, 0, 1)[None]
            parts = method.true_maps(frame).parts[0, method.parts.found]
            centres.append([centre(part) for part in parts])
    # In the image, x runs to the right and y upward.
    goals, centres = np.array(goals), np.array(centres)
    fits = [
        min(np.corrcoef(goals[:, 0], it[:, 1])[0, 1], np.corrcoef(goals[:, 1], -it[:, 0])[0, 1])
        for it in centres.transpose(1, 0, 2)
    ]
    assert max(fits) > 0.8


def test_a_string_that_shows_only_when_taut_is_no_part():
    method, env, _ = calibrated("ball_in_cup_catch")
    env.close()
    assert not method.parts.found.any()


def test_the_backdrop_finds_the_pushers_grey_arm():
    method, env, frames = calibrated("gym:Pusher-v5")
    env.close()
    usual = frames.median(0).values.int()
    changed = (frames.int() - usual).abs().amax(1, keepdim=True) > 24
    arm = changed & (frames.amax(1, keepdim=True) - frames.amin(1, keepdim=True) < 8)
    assert method.key(frames)[arm].mean() < 0.1
    assert method.encoded_part(frames)[arm].mean() > 0.6
    assert method.encoded_part(frames).mean() < 0.03


def test_the_key_serves_the_training_scene_and_no_other():
    method, env, frames = calibrated("cartpole_swingup", 250)
    env.close()
    assert not method.backdrop.used and not method.parts.found.any()  # one hue, and a reflection

    def keyed(mode):
        with seqa.make("cartpole_swingup", mode, rendering="fast", seed=3) as env:
            stack = torch.from_numpy(env.reset()[0])[None]
        by_key = method.encode(stack.view(3, 3, 84, 84)).view(1, -1)
        return torch.allclose(method.seen_codes(stack), by_key, atol=1e-5)

    assert keyed("train")
    assert not any(map(keyed, ["synthetic", "light", "sensor"]))
    green_body = torch.where(method.key(frames[-1:]) > 0.5, frames[-1:].roll(1, 1), frames[-1:])
    assert not method.read_off(green_body / 255)[1]

    scenes = backgrounds.synthetic(np.random.default_rng(0), 84, 84)
    moving = torch.stack([torch.tensor(next(scenes)).permute(2, 0, 1) for _ in range(100)])
    with pytest.raises(seqa.SeqaError, match="would be blind"):
        method.calibrate(moving)


def test_a_view_undoes_a_real_turn_of_the_camera():
    with seqa.make("finger_spin", rendering="fast", seed=0) as env:
        upright = torch.from_numpy(env.reset()[0][None, -3:]) / 255
        env.rotation = cameras.turn(1, 7) @ cameras.turn(0, -5) @ cameras.turn(2, 120)
        turned = torch.from_numpy(env.draw()[None]) / 255
    # MuJoCo's camera has y up and looks down -z.
    flip = np.diag([1, -1, -1])
    view = torch.tensor(flip @ env.rotation.T @ flip).float()[None]
    shown = aligner.resample(torch.ones_like(turned), view) > 0.99
    assert (aligner.resample(turned, view) - upright)[shown].abs().mean() < 0.02
    assert (turned - upright).abs().mean() > 0.08

    # The gauges' numbers can express that view.
    shift = view[:, :2, 2] / view[:, 2:, 2] * aligner.FOCAL
    roll = (aligner.turning(shift, torch.tensor([[1.0, 0]])).mT @ view)[:, :2, 0]
    torch.testing.assert_close(aligner.turning(shift, roll), view, atol=1e-5, rtol=0)


def test_the_aligner_learns_to_right_a_rolled_frame_and_leaves_an_upright_one():
    torch.manual_seed(0)
    scene = F.interpolate(torch.rand(1, 3, 3, 3), 24, mode="bilinear")
    network = aligner.Aligner(24)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(350):
        strangers = F.interpolate(torch.rand(4, 3, 3, 3), 12, mode="bilinear")
        small = torch.cat([augment.halved(scene).expand(28, -1, -1, -1), strangers])
        optimiser.zero_grad()
        network.loss(small, 4).backward()
        optimiser.step()
    frames = torch.cat([scene, scene.rot90(1, (2, 3)), 1 - scene.roll(1, 1)])
    moved, views = network(frames)
    assert moved.flatten().tolist() == [False, True, False]
    error = (aligner.resample(frames[1:2], views[1:2], "border") - scene).abs().mean()
    assert error < 0.2 * (frames[1] - scene).abs().mean()


def test_compression_errs_as_jpeg_does(monkeypatch):
    frame = next(backgrounds.synthetic(np.random.default_rng(1), 84, 84))
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "JPEG", quality=60)
    real = np.asarray(Image.open(file)) / 255 - frame / 255
    monkeypatch.setattr(disguises, "uniform", lambda *_: torch.full((1, 1, 1, 1), 0.8))
    image = torch.tensor(frame).permute(2, 0, 1)[None] / 255
    ours = (disguises.compressed(image) - image)[0].permute(1, 2, 0).numpy()
    assert 0.7 < ours.std() / real.std() < 1.5
    assert np.corrcoef(ours.ravel(), real.ravel())[0, 1] > 0.4


def test_faults_touch_their_share_of_a_batch():
    torch.manual_seed(0)
    frames = torch.rand(8, 3, 20, 20)
    seen = disguises.faulty(frames, 0.5)
    assert (seen != frames).flatten(1).any(1).tolist() == [True] * 5 + [False] * 3
    assert 0 <= seen.min() <= seen.max() <= 1
    assert disguises.faulty(frames, 0) is frames
