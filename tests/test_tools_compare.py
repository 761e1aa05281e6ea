"""`oli compare`: its statistics by hand, its scores, and the whole command."""

import json
from dataclasses import replace

import numpy as np
import pytest
from training import settings, train

from oli_tools import score
from oli_tools.play import PRETRAINED
from oli_tools.policy import Policy, open_policy
from oli_tools.statistics import estimate, summarize

T_OF_THREE = 4.30265  # Student's factor for a 95 % interval


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(score, "NUM_ENVS", 8)
    monkeypatch.setattr(score, "SECONDS", 3)


def test_differences_are_paired_by_seed():
    baseline = {1: 10.0, 2: 20.0, 3: 30.0, 4: 99.0}
    half = T_OF_THREE / 3**0.5
    expected = [2, 2 - half, 2 + half]
    assert estimate({3: 33.0, 2: 22.0, 1: 11.0}, baseline) == pytest.approx(expected, abs=1e-4)
    middle, low, high = estimate({7: 33.0, 8: 22.0, 9: 11.0}, baseline)
    assert middle == 22 - 39.75 and low < -50 and high > 10  # unpaired, it tells little


def test_the_intervals_cover_the_truth_19_times_in_20():
    samples = np.random.default_rng(0).normal(5, 2, (3, 4000))
    _, low, high = estimate(dict(enumerate(samples)))
    assert np.mean((low < 5) & (high > 5)) == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize("sign", [1, -1])
def test_final_auc_and_steps_by_hand(sign):
    def line(slope, steps=100):
        return {
            seed: np.array([[0, steps], [seed, seed + sign * slope * steps]]) for seed in (1, 2)
        }

    baseline, faster, slower = summarize([line(1), line(4, steps=999), line(0.5)], sign > 0)
    assert baseline["final"][0] == 1.5 + sign * 100 and baseline["steps"][0] == 100
    assert faster["final_difference"][0] == pytest.approx(sign * 300)
    assert faster["auc_difference"][0] == pytest.approx(sign * 150)
    assert faster["steps"] == pytest.approx([25] * 3) and slower["steps"][0] == np.inf


def test_a_walker_scores_well_and_a_fall_scores_worst(monkeypatch):
    conditions = {name: getattr(settings(), name) for name in score.CONDITIONS}
    walker = open_policy(PRETRAINED["velocity"])
    good = score.score(walker, conditions, [])
    assert good == score.score(replace(walker), conditions, [])
    assert good["velocity_error"] < 0.15 and good["falls"] < 0.2 and good["return"] > 3
    monkeypatch.setattr(Policy, "__call__", lambda _, frames: np.full((8, 31), 5, np.float32))
    bad = score.score(walker, conditions, [])
    assert bad["falls"] == 1 and bad["velocity_error"] == 0.5 and bad["return"] < 1


def test_runs_are_grouped_scored_and_read_back(tmp_path, oli, refusal, tiny_runs):
    runs = tmp_path / "runs"
    for seed in (1, 2):
        train("ppo_pvp", runs / f"a{seed}", f"--seed {seed} --noise 1")
        train("ppo", runs / f"b{seed}", f"--seed {seed}")
    out = ["--out", tmp_path / "compare.png"]
    (tmp_path / "report.json").write_text(oli("compare", runs, "--json", *out))
    report = json.loads((tmp_path / "report.json").read_text())
    baseline, other = report["groups"]
    assert baseline["name"] == f"ppo noise={settings().noise}"
    assert other["name"] == "ppo_pvp noise=1.0"
    # One seed starts both from one policy, and both meet the baseline's noise
    first = [[run["curves"]["return"][1][0] for run in x["runs"]] for x in (baseline, other)]
    assert first[0] == first[1] and first[0][0] != first[0][1]
    assert len(other["measures"]["return"]["auc_difference"]) == 3
    assert (tmp_path / "compare.png").stat().st_size

    lines = oli("compare", tmp_path / "report.json", "--measure", "return", *out).splitlines()
    assert lines[0].startswith("Return, over 128 steps")
    assert f"{other['measures']['return']['final'][0]:.2f} (" in lines[-1]
    train("ppo_pvp", runs / "c", "--seed 3 --noise 1")
    noisy = tmp_path / "report.json", runs / "c", "--baseline", "ppo_pvp"
    assert "made with another noise" in refusal("compare", *noisy, *out)
    longer = train("ppo", tmp_path / "longer", "--keep-every 9", iterations=3).folder
    (longer / "policies/0.onnx").unlink()
    assert "keeps no policy from its first 128" in refusal("compare", longer, runs / "b2", *out)
    assert "choose from ppo_pvp noise" in refusal("compare", runs, "--baseline", "x", *out)
    assert "runs of one task" in refusal("compare", *tiny_runs.values(), *out)
    assert "is no run's folder" in refusal("compare", runs / "a1/args.json", *out)
