"""The benchmark's official files: where they live, fetching them and checking them.

They are by Hansen and Wang 2021 (MIT licence); video_hard is a subset of RealEstate10K.
"""

import contextlib
import functools
import hashlib
import http.client
import io
import json
import os
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import urllib3
from rich.console import Console
from rich.progress import track

from seqa.errors import SeqaError, describe
from seqa.files import write_atomically

COMMIT = "ff9c0aa8d47685ed972414c67f1b7225e37ff85e"
URL = (
    "https://raw.githubusercontent.com/nicklashansen/dmcontrol-generalization-benchmark/"
    f"{COMMIT}/src/env/data"
)
RETRY_SECONDS = (0.5, 2.0)
LONGEST_WAIT = 120


def folder() -> Path:
    return Path(os.environ.get("SEQA_DATA") or platformdirs.user_cache_path("seqa")).expanduser()


def video_name(mode: str, clip: int) -> str:
    return f"{mode}/video{clip}.mp4"


@functools.cache
def checksums() -> dict[str, str]:
    """Every file's git blob SHA-1 at the pinned commit."""
    table = json.loads(resources.files(__package__).joinpath("checksums.json").read_text())
    names = {}
    for mode, entry in table.items():
        if isinstance(entry, str):
            names[f"{mode}.pt"] = entry
        else:
            names |= {video_name(mode, clip): digest for clip, digest in enumerate(entry)}
    return names


def is_genuine(name: str, content: bytes) -> bool:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == checksums()[name]


def is_present(name: str) -> bool:
    path = folder() / name
    return path.is_file() and is_genuine(name, path.read_bytes())


def retry_after(error: Exception) -> float:
    if isinstance(error, urllib.error.HTTPError):
        with contextlib.suppress(urllib3.exceptions.InvalidHeader):
            return urllib3.Retry().parse_retry_after(error.headers.get("Retry-After", "0"))
    return 0


def download(name: str) -> None:
    url = f"{os.environ.get('SEQA_DATA_URL', URL)}/{name}"
    asked = 0.0
    for pause in (0, *RETRY_SECONDS):
        time.sleep(max(pause, asked))
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                content = response.read()
        except (OSError, http.client.HTTPException) as error:
            failure, asked = describe(error), retry_after(error)
            if asked > LONGEST_WAIT:
                failure += f"; the server asks for a wait of {asked:,.0f} s"
                break
            continue
        if is_genuine(name, content):
            try:
                return write_atomically(folder() / name, content)
            except OSError as error:
                failure = describe(error)
                break
        failure = "wrong checksum"
    raise SeqaError(
        f"{folder() / name} is missing, and fetching it failed ({failure}). Run `seqa data` where "
        "there is a network, and point $SEQA_DATA at the folder that it fills."
    )


def require(names: Sequence[str], repair: bool = False) -> None:
    """Fetch those that are missing. A damaged file is an error, unless asked to repair it."""
    wanted = [name for name in dict.fromkeys(names) if not is_present(name)]
    for name in wanted:
        if not repair and (folder() / name).exists():
            raise SeqaError(f"{folder() / name} is damaged. Run `seqa data` to fetch it again.")
    if wanted:
        console = Console(stderr=True)
        for name in track(
            wanted, "Fetching", console=console, transient=True, disable=not console.is_terminal
        ):
            download(name)


def colour_table(mode: str) -> list[dict[str, np.ndarray]]:
    """The tables are pickles, so they are read after their checksum and with an allow-list."""
    import torch
    from numpy._core.multiarray import _reconstruct

    require([f"{mode}.pt"])
    allowed: list[Any] = [
        (_reconstruct, "numpy.core.multiarray._reconstruct"),
        np.ndarray,
        np.dtype,
        np.dtypes.Float64DType,
    ]
    with torch.serialization.safe_globals(allowed):
        content = io.BytesIO((folder() / f"{mode}.pt").read_bytes())
        return list(torch.load(content, weights_only=True))
