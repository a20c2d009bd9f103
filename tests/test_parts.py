"""Choosing a learner and an encoder; discrete actions; a method's own figures; adaptation."""

import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

import seqa
from seqa.algorithms.drq import DrQ
from seqa.learners.td3 import TD3
from seqa.resolve import resolve
from seqa.training.run import RunFolder
from tests.algorithms.test_learning import LEARNING
from tests.support import CHOICES, SPOT, TINY, Spot, flags, named, with_choices

pytestmark = pytest.mark.usefixtures("small_bank")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"algo": "seqa", "encoder": "vit", "patch_size": 8}, "made for convolutions"),
        ({"algo": "simgrl", "encoder": "vit", "patch_size": 8}, "made for convolutions"),
        ({"algo": "pad", "encoder": "vit", "patch_size": 8}, "made for convolutions"),
        ({"algo": "seqa-plus", "encoder": "vit", "patch_size": 8}, "Leave --encoder out"),
        ({"algo": "svea", "encoder": "vit", "patch_size": 5}, "must divide"),
        ({"algo": "pad", "conv_layers": 1}, "Raise --conv-layers"),
        ({"learner": "dqn"}, "for discrete actions"),
        ({"learner": "td3", "task": CHOICES}, "for continuous actions"),
        ({"learner": "td3", "alpha_lr": 0.1}, "--alpha-lr"),
        ({"learner": "ppo"}, "sac, td3, dqn"),
        ({"learner": "tests.support:Spot"}, "no subclass"),
    ],
)
def test_a_pair_that_makes_no_sense_is_refused(settings, cause, tmp_path, refused):
    assert cause in refused("train", *flags(**{"task": SPOT} | settings, out=tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_a_sweep_gives_each_learner_its_own_settings_and_column(tmp_path, cli):
    grid = flags(algo="drq", task=SPOT, learner=["sac", "td3"], last_noise=0.4, steps=12)
    cli("sweep", *grid, "--jobs", 1, "--out", tmp_path)
    sac, td3 = (json.loads(path.read_text()) for path in sorted(tmp_path.rglob("config.json")))
    assert "last_noise" not in sac and "alpha_lr" not in td3 and td3["last_noise"] == 0.4
    cli("report", tmp_path)
    assert "drq (learner=td3)," in (tmp_path / "report" / "scores.csv").read_text()


def test_a_sweep_plans_each_encoder_at_its_own_size(tmp_path, cli):
    out = cli(
        "sweep", "--algos", "svea", "--encoders", "cnn", "vit", "--dry-run", "--out", tmp_path
    )
    assert "svea,encoder=vit/0" in out and "svea,encoder=cnn/0" in out


def test_a_config_follows_its_task_to_another_learner(tmp_path, cli):
    cli("train", *flags(algo="drq", task=CHOICES, steps=12, out=tmp_path / "a"))
    words = ["--config", tmp_path / "a/config.json", "--task", SPOT, "--out", tmp_path / "b"]
    cli("train", *words)
    assert [RunFolder(tmp_path / name).config()["learner"] for name in "ab"] == ["dqn", "sac"]


@pytest.mark.parametrize(
    "values",
    [
        {"algo": "drq", "learner": None},
        {"algo": "seqa-plus"},
    ],
    ids=named,
)
def test_an_exported_policy_still_sees(values, tmp_path, cli):
    env = with_choices(Spot()) if "learner" in values else Spot()
    agent = seqa.Agent(env=env, **LEARNING | values | {"discount": 0.0})
    agent.learn(400, progress=False).save(tmp_path / "policy.safetensors")
    cli("export", tmp_path, tmp_path / "policy.onnx")
    session, total = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), 0
    for seed in range(12):
        obs = env.reset(seed=seed)[0]
        obs[: 2 * (seed % 2), :, 2] = 60  # seqa-plus sees a strange frame through its masker
        (action,) = session.run(None, {"pixels": np.stack([obs] * 3)[None]})[0]
        agent.reset()
        np.testing.assert_allclose(action, agent.predict(obs), atol=1e-4, rtol=0)
        assert env.action_space.contains(action)
        total += env.step(action)[1]
    assert total > 8


def test_a_discrete_policy_refuses_other_choices():
    agent = seqa.Agent("drq", with_choices(Spot()), **TINY)
    other = gymnasium.wrappers.TransformAction(Spot(), float, gymnasium.spaces.Discrete(3))
    for env in (other, Spot()):
        with pytest.raises(seqa.SeqaError, match="Choose one with the same body"):
            agent.evaluate(env)


@pytest.mark.parametrize("values", [{"learner": "td3"}, {"task": CHOICES}], ids=named)
def test_schedules_resume_bit_identically(values, tmp_path, cli):
    def weights(name, *stages):
        for steps in stages:
            settings = {"algo": "drq", "task": SPOT, "keep_replay": True} | values
            cli("train", *flags(**settings, steps=steps, out=tmp_path / name))
        return seqa.load(tmp_path / name).method.state_dict()

    torch.testing.assert_close(weights("parts", 13, 24), weights("whole", 24), rtol=0, atol=0)


class Cautious(TD3):
    class Settings(TD3.Settings):
        first_noise: float = 0.5
        discount: float = 0.7


def test_a_learner_of_ones_own_is_loaded_only_by_name(tmp_path):
    assert resolve({"algo": "svea", "learner": Cautious})[1].discount == 0.7
    seqa.Agent("drq", Spot(), learner=Cautious, out=tmp_path, **TINY).learn(12, progress=False)
    assert RunFolder(tmp_path).system()["method_source"]
    with pytest.raises(seqa.SeqaError, match="give --learner"):
        seqa.load(tmp_path)
    assert seqa.load(tmp_path, learner=Cautious).settings.first_noise == 0.5


def test_every_loss_and_figure_is_logged_by_name():
    class Watchful(DrQ):
        logged = ("weight",)

        def extra_critic_loss(self, batch, seen):
            self.log("weight", torch.tensor([2.0, 4.0]))
            return 0.0

    def last_row(algo):
        rows = []
        seqa.Agent(algo, Spot(), **TINY).learn(15, rows.append, progress=False)
        return rows[-1]

    assert last_row(Watchful)["weight"] == 3
    losses = {name.removesuffix("_loss") for name in last_row("sgqn") if name.endswith("_loss")}
    assert losses == {"critic", "consistency", "actor", "alpha", "saliency", "forecast"}
    Watchful.logged = ()
    with pytest.raises(seqa.SeqaError, match="`logged`"):
        last_row(Watchful)


def test_pad_adapts_within_an_episode_and_forgets_after_it(tmp_path, cli):
    cli(
        "train",
        *flags(algo="pad", task=SPOT, steps=12, aux_lr=0.02, shared_features=False, out=tmp_path),
    )
    policy, env, random = seqa.load(tmp_path), Spot(numbered=True), torch.get_rng_state()

    def play(episode):
        policy.reset()
        obs, total = env.reset(seed=42, options={"episode": episode})[0], 0
        for _ in range(5):
            obs, reward, *_ = env.step(policy.predict(obs))
            total += reward
        return total

    def scored(*words):
        out = cli("eval", tmp_path, "--task", SPOT, "--episodes", 2, "--json", *words)
        return json.loads(out)["train"]

    adapted = [play(2), play(1)][::-1]
    assert torch.equal(random, torch.get_rng_state())
    assert scored()["returns"] == pytest.approx(adapted, abs=1e-5)
    policy.adapt = False
    frozen = scored("--no-adapt")
    assert frozen["returns"] == pytest.approx([play(1), play(2)], abs=1e-5)
    assert frozen["test_data"] == "not adapting" and abs(frozen["returns"][0] - adapted[0]) > 1e-3


def test_adaptation_descends_the_inverse_loss_in_the_shared_layers_alone():
    agent = seqa.Agent("pad", Spot(), **TINY | {"n_step": 1, "jitter": "none"})
    frames = [Spot().reset(seed=seed)[0] for seed in (0, 1)]
    agent.predict(frames[0]), agent.predict(frames[1])
    method, (adaptation,) = agent.policy.method, agent.policy.adaptations
    pairs = zip(method.named_parameters(), adaptation.method.parameters(), strict=True)
    moved = {name for (name, before), after in pairs if not torch.equal(before, after)}
    assert {name for name in moved if name.startswith(("critic", "actor", "target"))} == {
        "critic.trunk.0.weight", "critic.trunk.0.bias",
    }  # fmt: skip
