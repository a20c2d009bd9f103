"""The documentation's examples run, with tiny settings in place of their long ones."""

import json
import re
import shlex
import subprocess
import sys

import pytest

import seqa
from seqa.envs import gl
from tests.support import ROOT, TINY, flags

SHORT = flags(steps=12, action_repeat=250)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def run_commands(page, cli):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("seqa ")]
    extra = {"train": SHORT, "sweep": [*SHORT, "--seeds", 0], "eval": ["--episodes", 1]}
    return "".join(cli(*words, *extra.get(words[0], [])) for words in commands)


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
    assert "runs/ddpg  synthetic:" in run_commands("docs/learners.md", cli)
    assert seqa.load("runs/ddpg", learner="ddpg:DDPG").settings.spread == 0.3


def test_readme_commands(tmp_path, cli):
    run_commands("README.md", cli)
    assert {".onnx", ".mp4", ".html"} <= {path.suffix for path in tmp_path.rglob("*")}


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/benchmark.md"])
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
