"""What each preset changes in the paper's tables, which oli_envs.py holds. Each is a flag."""

from typing import Any

from oli.settings import Settings

UPPER_BODY = ("waist", "head", "shoulder", "elbow", "wrist")

# What is added to the paper's tables, with which alone the robot learns to go nowhere
PAPER: dict[str, dict[str, Any]] = {
    "velocity": {
        "rewards": {
            "alive": 1.0,  # LimX's
            "tilt": -5.0,  # LimX's, at half its weight and of the base alone
            "stepping": 3.0,  # ours, as are all below
            "mean_velocity": 2.0,
            "mean_yaw_rate": 1.0,
        },
        "critic": ("joint_acceleration", "torque", "swing"),  # on which `stepping` depends
    },
    "mimic": {  # all ours
        "rewards": {"mean_velocity": 2.0, "mean_yaw_rate": 0.7, "footfall": 2.0, "tilt": 1.0},
        "residual": True,  # the default pose is so far from a clip that `joint_position` is flat
    },
}

# To learn in minutes
QUICK: dict[str, dict[str, Any]] = {
    "velocity": {
        "control_rate": 50,
        "physics_dt": 0.01,
        "command_seconds": 5.0,
        "standing_share": 0.15,
        "zero_share": 0.25,
        "min_height": 0.65,
        "max_tilt": 0.7,
        "noise": 0.25,
        "push": 0.5,
        "delay": (0.0, 0.015),
        "rewards": {
            "planar_velocity": 0.0,  # mean_velocity and mean_yaw_rate take these two's place
            "yaw_rate": 0.0,
            "base_height": 0.5,
            "vertical_velocity": -3e-3,
            "roll_pitch_rate": -0.2,
            "action_smoothness": -0.28,
            "joint_velocity": -1.5e-3,
            "joint_acceleration": -7e-7,
            "default_pose": -0.15,
            "power": -4e-7,
            "torque": -6e-7,
            "position_limits": -0.3,
            "velocity_limits": -0.04,
            # Reward shaping
            "mean_velocity": 4.5,
            "mean_yaw_rate": 2.5,
            "drift": -6.0,
            "alive": 3.0,
            "stepping": 6.0,
            "high_feet": -30.0,
            "pose": -2.0,
            "standing": 10.0,
            "standing_velocity": -0.2,
            "standing_pose": -1.0,
            "foot_slide": -0.3,
            "narrow_stance": -30.0,
            "tilt": -15.0,
            "trunk_tilt": -25.0,
        },
        "curriculum": {
            "mean_yaw_rate": 15.0,
            "mean_velocity": 20.0,
            "drift": 80.0,
            "standing": 100.0,
            "standing_velocity": 140.0,
            "standing_pose": 140.0,
            "action_smoothness": 200.0,
        },
        "fall_cost": 2.0,
        "critic": ("height", "mean_error", "drift", "feet", "clearance", "swing", "earlier_action"),
        "privileged": ("velocity",),
        "action_gain": {
            "hip": 2.0,
            "knee": 2.5,
            "ankle": 3.0,
            "waist": 0.3,
            "head": 0.1,
            "shoulder": 0.5,
            "elbow": 0.2,
            "wrist": 0.1,
        },
    },
    "mimic": {
        "control_rate": 50,
        "physics_dt": 0.01,
        "noise": 0.2,
        "push": 0.2,
        "delay": (0.0, 0.008),
        "rewards": {
            "joint_position": 3.5,
            "feet_distance": 0.2,
            "waist_pitch": 0.5,
            "action_rate": -3e-3,
            "joint_velocity": 0.0,
            "joint_acceleration": -1e-7,
            "torque": -2e-6,
            "position_limits": -1.0,
            "torque_limits": -0.002,
            "velocity_limits": -0.2,
            # Reward shaping
            "feet_position": 1.0,
            "feet_clearance": 1.0,
            "footfall": 2.0,
            "tilt": 1.0,
            "base_height": 0.5,
            "mean_velocity": 2.0,
            "mean_yaw_rate": 0.7,
            "foot_slide": -0.2,
            "feet_too_close": -40.0,
            "arms_too_close": -4.0,
            "alive": 1.0,
        },
        "curriculum": {"action_rate": 300.0},
        "fall_cost": 2.0,
        "adaptive_sampling": True,
        "from_rest": True,
        "actor": (
            "gyro",
            "gravity",
            "joint_error",
            "joint_velocity_error",
            "last_correction",
            "reference_position",
            "reference_velocity",
            "reference_base",
            "reference_feet",
            "feet_error",
            "reference_clearance",
            "odometry",
        ),
        "critic": (
            "height",
            "mean_error",
            "joint_error",
            "feet",
            "feet_error",
            "clearance",
            "clearance_error",
        ),
        "privileged": ("velocity", "orientation"),
        "action_gain": {
            "hip": 2.5,
            "knee": 2.5,
            "ankle": 3.0,
            "waist": 2.0,
            "head": 0.0,
            "shoulder": 1.0,
            "elbow": 1.0,
            "wrist": 0.0,
        },
        "residual": True,
    },
}
# On rough ground a robot would rather lag than stumble, and needs higher and quicker steps.
# `alive` keeps the sum above 0
ROUGH_REWARDS = {"drift": -20.0, "alive": 5.5, "high_feet": -5.0, "action_smoothness": -0.2}


def changes(given: Settings, paper: Settings) -> dict[str, Any]:
    """The defaults that differ from the paper's, for the flags that were given."""
    settings = dict((QUICK if given.preset == "quick" else PAPER)[given.task])
    settings["rewards"] = paper.rewards | settings["rewards"]
    if given.legs_only:
        gain = settings.get("action_gain", paper.action_gain)
        settings["action_gain"] = gain | dict.fromkeys(UPPER_BODY, 0.0)
    if given.clock and given.task == "velocity":  # it sets the beat, in place of the feet
        settings["rewards"] |= {"beat": settings["rewards"]["stepping"], "stepping": 0.0}
        settings["critic"] = (*settings["critic"], "clock")
    if given.terrain == "rough" and given.task == "velocity":
        settings["critic"] = (*settings["critic"], "ground")
        settings["rewards"] |= ROUGH_REWARDS if given.preset == "quick" else {}
    delay = settings.get("delay", paper.delay)
    settings["delay"] = delay[0], min(delay[1], 1 / given.control_rate)
    return settings
