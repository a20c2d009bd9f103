"""Whole updates against the float64 textbook: every loss, gradient and averaged copy."""

import pytest
import torch

from benchmarks.textbook import Textbook
from seqa.accelerate import Accelerator
from seqa.algorithms import BUILT_IN
from seqa.networks.saliency import guided_gradient
from seqa.replay import Batch
from seqa.resolve import resolve
from seqa.updates import Due, Updater
from tests.support import TINY

ACTIONS = 3
SMALL = TINY | {"preset": "paper", "conv_layers": 3, "precision": "float32", "shift_pad": 2}
EVERYTHING = Due(actor=True, target=True, auxiliary=True)


def make_updater(**values):
    kind, settings = resolve(SMALL | values)
    torch.manual_seed(0)
    method = kind(settings, ACTIONS)
    for parameter in method.parameters():  # zero biases and taps would hide mistakes
        parameter.data += 0.05 * torch.randn(parameter.shape)
    method.bank = torch.randint(256, (5, 3, 34, 34), dtype=torch.uint8)
    return Updater(method, Accelerator(settings))


def make_batch(settings, size):
    shape = (2, size, 9, settings.frame_size, settings.frame_size)
    obs, next_obs = torch.randint(256, shape, dtype=torch.uint8)
    none, discount = torch.empty(size, 0), 0.99 * (torch.arange(size) % 3 > 0)
    action = torch.rand(size, ACTIONS) * 2 - 1
    if settings.learner == "dqn":
        action = torch.eye(ACTIONS)[action.argmax(1)]
    return Batch(obs, none, action, torch.rand(size), discount, next_obs, none)


