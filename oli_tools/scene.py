"""How Oli and its surroundings are drawn. Nothing here is simulated."""

from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
import torch
from torch import Tensor

from oli import InputError, robot, terrain

SHELL = (0.88, 0.89, 0.91, 1)
DARK = (0.16, 0.17, 0.2, 1)
GLOW = (0.2, 0.75, 1, 1)
GHOST = (0.1, 0.55, 0.95, 0.25)
ARROW = (1, 0.45, 0.1, 1)
ARROW_RADIUS = 0.016  # m

# Limbs are the left ones. A box or an ellipsoid is its centre and half sizes, and any other shape
# is two ends and a radius.
# fmt: off
SHAPES: list[tuple] = [
    ("base",           "capsule",   SHELL, (0.01, -0.06, 0.04),    (0.01, 0.06, 0.04),     0.072),
    ("base",           "ellipsoid", DARK,  (0.008, 0, -0.005),     (0.068, 0.11, 0.08)),
    ("waist_yaw",      "capsule",   DARK,  (0, 0, 0),              (0, 0, 0.09),           0.066),
    ("waist_pitch",    "ellipsoid", DARK,  (0, 0, 0.11),           (0.085, 0.108, 0.125)),
    ("waist_pitch",    "ellipsoid", SHELL, (0.002, 0, 0.205),      (0.104, 0.132, 0.158)),
    ("waist_pitch",    "capsule",   SHELL, (0, -0.062, 0.268),     (0, 0.062, 0.268),      0.098),
    ("waist_pitch",    "capsule",   GLOW,  (0.096, -0.035, 0.285), (0.096, 0.035, 0.285),  0.006),
    ("head_yaw",       "cylinder",  DARK,  (0, 0, -0.04),          (0, 0, 0.06),           0.034),
    ("head_pitch",     "ellipsoid", SHELL, (0.005, 0, 0.075),      (0.088, 0.077, 0.098)),
    ("head_pitch",     "ellipsoid", DARK,  (0.036, 0, 0.075),      (0.066, 0.066, 0.068)),
    ("head_pitch",     "capsule",   GLOW,  (0.092, -0.024, 0.088), (0.092, 0.024, 0.088),  0.008),
    ("hip_pitch",      "capsule",   DARK,  (0, -0.01, -0.005),     (-0.01, 0, -0.08),      0.056),
    ("hip_roll",       "capsule",   SHELL, (0.005, 0, -0.02),      (0.003, 0, -0.13),      0.068),
    ("hip_yaw",        "ellipsoid", SHELL, (0.004, 0, 0.01),       (0.074, 0.069, 0.21)),
    ("knee",           "cylinder",  DARK,  (0, -0.047, 0),         (0, 0.047, 0),          0.049),
    ("knee",           "ellipsoid", SHELL, (-0.002, 0, -0.16),     (0.059, 0.053, 0.165)),
    ("knee",           "capsule",   SHELL, (0.012, 0, -0.06),      (0.002, 0, -0.335),     0.034),
    ("ankle_pitch",    "cylinder",  DARK,  (0, -0.034, 0),         (0, 0.034, 0),          0.032),
    ("ankle_roll",     "ellipsoid", SHELL, (0.018, 0, -0.036),     (0.128, 0.047, 0.027)),
    ("ankle_roll",     "box",       DARK,  (0.018, 0, -0.0535),    (0.085, 0.047, 0.01)),
    ("ankle_roll",     "cylinder",  DARK,  (0.103, 0, -0.0635),    (0.103, 0, -0.0435),    0.047),
    ("ankle_roll",     "cylinder",  DARK,  (-0.067, 0, -0.0635),   (-0.067, 0, -0.0435),   0.047),
    ("shoulder_pitch", "cylinder",  DARK,  (0, -0.03, 0),          (0, 0.04, 0),           0.048),
    ("shoulder_roll",  "ellipsoid", SHELL, (0, 0, -0.008),         (0.06, 0.054, 0.068)),
    ("shoulder_roll",  "capsule",   DARK,  (0, 0, -0.03),          (0, 0, -0.13),          0.034),
    ("shoulder_yaw",   "ellipsoid", SHELL, (0, 0, -0.005),         (0.047, 0.045, 0.105)),
    ("elbow",          "cylinder",  DARK,  (0, -0.036, 0),         (0, 0.036, 0),          0.036),
    ("elbow",          "ellipsoid", SHELL, (0, 0, -0.088),         (0.042, 0.041, 0.09)),
    ("wrist_pitch",    "capsule",   DARK,  (0, 0, 0),              (0, 0, -0.065),         0.025),
    ("wrist_roll",     "ellipsoid", DARK,  (0, 0, -0.068),         (0.04, 0.021, 0.072)),
    ("wrist_roll",     "capsule",   DARK,  (0.02, -0.005, -0.03),  (0.046, -0.02, -0.08),  0.011),
]
# fmt: on


