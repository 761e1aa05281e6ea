"""What the tasks stand on: the robot, the simulators and the motion clips."""


class InputError(ValueError):
    """A flag or a file that the user can put right. Programs print it in one line."""
