"""The robot's tables against LimX's files, and against their own mirror image."""

from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from oli import robot


@pytest.fixture(scope="module")
def model():
    return robot.build_spec().compile()


@pytest.fixture(scope="module")
def urdf(reference_data):
    return ElementTree.parse(reference_data / "limx/urdf/HU_D04_01.urdf").getroot()


def numbers(element, path, *attributes):
    return np.array(
        [float(word) for name in attributes for word in element.find(path).get(name).split()]
    )


def pose(model, angles):
    data = mujoco.MjData(model)
    data.qpos[7:] = angles
    mujoco.mj_kinematics(model, data)
    return data


def random_angles(seed):
    return np.random.default_rng(seed).uniform(robot.LOWER, robot.UPPER)


def test_masses_and_inertias_are_the_urdfs(model, urdf):
    for name in robot.LINKS["link"]:
        body = model.body(f"{name}_link")
        link = urdf.find(f"link[@name='{name}_link']/inertial")
        assert_allclose(body.mass, numbers(link, "mass", "value"), rtol=1e-5)
        assert_allclose(body.ipos, numbers(link, "origin", "xyz"), atol=1e-6)
        axes = Rotation.from_quat(body.iquat, scalar_first=True).as_matrix()
        inertia = numbers(
            link, "inertia", "ixx", "ixy", "ixz", "ixy", "iyy", "iyz", "ixz", "iyz", "izz"
        )
        assert_allclose(axes * body.inertia @ axes.T, inertia.reshape(3, 3), atol=1e-6)


def test_the_links_left_out_weigh_next_to_nothing(model, urdf):
    """They mark frames for the cameras, hands and soles."""
    total = sum(float(mass.get("value")) for mass in urdf.findall("link/inertial/mass"))
    assert model.body_mass.sum() == pytest.approx(total, abs=0.02)


def test_joints_and_limits_are_the_urdfs(model, urdf):
    hinges = {joint.get("name"): joint for joint in urdf.findall("joint[@type='revolute']")}
    assert hinges.keys() == {f"{name}_joint" for name in robot.JOINTS}
    for name, joint in hinges.items():
        assert_allclose(
            model.joint(name).range, numbers(joint, "limit", "lower", "upper"), atol=1e-5
        )


@pytest.mark.parametrize("seed", range(3))
def test_forward_kinematics_is_the_urdfs(model, urdf, seed):
    angles = dict(zip(robot.JOINTS, random_angles(seed)))
    joint_of = {joint.find("child").get("link"): joint for joint in urdf.findall("joint")}

    def frame(link):
        if link == "base_link":
            return np.zeros(3), Rotation.identity()
        joint = joint_of[link]
        position, rotation = frame(joint.find("parent").get("link"))
        axis = numbers(joint, "axis", "xyz")
        angle = angles[joint.get("name").removesuffix("_joint")]
        mounting = Rotation.from_euler("xyz", numbers(joint, "origin", "rpy"))
        turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * angle)
        return position + rotation.apply(
            numbers(joint, "origin", "xyz")
        ), rotation * mounting * turn

    data = pose(model, list(angles.values()))
    for name in robot.JOINTS:
        position, rotation = frame(f"{name}_link")
        assert_allclose(data.body(f"{name}_link").xpos, position, atol=1e-5)
        assert_allclose(data.body(f"{name}_link").xmat, rotation.as_matrix().ravel(), atol=1e-5)


def test_motors_and_default_pose_are_the_walking_controllers(model, reference_data):
    """Its two head joints are in the other order, but have equal figures."""
    text = (reference_data / "limx/walk_controller/walk_param.yaml").read_text()
    control = yaml.safe_load(text)["HumanoidRobotCfg"]["control"]
    assert_allclose(model.actuator_gainprm[:, 0], control["kp"])
    assert_allclose(-model.actuator_biasprm[:, 2], control["kd"])
    assert_allclose(model.actuator_forcerange, np.outer(control["user_torque_limit"], [-1, 1]))
    assert_allclose(robot.ACTION_SCALE, control["action_scale"])
    assert_allclose(robot.HOME, control["default_angle"])


def test_the_model_has_the_joints_in_the_tables_order(model):
    assert [model.joint(f"{name}_joint").qposadr[0] for name in robot.JOINTS] == list(range(7, 38))
    assert [model.joint(i).name for i in model.actuator_trnid[:, 0]] == [
        f"{name}_joint" for name in robot.JOINTS
    ]


def mirror(angles):
    return robot.MIRROR_SIGN * angles[..., robot.MIRROR_JOINT]


@pytest.mark.parametrize("seed", range(3))
def test_mirrored_angles_give_the_mirrored_pose(model, seed):
    angles = random_angles(seed)
    flip = np.diag([1, -1, 1])
    links = slice(2, None)  # after the world and the base
    assert_allclose(mirror(mirror(angles)), angles)
    original = pose(model, angles)
    image = pose(model, mirror(angles))
    # 3 mm: the elbows put both forearms 1 mm to the left.
    assert_allclose(image.xpos[links][robot.MIRROR_JOINT], original.xpos[links] @ flip, atol=3e-3)
    rotations = image.xmat[links][robot.MIRROR_JOINT].reshape(-1, 3, 3)
    assert_allclose(rotations, flip @ original.xmat[links].reshape(-1, 3, 3) @ flip, atol=1e-6)


def test_the_mirror_keeps_limits_motors_and_default_pose():
    limits = np.stack([robot.LOWER, robot.UPPER])
    assert_allclose(np.sort(mirror(limits), axis=0), limits)
    assert_allclose(mirror(robot.HOME), robot.HOME)
    motors = robot.per_joint(robot.MOTORS)
    assert_allclose(motors[robot.MIRROR_JOINT], motors)
    assert_allclose(
        robot.MASS[1:][robot.MIRROR_JOINT], robot.MASS[1:], rtol=0.025
    )  # LimX's shins differ by 2 %
