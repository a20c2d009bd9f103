import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces, wrappers

import seqa
from seqa.interface import resize
from seqa.training.run import RunFolder
from tests.support import ROOT, SPOT, TINY, Spot, flags, timeless

pytestmark = pytest.mark.usefixtures("small_bank")


def transformed(change, space):
    return wrappers.TransformObservation(Spot(), change, space)


def box(*shape, low=0, high=255, dtype=np.uint8):
    return spaces.Box(low, high, shape, dtype)


def with_state():
    space = spaces.Dict(
        camera=box(20, 24, 3), joints=box(2, low=-np.inf, high=np.inf, dtype=np.float64)
    )
    return transformed(lambda o: {"camera": o, "joints": o[0, :2, 0] * 100.0}, space)


def trained(env, algo="drq", **settings):
    return seqa.Agent(algo, env, **TINY | settings).learn(20, progress=False)


def weights(agent):
    return agent.policy.method.state_dict()


SAME_PICTURES = {
    "channels first": lambda: transformed(lambda o: o.transpose(2, 0, 1), box(3, 20, 24)),
    "unit floats": lambda: transformed(lambda o: o / 255, box(20, 24, 3, high=1, dtype=float)),
    "signed floats": lambda: transformed(
        lambda o: o / 127.5 - 1, box(20, 24, 3, low=-1, high=1, dtype=float)
    ),
    "stacked": lambda: wrappers.FrameStackObservation(Spot(), 3),
    "nested": lambda: transformed(
        lambda o: {"eyes": ({"rgb": o},)},
        spaces.Dict(eyes=spaces.Tuple([spaces.Dict(rgb=box(20, 24, 3))])),
    ),
    "in a dict": lambda: transformed(lambda o: {"rgb": o}, spaces.Dict(rgb=box(20, 24, 3))),
}


@pytest.mark.parametrize("name", SAME_PICTURES)
def test_the_same_pictures_in_any_form_train_the_same_policy(name):
    torch.testing.assert_close(
        weights(trained(SAME_PICTURES[name]())), weights(trained(Spot())), rtol=0, atol=0
    )


def test_grey_with_or_without_an_axis_or_a_stack():
    plain = weights(trained(wrappers.GrayscaleObservation(Spot())))
    for env in (
        wrappers.GrayscaleObservation(Spot(), keep_dim=True),
        wrappers.FrameStackObservation(wrappers.GrayscaleObservation(Spot()), 3),
    ):
        torch.testing.assert_close(weights(trained(env)), plain, rtol=0, atol=0)


def test_resizing_is_the_area_average():
    images = torch.randint(256, (2, 3, 12, 30), dtype=torch.uint8)
    fine = images.double().repeat_interleave(8, 2).repeat_interleave(8, 3)
    assert (resize(images, 8) - torch.nn.functional.avg_pool2d(fine, (12, 30))).abs().max() <= 1


def with_actions(space):
    env = Spot()
    env.action_space = space
    return env


@pytest.mark.parametrize(
    ("env", "cure"),
    [
        (with_actions(spaces.MultiDiscrete([2, 2])), "Box or a Discrete"),
        (with_actions(spaces.Box(-np.inf, np.inf, (1,))), "finite low and high"),
        (transformed(None, box(9, 20, 3)), "--image-layout"),
        (transformed(None, box(20, 24, 4)), "--image-layout"),
        (transformed(None, box(20, 24, 3, low=-np.inf, high=np.inf, dtype=float)), "--image-range"),
        (wrappers.FrameStackObservation(Spot(), 4), "--frame-stack 4"),
        (gymnasium.make("Pendulum-v1"), "render_mode='rgb_array'"),
        ([Spot()], "a Gymnasium environment"),
    ],
)
def test_refusals_name_the_cure(env, cure):
    with pytest.raises(seqa.SeqaError, match=cure):
        seqa.Agent("sac", env, **TINY)


