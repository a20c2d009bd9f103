from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from seqa import replay as replay_module
from seqa.replay import Observation, Replay, replay_bytes
from seqa.training.checkpoints import Checkpoints

GAMMA = 0.5


def make(capacity, stack, n_step, frames):
    with mock.patch.object(replay_module, "frame_slots", lambda _: frames):
        sizes = {"frame_size": 2, "frame_stack": stack, "state_size": 1, "action_size": 1}
        return Replay(capacity, **sizes, n_step=n_step, discount=GAMMA, device=torch.device("cpu"))


def observation(numbers):
    pixels = torch.tensor(numbers, dtype=torch.uint8).repeat_interleave(12).view(-1, 2, 2)
    return Observation(pixels, torch.tensor([float(numbers[-1])]))


def contents(replay):
    """Every stored transition, through `sample`, by its action."""
    if not len(replay):
        return {}
    torch.manual_seed(0)
    rows = zip(*replay.sample(40 * len(replay)), strict=True)
    return {
        int(action): (
            obs[::3, 0, 0].tolist(),
            int(state),
            float(reward),
            float(discount),
            after[::3, 0, 0].tolist(),
            int(last),
        )
        for obs, state, action, reward, discount, after, last in rows
    }


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    episodes=st.lists(
        st.tuples(st.integers(1, 9), st.sampled_from(["terminated", "truncated", "abandoned"])),
        min_size=1,
        max_size=7,
    ),
    stack=st.integers(1, 3),
    n_step=st.integers(1, 4),
    capacity=st.integers(1, 25),
    frames=st.integers(20, 60),
    sliding=st.booleans(),
)
def test_replay_equals_a_naive_list(
    tmp_path_factory, episodes, stack, n_step, capacity, frames, sliding
):
    replay, naive, numbers = make(capacity, stack, n_step, frames), {}, iter(range(1, 256))
    checkpoints, step = Checkpoints(tmp_path_factory.mktemp("replay")), 0
    for length, ending in episodes:
        stacks = [[next(numbers)] * stack]
        replay.start(observation(stacks[0]))
        for t in range(length):
            kept = stacks[-1][1:] if sliding else []
            stacks.append(kept + [next(numbers) for _ in range(stack - len(kept))])
            last = t == length - 1 and ending != "abandoned"
            action = torch.tensor([float(step + t)])
            replay.add(
                action, step + t, observation(stacks[-1]), last and ending == "terminated", last
            )
        for t in range(length):
            n = min(n_step, length - t)
            reward = sum(GAMMA**i * (step + t + i) for i in range(n))
            discount = 0.0 if t + n == length and ending == "terminated" else GAMMA**n
            naive[step + t] = (
                stacks[t],
                stacks[t][-1],
                reward,
                discount,
                stacks[t + n],
                stacks[t + n][-1],
            )
        step += length
        # Going on from a checkpoint must make no difference.
        checkpoints.save({}, {}, replay)
        replay, checkpoints = make(capacity, stack, n_step, frames), Checkpoints(checkpoints.folder)
        checkpoints.load(replay)
    replay.close_episode(replay.streams[0], terminated=False)

    assert contents(replay) == {t: naive[t] for t in range(step - len(replay), step)}
    assert 0 < len(replay) <= capacity
    if replay.frames_written <= frames:
        assert len(replay) == min(capacity, step)
    if sliding:
        assert replay.frames_written == step + len(episodes)


@pytest.mark.parametrize(("terminated", "discount"), [(True, 0.0), (False, GAMMA)])
def test_truncation_bootstraps_and_termination_does_not(terminated, discount):
    replay = make(10, 1, 3, 20)
    replay.start(observation([1]))
    replay.add(torch.zeros(1), 1.0, observation([2]), terminated, ended=True)
    assert replay.sample(1).discount.item() == discount


def test_a_transition_takes_under_22_kb():
    sizes = {"frame_size": 84, "frame_stack": 3, "state_size": 0, "action_size": 6}
    replay = Replay(500_000, **sizes, n_step=1, discount=0.99, device=torch.device("meta"))
    held = sum(ring.nbytes for ring, _ in replay.rings().values()) + replay.oldest_frame.nbytes
    assert held <= replay_bytes(500_000, 84) < 22_000 * 500_000
