"""The grid of runs, its score, and the statistics of its report."""

import shlex
import shutil

import numpy as np
import pytest
from training import BATCH, ROOT, TINY, train

import grid
import report
import score
from oli import InputError
from oli_tools.play import PRETRAINED
from time_to_walk import COMMANDS, succeeds


def test_a_run_in_stages_is_an_unbroken_run_and_is_never_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(score, "SECONDS", 1)
    monkeypatch.setattr("signal.signal", lambda *args: None)
    monkeypatch.syspath_prepend(tmp_path)
    name, flags = "velocity_pvp-value_11", [*TINY.split(), "--device", "cpu"]
    run = tmp_path / name

    def complete(stages):
        grid.complete(name, grid.Options(tmp_path, stage=BATCH, stages=stages), flags)
        return grid.read_rows(run / "curve.csv")

    first = complete(1)
    both = complete(2)
    assert both[:1] == first and [row["steps"] for row in both] == ["64", "128"]
    whole = train("ppo_pvp", tmp_path / "whole", "--srl-target value --seed 11").folder
    assert (run / "policy.onnx").read_bytes() == (whole / "policy.onnx").read_bytes()

    monkeypatch.setattr("ppo_pvp.train", None)
    assert complete(2) == both
    grid.write_rows(run / "curve.csv", first)  # as after a crash between training and scoring
    assert complete(2)[1]["score"] == both[1]["score"]


def test_the_printed_commands_cover_the_grid_and_keep_text_as_text(tmp_path, capsys):
    out = tmp_path / "a b; $(c)"
    grid.main(["--out", str(out), "--commands", "--preset", "paper"])
    commands = [shlex.split(line) for line in capsys.readouterr().out.splitlines()]
    assert len({command[-1] for command in commands}) == len(commands) == 9 * 5 + 11 * 3
    assert commands[0][2:] == ["--out", str(out), "--preset", "paper", "--only", "velocity_ppo_11"]
    with pytest.raises(InputError, match="its runs have .*paper"):
        grid.main(["--out", str(out)])
    with pytest.raises(InputError, match="--only must match"):
        grid.main(["--out", str(out), "--only", "nothing"])


def test_a_walker_scores_more_than_a_robot_that_falls(tiny_runs):
    walker, faller = score.score(PRETRAINED["velocity"]), score.score(tiny_runs["velocity"])
    assert walker["fell"] < 0.1 and faller["fell"] > 0.9
    assert 2 * faller["score"] < walker["score"] < 2 * score.SECONDS  # the paper's terms give 2 a second at most


def test_walking_means_following_every_command():
    def walks(falls=0, **errors):
        trials = [{"velocity_error": 0.1, "yaw_rate_error": 0.1} for _ in COMMANDS]
        trials[COMMANDS.index((0, 0.3, 0))] |= errors
        mean = {name: np.mean([trial[name] for trial in trials]) for name in trials[0]}
        return succeeds({"task": "velocity", "falls": falls, "trials": trials, "mean": mean})

    assert walks() and walks(yaw_rate_error=0.5)
    assert not (walks(falls=1) or walks(velocity_error=0.16) or walks(yaw_rate_error=1))


def test_steps_to_reach_by_hand():
    curves = np.array([[0, 2, 6], [5, 1, 1], [0, 1, 2], [0, 3, 3.0]])
    assert report.steps_to_reach(curves, np.full(4, 3), np.array([10, 20, 30])).tolist() == [22.5, 10, np.inf, 20]


@pytest.mark.parametrize("seed", range(3))
def test_an_interval_is_paired_and_as_wide_as_theory_has_it(seed):
    x = np.random.default_rng(seed).normal(size=200)
    middle, low, high = report.interval(lambda mean: mean, x)
    assert middle == pytest.approx(x.mean()) and high - low == pytest.approx(2 * 1.96 * x.std() / 200**0.5, rel=0.1)
    assert report.interval(lambda a, b: a - b, x + 1, x) == pytest.approx([1, 1, 1])


def test_an_unfinished_arm_is_left_out(tmp_path, capsys):
    runs = [("ppo", 1), ("ppo", 2), ("pvp", 2), ("pvp", 1), ("vae", 1)]
    rows = [dict(task="t", arm=arm, seed=seed, steps=n, score=seed + n) for arm, seed in runs for n in (100, 20)]
    grid.write_rows(tmp_path / "curves.csv", rows)
    arms = report.read(tmp_path / "curves.csv")["t"]
    assert {arm: x["score"].tolist() for arm, x in arms.items()} == dict.fromkeys(
        ("ppo", "pvp"), [[21, 101], [22, 102]]
    )
    assert "t vae is left out" in capsys.readouterr().err


def test_the_manual_has_the_tables_of_the_committed_curves(tmp_path):
    page = (ROOT / "docs/results.md").read_text("utf-8")
    (tmp_path / "page.md").write_text(page.replace("\n| ppo | ", "\n| stale | "), "utf-8")
    report.main(shutil.copy(ROOT / "results/curves.csv", tmp_path / "curves.csv"), tmp_path / "page.md")
    assert "\n| ppo | " in page and (tmp_path / "page.md").read_text("utf-8") == page
    assert {file.name for file in tmp_path.glob("*.png")} == {file.name for file in ROOT.glob("results/*.png")}
