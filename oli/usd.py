"""The robot and its floor as USD prims, which is how Isaac Lab takes a model. Its URDF importer
needs Isaac Sim.

The `spawn` functions are Isaac Lab spawners. They ignore the pose that they are given: `set_state`
places the robot.
"""

import numpy as np
from isaaclab.sim import SpawnerCfg, get_current_stage
from pxr import Gf, Sdf, Usd, UsdGeom, UsdPhysics
from scipy.spatial.transform import Rotation

from oli import robot, terrain


def spawn_floor(path: str, cfg: SpawnerCfg, **pose: tuple) -> Usd.Prim:
    """The plane z = 0. Isaac Lab's own ground plane is a download."""
    floor = UsdGeom.Plane.Define(get_current_stage(), path).GetPrim()
    UsdPhysics.CollisionAPI.Apply(floor)
    return floor


def spawn_ground(heights: np.ndarray, path: str, cfg: SpawnerCfg, **pose: tuple) -> Usd.Prim:
    """Rough terrain, as a mesh that Isaac Lab samples into a height field of the same grid."""
    side = np.linspace(-terrain.HALF_WIDTH, terrain.HALF_WIDTH, terrain.POINTS)
    points = np.stack([*np.meshgrid(side, side), heights], axis=-1).reshape(-1, 3)
    south_west = np.arange(len(points)).reshape(heights.shape)[:-1, :-1].reshape(-1, 1)
    north = terrain.POINTS
    triangles = (south_west + [0, 1, north + 1, 0, north + 1, north]).reshape(-1, 3)
    mesh = UsdGeom.Mesh.Define(get_current_stage(), path)
    mesh.CreatePointsAttr(points)
    mesh.CreateFaceVertexCountsAttr(np.full(len(triangles), 3))
    mesh.CreateFaceVertexIndicesAttr(triangles.ravel())
    ground = mesh.GetPrim()
    UsdPhysics.CollisionAPI.Apply(ground)
    cell = ground.CreateAttribute("newton:heightfield:resolution", Sdf.ValueTypeNames.Float)
    cell.Set(terrain.CELL)
    return ground


def spawn_robot(path: str, cfg: SpawnerCfg, **pose: tuple) -> Usd.Prim:
    """The bodies, joints and soles of `robot.build_spec`. Isaac Lab's actuators add the motors."""
    stage = get_current_stage()
    root = UsdGeom.Xform.Define(stage, path).GetPrim()
    UsdPhysics.ArticulationRootAPI.Apply(root)
    root.AddAppliedSchema("PhysxArticulationAPI")  # which Newton reads too
    root.CreateAttribute("physxArticulation:enabledSelfCollisions", Sdf.ValueTypeNames.Bool).Set(
        False
    )

    position = {
        "world": np.zeros(3)
    }  # links are siblings in USD; at zero angles all their frames are parallel
    for i, (name, parent) in enumerate(robot.LINKS[["link", "parent"]].tolist()):
        position[name] = position[parent] + robot.OFFSET[i]
        link = UsdGeom.Xform.Define(stage, f"{path}/{name}_link")
        link.AddTranslateOp().Set(Gf.Vec3d(*position[name]))
        add_inertia(link.GetPrim(), i)
        if parent != "world":
            add_hinge(link.GetPrim(), stage.GetPrimAtPath(f"{path}/{parent}_link"), i)

    for name in robot.FEET:
        sole = UsdGeom.Cube.Define(stage, f"{path}/{name}_link/sole")  # from -1 to 1
        sole.AddTranslateOp().Set(Gf.Vec3d(*robot.SOLE_CENTRE))
        sole.AddScaleOp().Set(Gf.Vec3f(*robot.SOLE_HALF_SIZE))
        UsdPhysics.CollisionAPI.Apply(sole.GetPrim())
    return root


def add_inertia(link: Usd.Prim, i: int) -> None:
    """Make `link` a rigid body with the mass and inertia of row `i` of the link table."""
    xx, yy, zz, xy, xz, yz = robot.INERTIA[i]
    moments, axes = np.linalg.eigh([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
    UsdPhysics.RigidBodyAPI.Apply(link)
    mass = UsdPhysics.MassAPI.Apply(link)
    mass.CreateMassAttr(robot.MASS[i])
    mass.CreateCenterOfMassAttr(Gf.Vec3f(*robot.COM[i]))
    mass.CreateDiagonalInertiaAttr(Gf.Vec3f(*moments))
    mass.CreatePrincipalAxesAttr(
        quaternion(Rotation.from_matrix(axes * np.linalg.det(axes)))
    )  # made right-handed


def add_hinge(link: Usd.Prim, parent: Usd.Prim, i: int) -> None:
    """Hang `link` on `parent` by the joint of row `i` of the link table."""
    hinge = UsdPhysics.RevoluteJoint.Define(
        link.GetStage(), f"{link.GetPath()}/{robot.JOINTS[i - 1]}_joint"
    )
    hinge.CreateBody0Rel().AddTarget(parent.GetPath())
    hinge.CreateBody1Rel().AddTarget(link.GetPath())
    hinge.CreateLocalPos0Attr(Gf.Vec3f(*robot.OFFSET[i]))
    x_to_axis = quaternion(
        Rotation.align_vectors(robot.AXIS[i], [1, 0, 0])[0]
    )  # a USD hinge turns about its x axis
    hinge.CreateLocalRot0Attr(x_to_axis)
    hinge.CreateLocalRot1Attr(x_to_axis)
    hinge.CreateLowerLimitAttr(np.degrees(robot.LOWER[i - 1]))
    hinge.CreateUpperLimitAttr(np.degrees(robot.UPPER[i - 1]))
    UsdPhysics.DriveAPI.Apply(hinge.GetPrim(), "angular")
    # MuJoCo's default joint stop. Newton's own is a barely damped spring, from which a joint
    # bounces back.
    hinge.GetPrim().CreateAttribute("mjc:solreflimit", Sdf.ValueTypeNames.DoubleArray).Set(
        [0.02, 1.0]
    )


def quaternion(rotation: Rotation) -> Gf.Quatf:
    return Gf.Quatf(*rotation.as_quat(scalar_first=True))
