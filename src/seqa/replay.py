"""A replay that stores each frame once, as bytes.

Frames and transitions live in two rings. A transition names the frames of its two stacks and is
written only when its n-step return is complete, so a sample never crosses an episode's end.
Both are numbered from the run's start; number n lives in slot n mod the ring's size.
For a method that learns from a short code of each frame, a third ring keeps those.
Each environment feeds a stream of its own; with several, a ring says whose each frame is.
"""

import dataclasses
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Observation(NamedTuple):
    pixels: Tensor  # bytes, (3 x frames x cameras, size, size)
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


@dataclasses.dataclass
class Stream:
    """One environment's unfinished episode."""

    number: int
    current: Observation = Observation(torch.empty(0), torch.empty(0))  # noqa: RUF009
    frames: list[int] = dataclasses.field(default_factory=list)  # those of `current`
    pending: deque[Pending] = dataclasses.field(default_factory=deque)


def frame_slots(capacity: int) -> int:
    # An episode holds one frame more than it has steps; the constant covers pending steps.
    return capacity + capacity // 100 + 1024


def replay_bytes(transitions: int, frame_size: int, cameras: int = 1) -> int:
    return frame_slots(transitions) * 3 * cameras * frame_size**2 + 200 * transitions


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
        streams: int = 1,
        cameras: int = 1,
    ) -> None:
        self.capacity, self.n_step, self.discount = capacity, n_step, discount
        self.widths = [state_size, action_size, 1, 1, state_size]
        # A transition may name frames this much older than those of one written before it.
        self.disorder = (streams - 1) * 2 * frame_stack * (frame_stack + n_step + 1)
        shape = (frame_slots(capacity) + 2 * self.disorder, 3 * cameras, frame_size, frame_size)
        self.frames = torch.empty(shape, dtype=torch.uint8, device=device)
        self.codes = torch.empty((len(self.frames), code_size), device=device)
        self.owners = torch.zeros(len(self.frames) * (streams > 1), dtype=torch.int16)
        self.stacks = torch.empty((capacity, 2, frame_stack), dtype=torch.int64, device=device)
        self.values = torch.empty((capacity, sum(self.widths)), device=device)
        # The host's copy of each transition's oldest frame, so that eviction asks no GPU.
        self.oldest_frame = np.empty(capacity, np.int64)
        self.frames_written = self.frames_coded = 0
        self.first = self.end = 0
        self.streams = [Stream(number) for number in range(streams)]

    def __len__(self) -> int:
        return self.end - self.first

    def start(self, observation: Observation, row: int = 0) -> None:
        """Begin an episode. Steps of an abandoned one are closed as if it were truncated."""
        stream = self.streams[row]
        self.close_episode(stream, terminated=False)
        stream.frames = []
        self.observe(stream, observation)

    def add(
        self,
        action: Tensor,
        reward: float,
        observation: Observation,
        terminated: bool,
        ended: bool,
        row: int = 0,
    ) -> None:
        stream = self.streams[row]
        state = stream.current.state.tolist()
        stream.pending.append(Pending(stream.frames, state, action.tolist(), reward))
        self.observe(stream, observation)
        if ended:
            self.close_episode(stream, terminated)
        elif len(stream.pending) == self.n_step:
            self.commit(stream, terminated=False)

    def held_frames(self) -> range:
        return range(max(0, self.frames_written - len(self.frames)), self.frames_written)

    def newest_frames(self, count: int) -> Tensor:
        """Stream by stream, so that neighbours follow one another in time."""
        slots = torch.tensor(self.held_frames()[-count:]) % len(self.frames)
        if len(self.owners):
            slots = slots[self.owners[slots].argsort(stable=True)]
        return self.frames[slots]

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

    def observe(self, stream: Stream, observation: Observation) -> None:
        """Write those frames of a stack that are not stored yet."""
        frames = observation.pixels.numpy().reshape(-1, *self.frames.shape[1:])
        width = frames.shape[1]
        previous = stream.current.pixels[width:].numpy()
        if stream.frames and np.array_equal(observation.pixels[:-width].numpy(), previous):
            numbers = [*stream.frames[1:], self.write_frame(stream, frames[-1])]
        else:
            numbers = []
            for i, frame in enumerate(frames):
                repeated = i > 0 and np.array_equal(frame, frames[i - 1])
                numbers.append(numbers[-1] if repeated else self.write_frame(stream, frame))
        stream.current, stream.frames = observation, numbers

    def write_frame(self, stream: Stream, frame: np.ndarray) -> int:
        overwritten = self.frames_written - len(self.frames) + self.disorder
        while len(self) and self.oldest_frame[self.first % self.capacity] <= overwritten:
            self.first += 1
        self.frames[self.frames_written % len(self.frames)] = torch.from_numpy(frame)
        if len(self.owners):
            self.owners[self.frames_written % len(self.frames)] = stream.number
        self.frames_written += 1
        return self.frames_written - 1

    def close_episode(self, stream: Stream, terminated: bool) -> None:
        while stream.pending:
            self.commit(stream, terminated)

    def commit(self, stream: Stream, terminated: bool) -> None:
        reward = sum(self.discount**i * step.reward for i, step in enumerate(stream.pending))
        discount = 0.0 if terminated else self.discount ** len(stream.pending)
        step = stream.pending.popleft()
        slot = self.end % self.capacity
        self.stacks[slot] = torch.tensor([step.frames, stream.frames])
        values = [*step.state, *step.action, reward, discount, *stream.current.state.tolist()]
        self.values[slot] = torch.tensor(values)
        self.oldest_frame[slot] = step.frames[0]
        self.end += 1
        self.first = max(self.first, self.end - self.capacity)

    def rings(self) -> dict[str, tuple[Tensor, range]]:
        """Each ring, with the numbers of the rows that it holds."""
        frames, transitions = self.held_frames(), range(self.first, self.end)
        codes = {"codes": (self.codes, range(frames.start, self.frames_coded))}
        owners = {"owners": (self.owners, frames)}
        return {
            **(codes if self.codes.shape[1] else {}),
            **(owners if len(self.owners) else {}),
            "frames": (self.frames, frames),
            "stacks": (self.stacks, transitions),
            "values": (self.values, transitions),
        }

    def forget(self, lost: list[tuple[str, range]]) -> None:
        """Drop the transitions that need these rows of these rings, and close the gaps."""
        numbers = torch.arange(self.first, self.end, device=self.stacks.device)
        stacks, whole = self.stacks[numbers % self.capacity], numbers >= 0
        for ring, rows in lost:
            of_frames = ring in ("frames", "codes", "owners")
            needed = stacks.flatten(1) if of_frames else numbers[:, None]
            whole &= ((needed < rows.start) | (needed >= rows.stop)).all(1)
            for stream in self.streams if of_frames else ():
                newest = [*stream.frames, *(n for step in stream.pending for n in step.frames)]
                if any(number in rows for number in newest):
                    stream.pending, stream.frames = deque(), []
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
            "streams": [
                {
                    "pending": list(stream.pending),
                    "current_frames": stream.frames,
                    "current_state": stream.current.state.tolist(),
                }
                for stream in self.streams
            ],
        }

    def seek(self, cursor: dict[str, Any]) -> None:
        """Adopt a saved cursor, once the rings are filled."""
        self.frames_written = cursor["frames_written"]
        self.frames_coded = cursor["frames_coded"] if self.codes.shape[1] else 0
        self.first, self.end = cursor["first"], cursor["end"]
        for stream, saved in zip(self.streams, cursor["streams"], strict=True):
            stream.pending = deque(Pending(*step) for step in saved["pending"])
            stream.frames = saved["current_frames"]
            pixels = self.frames[[number % len(self.frames) for number in stream.frames]]
            state = torch.tensor(saved["current_state"])
            stream.current = Observation(pixels.flatten(0, 1).cpu(), state)
        self.oldest_frame[:] = self.stacks[:, 0, 0].cpu().numpy()