class Shot(NamedTuple):
    """What one picture shows."""

    qpos: np.ndarray
    caption: str
    command: np.ndarray | None = None  # forward m/s, leftward m/s and rad/s
    ghost: np.ndarray | None = None  # the reference's qpos
    ground: Tensor | None = None  # the heights of rough terrain

    def floor(self, points: np.ndarray) -> np.ndarray:
        """The ground's height at complex points."""
        if self.ground is None:
            return np.zeros(len(points))
        return terrain.height_at(self.ground, torch.view_as_real(torch.tensor(points))).numpy()


def build_model(
    meshes: Path | None, plain_floor: bool = False, ground: Tensor | None = None
) -> mujoco.MjModel:
    spec = terrain.lay(robot.build_spec(), ground)
    for foot in robot.FEET:
        spec.geom(f"{foot}_sole").group = 3  # hidden
    spec.add_material(name="robot", specular=0.3, shininess=0.5)
    add_surroundings(spec, plain_floor)
    if meshes is None:
        add_shapes(spec)
        return spec.compile()
    for link in robot.LINKS["link"].tolist():
        file = meshes / f"{link.replace('head', 'neck')}_link.STL"
        if not file.is_file():
            remedy = "name LimX's folder meshes/HU_D04_01"
            raise InputError(f"--meshes {meshes}: {file.name} is not there; {remedy}")
        spec.add_mesh(name=link, file=str(file.resolve()))
        add_geom(spec, link, "mesh", DARK if "head" in link else SHELL, meshname=link)
    try:
        return spec.compile()
    except ValueError as error:
        problem = f"MuJoCo cannot read one ({error})"
        raise InputError(f"--meshes {meshes}: {problem}; copy them again") from None


def add_geom(spec: mujoco.MjSpec, link: str, kind: str, colour: tuple, **form: object) -> None:
    shape = getattr(mujoco.mjtGeom, f"mjGEOM_{kind.upper()}")
    body = spec.body(f"{link}_link")
    body.add_geom(type=shape, rgba=colour, material="robot", contype=0, conaffinity=0, **form)


def add_shapes(spec: mujoco.MjSpec) -> None:
    for part, kind, colour, first, second, *radius in SHAPES:
        for link, side in {part: 1, f"left_{part}": 1, f"right_{part}": -1}.items():
            if link not in robot.LINKS["link"]:
                continue
            ends = np.multiply([first, second], [1, side, 1])
            if radius:
                add_geom(spec, link, kind, colour, fromto=ends.ravel(), size=[*radius, 0, 0])
            else:
                add_geom(spec, link, kind, colour, pos=ends[0], size=second)


def add_surroundings(spec: mujoco.MjSpec, plain_floor: bool) -> None:
    sky = spec.add_texture(name="sky", width=32, height=192)
    sky.type = mujoco.mjtTexture.mjTEXTURE_SKYBOX
    sky.builtin = mujoco.mjtBuiltin.mjBUILTIN_GRADIENT
    sky.rgb1 = 0.55, 0.66, 0.8
    sky.rgb2 = 0.95, 0.96, 0.98
    tiles = spec.add_texture(name="tiles", width=256, height=256)
    tiles.type = mujoco.mjtTexture.mjTEXTURE_2D
    tiles.builtin = mujoco.mjtBuiltin.mjBUILTIN_CHECKER
    tiles.rgb1 = 0.5, 0.55, 0.61
    tiles.rgb2 = tiles.rgb1 if plain_floor else (0.45, 0.5, 0.56)
    floor = spec.add_material(name="floor", texuniform=True, specular=0)
    floor.texrepeat = 2, 2  # tiles of half a metre
    floor.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "tiles"
    spec.geom("floor").material = "floor"
    # The sun travels with the robot, because shadows are drawn only near it.
    sun = spec.body("base_link").add_light(pos=(1, -0.7, 3), dir=(-1, 0.7, -3))
    sun.type = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
    sun.mode = mujoco.mjtCamLight.mjCAMLIGHT_TRACK
    sun.diffuse = [0.5] * 3
    sun.specular = [0.2] * 3
    spec.visual.headlight.ambient = [0.3] * 3
    spec.visual.headlight.diffuse = [0.35] * 3
    spec.visual.quality.shadowsize = 2048
    spec.visual.rgba.haze = (0.75, 0.81, 0.89, 1)
    spec.visual.quality.numslices = 20
    spec.visual.quality.numstacks = 12  # without a GPU, triangles are the cost
    spec.stat.extent = 2
    spec.visual.map.shadowclip = 1.2
    spec.visual.global_.fovy = 32


