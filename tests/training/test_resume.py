import errno
import os
import random
import shutil
import signal
import time

import pytest
import torch

import seqa
from seqa.policy import unpack
from seqa.training.run import RunFolder
from seqa.training.signals import stop_requests
from tests.support import ROOT, SPOT, TINY, Spot, Unrepeatable, flags, launch, timeless, wait_until


def assert_same_run(one, other):
    torch.testing.assert_close(
        *(unpack(run / "policy.safetensors")[0] for run in (one, other)), rtol=0, atol=0
    )
    assert timeless(RunFolder(one).metrics()) == timeless(RunFolder(other).metrics())


def saved_states(run):
    return sorted((run / "checkpoints").glob("state-*"))


def test_twenty_kills_change_nothing(tmp_path):
    """reacher's target lives in the model, and both of the replay's rings wrap."""
    words = flags(
        task="reacher_easy",
        algo="svea",
        steps="1m",
        replay_capacity=100,
        camera_size=16,
        eval_every=400,
        eval_modes="train",
        action_repeat=25,
    )
    run, rng, during_saves = tmp_path / "killed", random.Random(0), 0
    for kill in range(20):
        before = saved_states(run)[-1:]
        process = launch("train", *words, "--out", run, "--checkpoint-seconds", 0.15)
        wait_until(lambda before=before: saved_states(run)[-1:] != before)
        time.sleep(rng.uniform(0, 0.4))
        while kill % 2 and process.poll() is None and not list(run.glob("checkpoints/.*partial")):
            pass
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        during_saves += bool(list(run.glob("checkpoints/.*partial")))
    words += ["--steps", max(1300, RunFolder(run).status()["step"] + 300)]
    straight = launch("train", *words, "--out", tmp_path / "straight")
    assert "Resuming" in launch("train", *words, "--out", run).communicate()[1]
    straight.communicate()
    assert during_saves >= 2
    assert_same_run(run, tmp_path / "straight")
    assert not (run / "checkpoints").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR2])
