"""Find the parts of a human body among the joints of a BVH skeleton, whatever their names."""

import re

import numpy as np

from oli import InputError
from oli.motions.bvh import Joint

# Each limb joint's usual names, the least ambiguous first: "shoulder" is the collar bone where
# there is also an "arm".
LIMB_NAMES = {
    "hip": ["up_?leg", "upper_?leg", "thigh", "femur", "hip"],
    "knee": ["low(er)?_?leg", "knee", "shin", "calf", "tibia", "leg"],
    "ankle": ["ankle", "foot"],
    "shoulder": ["up(per)?_?arm", "shldr", "humerus", "arm", "shoulder"],
    "elbow": ["fore_?arm", "low(er)?_?arm", "elbow", "radius"],
    "wrist": ["wrist", "hand"],
}
BONES = [("hip", "knee"), ("knee", "ankle"), ("shoulder", "elbow"), ("elbow", "wrist")]
SIDES = ("left", "right")
PATTERNS = {"head": ["(^|_)head$"]} | {
    f"{side}_{part}": [
        f"(^|_)(({side}|{side[0]})_?{name}|{name}_({side}|{side[0]}))$" for name in names
    ]
    for side in SIDES
    for part, names in LIMB_NAMES.items()
}


def snake_case(name: str) -> str:
    """mixamorig:LeftUpLeg -> mixamorig_left_up_leg"""
    return re.sub(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def match_parts(joints: list[Joint], name_map: dict[str, str]) -> dict[str, Joint]:
    """The joint for each part in `PATTERNS`, the pelvis, the chest and the toes."""
    if unknown := [part for part in name_map if part not in PATTERNS]:
        raise InputError(
            f"--joint-map names {', '.join(unknown)}; its keys must be among {', '.join(PATTERNS)}"
        )
    if absent := sorted(set(name_map.values()) - {joint.name for joint in joints}):
        raise InputError(
            f"it has no joint {', '.join(absent)}; "
            "correct --joint-map, or load this file without it"
        )
    parts = {}
    for part, patterns in PATTERNS.items():
        found = [joint for joint in joints if joint.name == name_map.get(part)]
        found += [
            joint
            for pattern in patterns
            for joint in joints
            if re.search(pattern, snake_case(joint.name))
        ]
        if found:
            parts[part] = found[0]
    if missing := [part for part in PATTERNS if part not in parts]:
        spare = [joint.name for joint in joints if joint.name and joint not in parts.values()]
        raise InputError(
            f"no joint matches {', '.join(missing)}; pass --joint-map a JSON file such as "
            f'{{"{missing[0]}": "NAME"}}, with names from: {", ".join(spare)}'
        )

    # The rest have too many names to list, but the shape of the tree gives them away.
    for part, limb in ("pelvis", "hip"), ("chest", "shoulder"):
        parts[part] = [
            a for a, b in zip(parts[f"left_{limb}"].chain, parts[f"right_{limb}"].chain) if a is b
        ][-1]
    for side in SIDES:
        for upper, lower in BONES:
            above = parts[f"{side}_{upper}"]
            below = parts[f"{side}_{lower}"]
            if above not in below.chain[:-1]:
                raise InputError(
                    f"{below.name} does not hang from {above.name}; "
                    "name the joints with --joint-map"
                )
        ankle = parts[f"{side}_ankle"]
        if not (
            toes := [joint for joint in joints if joint.parent is ankle and joint.offset.any()]
        ):
            raise InputError(
                f"{ankle.name} has no toe or End Site to show where it points; export it with one"
            )
        parts[f"{side}_toe"] = max(toes, key=lambda joint: float(np.linalg.norm(joint.offset)))
    return parts
