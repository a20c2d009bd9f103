"""Several cameras, goals, success, the best policy and fine-tuning."""

import json

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import seqa
from seqa.envs.numbering import start_episode
from seqa.training.evaluation import Evaluator
from seqa.training.run import RunFolder
from tests.support import SPOT, TINY, TWO_VIEWS, Spot, TwoViews, flags

QUICK_STUDY = {"steps": 250, "random_steps": 60, "batch_size": 32, "discount": 0, "n_step": 1}
pytestmark = pytest.mark.usefixtures("small_bank")


@pytest.fixture(scope="module")
def two_views(tmp_path_factory):
    out = tmp_path_factory.mktemp("two-views")
    seqa.Agent("drq", TWO_VIEWS, out=out, **TINY | QUICK_STUDY).learn(400, progress=False)
    return out


def test_two_cameras_solve_what_one_cannot_and_onnx_agrees(two_views, tmp_path, cli):
    score = seqa.load(two_views).evaluate(TwoViews(), 40, seed=5)
    assert score["success"] >= 0.9
    one_eyed = seqa.Agent("drq", TwoViews(), image_key="pixels/front", **TINY | QUICK_STUDY)
    assert 0.25 < one_eyed.learn(400, progress=False).evaluate(episodes=40)["success"] < 0.75

    cli("export", two_views, tmp_path / "policy.onnx")
    assert onnx.load(tmp_path / "policy.onnx").opset_import[0].version == 18
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert [it["range"] for it in facts["images"].values()] == ["0 to 255", "metres"]
    env, returns, successes = TwoViews(), [], []
    for episode in range(1, 41):
        history, total = [start_episode(env, 5, episode)[0]] * facts["frame_stack"], 0
        for _ in range(3):
            inputs = {
                name: np.stack([seen["pixels"][it["key"][7:]] for seen in history[-3:]])[None]
                for name, it in facts["images"].items()
            }
            action = session.run(None, inputs | {"state": history[-1]["agent_pos"][None]})[0][0]
            seen, reward, _, _, info = env.step(action)
            history, total = [*history, seen], total + reward
        returns.append(total)
        successes.append(info["is_success"])
    assert np.mean(successes) == score["success"]
    assert np.allclose(returns, score["returns"], atol=1e-3)


@pytest.mark.parametrize("algo", ["seqa", "seqa-printed", "sgqn", "madi", "simgrl", "soda", "pad"])
def test_methods_take_several_cameras_and_resume(algo, tmp_path):
    def agent(out):
        return seqa.Agent(algo, TwoViews(), out=tmp_path / out, **TINY)

    agent("parted").learn(12, progress=False)
    agents = [agent(out).learn(14, progress=False) for out in ("parted", "whole")]
    seen = TwoViews().reset(seed=0)[0]
    assert np.array_equal(*(it.predict(seen) for it in agents))
    mask = seqa.load(tmp_path / "whole").mask(seen)
    assert mask.shape == (2, 16, 16) and 0 <= mask.min() < mask.max() <= 1


def test_depth_is_read_in_its_unit_and_holes_are_harmless(two_views):
    interface, seen = seqa.load(two_views).interface, TwoViews().reset(seed=0)[0]
    seen["pixels"]["wrist_depth"][0, :5] = [np.nan, 0, 0.25, 3, np.inf]
    assert interface.read(seen)[0].pixels[0, 3:, 0, :5].tolist() == [[0, 0, 51, 191, 255]] * 3
    millimetres = torch.full((1, 16, 16), 250, dtype=torch.uint16)
    assert (interface.view(millimetres, "hw", "millimetres") == 51).all()


class Goal(gymnasium.Wrapper):
    """No image is observed. The goal says whether to point at the bar or away from it."""

    render_mode = "rgb_array"

    def __init__(self):
        super().__init__(Spot(length=2))
        vector = spaces.Box(-1, 1, (1,))
        self.observation_space = spaces.Dict(observation=vector, desired_goal=vector)

    def observe(self, frame):
        self.frame, self.goal = frame, self.np_random.choice([-1, 1])
        return {"observation": np.float32([self.env.side]), "desired_goal": np.float32([self.goal])}

    def render(self):
        return self.frame

    def reset(self, **options):
        return self.observe(self.env.reset(**options)[0]), {}

    def step(self, action):
        frame, reward, *rest = self.env.step(action)
        reward *= self.goal
        return self.observe(frame), reward, *rest


