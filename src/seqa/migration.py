"""Bringing the settings of stored runs and policies up to today's format."""

from collections.abc import Mapping
from typing import Any

from seqa.files import check_format

FORMAT = 2
# Settings that format 1 may lack, at the values that its runs trained with.
ADDED: dict[str, Any] = {
    "weight_decay": 0.0, "entropy_drop": 1.0, "patch_size": 0, "input_gain": 0.0, "heads": "twin",
}  # fmt: skip
PRINTED = {"overlay_view": False, "mask_source": "features", "mask_fill": "black", "mask_area": 0.0}
RENAMED = {"seqa": "seqa-printed"}


def upgrade(stored: Mapping[str, Any], found: object, source: object) -> dict[str, Any]:
    """Every reader of stored settings goes through here."""
    check_format(found, FORMAT, source)
    if found == FORMAT:
        return dict(stored)
    settings = {**ADDED, **stored}
    if "augmentation" in stored:
        settings["augmented_actor"] = stored["algo"] == "sada"
    if "masked_image" in stored:
        settings |= PRINTED
        settings["algo"] = RENAMED.get(stored["algo"], stored["algo"])
    return settings
