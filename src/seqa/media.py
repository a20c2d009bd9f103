"""Finding, reading and writing pictures and videos."""

import io
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from seqa.errors import SeqaError, describe
from seqa.files import write_atomically

Pixels = NDArray[np.uint8]
PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")
VIDEO_SUFFIXES = (".mp4", ".mov", ".webm", ".gif", ".mkv", ".avi", ".m4v")


def walk(folder: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    """Each folder's visible files of these kinds, in a fixed order. No file is opened."""
    if not folder.is_dir():
        raise SeqaError(
            f"{folder} is not a folder. Name one that holds {' '.join(suffixes)} files."
        )
    visited: set[str] = set()
    found = False
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        names = sorted(n for n in files if n.lower().endswith(suffixes) and not n.startswith("."))
        if names:
            found = True
            yield parent, names
    if not found:
        raise SeqaError(f"{folder} holds no {' '.join(suffixes)} files. Name a folder that does.")


def read_picture(path: Path, at_least: int) -> Image.Image:
    """An upright RGB picture. A large JPEG is decoded at a fraction of its size."""
    try:
        with Image.open(path) as file:
            file.draft("RGB", (at_least, at_least))
            picture, orientation = file.copy(), file.getexif().get(ExifTags.Base.Orientation)
    except Exception as error:  # Pillow's decoders raise many kinds
        raise SeqaError(f"Cannot read {path} ({describe(error)}). Replace or remove it.") from error
    # Only that tag is kept: turning a picture rewrites the others, and fails on a mistyped one.
    picture.info = {}
    if isinstance(orientation, int):
        picture.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode == "I;16":  # Pillow's own conversion clips at 255 instead of scaling
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture.convert("RGB")


def read_video(path: Path) -> Iterator[Pixels]:
    """Upright RGB frames, decoded one at a time."""
    try:
        with av.open(path.absolute()) as container:
            frame = None
            for frame in container.decode(video=0):
                yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
            if frame is None:
                raise EOFError("it has no frames")
    except (av.FFmpegError, IndexError, EOFError) as error:
        raise SeqaError(f"Cannot read {path} ({describe(error)}). Replace or remove it.") from error


def write_video(path: Path, frames: Iterable[Pixels], rate: int) -> None:
    """Write an mp4 or a gif, by the path's suffix. Sides must be even."""
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise SeqaError(f"Cannot write {path}. Name a file that ends in .mp4 or .gif.")
    frames, content = iter(frames), io.BytesIO()
    first = next(frames)
    if path.suffix.lower() == ".gif":
        rest = map(Image.fromarray, frames)
        Image.fromarray(first).save(
            content, "GIF", save_all=True, append_images=rest, duration=1000 / rate, loop=0
        )
    else:
        with av.open(content, "w", format="mp4") as container:
            stream = container.add_stream("h264", rate=rate)
            stream.codec_context.height, stream.codec_context.width = first.shape[:2]
            for frame in itertools.chain([first], frames):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())
    write_atomically(path, content.getvalue())
