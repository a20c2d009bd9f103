"""A preset is a size and a schedule: changes to the default settings, for any method."""

from typing import Any

Presets = dict[str, dict[str, Any]]

# The suite's scenes are near enough to grey, and gained nothing from their own centre.
OFF_THE_SUITE: Presets = {"quick": {"input_centre": "scene"}}
PRESETS: Presets = {
    "paper": {},
    "quick": {
        "steps": 30_000,
        "image_size": 48,
        "rendering": "fast",
        "conv_layers": 3,
        "strided_layers": 2,
        "patch_size": 3,
        "input_gain": 3.0,
        "conv_init": "orthogonal",
        "feature_size": 50,
        "hidden_size": 256,
        "heads": "single",
        "decoder_channels": 16,
        "batch_size": 32,
        "replay_capacity": 100_000,
        "n_step": 3,
        "discount": 0.95,
        "critic_weight_decay": 0.0,
        "weight_decay": 0.1,
        "encoder_tau": 0.04,
        "critic_tau": 0.04,
        "initial_alpha": 0.05,
        "alpha_lr": 3e-4,
        "entropy_drop": 0.8,
        "shift_pad": 2,
        "eval_episodes": 10,
        "eval_every": 5000,
        "curve_episodes": 2,
        "best_episodes": 4,
    },
    "fast": {
        "steps": 100_000,
        "rendering": "fast",
        "conv_layers": 4,
        "conv_init": "orthogonal",
        "feature_size": 50,
        "hidden_size": 512,
        "decoder_channels": 32,
        "batch_size": 256,
        "replay_capacity": 100_000,
        "n_step": 3,
        "discount": 0.97,
        "critic_norm": True,
        "critic_lr": 4e-4,
        "eval_every": 25_000,
        "curve_episodes": 4,
    },
}
