"""Judging a method's perception in minutes, without waiting for reinforcement learning."""

import time

import torch
import torch.nn.functional as F

import seqa
from benchmarks import lessons
from seqa.accelerate import Accelerator
from seqa.algorithms.sac import Target, joined
from seqa.interface import resize
from seqa.overlays import OverlayBank
from seqa.replay import Batch
from seqa.resolve import resolve
from seqa.updates import Updater


def sized(frames, side):
    return torch.cat([resize(part, side).byte() for part in frames.split(500)])


def pupil(kind):
    class Pupil(kind):
        """The teacher's Q, in `reward`, is the TD target. Its action, in `discount`, is copied."""

        def td_target(self, batch):
            return Target(batch.reward, None)

        def actor_losses(self, batch, critic_views):
            with torch.no_grad():
                views = self.actor_views(batch, critic_views)
                maps = self.critic.trunk(self.preprocess(joined(views)))
            mean, spread = self.actor(self.policy_features(maps, batch.state.repeat(len(views), 1)))
            loss = F.mse_loss(mean.tanh(), batch.discount.repeat(len(views), 1))
            return {"actor_loss": loss + 0 * (self.log_alpha + spread.sum())}

    return Pupil


def teach(values, updates):
    kind, s = resolve({"preset": "quick", "task": "walker_stand"} | values)
    s.prediction = 0.0  # a lesson has no next state
    accelerator, taught = Accelerator(s), lessons.lessons(s.task)
    device = accelerator.device
    taught = taught._replace(frames=sized(taught.frames, s.frame_size))
    frames, stacks, action, value, advice = (tensor.to(device) for tensor in taught)
    level = value.mean()  # a few thousand updates would be spent on reaching it
    torch.manual_seed(s.seed)
    updater = Updater(pupil(kind)(s, action.shape[1]), accelerator)
    bank = OverlayBank(s.overlays, s.image_size, s.seed, device)
    updater.method.bank = bank.images
    updater.updates = s.random_steps

    class Source:
        def sample(self, size, pixels=False):
            rows = torch.randint(len(stacks), (size,), device=device)
            obs, none = frames[stacks[rows]].flatten(1, 2), action[rows, :0]
            return Batch(
                obs, none, action[rows], value[rows] - level, advice[rows], obs[:1], none[:1]
            )

    with accelerator.active():
        for update in range(updates):
            bank.advance(update)
            updater.update(Source())
    return updater.method


def explained(guess, truth):
    return float(1 - (guess - truth).square().mean(0).sum() / truth.var(0).sum())


@torch.no_grad()
def answers(method, pixels, action):
    """Q, the action and the mask, on the host."""
    device, parts = method.step.device, []
    stacks = sized(pixels, method.settings.frame_size).to(device)
    for stack, taken in zip(stacks.split(100), action.to(device).split(100), strict=True):
        images, none = method.acting_view(stack), taken[:, :0]
        value = method.critic(method.preprocess(images), none, taken).mean(0)
        parts.append((value, method.mean_action(stack, none), method.explain(images, none, taken)))
    return [torch.cat(column).cpu() for column in zip(*parts, strict=True)]


def mask_figures(masks, bodies):
    """The mask on and off the body; its correlation with each body, and its own average's."""
    masks = F.interpolate(masks, bodies.shape[1:], mode="nearest-exact")[:, 0]

    def match(guesses):
        guesses, truth = (x.flatten(1) - x.mean((1, 2))[:, None] for x in (guesses, bodies.float()))
        return float(F.cosine_similarity(guesses, truth).mean())

    return {
        "mask_on": float(masks[bodies].mean()),
        "mask_off": float(masks[~bodies].mean()),
        "match": match(masks),
        "average_match": match(masks.mean(0, keepdim=True)),
    }


def marks(method):
    exam, row = lessons.exam(method.settings.task), {}
    level = lessons.lessons(method.settings.task).value.mean()
    for scene in ("plain", "video"):
        value, action, masks = answers(method, exam[scene], exam["action"])
        row[f"q_{scene}"] = explained(value + level, exam["value"])
        row[f"action_{scene}"] = explained(action, exam["advice"])
    return row | mask_figures(masks, exam["body"])


def screen(values, rounds):
    """R^2 of a teacher's Q and actions, plainly and on videos, after 1,000 x rounds updates."""
    start = time.perf_counter()
    return marks(teach(values, 1000 * rounds)) | {"seconds": time.perf_counter() - start}


def mask(values, _rounds):
    """How well the mask of `--set run=FOLDER` finds the body as it plays video_hard's `clips`."""
    policy, rows = seqa.load(values["run"]), []
    clips = values.get("clips", lessons.CLIPS)
    with seqa.make(policy.settings.task, "video_hard", rendering="fast", clips=clips) as env:
        for episode in range(1, 1 + len(env.mode.clips)):
            obs = env.reset(seed=0, options={"episode": episode})[0]
            for step in range(100):
                action = policy.predict(obs)
                if step % 5 == 4:
                    rows.append(
                        (torch.from_numpy(obs), torch.from_numpy(action), lessons.body(env))
                    )
                obs = env.step(action)[0]
    pixels, actions, bodies = map(torch.stack, zip(*rows, strict=True))

    def figures(method):
        return mask_figures(answers(method, pixels, actions)[2], bodies)

    torch.manual_seed(0)
    starts = [type(policy.method)(policy.settings, actions.shape[1]) for _ in range(5)]
    untrained = sum(figures(start)["match"] for start in starts) / len(starts)
    return figures(policy.method) | {"untrained_match": untrained}
