"""A replay that stores each frame once, as bytes.

Frames and transitions live in two rings. A transition names the frames of its two stacks and is
written only when its n-step return is complete, so a sample never crosses an episode's end.
Both are numbered from the run's start; number n lives in slot n mod the ring's size.
For a method that learns from a short code of each frame, a third ring keeps those.
"""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Observation(NamedTuple):
    pixels: Tensor  # bytes, (3 x frames, size, size)
    state: Tensor  # empty unless the environment gives a vector beside its image


class Batch(NamedTuple):
    """The replay gives images as bytes; a method's hooks get them jittered, as floats in [0, 1]."""

    obs: Tensor
    state: Tensor
    action: Tensor
    reward: Tensor  # the discounted sum over up to n steps
    discount: Tensor  # weight of the next observation's value; 0 after a termination
    next_obs: Tensor
    next_state: Tensor

    def showing(self, obs: Tensor, next_obs: Tensor) -> "Batch":
        """As `_replace`, whose result PyTorch 2.11's compiler garbles."""
        return Batch(
            obs, self.state, self.action, self.reward, self.discount, next_obs, self.next_state
        )


class Pending(NamedTuple):
    """A step that still waits for later rewards."""

    frames: list[int]
    state: list[float]
    action: list[float]
    reward: float


def frame_slots(capacity: int) -> int:
    # An episode holds one frame more than it has steps; the constant covers pending steps.
    return capacity + capacity // 100 + 1024


def replay_bytes(transitions: int, frame_size: int) -> int:
    return frame_slots(transitions) * 3 * frame_size**2 + 200 * transitions


