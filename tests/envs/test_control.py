import colorsys
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from scipy.spatial.transform import Rotation

import seqa
from seqa.envs import backgrounds, cameras, data, gl, tasks
from tests.support import SHARED, needs_shared

REFERENCE_TASKS = [
    "walker_walk",
    "cartpole_swingup",
    "finger_spin",
    "ball_in_cup_catch",
    "hopper_stand",
    "pendulum_swingup",
    "reacher_easy",
]


@needs_shared
@pytest.mark.parametrize("mode", ["train", "color_easy", "color_hard", "video_easy", "video_hard"])
@pytest.mark.parametrize("task", REFERENCE_TASKS)
def test_frames_match_the_reference(task, mode):
    reference, domain = np.load(SHARED / "reference" / "frames.npz"), tasks.TASKS[task][0]
    with seqa.make(task, mode, seed=0) as env:
        env.colours = env.colours[:1] * 100
        as_loaded = env.scene.physics.model.geom_pos.copy()
        env.reset()
        for _ in range(9 if env.background else 0):
            next(env.background)
        env.scene.physics.model.geom_pos[:] = as_loaded  # a reset moves reacher's target
        env.scene.physics.data.qpos[:] = reference[f"{domain}/qpos"]
        env.scene.physics.forward()
        frame = env.draw().transpose(1, 2, 0)
    assert np.abs(frame.astype(int) - reference[f"{domain}/{mode}"]).mean() < 1


def test_task_table_is_dm_controls_own():
    gl.require()
    from dm_control import suite

    # LQR has no time limit and no useful picture.
    assert set(tasks.TASKS.values()) == {task for task in suite.ALL_TASKS if task[0] != "lqr"}


