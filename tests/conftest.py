import os
from pathlib import Path

import pytest

from oli.sim import is_installed


@pytest.fixture(scope="session")
def reference_data():
    """The folder of third-party files that some tests compare with (see docs/contributing.md)."""
    if "OLI_REFERENCE_DATA" not in os.environ:
        pytest.skip("OLI_REFERENCE_DATA does not name a folder of LimX's files and sample recordings")
    return Path(os.environ["OLI_REFERENCE_DATA"])


@pytest.fixture(scope="session")
def sim_name():
    """The simulator of this virtual environment."""
    return "isaac" if is_installed("isaac") else "mujoco"