def test_nested_vectors_are_all_read():
    arm = spaces.Tuple([box(2, dtype=float), spaces.MultiDiscrete([3, 3])])
    space = spaces.Tuple([spaces.Dict(arm=arm, mode=spaces.Discrete(4)), box(20, 24, 3)])
    env = transformed(lambda o: ({"arm": ([1.5, 2.5], (0, 2)), "mode": 3}, o), space)
    (_, state), _ = trained(env).policy.interface.read(env.reset()[0])
    assert state.tolist() == [[1.5, 2.5, 0, 2, 3]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda o: o * 1.0, "from 0 to 1, and an image runs from 0 to 250"),
        (lambda o: o / 255 - 0.5, "runs from -0.5"),
        (lambda o: np.where(o > 249, np.nan, o / 255), "NaN"),
    ],
)
def test_pixels_outside_their_range_are_refused(change, cause):
    with pytest.raises(seqa.SeqaError, match=cause):
        trained(transformed(change, box(20, 24, 3, high=1, dtype=float)))


def test_rewards_are_single_finite_numbers_in_training_and_evaluation():
    agent = trained(Spot(reward_scale=np.ones(1)), action_repeat=2)
    assert agent.evaluate(episodes=1) == agent.evaluate(Spot(), episodes=1)
    for scale, cure in ((np.nan, "finite"), (np.ones(2), "one number")):
        with pytest.raises(seqa.SeqaError, match=cure):
            agent.evaluate(Spot(reward_scale=scale))


def test_saturated_actions_lie_within_a_float64_space():
    space = spaces.Box(np.array([-0.1, 0.7]), np.array([0.1, 0.9]), dtype=np.float64)
    interface = seqa.Agent("sac", with_actions(space), **TINY).policy.interface
    for action in interface.scale_action(torch.tensor([[1.0, 1], [-1, -1]])):
        assert space.contains(action.numpy())


def test_history_batches_and_saving(tmp_path):
    agent = trained(Spot())
    agent.save(tmp_path / "policy.safetensors")
    policy = seqa.load(tmp_path / "policy.safetensors")
    a, b, c = np.random.default_rng(0).integers(256, size=(3, 20, 24, 3), dtype=np.uint8)
    actions = [agent.predict(frame) for frame in (a, b, c)]
    for action, stack in zip(actions, [(a, a, a), (a, a, b), (a, b, c)], strict=True):
        assert action.shape == (1,) and 0 <= action[0] <= 4
        np.testing.assert_allclose(policy.predict(np.concatenate(stack, 2)), action, atol=1e-6)
    assert len({float(action[0]) for action in actions}) == 3
    agent.reset()
    np.testing.assert_array_equal(agent.predict(a.transpose(2, 0, 1)), actions[0])

    policy.predict(np.stack([a, c]))
    policy.reset([1])
    np.testing.assert_allclose(
        policy.predict(np.stack([b, a])), [actions[1], actions[0]], atol=1e-6
    )
    for wrong, cure in (
        (a, "reset"),
        (np.zeros(3), "render"),
        (a / 255, "0 to 255"),
        ({"x": a}, "an image"),
    ):
        with pytest.raises(seqa.SeqaError, match=cure):
            policy.predict(wrong)


def test_the_state_joins_the_features():
    agent = trained(with_state(), "seqa")
    obs, _ = with_state().reset(seed=0)
    first = agent.predict(obs)
    agent.reset()
    assert agent.predict(obs | {"joints": -obs["joints"]}) != first


@pytest.mark.parametrize(("terminates", "value"), [(True, 1), (False, 2)])
def test_the_critic_bootstraps_only_through_truncation(terminates, value):
    class OneStep(Spot):
        def step(self, action):
            return self.observe(), 1.0, terminates, not terminates, {}

    settings = {
        "discount": 0.5,
        "critic_tau": 0.5,
        "critic_lr": 3e-3,
        "initial_alpha": 1e-6,
        "random_steps": 200,
    }
    agent = seqa.Agent("sac", OneStep(), **TINY | settings).learn(201, progress=False)
    batch = agent._trainer.state.replay.sample(32)
    learned = agent.policy.method.critic(batch.obs / 255, batch.state, batch.action)
    assert learned.mean().item() == pytest.approx(value, abs=0.2)


