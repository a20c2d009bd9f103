"""Runs stored by earlier releases act as they did, and go on with the same updates."""

import json
import shutil
import tarfile

import numpy as np
import pytest

from seqa.training.run import RunFolder
from tests.fixtures import record
from tests.support import ROOT, SPOT, flags

ARCHIVES = sorted((ROOT / "tests" / "fixtures").glob("methods-*.tar.xz"))


def runs_in(archive):
    with tarfile.open(archive) as tar:
        return [name.split("/")[1] for name in tar.getnames() if name.endswith("expected.json")]


STORED = [(archive, run) for archive in ARCHIVES for run in runs_in(archive)]


@pytest.mark.parametrize(("archive", "name"), STORED, ids=lambda x: getattr(x, "name", x))
def test_a_stored_run_acts_and_resumes(archive, name, tmp_path, small_bank):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    run = tmp_path / name
    expected = json.loads((run / "expected.json").read_text())
    np.testing.assert_allclose(record.actions(run), expected["actions"], atol=1e-5)
    np.testing.assert_allclose(record.next_rows(run), expected["rows"], rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(record.actions(run), expected["then"], atol=2e-3)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda x: x.name)
def test_a_stored_seqa_plus_run_resumes_by_its_first_command(archive, tmp_path, cli, small_bank):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    run = tmp_path / "seqa-plus"
    values = record.SMALLEST | {
        "steps": 25,
        "best_episodes": RunFolder(run).config()["best_episodes"],
    }
    cli("train", *flags(**values, algo="seqa-plus", task=SPOT, out=run))
    expected = json.loads((run / "expected.json").read_text())
    np.testing.assert_allclose(record.actions(run), expected["then"], atol=2e-3)
