"""Which runs are repeats of one experiment, and what to call each such group."""

from pathlib import Path
from typing import Any

from oli.flags import KINDS, MAY_CHANGE
from oli.folder import RESUMED

Experiment = dict[str, Any]
MOST_NAMED = 4  # of the settings that set a group apart


def find_runs(paths: list[Path]) -> list[Path]:
    """A folder of runs stands for those in it. A run that is named twice counts once."""
    found = []
    for path in paths:
        inside = sorted(file.parent for file in path.rglob("args.json"))
        copies = [run / RESUMED for run in inside]
        found += [run for run in inside if run.parent not in copies] or [path]
    return list({run.resolve(): run for run in found}.values())


def experiment(run: dict[str, Any]) -> Experiment:
    """All that made a run, but for its seed, its budget and where it ran."""
    flags = {name: x for name, x in run["args"].items() if name not in (*MAY_CHANGE, "seed")}
    rest = ("precision", "ranks", "clips", "code", "networks")
    settings = {"method": run["method"]}
    for name, value in (flags | {name: run.get(name) for name in rest}).items():
        if isinstance(value, dict):  # where 0 is the same as no entry
            settings |= {f"{name}.{key}": x for key, x in value.items() if x != 0}
        else:
            settings[name] = value
    return settings


def differences(own: Experiment, others: list[Experiment]) -> list[str]:
    """The settings that tell it from another. Another method's own flags and code do not."""
    words = {}
    for other in others:
        same_kind = all(other.get(kind) == own.get(kind) for kind in KINDS)
        for name in own | other if same_kind else KINDS:
            is_shared = "." in name or (name in own and name in other)
            is_methods = name == "code.script" or not is_shared
            if own.get(name) == other.get(name) or name in ("method", "exp_name"):
                continue
            if other["method"] == own["method"] or not is_methods:
                value = own.get(name, 0 if "." in name else "unset")
                text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
                words[name] = f"{name}={text.partition(' of ')[0]}"
    follow_from_flags = [name for name in words if name.startswith(("networks.", "clips"))]
    return [words[x] for x in words if x not in follow_from_flags] or list(words.values())


def labels(experiments: list[Experiment]) -> list[str]:
    """One for each. Two are equal only if the experiments are."""
    groups = [x for i, x in enumerate(experiments) if x not in experiments[:i]]
    names: list[str] = []
    for own in groups:
        given = own.get("exp_name")
        words = differences(own, [x for x in groups if not given or x.get("exp_name") == given])
        more = ["…"] if len(words) > MOST_NAMED else []
        name = " ".join([given or own["method"], *words[:MOST_NAMED], *more])
        names.append(f"{name} ({len(names) + 1})" if name in names else name)
    return [names[groups.index(x)] for x in experiments]