def test_a_goal_environment_keeps_its_goal_beside_the_render():
    settings = TINY | QUICK_STUDY | {"steps": 400, "state_keys": ["desired_goal"]}
    agent = seqa.Agent("drq", Goal(), **settings).learn(progress=False)
    assert agent.policy.interface.state_sizes == {"desired_goal": 1}
    assert agent.evaluate(episodes=30)["mean"] > 1
    vector = gymnasium.vector.SyncVectorEnv([Goal] * 2)
    assert agent.evaluate(vector, 4) == agent.evaluate(episodes=4)
    with pytest.raises(seqa.SeqaError, match="Did you mean 'desired_goal'"):
        seqa.Agent("drq", Goal(), state_keys="desired", **TINY)


class Reporting(gymnasium.Wrapper):
    def __init__(self, key, moment):
        super().__init__(Spot())
        self.key, self.moment = key, moment

    def step(self, action):
        *outcome, _ = self.env.step(action)
        return *outcome, {self.key: np.float32(self.env.time == self.moment)}


@pytest.mark.parametrize("repeat", [1, 2])
def test_success_follows_the_convention_of_its_key(repeat):
    agent = seqa.Agent("drq", Spot(), action_repeat=repeat, **TINY)
    assert "success" not in agent.evaluate(episodes=1)
    cases = [("success", 1, 1), ("success", 9, 0), ("is_success", 1, 0), ("is_success", 5, 1)]
    for key, moment, rate in cases:
        assert agent.evaluate(Reporting(key, moment), 2)["success"] == rate


def test_success_and_modes_reach_logs_scores_and_pages(two_views, cli, tmp_path):
    rows = RunFolder(two_views).metrics()
    assert {row["kind"] for row in rows if "success" in row} == {"train", "eval"}
    given = [two_views, "--task", TWO_VIEWS, "--episodes", 4]
    printed = json.loads(cli("eval", *given, "--modes", "sensor+light", "--json"))["light+sensor"]
    policy = seqa.load(two_views)
    assert printed["returns"] == policy.evaluate(TWO_VIEWS, 4, mode="light+sensor")["returns"]
    assert printed["returns"] == policy.evaluate(TwoViews(), 4, mode="light+sensor")["returns"]
    assert printed["returns"] != policy.evaluate(TwoViews(), 4)["returns"]
    copies = gymnasium.make_vec(
        "TwoViews-v0", 3, wrappers=[lambda e: seqa.perturb(e, "light+sensor")]
    )
    assert printed["returns"] == policy.evaluate(copies, 4)["returns"]
    with pytest.raises(seqa.SeqaError, match="never causes an import"):
        policy.evaluate()

    out = cli("stress", *given)
    assert "nudge+light+sensor: " in out and "success 100%" in out and "info['foreground']" in out
    page, scores = (two_views / "stress.html").read_text(), RunFolder(two_views).scores()
    ranked = sorted((s["success"], s["mean"], s["mode"]) for s in scores if len(s["returns"]) == 4)
    places = [page.index(f'alt="{mode}"') for *_, mode in ranked if mode != "light+sensor"]
    assert len(places) == page.count("data:image/webp") == 5 and places == sorted(places)
    cli("report", two_views, "--out", tmp_path)
    assert "4 episodes): success rate" in (tmp_path / "tables.md").read_text()


def test_environment_arguments_reach_runs_sweeps_and_evaluation(tmp_path, cli, refused):
    words = flags(algo="drq", task=SPOT, steps=12, env_kwargs=["length=2", "reward_scale=0"])
    cli("sweep", *words, "--out", tmp_path)
    (run,) = (RunFolder(path.parent) for path in tmp_path.rglob("config.json"))
    assert run.config()["env_kwargs"] == {"length": 2, "reward_scale": 0}
    assert [row["return"] for row in run.metrics()] == [0] * 7
    given = [run.path, "--task", SPOT, "--json", "--episodes", 2]
    assert json.loads(cli("eval", *given, "--env-kwargs", "reward_scale=5"))["train"]["mean"]
    assert len(run.scores()) == 1
    for task, pair, cure in [
        (SPOT, "lenght=2", "Check --env-kwargs"),
        (SPOT, "length", "KEY=VALUE"),
        ("walker_walk", "a=1", "for Gymnasium tasks"),
    ]:
        assert cure in refused(
            "train", "--task", task, "--env-kwargs", pair, "--out", tmp_path / "x"
        )


