"""One policy in every mode that applies to it, as a page of bars and films, worst first."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seqa.envs import data, tasks
from seqa.envs.foreground import NoForeground
from seqa.envs.modes import Mode
from seqa.errors import SeqaError
from seqa.experiments import pages, statistics
from seqa.files import write_atomically
from seqa.training import films
from seqa.training.evaluation import Evaluator
from seqa.training.scoring import Request, keep_score

JOINED = ("nudge+light+sensor", "color_hard+video_hard", "video_hard+light+sensor")
FILM_STEPS = 60
MISSING_FILES = "They show the benchmark's files: add --download, or run `seqa data`."


class Stress:
    def __init__(self, run: Path, request: Request, out: Path | None, download: bool) -> None:
        self.run, self.request, self.policy = run, request, request.open(run)
        name = "stress-best.html" if request.best else "stress.html"
        self.out = out or (run / name if run.is_dir() else run.with_name(f"{run.stem}-{name}"))
        if self.out.exists() and not pages.is_ours(self.out, "stress"):
            raise SeqaError(f"{self.out} is not a page of `seqa stress`. Give another --out.")
        self.skipped: dict[str, list[str]] = defaultdict(list)
        self.rows: list[dict[str, Any]] = []
        chosen = request.modes_for(self.policy) if request.modes else self.applicable(download)
        self.modes = list(dict.fromkeys([Mode("train"), *chosen]))
        for mode in self.modes:
            mode.verify(request.episodes)

    def applicable(self, download: bool) -> Iterator[Mode]:
        request, task = self.request, self.policy.settings.task
        if request.backgrounds:  # a fault in it is the user's to see
            yield Mode.resolve("custom", task, request.clips, request.backgrounds, request.keying)
        for name in (*tasks.MODES, *JOINED):
            if name == "custom" or any(tasks.obstacle(part, task) for part in name.split("+")):
                continue
            try:
                mode = Mode.resolve(name, task, request.clips, request.backgrounds)
            except SeqaError as error:
                self.skipped[str(error)].append(name)
                continue
            if download or all(map(data.is_present, mode.official_files(request.episodes))):
                yield mode
            else:
                self.skipped[MISSING_FILES].append(name)

    def scores(self, workers: int | None) -> Iterator[dict[str, Any]]:
        request, policy = self.request, self.policy
        with Evaluator(workers) as evaluator:
            for mode in self.modes:
                try:
                    film = films.loop(policy, mode, request.rendering, FILM_STEPS)
                except NoForeground as error:
                    if request.modes:
                        raise
                    self.skipped[str(error)].append(mode.name)
                    continue
                score = evaluator.score(policy, mode, request.episodes, request.rendering)
                keep_score(self.run, policy, score)
                spread = statistics.standard_error(score["returns"])
                self.rows.append(score | {"film": film, "error": spread})
                yield score

    def write_page(self) -> Path:
        means = [row["mean"] for row in self.rows]
        suite = tasks.is_suite_task(self.policy.settings.task)
        page = pages.render(
            "stress.html",
            name=f"{self.policy.settings.algo} on {self.policy.settings.task}",
            settings=self.policy.settings,
            which="best" if self.request.best else "last" if self.run.is_dir() else "saved",
            plain=self.rows[0],
            rows=sorted(self.rows, key=lambda row: (row.get("success", 0), row["mean"])),
            low=min(0, *means),
            high=1000 if suite else max(0, *means),
            skipped=self.skipped,
        )
        write_atomically(self.out, page.encode())
        return self.out
