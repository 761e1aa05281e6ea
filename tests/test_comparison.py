"""The grid of runs, its score, and the statistics of its report."""

import importlib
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
from studies import STUDIES
from time_to_walk import COMMANDS, succeeds


def test_a_run_in_stages_is_an_unbroken_run_and_is_never_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(score, "SECONDS", 1)
    monkeypatch.setattr("signal.signal", lambda *args: None)
    monkeypatch.syspath_prepend(tmp_path)
    name, flags = "velocity-ablations_pvp-value_11", [*TINY.split(), "--device", "cpu"]
    run = tmp_path / name

    def complete(stages):
        return grid.complete(name, grid.Options(tmp_path, stage=BATCH, stages=stages), flags)

    run.mkdir()
    (run / "checkpoint.partial").touch()  # as after a crash at the very start
    first = complete(1)
    both = complete(2)
    assert both[:1] == first and [row["steps"] for row in both] == ["64", "128"]
    whole = train("ppo_pvp", tmp_path / "whole", "--srl-target value --seed 11").folder
    assert (run / "policy.onnx").read_bytes() == (whole / "policy.onnx").read_bytes()

    monkeypatch.setattr("ppo_pvp.train", None)
    assert complete(2) == both
    grid.write_rows(run / "curve.csv", first)  # as after a crash between training and scoring
    assert complete(2)[1]["score"] == both[1]["score"]
    (run / "curve.csv").unlink()
    with pytest.raises(InputError, match="is past 64 steps"):
        complete(2)


def test_the_grid_collects_its_runs_and_outlives_one_that_fails(tmp_path, head_clips, capsys):
    (tmp_path / "clips").mkdir()
    clip = np.loadtxt(head_clips / "nod.csv", delimiter=",")
    np.savez(tmp_path / "clips/nod.npz", fps=50, root_pos=clip[:, :3], root_rot=clip[:, 3:7], dof_pos=clip[:, 7:])
    flags = ["--out", str(tmp_path / "out"), "--motions", str(tmp_path / "clips"), *TINY.split(), "--device", "cpu"]
    flags += f"--stage {BATCH} --stages 1 --jobs 1 --only mimic_ppo_11 mimic_regress_11".split()
    grid.main([*flags, "--commands"])
    (tmp_path / "out/mimic_ppo_11").mkdir()
    (tmp_path / "out/mimic_ppo_11/args.json").touch()
    with pytest.raises(InputError, match="1 of 2 runs failed"):
        grid.main(flags)
    (row,) = grid.read_rows(tmp_path / "out/curves.csv")
    assert row["arm"] == "regress" and float(row["score"]) > 0 and row["eval_falls"] in ("0", "1")
    assert "mimic_ppo_11 failed" in capsys.readouterr().err
    with pytest.raises(InputError, match="its runs have"):
        grid.main([*flags, "--motions", "cmu"])

    shutil.rmtree(tmp_path / "out/mimic_regress_11")
    grid.main([*flags, "--commands"])
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()] == ["mimic_ppo_11"]
    assert grid.read_rows(tmp_path / "out/curves.csv") == [row]


def test_collected_runs_stay_when_no_study_lists_them(tmp_path):
    rows = [{"task": "mimic", "arm": arm, "seed": "11", "score": "1"} for arm in ("ppo", "pvp-value")]
    grid.write_rows(tmp_path / "curves.csv", rows)
    grid.main(["--out", str(tmp_path), "--commands"])
    assert grid.read_rows(tmp_path / "curves.csv") == rows


def test_a_copy_of_our_results_is_added_to_only_with_our_flags(tmp_path, capsys):
    out = shutil.copytree(ROOT / "results", tmp_path / "out")
    (model := tmp_path / "model.xml").touch()
    flags = ["--out", str(out), "--model", str(model), "--commands"]
    with pytest.raises(InputError, match="its runs have"):
        grid.main([*flags, "--gamma", "0.9"])
    grid.main([*flags, "--only", "velocity_*", "mimic_*", "*-ablations_*", "*-tuning_*", "*-unaided_*"])
    assert capsys.readouterr().out == ""
    assert (out / "curves.csv").read_bytes() == (ROOT / "results/curves.csv").read_bytes()


def test_the_printed_commands_cover_the_grid_and_keep_text_as_text(tmp_path, capsys):
    flags = ["--out", str(tmp_path / "a b; $(c)"), "--stage", "131072", "--preset", "paper"]
    grid.main([*flags, "--commands"])
    commands = [shlex.split(line) for line in capsys.readouterr().out.splitlines()]
    assert len({command[-1] for command in commands}) == len(commands) == 6 * 5 + 6 * 3
    assert commands[0][2:] == [*flags, "--only", "velocity_ppo_11"]


@pytest.mark.parametrize(
    "flags",
    ["--only nothing", "--seed 1", "--run_dir=x", "--mirror --only *-ablations_*", "--stage 1000", "--model nowhere"],
)
def test_a_bad_flag_is_named_before_anything_is_written(tmp_path, flags):
    with pytest.raises(InputError, match=flags.split()[0]):
        grid.main(["--out", str(tmp_path / "out"), *flags.split()])
    assert not (tmp_path / "out").exists()


def test_every_arm_has_flags_that_its_script_takes():
    for study, arms in ((name, study.arms) for name, study in STUDIES.items()):
        for arm in arms.keys() - {"regress"}:
            script, *flags = grid.command(f"{study}_{arm}_1", grid.Options(), [])
            assert importlib.import_module(script).parse_args(flags).task == study.split("-")[0]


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


@pytest.mark.parametrize("seeds", [3, 5, 30])
def test_an_interval_is_paired_and_holds_the_truth_19_times_in_20(seeds):
    x = np.random.default_rng(seeds).normal(size=(seeds, 300))
    middle, low, high = report.interval(lambda mean: mean, x)
    assert middle == pytest.approx(x.mean(0)) and np.mean((low < 0) & (high > 0)) == pytest.approx(0.95, abs=0.035)
    assert report.interval(lambda a, b: a - b, x[:, 0] + 1, x[:, 0]) == pytest.approx([1, 1, 1])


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