def test_agent_writes_the_command_lines_folder_and_a_script_resumes(tmp_path, spot_run):
    rows, before = [], torch.get_rng_state()

    def script():
        agent = seqa.Agent("drq", SPOT, out=tmp_path, **TINY)
        return agent.learn(
            30, callback=lambda row: rows.append(row) or torch.rand(3), progress=False
        )

    first, again = script(), script()
    assert torch.equal(before, torch.get_rng_state())
    assert rows == RunFolder(tmp_path).metrics()
    assert timeless(rows) == timeless(RunFolder(spot_run).metrics())
    ours, theirs = (RunFolder(run).config() | {"chosen": None} for run in (tmp_path, spot_run))
    assert ours == theirs | {"keep_replay": True}
    torch.testing.assert_close(
        *(seqa.load(run).method.state_dict() for run in (tmp_path, spot_run)), rtol=0, atol=0
    )
    assert first.evaluate(episodes=2) == again.evaluate(episodes=2)


def test_learning_in_parts_with_evaluation_between_equals_learning_at_once(tmp_path):
    whole = seqa.Agent("svea", Spot(numbered=True), **TINY).learn(30, progress=False)
    parts = seqa.Agent("svea", Spot(numbered=True), out=tmp_path, **TINY).learn(17, progress=False)
    parts.evaluate(episodes=2)
    torch.testing.assert_close(
        weights(parts.learn(13, progress=False)), weights(whole), rtol=0, atol=0
    )
    assert seqa.load(tmp_path).step == 30


def test_an_agent_on_seqa_make_can_be_evaluated_from_the_command_line(tmp_path, cli):
    with seqa.make("cartpole_balance", action_repeat=100, rendering="fast") as env:
        agent = trained(env, "rad", out=tmp_path, eval_episodes=0)
        scores = json.loads(
            cli(
                "eval",
                tmp_path,
                "--modes",
                "train",
                "--episodes",
                1,
                "--rendering",
                "fast",
                "--json",
            )
        )
        assert scores["train"]["returns"] == agent.evaluate(episodes=1)["returns"]


@pytest.mark.parametrize("name", ["Pendulum-v1", "InvertedPendulum-v5"])
def test_state_only_environments_are_rendered(name, tmp_path, cli):
    cli("train", *flags(algo="drq", task=f"gym:{name}", steps=15, action_repeat=10, out=tmp_path))
    policy = seqa.load(tmp_path)
    with gymnasium.make(name, render_mode="rgb_array") as env:
        env.reset(seed=0)
        assert env.action_space.contains(policy.predict(env.render()))
        assert policy.interface.action_high == env.action_space.high.tolist()


# One for each way of acting. test_parts.py exports trained seqa-plus and dqn policies.
@pytest.mark.parametrize(
    "algo", ["sac", "drq", "drqv2", "rad", "svea", "madi", "simgrl", "seqa-printed", "seqa"]
)
def test_onnx_agrees_with_predict(algo, tmp_path, cli):
    env = {
        "sac": with_state,
        "drq": SAME_PICTURES["stacked"],
        "svea": SAME_PICTURES["unit floats"],
    }.get(algo, Spot)()
    encoder = {"encoder": "vit", "patch_size": 8} if algo == "svea" else {}
    trained(env, algo, action_repeat=2, **encoder).save(tmp_path / "policy.safetensors")
    assert "action repeat is 2" in cli("export", tmp_path, tmp_path / "policy.onnx")
    policy, session = seqa.load(tmp_path), onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert session.get_modelmeta().custom_metadata_map["action_repeat"] == "2"
    for size in (1, 5):
        space = gymnasium.vector.utils.batch_space(env.observation_space, size)
        space.seed(0)
        policy.reset()
        history = [space.sample() for _ in range(3)]
        expected = [policy.predict(obs) for obs in history][-1]
        if algo == "sac":
            inputs = {
                "pixels": np.stack([obs["camera"] for obs in history], 1),
                "state": history[-1]["joints"].astype("f"),
            }
        else:
            pixels = history[-1] if algo == "drq" else np.stack(history, 1)
            inputs = {"pixels": pixels.astype("f") if algo == "svea" else pixels}
        np.testing.assert_allclose(session.run(None, inputs)[0], expected, atol=1e-4, rtol=0)
    assert np.ptp(expected) > 3e-4, "a blind policy would agree too"


def test_the_stored_format_1_policy_acts_as_it_did():
    folder = ROOT / "tests" / "fixtures" / "format-1"
    expected = json.loads((folder / "actions.json").read_text())
    policy, env = seqa.load(folder / "run"), Spot()
    actions = [policy.predict(env.reset(seed=seed)[0]) for seed in range(len(expected))]
    np.testing.assert_allclose(actions, expected, atol=1e-5)
