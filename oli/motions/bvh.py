"""Read a BVH file, and work out where its joints are."""

import re
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from oli import InputError
from oli.motions.clip import check_length
from oli.motions.text import parse_numbers

HEADER = re.compile(r"\bMOTION\s+Frames\s*:\s*(\d+)\s+Frame\s+Time\s*:\s*(\S+)", re.IGNORECASE)
JOINT = re.compile(
    r"\s*(?:(?:ROOT|JOINT)\s+(?P<name>[^{}\n]+?)|End\s+Site[^{}\n]*?)"
    r"\s*\{\s*OFFSET(?P<offset>(?:\s+\S+){3})"
    r"(?:\s+CHANNELS\s+\d+(?P<channels>(?:\s+[XYZ](?:position|rotation))*))?(?P<closed>[\s}]*)",
    re.IGNORECASE,
)


@dataclass(eq=False)
class Joint:
    name: str  # empty for an End Site
    parent: "Joint | None"
    offset: np.ndarray
    # Such as "zrotation": [frames], in the file's order.
    channels: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def chain(self) -> list["Joint"]:
        """The joints from the root down to this one."""
        return [*self.parent.chain, self] if self.parent else [self]


def parse(text: str) -> tuple[list[Joint], int, float]:
    """The joints of a BVH file, parents first, its number of frames and its frame rate."""
    start = re.search(r"\bHIERARCHY\b", text, re.IGNORECASE)
    header = HEADER.search(text)
    if not start or not header:
        raise InputError(
            "it lacks HIERARCHY, MOTION, Frames or Frame Time, so it is cut off or no BVH; "
            "export it again"
        )
    frames = int(header[1])
    first_line = text.count("\n", 0, header.end()) + 1
    frame_time = parse_numbers([[header[2]]], 1, first_line).item()
    fps = 1 / frame_time if frame_time else np.inf
    check_length(frames, fps)

    joints = []
    channels = []
    path = list[Joint]()
    at = start.end()
    while match := JOINT.match(text, at):
        offset = parse_numbers(
            [match["offset"].split()], 3, text.count("\n", 0, match.start("offset")) + 1
        )[0]
        joints.append(Joint(match["name"] or "", path[-1] if path else None, offset))
        names = (match["channels"] or "").lower().split()
        if len(set(names)) < len(names):
            raise InputError(
                f"joint {match['name']} has a channel twice; export it with X, Y and Z once each"
            )
        channels += [(joints[-1], name) for name in names]
        path.append(joints[-1])
        path = path[: len(path) - match["closed"].count("}")]
        at = match.end()
    if path or at != header.start():
        line = text.count("\n", 0, at) + 1
        raise InputError(f"its HIERARCHY breaks off at line {line}; export it again")

    values = parse_numbers(
        map(str.split, text[header.end() :].split("\n")), len(channels), first_line
    )
    if len(values) != frames:
        raise InputError(
            f"it announces {frames} frames but holds {len(values)}; "
            "export it again, or correct 'Frames:'"
        )
    for (joint, channel), column in zip(channels, values.T):
        joint.channels[channel] = column
    return joints, frames, fps


def world_poses(joints: list[Joint], frames: int) -> dict[Joint, tuple[np.ndarray, np.ndarray]]:
    """Positions [frames, 3] and rotations [frames, 3, 3] of these joints and their ancestors."""
    poses: dict[Joint, tuple[np.ndarray, np.ndarray]] = {}
    for joint in dict.fromkeys(ancestor for wanted in joints for ancestor in wanted.chain):
        position = np.tile(joint.offset, (frames, 1))
        rotation = np.broadcast_to(np.eye(3), (frames, 3, 3))
        shifts = {
            "xyz".index(name[0]): values
            for name, values in joint.channels.items()
            if "position" in name
        }
        turns = {
            name[0].upper(): values for name, values in joint.channels.items() if "rotation" in name
        }
        # They replace the offset, unless an exporter left them 0.
        if any(values.any() for values in shifts.values()):
            position[:, list(shifts)] = np.column_stack(list(shifts.values()))
        if turns:
            angles = np.column_stack(list(turns.values()))
            rotation = Rotation.from_euler("".join(turns), angles, degrees=True).as_matrix()
        if joint.parent:
            origin, axes = poses[joint.parent]
            position = origin + np.einsum("tij,tj->ti", axes, position)
            rotation = axes @ rotation
        poses[joint] = position, rotation
    return poses
