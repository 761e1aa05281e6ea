"""The policies that come with the package."""

import json
import re

import numpy as np
import pytest
from training import ROOT

from oli_tools import screens
from oli_tools.play import PRETRAINED


def test_the_walker_follows_commands_and_stands_still(tmp_path, oli, sim_name):
    oli("export", PRETRAINED["velocity"], tmp_path)
    commands = ["--commands", 0, 0, 0, 0.5, 0, 0, 0, 0, 0.6]
    flags = ["--sim", sim_name, *commands, "--seconds", 5, "--json"]
    report = json.loads(oli("eval", tmp_path, *flags))
    assert report["passed"] and report["trials"][0]["steps_at_rest"] == 0
    assert not any(trial["self_contact"] for trial in report["trials"])


def test_the_rough_walker_crosses_ground_on_which_the_flat_one_falls(oli, sim_name):
    flags = ["--sim", sim_name, "--commands", 0.6, 0, 0, -0.5, 0, 0, "--seconds", 8, "--json"]
    rough = json.loads(oli("eval", PRETRAINED["rough"], *flags))
    flat = json.loads(oli("eval", PRETRAINED["velocity"], "--terrain", "rough", *flags))
    assert rough["conditions"]["terrain"] == "rough" and rough["passed"] and flat["falls"]


def test_play_shows_the_rough_walker_on_its_ground(oli, refusal, monkeypatch):
    shown = []
    monkeypatch.setattr(screens, "open_window", lambda *args: shown.extend([args[0], *args[1]]))
    oli("play", "--terrain", "rough", "--seconds", 2)
    model, *_, last = shown
    (floor,) = last.floor(np.array([complex(*last.qpos[:2])]))
    assert model.nhfield == 1 and last.qpos[2] - floor == pytest.approx(0.88, abs=0.1)
    assert "is for walking" in refusal("play", "--task", "mimic", "--terrain", "rough")


def test_the_manual_loads_the_walkers_encoder(monkeypatch):
    page = (ROOT / "docs/add-a-method.md").read_text("utf-8")
    monkeypatch.chdir(ROOT)
    names = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[-1], names)
    assert names["z"].shape == (64, 64) and names["z"].std(0).min() > 0


@pytest.mark.parametrize(("flags", "has_ghost"), [([], False), (["--task", "mimic"], True)])
def test_play_needs_no_run(flags, has_ghost, oli, monkeypatch):
    shown = []
    monkeypatch.setattr(screens, "open_window", lambda model, shots, *rest: shown.extend(shots))
    oli("play", *flags, "--seconds", 2)
    assert (shown[-1].ghost is not None) == has_ghost
    assert min(shot.qpos[2] for shot in shown) > 0.55