def test_the_best_policy_is_kept_by_episodes_of_its_own(tmp_path, cli, monkeypatch):
    play, choices = Evaluator.play, []

    def staged(self, policy, mode, episodes, rendering=None, seed=None):
        summary = play(self, policy, mode, episodes, rendering, seed)
        if seed is not None:
            choices.append((mode.name, seed))
            summary["mean"] = {12: 29, 24: 156, 36: 29}[policy.step]
        return summary

    monkeypatch.setattr(Evaluator, "play", staged)
    words = flags(algo="drq", task=SPOT, eval_modes="light")
    out = cli("train", *words, "--steps", 36, "--eval-every", 12, "--out", tmp_path / "long")
    assert "step 24 did better" in out and choices == [("train", 1_000_003)] * 3
    cli("train", *words, "--steps", 24, "--out", tmp_path / "short")
    best, short, last = (
        seqa.load(tmp_path / name, best=best).predict(Spot().reset(seed=0)[0])
        for name, best in (("long", True), ("short", False), ("long", False))
    )
    assert best == short != last
    with pytest.raises(seqa.SeqaError, match="--eval-every"):
        seqa.load(tmp_path / "short", best=True)
    cli("eval", tmp_path / "long", "--task", SPOT, "--best", "--episodes", 2)
    for option, which, episodes in (([], "last", 1), (["--best"], "best", 2)):
        cli("report", tmp_path / "long", *option)
        text = (tmp_path / "long/report/tables.md").read_text()
        assert f"{which} policy: light ({episodes} ep" in text and f"({3 - episodes} ep" not in text


def test_an_environment_object_is_evaluated_on_its_twin(tmp_path):
    settings = TINY | {"eval_every": 12, "eval_modes": ["train", "nudge"]}
    agent = seqa.Agent("drq", Spot(), out=tmp_path, eval_env=Spot(), **settings)
    alone = seqa.Agent("drq", Spot(), **TINY)
    seen = Spot().reset(seed=0)[0]
    assert agent.learn(22).predict(seen) == alone.learn(22).predict(seen)
    rows = RunFolder(tmp_path).metrics()
    assert [r["mode"] for r in rows if r["kind"] == "eval"] == ["train", "nudge"] * 2
    assert seqa.load(tmp_path, best=True).step in (12, 22)
    with pytest.raises(seqa.SeqaError, match="holds no MuJoCo scene"):
        seqa.Agent("drq", Spot(), eval_env=Spot(), **TINY | {"eval_modes": "synthetic"})


def test_fine_tuning_starts_from_the_policy_and_its_settings(two_views, tmp_path, cli, refused):
    words = ["--init", two_views, "--task", TWO_VIEWS, "--env-kwargs", "brightness=200"]
    words += ["--eval-episodes", 20, "--keep-replay", "--out", tmp_path / "tuned"]
    cli("train", *words, "--steps", 66)
    run = RunFolder(tmp_path / "tuned")
    assert (run.config()["algo"], run.config()["image_size"]) == ("drq", 16)
    assert np.mean([row["success"] for row in run.metrics()[:20]]) > 0.7  # at random, a quarter
    assert run.scores()[0]["success"] >= 0.9
    cli("train", *words, "--steps", 69)
    assert seqa.load(run.path).step == 69
    seen = TwoViews().reset(seed=0)[0]
    agent = seqa.Agent("drq", TwoViews(), init=two_views)
    assert np.array_equal(agent.predict(seen), seqa.load(two_views).predict(seen))
    elsewhere = ["--init", two_views, "--out", tmp_path / "other"]
    assert "same body and sensors" in refused("train", *elsewhere, "--task", SPOT)
    assert "never causes an import" in refused("train", *elsewhere)


def test_a_manipulation_task_by_name(tmp_path, cli):
    from dm_control import manipulation

    assert set(seqa.envs.tasks.MANIPULATION_TASKS) == set(
        manipulation.get_environments_by_tag("vision")
    )
    words = flags(algo="drq", task="reach_site_vision", steps=12, eval_episodes=0)
    cli("train", *words, "--out", tmp_path)
    policy = seqa.load(tmp_path)
    assert policy.interface.cameras[0].key == "front_close" and policy.interface.state_size > 20
    cli("show", tmp_path, "--mode", "synthetic", "--steps", 2)


class Dim(Spot):
    """A faint speck on black, as in Gymnasium's MuJoCo scenes."""

    def observe(self):
        image = np.zeros_like(super().observe())
        image[9:12, 10 + 6 * self.side :][:, :3] = (0, 30, 30)
        return image


def test_a_faint_body_on_black_is_learnt():
    agent = seqa.Agent("drq", Dim(), **TINY | QUICK_STUDY).learn(progress=False)
    assert agent.evaluate(episodes=10)["mean"] > 3
    method, images = agent.policy.method, torch.rand(2, 9, 16, 16, dtype=torch.float64)
    mean = torch.tensor([0, 30, 30] * 3) * 9 / (20 * 24 * 255)
    for layer in (method.critic.trunk[0].double(), method.target.trunk[0].double()):
        assert torch.allclose(layer.centre.float(), mean, atol=1e-4)
        centred = torch.einsum("ij,bjhw->bihw", layer.mixing, images - layer.centre[:, None, None])
        wanted = torch.nn.functional.conv2d(centred, layer.weight, layer.bias, layer.stride)
        torch.testing.assert_close(layer(images), wanted)
