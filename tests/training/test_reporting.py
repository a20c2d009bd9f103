import os
import re
import subprocess
import sys

import pytest
import torch

import seqa
from seqa.resolve import resolve
from seqa.training import loop, progress
from seqa.training.run import RunFolder
from tests.support import ROOT, SPOT, TINY, Spot, flags, launch


def test_tensorboard_and_wandb_get_the_rows(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    words = flags(algo="sac", task=SPOT, steps=20, tensorboard=True, wandb="tests", out=tmp_path)
    folders = {f"WANDB_{name}_DIR": str(tmp_path / "home") for name in ("CACHE", "CONFIG", "DATA")}
    process = launch("train", *words, env=folders)
    _, err = process.communicate()
    assert process.returncode == 0, err
    rows = [row for row in RunFolder(tmp_path).metrics() if row["kind"] == "train"]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train/return")
    assert [(e.step, e.value) for e in events] == [
        (r["step"], pytest.approx(r["return"])) for r in rows
    ]
    (record,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert repr(rows[-1]["return"]).encode()[:12] in record.read_bytes()


def test_wandb_ids_belong_to_a_run_and_the_users_own_run_stays_open(tmp_path):
    script = """
import shutil, wandb, seqa
from tests.support import SPOT, TINY
mine = wandb.init(project="mine")
for calls in (2, 1):
    agent = seqa.Agent("sac", SPOT, out="run", wandb="tests", **TINY)
    for _ in range(calls):
        agent.learn(12, progress=False)
        print(open("run/wandb/seqa.json").read().split('"')[3])
    shutil.rmtree("run")
mine.log({"still": 1})
assert wandb.run is mine
"""
    folders = {f"WANDB_{name}_DIR": str(tmp_path / "home") for name in ("CACHE", "CONFIG", "DATA")}
    variables = os.environ | folders | {"PYTHONPATH": str(ROOT)}
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=variables)
    first, resumed, repeated = re.findall(rb"^[0-9a-f]{12}$", said, re.M)
    assert first == resumed != repeated


def test_the_forecast_precedes_the_first_step_and_leaves_no_trace(monkeypatch, caplog):
    def train():
        return (
            seqa.Agent("drq", Spot(), **TINY).learn(15, progress=False).policy.method.state_dict()
        )

    plain = train()
    monkeypatch.setattr(loop, "FORECAST_UPDATES", 1)
    monkeypatch.setattr(progress, "DAY", 1e-9)
    torch.testing.assert_close(train(), plain, rtol=0, atol=0)
    assert len(caplog.messages) == 1 and "the run will take" in caplog.text


def test_a_run_of_days_says_so_at_once_in_plain_lines(monkeypatch, caplog, capsys):
    clock = iter(range(1000))
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    display = progress.Display(resolve({})[1], visible=True)
    for update in range(1, 11):
        display.tick(1000, update, 500_000 - update)
    monkeypatch.undo()
    assert caplog.messages == [
        "At this speed the run will take 5.8 days. --preset quick takes minutes on a laptop."
    ]
    assert (
        capsys.readouterr().err.splitlines()[-1]
        == "step 1,000/500,000  4,000 frames  1.0 steps/s  5.8 days left"
    )
