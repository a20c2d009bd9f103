"""What each subcommand measures. Each takes settings, and returns a table of numbers."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import torch

import seqa
from benchmarks import rigs
from seqa.envs import backgrounds
from seqa.envs.modes import Mode
from seqa.experiments.studies import STUDIES
from seqa.experiments.sweep import plan
from seqa.resolve import resolve
from seqa.training.evaluation import Evaluator
from seqa.training.loop import Trainer
from seqa.training.run import RunFolder


def on_gpu(values):
    return torch.cuda.is_available() and values.get("device") != "cpu"


def light(values):
    return on_gpu(values) or values.get("preset") == "quick"


def compare(baseline, tuned):
    return {"baseline_ms": baseline, "ms": tuned, "speedup": baseline / tuned}


def update(values, rounds):
    """One update, averaged over the two kinds that alternate."""
    values = values | {"critic_norm": False}  # which the textbook lacks
    makers = [(rigs.baseline_update, values), (rigs.tuned_update, values)]
    return compare(*rigs.interleaved(makers, rounds, 20 if light(values) else 2))


def baseline_step(values):
    learner, replay, learn = rigs.baseline_learner(values)
    s = learner.s
    env = seqa.make(s.task, size=s.frame_size, rendering=s.rendering, seed=0)
    obs = [env.reset()[0]]

    def step():
        action = learner.act(obs[0])
        if replay.transitions:
            learn()
        next_obs, reward, _, ended, _ = env.step(action)
        replay.add(obs[0], action, reward, next_obs)
        obs[0] = env.reset()[0] if ended else next_obs

    return step


def tuned_steps(values, steps):
    """Milliseconds a step in the real loop, once it has warmed up."""
    trainer = Trainer(*resolve(values | {"random_steps": 4, "eval_episodes": 0}))
    trainer.train(10, progress=False)
    before = trainer.state.position.seconds
    trainer.train(10 + steps, progress=False)
    return (trainer.state.position.seconds - before) / steps * 1000


def train(values, rounds):
    """A whole step on walker_walk: acting, the update, physics and rendering."""
    repeats = 100 if on_gpu(values) else 2
    (baseline,) = rigs.interleaved([(baseline_step, values)], rounds, repeats)
    tuned = tuned_steps(values, 5 * rounds * repeats)
    return compare(baseline, tuned) | {"steps_per_s": 1000 / tuned}


def custom(values, rounds):
    """`Agent.learn` on Pendulum-v1, whose 500x500 renders are resized."""
    settings = {name: value for name, value in values.items() if name != "algo"}
    env = gymnasium.make("Pendulum-v1", render_mode="rgb_array")
    agent = seqa.Agent(values["algo"], env, **settings, random_steps=4).learn(10, progress=False)
    steps = rounds * (200 if light(values) else 6)
    return {"ms": rigs.milliseconds(lambda: agent.learn(steps, progress=False), 1) / steps}


def untrained_policy(values):
    return Trainer(*resolve(values | {"eval_episodes": 0, "replay_capacity": 100})).state.policy


def act(values, rounds):
    """`predict` on one observation, and on 32."""
    policy = untrained_policy(values)
    batch = np.random.randint(256, size=(32, *policy.interface.cameras[0].shape), dtype=np.uint8)
    policy.predict(batch), policy.predict(batch[0])
    return {
        "one_ms": rigs.milliseconds(lambda: policy.predict(batch[0]), 100 * rounds),
        "batch_32_ms": rigs.milliseconds(lambda: policy.predict(batch), 5 * rounds),
    }


def evaluate(values, rounds):
    """10 x rounds episodes of video_hard, and what keying, decoding and resets add to one."""
    policy, mode = untrained_policy(values), Mode.resolve("video_hard", "walker_walk")
    with Evaluator() as evaluator:
        total = rigs.milliseconds(lambda: evaluator.score(policy, mode, 10 * rounds, "exact"), 1)
    with seqa.make("walker_walk", "video_hard", seed=0) as env:
        env.reset()
        scene, pose, action = env.scene, env.scene.stock_pose(), np.zeros(6)
        frame = scene.render(pose)
        simulation = rigs.milliseconds(
            lambda: [scene.env.step(action) for _ in range(4)] + [scene.render(pose)], 200
        )
        extra = rigs.milliseconds(lambda: backgrounds.key(frame, next(env.background)), 200)
        extra += rigs.milliseconds(env.reset, 5) / 250
    return {
        "episodes": 10 * rounds,
        "seconds": total / 1000,
        "simulation_ms": simulation,
        "extra_share": extra / simulation,
    }


def faults(values, rounds):
    """What nudge, light and sensor add to a frame together, over episodes of 250."""
    mode, row = Mode("nudge+light+sensor"), {}
    for side in (84, 480):
        frame = next(backgrounds.synthetic(np.random.default_rng(0), side, side))
        mode.faults(0, 0)(frame)
        start = time.perf_counter()
        for episode in range(rounds):
            list(map(mode.faults(0, episode), [frame] * 250))
        row[f"side_{side}_ms"] = (time.perf_counter() - start) * 1000 / (250 * rounds)
    return row


def replay(values, rounds):
    """An update with 5,000 transitions stored, and with the preset's full replay."""
    full = resolve(values)[1].replay_capacity
    makers = [(rigs.tuned_update, values, stored) for stored in (5000, full)]
    small, large = rigs.interleaved(makers, rounds, 20 if light(values) else 4)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    return {"stored_5000_ms": small, f"stored_{full}_ms": large, "peak_gb": peak}


