"""Carries an edit of ppo.py to the other scripts:  python dev/sync_scripts.py

A variant is ppo.py with a docstring of its own and some added blocks. This finds the blocks,
against the ppo.py of the last sync or of a recent commit, and sets them into today's ppo.py.
"""

import ast
import subprocess
import sys
from difflib import SequenceMatcher
from pathlib import Path


def split(source: str) -> tuple[list[str], list[str]]:
    """A script's lines: those of its docstring, and the rest."""
    lines = source.splitlines(keepends=True)
    end = ast.parse(source).body[0].end_lineno
    return lines[:end], lines[end:]


def blocks(base: list[str], variant: list[str]) -> dict[int, list[str]] | None:
    """What the variant adds before each line of the base.

    None if it changes a line, or adds a block that does not start with a comment.
    """
    added = {}
    matcher = SequenceMatcher(None, base, variant, autojunk=False)
    for kind, i, _, start, end in matcher.get_opcodes():
        if kind == "insert" and "".join(variant[start:end]).lstrip().startswith("# "):
            added[i] = variant[start:end]
        elif kind != "equal":
            return None
    return added


def carry(old: list[str], new: list[str], added: dict[int, list[str]]) -> list[str]:
    """Each block follows the line that it followed, or whatever has taken that line's place."""
    position = {0: 0}
    for kind, i1, i2, j1, j2 in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        is_line_for_line = kind == "equal" or i2 - i1 == j2 - j1
        position |= {i + 1: j1 + i - i1 + 1 if is_line_for_line else j2 for i in range(i1, i2)}
    lines = list(new)
    for i in sorted(added, reverse=True):
        lines[position[i] : position[i]] = added[i]
    return lines


def main(root: Path) -> None:
    def git(*args: str) -> str:
        return subprocess.check_output(["git", *args], cwd=root, encoding="utf-8")

    source = (root / "ppo.py").read_text("utf-8")
    last_sync = root / ".ppo.synced"
    _, new = split(source)
    commits = git("log", "--format=%H", "-20", "--", "ppo.py").split()
    versions = [split(git("show", f"{commit}:ppo.py"))[1] for commit in commits]
    if last_sync.exists():
        versions.insert(1, split(last_sync.read_text("utf-8"))[1])
    for path in [*sorted(root.glob("ppo_*.py")), *sorted(root.glob("examples/ppo_*.py"))]:
        docstring, body = split(path.read_text("utf-8"))
        for old in (*versions[:2], new, *versions[2:]):
            if (added := blocks(old, body)) is not None:
                path.write_text("".join(docstring + carry(old, new, added)), "utf-8")
                break
        else:
            problem = f"{path.name} is no ppo.py with added blocks"
            sys.exit(f"error: {problem}; undo its edits of shared lines")
    last_sync.write_text(source, "utf-8")


if __name__ == "__main__":
    main(Path(__file__).parents[1])
