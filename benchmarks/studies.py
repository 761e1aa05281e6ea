"""The runs that docs/results.md rests on. A study is named after its task, and each of its arms runs on each seed."""

from typing import NamedTuple


class Study(NamedTuple):
    arms: dict[str, str]  # a script and its flags
    seeds: tuple[int, ...]
    length: float = 1  # times the grid's --stages
    judged: bool = True  # whether the last policies of MAIN's arms go through `oli eval`


MAIN = {"ppo": "ppo"} | {name: f"ppo_{name}" for name in ("pvp", "simsiam", "spr", "vae", "regress")}
PAIR = {name: MAIN[name] for name in ("ppo", "pvp")}
ABLATIONS = {
    **{f"interval-{n}": f"--srl-interval {n}" for n in (50, 100)},  # the paper's Figure 8
    **{f"data-{n}": f"--srl-data-proportion {n / 100}" for n in (10, 50)},  # 9
    "value": "--srl-target value",  # 10
}
SWEEP = {
    f"{method}-{name}": f"{MAIN[method]} {flags}"
    for method in ("pvp", "simsiam", "spr", "vae")
    for name, flags in ABLATIONS.items()
    if (method, name) != ("spr", "value")
}
PVP_SWEEP = {arm: script for arm, script in SWEEP.items() if arm.startswith("pvp")}
NO_MIRROR = {f"{name}-no-mirror": f"{script} --no-mirror" for name, script in PAIR.items()}

# Two tries for each method: the other low value of λ that the paper searched, and one change of the method's own.
# PPO has no λ, so it tries its step size and its entropy bonus.
TRIES = {
    "ppo": "ppo",
    "ppo-kl-0.08": "ppo --target-kl 0.08",
    "ppo-entropy-0": "ppo --ent-coef 0",
    "pvp": "ppo_pvp",
    "pvp-coef-0.1": "ppo_pvp --srl-coef 0.1",
    "pvp-frozen": "ppo_pvp --srl-frozen-gain 15",
    "simsiam": "ppo_simsiam",
    "simsiam-coef-0.1": "ppo_simsiam --srl-coef 0.1",
    "simsiam-noise": "ppo_simsiam --srl-augmentations noise identity",
    "spr": "ppo_spr",
    "spr-coef-0.1": "ppo_spr --srl-coef 0.1",
    "spr-horizon-1": "ppo_spr --srl-horizon 1",
    "vae": "ppo_vae",
    "vae-coef-0.5": "ppo_vae --srl-coef 0.5",
    "vae-kl-0.001": "ppo_vae --srl-kl-coef 0.001",
}
# Each method's try with the largest mean area, unless that is its default, as it is for PPO and SimSiam.
TUNED = {name: TRIES[name] for name in ("pvp-frozen", "spr-horizon-1", "vae-coef-0.5")}

# The paper's task, with no aid, for a learner of quick's size.
UNAIDED = "--preset paper --num-envs 256 --num-steps 24 --update-epochs 2 --num-minibatches 6 --target-kl 0.04"
UNAIDED += " --value-clip 10 --ent-coef 0.002 --encoder 128 64 --normalize-inputs"

FIVE, THREE, TUNING = (11, 12, 13, 14, 15), (11, 12, 13), (101, 102, 103)  # nothing is tuned on 11 to 15
STUDIES = {  # each has its own baselines, so it can run on a machine of its own
    "velocity": Study(MAIN, FIVE),
    "mimic": Study(MAIN, THREE),
    "velocity-ablations": Study(PAIR | {"pvp-value": SWEEP["pvp-value"]} | NO_MIRROR | TUNED, FIVE),
    "mimic-ablations": Study(PAIR | PVP_SWEEP, THREE),
    "velocity-unaided": Study({name: f"{script} {UNAIDED}" for name, script in PAIR.items()}, FIVE, judged=False),
    "velocity-tuning": Study(TRIES, TUNING, length=0.5, judged=False),
    # These two have not been run.
    "velocity-sweep": Study(MAIN | SWEEP, FIVE),
    "mimic-sweep": Study(MAIN | SWEEP, THREE),
}
