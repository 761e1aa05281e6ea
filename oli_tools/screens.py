"""The places where shots are shown: a video, a picture, and MuJoCo's viewer."""

import importlib
import os
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import imageio_ffmpeg
import matplotlib
import mujoco
import numpy as np
import tyro
from PIL import Image, ImageDraw, ImageFont
from tqdm import tqdm

from oli import InputError
from oli_tools import scene
from oli_tools.flags import check_range
from oli_tools.scene import Shot

# A palette for each frame of a GIF: for a common one, ffmpeg would hold all frames in memory.
PALETTES = "split[a][b];[a]palettegen=64:stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
ENCODERS = {  # ffmpeg's last filter, and its flags
    ".mp4": ("format=yuv420p", ["-c:v", "libx264", "-crf", "20"]),
    ".gif": (PALETTES, []),
}
PICTURES = (".png", ".jpg")
BACKENDS = {"linux": "egl", "darwin": "cgl"}  # that need no display
WINDOW_FPS = 50
WINDOW_TEXT = mujoco.mjtFont.mjFONT_NORMAL, mujoco.mjtGridPos.mjGRID_TOPLEFT
FONT = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
INK = (20, 25, 35)

Camera = Annotated[tuple[float, float, float], tyro.conf.arg(metavar="AZIMUTH ELEVATION DISTANCE")]


@dataclass(frozen=True)
class View:
    """The picture."""

    size: Annotated[tuple[int, int], tyro.conf.arg(metavar="WIDTH HEIGHT")] = (640, 480)
    """of a video or a picture, in pixels"""
    camera: Camera = (130, -12, 3.9)
    """in degrees and m. Azimuth 180 faces the robot as it starts, and 90 sees its right side"""
    caption: str | None = None
    """in place of the command or the clip's name; "" shows none"""
    caption_size: int | None = None
    """in a video or a picture, in pixels; by default, in proportion to --size"""
    plain_floor: bool = False
    """draw no tiles, which makes a GIF much smaller"""
    fps: int = 25
    """a video's frames a second"""
    beside: Path | None = None
    """an earlier video, to show on the left of this one until either ends"""

    def check(self) -> None:
        for pixels in self.size:
            check_range("--size", pixels, 32, 4096)
        for value, limits in zip(self.camera, [(-360, 360), (-90, 90), (0.3, 50)]):
            check_range("--camera", value, *limits)
        if self.caption_size is not None:
            check_range("--caption-size", self.caption_size, 4, 400)
        check_range("--fps", self.fps, 1, 50)
        if self.beside and not is_video(self.beside):
            raise InputError(f"--beside {self.beside}: not a video; name one that --video wrote")

    def text(self, shot: Shot) -> str:
        return shot.caption if self.caption is None else self.caption


def ffmpeg_command(*flags: str) -> list[str]:
    return [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "quiet", "-nostdin", "-y", *flags]


def is_video(file: Path) -> bool:
    first_frame = "-i", str(file.absolute()), "-map", "0:v", "-frames:v", "1", "-f", "null", "-"
    return subprocess.run(ffmpeg_command(*first_frame)).returncode == 0


def open_gl(backend: str, remedy: str) -> Any:
    """An OpenGL context of one of MuJoCo's back ends, made current."""
    try:
        with warnings.catch_warnings(action="ignore"):
            context = importlib.import_module(f"mujoco.{backend}").GLContext(1, 1)
            context.make_current()
            # GLFW only warns when it fails. This raises
            mujoco.MjrContext(mujoco.MjSpec().compile(), 100).free()
    except Exception as error:  # each back end and driver fails in its own way
        # A half-made context would print a traceback as it is deleted
        sys.unraisablehook = lambda _: None
        problem = f"OpenGL does not start through {backend} ({type(error).__name__})"
        raise InputError(f"{problem}; {remedy}") from None
    return context


def open_offscreen() -> Any:
    backend = os.environ.get("MUJOCO_GL") or BACKENDS.get(sys.platform, "glfw")
    install = "apt install libegl1 libgl1 libgl1-mesa-dri"
    return open_gl(backend, f"on Debian or Ubuntu, `{install}`, and leave MUJOCO_GL unset")


def at_rate(shots: Iterator[Shot], rate: float, fps: float) -> Iterator[Shot]:
    """Drop or repeat shots that come `rate` times a second, to play in real time at `fps`."""
    for i, shot in enumerate(shots):
        yield from [shot] * int(np.ceil((i + 1) * fps / rate) - np.ceil(i * fps / rate))


