"""Rough ground: one height field, on which all robots walk without meeting.

It is a square around the origin. Its west edge is flat, and its roughness grows to the full over
the western half. Episodes start further and further east, which is the curriculum.
"""

import mujoco
import torch
from torch import Tensor, nn

CELL = 0.25  # m between two heights
HALF_WIDTH = 32.0  # m
POINTS = round(2 * HALF_WIDTH / CELL) + 1  # along each side
MARGIN = 6.0  # m. No episode starts nearer to an edge
CURRICULUM_SECONDS = 300  # that each environment simulates until episodes start anywhere
BUMPS = 0.15  # m from the lowest to the highest, half a metre apart
HILLS = 0.5  # m, 4 m apart, so their slopes reach 7 degrees
STEPS = 0.08  # m, between terraces that are 2 m wide. A step rises within one cell


def draw_heights() -> Tensor:
    """[y, x], in m, from torch's global generator. The lowest is 0, where Newton 1.6 puts it."""

    def noise(spacing: float) -> Tensor:
        """In ±0.5, with this many metres between two draws, and straight in between."""
        count = round(2 * HALF_WIDTH / spacing) + 1
        draws = torch.rand(1, 1, count, count) - 0.5
        return nn.functional.interpolate(draws, POINTS, mode="bilinear", align_corners=True)[0, 0]

    is_bumpy = (0.8 + 3 * noise(4.0)).clamp(0, 1)
    terrace = torch.arange(POINTS) // round(2.0 / CELL)
    terraces = noise(CELL)[terrace][:, terrace]
    heights = BUMPS * is_bumpy * noise(0.5) + HILLS * noise(4.0) + STEPS * terraces
    x = torch.linspace(-HALF_WIDTH, HALF_WIDTH, POINTS)
    heights *= (1 + x / (HALF_WIDTH - MARGIN)).clamp(0, 1)
    return heights - heights.min()


def lay(spec: mujoco.MjSpec, heights: Tensor | None) -> mujoco.MjSpec:
    """The model with these heights in place of its plane. MuJoCo scales them to 0..1."""
    if heights is None:
        return spec
    data = heights.flatten().tolist()
    size = [HALF_WIDTH, HALF_WIDTH, max(data), 1]
    spec.add_hfield(name="ground", nrow=POINTS, ncol=POINTS, size=size, userdata=data)
    (floor,) = (geom for geom in spec.geoms if geom.type == mujoco.mjtGeom.mjGEOM_PLANE)
    floor.type = mujoco.mjtGeom.mjGEOM_HFIELD
    floor.hfieldname = "ground"
    return spec


def height_at(heights: Tensor, xy: Tensor) -> Tensor:
    """Under points [..., 2]. A cell is two triangles, cut from south-west to north-east."""
    place = ((xy + HALF_WIDTH) / CELL).clamp(0, POINTS - 1.001)
    east, north = place.frac().unbind(-1)
    column, row = place.long().unbind(-1)
    corner = row * POINTS + column
    first = heights.take(corner)
    second = heights.take(corner + torch.where(east > north, 1, POINTS))
    third = heights.take(corner + POINTS + 1)
    return first + east.maximum(north) * (second - first) + east.minimum(north) * (third - second)


def draw_place(draws: Tensor, age: Tensor) -> Tensor:
    """Where episodes start [envs, 2], from `draws` in 0..1, after `age` seconds of training."""
    reach = torch.stack([(age / CURRICULUM_SECONDS).clamp(max=1), torch.ones_like(age)])
    return (2 * reach * draws - 1) * (HALF_WIDTH - MARGIN)


def is_at_the_edge(qpos: Tensor) -> Tensor:
    return qpos[:, :2].abs().amax(1) > HALF_WIDTH - 1
