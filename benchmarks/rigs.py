"""The two learners, set up on the same made-up transitions."""

import contextlib
import itertools
import multiprocessing
import time

import numpy as np
import torch

from benchmarks.textbook import HostReplay, Textbook
from seqa.accelerate import Accelerator, choose_device
from seqa.replay import Observation, Replay
from seqa.resolve import resolve
from seqa.updates import Updater

ACTIONS = 6


def random_bank(settings, device):
    side = round(settings.image_size * 120 / 84)
    return torch.randint(256, (256, 3, side, side), dtype=torch.uint8, device=device)


def stacks(settings):
    """An endless sliding stack of frames: a bright bar on dim noise."""
    size = settings.frame_size
    frames = torch.randint(32, (3 * (499 + settings.frame_stack), size, size), dtype=torch.uint8)
    for red in frames[::3]:
        red[torch.randint(size, ()) :][: size // 8] = 255
    frames[1500:] = frames[: len(frames) - 1500]
    return (frames[3 * (i % 500) :][: 3 * settings.frame_stack] for i in itertools.count())


def filled_replay(settings, device, stored, code_size=0):
    s = settings
    replay = Replay(
        stored, frame_size=s.frame_size, frame_stack=s.frame_stack, state_size=0,
        action_size=ACTIONS, n_step=s.n_step, discount=s.discount, device=device,
        code_size=code_size,
    )  # fmt: skip
    observations = (Observation(pixels, torch.empty(0)) for pixels in stacks(s))
    replay.start(next(observations))
    for observation in itertools.islice(observations, stored):
        replay.add(torch.rand(ACTIONS) * 2 - 1, 1.0, observation, False, False)
    return replay


def tuned_updater(values, stored=1000):
    kind, settings = resolve(values)
    accelerator = Accelerator(settings)
    torch.manual_seed(0)
    updater = Updater(kind(settings, ACTIONS), accelerator)
    updater.method.bank = random_bank(settings, accelerator.device)
    updater.updates = settings.random_steps  # past the first burst
    replay = filled_replay(settings, accelerator.device, stored, updater.method.code_size)
    updater.method.calibrate(replay.newest_frames(100))
    return updater, replay


def tuned_update(values, stored=1000):
    updater, replay = tuned_updater(values, stored)

    def update():
        with updater.accelerator.active():
            updater.update(replay)

    return update


def baseline_learner(values):
    _, settings = resolve(values)
    device = choose_device(settings.device)
    learner, replay = Textbook(settings, ACTIONS, random_bank(settings, device)), HostReplay(device)
    turns = itertools.cycle([False, True])

    def update():
        second = lambda: replay.sample(settings.aux_batches * settings.batch_size)  # noqa: E731
        learner.update(replay.sample(settings.batch_size), next(turns), second)

    return learner, replay, update


def baseline_update(values):
    learner, replay, update = baseline_learner(values)
    for obs, next_obs in itertools.islice(itertools.pairwise(stacks(learner.s)), 1000):
        replay.add(obs.numpy(), np.random.uniform(-1, 1, ACTIONS), 1.0, next_obs.numpy())
    return update


def milliseconds(function, repeats):
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    wait()
    return (time.perf_counter() - start) / repeats * 1000


def serve(connection, make, arguments):
    function = make(*arguments)
    while repeats := connection.recv():
        connection.send(milliseconds(function, repeats))


@contextlib.contextmanager
def contenders(makers):
    """A link to a process for each, so that the package's allocator settings cannot reach the
    baseline. Sending it a count returns the milliseconds a call."""
    context = multiprocessing.get_context("spawn")
    links = []
    for make, *arguments in makers:
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(theirs, make, arguments), daemon=True)
        process.start()
        theirs.close()
        links.append((ours, process))
    yield [link for link, _ in links]
    for link, process in links:
        link.send(0)
        process.join()


def at_once(links, repeats):
    for link in links:
        link.send(repeats)
    return [link.recv() for link in links]


def interleaved(makers, rounds, repeats):
    """Median milliseconds a call. The contenders take turns."""
    with contenders(makers) as links:
        at_once(links, repeats)  # warms up
        times = [[at_once([link], repeats)[0] for link in links] for _ in range(rounds)]
    return np.median(times, 0).tolist()
