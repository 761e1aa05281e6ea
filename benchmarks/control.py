"""The control for PvP, which regresses the root's velocity: ppo.py with the blocks of docs/add-a-method.md."""

import re
from pathlib import Path

from ppo import write_atomically

ROOT = Path(__file__).parents[1]


def write_control(folder: Path) -> None:
    """Writes ppo_regress.py. Each block of the page is a line of ppo.py, and the lines to add under it."""
    source = (ROOT / "ppo.py").read_text("utf-8")
    for block in re.findall(r"```diff\n(.*?)```", (ROOT / "docs/add-a-method.md").read_text("utf-8"), re.S):
        anchor, *lines = (line[1:] for line in block.splitlines(keepends=True))
        assert source.count(anchor) == 1, f"docs/add-a-method.md names a line that ppo.py has not just once: {anchor}"
        source = source.replace(anchor, anchor + "".join(lines))
    write_atomically(folder / "ppo_regress.py", source.encode())
