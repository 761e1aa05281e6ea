"""`oli play`: a policy or a bare clip, in a window or as a video."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

import mujoco
import numpy as np

from oli import InputError
from oli.motions import Clip, resample
from oli_envs import COMMAND_RANGE
from oli_tools import scene, screens
from oli_tools.flags import check_range
from oli_tools.policy import OWN_CLIPS, MotionFlags, Policy, open_policy
from oli_tools.scene import Shot
from oli_tools.trials import Imitating, Walking

HERE = Path(__file__).parent
PRETRAINED = {"velocity": HERE / "pretrained/walk", "mimic": HERE / "pretrained/mimic"}
TOUR = [(0.6, 0, 0), (0.4, 0, -0.6), (0, 0.3, 0), (-0.4, 0, 0), (0, 0, 0.8), (0, 0, 0)]
TOUR_SECONDS = 3
CLIP_RATE = 50
GHOST_OFFSET = (
    0.6,
    0.5,
)  # m along the world's x and y, which is beside the robot as the camera sees it

# GLFW's codes. The viewer has taken all letters and digits for itself.
RIGHT = 262
LEFT = 263
DOWN = 264
UP = 265
COMMA = 44
PERIOD = 46
SPACE = 32
STEERING = {
    UP: (1, 0, 0),
    DOWN: (-1, 0, 0),
    COMMA: (0, 1, 0),
    PERIOD: (0, -1, 0),
    LEFT: (0, 0, 2),
    RIGHT: (0, 0, -2),
}
WALK_KEYS = "up, down: speed   left, right: turn   <, >: sideways   space: stand"
CLIP_KEYS = "left, right: other clips"


def play(
    run: Path | None = None,
    /,
    task: Literal["velocity", "mimic"] | None = None,
    clip: str | None = None,
    bare: bool = False,
    command: tuple[float, float, float] | None = None,
    video: Path | None = None,
    size: tuple[int, int] = (640, 480),
    seconds: float | None = None,
    meshes: Path | None = None,
    clips: MotionFlags = OWN_CLIPS,
) -> None:
    """Watch a policy or a bare clip, in MuJoCo's viewer or as a video.

    Args:
        run: a run's folder, a controller's folder, or a motion file; by default, a policy that comes with oli
        task: which of the policies that come with oli; by default, the one that the other flags are for, or walking
        clip: the name of the one clip to play; by default, each in turn
        bare: play the clips of --motions, or the built-in ones, with no policy and no physics
        command: forward m/s, leftward m/s and rad/s; by default, a tour of six commands until a key is pressed
        video: an .mp4 or .gif file to write, in place of opening a window. It needs no display
        size: the video's width and height
        seconds: stop after this long; by default, a video shows the tour or each clip once
        meshes: your copy of LimX's folder meshes/HU_D04_01, to draw in place of the simple shapes
    """
    check_flags(command, video, size, seconds)
    if run and run.is_file() and not clips.motions:
        run, bare, clips = None, True, replace(clips, motions=str(run))
    if bare and (run or command or task == "velocity"):
        raise InputError(
            "a bare clip has no policy; leave out the run's folder, --command and --task"
        )
    keys: deque[int] = deque()  # the viewer's thread appends to it
    once = bool(video) and seconds is None
    walks = False

    if bare:
        rate = CLIP_RATE
        by_name = {found.name: found for found in clips.load()}
        shots = playlist(pick(list(by_name), clip), lambda name: replay(by_name[name]), keys, once)
    else:
        run = run or PRETRAINED[task or ("mimic" if clip or clips != OWN_CLIPS else "velocity")]
        policy = open_policy(run, clips)
        rate = policy.rate
        walks = policy.task == "velocity"
        wrong = {f"--task {task}": task not in (None, policy.task), "--clip": walks and clip}
        for flag, given in (wrong | {"--command": command and not walks}).items():
            if given:
                raise InputError(
                    f"{run} is a {policy.task} policy; leave out {flag}, or name a run of the other task"
                )
        if walks:
            shots = walk(policy, [command] if command else TOUR, keys)
            seconds = len(TOUR) * TOUR_SECONDS if once else seconds
        else:
            shots = playlist(
                pick(list(policy.references), clip), lambda name: imitate(policy, name), keys, once
            )

    model = scene.build_model(meshes)
    shots = itertools.islice(shots, round(seconds * rate) if seconds else None)
    if video:
        screens.write_video(model, shots, rate, video, size)
        print(f"The video is in {video}.")
    else:
        screens.open_window(model, shots, rate, WALK_KEYS if walks else CLIP_KEYS, keys.append)


def check_flags(
    command: tuple | None, video: Path | None, size: tuple[int, int], seconds: float | None
) -> None:
    for value in command or ():
        check_range("--command", value, -10, 10)
    if video and video.suffix.lower() not in screens.ENCODERS:
        raise InputError(f"--video {video}: its name must end in {' or '.join(screens.ENCODERS)}")
    for pixels in size:
        check_range("--size", pixels, 32, 4096)
        if pixels % 2:
            raise InputError(f"--size {pixels}: must be even, for the video's encoder")
    if seconds is not None:
        check_range("--seconds", seconds, 0.1, 86400)


def pick(names: list[str], name: str | None) -> list[str]:
    if name and name not in names:
        raise InputError(f"--clip {name}: no such clip; choose from {', '.join(names)}")
    return [name] if name else names


def walk(policy: Policy, tour: list, keys: deque[int]) -> Iterator[Shot]:
    """Follow the tour's commands until the first key, and the keys from then on. A fallen robot starts again."""
    trial = Walking(policy, np.array(tour[:1], float))
    command = trial.commands[0]
    steered = False
    falls = 0
    for step in itertools.count():
        while keys:
            if (key := keys.popleft()) in STEERING or key == SPACE:
                wanted = command + 0.1 * np.array(STEERING[key]) if key in STEERING else np.zeros(3)
                command[:] = wanted.round(2).clip(*COMMAND_RANGE) + 0
                steered = True  # + 0 turns -0 into 0
        if not steered:
            command[:] = tour[step // (TOUR_SECONDS * policy.rate) % len(tour)]
        caption = "forward {:.1f} m/s  left {:.1f} m/s  turn {:.1f} rad/s".format(*command)
        yield Shot(
            trial.state.qpos[0].numpy(),
            caption + (f"  falls {falls}" if falls else ""),
            command=command.copy(),
        )
        falls += int(trial.act()["fell"][0])


def playlist(names: list[str], show: Callable, keys: deque[int], once: bool) -> Iterator[Shot]:
    """The shots of each clip in turn, which `show` makes from its name."""
    i = 0
    while i < len(names) or not once:
        move = 1
        for shot in show(names[i % len(names)]):
            yield shot
            if keys and (key := keys.popleft()) in (LEFT, RIGHT):
                move = -1 if key == LEFT else 1
                break
        i += move


def replay(clip: Clip) -> Iterator[Shot]:
    return (Shot(qpos, clip.name) for qpos in resample(clip, CLIP_RATE).qpos)


def imitate(policy: Policy, name: str) -> Iterator[Shot]:
    """The ghost keeps the robot's place and heading, because the policy is told neither."""
    rows = policy.references[name]
    trial = Imitating(replace(policy, references={name: rows}))
    for row in rows:
        qpos = trial.state.qpos[0].numpy()
        quaternion = np.empty(4)
        mujoco.mju_euler2Quat(quaternion, [row[63], row[64], scene.heading(qpos)], "XYZ")
        shot = Shot(
            qpos,
            name,
            ghost=np.concatenate([qpos[:2] + GHOST_OFFSET, row[62:63], quaternion, row[:31]]),
        )
        yield shot
        report = trial.act()
        if report["fell"][0]:  # hold the picture, or the fall would look like a cut
            yield from [shot._replace(caption=f"{name}: fell")] * policy.rate
        if report["done"][0]:
            return
