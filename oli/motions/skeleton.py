"""Find the parts of a human body among the joints of a BVH skeleton, whatever their names."""

import re
from itertools import product

import numpy as np

from oli import InputError
from oli.motions.bvh import Joint
from oli.motions.text import snake_case
from oli.shapes import SIDES

# Each limb joint's usual names, the least ambiguous first: "shoulder" is the collar bone where
# there is also an "arm". The tree tells whether a "leg" is the thigh or the shin.
LIMB_NAMES = {
    "hip": ["up_?leg", "upper_?leg", "thigh", "femur", "leg", "hip"],
    "knee": ["low(er)?_?leg", "knee", "shin", "calf", "tibia", "leg"],
    "ankle": ["ankle", "foot"],
    "shoulder": ["up(per)?_?arm", "shldr", "humerus", "arm", "shoulder"],
    "elbow": ["fore_?arm", "low(er)?_?arm", "elbow", "radius"],
    "wrist": ["wrist", "hand"],
}
LIMBS = [
    (f"{side}_{root}", f"{side}_{middle}", f"{side}_{end}")
    for side in SIDES
    for root, middle, end in (("hip", "knee", "ankle"), ("shoulder", "elbow", "wrist"))
]
PATTERNS = {"head": ["(^|_)head$"]} | {
    f"{side}_{part}": [
        f"(^|_)(({side}|{side[0]})_?{name}|{name}_({side}|{side[0]}))$" for name in names
    ]
    for side in SIDES
    for part, names in LIMB_NAMES.items()
}


def match_parts(joints: list[Joint], name_map: dict[str, str]) -> dict[str, Joint]:
    """The joint for each part in `PATTERNS`, the pelvis, the chest and the toes."""

    def named(patterns: list[str]) -> list[Joint]:
        return [j for pattern in patterns for j in joints if re.search(pattern, snake_case(j.name))]

    def tips(parents: list[Joint]) -> list[Joint]:
        """The joints and End Sites that hang from these, the furthest first."""
        children = [joint for joint in joints if joint.parent in parents and joint.offset.any()]
        return sorted(children, key=lambda joint: -np.linalg.norm(joint.offset))

    if unknown := [part for part in name_map if part not in PATTERNS]:
        keys = ", ".join(PATTERNS)
        raise InputError(f"--joint-map names {', '.join(unknown)}; its keys must be among {keys}")
    choices = {part: named(patterns) for part, patterns in PATTERNS.items()}
    for part, name in name_map.items():
        choices[part] = [joint for joint in joints if joint.name == name]
        if not choices[part]:
            raise InputError(f"it has no joint {name!r}; correct --joint-map, or leave it out")
    for side in SIDES:
        choices[f"{side}_wrist"] = choices[f"{side}_wrist"] or tips(choices[f"{side}_elbow"][:1])

    def unmatched(missing: list[str]) -> InputError:
        spare = [joint.name for joint in joints if joint not in parts.values()]
        return InputError(
            f"no joint matches {', '.join(missing)}; pass --joint-map a JSON file such as "
            f'{{"{missing[0]}": "NAME"}}, with names from: {", ".join(spare)}'
        )

    parts: dict[str, Joint] = {}
    missing: list[str] = []
    for limb in LIMBS:
        chains = product(*(choices[part] for part in limb))
        if valid := [(a, b, c) for a, b, c in chains if a in b.chain[:-1] and b in c.chain[:-1]]:
            parts |= zip(limb, valid[0])
        else:
            missing += [part for part in limb if not choices[part]] or limb
    necks = named([r"(^|_)neck_?\d*$"])[-1:]
    if missing:
        raise unmatched(missing if choices["head"] or necks else ["head", *missing])

    # The rest have too many names to list, but the shape of the tree gives them away.
    for part, root in ("pelvis", "hip"), ("chest", "shoulder"):
        pairs = zip(parts[f"left_{root}"].chain, parts[f"right_{root}"].chain)
        if not (shared := [a for a, b in pairs if a is b]):
            raise InputError(f"its {root}s hang from different roots; export one skeleton")
        parts[part] = shared[-1]
    arms = parts["left_shoulder"].chain + parts["right_shoulder"].chain
    above = [joint for joint in tips(necks or [parts["chest"]]) if joint not in arms]
    if not choices["head"] and not necks and any(joint.channels for joint in above):
        raise unmatched(["head"])
    parts["head"] = [*choices["head"], *above, *necks, parts["chest"]][0]
    for side in SIDES:
        ankle = parts[f"{side}_ankle"]
        if not (toes := tips([ankle])):
            raise InputError(f"{ankle.name} has no toe or End Site to point with; export one")
        parts[f"{side}_toe"] = toes[0]
    return parts
