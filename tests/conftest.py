import os

import pytest
import torch

from seqa.cli import main
from seqa.overlays import OverlayBank
from tests.support import SHARED, SPOT, flags

torch.set_num_threads(1)
# No test may reach the network: a file that is not here fails to download at once.
os.environ["SEQA_DATA_URL"] = "file:///nonexistent"
os.environ["SEQA_DATA"] = str(SHARED / "dmcgb")
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"


@pytest.fixture
def small_bank(monkeypatch):
    monkeypatch.setattr(OverlayBank, "CHUNKS", 2)


@pytest.fixture
def cli(capsys):
    """Runs a command that must succeed, and returns what it printed."""

    def run(*words):
        code = main(list(map(str, words)))
        out, err = capsys.readouterr()
        assert code == 0, err
        return out

    return run


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail, and returns its one line."""

    def run(*words):
        assert main(list(map(str, words))) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.fixture(scope="session")
def spot_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("spot")
    assert main(["train", *flags(algo="drq", task=SPOT, steps=30, out=out)]) == 0
    return out


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("cartpole")
    assert (
        main(["train", *flags(task="Cartpole-Swingup", action_repeat=50, steps=25, out=out)]) == 0
    )
    return out
