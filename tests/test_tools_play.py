"""`oli play`. A test that draws has a process of its own, with one kind of OpenGL context."""

import ctypes.util
import itertools
import os
import shutil
import subprocess
import sys
import weakref
from collections import deque
from types import SimpleNamespace

import imageio.v3 as iio
import mujoco
import numpy as np
import pytest

from oli import robot
from oli.motions.blend import STANDING
from oli_tools import play, scene, screens
from oli_tools.policy import open_policy

VIDEO = "screens.write_video(model, shots, 25, pathlib.Path('{}'), view)"
WINDOW = "screens.open_window(model, shots, 50, '', keys.append, view)"
PLAIN = {
    name: value
    for name, value in os.environ.items()
    if name not in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL")
}
needs_egl = pytest.mark.skipif(
    not ctypes.util.find_library("EGL"), reason="needs libegl1, libgl1 and libgl1-mesa-dri"
)
needs_x = pytest.mark.skipif(
    not all(map(shutil.which, ["xvfb-run", "xdotool"])), reason="needs xvfb and xdotool"
)


@pytest.fixture
def shots(oli, monkeypatch):
    """Runs `oli play --video`, and returns the shots that it would draw."""

    def run(*args):
        taken = []
        monkeypatch.setattr(screens, "write_video", lambda model, shots, *rest: taken.extend(shots))
        oli("play", *args, "--video", "unused.mp4")
        return taken

    return run


def extras(shot):
    model = scene.build_model(None)
    view = mujoco.MjvScene(model, 500)
    scene.add_extras(view, model, mujoco.MjData(model), shot)
    return np.array([geom.pos for geom in view.geoms[: view.ngeom]])


def test_keys_steer_within_the_trained_range(tiny_runs):
    keys = deque()
    trial = play.Walking(open_policy(tiny_runs["velocity"]), np.array([[0.6, 0, 0]]))
    walk = play.walk(trial, [(0.6, 0, 0)], keys)
    keys.extend([ord("A"), play.DOWN, play.COMMA, play.RIGHT])
    assert next(walk).command.tolist() == [0.5, 0.1, -0.2]
    keys.extend([play.SPACE] + [play.UP] * 20)
    assert [next(walk).command.tolist() for _ in range(2)] == [[1, 0, 0]] * 2


def test_the_policy_gets_the_shown_command(tiny_runs, shots, monkeypatch):
    seen = []
    monkeypatch.setattr(
        play.Policy,
        "__call__",
        lambda _, x: seen.append(x[0, 6:9]) or np.zeros((1, 31), np.float32),
    )
    shown = shots(tiny_runs["velocity"], "--seconds", play.TOUR_SECONDS + 0.1)
    np.testing.assert_allclose([shown[0].command, shown[-1].command], play.TOUR[:2])
    np.testing.assert_allclose([seen[1], seen[-1]], play.TOUR[:2])


def test_keys_choose_the_clip():
    keys = deque()
    playlist = play.playlist(["a", "b", "c"], itertools.repeat, keys, once=False)
    names = []
    for key in (play.RIGHT, play.UP, play.LEFT, play.LEFT, play.UP):
        names.append(next(playlist))
        keys.append(key)
    assert names == ["a", "b", "b", "a", "c"]


def test_a_video_shows_each_clip_once_with_its_ghost(tiny_runs, shots):
    shown = shots(tiny_runs["mimic"])
    assert [shot.caption for shot in shown] == ["nod"] * 30 + ["shake"] * 15
    np.testing.assert_allclose(shown[0].ghost[2:], shown[0].qpos[2:], atol=0.01)
    assert shown[29].ghost[7 + robot.JOINTS.index("head_pitch")] == pytest.approx(0.29)
    assert {shot.caption for shot in shots(tiny_runs["mimic"], "--clip", "shake")} == {"shake"}


def test_a_bare_clip_plays_at_its_own_speed(head_clips, shots):
    assert len(shots(head_clips / "nod.csv", "--motion-fps", 30)) == 51
    assert len(shots("--bare", "--motions", head_clips, "--motion-fps", 50)) == 47


@pytest.mark.parametrize("rate", [10, 50, 100])
def test_shots_play_in_real_time(rate):
    assert len(list(screens.at_rate(iter(range(2 * rate)), rate, 25))) == 50


