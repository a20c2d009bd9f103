import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import seqa
from benchmarks import rigs
from seqa import disguises
from seqa.networks.foreground import ColourKey
from seqa.networks.heads import squashed_sample
from seqa.networks.silhouettes import Moments
from seqa.policy import unpack
from seqa.resolve import resolve
from tests.support import TINY, Spot

BODY = torch.tensor([230, 150, 80], dtype=torch.uint8).view(3, 1, 1)


def scene(count=32, size=32):
    """A dim ground that flickers, a bright fixture, and a body with one part that never moves."""
    generator = torch.Generator().manual_seed(0)
    ground = torch.tensor([25, 50, 100]).view(1, 3, 1, 1)
    frames = (ground + torch.randint(10, (count, 3, size, size), generator=generator)).byte()
    frames[..., -2:, :] = torch.tensor([40, 250, 40]).view(3, 1, 1)
    body = torch.zeros(count, 1, size, size, dtype=torch.bool)
    body[..., 15:18, 15:18] = True
    for sample, (y, x) in enumerate(torch.randint(24, (count, 2), generator=generator)):
        body[sample, 0, y : y + 6, x : x + 6] = True
    return torch.where(body, BODY, frames), body


def test_the_key_finds_a_body_that_never_leaves_the_centre_and_no_fixture():
    frames, body = scene()
    key = ColourKey()
    key.fit(frames)
    assert key(frames)[body].min() > 0.9
    assert key(frames)[~body].max() < 0.05


def test_likeness_follows_a_colours_share_of_the_foreground():
    frames, body = scene()
    rare = torch.tensor([230, 100, 80], dtype=torch.uint8).view(3, 1, 1)
    spots = body & (torch.arange(32) % 8 == 0)
    frames = torch.where(spots, rare, frames)
    key = ColourKey()
    key.fit(frames)
    likeness = key.likeness(frames / 255)
    for where in (spots, body & ~spots):
        expected = np.log1p(1000 * where.sum().item() / body.sum().item()) / 4
        np.testing.assert_allclose(likeness[where], expected, rtol=0.01)
    assert likeness[~body].max() == 0
    assert key.likeness((BODY - 12)[None] / 255).item() == 0
    assert key.likeness(torch.ones(1, 3, 1, 1)).item() == 0  # white is within the table


def test_camouflage_has_patches_of_the_bodys_hue():
    torch.manual_seed(0)
    grey = torch.randint(256, (8, 1, 40, 40), dtype=torch.uint8).repeat(1, 3, 1, 1)
    scenes = disguises.camouflage(torch.zeros(256, 3, 32, 32), grey, BODY[None] / 255)
    red, green, blue = scenes.unbind(1)
    assert 0 <= scenes.min() <= scenes.max() <= 1
    assert 0.1 < ((red > 1.1 * green) & (green > 1.2 * blue)).float().mean() < 0.6
    assert (blue > red + 1e-6).float().mean() < 0.01


def test_the_key_agrees_with_the_simulators_segmentation():
    with seqa.make("finger_spin", rendering="fast", frame_stack=1, seed=0) as env:
        env.action_space.seed(0)
        frames = []
        for step in range(400):
            if step % 200 == 0:
                env.reset()
            frames.append(env.step(env.action_space.sample())[0])
        camera = env.scene.camera
        bodies = camera.render(segmentation=True)[..., 0]
        names = env.scene.physics.named.model.geom_type.axes.row.names
    truth = np.isin(bodies, [names.index(n) for n in ("proximal", "distal", "cap1", "cap2")])
    key, frames = ColourKey(), torch.from_numpy(np.stack(frames))
    key.fit(frames)
    found = key(frames[-1:])[0, 0].numpy() > 0.5
    assert (found & truth).sum() / (found | truth).sum() > 0.6


def test_moments_equal_their_definition_in_float64():
    mask = scene(1, 84)[1].float()
    blurred = ndimage.gaussian_filter(mask[0, 0].double().numpy(), 0.048 * 83 / 2, mode="constant")
    axis, expected = np.linspace(-1, 1, 84), []
    for mass in (blurred, blurred**4):
        mass = mass / mass.sum()
        y, x = mass.sum(1) @ axis, mass.sum(0) @ axis
        expected += [3 * y, 3 * x]
        for i, j in np.ndindex(3, 3):
            down = np.cos(np.pi * i * ((axis - y) / 1.2 + 1) / 2)
            across = np.cos(np.pi * j * ((axis - x) / 1.2 + 1) / 2)
            expected.append(2 * (down @ mass @ across) / np.sqrt(1 + np.hypot(i, j)))
    np.testing.assert_allclose(Moments(84, 3, thick=True)(mask)[0], expected, atol=3e-3)


def test_moving_a_silhouette_changes_only_its_centre_and_haze_changes_nothing():
    moments, mask = Moments(84, 6, thick=False), torch.zeros(1, 1, 84, 84)
    mask[..., 30:50, 30:34] = mask[..., 46:50, 30:45] = 1
    change = (moments(mask.roll(10, 3).clamp(min=0.1)) - moments(mask))[0]
    assert change[1] == pytest.approx(3 * 10 * 2 / 83, abs=1e-3)
    assert change[[0, *range(2, 38)]].abs().max() < 1e-3


@pytest.mark.parametrize("brightest", [0, 255])
def test_a_scene_in_which_nothing_or_everything_moves_is_refused(brightest):
    method = rigs.tuned_updater(TINY | {"algo": "seqa-plus"}, 20)[0].method
    with pytest.raises(seqa.SeqaError, match="would be blind"):
        method.calibrate(torch.randint(brightest + 1, (100, 3, 16, 16), dtype=torch.uint8))


