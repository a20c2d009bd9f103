import csv
import re

from seqa.experiments import published
from seqa.resolve import resolve
from seqa.training.run import RunFolder
from tests.support import SHARED, needs_shared


def add_run(root, mean, test_data="clips 1-30", state="finished", name=None, system=None, **values):
    _, s = resolve({"preset": "quick", "steps": 100, "task": "walker_walk"} | values)
    run = RunFolder(root / (name or f"run{len(list(root.iterdir()))}"))
    run.describe(s, {"gpu": None, "cpu": "a CPU", "threads": 1} | (system or {}))
    run.set_status(state, s.steps if state == "finished" else 7, 50.0)
    for mode, score, data in (("train", 1000, ""), ("video_hard", mean, test_data)):
        run.log({"kind": "eval", "step": s.steps, "mode": mode, "return": score})
        protocol = {"mode": mode, "step": s.steps, "test_data": data, "rendering": "exact"}
        run.save_score(protocol | {"mean": score, "returns": [score] * 30})


def report(root, cli):
    cli("report", root)
    return (root / "report" / "tables.md").read_text()


def test_tables_figures_and_page(tmp_path, cli):
    for seed, (ours, theirs) in enumerate([(600, 300), (700, 400), (800, 500)]):
        add_run(tmp_path, ours, algo="seqa", seed=seed)
        add_run(tmp_path, theirs, algo="svea", seed=seed)
    text = report(tmp_path, cli)
    assert (
        "| walker_walk | 400 ± 58 | **700 ± 58** | 300 (75%) | 491 ± 61 | 691 ± 44 | 773 ± 31 |"
        in text
    )
    assert "seqa, published (500,000 steps)" in text
    assert "| seqa | 70% |" in text
    assert r"| svea | 400 \[300, 500\] | 1.00 \[1.00, 1.00\] |" in text
    assert (
        r"walker\_walk & 400 $\pm$ 58 & \textbf{700 $\pm$ 58}"
        in (tmp_path / "report/tables.tex").read_text()
    )
    sources = re.findall(r'(?:src|href)="(.{10})', (tmp_path / "report/index.html").read_text())
    assert set(sources) == {"data:image"}
    figures = list(tmp_path.glob("report/figures/*.pdf"))
    assert len(figures) == len(sources) == 4
    assert all(figure.read_bytes().startswith(b"%PDF") for figure in figures)


def test_nothing_that_differs_is_pooled_and_gaps_are_shown(tmp_path, cli):
    add_run(tmp_path, 110, seed=0)
    add_run(tmp_path, 220, seed=1, batch_size=7)
    add_run(tmp_path, 330, seed=2, overlays="/photos")
    add_run(tmp_path, 440, seed=3, steps=200)
    add_run(tmp_path, 550, seed=4, test_data="clips 31-49")
    add_run(tmp_path, 660, seed=5, state="stopped")
    add_run(tmp_path, 770, seed=0, threads=4)
    (tmp_path / "sweep.json").write_text('{"runs": ["run0", "absent"]}')
    text = report(tmp_path, cli)
    cells = {
        cell.strip("*")
        for cell in re.findall(r"\| ([*\d]+)(?= \(n=1\)| \|)", text.replace("**", ""))
    }
    assert {"110", "220", "330", "440", "550"} <= cells
    assert "110 (one seed)" in text
    assert "660" not in cells and "770" not in cells
    for gap in (
        "stopped at step 7 of 100",
        "planned, never started",
        "same settings and seed as run0",
        "no finished run with seeds",
    ):
        assert gap in text


def test_users_text_stays_text(tmp_path, cli):
    add_run(tmp_path, 1, overlays="/<script>|$x^_%&", name="=cmd()")
    add_run(tmp_path, 2)
    assert "<script>" not in report(tmp_path, cli)
    assert "<script>" not in (tmp_path / "report/index.html").read_text()
    assert r"\$x\textasciicircum{}\_\%\&" in (tmp_path / "report/tables.tex").read_text()
    with (tmp_path / "report/scores.csv").open() as file:
        assert "'=cmd()" in {row["run"] for row in csv.DictReader(file)}


@needs_shared
def test_published_scores_are_the_papers():
    with (SHARED / "reference" / "published.csv").open() as file:
        expected = {tuple(row[1:]) for row in list(csv.reader(file))[1:]}
    assert expected == {
        (algo, task, mode, str(mean), str(spread), source.spread)
        for source in published.SOURCES
        for algo, by_mode in source.scores.items()
        for mode, scores in by_mode.items()
        for task, (mean, spread) in zip(source.tasks, scores, strict=True)
    }
