"""The clips behind the Distracting Control Suite: DAVIS 2017's, or the user's own."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from seqa import media
from seqa.envs import backgrounds, data
from seqa.errors import SeqaError

COUNTS = {"easy": 4, "medium": 8, "hard": 60}
TRAINING_LIST = Path("ImageSets", "2017", "train.txt")
# Playback reverses, so a video is held in memory: this many frames of it, at this size.
MOST_FRAMES, HELD_SIDE = 300, 400


def davis_root(path: Path) -> Path | None:
    nearby = [path / "DAVIS", path, *path.parents[:3]]
    return next((root for root in nearby if (root / TRAINING_LIST).is_file()), None)


def find(folder: Path | None) -> list[str]:
    """A clip is a video, a subfolder of frames, or a picture at the top of the folder."""
    named, folder = folder is not None, folder or data.folder() / "DAVIS"
    if not (named or folder.is_dir()):
        raise SeqaError(
            "The distracting modes need DAVIS 2017 at 480p, or videos of your own. Give "
            f"--backgrounds FOLDER, or link the folder as {folder}."
        )
    if root := davis_root(folder):
        names = sorted((root / TRAINING_LIST).read_text().split())
        return [str(root / "JPEGImages" / "480p" / name) for name in names]
    clips = (
        path if path.parent == folder or is_video(path) else path.parent
        for path in backgrounds.custom_files(folder)
    )
    return list(dict.fromkeys(map(str, clips)))


def is_video(path: Path) -> bool:
    return path.suffix.lower() in media.VIDEO_SUFFIXES


def pictures(clip: Path) -> list[Path]:
    if clip.is_file():
        return [clip]
    return [p for p in backgrounds.custom_files(clip) if p.parent == clip and not is_video(p)]


def first_file(clip: Path) -> Path:
    return pictures(clip)[0]


def frames(clip: Path) -> Sequence[Path | Image.Image]:
    if not (clip.is_file() and is_video(clip)):
        return pictures(clip)
    video = itertools.islice(media.read_video(clip), MOST_FRAMES)
    return [Image.fromarray(backgrounds.resize(frame, HELD_SIDE, HELD_SIDE)) for frame in video]