def in_textbook_form(tensors, settings):
    """Twin heads come apart, and flattened maps go from height-width-channel order to NCHW."""
    result = {}
    for name, tensor in tensors.items():
        if ".heads.layers." in name and settings.heads == "twin" and settings.learner != "dqn":
            owner, _, _, index, kind = name.split(".")
            for head, twin in enumerate(tensor):
                result[f"{owner}.heads.{head}.{int(index) // 3 * 2}.{kind}"] = (
                    twin.T if kind == "weight" else twin[0]
                )
            continue
        reads_maps = name.endswith(("projection.linear.weight", "projector.0.weight"))
        if reads_maps and settings.encoder == "cnn":
            tensor = tensor.unflatten(1, (-1, settings.conv_channels)).mT.flatten(1)
        elif name.startswith("decoder.linear"):
            tensor = (
                tensor.unflatten(0, (-1, settings.decoder_channels // 2))
                .transpose(0, 1)
                .flatten(0, 1)
            )
        result[name.replace("actor.layers", "actor").replace("heads.layers", "heads.0")] = tensor
    return {name: tensor.double() for name, tensor in result.items() if ".centre" not in name}


def record_gradients(module, optimisers):
    """The gradients that each optimiser's step uses."""
    names, seen = {p: name for name, p in module.named_parameters()}, {}
    for role, optimiser in optimisers.items():

        def record(optimiser, *_, role=role):
            parameters = [p for group in optimiser.param_groups for p in group["params"]]
            gradients = {names[p]: p.grad.clone() for p in parameters}
            seen.setdefault(role.replace("alpha", "actor"), {}).update(gradients)

        optimiser.register_step_pre_hook(record)
    return seen


VIT = {"encoder": "vit", "patch_size": 4, "vit_width": 12, "vit_blocks": 2, "vit_heads": 3}
QUICK = {"preset": "quick", "input_gain": 0.3}  # random pixels are far louder than a scene
CASES = [
    *({"algo": name} for name in BUILT_IN if name != "seqa-plus"),
    {"algo": "seqa", "augmentations": 3, "obs_noise": 0.2, "obs_noise_prob": 0.5},
    {"algo": "seqa", "plain_view": True, "reward_noise": 1.0, "reward_noise_prob": 0.5},
    {"algo": "seqa-printed", "masked_image": "augmented", "attention_skip": True},
    {"algo": "seqa", "mask_source": "features", "mask_area": 0.3, "masked_share": 0.25},
    {"algo": "sac+mask", "overlay_view": False, "mask_fill": "black"},
    *(
        {"algo": name, **QUICK, "image_size": 24}
        for name in ("seqa", "svea", "sgqn", "simgrl", "pad", "drqv2")
    ),
    *({"algo": name, "learner": "td3"} for name in ("seqa", "sada", "curl")),
    *({"algo": name, "learner": "dqn"} for name in ("drq", "seqa", "sgqn", "pad")),
    {"algo": "madi", "prediction": 2.0, "shared_features": True},
    {"algo": "svea", **VIT},
    {"algo": "soda", "learner": "dqn", **VIT, **QUICK},
]


@pytest.mark.parametrize("values", CASES, ids=lambda values: ",".join(map(str, values.values())))
def test_update_matches_the_float64_transcription(values):
    updater = make_updater(**values)
    method, s = updater.method, updater.settings
    for (
        optimiser
    ) in updater.optimisers.values():  # Adam would blow rounding errors up to whole steps
        for group in optimiser.param_groups:
            group["eps"] = 1e-3
    textbook = Textbook(s, ACTIONS, method.bank, torch.float64)
    textbook.load_state_dict(in_textbook_form(method.state_dict(), s))
    for optimiser in textbook.optimisers.values():
        optimiser.param_groups[0]["eps"] = 1e-3
    ours = record_gradients(method, updater.optimisers)
    theirs = record_gradients(textbook, textbook.optimisers)

    for seed, full in enumerate([True, False, True]):
        batch, second = make_batch(s, 8), make_batch(s, 16)
        torch.manual_seed(seed)
        textbook.step = method.step.fill_(4000 * seed**5).item()
        updater.learn(Due(full and method.has_actor, full, full), *batch, *second)
        torch.manual_seed(seed)
        plain = [part.double() for part in (batch.obs, batch.action, batch.reward, batch.next_obs)]
        textbook.update(
            plain, full, lambda second=second: [second.obs.double()], batch.discount.double()
        )

        metrics = updater.read_metrics()
        assert ours.keys() == theirs.keys()
        for role in theirs if full else ["critic"]:
            name = updater.task.name if role == "auxiliary" else role
            assert metrics[f"{name}_loss"] == pytest.approx(textbook.losses[role], rel=1e-4)
            torch.testing.assert_close(
                in_textbook_form(ours[role], s), theirs[role], rtol=2e-3, atol=2e-5
            )
        weights = in_textbook_form(method.state_dict(), s)
        torch.testing.assert_close(weights, dict(textbook.state_dict()), rtol=0, atol=1e-5)


CRITIC = {"critic.trunk", "critic.projection", "critic.heads"}


@pytest.mark.parametrize(
    ("algo", "by_critic", "by_task"),
    [
        ("sac", set(), None),
        ("seqa", {"decoder"}, None),
        ("madi", {"masker"}, None),
        ("sgqn", set(), {"critic.trunk", "critic.projection", "decoder"}),
        ("soda", set(), {"critic.trunk", "projector", "predictor"}),
        ("curl", set(), {"critic.trunk", "critic.projection", "bilinear"}),
        ("pad", set(), {"critic.trunk", "branch", "branch_projection", "inverse"}),
        ("seqa-plus", set(), {"masker", "aligner"}),
    ],
)
def test_which_loss_moves_which_parameters(algo, by_critic, by_task):
    updater = make_updater(algo=algo, critic_weight_decay=0)
    moved, descend = {}, updater.descend

    def watched(role, losses):
        before = {name: p.clone() for name, p in updater.method.named_parameters()}
        descend(role, losses)
        changed = [n for n, p in updater.method.named_parameters() if not torch.equal(p, before[n])]
        moved[role] = {
            ".".join(n.split(".")[: 2 if n.startswith("critic") else 1]) for n in changed
        }

    updater.descend = watched
    batch = make_batch(updater.settings, 8)
    if size := updater.method.code_size:
        batch = batch._replace(obs=torch.randn(8, 3 * size), next_obs=torch.randn(8, 3 * size))
    updater.learn(EVERYTHING, *batch, *make_batch(updater.settings, 16))
    assert moved["critic"] == CRITIC | by_critic
    assert moved["actor"] == {"actor", "actor_projection", "log_alpha"}
    assert moved.get("auxiliary") == by_task


def test_weight_decay_shrinks_actor_and_critic_but_not_the_temperature():
    updater = make_updater(algo="sac", weight_decay=5.0)
    after = dict(updater.method.named_parameters())
    before = {name: p.clone() for name, p in after.items()}
    for role, optimiser in updater.optimisers.items():
        parameters = [p for group in optimiser.param_groups for p in group["params"]]
        updater.descend(role, {f"{role}_loss": 0 * sum(p.sum() for p in parameters)})
    for name, value in before.items():
        factor = 1 if name.startswith(("target", "log_alpha")) else 1 - 5.0 * 1e-3
        torch.testing.assert_close(after[name], factor * value)


def test_the_forecasts_share_of_the_loss_ignores_the_rewards_scale():
    def loss(prediction, scale):
        method = make_updater(algo="drq", prediction=prediction).method
        batch = make_batch(method.settings, 8)
        batch = batch._replace(reward=scale * batch.reward, discount=0 * batch.discount)
        return method.critic_loss(batch)[0].item()

    assert loss(2, 1e3) / loss(1, 1e3) == pytest.approx(loss(2, 1e5) / loss(1, 1e5), rel=0.01)
    assert loss(2, 1e3) > 1.02 * loss(1, 1e3)


def test_entropy_drop_sets_the_temperatures_target():
    def loss(drop):
        method = make_updater(algo="sac", entropy_drop=drop).method
        _, batch, views = method.critic_loss(make_batch(method.settings, 8))
        return (
            method.actor_losses(batch, views)["alpha_loss"].item() / method.log_alpha.exp().item()
        )

    assert loss(1) - loss(0.25) == pytest.approx(0.75 * ACTIONS, rel=1e-4)


def test_schedule_is_a_full_burst_then_one_update_a_step():
    updater = make_updater(algo="sgqn", random_steps=4, aux_every=3)
    record = []
    for step in range(11):
        for _ in range(updater.updates_owed(step)):
            record.append((step, *updater.due()))
            updater.updates += 1
    later = [(step, step % 2 == 0, step % 2 == 0, step in (7, 10)) for step in range(5, 11)]
    assert record == [(4, True, True, True)] * 4 + later


@pytest.mark.parametrize(
    ("rate", "burst", "expected"),
    [(0.5, False, [1, 0, 1, 0, 1]), (0.5, True, [2, 0, 1, 0, 1]), (2, True, [8, 2, 2, 2, 2])],
)
def test_updates_keep_their_rate(rate, burst, expected):
    updater = make_updater(algo="sac", random_steps=4, updates_per_step=rate, burst=burst)
    counts = []
    for step in range(9):
        counts.append(updater.updates_owed(step))
        updater.updates += counts[-1]
    assert counts == [0] * 4 + expected


@pytest.mark.parametrize("algo", ["sgqn", "simgrl"])
@pytest.mark.filterwarnings("ignore:Setting backward hooks")
def test_saliency_agrees_with_captum(algo):
    from captum.attr import GuidedBackprop

    updater = make_updater(algo=algo)
    method, s = updater.method, updater.settings
    if algo == "simgrl":  # Captum needs each ReLU module to be called once
        s = type(s)(**s.to_dict() | {"frame_stack": 1})
        method = type(method)(s, ACTIONS)
    reference = Textbook(s, ACTIONS, updater.method.bank)
    reference.load_state_dict(in_textbook_form(method.state_dict(), s))
    images, action = torch.rand(4, 3 * s.frame_stack, 16, 16), torch.rand(4, ACTIONS)

    class FirstValue(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.critic = reference.critic

        def forward(self, inputs):
            return self.critic(inputs, action)[0]

    expected = GuidedBackprop(FirstValue()).attribute(images.clone().requires_grad_())
    actual = guided_gradient(
        method.critic, lambda x: method.critic(x, torch.empty(4, 0), action)[0], images
    )
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-4)


def test_paper_preset_holds_the_published_values():
    _, s = resolve({})
    expected = {
        "algo": "seqa", "steps": 500_000, "replay_capacity": 500_000, "batch_size": 128,
        "image_size": 84, "frame_stack": 3, "conv_layers": 11, "conv_channels": 32,
        "feature_size": 100, "hidden_size": 1024, "discount": 0.99, "n_step": 1, "critic_lr": 1e-3,
        "actor_lr": 1e-3, "alpha_lr": 1e-4, "initial_alpha": 0.1, "encoder_tau": 0.05,
        "critic_tau": 0.01, "actor_every": 2, "target_every": 2, "random_steps": 1000,
        "obs_noise": 0.001, "obs_noise_prob": 1.0, "reward_noise": 0.001, "reward_noise_prob": 0.05,
        "jitter": "shift", "shift_pad": 4, "eval_episodes": 30, "rendering": "exact",
        "critic_norm": False, "attention_tied": False, "attention_skip": True, "plain_view": False,
    }  # fmt: skip
    assert {name: getattr(s, name) for name in expected} == expected
    assert s.trunk_size == 21


def test_drqv2_and_the_transformer_hold_their_published_values():
    def holds(expected, **values):
        _, s = resolve(values)
        assert {name: getattr(s, name) for name in expected} == expected

    shared = {
        "learner": "td3", "conv_layers": 4, "feature_size": 50, "critic_lr": 1e-4, "actor_lr": 1e-4,
        "critic_tau": 0.01, "encoder_tau": 0.01, "action_repeat": 2, "updates_per_step": 0.5,
        "random_steps": 2000, "shift_pad": 4, "noise_clip": 0.3, "replay_capacity": 10**6,
    }  # fmt: skip
    for task, batch, n, steps in [("walker_walk", 512, 1, 10**5), ("cheetah_run", 256, 3, 500_000)]:
        own = {"batch_size": batch, "n_step": n, "noise_steps": steps}
        holds(shared | own, algo="drqv2", task=task)
    sizes = {"image_size": 96, "trunk_size": 12, "vit_width": 128, "vit_blocks": 4, "vit_heads": 8}
    holds(sizes | {"batch_size": 512, "shift_pad": 6}, algo="svea", encoder="vit")
    holds({"shared_layers": 8}, algo="pad")
