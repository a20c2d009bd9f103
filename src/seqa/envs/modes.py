"""A test mode, with the files that its episodes show."""

import dataclasses
import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from seqa.config import Keying
from seqa.envs import backgrounds, data, footage, tasks
from seqa.envs.faults import Faults
from seqa.envs.tasks import VIDEO_COUNTS
from seqa.errors import SeqaError, unknown
from seqa.media import Pixels


@dataclasses.dataclass(frozen=True)
class Mode:
    name: str  # its parts are joined by +
    # Episode n shows clips[(n - 1) % len(clips)]: official file names, or the user's paths.
    # A distracting mode draws one of them instead.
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
        mode = cls(name := tasks.canonical_mode(name, task))
        if mode.distraction:
            files = footage.find(None if folder is None else Path(folder).absolute())
            shown = playlist(files, clips) if clips else tuple(files)
            return cls(name, shown[: footage.COUNTS[mode.distraction.split("_")[1]]])
        if (video := mode.background) in VIDEO_COUNTS:
            files = [data.video_name(video, clip) for clip in range(VIDEO_COUNTS[video])]
            return cls(name, playlist(files, clips), "easy" if video == "video_easy" else "hard")
        if mode.background == "custom":
            if folder is None:
                raise SeqaError("Mode custom shows your own videos. Give --backgrounds FOLDER.")
            if keying not in ("hard", "easy"):
                raise unknown("keying", keying, ["hard", "easy"])
            if keying == "easy" and not tasks.is_suite_task(task):
                raise SeqaError("Only dm_control's suite can keep its floor. Leave --keying out.")
            files = [str(path) for path in backgrounds.custom_files(Path(folder).absolute())]
            return cls(name, playlist(files, clips), keying)
        return cls(name, keying="hard" if mode.background else None)

    @classmethod
    def showing(
        cls,
        name: str,
        task: str,
        clips: str | None = None,
        folder: str | Path | None = None,
        keying: Keying = "hard",
    ) -> "Mode":
        """As `resolve`; but a folder adds `custom` to a mode that has no scenery."""
        mode = cls(tasks.canonical_mode(name, task))
        if folder is not None and not mode.takes_folder:
            if mode.background:
                raise SeqaError(f"Mode {name} has its own scenery. Give a mode or backgrounds.")
            name += "+custom"
        return cls.resolve(name, task, clips, folder, keying)

    def part(self, family: Sequence[str]) -> str:
        return next((part for part in self.name.split("+") if part in family), "")

    @property
    def background(self) -> str:
        return self.part(tasks.BACKGROUND_MODES)

    @property
    def distraction(self) -> str:
        return self.part(tasks.DISTRACTING_MODES)

    @property
    def takes_folder(self) -> bool:
        return bool(self.distraction) or self.background == "custom"

    def scenery(self, seed: int, episode: int, height: int, width: int) -> Iterator[Pixels] | None:
        """What one episode shows behind the foreground."""
        if self.background == "synthetic":
            return backgrounds.synthetic(np.random.default_rng([seed, episode]), height, width)
        if not self.background:
            return None
        name = self.clips[(episode - 1) % len(self.clips)]
        if self.background == "custom":
            return backgrounds.play(Path(name), height, width)
        data.require([name])
        return backgrounds.play(data.folder() / name, height, width)

    def faults(self, seed: int, episode: int, camera: int = 0) -> Faults:
        return Faults(self.name.split("+"), [seed, episode, camera])

    def official_files(self, episodes: int) -> list[str]:
        colours = self.part(tasks.COLOR_MODES)
        videos = self.clips[:episodes] if self.background in VIDEO_COUNTS else ()
        return [*[f"{colours}.pt"] * bool(colours), *videos]

    def own_files(self, episodes: int) -> list[Path]:
        shown = self.clips if self.distraction else self.clips[:episodes]
        return [footage.first_file(Path(name)) for name in shown] if self.takes_folder else []

    def verify(self, episodes: int) -> None:
        """Make sure of the files that these episodes need, before any long work."""
        data.require(self.official_files(episodes))
        for path in self.own_files(episodes):
            next(backgrounds.play(path, 8, 8))

    def test_data(self, episodes: int) -> str:
        """Names what the episodes show, so that scores on different data are never pooled."""
        if self.background in VIDEO_COUNTS:
            played = [Path(name) for name in self.clips[:episodes]]
            first, last = (path.stem.removeprefix("video") for path in (played[0], played[-1]))
            whole = len(played) == VIDEO_COUNTS[self.background]
            return "all clips" if whole else f"clips {first}-{last}"
        if not self.takes_folder:
            return ""
        digest = hashlib.sha1()
        for path in self.own_files(episodes):
            with path.open("rb") as file:
                digest.update(b"%d" % path.stat().st_size + file.read(2**20))
        files = f"files {digest.hexdigest()[:8]}"
        if self.distraction:
            return f"{'DAVIS' if footage.davis_root(Path(self.clips[0])) else 'not DAVIS'}, {files}"
        return f"{files}, {self.keying} keying"


def playlist(files: list[str], clips: str | None) -> tuple[str, ...]:
    if clips is None:
        return (*files[1:], files[0])  # episode n plays file n mod count
    bounds = re.fullmatch(r"(\d+)(?:-(\d+))?", clips)
    first, last = (int(bounds[1]), int(bounds[2] or bounds[1])) if bounds else (1, 0)
    if not first <= last < len(files):
        raise SeqaError(f"--clips must be a range within 0-{len(files) - 1}, not {clips!r}.")
    return tuple(files[first : last + 1])
