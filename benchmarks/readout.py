"""How much of the true state a seqa-plus run's code holds. The state only measures."""

import numpy as np
import torch
import torch.nn.functional as F

import seqa
from benchmarks.lessons import CLIPS
from benchmarks.screen import explained
from seqa.networks.heads import NormedMLP

MODES = "train,video_hard,video_hard+light+sensor,color_hard+video_hard,rotate_shift_easy"
TEST_EPISODES, TEST_STEPS = 10, 60


@torch.no_grad()
def observe(method, mode, episodes, steps):
    """Codes as the policy sees them in a mode, and states, while a twin plays the plain scene."""
    task, codes, states = method.settings.task, [], []
    clips = CLIPS if "video_hard" in mode else None
    with (
        seqa.make(task, rendering="fast") as plain,
        seqa.make(task, mode, rendering="fast", clips=clips) as twin,
    ):
        envs = [plain] if mode == "train" else [plain, twin]
        for episode in episodes:
            torch.manual_seed(episode)
            stacks = [env.reset(seed=0, options={"episode": episode})[0] for env in envs]
            for _ in range(steps):
                action = method.sampled_action(torch.from_numpy(stacks[0])[None], torch.empty(1, 0))
                stacks = [env.step(action[0].numpy())[0] for env in envs]
                codes.append(method.seen_codes(torch.from_numpy(stacks[-1])[None]))
                state = plain.scene.env.task.get_observation(plain.scene.physics)
                states.append(np.concatenate([np.ravel(part) for part in state.values()]))
    return method.pose_and_motion(torch.cat(codes)), torch.tensor(np.array(states)).float()


def readout(values, rounds):
    """R^2 of a small network that reads the state from the code of `--set run=FOLDER`, by mode."""
    method = seqa.load(values["run"]).method
    codes, states = observe(method, "train", range(101, 101 + 20 * rounds), 120)
    mean, spread = states.mean(0), states.std(0) + 1e-6
    reader = NormedMLP(codes.shape[1], 256, states.shape[1])
    optimiser = torch.optim.AdamW(reader.parameters(), 1e-3, weight_decay=0.1)
    for rows in torch.randint(len(codes), (1000 * rounds, 128)):
        optimiser.zero_grad()
        guess = reader(codes[rows] + 0.1 * torch.randn_like(codes[rows]))
        F.mse_loss(guess, (states[rows] - mean) / spread).backward()
        optimiser.step()
    row = {}
    for mode in values.get("modes", MODES).split(","):
        codes, states = observe(method, mode, range(1, 1 + TEST_EPISODES), TEST_STEPS)
        row[mode] = explained(reader(codes).detach(), (states - mean) / spread)
    return row