@pytest.mark.parametrize(
    ("task", "steps"), [("cartpole_swingup", 125), ("walker_stand", 250), ("finger_spin", 500)]
)
def test_episode_equals_dm_controls_with_repeat_and_truncates(task, steps):
    with seqa.make(task, size=8, rendering="fast") as env:
        from dm_control import suite

        plain = suite.load(
            *tasks.TASKS[task], task_kwargs={"random": np.random.RandomState([3, 1])}
        )
        plain.reset()
        obs, _ = env.reset(seed=3)
        assert np.array_equal(obs[:3], obs[6:])
        rng = np.random.default_rng(0)
        for step in range(1, steps + 1):
            action = rng.integers(-4, 5, env.action_space.shape) / 4
            previous, (obs, reward, terminated, truncated, _) = obs, env.step(action)
            assert reward == pytest.approx(
                sum(plain.step(action).reward for _ in range(1000 // steps))
            )
            assert np.array_equal(obs[:6], previous[3:])
            assert (terminated, truncated) == (False, step == steps)


@pytest.mark.parametrize(
    "mode",
    [
        "train",
        "synthetic",
        "rotate_shift_hard",
        *(pytest.param(m, marks=needs_shared) for m in ("color_hard", "video_hard")),
    ],
)
def test_passes_gymnasiums_checker_and_numbers_its_episodes(mode):
    with gymnasium.make("seqa/ball_in_cup_catch-v0", mode=mode, rendering="fast") as env:
        assert env.observation_space == gymnasium.spaces.Box(0, 255, (9, 84, 84), np.uint8)
        check_env(env.unwrapped)
        in_turn = [env.reset(seed=5)[0], env.reset()[0], env.reset()[0]]
        assert not np.array_equal(in_turn[0], in_turn[1])
        for episode in (3, 1, 2):
            assert np.array_equal(env.reset(options={"episode": episode})[0], in_turn[episode - 1])


@needs_shared
def test_colours_follow_one_random_state_and_videos_their_number():
    table, draws = data.colour_table("color_hard"), np.random.RandomState(42)
    with seqa.make("cartpole_balance", "color_hard", seed=42, size=8) as env:
        for _ in range(3):
            env.reset()
            body = env.scene.physics.named.model.mat_rgba["self"][:3]
            np.testing.assert_allclose(body, table[draws.randint(100)]["self_rgb"], rtol=1e-6)
    with seqa.make("cartpole_balance", "video_hard", size=8) as env:
        for episode, clip in ((1, 1), (30, 30), (100, 0), (101, 1)):
            file = data.folder() / data.video_name("video_hard", clip)
            first = next(backgrounds.play(file, 8, 8))
            np.testing.assert_array_equal(next(env.mode.scenery(0, episode, 8, 8)), first)


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_vector_environments(kind):
    options = {"vector_kwargs": {"context": "spawn"}} if kind == "async" else {}
    envs = gymnasium.make_vec(
        "seqa/cartpole_balance-v0", 2, kind, mode="synthetic", action_repeat=500, **options
    )
    obs, _ = envs.reset(seed=0)
    assert obs.shape == (2, 9, 84, 84) and not np.array_equal(*obs)
    assert [envs.step(envs.action_space.sample())[3].all() for _ in range(3)] == [
        False,
        True,
        False,
    ]
    envs.close()


def test_forked_workers_render_unless_their_parent_has():
    script = """
import gymnasium, seqa
def forked():
    return gymnasium.make_vec("seqa/cartpole_balance-v0", 2, "async", {"context": "fork"}, size=8)
envs = forked()
print(envs.reset()[0].shape)
envs.close()
seqa.make("cartpole_balance", size=8).reset()
forked().reset()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert done.stdout == "(2, 9, 8, 8)\n"
    assert "does not survive a fork" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("task", tasks.TASKS)
def test_every_task_steps_behind_a_changed_background(task):
    with seqa.make(task, "synthetic", size=32, rendering="fast", seed=0) as env:
        env.reset()
        assert env.scene.controls.shape == env.action_space.shape
        assert env.step(env.action_space.sample())[0].std() > 5
        env.scene.paint_body((1, 0, 0))


@pytest.mark.parametrize("action", [[0.5], [0.0, np.nan]])
def test_a_wrong_action_is_not_broadcast_or_simulated(action):
    with seqa.make("finger_spin", size=8) as env:
        env.reset()
        with pytest.raises(seqa.SeqaError, match="takes an action"):
            env.step(np.array(action))


def test_stable_baselines_trains_on_it():
    from stable_baselines3 import SAC

    with gymnasium.make("seqa/cartpole_balance-v0", rendering="fast", size=40) as env:
        model = SAC("CnnPolicy", env, buffer_size=50, learning_starts=5, batch_size=4, device="cpu")
        before = model.actor.mu.weight.clone()
        model.learn(12)
    assert not torch.equal(before, model.actor.mu.weight)


def test_keying_agrees_with_colorsys():
    pixels = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)
    hue, saturation, value = np.array(
        [colorsys.rgb_to_hsv(*p) for p in pixels.reshape(-1, 3).tolist()]
    ).T
    margin = np.minimum.reduce(
        [360 * hue - 100, 185 - 360 * hue, 255 * saturation - 80, value - 70]
    )
    keyed = (backgrounds.key(pixels, ~pixels) != pixels).any(2).ravel()
    np.testing.assert_array_equal(keyed, margin > -1e-9)


@pytest.mark.parametrize("shape", [(352, 352), (50, 211)])
def test_resizing_agrees_with_torch(shape):
    frame = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    exact = torch.nn.functional.interpolate(
        torch.tensor(frame).permute(2, 0, 1)[None].double(), (84, 84), mode="bilinear"
    )
    error = exact[0].permute(1, 2, 0).numpy() - backgrounds.resize(frame, 84, 84)
    assert error.min() > -1e-3 and error.max() < 1 + 1e-3


def test_camera_rotations():
    order = list(range(100))
    np.random.RandomState(7).shuffle(order)
    angles = Rotation.from_matrix(cameras.rotations("rotate_shift_easy", "finger", 7)).as_euler(
        "YXZ", degrees=True
    )
    angles = angles[np.argsort(order)]
    np.testing.assert_allclose(angles[:, 2], np.arange(-90, 90, 1.8), atol=1e-9)
    corners = [(-6, -6), (-5.52, -6), (6, -6), (6, 12), (-6, 12), (-6, -5.28)]
    np.testing.assert_allclose(1.5 * angles[[0, 1, 25, 50, 75, 99], :2], corners, atol=1e-9)


def test_a_quarter_turn_of_the_camera_turns_the_picture():
    with seqa.make("finger_spin", seed=0) as env:
        env.reset()
        place, axes = env.scene.stock_pose()
        upright = env.scene.render((place, axes))
        turned = env.scene.render((place, axes @ cameras.turn(2, 90)))
        assert np.abs(np.rot90(upright, -1).astype(int) - turned).mean() < 2
        assert np.array_equal(env.scene.render(env.scene.stock_pose()), upright)


@pytest.mark.parametrize("backend", [None, "osmesa"])
def test_headless_rendering_imports_no_torch_and_exits_quietly(backend):
    import ctypes.util

    if backend and not ctypes.util.find_library("OSMesa"):
        pytest.skip("needs OSMesa")
    variables = {
        k: v
        for k, v in gl.user_environment().items()
        if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY")
    }
    script = (
        "import os, sys, seqa; env = seqa.make('cartpole_balance', 'synthetic');"
        "print(env.reset()[0].any(), 'torch' in sys.modules, os.environ['MUJOCO_GL'])"
    )
    variables |= {"MUJOCO_GL": backend} if backend else {}
    done = subprocess.run(
        [sys.executable, "-c", script], env=variables, capture_output=True, text=True
    )
    assert done.stderr == ""
    assert done.stdout.split()[:2] == ["True", "False"]
    assert done.stdout.split()[2] in ([backend] if backend else ["egl", "osmesa"])
