"""`oli retarget`: turn motion files into Oli's, and say how well they fit."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tyro

from oli import InputError, robot
from oli.motions import Clip, body, load, report
from oli.motions.clip import Span, rate_of_change
from oli.motions.text import read_text


def retarget(
    files: list[Path],
    /,
    out: Path,
    motion_fps: float | None = None,
    joint_map: Path | None = None,
    motion_span: Annotated[Span | None, tyro.conf.arg(metavar="START END")] = None,
    skip_bad_motions: bool = False,
    overwrite: bool = False,
) -> None:
    """Write each motion as NAME.npz in the layout of LimX's GMR, and report how it suits Oli.

    Args:
        files: Motion files (.bvh, .csv, .npy, .npz, .pkl), folders of them, or cmu.
        out: The folder for the clips. The report is added to its report.md.
        motion_fps: The frame rate of files that hold none.
        joint_map: A JSON file that names the joints of an unknown BVH skeleton.
        motion_span: The seconds to take of each recording.
        skip_bad_motions: Leave out the files that are refused, and use the rest.
        overwrite: Replace clips that the folder holds already.
    """
    from oli.motions.human import read_human

    if not files:
        raise InputError("no motion was named; give a motion file, a folder of them, or cmu")
    load.check_span(motion_span)
    sources = load.name_files([file for source in files for file in load.find_files(source)])
    for target in filter(Path.exists, (out / f"{name}.npz" for name in sources)):
        if any(target.samefile(source) for source in sources.values()):
            raise InputError(f"{target}: it is one of the inputs; choose another --out")
        if not overwrite:
            raise InputError(f"{target}: it exists already; choose another --out, or --overwrite")

    name_map = load.read_joint_map(joint_map)
    clips = load.load_files(sources, motion_fps, name_map, motion_span, skip_bad_motions)
    figures = {}
    with load.faults_of(out):
        out.mkdir(parents=True, exist_ok=True)
        for clip in clips:
            human = None
            if sources[clip.name].suffix.lower() == ".bvh":
                human = read_human(read_text(sources[clip.name]), name_map, motion_span).position
            figures[clip] = report.measure(clip, human)
            partial = out / f".{clip.name}.npz"  # so that an interruption leaves no half of a clip
            np.savez(partial, **gmr_arrays(clip, *body.link_poses(clip.qpos)))
            partial.replace(out / f"{clip.name}.npz")
        table = f"{report.table(figures)}\n\n{report.LEGEND}\n"
        with open(out / "report.md", "a", encoding="utf-8") as file:
            print(table, file=file)
    print(f"{table}\nWrote {len(clips)} clip(s) and report.md to {out}")


def gmr_arrays(clip: Clip, position: np.ndarray, quat: np.ndarray) -> dict[str, Any]:
    """LimX's layout, given the links' poses. Quaternions are wxyz, and velocities the world's."""
    turning = rate_of_change(quat, clip.fps)
    w = quat[..., :1]
    v = quat[..., 1:]
    dw = turning[..., :1]
    dv = turning[..., 1:]
    return {
        "fps": np.array([clip.fps]),
        "joint_names": np.array([f"{joint}_joint" for joint in robot.JOINTS]),
        "joint_pos": clip.qpos[:, 7:],
        "joint_vel": rate_of_change(clip.qpos[:, 7:], clip.fps),
        "body_names": np.array([f"{link}_link" for link in robot.LINKS["link"]]),
        "body_pos_w": position,
        "body_quat_w": quat,
        "body_lin_vel_w": rate_of_change(position, clip.fps),
        "body_ang_vel_w": 2 * (w * dv - dw * v + np.cross(v, dv)),  # 2 dq/dt q*
    }
