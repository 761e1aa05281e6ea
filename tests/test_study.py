"""The study in benchmarks/: its budgets, its arms, its scores and their picture."""

import json
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from training import BATCH, ROOT, TINY, parse, train

import picture
import study
from oli import InputError
from oli.terrain import CURRICULUM_SECONDS
from oli_tools import score


@pytest.mark.parametrize("task", study.TASKS)
def test_each_budget_outlasts_the_curriculum(task):
    flags, steps = study.TASKS[task]
    args = parse("ppo", flags)
    seconds = steps / args.num_envs / args.env.control_rate
    assert seconds >= max(args.env.curriculum.values())
    assert task != "rough" or seconds >= CURRICULUM_SECONDS
    assert steps // (args.num_envs * args.num_steps) > 9 * 50  # --srl-interval 50 counts ten times
    assert set(args.env.critic) < set(study.HIDDEN[task])


def test_runs_are_resumed_shared_and_scored_once(tmp_path, oli, monkeypatch):
    trained = []

    def python(arguments):
        """In this process, and each training is cut off after one more iteration."""
        if arguments[0] == "-m":
            return oli(*arguments[2:])
        flags = " ".join(map(str, arguments[1:]))
        steps = BATCH * (1 + ("--resume" in flags))
        run = train(arguments[0].stem, None, f"{flags} --total-timesteps {steps}")
        trained.append((run.args.run.seed, steps))

    monkeypatch.setattr(study, "python", python)
    monkeypatch.setitem(study.TASKS, "flat", (TINY, 2 * BATCH))
    monkeypatch.setattr(score, "NUM_ENVS", 4)
    monkeypatch.setattr(score, "SECONDS", 2)
    options = study.Options(tmp_path, ("flat",), ("oracle",), (1, 2), tmp_path / "runs")
    with FileLock(tmp_path / "runs/flat/oracle_1.lock"):
        study.study(options)
    study.study(options)
    assert trained == [(2, BATCH), (2, 2 * BATCH), (1, BATCH), (1, 2 * BATCH)]
    (group,) = json.loads((tmp_path / "flat/oracle.json").read_text())["groups"]
    assert [(run["seed"], run["steps"]) for run in group["runs"]] == [(1, 128), (2, 128)]
    assert group["settings"]["privileged"] == list(study.HIDDEN["flat"])


@pytest.mark.parametrize("arm", study.ARMS)
def test_each_arms_flags_are_its_scripts_own(arm):
    script, *flags = study.ARMS[arm].format(hidden="velocity feet", two_thirds=9).split()
    assert (ROOT / script).exists()
    parse(Path(script).stem, " ".join(flags))


def test_the_picture_shows_the_gains_that_compare_prints(oli, tmp_path):
    folder = ROOT / "results/flat"
    printed = oli("compare", *folder.glob("*.json"), "--json", "--out", tmp_path / "curves.png")
    auc = {
        x["name"]: x["measures"]["velocity_error"]["auc"][0] for x in json.loads(printed)["groups"]
    }
    for arm, (gain, *_) in picture.read_gains(folder, "velocity_error").items():
        assert gain == pytest.approx(1 - auc[arm] / auc["ppo"], abs=1e-3)
    picture.picture(folder.parent, tmp_path / "worth.png")
    assert (tmp_path / "worth.png").exists()


def test_the_picture_refuses_scores_of_two_precisions(tmp_path):
    shutil.copytree(ROOT / "results/flat", tmp_path / "flat")
    file = tmp_path / "flat/pvp.json"
    file.write_text(file.read_text().replace("fp32", "bf16"))
    with pytest.raises(InputError, match="mixes experiments"):
        picture.picture(tmp_path, tmp_path / "worth.png")