class Replay:
    def __init__(
        self,
        capacity: int,
        *,
        frame_size: int,
        frame_stack: int,
        state_size: int,
        action_size: int,
        n_step: int,
        discount: float,
        device: torch.device,
        code_size: int = 0,
    ) -> None:
        self.capacity, self.n_step, self.discount = capacity, n_step, discount
        self.widths = [state_size, action_size, 1, 1, state_size]
        shape = (frame_slots(capacity), 3, frame_size, frame_size)
        self.frames = torch.empty(shape, dtype=torch.uint8, device=device)
        self.codes = torch.empty((len(self.frames), code_size), device=device)
        self.stacks = torch.empty((capacity, 2, frame_stack), dtype=torch.int64, device=device)
        self.values = torch.empty((capacity, sum(self.widths)), device=device)
        # The host's copy of each transition's oldest frame, so that eviction asks no GPU.
        self.oldest_frame = np.empty(capacity, np.int64)
        self.frames_written = self.frames_coded = 0
        self.first = self.end = 0
        self.pending: deque[Pending] = deque()
        self.current = Observation(torch.empty(0), torch.empty(0))
        self.current_frames: list[int] = []

    def __len__(self) -> int:
        return self.end - self.first

    def start(self, observation: Observation) -> None:
        """Begin an episode. Steps of an abandoned one are closed as if it were truncated."""
        self.close_episode(terminated=False)
        self.current_frames = []
        self.observe(observation)

    def add(
        self, action: Tensor, reward: float, observation: Observation, terminated: bool, ended: bool
    ) -> None:
        state = self.current.state.tolist()
        self.pending.append(Pending(self.current_frames, state, action.tolist(), reward))
        self.observe(observation)
        if ended:
            self.close_episode(terminated)
        elif len(self.pending) == self.n_step:
            self.commit(terminated=False)

    def held_frames(self) -> range:
        return range(max(0, self.frames_written - len(self.frames)), self.frames_written)

    def newest_frames(self, count: int) -> Tensor:
        return self.frames[[number % len(self.frames) for number in self.held_frames()[-count:]]]

    def encode(self, encoder: Callable[[Tensor], Tensor]) -> None:
        """Give a code to each frame that has none yet."""
        for number in range(max(self.frames_coded, self.held_frames().start), self.frames_written):
            slot = number % len(self.frames)
            self.codes[slot] = encoder(self.frames[slot : slot + 1])[0]
        self.frames_coded = self.frames_written

    def source(self, pixels: bool = False) -> Tensor:
        return self.frames if pixels or not self.codes.shape[1] else self.codes

    def sample(self, size: int, pixels: bool = False) -> Batch:
        """If the replay keeps codes, they stand in for the frames, unless `pixels` is set."""
        slots = torch.randint(self.first, self.end, (size,), device=self.frames.device)
        slots %= self.capacity
        stacks = self.stacks.index_select(0, slots).transpose(0, 1) % len(self.frames)
        frames = self.source(pixels).index_select(0, stacks.flatten())
        return self.batch(frames, self.values.index_select(0, slots))

    def blank(self, size: int) -> Batch:
        frames = self.source().new_zeros(size * self.stacks[0].numel(), *self.source().shape[1:])
        return self.batch(frames, self.values.new_zeros(size, sum(self.widths)))

    def batch(self, frames: Tensor, values: Tensor) -> Batch:
        obs, next_obs = frames.view(2, len(values), -1, *frames.shape[2:])
        state, action, reward, discount, next_state = values.split(self.widths, 1)
        return Batch(obs, state, action, reward[:, 0], discount[:, 0], next_obs, next_state)

    def observe(self, observation: Observation) -> None:
        """Write those frames of a stack that are not stored yet."""
        frames = observation.pixels.numpy().reshape(-1, *self.frames.shape[1:])
        previous = self.current.pixels[3:].numpy()
        if self.current_frames and np.array_equal(observation.pixels[:-3].numpy(), previous):
            numbers = [*self.current_frames[1:], self.write_frame(frames[-1])]
        else:
            numbers = []
            for i, frame in enumerate(frames):
                repeated = i > 0 and np.array_equal(frame, frames[i - 1])
                numbers.append(numbers[-1] if repeated else self.write_frame(frame))
        self.current, self.current_frames = observation, numbers

    def write_frame(self, frame: np.ndarray) -> int:
        overwritten = self.frames_written - len(self.frames)
        while len(self) and self.oldest_frame[self.first % self.capacity] <= overwritten:
            self.first += 1
        self.frames[self.frames_written % len(self.frames)] = torch.from_numpy(frame)
        self.frames_written += 1
        return self.frames_written - 1

    def close_episode(self, terminated: bool) -> None:
        while self.pending:
            self.commit(terminated)

    def commit(self, terminated: bool) -> None:
        reward = sum(self.discount**i * step.reward for i, step in enumerate(self.pending))
        discount = 0.0 if terminated else self.discount ** len(self.pending)
        step = self.pending.popleft()
        slot = self.end % self.capacity
        self.stacks[slot] = torch.tensor([step.frames, self.current_frames])
        values = [*step.state, *step.action, reward, discount, *self.current.state.tolist()]
        self.values[slot] = torch.tensor(values)
        self.oldest_frame[slot] = step.frames[0]
        self.end += 1
        self.first = max(self.first, self.end - self.capacity)

    def rings(self) -> dict[str, tuple[Tensor, range]]:
        """Each ring, with the numbers of the rows that it holds."""
        frames, transitions = self.held_frames(), range(self.first, self.end)
        codes = {"codes": (self.codes, range(frames.start, self.frames_coded))}
        return (codes if self.codes.shape[1] else {}) | {
            "frames": (self.frames, frames),
            "stacks": (self.stacks, transitions),
            "values": (self.values, transitions),
        }

    def forget(self, lost: list[tuple[str, range]]) -> None:
        """Drop the transitions that need these rows of these rings, and close the gaps."""
        numbers = torch.arange(self.first, self.end, device=self.stacks.device)
        stacks, whole = self.stacks[numbers % self.capacity], numbers >= 0
        newest = [*self.current_frames, *(n for step in self.pending for n in step.frames)]
        for ring, rows in lost:
            of_frames = ring in ("frames", "codes")
            needed = stacks.flatten(1) if of_frames else numbers[:, None]
            whole &= ((needed < rows.start) | (needed >= rows.stop)).all(1)
            if of_frames and any(number in rows for number in newest):
                self.pending, self.current_frames = deque(), []
        kept = numbers[whole] % self.capacity
        self.first = self.end - len(kept)
        moved = numbers[len(numbers) - len(kept) :] % self.capacity
        self.stacks[moved], self.values[moved] = self.stacks[kept], self.values[kept]
        self.oldest_frame[:] = self.stacks[:, 0, 0].cpu().numpy()

    def cursor(self) -> dict[str, Any]:
        """All that a checkpoint needs beside the rings, as JSON values."""
        return {
            "frames_written": self.frames_written,
            "frames_coded": self.frames_coded,
            "first": self.first,
            "end": self.end,
            "pending": list(self.pending),
            "current_frames": self.current_frames,
            "current_state": self.current.state.tolist(),
        }

    def seek(self, cursor: dict[str, Any]) -> None:
        """Adopt a saved cursor, once the rings are filled."""
        self.frames_written = cursor["frames_written"]
        self.frames_coded = cursor["frames_coded"] if self.codes.shape[1] else 0
        self.first, self.end = cursor["first"], cursor["end"]
        self.pending = deque(Pending(*step) for step in cursor["pending"])
        self.current_frames = cursor["current_frames"]
        pixels = self.frames[[number % len(self.frames) for number in self.current_frames]]
        self.current = Observation(
            pixels.flatten(0, 1).cpu(), torch.tensor(cursor["current_state"])
        )
        self.oldest_frame[:] = self.stacks[:, 0, 0].cpu().numpy()
