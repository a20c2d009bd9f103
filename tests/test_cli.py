import json
import shutil
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

import seqa
from seqa import media
from seqa.cli import COMMANDS, main
from seqa.resolve import resolve
from seqa.training import resources
from seqa.training.run import RunFolder
from tests.support import SPOT, flags, launch, needs_shared


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        ("trian", "Did you mean 'train'"),
        ("train --algo seqq", "Did you mean 'seqa'"),
        ("train --task walker_wlk", "Did you mean 'walker_walk'"),
        ("train --preset quik", "Did you mean 'quick'"),
        ("train --eval-modes video_hrad", "Did you mean 'video_hard'"),
        ("train --batchsize 3", "Did you mean '--batch-size'"),
        ("train --steps 0", "--steps must be at least 1"),
        ("train --steps 1.5", "whole number"),
        ("train --discount nan", "must be a number"),
        ("train --discount 1.5", "at most 1"),
        ("train --image-size 20", "leave nothing"),
        ("train --device gpu", "--device cpu"),
        ("train --task reacher_easy --eval-modes shift_hard", "exists only for"),
        ("train --task gym:Nope-v0", "Cannot make"),
        ("train --task gym:CartPole-v1 --learner sac", "continuous actions"),
        ("train --algo nowhere:Method", "Cannot import"),
        ("train --algo json:JSONDecoder", "no subclass"),
        ("train --preset quick --overlays .", "holds no"),
        ("train --replay-capacity 5e9 --steps 5e9 --algo sac", "GB of memory"),
        ("train --config missing.toml", "Cannot read"),
        ("train --batch-size 65536 --image-size 512", "An update needs over"),
        ("train --eval-episodes 1e9", "at most 100000"),
        ("eval . --episodes 1e9", "at most 100000"),
        ("eval missing", "does not exist"),
        ("eval .", "no trained run"),
        ("eval . --episodes 0", "at least 1"),
        ("show .", "Cannot read"),
        ("export", "required"),
        ("report .", "holds no runs"),
        ("sweep --study table4", "Did you mean"),
        ("sweep --algos sac --quantile 0.9", "Unknown option"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(words, cure, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cure in refused(*words.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: seqa {command}" in capsys.readouterr().out


def test_names_and_numbers_as_people_type_them():
    for task in ("walker-walk", "Walker_Walk"):
        assert resolve({"task": task})[1].task == "walker_walk"
    assert resolve({"task": "cup_catch", "algo": "SVEA"})[1].task == "ball_in_cup_catch"
    assert {
        resolve({"steps": steps})[1].steps for steps in ("500k", "5e5", "0.5M", "500_000", 5e5)
    } == {500_000}


def test_a_different_run_is_refused_by_name(spot_run, refused):
    line = refused("train", *flags(algo="drq", task=SPOT, steps=30, batch_size=4, out=spot_run))
    assert "--batch-size is 8 there and 4 here" in line


def test_a_small_disk_is_refused_with_the_sizes(tmp_path, refused, monkeypatch):
    monkeypatch.setattr(resources, "free_disk", lambda _: 10**8)
    line = refused(
        "train",
        "--algo",
        "sac",
        "--task",
        SPOT,
        "--steps",
        "50k",
        "--replay-capacity",
        "50k",
        "--out",
        tmp_path,
    )
    assert "need 1.3 GB" in line and "0.1 GB is free" in line


def test_config_files_and_flags(tmp_path, spot_run, cli):
    cli("train", "--config", spot_run / "config.json", "--task", SPOT, "--out", tmp_path / "again")
    assert (tmp_path / "again/policy.safetensors").read_bytes() == (
        spot_run / "policy.safetensors"
    ).read_bytes()
    file = tmp_path / "MINE.TOML"
    file.write_text(
        'algo = "sac+noise"\nsteps = "0.012k"\nobs-noise = 0.5\nseed = 3\n', encoding="utf-8-sig"
    )
    cli("train", "--config", file, *flags(task=SPOT, seed=4, out=tmp_path / "toml"))
    config = RunFolder(tmp_path / "toml").config()
    assert [config[name] for name in ("algo", "steps", "obs_noise", "seed")] == [
        "sac+noise",
        12,
        0.5,
        4,
    ]


def test_a_file_never_causes_an_import(tmp_path, spot_run, refused, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bystander.py").write_text("")
    (tmp_path / "c.toml").write_text('algo = "bystander:Method"')
    assert "--algo bystander:Method" in refused("train", "--config", "c.toml")
    policy = seqa.load(spot_run)
    policy.settings.task = "gym:bystander:Env-v0"
    policy.save("task.safetensors")
    assert "--task gym:bystander:Env-v0" in refused("eval", "task.safetensors")
    policy.settings.algo = "bystander:Method"
    policy.save("algo.safetensors")
    assert "--algo bystander:Method" in refused("export", "algo.safetensors", "x.onnx")
    assert "bystander" not in sys.modules


def test_foreign_truncated_and_future_files(tmp_path, spot_run, refused):
    file = tmp_path / "p.safetensors"
    file.write_bytes((spot_run / "policy.safetensors").read_bytes()[:-10])
    assert "Cannot read" in refused("eval", file)
    safetensors.torch.save_file({"w": torch.zeros(1)}, file)
    assert "not written by seqa" in refused("eval", file)
    safetensors.torch.save_file({}, file, {"seqa": '{"format": 99}'})
    assert "Upgrade" in refused("eval", file)
    (tmp_path / "config.json").write_text('{"name": "something else"}')
    assert "not written by seqa" in refused("train", "--out", tmp_path)


def test_the_number_of_workers_changes_no_return(cartpole_run, cli):
    def returns(workers):
        words = ("--modes", "synthetic", "--episodes", 5, "--rendering", "fast", "--json")
        return json.loads(cli("eval", cartpole_run, *words, "--workers", workers))["synthetic"][
            "returns"
        ]

    alone = returns(1)
    assert len(set(alone)) == 5
    assert returns(3) == alone


@needs_shared
def test_a_folder_of_runs_is_scored_for_the_report(tmp_path, cartpole_run, cli):
    for name in "ab":
        shutil.copytree(cartpole_run, tmp_path / name)
    words = ("--modes", "video_hard", "--clips", "31-49", "--episodes", 2, "--workers", 1, "--json")
    scores = json.loads(cli("eval", tmp_path, *words))
    assert scores["a"] == scores["b"]
    assert scores["a"]["video_hard"]["test_data"] == "clips 31-32"
    assert scores["a"]["video_hard"] in RunFolder(tmp_path / "a").scores()


@pytest.mark.parametrize("name", ["film.mp4", "film.GIF"])
def test_show_films_the_observation_the_mask_and_their_product(name, tmp_path, cartpole_run, cli):
    cli("show", cartpole_run, "--mode", "synthetic", "--steps", 6, "--out", tmp_path / name)
    frames = list(media.read_video(tmp_path / name))
    assert len(frames) == 6
    image, mask, product = np.split(frames[-1] / 255, 3, axis=1)
    assert np.abs(image * mask - product).mean() < 0.03 < image.std()


def test_doctor_reports_and_names_the_cure_for_a_bad_renderer(cli):
    out = cli("doctor")
    assert all(topic in out for topic in ("device", "precision", "ms a frame", "data"))
    process = launch("doctor", env={"MUJOCO_GL": "nonsense"})
    out, err = process.communicate()
    assert process.returncode == 1 and "Unset MUJOCO_GL" in out and "Traceback" not in err
