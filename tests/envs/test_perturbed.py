"""Camera faults, and test backgrounds in other people's environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import FrameStackObservation, TransformObservation
from PIL import Image
from scipy import ndimage

import seqa
from seqa.envs import gl
from seqa.envs.faults import Faults
from seqa.envs.numbering import start_episode
from tests.support import Spot, TwoViews, needs_shared

PICTURE = ndimage.zoom(np.random.default_rng(0).integers(256, size=(9, 12, 3)), (7, 7, 1), order=1)
PICTURE = PICTURE.astype(np.uint8)
MAGENTA = (255, 0, 255)


@pytest.fixture
def magenta(tmp_path):
    Image.new("RGB", (9, 9), MAGENTA).save(tmp_path / "wall.PNG")
    return tmp_path


def test_a_nudge_is_the_affine_map_that_it_drew():
    drawn = [Faults(["nudge"], [seed]) for seed in range(300)]
    for values, limit in (
        ([np.degrees(f.roll) for f in drawn], 8),
        ([f.shift for f in drawn], 0.06),
    ):
        assert 0.95 * limit < np.abs(values).max() <= limit
    assert 0.095 < max(abs(f.zoom - 1) for f in drawn) <= 0.1
    for f in drawn[:3]:
        cos, sin, sides = np.cos(f.roll), np.sin(f.roll), np.array(PICTURE.shape[:2])
        matrix, centre = np.array([[cos, -sin], [sin, cos]]) / f.zoom, (sides - 1) / 2
        offset = centre - matrix @ (centre + f.shift * sides)
        planes = [
            ndimage.affine_transform(plane, matrix, offset, order=1, mode="nearest")
            for plane in PICTURE.transpose(2, 0, 1).astype(float)
        ]
        assert np.abs(f(PICTURE) - np.stack(planes, 2)).max() < 0.51


def test_light_and_sensor_have_their_stated_sizes():
    grey = np.full((84, 84, 3), 100, np.uint8)
    for seed in range(20):
        f = Faults(["light"], [seed])
        lit, brightest = f(grey), 255 * (f.gains * 100 / 255) ** f.gamma
        assert np.allclose(lit.max((0, 1)), brightest, atol=0.6)
        assert np.allclose(lit.min((0, 1)), brightest * f.darkest, atol=0.6)
        assert np.abs(np.diff(lit.astype(int), axis=0)).max() <= 2
        assert np.array_equal(lit, f(grey))
        f = Faults(["sensor"], [seed])
        sigma = f.blur * 63 / 84
        soft = ndimage.gaussian_filter(PICTURE / 1, (sigma, sigma, 0), mode="nearest")
        assert np.allclose(f.blurred(PICTURE), soft, atol=0.01)
        f = Faults(["sensor"], [seed])
        assert f(grey).std() <= f.grain + 0.5
        assert f.grain < 3 or not np.array_equal(f(grey), f(grey))


def frames(env, seed=3, episode=2, steps=3):
    seen = [start_episode(env, seed, episode)[0]]
    action = np.zeros(env.action_space.shape, env.action_space.dtype)
    return seen + [env.step(action)[0] for _ in range(steps)]


def test_an_episode_is_the_plain_one_seen_through_its_own_faults():
    env = seqa.perturb(Spot(), "Sensor+nudge+light")
    assert env.mode.name == "nudge+light+sensor"
    check_env(env, skip_render_check=True)
    faults = Faults(["nudge", "light", "sensor"], [3, 2, 0])
    assert np.array_equal(frames(env), [faults(frame) for frame in frames(Spot())])
    assert not np.array_equal(frames(env)[0], frames(env, episode=1)[0])


def test_the_form_of_an_image_does_not_change_its_faults():
    wanted = np.array(frames(seqa.perturb(Spot(), "light+sensor")))
    signed = spaces.Box(-1, 1, (3, 20, 24))
    env = TransformObservation(
        Spot(), lambda x: np.float32(x.transpose(2, 0, 1) / 127.5 - 1), signed
    )
    seen = frames(seqa.perturb(env, "light+sensor"))
    assert all(map(signed.contains, seen))
    assert np.allclose((np.transpose(seen, (0, 2, 3, 1)) + 1) * 127.5, wanted, atol=0.01)
    stacks = frames(seqa.perturb(FrameStackObservation(Spot(), 3), "light+sensor"))
    assert np.array_equal(stacks[1], wanted[[0, 0, 1]]) and np.array_equal(stacks[3], wanted[1:])


def test_a_suite_task_has_the_same_faults_by_either_door():
    options = {"size": 32, "rendering": "fast"}
    with seqa.make("reacher_easy", "light+sensor", **options) as own:
        wrapped = seqa.perturb(seqa.make("reacher_easy", **options), "light+sensor")
        assert np.array_equal(frames(own), frames(wrapped))
        with pytest.raises(seqa.SeqaError, match=r"seqa.make\('reacher_easy', 'synthetic'\)"):
            seqa.perturb(own, "synthetic")


def test_only_a_nudge_touches_depth_and_nothing_touches_vectors():
    plain = frames(TwoViews())[0]
    for mode, moved in (("light+sensor", False), ("nudge", True)):
        env = seqa.perturb(TwoViews(), mode)
        seen = frames(env)[0]
        assert env.observation_space.contains(seen)
        assert (seen["pixels"]["front"] != plain["pixels"]["front"]).any()
        assert (seen["pixels"]["wrist_depth"] != plain["pixels"]["wrist_depth"]).any() == moved
        assert np.array_equal(seen["agent_pos"], plain["agent_pos"])


class Masked(gymnasium.Wrapper):
    def reset(self, **options):
        image, _ = super().reset(**options)
        return image, {"foreground": image[..., 0] > 100}


def test_a_mask_in_info_gives_any_environment_a_background(magenta):
    (plain,), (seen,) = (
        frames(env, steps=0)
        for env in (Spot(), seqa.perturb(Masked(Spot()), "custom", backgrounds=magenta))
    )
    body = plain[..., 0] > 100
    assert np.array_equal(seen[body], plain[body]) and (seen[~body] == MAGENTA).all()
    with pytest.raises(seqa.SeqaError, match=r"Give a mask in info\['foreground'\]"):
        seqa.perturb(Spot(), "synthetic").reset()


@pytest.mark.parametrize("flipped", [False, True])
def test_a_mujoco_scene_keeps_its_moving_bodies_and_loses_the_rest(magenta, flipped):
    def make():
        gl.choose()
        return gymnasium.make("InvertedPendulum-v5", render_mode="rgb_array", width=80, height=60)

    def shown(env):
        (observation,) = frames(env, steps=0)
        return observation[::-1] if flipped else env.render()

    def observed(env):
        space = spaces.Box(0, 255, (60, 80, 3), np.uint8)
        return TransformObservation(env, lambda _: env.render()[::-1], space) if flipped else env

    with seqa.perturb(observed(make()), "custom", backgrounds=magenta) as env:
        shown(env)
        seen = shown(env)
    with seqa.perturb(observed(make()), "train") as env:
        plain = shown(env)
    replaced, red, green = (seen == MAGENTA).all(2), *plain.astype(int).transpose(2, 0, 1)[:2]
    assert np.array_equal(seen[~replaced], plain[~replaced])
    assert (pole := green > red + 50).sum() > 10 and replaced[pole].mean() < 0.1
    assert replaced[plain.max(2) == 0].mean() > 0.995 and replaced[:, :5].all()


@needs_shared
def test_colours_in_front_of_a_video_change_the_body_alone():
    seen = {}
    for mode in ("video_hard", "video_hard+color_hard"):
        with seqa.make("walker_walk", mode, rendering="fast") as env:
            seen[env.mode.name] = env.reset(seed=0)[0][:3].astype(int)
    changed = np.abs(seen["video_hard"] - seen["color_hard+video_hard"]).max(0) > 8
    assert 0.02 < changed.mean() < 0.12 and not changed[:, :15].any()


@pytest.mark.parametrize(
    ("make", "cure"),
    [
        (lambda: seqa.perturb(Spot(), "lihgt"), "Did you mean 'light'"),
        (lambda: seqa.perturb(Spot(), "color_hard"), "choose from train, synthetic"),
        (lambda: seqa.perturb(gymnasium.make("Pendulum-v1"), "light"), "render_mode='rgb_array'"),
        (lambda: seqa.perturb(gymnasium.make_vec("Spot-v0", 2), "light"), "each single"),
        (lambda: seqa.make("walker_walk", "synthetic+video_hard"), "Keep one"),
        (lambda: seqa.make("walker_walk", "rotate_easy+distracting_easy"), "Keep one"),
        (lambda: seqa.make("walker_walk", "distracting_easy"), "--backgrounds FOLDER"),
        (lambda: seqa.make("hopper_hop", "distracting_easy"), "Use video_hard"),
    ],
)
def test_what_cannot_be_done_names_its_cure(make, cure):
    with pytest.raises(seqa.SeqaError, match=cure):
        make()
