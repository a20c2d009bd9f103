"""Training on several environments at once: `--envs`, and Gymnasium's vector environments."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

import seqa
from seqa.envs.adapter import Recipe
from seqa.envs.modes import Mode
from seqa.interface import resize
from seqa.policy import unpack
from seqa.replay import Observation, Replay
from seqa.resolve import resolve
from seqa.training.run import RunFolder
from tests.support import TINY, Spot, flags, timeless


class Counter(gymnasium.Env):
    """Its frame shows the episode's length and the time. An even length ends in a termination."""

    observation_space = spaces.Box(0, 255, (16, 16, 3), np.uint8)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def frame(self):
        image = np.full((16, 16, 3), (self.length, self.time, 0), np.uint8)
        image[-1] = 200
        return image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.time = int(self.np_random.integers(1, 7)), 0
        return self.frame(), {}

    def step(self, action):
        assert self.time < self.length
        self.time += 1
        ended, even = self.time == self.length, self.length % 2 == 0
        return self.frame(), 10 * self.time + action[0], ended and even, ended and not even, {}


class Foreign(VectorEnv):
    """Like a simulator's own vector: no row can be seeded alone."""

    def __init__(self, makers, autoreset_mode):
        self.inner = inner = SyncVectorEnv(makers, autoreset_mode=autoreset_mode)
        self.metadata, self.num_envs = {"autoreset_mode": autoreset_mode}, inner.num_envs
        for name in ("observation_space", "action_space"):
            setattr(self, name, getattr(inner, name))
            setattr(self, f"single_{name}", getattr(inner, f"single_{name}"))
        self.step = inner.step

    def reset(self, *, seed=None, options=None):
        assert not options or self.metadata["autoreset_mode"] == AutoresetMode.DISABLED
        return self.inner.reset(seed=seed, options=options)


def weights(agent):
    return agent.policy.method.state_dict()


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv, Foreign])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_no_transition_crosses_an_episodes_end(kind, mode):
    env, rows = kind([Counter] * 3, autoreset_mode=mode), []
    agent = seqa.Agent("sac", env, **TINY | {"n_step": 1, "discount": 0.5, "random_steps": 60})
    state = agent.learn(70, rows.append, progress=False)._trainer.state
    assert (state.position.step, state.updater.updates) == (72, 69)
    waits = kind is Foreign and mode == AutoresetMode.NEXT_STEP
    assert 45 < len(state.replay) < 72 if waits else len(state.replay) == 72
    batch = state.replay.sample(2000)
    (length, before), (same, after) = (
        x[:, -3:-1, 0, 0].T.int() for x in (batch.obs, batch.next_obs)
    )
    assert torch.equal(length, same) and torch.equal(before + 1, after)
    assert torch.equal(batch.obs[:, -5, 0, 0].int(), (before - 1).clamp(min=0))
    torch.testing.assert_close(batch.reward, 10 * after + batch.action[:, 0])
    assert torch.equal(batch.discount == 0, (after == length) & (length % 2 == 0))
    assert len({row["episode"] for row in rows}) == len(rows) > 10

    whole = np.array([5 * n * (n + 1) for n in range(1, 7)])
    returns = agent.evaluate(episodes=8)["returns"]
    assert all(np.abs(whole - total).min() < 5 for total in returns)
    if kind is not Foreign:
        assert returns == pytest.approx(agent.evaluate(Counter(), episodes=8)["returns"])
    env.close()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_resumes_bit_identically(mode, tmp_path, caplog):
    def agent(**settings):
        return seqa.Agent(
            "drq", SyncVectorEnv([Counter] * 3, autoreset_mode=mode), **TINY | settings
        )

    first = agent(out=tmp_path).learn(15, progress=False)
    first.evaluate(episodes=2)
    first.learn(6, progress=False)
    resumed = agent(out=tmp_path).learn(42, progress=False)
    whole = agent().learn(42, progress=False)
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
    assert not caplog.messages


def test_copies_in_processes_resume_bit_identically(tmp_path, cli):
    def rows(name, *stages):
        for steps in stages:
            settings = {"task": "cartpole_swingup", "action_repeat": 200, "eval_episodes": 0}
            run = {"envs": 2, "keep_replay": True, "steps": steps, "out": tmp_path / name}
            cli("train", *flags(algo="drq", **settings, **run))
        return timeless(RunFolder(tmp_path / name).metrics())

    whole = rows("whole", 19)
    assert rows("parts", 14, 20) == whole
    assert [(row["step"], row["episode"]) for row in whole] == [(10, 1), (10, 2), (20, 3), (20, 4)]
    assert len({row["return"] for row in whole}) == 4


