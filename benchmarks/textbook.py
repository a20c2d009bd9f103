"""A learner written as the published ones are, for timing and as the tests' transcription.

It is eager, NCHW and at PyTorch's defaults, with a separate trunk pass for each network call. It
takes only settings from the package. It draws random numbers in the package's order, so that in
float64 it checks a whole update.
"""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks import textbook_augment as aug
from benchmarks.textbook_networks import (
    Critic,
    Decoder,
    NormedMLP,
    PixelDecoder,
    Projection,
    convolutions,
    mlp,
    recoded,
    soda_mlp,
)

SEQA_FAMILY = ("seqa", "seqa-printed", "sac+noise", "sac+mask", "sac+consistency")


class HostReplay:
    """Stacks in host memory, gathered in Python and sent to the device for every update."""

    def __init__(self, device):
        self.device, self.transitions = device, []

    def add(self, obs, action, reward, next_obs):
        self.transitions.append((obs, action, reward, next_obs))

    def sample(self, size):
        rows = [self.transitions[i] for i in np.random.randint(len(self.transitions), size=size)]
        columns = zip(*rows, strict=True)
        return [torch.as_tensor(np.array(column)).to(self.device).float() for column in columns]


def soft_update(follower, leader, rate):
    for slow, fast in zip(follower.parameters(), leader.parameters(), strict=True):
        slow.data.copy_(rate * fast.data + (1 - rate) * slow.data)


class GuidedReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.relu()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.relu() * (ctx.saved_tensors[0] > 0)


def sigmoid_with_mean(logits, area):
    """Newton's last step is differentiated, which gives the implicit function's gradient."""
    shift = math.log(area / (1 - area)) - logits.detach().mean((2, 3), keepdim=True)
    for _ in range(6):
        mask = (logits + shift.detach()).sigmoid()
        slope = (mask * (1 - mask)).detach().mean((2, 3), keepdim=True)
        shift = shift.detach() - (mask.mean((2, 3), keepdim=True) - area) / slope
    return (logits + shift).sigmoid()


