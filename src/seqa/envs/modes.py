"""A mode of the benchmark, with the files that its episodes show."""

import dataclasses
import hashlib
import re
from pathlib import Path

from seqa.config import Keying
from seqa.envs import backgrounds, data
from seqa.envs.tasks import COLOR_MODES, VIDEO_COUNTS, canonical_mode
from seqa.errors import SeqaError, unknown


@dataclasses.dataclass(frozen=True)
class Mode:
    name: str
    # Episode n shows clips[(n - 1) % len(clips)]: official file names, or the user's paths.
    clips: tuple[str, ...] = ()
    keying: Keying | None = None

    @classmethod
    def resolve(
        cls,
        name: str,
        task: str,
        clips: str | None = None,
        folder: str | Path | None = None,
        keying: Keying = "hard",
    ) -> "Mode":
        name = canonical_mode(name, task)
        if name in VIDEO_COUNTS:
            files = [data.video_name(name, clip) for clip in range(VIDEO_COUNTS[name])]
            return cls(name, playlist(files, clips), "easy" if name == "video_easy" else "hard")
        if name == "custom":
            if folder is None:
                raise SeqaError("Mode custom shows your own videos. Give --backgrounds FOLDER.")
            if keying not in ("hard", "easy"):
                raise unknown("keying", keying, ["hard", "easy"])
            files = [str(path) for path in backgrounds.custom_files(Path(folder).absolute())]
            return cls(name, playlist(files, clips), keying)
        return cls(name, keying="hard" if name == "synthetic" else None)

    def clip(self, episode: int) -> Path:
        """The file behind an episode, fetched and checked if it is an official one."""
        name = self.clips[(episode - 1) % len(self.clips)]
        if self.name == "custom":
            return Path(name)
        data.require([name])
        return data.folder() / name

    def verify(self, episodes: int) -> None:
        """Make sure of the files that these episodes need, before any long work."""
        if self.name in COLOR_MODES:
            data.require([f"{self.name}.pt"])
        elif self.name in VIDEO_COUNTS:
            data.require(self.clips[:episodes])
        else:
            for name in self.clips[:episodes]:
                next(backgrounds.play(Path(name), 8))

    def test_data(self, episodes: int) -> str:
        """Names what the episodes show, so that scores on different data are never pooled."""
        played = [Path(name) for name in self.clips[:episodes]]
        if self.name in VIDEO_COUNTS:
            first, last = (path.stem.removeprefix("video") for path in (played[0], played[-1]))
            whole = len(played) == VIDEO_COUNTS[self.name]
            return "all clips" if whole else f"clips {first}-{last}"
        if played:
            digest = hashlib.sha1()
            for path in played:
                with path.open("rb") as file:
                    digest.update(b"%d" % path.stat().st_size + file.read(2**20))
            return f"files {digest.hexdigest()[:8]}, {self.keying} keying"
        return ""


def playlist(files: list[str], clips: str | None) -> tuple[str, ...]:
    if clips is None:
        return (*files[1:], files[0])  # episode n plays file n mod count
    bounds = re.fullmatch(r"(\d+)(?:-(\d+))?", clips)
    first, last = (int(bounds[1]), int(bounds[2] or bounds[1])) if bounds else (1, 0)
    if not first <= last < len(files):
        raise SeqaError(f"--clips must be a range within 0-{len(files) - 1}, not {clips!r}.")
    return tuple(files[first : last + 1])
