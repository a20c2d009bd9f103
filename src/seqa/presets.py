"""A preset is a size and a schedule: changes to the default settings, for any method."""

from typing import Any

Presets = dict[str, dict[str, Any]]

PRESETS: Presets = {
    "paper": {},
    "quick": {
        "steps": 20_000,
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
        "actor_lr": 2e-3,
        "encoder_tau": 0.1,
        "critic_tau": 0.1,
        "initial_alpha": 0.05,
        "alpha_lr": 3e-4,
        "entropy_drop": 1.2,
        "shift_pad": 2,
        "eval_episodes": 10,
        "eval_every": 4000,
        "curve_episodes": 2,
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
