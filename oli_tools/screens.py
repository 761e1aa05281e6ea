"""The two places where shots are shown: a video file, and MuJoCo's viewer."""

import importlib
import itertools
import os
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import mujoco
import numpy as np
from tqdm import tqdm

from oli import InputError
from oli_tools import scene
from oli_tools.scene import Shot

# A palette for each frame of a GIF: for a common one, ffmpeg would hold all frames in memory.
PALETTES = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
ENCODERS = {
    ".mp4": ["-c:v", "libx264", "-crf", "20", "-pix_fmt", "yuv420p"],
    ".gif": ["-vf", PALETTES],
}
VIDEO_FPS = 25
WINDOW_FPS = 50
FONT = mujoco.mjtFont.mjFONT_NORMAL
CORNER = mujoco.mjtGridPos.mjGRID_TOPLEFT


def open_gl(backend: str, remedy: str) -> Any:
    """An OpenGL context of one of MuJoCo's back ends, made current."""
    try:
        with warnings.catch_warnings(action="ignore"):
            context = importlib.import_module(f"mujoco.{backend}").GLContext(1, 1)
            context.make_current()
            mujoco.MjrContext(
                mujoco.MjSpec().compile(), 100
            ).free()  # GLFW only warns when it fails; this raises
    except Exception as error:  # each back end and driver fails in its own way
        sys.unraisablehook = lambda _: (
            None
        )  # a half-made context would print a traceback as it is deleted
        raise InputError(
            f"OpenGL does not start through {backend} ({type(error).__name__}); {remedy}"
        ) from None
    return context


def at_rate(shots: Iterator[Shot], rate: float, fps: float) -> Iterator[Shot]:
    """Drop or repeat shots that come `rate` times a second, so that they play in real time at `fps`."""
    for i, shot in enumerate(shots):
        yield from [shot] * int(np.ceil((i + 1) * fps / rate) - np.ceil(i * fps / rate))


def pictures(model: mujoco.MjModel, shots: Iterator[Shot], width: int, height: int) -> Generator:
    """Pixels [height, width, 3] for each shot. It needs a current OpenGL context."""
    model.vis.global_.offwidth = width
    model.vis.global_.offheight = height
    data = mujoco.MjData(model)
    camera = mujoco.MjvCamera()
    view = mujoco.MjvScene(model, maxgeom=500)
    area = mujoco.MjrRect(0, 0, width, height)
    pixels = np.empty((height, width, 3), np.uint8)
    context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    scene.place_camera(camera)
    try:
        for shot in shots:
            scene.pose(model, data, shot.qpos)
            scene.follow(camera, shot)
            mujoco.mjv_updateScene(
                model, data, mujoco.MjvOption(), None, camera, mujoco.mjtCatBit.mjCAT_ALL, view
            )
            scene.add_extras(view, model, data, shot)
            mujoco.mjr_render(area, view, context)
            mujoco.mjr_overlay(FONT, CORNER, area, shot.caption, "", context)
            mujoco.mjr_readPixels(pixels, None, area, context)
            yield pixels[::-1].copy()  # OpenGL's first row is the lowest
    finally:
        context.free()


def write_video(
    model: mujoco.MjModel, shots: Iterator[Shot], rate: float, file: Path, size: tuple[int, int]
) -> None:
    """Each frame goes straight to ffmpeg, so a long video needs no more memory than a short one."""
    backend = os.environ.get("MUJOCO_GL") or {"linux": "egl", "darwin": "cgl"}.get(
        sys.platform, "glfw"
    )
    remedy = "on Debian or Ubuntu, `apt install libegl1 libgl1 libgl1-mesa-dri`, and leave MUJOCO_GL unset"
    file.parent.mkdir(parents=True, exist_ok=True)
    gl = open_gl(backend, remedy)
    frames = pictures(model, at_rate(shots, rate, VIDEO_FPS), *size)
    source = (
        f"-v quiet -y -f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {VIDEO_FPS} -i -".split()
    )
    # imageio's writer does not report a failure of ffmpeg, so it would call a cut-off video a success.
    command = [
        imageio_ffmpeg.get_ffmpeg_exe(),
        *source,
        *ENCODERS[file.suffix.lower()],
        str(file.absolute()),
    ]
    with (
        suppress(BrokenPipeError),
        closing(frames),
        subprocess.Popen(command, stdin=subprocess.PIPE) as ffmpeg,
    ):
        assert ffmpeg.stdin
        ffmpeg.stdin.writelines(tqdm(frames, unit=" frames", leave=False, disable=None))
    gl.free()
    if ffmpeg.wait():
        raise InputError(
            f"--video {file}: ffmpeg could not write it; check its permissions and the free space"
        )


def open_window(
    model: mujoco.MjModel, shots: Iterator[Shot], rate: float, keys: str, press: Callable
) -> None:
    """Show the shots in real time until they end or the window is closed. `keys` is the help for `press`."""
    if (
        sys.platform != "darwin"
    ):  # where the viewer cannot open, it hangs or aborts without a word of advice
        open_gl("glfw", "the viewer needs a display, so without one add --video FILE.mp4").free()
    from mujoco import viewer

    data = mujoco.MjData(model)
    spare = mujoco.MjData(model)
    threads = set(threading.enumerate())
    try:
        window = viewer.launch_passive(
            model, data, key_callback=press, show_left_ui=False, show_right_ui=False
        )
    except RuntimeError:
        raise InputError(
            "on macOS the viewer needs MuJoCo's launcher: mjpython -m oli_tools.cli play ..."
        ) from None
    drawing = set(threading.enumerate()) - threads
    try:
        scene.place_camera(window.cam)
        due = time.monotonic()
        for shot in itertools.takewhile(
            lambda _: window.is_running(), at_rate(shots, rate, WINDOW_FPS)
        ):
            with window.lock():
                scene.pose(model, data, shot.qpos)
                scene.follow(window.cam, shot)
                window.user_scn.ngeom = 0
                scene.add_extras(window.user_scn, model, spare, shot)
            window.set_texts((FONT, CORNER, f"{shot.caption}\n{keys}", ""))
            window.sync()
            due = max(
                due + 1 / WINDOW_FPS, time.monotonic()
            )  # after a slow spell, do not race to catch up
            time.sleep(max(0, due - time.monotonic()))
    finally:
        window.close()
        for thread in drawing:  # Python would otherwise shut GLFW down under it, and crash
            thread.join()
