"""The code that made a run. An edit that no flag records still makes another experiment."""

import hashlib
import inspect
import io
import tokenize
import zipfile
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parent


def without_comments(source: str) -> str:
    """The same in every version of Python, which `ast.unparse` is not."""
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column].rstrip()
    return "\n".join(filter(None, lines))


def snapshot(script: Path, env: Any) -> tuple[dict[str, str], bytes]:
    """A digest of the script and one of the task, which ignore comments, and a zip of the files."""
    own = sorted([*PACKAGE.rglob("*.py"), *PACKAGE.glob("*.csv")])
    task = {file.relative_to(PACKAGE.parent).as_posix(): file for file in own}
    for file in (PACKAGE.parent / "oli_envs.py", Path(inspect.getfile(type(env)))):
        task[file.name] = file
    digests = {}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for part, files in {"script": {script.name: script}, "task": task}.items():
            digest = hashlib.sha256()
            for name, file in files.items():
                archive.write(file, name)
                text = file.read_text("utf-8")
                text = without_comments(text) if file.suffix == ".py" else text
                digest.update(text.encode())
            digests[part] = digest.hexdigest()[:6]
    return digests, buffer.getvalue()