def pose(model: mujoco.MjModel, data: mujoco.MjData, qpos: np.ndarray) -> None:
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_camlight(model, data)


def place_camera(
    camera: mujoco.MjvCamera, azimuth: float, elevation: float, distance: float
) -> None:
    camera.type = mujoco.mjtCamera.mjCAMERA_FREE
    camera.azimuth = azimuth
    camera.elevation = elevation
    camera.distance = distance


def follow(camera: mujoco.MjvCamera, shot: Shot) -> None:
    """Keep the robot and its ghost in the middle. It follows the hills, and does not bob."""
    ghost = shot.qpos if shot.ghost is None else shot.ghost
    ring = complex(*shot.qpos[:2]) + np.exp(1j * np.linspace(0, 2 * np.pi, 40))  # 1 m around it
    camera.lookat = *(shot.qpos[:2] + ghost[:2]) / 2, 0.82 + shot.floor(ring).mean()


def add_extras(
    scene: mujoco.MjvScene, model: mujoco.MjModel, spare: mujoco.MjData, shot: Shot
) -> None:
    """Add the ghost and the command to a scene."""
    if shot.ghost is not None:
        first = scene.ngeom
        pose(model, spare, shot.ghost)
        moving = mujoco.mjtCatBit.mjCAT_DYNAMIC
        mujoco.mjv_addGeoms(model, spare, mujoco.MjvOption(), mujoco.MjvPerturb(), moving, scene)
        for geom in scene.geoms[first : scene.ngeom]:
            geom.rgba = GHOST
            geom.transparent = 1
            geom.category = mujoco.mjtCatBit.mjCAT_DECOR  # which has no shadow
    if shot.command is not None and shot.command.any():
        add_arrow(scene, shot, shot.command)


def heading(qpos: np.ndarray) -> float:
    w, x, y, z = qpos[3:7]
    return np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def add_arrow(scene: mujoco.MjvScene, shot: Shot, command: np.ndarray) -> None:
    """The command's path on the floor, or an arc for a turn on the spot. Points are complex."""
    velocity = complex(*command[:2])
    turn = np.exp(1j * command[2] * np.linspace(0, 1, 12))
    if velocity:  # one second of it, from where the feet no longer hide it
        path = 0.25 * velocity / abs(velocity) + np.cumsum(velocity * turn) / len(turn)
    else:
        path = 0.45 * turn**2 / turn[-1]
    path = complex(*shot.qpos[:2]) + path * np.exp(1j * heading(shot.qpos))
    back = 0.11 * np.exp(1j * np.angle(path[-2] - path[-1]))
    barbs = [(path[-1], path[-1] + back * np.exp(1j * angle)) for angle in (-0.55, 0.55)]
    capsule = mujoco.mjtGeom.mjGEOM_CAPSULE
    colour = np.array(ARROW, np.float32)
    for line in [*zip(path, path[1:]), *barbs]:
        geom = scene.geoms[scene.ngeom]
        points = np.array(line)
        ends = np.column_stack([points.real, points.imag, shot.floor(points) + ARROW_RADIUS])
        mujoco.mjv_initGeom(geom, capsule, np.zeros(3), np.zeros(3), np.eye(3).ravel(), colour)
        mujoco.mjv_connector(geom, capsule, ARROW_RADIUS, *ends)
        scene.ngeom += 1
