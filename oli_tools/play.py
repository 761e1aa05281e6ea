"""`oli play`: a policy or a bare clip, in a window, as a video or as a picture."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import mujoco
import numpy as np
import tyro

from oli import InputError
from oli.motions import Clip, resample
from oli.settings import Terrain
from oli_envs import COMMAND_RANGE
from oli_tools import scene, screens
from oli_tools.flags import check_range, pick
from oli_tools.policy import OWN_CLIPS, MotionFlags, Policy, open_policy
from oli_tools.scene import Shot
from oli_tools.trials import Imitating, Walking

HERE = Path(__file__).parent
PRETRAINED = {
    "velocity": HERE / "pretrained/walk",
    "rough": HERE / "pretrained/rough",
    "mimic": HERE / "pretrained/mimic",
}
TOUR = [(0.6, 0, 0), (0.4, 0, -0.6), (0, 0.3, 0), (-0.4, 0, 0), (0, 0, 0.8), (0, 0, 0)]
TOUR_SECONDS = 3
CLIP_RATE = 50
PICTURE_SECONDS = 2
GHOST_OFFSET = (0.6, 0.5)  # m along x and y: beside the robot, as the default camera sees it
DEFAULT_VIEW = screens.View()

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
    terrain: Terrain | None = None,
    clip: str | None = None,
    bare: bool = False,
    command: tuple[float, float, float] | None = None,
    video: Path | None = None,
    picture: Path | None = None,
    seconds: float | None = None,
    meshes: Path | None = None,
    view: Annotated[screens.View, tyro.conf.arg(name="")] = DEFAULT_VIEW,
    clips: MotionFlags = OWN_CLIPS,
) -> None:
    """Watch a policy or a bare clip, in MuJoCo's viewer, as a video or as a picture.

    Args:
        run: a run's folder, a controller's, or a motion file; by default, a policy of oli's own
        task: which of oli's own policies; by default, the one that the other flags are for
        terrain: for walking, the ground; by default, that of the run
        clip: the name of the one clip to play; by default, each in turn
        bare: play the clips of --motions, or the built-in ones, with no policy and no physics
        command: forward m/s, leftward m/s and rad/s; by default, a tour until a key is pressed
        video: an .mp4 or .gif file to write, in place of opening a window. It needs no display
        picture: a .png or .jpg file to write, of the moment after --seconds, by default 2
        seconds: stop after this long; by default, a video shows the tour or each clip once
        meshes: your copy of LimX's folder meshes/HU_D04_01, to draw in place of the simple shapes
    """
    check_flags(command, video, picture, seconds, view)
    if run and run.is_file() and run.suffix != ".onnx" and not clips.motions:
        clips = replace(clips, motions=str(run))
        run = None
        bare = True
    if bare and (run or command or terrain == "rough" or task == "velocity"):
        remedy = "leave out the run's folder, --command, --terrain and --task"
        raise InputError(f"a bare clip has no policy; {remedy}")
    if picture and seconds is None:
        seconds = PICTURE_SECONDS
    keys: deque[int] = deque()  # the viewer's thread appends to it
    once = bool(video) and seconds is None
    help_text = CLIP_KEYS
    ground = None

    if bare:
        rate = CLIP_RATE
        by_name = {found.name: found for found in clips.load()}
        shots = playlist(pick(list(by_name), clip), lambda name: replay(by_name[name]), keys, once)
    else:
        kind = task or ("mimic" if clip or clips != OWN_CLIPS else "velocity")
        run = run or PRETRAINED["rough" if (kind, terrain) == ("velocity", "rough") else kind]
        policy = open_policy(run, clips, clip, warn=True)
        terrain = policy.terrain(terrain)
        rate = policy.rate
        if task not in (None, policy.task) or (command and policy.task == "mimic"):
            flag = "--command" if task in (None, policy.task) else f"--task {task}"
            remedy = f"leave out {flag}, or name a run of the other task"
            raise InputError(f"{run} is a {policy.task} policy; {remedy}")
        if policy.task == "velocity":
            tour = [command] if command else TOUR
            trial = Walking(policy, np.array(tour[:1], float), terrain=terrain)
            ground = trial.ground
            shots = walk(trial, tour, keys)
            seconds = len(TOUR) * TOUR_SECONDS if once else seconds
            help_text = WALK_KEYS
        else:
            shots = playlist(list(policy.references), partial(imitate, policy), keys, once)

    model = scene.build_model(meshes, view.plain_floor, ground)
    shots = itertools.islice(shots, max(1, round(seconds * rate)) if seconds else None)
    if video:
        screens.write_video(model, shots, rate, video, view)
        print(f"The video is in {video}.")
    elif picture:
        screens.write_picture(model, deque(shots, maxlen=1)[0], picture, view)
        print(f"The picture is in {picture}.")
    else:
        screens.open_window(model, shots, rate, help_text, keys.append, view)


def check_flags(
    command: tuple | None,
    video: Path | None,
    picture: Path | None,
    seconds: float | None,
    view: screens.View,
) -> None:
    view.check()
    for value in command or ():
        check_range("--command", value, -10, 10)
    if seconds is not None:
        check_range("--seconds", seconds, 0.1, 86400)
    if video and picture:
        raise InputError("--video and --picture each need a command of their own; leave one out")
    if view.beside and (not video or video.resolve() == view.beside.resolve()):
        raise InputError("--beside joins two videos in a third; name a new file with --video")
    if video and video.suffix.lower() not in screens.ENCODERS:
        raise InputError(f"--video {video}: its name must end in {' or '.join(screens.ENCODERS)}")
    if picture and picture.suffix.lower() not in screens.PICTURES:
        endings = " or ".join(screens.PICTURES)
        raise InputError(f"--picture {picture}: its name must end in {endings}")
    for pixels in view.size:
        if pixels % 2 and not picture:
            raise InputError(f"--size {pixels}: must be even, for the video's encoder")


def walk(trial: Walking, tour: list, keys: deque[int]) -> Iterator[Shot]:
    """Follow the tour until the first key, and the keys from then on. A fall starts it again."""
    policy = trial.policy
    command = trial.commands[0]
    is_steered = False
    falls = 0
    for step in itertools.count():
        while keys:
            key = keys.popleft()
            if key in STEERING or key == SPACE:
                wanted = command + 0.1 * np.array(STEERING[key]) if key in STEERING else np.zeros(3)
                command[:] = wanted.round(2).clip(*COMMAND_RANGE)
                is_steered = True
        if not is_steered:
            command[:] = tour[step // (TOUR_SECONDS * policy.rate) % len(tour)]
        command[:] = command.clip(-policy.max_command, policy.max_command)
        caption = "forward {:z.1f} m/s  left {:z.1f} m/s  turn {:z.1f} rad/s".format(*command)
        caption += f"  falls {falls}" if falls else ""
        yield Shot(trial.state.qpos[0].numpy(), caption, command.copy(), ground=trial.ground)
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
    rows = policy.references[name]
    trial = Imitating(replace(policy, references={name: rows}))
    for _ in rows:
        qpos = trial.state.qpos[0].numpy()
        shot = Shot(qpos, name, ghost=ghost(trial, qpos))
        yield shot
        report = trial.act()
        if report["fell"][0]:  # hold the picture, or the fall would look like a cut
            yield from [shot._replace(caption=f"{name}: fell")] * policy.rate
        if report["done"][0]:
            return


def ghost(trial: Imitating, qpos: np.ndarray) -> np.ndarray:
    """Its qpos. It keeps the robot's place and heading, because the policy is told neither."""
    reference = trial.reference[trial.index]
    height, roll, pitch = reference.base[0, :3].tolist()
    quaternion = np.empty(4)
    mujoco.mju_euler2Quat(quaternion, [roll, pitch, scene.heading(qpos)], "XYZ")
    return np.r_[qpos[:2] + GHOST_OFFSET, height, quaternion, reference.q[0].numpy()]