def test_the_critic_loss_is_the_td_error_plus_the_forecasts():
    quiet = {"moment_noise": 0, "prediction": 7, "precision": "float32"}
    updater, replay = rigs.tuned_updater(TINY | {"algo": "seqa-plus"} | quiet, 20)
    updater.update(replay)
    method, batch = updater.method, replay.sample(8)
    torch.manual_seed(0)
    loss = method.critic_loss(batch)[0]

    def inputs(codes):
        old, middle, new = codes.chunk(3, 1)
        motion = method.motion_gain * torch.cat([middle - old, new - middle], 1)
        return torch.cat([new, motion], 1), new

    (now, pose), (after, next_pose) = inputs(batch.obs), inputs(batch.next_obs)
    torch.manual_seed(0)
    method.jitter(batch.obs)  # draws what the loss drew before its action
    action, log_prob = squashed_sample(
        *method.actor(method.actor_projection(method.critic.trunk(after), batch.state))
    )
    future = method.target(after, batch.state, action)[0] - method.log_alpha.exp() * log_prob
    value, forecast = method.critic.heads.predict(
        method.critic.features(now, batch.state), batch.action
    )
    td = (value.double() - batch.reward - batch.discount * future).square().mean()
    surprise = (forecast.double() - method.motion_gain * (next_pose - pose)).square().mean()
    assert loss.item() == pytest.approx((td + 7 * surprise * 120 / 76).item(), rel=1e-5)


def test_sampled_codes_belong_to_the_sampled_frames_after_the_ring_wraps():
    settings = TINY | {"replay_capacity": 100, "masker_every": 1000, "random_steps": 1100}
    agent = seqa.Agent("seqa-plus", Spot(), **settings | {"paste": False})
    state = agent.learn(1000, progress=False)._trainer.state
    replay, method = state.replay, state.updater.method
    assert replay.frames_written > len(replay.frames)
    state.updater.update(replay)
    torch.manual_seed(0)
    codes = replay.sample(16)
    torch.manual_seed(0)
    pixels = replay.sample(16, pixels=True)
    for name in ("obs", "next_obs"):
        wanted = method.encode(getattr(pixels, name).reshape(-1, 3, 16, 16)).view(16, -1)
        torch.testing.assert_close(getattr(codes, name), wanted, atol=1e-3, rtol=0)


@pytest.mark.parametrize("stop", [6, 23])  # before the key is fitted, and after
def test_a_resumed_run_equals_a_straight_one(stop, tmp_path, small_bank):
    def train(out, steps):
        env, out = Spot(numbered=True), tmp_path / out
        seqa.Agent("seqa-plus", env, out=out, **TINY, keep_replay=True).learn(steps, progress=False)
        return unpack(out / "policy.safetensors")[0]

    train("resumed", stop)
    torch.testing.assert_close(train("resumed", 35), train("straight", 35), rtol=0, atol=0)


def test_the_policy_survives_a_background_that_it_never_saw():
    class Elsewhere(Spot):
        def observe(self):
            image = super().observe()
            image[image[..., 0] < 100] = (90, 170, 210)
            return image

    settings = TINY | {"batch_size": 32, "random_steps": 200, "discount": 0.0, "masker_every": 1}
    settings["decoder_channels"] = 8
    agent = seqa.Agent("seqa-plus", Spot(), **settings).learn(500, progress=False)
    assert agent.evaluate(Elsewhere(), episodes=20)["mean"] > 4


def test_image_jitter_is_refused():
    with pytest.raises(seqa.SeqaError, match="Leave --jitter out"):
        seqa.Agent("seqa-plus", Spot(), **TINY, jitter="crop")


def test_a_small_image_is_not_refused_for_convolutions_that_it_lacks():
    assert resolve({"algo": "seqa-plus", "image_size": 40})[1].image_size == 40


def test_a_picture_shows_the_body_and_not_the_scene(tmp_path, small_bank):
    with seqa.make("walker_stand", rendering="fast") as env:
        sizes = {"preset": "quick", "random_steps": 40, "burst": False, "eval_episodes": 0}
        seqa.Agent("seqa-plus", env, out=tmp_path, **sizes).learn(42)
    frames, masks, _ = np.split(np.array(Image.open(tmp_path / "sight.png")).astype(int), 3, 1)
    orange, kept = frames[..., 0] > frames[..., 2] + 40, masks[..., 0] > 127
    assert frames.shape[0] == 4 * frames.shape[1]
    assert kept[orange].mean() > 0.9 and kept[~orange].mean() < 0.03


def test_the_saved_policy_is_an_average_of_the_trained_ones(tmp_path):
    agent = seqa.Agent("drq", Spot(), **TINY, policy_horizon=16)
    updater, history = agent._trainer.state.updater, []
    update = updater.update

    def watched(replay):
        update(replay)
        history.append(updater.method.actor.layers.out.weight.detach().double().clone())

    updater.update = watched
    agent.learn(200, progress=False).save(tmp_path / "policy.safetensors")
    expected = history[79]
    for count in range(88, len(history) + 1, 8):
        expected = expected.lerp(history[count - 1], 8 / min(16, count / 10))
    saved = seqa.load(tmp_path).method.actor.layers.out.weight.double()
    torch.testing.assert_close(saved, expected, atol=1e-6, rtol=0)
    assert (saved - history[-1]).abs().max() > 1e-4
