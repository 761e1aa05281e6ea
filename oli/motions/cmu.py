"""Fetch twenty recordings of the CMU motion-capture database from GitHub, pinned by checksum."""

import csv
import hashlib
import sys
from pathlib import Path

from tqdm import tqdm

from oli import InputError

SERVER = "https://raw.githubusercontent.com"
# Each file's checksum, and its repository, commit and path.
TABLE = Path(__file__).with_name("cmu.csv")
CREDIT = (
    "The data used in this project was obtained from mocap.cs.cmu.edu. The database was "
    "created with funding from "
    "NSF EIA-0196217. The BVH conversion is Bruce Hahne's."
)


def fetch(folder: Path) -> list[Path]:
    """The recordings in `folder`. Those that are missing or damaged are downloaded."""
    print(CREDIT, file=sys.stderr)
    files = {
        folder / Path(row["path"]).name: row
        for row in csv.DictReader(TABLE.read_text().splitlines())
    }
    for file, row in tqdm(
        files.items(), desc="Fetching clips", unit="clip", delay=0.5, leave=False, disable=None
    ):
        if not file.exists() or hashlib.sha256(file.read_bytes()).hexdigest() != row["sha256"]:
            download(f"{SERVER}/{row['path']}", row["sha256"], file)
    return list(files)


def download(url: str, sha256: str, file: Path) -> None:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, sha256, file.name, file.parent)
    except (OSError, ValueError) as error:  # pooch's ValueError is a wrong checksum
        cause = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
        raise InputError(
            f"{url}: cannot fetch it ({cause}); check the network, or save it as {file}"
        ) from error
