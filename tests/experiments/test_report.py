import csv
import re

from safetensors.numpy import load_file

from seqa.experiments import figures, published
from seqa.experiments.results import read_results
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
    drawn = list(tmp_path.glob("report/figures/*.pdf"))
    assert len(drawn) == len(sources) == 4
    assert all(figure.read_bytes().startswith(b"%PDF") for figure in drawn)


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


def test_a_table_takes_the_shape_that_its_author_asks(tmp_path, cli, refused):
    for task, gap in (("walker_walk", 300), ("finger_spin", 30)):
        for seed, mean in enumerate([300, 400, 500]):
            for algo, lead in (("seqa", gap), ("svea", 0), ("drq", -200)):
                add_run(tmp_path, mean + lead, algo=algo, seed=seed, task=task)
    cli(
        "report",
        tmp_path,
        "--methods",
        "seqa",
        "svea",
        "--rename",
        "seqa",
        "Ours",
        "--reference",
        "svea",
    )
    text = (tmp_path / "report/tables.md").read_text()
    assert "| task | Ours | svea | margin of svea |" in text and "drq" not in text
    assert "| walker_walk | **700 ± 58** | 400 ± 58 | -300 (-43%) |" in text
    assert "| finger_spin | 430 ± 58 | 400 ± 58 | -30 (-7%) |" in text
    assert "| mean of 2 tasks | **565 ± 41** | 400 ± 41 |" in text
    assert text.count("P(svea is better)") == 2
    assert "Did you mean 'svea'" in refused("report", tmp_path, "--reference", "sveaa")
    assert "its own" in refused("report", tmp_path, "--rename", "seqa", "svea")


def test_swept_settings_get_curves(tmp_path, cli):
    for rate, mean in ((1e-4, 200), (1e-3, 700), (1e-2, 100)):
        for jitter in ("none", "shift"):
            add_run(tmp_path, mean, algo="svea", critic_lr=rate, jitter=jitter)
    (experiment,), _ = read_results(tmp_path)
    assert experiment.swept() == ["critic_lr", "jitter"]
    (panel,) = figures.setting_curves(experiment, experiment.protocols[1], "critic_lr").axes
    drawn = [sorted(map(tuple, bars[0].get_xydata())) for bars in panel.containers]
    assert drawn == [[(1e-4, 200), (1e-3, 700), (1e-2, 100)]] * 2
    (panel,) = figures.setting_curves(experiment, experiment.protocols[1], "jitter").axes
    assert [label.get_text() for label in panel.get_xticklabels()] == ["none", "shift"]


def test_a_report_states_sizes_and_changes_to_the_preset(spot_run, tmp_path, cli):
    cli("report", spot_run, "--out", tmp_path)
    text, weights = (tmp_path / "tables.md").read_text(), load_file(spot_run / "policy.safetensors")
    trained = sum(w.size for name, w in weights.items() if not name.endswith(".centre"))
    assert re.search(rf"\| {trained:,} \| [\d.]+ GB \|", text)
    assert "image_size=16" in text and "discount=" not in text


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
