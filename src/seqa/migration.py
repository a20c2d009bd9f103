"""Bringing the settings of stored runs and policies up to today's format."""

from collections.abc import Mapping
from typing import Any

from seqa.files import check_format

FORMAT = 2
# Settings that format 1 may lack, at the values that its runs trained with.
ADDED: dict[str, Any] = {
    "weight_decay": 0.0, "entropy_drop": 1.0, "patch_size": 0, "input_gain": 0.0, "heads": "twin",
    "learner": "sac", "encoder": "cnn", "envs": 1, "last_relu": False, "burst": True,
    "updates_per_step": 1.0, "env_kwargs": None, "init": None, "state_keys": None,
    "input_centre": "grey", "best_episodes": 0,
}  # fmt: skip
# And those that either format may lack.
UNSET = {
    "input_motion": 0.0, "input_colour": 1.0, "shared_features": False, "prediction": 0.0,
    "policy_horizon": 0,
}  # fmt: skip
PRINTED = {
    "overlay_view": False, "mask_source": "features", "mask_fill": "black", "mask_area": 0.0,
    "masked_share": 1.0, "mask_contrast": 0.0,
}  # fmt: skip
# The same for seqa-plus, in either format.
PLUS = {"parts": 0, "backdrop": False, "faults": 0.0, "align": False, "trust_key": False}
RENAMED = {"seqa": "seqa-printed"}
# Format 1's defaults that are no longer today's. It did not record what a user chose, so a value
# that is neither these nor today's was chosen.
DEFAULTS = ADDED | UNSET | PRINTED | PLUS | {"attention_skip": False, "small_renders": False}
PRESETS: dict[str, dict[str, Any]] = {
    "quick": {
        "steps": 20_000, "image_size": 40, "conv_layers": 3, "n_step": 3, "discount": 0.9,
        "critic_norm": True, "critic_lr": 4e-4, "actor_lr": 1e-3, "encoder_tau": 0.05,
        "critic_tau": 0.03, "initial_alpha": 0.1, "alpha_lr": 1e-3, "attention_tied": True,
        "shift_pad": 2, "eval_every": 4000, "batch_size": 32,
    },
    "fast": {"attention_tied": True},
}  # fmt: skip


def was_default(config: Mapping[str, Any], name: str) -> bool:
    defaults = DEFAULTS | PRESETS.get(str(config.get("preset")), {})
    return name in defaults and config[name] == defaults[name]


def upgrade(stored: Mapping[str, Any], found: object, source: object) -> dict[str, Any]:
    """Every reader of stored settings goes through here."""
    check_format(found, FORMAT, source)
    stored = {**UNSET, **(PLUS if "moment_order" in stored else {}), **stored}
    stored = {"mask_contrast": 0.0, **stored} if "masked_image" in stored else stored
    stored = {"vit_positions": stored["vit_init"], **stored} if "vit_init" in stored else stored
    if found == FORMAT:
        return dict(stored)
    settings = {**ADDED, **stored}
    settings["small_renders"] = not str(stored.get("task")).startswith("gym:")
    if "moment_order" in stored:
        settings["heads"] = "single"
    if "augmentation" in stored:
        settings["augmented_actor"] = stored["algo"] == "sada"
    if "masked_image" in stored:
        settings |= PRINTED
        settings["algo"] = RENAMED.get(stored["algo"], stored["algo"])
    return settings


def upgrade_checkpoint(header: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 had one environment, and so one stream of episodes."""
    if header["format"] == FORMAT:
        return dict(header)
    replay, old = header["replay"], header["collector"]
    stream = {name: replay[name] for name in ("pending", "current_frames", "current_state")}
    game = {"number": old["episode"], "actions": old["actions"], "checksums": []}
    return {
        **header,
        "replay": {**replay, "streams": [stream]},
        "collector": {"episode": old["episode"], "records": [game if old["running"] else None]},
    }


def upgrade_interface(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 had one camera."""
    fields = dict(stored)
    if "cameras" not in fields:
        names = {
            "key": "image_key",
            "shape": "image_shape",
            "layout": "layout",
            "range": "image_range",
        }
        fields["cameras"] = [{new: fields.pop(old) for new, old in names.items()}]
    return fields
