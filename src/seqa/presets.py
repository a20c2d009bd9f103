"""A preset is a size and a schedule: changes to the default settings, for any method."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "quick": {
        "steps": 12_000,
        "image_size": 48,
        "rendering": "fast",
        "conv_layers": 3,
        "strided_layers": 2,
        "conv_init": "orthogonal",
        "feature_size": 50,
        "hidden_size": 256,
        "decoder_channels": 16,
        "batch_size": 64,
        "replay_capacity": 100_000,
        "n_step": 3,
        "shift_pad": 2,
        "eval_episodes": 10,
        "eval_every": 4000,
        "curve_episodes": 2,
    },
}
