"""No environment may spoil another's frames, or its random numbers."""

import os
import random
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch

import seqa
from seqa.envs import gl
from tests.support import ROOT, TINY, Spot

pytestmark = pytest.mark.usefixtures("small_bank")
XML = """<mujoco><worldbody><light pos="0 0 3"/><camera pos="0 0 2"/>
<body><joint type="slide" axis="1 0 0"/><geom size=".3" rgba="1 .5 0 1"/></body>
</worldbody></mujoco>"""


class BareMujoco(Spot):
    """Makes its OpenGL context current once, as many hand-written environments do."""

    def __init__(self):
        super().__init__()
        gl.choose()
        import mujoco

        self.context = mujoco.GLContext(24, 20)
        self.context.make_current()
        self.model = mujoco.MjModel.from_xml_string(XML)
        self.data, self.scene = mujoco.MjData(self.model), mujoco.MjvScene(self.model, 10)
        self.buffers = mujoco.MjrContext(self.model, 100)

    def observe(self):
        import mujoco

        image, area = super().observe(), mujoco.MjrRect(0, 0, 24, 20)
        self.data.qpos[0] = self.side / 3
        mujoco.mj_forward(self.model, self.data)
        camera = mujoco.MjvCamera()
        camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
        mujoco.mjv_updateScene(
            self.model, self.data, mujoco.MjvOption(), None, camera, 7, self.scene
        )
        mujoco.mjr_render(area, self.scene, self.buffers)
        mujoco.mjr_readPixels(image, None, area, self.buffers)
        return image


class GlobalDice(Spot):
    def observe(self):
        return super().observe() + np.uint8(np.random.randint(3) + random.randrange(3))


gymnasium.register("BareMujoco-v0", BareMujoco)
gymnasium.register("GlobalDice-v0", GlobalDice)
gymnasium.register(
    "SmallReacher-v0",
    "gymnasium.envs.mujoco.reacher_v5:ReacherEnv",
    max_episode_steps=6,
    kwargs={"width": 32, "height": 32},
)


@pytest.mark.parametrize("name", ["SmallReacher-v0", "BareMujoco-v0", "GlobalDice-v0"])
def test_evaluation_leaves_training_bit_identical(name):
    def frames(**evaluation):
        random.seed(0), np.random.seed(0)
        agent = seqa.Agent("drq", f"gym:{name}", **TINY | evaluation).learn(20, progress=False)
        return agent._trainer.state.replay.newest_frames(100)

    plain = frames(eval_episodes=0)
    assert plain.flatten(1).float().std(1).min() > 5
    assert torch.equal(frames(eval_every=4), plain)


MIXED = """
import gc, gymnasium, numpy, seqa
from tests.support import TINY

def reacher():
    options = {"width": 32, "height": 32, "max_episode_steps": 3}
    return gymnasium.make("Reacher-v5", render_mode="rgb_array", **options)

env, other = reacher(), seqa.make("cartpole_balance", rendering="fast", seed=0)
agent = seqa.Agent("drq", env, **TINY).learn(12, progress=False)
picture, cart = env.render(), other.reset(seed=0)[0]
agent.evaluate(reacher(), episodes=1)
gc.collect()
for _ in range(2):
    assert numpy.array_equal(env.render(), picture) and picture.std() > 5
    assert numpy.array_equal(other.reset(seed=0)[0], cart) and cart.std() > 5
"""


def python(script, **variables):
    variables = gl.user_environment() | variables
    return subprocess.run(
        [sys.executable, "-c", script], env=variables, cwd=ROOT, capture_output=True, text=True
    )


def test_gymnasium_and_dm_control_share_a_process_and_exit_quietly():
    done = python(MIXED)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("first", ["seqa.make('cartpole_balance').reset()", "seqa.Agent"])
def test_triton_loads_before_any_renderer(first, tmp_path):
    (tmp_path / "triton.py").write_text(
        "maps = open('/proc/self/maps').read(); print('libEGL' in maps or 'libOSMesa' in maps)\n"
        "raise ImportError"
    )
    paths = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    done = python(f"import seqa; {first}", PYTHONPATH=paths)
    assert done.stdout.split()[0] == "False", done.stderr


def test_the_first_agent_of_a_process_is_freed():
    done = python(
        "import gc, weakref, seqa; from tests.support import TINY\n"
        "agent = seqa.Agent('sac', 'cartpole_balance', **TINY | {'eval_episodes': 0}).learn(2)\n"
        "replay = weakref.ref(agent._trainer.state.replay); del agent; gc.collect()\n"
        "print(replay())"
    )
    assert done.stdout == "None\n", done.stderr


class Dark(Spot):
    def __init__(self, dark, length=30):
        super().__init__(length)
        self.dark, self.frames = dark, 0

    def observe(self):
        self.frames += 1
        return super().observe() * (not self.dark(self.frames))


@pytest.mark.parametrize("length", [30, 5000])
def test_frames_that_stay_blank_stop_training_and_evaluation(length):
    settings = TINY | {"random_steps": 2000}
    agent = seqa.Agent("sac", Dark(lambda frame: frame > 20, length), **settings)
    for work in (lambda: agent.learn(1500, progress=False), agent.evaluate):
        with pytest.raises(seqa.SeqaError, match="frames were blank"):
            work()


def test_a_camera_that_blinks_does_not():
    env = Dark(lambda frame: frame % 201 < 150, length=200)
    seqa.Agent("sac", env, **TINY | {"random_steps": 2000}).learn(1500, progress=False)
    assert env.frames > 1500


def test_unstable_physics_ends_the_episode_alone(caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where MuJoCo writes its log
    with seqa.make("cartpole_swingup", rendering="fast", seed=0) as env:
        start = env.reset()[0]
        env.scene.physics.data.qvel[:] = 1e11
        _, _, terminated, truncated, info = env.step(np.zeros(1))
        assert (terminated, truncated, info) == (False, True, {"unstable": True})
        assert "unstable" in caplog.text
        np.testing.assert_array_equal(env.reset(seed=0)[0], start)
        assert not env.step(np.zeros(1))[3]