def test_the_arrow_points_where_the_command_does():
    facing_y = np.concatenate([[5, 0, 0.9, 0.5**0.5, 0, 0, 0.5**0.5], robot.HOME])
    x, y, _ = extras(scene.Shot(facing_y, "", command=np.array([1.0, 0, 0])))[-3]
    assert x == pytest.approx(5) and y > 1
    turning_left = scene.Shot(STANDING, "", command=np.array([0, 0, 1.0]))
    assert extras(turning_left)[-3][1] > 0.2


def test_the_ghost_is_a_whole_robot_at_its_own_place():
    places = extras(scene.Shot(STANDING, "", ghost=STANDING + 3 * np.eye(38)[0]))
    assert len(places) > len(scene.SHAPES)
    np.testing.assert_allclose(places[:, :2].mean(0), [3, 0], atol=0.05)


def test_limxs_meshes(reference_data):
    assert scene.build_model(reference_data / "limx/meshes/HU_D04_01").nmesh == 32


def test_wrong_meshes(tiny_runs, tmp_path, refusal):
    assert "base_link.STL is not there" in refusal("play", tiny_runs["mimic"], "--meshes", tmp_path)
    for link in robot.LINKS["link"]:
        (tmp_path / f"{link.replace('head', 'neck')}_link.STL").write_text("cut off")
    assert "MuJoCo cannot read one" in refusal("play", tiny_runs["mimic"], "--meshes", tmp_path)


@pytest.mark.parametrize(
    ("task", "flags", "cause"),
    [
        ("velocity", "--video out.avi", "must end in .mp4 or .gif"),
        ("velocity", "--size 641 480", "--size 641: must be even"),
        ("velocity", "--size 0 480", "--size 0: must be from"),
        ("velocity", "--picture out.bmp", "must end in .png or .jpg"),
        ("velocity", "--picture out.png --video out.mp4", "leave one out"),
        ("velocity", "--camera 0 0 0", "--camera 0: must be from"),
        ("velocity", "--caption-size 0", "--caption-size 0: must be from"),
        ("velocity", "--fps 0", "--fps 0: must be from"),
        ("velocity", "--beside typo.mp4 --video out.mp4", "--beside typo.mp4: not a video"),
        ("velocity", "--seconds 0", "--seconds 0: must be from"),
        ("velocity", "--command nan 0 0", "--command nan: must be from"),
        ("velocity", "--task mimic", "leave out --task mimic"),
        ("velocity", "--clip nod", "leave out --clip"),
        ("velocity", "--bare", "a bare clip has no policy"),
        ("mimic", "--command 0 0 0", "leave out --command"),
        ("mimic", "--clip wave", "choose from nod, shake"),
    ],
)
def test_a_bad_flag_is_named(task, flags, cause, tiny_runs, refusal, monkeypatch):
    monkeypatch.setattr(screens, "open_window", lambda *args: None)
    assert cause in refusal("play", tiny_runs[task], *flags.split())


def show(screen, *prefix, **environment):
    """Runs `screen` on `shots`: a robot that walks off along x until the viewer reports a key."""
    code = f"""
import itertools, pathlib, sys, numpy as np
from oli import InputError
from oli_tools import scene, screens
model = scene.build_model(None)
keys = []
view = screens.View(size=(80, 60))
model.vis.quality.shadowsize = model.vis.quality.offsamples = 0
walk = (scene.Shot(model.key_qpos[0] + np.eye(38)[0] * i / 50, "") for i in itertools.count())
shots = itertools.takewhile(lambda shot: not keys, walk)
try:
    {screen}
except InputError as error:
    sys.exit(str(error))
print(keys)"""
    command = [*prefix, sys.executable, "-c", code]
    return subprocess.run(
        command, env=PLAIN | environment, capture_output=True, text=True, timeout=120
    )


@needs_egl
@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_a_video_follows_the_robot_without_a_display(suffix, tmp_path):
    file = tmp_path / "new" / f"video{suffix}"
    result = show("shots = itertools.islice(shots, 0, 500, 100); " + VIDEO.format(file))
    assert (result.returncode, result.stderr) == (0, "")
    frames = iio.imread(file, index=None)[..., :3]
    assert frames.shape == (5, 60, 80, 3)
    white = frames[:, 25:].min(3) > 170  # below the sky, only the robot is
    assert white[..., 30:50].any((1, 2)).all() and not white[..., :25].any()