class Textbook(nn.Module):
    def __init__(self, s, actions, bank, dtype=torch.float32):
        super().__init__()
        self.s, self.actions, self.bank = s, actions, bank
        self.critic = Critic(s, actions)
        self.step = 0
        if s.learner != "dqn":
            self.actor_projection = nn.Identity() if s.shared_features else Projection(s)
            layers = mlp if s.heads == "twin" else NormedMLP
            outputs = 2 * actions if s.learner == "sac" else actions
            self.actor = layers(s.feature_size, s.hidden_size, outputs)
        if s.learner == "sac":
            self.log_alpha = nn.Parameter(torch.tensor(math.log(s.initial_alpha)))
        width, with_critic, with_task = s.decoder_channels, [], []
        if s.algo in SEQA_FAMILY and s.mask:
            drawn = s.mask_source == "features"
            channels = [width // 2, width, width, 1]
            self.decoder = Decoder(s, actions, channels) if drawn else PixelDecoder(s, actions)
            with_critic = [self.decoder]
        elif s.algo == "madi":
            self.masker = convolutions([3, width // 2, width // 2, 1], [1, 1, 1], padding=1)
            with_critic = [self.masker]
        elif s.algo == "sgqn":
            self.decoder = Decoder(s, actions, [width // 2, 2 * width, width, 3 * s.frame_stack])
            with_task = [self.critic.trunk, self.critic.projection, self.decoder]
        elif s.algo == "soda":
            self.projector = soda_mlp(s.map_size, s.feature_size)
            self.predictor = soda_mlp(s.feature_size, s.feature_size)
            self.slow_trunk = copy.deepcopy(self.critic.trunk)
            self.slow_projector = copy.deepcopy(self.projector)
            with_task = [self.critic.trunk, self.projector, self.predictor]
        elif s.algo == "curl":
            self.bilinear = nn.Linear(s.feature_size, s.feature_size, bias=False)
            with_task = [self.critic.trunk, self.critic.projection, self.bilinear]
        elif s.algo == "pad":
            own = s.strides[s.shared_layers :]
            self.branch = convolutions([s.conv_channels] * (1 + len(own)), own)
            self.branch_projection = Projection(s)
            self.inverse = mlp(2 * s.feature_size, s.hidden_size, actions)
            shared = self.critic.trunk[: 2 * s.shared_layers]
            with_task = [shared, self.branch, self.branch_projection, self.inverse]
        self.forecaster = None
        if s.prediction and (s.heads == "twin" or s.learner == "dqn"):
            self.forecaster = NormedMLP(s.feature_size + actions, s.hidden_size, s.feature_size)
            with_critic.append(self.forecaster)
        self.target = copy.deepcopy(self.critic)
        if s.learner == "td3":
            del self.target.trunk
        self.to(bank.device, dtype)

        def adam(modules, lr, **options):
            return torch.optim.Adam(nn.ModuleList(modules).parameters(), lr, **options)

        decay = {"weight_decay": s.weight_decay, "decoupled_weight_decay": True}
        critic_decay = decay if s.weight_decay else {"weight_decay": s.critic_weight_decay}
        self.optimisers = {
            "critic": adam([self.critic, *with_critic], s.critic_lr, **critic_decay),
        }
        if s.learner != "dqn":
            self.optimisers["actor"] = adam(
                [self.actor_projection, self.actor], s.actor_lr, **decay
            )
        if s.learner == "sac":
            self.optimisers["alpha"] = torch.optim.Adam([self.log_alpha], s.alpha_lr, (0.5, 0.999))
        if with_task:
            self.optimisers["auxiliary"] = adam(with_task, s.aux_lr)
        self.losses = {}

    def descend(self, name, loss):
        self.optimisers[name].zero_grad()
        loss.backward()
        self.optimisers[name].step()
        self.losses[name] = loss.item()

    def jitter(self, pixels):
        if self.s.jitter == "shift":
            pixels = aug.shift(pixels, self.s.shift_pad)
        elif self.s.jitter == "crop":
            pixels = aug.crop(pixels, self.s.image_size)
        return pixels / 255

    def see(self, images):
        if self.s.algo != "madi":
            return images
        frames = torch.cat(images.split(3, 1))
        return torch.cat((frames * self.masker(frames).sigmoid()).split(len(images)), 1)

    def target_maps(self, images):
        return (self.critic if self.s.learner == "td3" else self.target).trunk(images)

    def next_value(self, images):
        if self.s.learner == "dqn":
            choices = self.critic.all_values(self.critic.projection(self.critic.trunk(images)))
            action = F.one_hot(choices.argmax(1), self.actions)
        else:
            action, log_prob = self.policy(images)
        value = self.target.judge(self.target_maps(images), action).amin(0)
        return value - self.log_alpha.exp() * log_prob if self.s.learner == "sac" else value

    def policy(self, images):
        s, maps = self.s, self.critic.trunk(images)
        shared = self.critic.projection(maps) if s.shared_features else maps
        features = self.actor_projection(shared.detach())
        if s.learner == "td3":
            mean = self.actor(features).tanh()
            std = np.interp(self.step, [0, s.noise_steps], [s.first_noise, s.last_noise])
            noise = std * torch.randn(mean.shape, device=mean.device)
            action = mean + noise.clamp(-s.noise_clip, s.noise_clip)
            return action - action.detach() + action.detach().clamp(-1, 1), None
        mean, log_std = self.actor(features).chunk(2, 1)
        if self.s.heads == "twin":
            std = (-10 + 6 * (log_std.tanh() + 1)).exp()
        else:
            std = (-5 + 3.5 * ((log_std + 0.4).tanh() + 1)).exp()
        raw = mean + std * torch.randn(mean.shape, device=mean.device)
        gaussian = torch.distributions.Normal(mean, std, validate_args=False).log_prob(raw)
        return raw.tanh(), (gaussian + 2 * raw.cosh().log()).sum(1)

    @torch.no_grad()
    def act(self, pixels):
        margin = (pixels.shape[-1] - self.s.image_size) // 2
        images = torch.as_tensor(pixels).to(self.bank.device)[None] / 255
        return self.policy(self.see(F.pad(images, [-margin] * 4)))[0][0].cpu().numpy()

    def saliency(self, images, action):
        relus = [module for module in self.critic.modules() if isinstance(module, nn.ReLU)]
        for relu in relus:
            relu.forward = GuidedReLU.apply
        images = images.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(self.critic(images, action)[0].sum(), images)
        for relu in relus:
            del relu.forward
        masks = []
        for frame in gradient.split(3, 1):
            strength = frame.abs().amax(1, keepdim=True)
            cut = torch.quantile(strength.flatten(1), self.s.quantile or 0.95, 1)
            masks.append((strength >= cut[:, None, None, None]).expand(-1, 3, -1, -1))
        return torch.cat(masks, 1)

    def masked(self, images, overlaid, features, action):
        s = self.s
        if s.mask_source == "features":
            logits = self.decoder(features, action).repeat(1, s.frame_stack, 1, 1)
        else:
            logits = self.decoder(features, action, overlaid)
        if s.mask_contrast:
            variance, mean = torch.var_mean(logits, (2, 3), correction=0, keepdim=True)
            logits = s.mask_contrast * (logits - mean) / (variance + 1e-8).sqrt()
        mask = sigmoid_with_mean(logits, s.mask_area) if s.mask_area else logits.sigmoid()
        mask = mask.repeat_interleave(3, 1)
        fill = aug.scenery(images, self.bank) if s.mask_fill == "image" else 0
        return mask * images + (1 - mask) * fill

    def forecast_loss(self, views, action, next_obs):
        with torch.no_grad():
            truth = self.target.projection(self.target_maps(self.see(next_obs)))
        errors = []
        for view in views:
            both = torch.cat([self.critic.projection(self.critic.trunk(self.see(view))), action], 1)
            guess = self.forecaster(both) if self.forecaster else self.critic.heads[0](both)[:, 1:]
            errors.append(F.mse_loss(guess, truth))
        return sum(errors) / len(views)

    def seqa_loss(self, obs, action, y):
        """Eq. 9, and its views."""
        s, batch, device = self.s, len(obs), obs.device
        views, overlays = [], []
        for _ in range(s.augmentations):
            noisy = obs
            if s.noise:
                noise = (2 * torch.rand(obs.shape, device=device) - 1) * s.obs_noise
                noisy = obs + noise * (torch.rand(batch, 1, 1, 1, device=device) < s.obs_noise_prob)
            overlaid = aug.overlay(noisy, self.bank) if s.consistency or s.overlay_view else noisy
            view = noisy if s.consistency and s.overlay_view else overlaid
            if s.mask:
                features = self.critic.projection(self.critic.trunk(overlaid))
                n = max(1, round(s.masked_share * batch))
                images = noisy if s.masked_image == "plain" else overlaid
                view = self.masked(images[:n], overlaid[:n], features[:n], action[:n])
                view = torch.cat([view, noisy[n:]]) if n < batch else view
            views.append(view)
            overlays.append(overlaid)
        views += [obs] * (s.augmentations if s.plain_view else 0)
        views += overlays if s.consistency and s.overlay_view else []
        epsilon = torch.zeros(len(views), batch, device=device)
        if s.noise:
            chosen = torch.rand_like(epsilon) < s.reward_noise_prob
            epsilon = s.reward_noise * torch.randn_like(epsilon) * chosen
        errors = [
            F.mse_loss(q + noise, y)
            for view, noise in zip(views, epsilon, strict=True)
            for q in self.critic(view, action)
        ]
        return sum(errors) / len(views), views

    def update(self, batch, full, second_batch=None, discount=None):
        """One update; a `full` one includes the actor, the target and the auxiliary task."""
        s = self.s
        pixels, action, reward, next_pixels = batch
        obs, next_obs = self.jitter(pixels), self.jitter(next_pixels)
        with torch.no_grad():
            value = self.next_value(self.see(next_obs))
            y = reward + (s.discount if discount is None else discount) * value

        views = [obs]
        if s.algo in ("svea", "madi", "simgrl", "sada"):
            strong = {"simgrl": aug.moving_overlay, "sada": aug.sada_mixture}.get(
                s.algo, aug.overlay
            )
            views.append(strong(obs, self.bank))
        if s.algo in SEQA_FAMILY:
            loss, views = self.seqa_loss(obs, action, y)
        else:
            values = self.critic(self.see(torch.cat(views)), action.repeat(len(views), 1))
            loss = sum(F.mse_loss(q, y.repeat(len(views))) for q in values)
        if s.prediction:
            loss = loss + s.prediction * y.var() * self.forecast_loss(views, action, next_obs)
        if s.algo == "sgqn":
            mask = self.saliency(obs, action)
            fill = obs.min() + (obs.max() - obs.min()) * torch.rand((), device=obs.device)
            masked = self.critic(torch.where(mask, obs, fill), action)
            loss = loss + 0.5 * sum(map(F.mse_loss, values, masked))
        self.descend("critic", loss)
        if full:
            if s.learner != "dqn":
                self.update_actor(views if s.algo == "sada" else [obs])
            if s.learner != "td3":
                soft_update(self.target.trunk, self.critic.trunk, s.encoder_tau)
            soft_update(self.target.projection, self.critic.projection, s.encoder_tau)
            soft_update(self.target.heads, self.critic.heads, s.critic_tau)
            if s.algo == "sgqn":
                self.update_sgqn(obs, action)
            elif s.algo == "soda":
                self.update_soda(second_batch()[0])
            elif s.algo == "curl":
                self.update_curl(obs, pixels)
            elif s.algo == "pad":
                self.update_pad(obs, action, next_obs)

    def update_actor(self, views):
        with torch.no_grad():
            views = [self.see(view) for view in views]
        action, log_prob = self.policy(torch.cat(views))
        value = self.critic(views[0].repeat(len(views), 1, 1, 1), action, detach=True).amin(0)
        if self.s.learner == "td3":
            self.descend("actor", -value.mean())
            return
        alpha = self.log_alpha.exp()
        self.descend("actor", (alpha.detach() * log_prob - value).mean())
        self.descend(
            "alpha", (alpha * (self.s.entropy_drop * self.actions - log_prob).detach()).mean()
        )

    def update_sgqn(self, obs, action):
        mask = self.saliency(obs, action)
        features = self.critic.projection(self.critic.trunk(aug.overlay(obs, self.bank)))
        loss = F.binary_cross_entropy_with_logits(
            self.decoder(features, action), mask.to(obs.dtype)
        )
        self.descend("auxiliary", loss)

    def update_soda(self, pixels):
        maps = self.critic.trunk(aug.overlay(self.jitter(pixels), self.bank))
        guess = self.predictor(self.projector(maps.flatten(1)))
        with torch.no_grad():
            truth = self.slow_projector(self.slow_trunk(self.jitter(pixels)).flatten(1))
        self.descend("auxiliary", F.mse_loss(F.normalize(guess), F.normalize(truth)))
        soft_update(self.slow_trunk, self.critic.trunk, self.s.aux_tau)
        soft_update(self.slow_projector, self.projector, self.s.aux_tau)

    def update_curl(self, obs, pixels):
        anchors = self.critic.projection(self.critic.trunk(obs))
        with torch.no_grad():
            positives = self.target.projection(self.target_maps(self.jitter(pixels)))
        logits = anchors @ self.bilinear.weight @ positives.T
        self.descend(
            "auxiliary", F.cross_entropy(logits, torch.arange(len(obs), device=obs.device))
        )

    def update_pad(self, obs, action, next_obs):
        def features(x):
            x = recoded(x, self.s)
            shared = self.critic.trunk[: 2 * self.s.shared_layers]
            return self.branch_projection(self.branch(shared(x)))

        guess = self.inverse(torch.cat([features(obs), features(next_obs)], 1))
        self.descend("auxiliary", F.mse_loss(guess, action))
