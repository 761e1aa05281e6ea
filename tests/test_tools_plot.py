"""`oli plot`, on runs whose logs are written here."""

import json

import numpy as np
import pytest
from torch.utils.tensorboard import SummaryWriter

from oli_tools import curves


def log(folder, values, first_step=1, method="ppo", info=None, **flags):
    """Logs "score" every 10 steps and 30 s, as a script does: what it logged before from that step
    on is void.
    """
    with SummaryWriter(folder, purge_step=10 * (first_step - 1) + 1) as writer:
        for i, value in enumerate(values, start=first_step):
            writer.add_scalar("score", value, 10 * i)
            writer.add_scalar("charts/seconds", 30 * i, 10 * i)
    run = {"format": 2, "method": method, "code": {"script": method, "task": "a"}} | (info or {})
    flags = {"task": "velocity", "gamma": 0.9, "seed": 1} | flags
    (folder / "args.json").write_text(json.dumps(run | {"args": flags}))


@pytest.fixture
def drawn(oli, tmp_path, monkeypatch):
    """Runs `oli plot --tag score`, and returns its figure."""

    def run(*args):
        figures = []
        monkeypatch.setattr(
            curves.Figure, "savefig", lambda figure, *args, **options: figures.append(figure)
        )
        oli("plot", *args, "--out", tmp_path / "plot.png", "--tag", "score")
        return figures[0]

    return run


def test_seeds_make_a_mean_and_a_band(tmp_path, drawn):
    log(tmp_path / "a", [1, 2, 3], seed=1)
    log(tmp_path / "b", [3, 6, 5, 99], seed=2)
    figure = drawn(tmp_path, tmp_path / "a")
    (line,) = figure.axes[0].lines
    (band,) = figure.axes[0].collections
    assert line.get_xydata().tolist() == [[10, 2], [20, 4], [30, 4]]
    assert {y for x, y in band.get_paths()[0].vertices if x == 20} == {2, 6}
    assert figure.legends[0].texts[0].get_text() == "ppo (n = 2)"


def test_groups_are_named_by_what_differs(tmp_path, drawn):
    log(tmp_path / "a", [1], seed=1)
    for name, interval in {"b": 1, "c": 50, "d": 50}.items():
        log(
            tmp_path / name,
            [1],
            method="ppo_pvp",
            srl_interval=interval,
            srl_coef=0.5,
            run_dir=name,
        )
    names = [text.get_text() for text in drawn(tmp_path).legends[0].texts]
    assert names == [
        "ppo (n = 1)",
        "ppo_pvp srl_interval=1 (n = 1)",
        "ppo_pvp srl_interval=50 (n = 2)",
    ]


@pytest.mark.parametrize(
    ("change", "label"),
    [
        ({"rewards": {"alive": 0, "tilt": -1}}, "ppo rewards.alive=0"),
        ({"privileged": ["contact", "mass"]}, "ppo privileged=contact,mass"),
        ({"exp_name": "idea"}, "idea"),
        ({"info": {"networks": {"actor": "9 of gravity"}}}, "ppo networks.actor=9"),
        ({"info": {"ranks": 2}}, "ppo ranks=2"),
        ({"info": {"code": {"script": "ppo", "task": "b"}}}, "ppo code.task=b"),
        ({"info": {"clips": "c"}}, "ppo clips=c"),
    ],
)
def test_runs_pool_only_if_seed_and_budget_are_all_that_differs(tmp_path, drawn, change, label):
    log(tmp_path / "a", [1], rewards={"alive": 1, "tilt": -1})
    log(tmp_path / "b", [1], rewards={"alive": 1, "tilt": -1, "x": 0}, seed=2, total_timesteps=9)
    log(tmp_path / "b/resumed/10", [1])
    log(tmp_path / "c", [1], **{"rewards": {"alive": 1, "tilt": -1}} | change)
    first, second = (text.get_text() for text in drawn(tmp_path).legends[0].texts)
    assert first.endswith("(n = 2)") and second == f"{label} (n = 1)"


def test_a_resumed_run_is_one_curve(tmp_path, drawn):
    log(tmp_path, [1, 2, -7, -7, -7])
    for file in tmp_path.glob(
        "events.*"
    ):  # files are read in the order of their names, which start with the time
        file.rename(tmp_path / "events.out.tfevents.0")
    log(tmp_path, [3, 4], first_step=3)
    assert drawn(tmp_path).axes[0].lines[0].get_xydata().tolist() == [
        [10, 1],
        [20, 2],
        [30, 3],
        [40, 4],
    ]
    assert drawn(tmp_path, "--x", "time").axes[0].lines[0].get_xdata().tolist() == [0.5, 1, 1.5, 2]


def test_smoothing(tmp_path, drawn):
    log(tmp_path, [0, 0, 3, 0, 0])
    np.testing.assert_allclose(
        drawn(tmp_path, "--smooth", 3).axes[0].lines[0].get_ydata(), [0, 1, 1, 1, 0]
    )


def test_a_real_run_is_drawn(tiny_runs, tmp_path, oli):
    oli(
        "plot",
        *tiny_runs.values(),
        "--out",
        tmp_path / "new/plot.svg",
        "--tag",
        "charts/SPS",
        "errors/waist_pitch",
    )
    assert "errors/waist_pitch" in (tmp_path / "new/plot.svg").read_text()


def test_refusals(tmp_path, refusal):
    for name, values, first_step in (("a", [1], 1), ("b", [1], 5), ("empty", [], 1)):
        log(tmp_path / name, values, first_step)
    a = tmp_path / "a"
    out = ["--out", tmp_path / "plot.png"]
    assert "choose from charts/seconds, score" in refusal("plot", a, *out, "--tag", "scroe")
    assert "must end in a picture's suffix" in refusal("plot", a, "--out", tmp_path / "plot.txt")
    assert "--smooth 0: must be from" in refusal("plot", a, *out, "--smooth", 0)
    assert "nothing to draw" in refusal("plot", a, *out, "--tag")
    assert "holds no training curves" in refusal("plot", tmp_path / "empty", *out)
    assert "share no stretch" in refusal("plot", a, tmp_path / "b", *out, "--tag", "score")