def test_a_vector_that_observes_no_image_is_rendered():
    env = gymnasium.make_vec("CartPole-v1", 2, render_mode="rgb_array")
    agent = seqa.Agent("drq", env, **TINY).learn(60, progress=False)
    assert agent.settings.learner == "dqn" and agent.evaluate(episodes=2)["mean"] >= 8
    assert env.action_space.contains(agent.predict(np.stack(env.render())))


def test_a_mujoco_task_renders_the_same_scene_at_the_size_that_is_needed():
    def first_frame(**values):
        _, settings = resolve({"task": "gym:Reacher-v5"} | values)
        with Recipe.of(settings, Mode("train")).make() as env:
            return torch.from_numpy(env.reset(seed=0)[0].copy()).permute(2, 0, 1)

    small, own = first_frame(), first_frame(small_renders=False)
    assert (small.shape, own.shape) == ((3, 84, 84), (3, 480, 480))
    assert (small - resize(own, 84)).abs().mean() < 2 < small.float().std() / 10


@pytest.mark.parametrize(
    ("make", "settings", "cause"),
    [
        (Spot, {"envs": 2}, "cannot copy"),
        (lambda: SyncVectorEnv([Spot] * 2), {"envs": 3}, "envs=2"),
        (lambda: SyncVectorEnv([Spot] * 2), {"action_repeat": 2}, "wrapper of each copy"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {}, "render_mode"),
    ],
)
def test_what_cannot_work_is_refused(make, settings, cause):
    with pytest.raises(seqa.SeqaError, match=cause):
        seqa.Agent("drq", make(), **TINY | settings)


def test_streams_never_read_an_overwritten_frame():
    """Short episodes write more frames than transitions, so frames run out first."""
    sizes = {"frame_size": 1, "frame_stack": 3, "state_size": 1, "action_size": 1, "n_step": 3}
    replay = Replay(20_000, **sizes, discount=0.9, device=torch.device("cpu"), streams=5)
    replay.frames, replay.owners = replay.frames[:400], replay.owners[:400]
    rng, stacks = np.random.default_rng(0), {}

    def seen(row):
        return Observation(torch.cat(stacks[row]).view(9, 1, 1), torch.tensor([row]))

    def frame(row):
        return torch.tensor([row, *rng.integers(256, size=2)], dtype=torch.uint8)

    for step in range(1500):
        row = step % 5
        if row not in stacks:
            stacks[row] = [frame(row)] * 3
            replay.start(seen(row), row)
        total, ended = seen(row).pixels.sum()[None], rng.random() < 0.1 * row
        stacks[row] = [*stacks[row][1:], frame(row)]
        replay.add(total, 0, seen(row), False, ended, row)
        if ended:
            del stacks[row]
        if len(replay):
            oldest = replay.stacks[replay.first : replay.end].min()
            assert oldest >= replay.frames_written - 400
    batch = replay.sample(1000)
    assert len(replay) > 100 and torch.equal(batch.obs.sum((1, 2, 3)).float(), batch.action[:, 0])
    assert torch.equal(batch.next_obs[:, 0, 0, 0].float(), batch.state[:, 0])
    owners = replay.newest_frames(100)[:, 0, 0, 0]
    assert torch.equal(owners, owners.sort().values)


def test_a_simulator_on_a_spare_core_changes_no_bit(tmp_path, cli):
    def weights(name, cores, *stages):
        for steps in stages:
            values = {"algo": "drq", "task": "cartpole_swingup", "eval_episodes": 0, "steps": steps}
            cli(
                "train", *flags(**values, eval_workers=cores, keep_replay=True, out=tmp_path / name)
            )
        return unpack(tmp_path / name / "policy.safetensors")[0]

    agent = seqa.Agent("drq", "cartpole_swingup", **TINY | {"eval_workers": 2})
    assert agent._trainer.state.pool.apart
    torch.testing.assert_close(
        weights("apart", 2, 20, 135), weights("here", 1, 135), rtol=0, atol=0
    )