def memory(values, rounds):
    """Resident memory of a run whose small replay is already full, early and late."""
    trainer = Trainer(
        *resolve(values | {"replay_capacity": 100, "random_steps": 4, "eval_episodes": 0})
    )
    sizes, steps = [], rounds * (2000 if light(values) else 30)
    for until in (steps, 2 * steps):
        trainer.train(until, progress=False)
        sizes.append(psutil.Process().memory_info().rss / 1e9)
    return {"early_gb": sizes[0], "late_gb": sizes[1]}


def checkpoint(values, rounds):
    """A save of 1,000 new transitions, beside a replay of 20,000 x rounds."""
    with tempfile.TemporaryDirectory() as out:
        trainer = Trainer(*resolve(values | {"eval_episodes": 0}), out=Path(out))
        trainer.state.replay = store = rigs.filled_replay(
            trainer.settings, trainer.state.accelerator.device, 20_000 * rounds
        )
        first = rigs.milliseconds(lambda: trainer.save("running"), 1)
        for _, pixels in zip(range(1000), rigs.stacks(trainer.settings), strict=False):
            store.add(
                torch.zeros(6), 0.0, store.streams[0].current._replace(pixels=pixels), False, False
            )
        later = rigs.milliseconds(lambda: trainer.save("running"), 1)
    return {
        "replay_gb": store.frames.nbytes / 1e9,
        "first_s": first / 1000,
        "later_s": later / 1000,
    }


def command(*words, **settings):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    line = [sys.executable, "-m", "seqa", *words, *flags]
    return (
        rigs.milliseconds(lambda: subprocess.run(line, check=True, capture_output=True), 1) / 1000
    )


def startup(values, rounds):
    """`seqa --help`, and a six-step run twice: the second finds the compiler's cache."""
    times = {"help_s": float(np.median([command("--help") for _ in range(rounds)]))}
    for name in ("first_run_s", "second_run_s"):
        with tempfile.TemporaryDirectory() as out:
            times[name] = command(
                "train", **values, steps=6, random_steps=3, eval_episodes=0, out=out
            )
    return times


def episodes(values):
    trainer = Trainer(*resolve(values | {"random_steps": 4, "eval_episodes": 0}))
    return lambda: trainer.train(trainer.state.position.step + 250, progress=False)


def sharing(values, rounds):
    """Total steps a second on walker_walk, by how many runs train at once."""
    values = values | {"threads": 1, "replay_capacity": 10_000}
    with rigs.contenders([(episodes, values)] * 4) as links:
        rigs.at_once(links, 1)
        return {
            f"{width}_at_once": width * 250_000 / max(rigs.at_once(links[:width], rounds))
            for width in (1, 2, 4)
        }


def report(values, rounds):
    """`seqa report` on 180 and on 1,800 made-up runs with a paper run's number of rows."""
    rng, times = np.random.default_rng(0), {}
    modes = ("train", "video_easy", "video_hard")

    for seeds in (5, 50):
        with tempfile.TemporaryDirectory() as out:
            first = None
            for job in plan(STUDIES["table2"] | {"seed": range(seeds)}, Path(out)):
                run = RunFolder(job.folder)
                run.describe(resolve(job.settings)[1], {"gpu": "none"})
                run.set_status("finished", 500_000, 1000.0)
                for mode in modes:
                    score = {"mode": mode, "step": 500_000, "test_data": "", "rendering": "exact"}
                    run.save_score(score | {"returns": [0] * 30, "mean": rng.uniform(0, 1000)})
                for step in range(250, 500_001, 250) if first is None else ():
                    losses = dict.fromkeys(
                        ("return", "alpha", "critic_loss", "actor_loss"), rng.random()
                    )
                    run.log({"kind": "train", "step": step, "frames": 4 * step, **losses})
                    for mode in modes if step % 10_000 == 0 else ():
                        run.log({"kind": "eval", "step": step, "mode": mode, "return": step / 500})
                if first is not None:
                    run.metrics_file.hardlink_to(first)
                first = first or run.metrics_file
            times[f"runs_{36 * seeds}_s"] = command("report", out)
    return times