def test_a_signal_saves_and_a_live_run_is_refused(number, tmp_path, refused):
    words = ["train", *flags(algo="drq", task=SPOT, steps="1m", out=tmp_path)]
    process = launch(*words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    try:
        wait_until(lambda: len(RunFolder(tmp_path).metrics()) > 3)
        assert "live run" in refused(*words)
        process.send_signal(number)
        _, err = process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode == 128 + number
    assert "same command resumes" in err and "Traceback" not in err
    status = RunFolder(tmp_path).status()
    assert status["state"] == "stopped"
    assert status["step"] == seqa.load(tmp_path).step >= RunFolder(tmp_path).metrics()[-1]["step"]


def train_words(out, steps, **settings):
    return [
        "train",
        *flags(algo="soda", task=SPOT, eval_episodes=0, steps=steps, out=out, **settings),
    ]


@pytest.fixture
def straight(tmp_path, cli, small_bank):
    cli(*train_words(tmp_path / "straight", 42))
    return tmp_path / "straight"


def test_only_a_kept_replay_can_be_extended(tmp_path, straight, cli, refused):
    cli(*train_words(tmp_path / "run", 23, keep_replay=True))
    assert "already at step 23" in refused(*train_words(tmp_path / "run", 20))
    cli(*train_words(tmp_path / "run", 42))
    assert_same_run(tmp_path / "run", straight)
    assert "Already finished" in cli(*train_words(straight, 42))
    assert "--keep-replay" in refused(*train_words(straight, 50))


def stop_at(step, out, env=SPOT, **settings):
    def interrupt(row):
        if row["step"] == step:
            signal.raise_signal(signal.SIGTERM)

    agent = seqa.Agent("soda", env, out=out, **TINY | {"eval_episodes": 0} | settings)
    with pytest.raises(KeyboardInterrupt):
        agent.learn(42, interrupt, progress=False)


@pytest.mark.parametrize("victim", ["state-00000002*", "frames-24*"])
def test_a_damaged_newest_checkpoint_leaves_the_one_before(victim, tmp_path, straight, cli):
    run = tmp_path / "run"
    stop_at(20, run)
    stop_at(30, run)
    (file,) = run.glob(f"checkpoints/{victim}")
    content = bytearray(file.read_bytes())
    content[-5] ^= 1
    file.write_bytes(content)
    cli(*train_words(run, 42))
    assert_same_run(run, straight)


def test_all_checkpoints_damaged_is_an_error_not_a_fresh_start(tmp_path, small_bank):
    stop_at(20, tmp_path)
    os.truncate(saved_states(tmp_path)[0], 100)
    with pytest.raises(seqa.SeqaError, match="Every checkpoint"):
        stop_at(30, tmp_path)
    assert RunFolder(tmp_path).metrics()[-1]["step"] == 20


@pytest.mark.parametrize(("victim", "left"), [("frames-0-*", 10), ("values-0-*", 10), ("[fv]*", 0)])
def test_a_damaged_old_piece_costs_only_its_transitions(victim, left, tmp_path, small_bank, caplog):
    stop_at(20, tmp_path)
    stop_at(30, tmp_path)
    for file in tmp_path.glob(f"checkpoints/{victim}"):
        file.write_bytes(b"damaged")
    stop_at(35, tmp_path)
    assert f"Going on with {left} of the replay's 30" in caplog.text
    caplog.clear()
    agent = seqa.Agent("soda", SPOT, out=tmp_path, **TINY | {"eval_episodes": 0})
    replay = agent.learn(42, progress=False)._trainer.state.replay
    assert not caplog.messages and len(replay) == left + 10
    batch = replay.sample(200)
    assert (batch.obs.flatten(2).amax(2) > 100).all() and (batch.action.abs() <= 1).all()


def test_a_failing_environment_is_saved_and_resumes_from_its_next_episode(tmp_path):
    class Faulty(Spot):
        def reset(self, *, seed=None, options=None):
            self.doomed = options["episode"] == 4
            return super().reset(seed=seed, options=options)

        def step(self, action):
            if self.doomed and self.time == 2:
                raise ConnectionError("the arm hung up")
            return super().step(action)

    def learn():
        return seqa.Agent("sac", Faulty(numbered=True), out=tmp_path, **TINY).learn(30, None, False)

    with pytest.raises(ConnectionError):
        learn()
    assert seqa.load(tmp_path).step == 17
    assert learn().policy.step == 30


@pytest.mark.parametrize("order", [1, -1])
def test_slurms_warning_outranks_the_sigterm_beside_it(order):
    with stop_requests() as stop:
        for number in (signal.SIGUSR2, signal.SIGTERM)[::order]:
            signal.raise_signal(number)
    assert stop.signal == signal.SIGUSR2


def test_missing_checkpoints_are_an_error_not_a_fresh_start(tmp_path, small_bank, refused):
    stop_at(20, tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    assert "checkpoints are gone" in refused(*train_words(tmp_path, 42))
    assert RunFolder(tmp_path).metrics()[-1]["step"] == 20


def test_a_script_that_dies_in_its_second_learn_resumes(tmp_path, straight):
    def script(callback=None):
        agent = seqa.Agent("soda", SPOT, out=tmp_path / "run", **TINY | {"eval_episodes": 0})
        agent.learn(22, progress=False).learn(20, callback, progress=False)

    with pytest.raises(ZeroDivisionError):
        script(lambda _: 1 / 0)
    script()
    assert_same_run(tmp_path / "run", straight)


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, straight, cli, monkeypatch):
    run = tmp_path / "run"
    stop_at(20, run)
    agent = seqa.Agent("soda", SPOT, out=run, **TINY | {"eval_episodes": 0})

    def full(descriptor, real=os.fsync):
        if os.fstat(descriptor).st_size > 50_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    with monkeypatch.context() as patch, pytest.raises(seqa.SeqaError, match="No space left"):
        patch.setattr(os, "fsync", full)
        agent.learn(42, progress=False)
    cli(*train_words(run, 42))
    assert_same_run(run, straight)


def test_a_save_writes_only_what_is_new(tmp_path, small_bank):
    stop_at(30, tmp_path)
    stop_at(35, tmp_path)
    frames = [
        len(unpack(file)[0]["rows"]) for file in sorted(tmp_path.glob("checkpoints/frames-*"))
    ]
    assert frames == [36, 6]


def test_an_environment_that_cannot_be_restored_says_so(tmp_path, caplog):
    settings = TINY | {"keep_replay": True}
    seqa.Agent("sac", Unrepeatable(), out=tmp_path, **settings).learn(13, progress=False)
    robot = Unrepeatable()
    sent, step = [], robot.step
    robot.step = lambda action: sent.append(action) or step(action)
    seqa.Agent("sac", robot, out=tmp_path, **settings).learn(24, progress=False)
    assert len(sent) == 24 - 13  # no action was repeated blindly
    assert "resumes from a new episode" in caplog.text
    assert [row["step"] for row in RunFolder(tmp_path).metrics()] == [5, 10, 18, 23]


def test_a_non_finite_loss_keeps_the_last_good_state(tmp_path):
    env = Spot(numbered=True)

    def explode(row):
        env.reward_scale = 1e30 if row["step"] >= 20 else 1.0

    with pytest.raises(seqa.SeqaError, match="non-finite"):
        seqa.Agent("sac", env, out=tmp_path, checkpoint_seconds=0, **TINY).learn(
            500, explode, progress=False
        )
    assert RunFolder(tmp_path).status()["state"] == "failed"
    assert seqa.load(tmp_path).step >= 20
    assert all(tensor.isfinite().all() for tensor in unpack(saved_states(tmp_path)[-1])[0].values())


def test_evaluation_never_changes_training(tmp_path, cli):
    words = flags(algo="drq", task="cartpole_swingup", action_repeat=100, steps=25)
    cli("train", *words, "--eval-episodes", 0, "--out", tmp_path / "none")
    cli("train", *words, "--eval-every", 12, "--out", tmp_path / "often")
    torch.testing.assert_close(
        *(unpack(tmp_path / name / "policy.safetensors")[0] for name in ("none", "often")),
        rtol=0,
        atol=0,
    )
    evaluations = [row for row in RunFolder(tmp_path / "often").metrics() if row["kind"] == "eval"]
    expected = [
        (step, 100 * step, mode) for step in (12, 24, 25) for mode in ("train", "synthetic")
    ]
    assert [(row["step"], row["frames"], row["mode"]) for row in evaluations] == expected


def test_the_stored_format_1_run_resumes_and_reports(tmp_path, cli):
    run = shutil.copytree(ROOT / "tests" / "fixtures" / "format-1" / "run", tmp_path / "run")
    rows = RunFolder(run).metrics()
    cli("report", run)
    assert "seqa-printed," in (run / "report" / "scores.csv").read_text()
    words = ["--task", SPOT, "--steps", 30, "--precision", "bfloat16"]  # as it began, on any CPU
    cli("train", "--config", run / "config.json", *words, "--out", run)
    assert RunFolder(run).metrics()[: len(rows)] == rows
    assert seqa.load(run).step == 30
