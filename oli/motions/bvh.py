"""Read a BVH file, and work out where its joints are."""

import re
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from oli import InputError
from oli.motions.clip import Span, excerpt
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
    name: str  # "LeftHand End Site" for that of LeftHand
    parent: "Joint | None"
    offset: np.ndarray
    # Such as "zrotation": [frames], in the file's order.
    channels: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def rest_position(self) -> np.ndarray:
        return np.sum([joint.offset for joint in self.chain], axis=0)

    @property
    def chain(self) -> list["Joint"]:
        """The joints from the root down to this one."""
        return [*self.parent.chain, self] if self.parent else [self]


def parse(text: str, span: Span | None, notes: list[str]) -> tuple[list[Joint], int, float]:
    """The joints of a BVH file, parents first, its number of frames in `span` and their rate."""
    start = re.search(r"\bHIERARCHY\b", text, re.IGNORECASE)
    header = HEADER.search(text)
    if not start or not header:
        raise InputError(
            "it lacks HIERARCHY, MOTION, Frames or Frame Time, so it is cut off or no BVH; "
            "export it again"
        )

    def line_of(at: int) -> int:
        return text.count("\n", 0, at) + 1

    joints = []
    channels = []
    path: list[Joint] = []
    at = start.end()
    while match := JOINT.match(text, at):
        offset = parse_numbers([match["offset"].split()], 3, line_of(match.start("offset")))[0]
        if not np.isfinite(offset).all() or not (path or match["name"]):
            break
        name = match["name"] or f"{path[-1].name} End Site"
        joint = Joint(name, path[-1] if path else None, offset)
        joints.append(joint)
        own = (match["channels"] or "").lower().split()
        if len(set(own)) < len(own):
            raise InputError(f"{name} has a channel twice; export it with X, Y and Z once each")
        channels += [(joint, channel) for channel in own]
        path = joint.chain[: len(joint.chain) - match["closed"].count("}")]
        at = match.end()
    if path or at != header.start():
        raise InputError(f"its HIERARCHY breaks off at line {line_of(at)}; export it again")

    frame_time = parse_numbers([[header[2]]], 1, line_of(header.end())).item()
    fps = 1 / frame_time if frame_time else np.inf
    lines = text[header.end() :].split("\n")
    values = parse_numbers(map(str.split, lines), len(channels), line_of(header.end()))
    count = f"it announces {header[1]} frames but holds {len(values)}"
    if abs(len(values) - int(header[1])) > 1:
        raise InputError(f"{count}; export it again, or correct 'Frames:'")
    if len(values) != int(header[1]):
        notes.append(f"{count}, which were all read")
    values = excerpt(values, fps, span)
    for (joint, channel), column in zip(channels, values.T):
        joint.channels[channel] = column
    return joints, len(values), fps


def world_poses(joints: list[Joint], frames: int) -> dict[Joint, tuple[np.ndarray, np.ndarray]]:
    """Positions [frames, 3] and rotations [frames, 3, 3] of these joints and their ancestors."""
    poses: dict[Joint, tuple[np.ndarray, np.ndarray]] = {}
    for joint in dict.fromkeys(ancestor for wanted in joints for ancestor in wanted.chain):
        position = np.tile(joint.offset, (frames, 1))
        rotation = np.broadcast_to(np.eye(3), (frames, 3, 3))
        channels = joint.channels.items()
        shifts = {"xyz".index(name[0]): values for name, values in channels if "position" in name}
        turns = {name[0].upper(): values for name, values in channels if "rotation" in name}
        # Positions replace the offset, unless an exporter left them 0.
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
