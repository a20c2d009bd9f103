"""The documentation's examples run, with tiny settings in place of their long ones."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import seqa
from seqa import media
from seqa.envs import gl
from seqa.envs.adapter import Recipe
from seqa.envs.modes import Mode
from seqa.envs.numbering import start_episode
from tests.support import ROOT, TINY, flags

SHORT = flags(steps=12, action_repeat=250)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def run_commands(page, cli, chosen=slice(None), short=SHORT):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("seqa ")]
    extra = {"train": short, "sweep": [*short, "--seeds", 0], "eval": ["--episodes", 1]}
    extra["stress"] = extra["eval"]
    return "".join(cli(*words, *extra.get(words[0], [])) for words in commands[chosen])


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch, small_bank):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_method_from_outside_the_package(tmp_path, cli):
    (source,) = blocks("docs/extending.md", "python")
    (tmp_path / "cutout.py").write_text(source)
    out = run_commands("docs/extending.md", cli)
    assert "cutout_Cutout,hole=0.2/0  finished" in out and "2 finished" in out
    assert seqa.load("runs/cutout", algo="cutout:Cutout").settings.hole == 0.4
    with pytest.raises(seqa.SeqaError, match="was trained by cutout:Cutout"):
        seqa.load("runs/cutout", algo="drq")


def test_a_learner_from_outside_the_package(tmp_path, cli):
    (source,) = blocks("docs/learners.md", "python")
    (tmp_path / "ddpg.py").write_text(source)
    short = [*SHORT, "--patch-size", 4]  # which divides the tiny image
    assert "runs/ddpg  synthetic:" in run_commands("docs/learners.md", cli, short=short)
    assert seqa.load("runs/ddpg", learner="ddpg:DDPG").settings.spread == 0.3


def test_readme_commands(tmp_path, cli):
    run_commands("README.md", cli)
    assert {".onnx", ".mp4", ".html"} <= {path.suffix for path in tmp_path.rglob("*")}


def test_the_guide_ends_in_an_onnx_file_that_acts_as_the_policy(cli):
    out = run_commands("docs/robots.md", cli, slice(5), flags(steps=12, eval_every=6))
    assert "synthetic: " in out and "Page: runs/pole/stress-best.html" in out
    with seqa.make("walker_walk", "synthetic", frame_stack=1, render_mode="rgb_array") as env:
        frames = [env.reset(seed=seed) and env.render() for seed in range(5)]
    media.write_video(Path("camera.mp4"), frames, 25)
    (source,) = blocks("docs/robots.md", "python")
    exec(source, names := {})
    policy = seqa.load("runs/pole", best=True)
    wanted = [policy.predict(frame) for frame in media.read_video(Path("camera.mp4"))]
    assert np.allclose(names["actions"], wanted, atol=1e-4) and np.ptp(wanted) > 2e-3


@pytest.mark.filterwarnings("ignore:.*observation space")
def test_the_meta_world_recipe(cli, monkeypatch):
    gl.choose()
    monkeypatch.setattr(pytest.importorskip("metaworld"), "_N_GOALS", 3)
    short = flags(steps=12, action_repeat=50, eval_episodes=0)
    out = run_commands("docs/robots.md", cli, slice(5, None), short)
    assert out.count("success") == 2
    policy, task = seqa.load("runs/drawer"), "gym:metaworld:Meta-World/MT1"
    assert policy.interface.cameras[0].shape == [84, 84, 3]
    with Recipe.of(policy.settings, Mode.resolve("synthetic", task)).make() as env:
        first, other, again = (start_episode(env, 0, number)[0] for number in (1, 2, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/benchmark.md", "docs/testing.md"]
)
def test_python_examples(page, monkeypatch):
    class Brief(seqa.Agent):
        def __init__(self, *args, **settings):
            super().__init__(*args, **settings | TINY)

        def learn(self, steps, **options):
            return super().learn(12, **options)

        def evaluate(self, *args, episodes):
            return super().evaluate(*args, episodes=1)

    monkeypatch.setattr(seqa, "Agent", Brief, raising=False)
    (source,) = blocks(page, "python")
    names = {}
    exec(source, names)
    assert (
        names["env"].action_space.contains(names["action"])
        if "action" in names
        else names["obs"].any()
    )


@pytest.mark.slow
@pytest.mark.parametrize("source", ["clone", "git"])
def test_a_plain_install_trains(source, tmp_path):
    """In a new environment, with the default build of PyTorch, which brings Triton."""
    subprocess.run([sys.executable, "-m", "venv", "site"], check=True)
    target = ROOT if source == "clone" else f"git+{ROOT.as_uri()}"
    subprocess.run(["site/bin/pip", "install", "-q", target], check=True)
    variables = gl.user_environment()
    for words in (["train", *SHORT], ["report", "runs"], ["doctor"]):
        subprocess.run([tmp_path / "site/bin/seqa", *words], env=variables, check=True)
    (system,) = tmp_path.glob("runs/**/system.json")
    assert json.loads(system.read_text())["commit"]