@needs_egl
def test_a_picture_has_its_size_camera_and_caption(tmp_path):
    views = {"plain": "", "far": "camera=(130, -12, 20)", "named": "caption='Oli', caption_size=14"}
    write = (
        "screens.write_picture(model, next(walk), pathlib.Path('{}'), screens.View((81, 60), {}))"
    )
    result = show("; ".join(write.format(tmp_path / f"{x}.png", views[x]) for x in views))
    assert (result.returncode, result.stderr) == (0, "")
    plain, far, named = (iio.imread(tmp_path / f"{name}.png") for name in views)
    assert plain.shape == (60, 81, 3)
    assert (far[25:].min(2) > 170).sum() < (plain[25:].min(2) > 170).sum() / 4
    assert named[:25, :28].max(2).min() < 60 < plain[:25, :28].max(2).min()


def test_a_plain_floor_has_one_colour():
    for is_plain, count in ((True, 1), (False, 2)):
        tiles = scene.build_model(None, is_plain).texture("tiles").data
        assert len(np.unique(tiles.reshape(-1, 3), axis=0)) == count


@pytest.fixture
def frames_alive(monkeypatch):
    """Puts black frames in OpenGL's place, and counts at each how many are still in memory."""
    frames = []
    counts = []

    def pictures(model, shots, view):
        width, height = view.size
        for _ in shots:
            frames.append(weakref.ref(frame := np.zeros((height, width, 3), np.uint8)))
            counts.append(sum(ref() is not None for ref in frames))
            yield frame

    monkeypatch.setattr(screens, "pictures", pictures)
    monkeypatch.setattr(screens, "open_gl", lambda *args: SimpleNamespace(free=lambda: None))
    return counts


@pytest.fixture
def nod(head_clips):
    return "play", head_clips / "nod.csv", "--motion-fps", 50


def test_frames_are_streamed(nod, tmp_path, oli, frames_alive):
    oli(*nod, "--seconds", 2, "--video", tmp_path / "video.mp4")
    assert len(frames_alive) == 50 and max(frames_alive) <= 2


def test_two_videos_side_by_side(nod, tmp_path, oli, refusal, frames_alive):
    left = tmp_path / "left.gif"
    both = tmp_path / "both.mp4"
    oli(*nod, "--seconds", 1, "--size", 100, 100, "--video", left)
    oli(*nod, "--seconds", 2, "--size", 80, 60, "--fps", 10, "--beside", left, "--video", both)
    assert iio.imread(both, index=None).shape == (10, 60, 140, 3)
    assert "name a new file with --video" in refusal(*nod, "--beside", left, "--video", left)


def test_a_video_that_cannot_be_written(nod, tmp_path, refusal, frames_alive):
    (tmp_path / "video.mp4").mkdir()
    assert "ffmpeg could not write it" in refusal(*nod, "--video", tmp_path / "video.mp4")


@pytest.mark.skipif(sys.platform != "linux", reason="takes away Linux's display and drivers")
@pytest.mark.parametrize(
    ("screen", "remedy"),
    [(VIDEO.format("unused.mp4"), "apt install libegl1"), (WINDOW, "add --video")],
)
def test_missing_opengl_gets_one_line(screen, remedy):
    result = show(screen, __EGL_VENDOR_LIBRARY_FILENAMES="none.json")
    assert (
        result.returncode == 1 and len(result.stderr.splitlines()) == 1 and remedy in result.stderr
    )


@pytest.mark.skipif(
    sys.platform != "linux" or bool(ctypes.util.find_library("OSMesa")),
    reason="needs OSMesa absent",
)
def test_a_chosen_back_end_that_is_missing_gets_one_line():
    result = show(VIDEO.format("unused.mp4"), MUJOCO_GL="osmesa")
    assert len(result.stderr.splitlines()) == 1 and "leave MUJOCO_GL unset" in result.stderr


def test_macos_is_told_of_mjpython(nod, refusal, monkeypatch):
    monkeypatch.setattr(screens, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr("mujoco.viewer.sys", screens.sys)
    assert "mjpython -m oli_tools.cli" in refusal(*nod)


@needs_x
def test_the_viewer_hears_keys_and_closes_cleanly():
    press = "while kill -0 $! 2>/dev/null; do xdotool mousemove 100 100 key Up; sleep 0.2; done"
    display = "xvfb-run", "-a", "-s", "-screen 0 400x300x24 -noreset"
    result = show(WINDOW, *display, "sh", "-c", f'"$@" & {press}; wait $!', "sh")
    assert result.returncode == 0 and result.stdout.startswith(f"[{play.UP}")
