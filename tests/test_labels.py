"""Runs are resumed, skipped and pooled only if they are the same; others' files are left alone."""

import json
import shutil
import sys

import gymnasium
import pytest

import seqa
from seqa import accelerate
from seqa.cli import main
from seqa.experiments.results import read_results
from seqa.resolve import read_config, resolve
from seqa.training import provenance
from seqa.training.run import RunFolder
from tests.experiments.test_report import add_run, report
from tests.support import ROOT, SPOT, TINY, Spot, flags

pytestmark = pytest.mark.usefixtures("small_bank")


def configured(tmp_path, stored, **typed):
    RunFolder(tmp_path).describe(resolve(stored)[1], {})
    return resolve(*read_config(tmp_path / "config.json", typed))[1]


@pytest.mark.parametrize(
    "typed",
    [
        {"algo": "rad"}, {"algo": "seqa-plus"}, {"preset": "paper"}, {"task": "finger_spin"},
        {"task": SPOT}, {"jitter": "crop"}, {"consistency": False}, {},
    ],
)  # fmt: skip
def test_flags_beside_a_config_give_what_they_give_alone(typed, tmp_path):
    stored = {"algo": "seqa", "preset": "quick", "seed": 3, "discount": 0.5}
    settings = configured(tmp_path, stored, **typed)
    assert settings == resolve(stored | typed)[1]
    assert settings.chosen == stored | typed


def test_a_run_keeps_the_defaults_that_it_began_with(tmp_path, cli, capsys, monkeypatch):
    words = ["train", *flags(algo="drq", task=SPOT, keep_replay=True, out=tmp_path)]
    cli(*words, "--steps", 12, "--actor-lr", 0.007)
    before = RunFolder(tmp_path).config()["discount"]
    monkeypatch.setitem(seqa.presets.PRESETS["quick"], "discount", 0.123)
    assert main([*words, "--steps", "14"]) == 1
    assert "--actor-lr is 0.007 there" in capsys.readouterr().err
    cli(*words, "--steps", 14, "--actor-lr", 0.007)
    assert RunFolder(tmp_path).config()["discount"] == before


def test_the_resolved_precision_counts(tmp_path, cli, refused, monkeypatch):
    def words(command, bfloat16, *more):
        monkeypatch.setattr(accelerate, "has_bfloat16", lambda _: bfloat16)
        run = tmp_path / "gym_tests.support_Spot-v0/sac/0"
        out = run if command == "train" else tmp_path
        return [command, *flags(algo="sac", task=SPOT, steps=12, out=out), *more]

    cli(*words("train", False))
    for command in ("train", "sweep"):
        assert "--precision is float32 there and bfloat16" in refused(*words(command, True))
    assert "Already finished" in cli(*words("train", True, "--precision", "float32"))
    cli(*words("train", True, "--seed", 1, "--out", tmp_path / "other"))
    (experiment,), _ = read_results(tmp_path)
    assert experiment.methods == ["sac (precision=bfloat16)", "sac (precision=float32)"]


def limited(steps):
    return gymnasium.wrappers.TimeLimit(Spot(), steps)


def scaled(factor):
    return gymnasium.wrappers.ClipReward(Spot(), -factor, factor)


@pytest.mark.parametrize(
    "make", [Spot, limited, scaled, lambda value: gymnasium.make("Spot-v0", length=value)]
)
def test_an_environment_with_other_arguments_is_another_task(make, tmp_path):
    def learn(value, name, seed=0):
        seqa.Agent("sac", make(value), out=tmp_path / name, seed=seed, **TINY).learn(
            12, None, False
        )

    learn(3, "a"), learn(3, "a"), learn(3, "b", 1), learn(4, "c", 2)
    with pytest.raises(seqa.SeqaError, match="the environment is"):
        learn(4, "a")
    (experiment,), _ = read_results(tmp_path)
    assert sorted(map(len, experiment.cells.values())) == [1, 2]


def test_an_environments_text_is_not_written_down():
    assert "hunter2" not in str(provenance.environment(Spot(length="hunter2"), "python:Spot"))


METHOD = """
from seqa.algorithms.sac import SAC
WEIGHT = 1
STEPS = 10

def penalty(values):
    return WEIGHT * values.square().mean()

class Mine(SAC):
    def extra_critic_loss(self, batch, seen):
        return 2 * penalty(seen.values)

class Yours(Mine):
    pass
"""