def pictures(model: mujoco.MjModel, shots: Iterator[Shot], view: View) -> Generator:
    """Pixels [height, width, 3] for each shot. It needs a current OpenGL context."""
    width, height = view.size
    model.vis.global_.offwidth = width
    model.vis.global_.offheight = height
    data = mujoco.MjData(model)
    camera = mujoco.MjvCamera()
    scene.place_camera(camera, *view.camera)
    drawn = mujoco.MjvScene(model, maxgeom=500)
    everything = mujoco.mjtCatBit.mjCAT_ALL
    area = mujoco.MjrRect(0, 0, width, height)
    pixels = np.empty((height, width, 3), np.uint8)
    font = ImageFont.truetype(FONT, view.caption_size or max(4, min(width // 34, height // 24)))
    context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    try:
        for shot in shots:
            scene.pose(model, data, shot.qpos)
            scene.follow(camera, shot)
            mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, camera, everything, drawn)
            scene.add_extras(drawn, model, data, shot)
            mujoco.mjr_render(area, drawn, context)
            mujoco.mjr_readPixels(pixels, None, area, context)
            image = Image.fromarray(pixels[::-1])  # OpenGL's first row is the lowest
            ImageDraw.Draw(image).text((font.size // 2, font.size // 2), view.text(shot), INK, font)
            yield np.asarray(image)
    finally:
        context.free()


def write_picture(model: mujoco.MjModel, shot: Shot, file: Path, view: View) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    gl = open_offscreen()
    (pixels,) = pictures(model, iter([shot]), view)
    gl.free()
    Image.fromarray(pixels).save(file, quality=95)


def write_video(
    model: mujoco.MjModel, shots: Iterator[Shot], rate: float, file: Path, view: View
) -> None:
    """Each frame goes straight to ffmpeg, so a long video needs no more memory than a short one."""
    file.parent.mkdir(parents=True, exist_ok=True)
    gl = open_offscreen()
    frames = pictures(model, at_rate(shots, rate, view.fps), view)
    width, height = view.size
    sources = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {view.fps} -i -".split()
    filters, encoder = ENCODERS[file.suffix.lower()]
    if view.beside:
        sources += ["-i", str(view.beside.absolute())]
        left = f"[1:v]fps={view.fps},scale=-2:{height},format=rgb24[left]"
        filters = f"{left};[left][0:v]hstack=shortest=1,{filters}"
    # imageio's writer does not report a failure of ffmpeg, so a cut-off video would be a success
    command = ffmpeg_command(*sources, "-filter_complex", filters, *encoder, str(file.absolute()))
    ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE)
    with suppress(BrokenPipeError), closing(frames), ffmpeg:
        assert ffmpeg.stdin
        ffmpeg.stdin.writelines(tqdm(frames, unit=" frames", leave=False, disable=None))
    gl.free()
    if ffmpeg.wait():
        remedy = "check its permissions and the free space"
        raise InputError(f"--video {file}: ffmpeg could not write it; {remedy}")


def open_window(
    model: mujoco.MjModel,
    shots: Iterator[Shot],
    rate: float,
    keys: str,
    press: Callable,
    view: View,
) -> None:
    """Show the shots in real time until they end or the window closes. `keys` explains `press`."""
    if sys.platform != "darwin":  # a viewer that cannot open hangs or aborts without a word
        open_gl("glfw", "the viewer needs a display, so without one add --video FILE.mp4").free()
    from mujoco import viewer

    data = mujoco.MjData(model)
    spare = mujoco.MjData(model)
    threads = set(threading.enumerate())
    panels = {"show_left_ui": False, "show_right_ui": False}
    try:
        window = viewer.launch_passive(model, data, key_callback=press, **panels)
    except RuntimeError:
        launcher = "mjpython -m oli_tools.cli play ..."
        raise InputError(f"on macOS the viewer needs MuJoCo's launcher: {launcher}") from None
    drawing = set(threading.enumerate()) - threads
    try:
        scene.place_camera(window.cam, *view.camera)
        due = time.monotonic()
        for shot in at_rate(shots, rate, WINDOW_FPS):
            if not window.is_running():
                break
            with window.lock():
                scene.pose(model, data, shot.qpos)
                scene.follow(window.cam, shot)
                window.user_scn.ngeom = 0
                scene.add_extras(window.user_scn, model, spare, shot)
            window.set_texts((*WINDOW_TEXT, f"{view.text(shot)}\n{keys}", ""))
            window.sync()
            due = max(due + 1 / WINDOW_FPS, time.monotonic())  # no catching up after a slow spell
            time.sleep(max(0, due - time.monotonic()))
    finally:
        window.close()
        for thread in drawing:  # Python would otherwise shut GLFW down under it, and crash
            thread.join()
