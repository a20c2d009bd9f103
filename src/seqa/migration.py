"""Bringing the settings of stored runs and policies up to today's format."""

from collections.abc import Mapping
from typing import Any

from seqa.files import check_format

FORMAT = 2
# Settings that format 1 may lack, at the values that its runs trained with.
ADDED: dict[str, Any] = {"weight_decay": 0.0, "entropy_drop": 1.0}


def upgrade(stored: Mapping[str, Any], found: object, source: object) -> dict[str, Any]:
    """Every reader of stored settings goes through here."""
    check_format(found, FORMAT, source)
    return dict(stored) if found == FORMAT else {**ADDED, **stored}
