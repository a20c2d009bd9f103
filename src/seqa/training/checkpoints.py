"""Checkpoints: one file of networks and counters, and append-only pieces of the replay.

A save writes only the replay's new rows. Each file's name ends in its CRC-32, and the two newest
checkpoints are kept, so a damaged file costs one interval of training, or the
transitions that it held.
"""

import contextlib
import itertools
import logging
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from seqa.errors import SeqaError
from seqa.files import write_atomically
from seqa.migration import upgrade_checkpoint
from seqa.policy import pack, unpack
from seqa.replay import Replay

log = logging.getLogger("seqa")
PIECE_BYTES = 2**26
SUFFIX = f"[0-9]*-{'[0-9a-f]' * 8}.safetensors"
Loaded = tuple[dict[str, Tensor], dict[str, Any]]


class Piece(NamedTuple):
    ring: str
    start: int
    stop: int
    file: str


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.serial = 0
        self.pieces: list[Piece] = []
        self.newest_files: set[str] = set()

    def save(self, tensors: dict[str, Tensor], header: dict[str, Any], replay: Replay) -> None:
        pieces = []
        for name, (ring, held) in replay.rings().items():
            kept = [
                piece for piece in self.pieces if piece.ring == name and piece.stop > held.start
            ]
            rows_a_piece = max(1, PIECE_BYTES // ring[0].nbytes)
            for start in range(kept[-1].stop if kept else held.start, held.stop, rows_a_piece):
                stop = min(start + rows_a_piece, held.stop)
                rows = ring.index_select(0, slots(ring, start, stop))
                kept.append(
                    Piece(name, start, stop, self.write(f"{name}-{start}", {"rows": rows}, {}))
                )
            pieces += kept
        header = header | {"replay": replay.cursor(), "pieces": pieces}
        state = self.write(f"state-{self.serial + 1:08d}", tensors, header)
        previous = self.newest_files
        self.adopt(state, pieces)
        for file in self.files():
            if file.name not in self.newest_files | previous:
                file.unlink()

    def load(self, replay: Replay) -> Loaded | None:
        """Fill the replay from the newest whole checkpoint, and return the rest of it.

        If none is whole, the newest networks go on with what is left of the replay.
        """
        states = sorted(self.folder.glob(f"state-{SUFFIX}"), reverse=True)
        for salvage, state in itertools.product((False, True), states):
            try:
                return self.load_state(state.name, replay, salvage)
            except SeqaError as error:
                if not salvage:
                    log.warning("%s", error)
        if states:
            raise SeqaError(
                f"Every checkpoint in {self.folder} is damaged. Restore it, or give another --out."
            )
        return None

    def load_state(self, state: str, replay: Replay, salvage: bool) -> Loaded:
        tensors, header = self.read(state)
        header = upgrade_checkpoint(header)
        pieces, lost = [Piece(*piece) for piece in header["pieces"]], []
        for piece in pieces:
            ring = replay.rings()[piece.ring][0]
            try:
                rows = self.read(piece.file)[0]["rows"].to(ring.device)
            except SeqaError:
                if not salvage:
                    raise
                lost.append((piece.ring, range(piece.start, piece.stop)))
                rows = ring.new_zeros(piece.stop - piece.start, *ring.shape[1:])
            ring.index_copy_(0, slots(ring, piece.start, piece.stop), rows)
        replay.seek(header["replay"])
        self.adopt(state, pieces)
        if lost:
            before = len(replay)
            replay.forget(lost)
            # The transitions have moved, so the next save writes them anew.
            self.pieces = []
            log.warning("Going on with %d of the replay's %d transitions.", len(replay), before)
        return tensors, header

    def adopt(self, state: str, pieces: list[Piece]) -> None:
        self.serial = int(state.split("-")[1])
        self.pieces = pieces
        self.newest_files = {state, *(piece.file for piece in pieces)}

    def write(self, stem: str, tensors: dict[str, Tensor], header: dict[str, Any]) -> str:
        content = pack(tensors, header)
        name = f"{stem}-{zlib.crc32(content):08x}.safetensors"
        write_atomically(self.folder / name, content)
        return name

    def read(self, name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
        path = self.folder / Path(name).name
        if not path.is_file() or not path.stem.endswith(f"{zlib.crc32(path.read_bytes()):08x}"):
            raise SeqaError(f"{path} is missing or damaged.")
        return unpack(path)

    def files(self) -> list[Path]:
        return list(self.folder.glob(f"*-{SUFFIX}"))

    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files())

    def drop(self) -> None:
        for file in self.files():
            file.unlink()
        with contextlib.suppress(OSError):  # it is gone, or holds files of the user's
            self.folder.rmdir()
        self.pieces, self.newest_files = [], set()


def slots(ring: Tensor, start: int, stop: int) -> Tensor:
    return torch.arange(start, stop, device=ring.device) % len(ring)