@pytest.fixture
def write_method(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        (tmp_path / "mine.py").write_text(source)
        sys.modules.pop("mine", None)
        return provenance.method_source(seqa.algorithms.TABLE.find("mine:Yours")[1])

    return write


def test_a_methods_source_is_its_code_and_what_that_names(write_method):
    first = write_method(METHOD)
    for old, new in [("2 *", "3 *"), ("square", "abs"), ("WEIGHT = 1", "WEIGHT = 5")]:
        assert write_method(METHOD.replace(old, new)) != first
    assert write_method("# a remark\n" + METHOD.replace("STEPS = 10", "STEPS = 999")) == first


def test_an_edited_method_is_another_and_several_are_scored_at_once(write_method, cli, refused):
    def train(name, seed, folder):
        cli("train", *flags(algo=f"mine:{name}", task=SPOT, steps=12, seed=seed, out=folder))

    write_method(METHOD)
    train("Mine", 0, "exp/gym_tests.support_Spot-v0/mine_Mine/0")
    write_method(METHOD.replace("2 *", "30 *"))
    sweep = flags(algo="mine:Mine", task=SPOT, steps=12, out="exp")
    assert "the method's source is" in refused("sweep", *sweep)
    train("Mine", 1, "exp/b"), train("Yours", 0, "exp/c")
    (experiment,), _ = read_results(RunFolder("exp").path)
    assert len(experiment.methods) == 3
    words = ["--algo", "mine:Mine", "mine:Yours", "--task", SPOT, "--episodes", 1, "--json"]
    assert len(json.loads(cli("eval", "exp", *words))) == 3


def test_a_setting_that_one_run_lacks_keeps_it_apart(tmp_path):
    add_run(tmp_path, 1, seed=0, name="old"), add_run(tmp_path, 2, seed=1, actor_every=5)
    config = json.loads((tmp_path / "old/config.json").read_text())
    del config["actor_every"]
    (tmp_path / "old/config.json").write_text(json.dumps(config))
    assert len(read_results(tmp_path)[0][0].methods) == 2


def test_a_tasks_own_repeat_and_camera_do_not_split_a_method(tmp_path):
    for task in ("walker_walk", "finger_spin", SPOT):
        add_run(tmp_path, 1, task=task, action_repeat=2)
    assert read_results(tmp_path)[0][0].methods == ["seqa"]
    add_run(tmp_path, 1, task="walker_walk")
    assert len(read_results(tmp_path)[0][0].cells["seqa (action_repeat=None)", "walker_walk"]) == 1


def test_small_returns_keep_their_figures_and_nan_is_no_score(tmp_path, cli):
    add_run(tmp_path, 0.0123, algo="sac"), add_run(tmp_path, float("nan"), algo="drq")
    text = report(tmp_path, cli)
    assert "| walker_walk | 0.0123 |" in text and "nan" not in text
    assert "Untrained, having taken only random steps: drq, sac" in text


def test_a_run_records_its_version_and_commit(spot_run):
    system = RunFolder(spot_run).system()
    assert system["seqa"] == seqa.__version__
    assert len(system["commit"] or "") >= 40 or not (ROOT / ".git").exists()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("train", n) for n in ("mask.png", "system.json", "status.json", "scores/a", ".lock")),
        ("report", "index.html"), ("report", "scores.csv"), ("sweep", "sweep.json"),
    ],
)  # fmt: skip
def test_a_file_of_the_users_is_never_replaced(command, name, tmp_path, spot_run, refused):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    words = [spot_run] if command == "report" else flags(algo="sac", task=SPOT, steps=12)
    assert "another --out" in refused(command, *words, "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ['{"mine": 1}']


def test_other_files_and_runs_beside_a_run_are_kept_and_found(tmp_path, spot_run, cli):
    shutil.copytree(spot_run, tmp_path / "inner")
    words = ["train", *flags(algo="sac", task=SPOT, out=tmp_path)]
    cli(*words, "--steps", 12, "--keep-replay")
    mine = [
        ".draft.partial",
        "checkpoints/best.safetensors",
        "train.mp4",
        "report/figures/quick-14-a",
    ]
    for path in (tmp_path / name for name in mine):
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text("mine")
    cli(*words, "--steps", 14), cli("show", tmp_path, "--task", SPOT), cli("report", tmp_path)
    assert [(tmp_path / name).read_text() for name in mine] == ["mine"] * 4
    assert list(json.loads(cli("eval", tmp_path, "--task", SPOT, "--json"))) == [".", "inner"]


def test_a_run_that_failed_at_the_start_does_not_block_its_folder(tmp_path, cli, capsys):
    assert main(["train", *flags(task="gym:tests.support:Broken-v0", out=tmp_path)]) == 1
    assert "Finished" in cli("train", *flags(algo="sac", task=SPOT, steps=12, out=tmp_path))


def test_checkpoints_left_by_a_kill_at_the_finish_are_dropped_and_kept_ones_stay(tmp_path, cli):
    def train(name, *more):
        cli("train", *flags(algo="sac", task=SPOT, steps=12, out=tmp_path / name), *more)

    train("kept", "--keep-replay"), train("killed")
    shutil.copytree(tmp_path / "kept/checkpoints", tmp_path / "killed/checkpoints")
    train("kept"), train("killed")
    assert [path.parent.name for path in tmp_path.glob("*/checkpoints")] == ["kept"]
