import contextlib
import io
import os
import signal
import subprocess
import time

import psutil
import pytest
import torch

from seqa import SeqaError
from seqa.cli import main
from seqa.envs import data
from seqa.experiments import backends
from seqa.experiments.sweep import plan
from seqa.training.run import LOCK, RunFolder, find_runs
from tests.support import ROOT, SPOT, flags, launch, wait_until
from tests.training.test_resume import assert_same_run

BROKEN = "gym:tests.support:Broken-v0"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def test_local_sweep_names_folders_survives_a_failure_and_skips_what_is_done(tmp_path, capsys):
    words = [
        "sweep",
        "--tasks",
        SPOT,
        BROKEN,
        "--algos",
        "sac+noise",
        *flags(steps=12, noise=[True, False], out=tmp_path),
    ]
    assert main(words) == 1
    table = capsys.readouterr().out
    assert "2 failed, 2 finished" in table and "Make its rewards finite" in table
    done = tmp_path / "gym_tests.support_Spot-v0" / "sac+noise,noise=False" / "0"
    assert RunFolder(done).config()["noise"] is False
    written = (done / "log.txt").stat().st_mtime_ns
    assert main([word for word in words if word != BROKEN]) == 0
    assert (done / "log.txt").stat().st_mtime_ns == written


def test_a_stopped_sweep_saves_its_runs_and_resumes(tmp_path, cli):
    words = ["sweep", "--tasks", SPOT, "--algos", "sac", *flags(steps=600, out=tmp_path)]
    process = launch(*words)
    wait_until(lambda: any(run.metrics() for run in find_runs(tmp_path)))
    process.terminate()
    assert "1 stopped" in process.communicate()[0]
    assert "1 finished" in cli(*words)
    assert "Resuming" in (find_runs(tmp_path)[0].path / "log.txt").read_text()


@pytest.mark.parametrize(("study", "runs"), [("table2", 180), ("table3", 150), ("fig4", 360)])
def test_studies_dry_run(study, runs, tmp_path, cli):
    out = cli("sweep", "--study", study, "--dry-run", "--out", tmp_path)
    assert f"{runs} new" in out and "Memory: up to" in out and "Disk: up to" in out
    assert not list(tmp_path.iterdir())


def test_a_study_verifies_its_data_before_any_job(tmp_path, refused, monkeypatch):
    monkeypatch.setattr(data, "RETRY_SECONDS", ())
    assert "is missing" in refused(
        "sweep", "--study", "table3", "--preset", "quick", "--out", tmp_path
    )
    assert not list(tmp_path.iterdir())


def test_a_config_file_gives_the_settings_that_are_not_swept(tmp_path, cli):
    (tmp_path / "c.toml").write_text('algo = "sgqn"\nsteps = "7k"\neval-modes = ["train"]')
    out = cli("sweep", "--config", tmp_path / "c.toml", "--quantile", 0.8, 0.9, "--dry-run")
    assert "sgqn,quantile=0.8/0  new    0/7,000" in out and "2 new" in out


def test_a_numbered_device_is_that_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    (job,) = plan({"device": ["cuda:1"]}, tmp_path)
    assert backends.local_gpus([job]) == ["7"] and "--device=cuda" in job.on().command()
    with pytest.raises(SeqaError, match="no device cuda:2"):
        backends.local_gpus(plan({"device": ["cuda:2"]}, tmp_path))


@pytest.mark.parametrize(("address", "joined"), [("", ["auto"]), ("local", [])])
def test_ray_is_only_ever_joined(address, joined, tmp_path, monkeypatch):
    asked = []

    def init(address, **_):
        asked.append(address)
        raise ConnectionError("none is running")

    monkeypatch.setattr("ray.init", init)
    monkeypatch.setenv("RAY_ADDRESS", address)
    words = flags(task=SPOT, backend="ray", out=tmp_path)
    with contextlib.redirect_stderr(io.StringIO()) as said:
        assert main(["sweep", *words]) == 1
    assert "--backend local" in said.getvalue() and asked == joined


def holder_of(run):
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and any(
                f.path == str(run.path / LOCK) for f in process.open_files()
            ):
                return process
    return None


def first_saved_run(root):
    root.mkdir(exist_ok=True)

    def saved():
        return [run for run in find_runs(root) if run.status()["step"] > 0]

    wait_until(saved)
    return saved()[0]


@pytest.fixture
def loopback_ray(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps every node on loopback
    # That process asks cloud metadata addresses where it runs, even with usage statistics off.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)


def test_ray_resumes_a_killed_worker_on_a_two_node_cluster(tmp_path, cli, loopback_ray):
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80_000_000}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    words = ["--task", SPOT, "--algo", "drq", *flags(steps=1500, checkpoint_seconds=0.3)]
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(cluster.shutdown)
        cluster.add_node(**node)
        sweep = launch(
            "sweep",
            *words,
            "--seeds",
            0,
            1,
            "--backend",
            "ray",
            "--ray-address",
            cluster.address,
            "--out",
            tmp_path / "ray",
        )
        cleanup.callback(sweep.kill)
        victim = first_saved_run(tmp_path / "ray")
        holder_of(victim).send_signal(signal.SIGKILL)
        out, err = sweep.communicate(timeout=480)
    assert "2 finished" in out, err
    assert "Resuming" in (victim.path / "log.txt").read_text()
    cli("train", *words, "--seed", victim.config()["seed"], "--out", tmp_path / "straight")
    assert_same_run(victim.path, tmp_path / "straight")


@pytest.mark.slow
def test_slurm_requeues_a_signalled_job(tmp_path, cli):
    """Needs a running Slurm whose nodes see this folder. docs/sweeps.md shows a one-node setup."""
    words = ["--task", SPOT, "--algo", "drq", *flags(steps=1500, checkpoint_seconds=0.3)]
    sweep = launch(
        "sweep",
        *words,
        "--backend",
        "slurm",
        "--slurm",
        "time=30",
        "mem=1G",
        "--out",
        tmp_path / "slurm",
    )
    victim = first_saved_run(tmp_path / "slurm")
    (job,) = {file.name.split("_")[0] for file in tmp_path.glob("slurm/.slurm/*_log.out")}
    subprocess.run(["scancel", "--signal=USR2", job], check=True)
    while sweep.poll() is None:  # Slurm holds a requeued job for two minutes unless told not to
        subprocess.run(["scontrol", "update", f"job={job}", "StartTime=now"], capture_output=True)
        time.sleep(2)
    out, err = sweep.communicate()
    assert "1 finished" in out, err
    assert "Resuming" in (victim.path / "log.txt").read_text()
    cli("train", *words, "--out", tmp_path / "straight")
    assert_same_run(victim.path, tmp_path / "straight")
