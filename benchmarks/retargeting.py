"""Time the retargeting of BVH files, and of the longest at ten times its length, without the cache.

OMP_NUM_THREADS=1 python benchmarks/retargeting.py cmu
"""

import time
import tracemalloc

import tyro

from oli.motions import bvh, load
from oli.motions.signals import RATE
from oli.motions.text import read_text


def lengthen(text: str, times: int) -> str:
    """The recording played forwards and backwards in turn, less its first frame (a T-pose)."""
    header = bvh.HEADER.search(text)
    assert header
    frames = text[header.end() :].strip().splitlines()[1:]
    frames = [frame for turn in range(times) for frame in frames[:: (-1) ** turn]]
    return "\n".join(
        [
            text[: header.start()],
            "MOTION",
            f"Frames: {len(frames)}",
            f"Frame Time: {header[2]}",
            *frames,
        ]
    )


def speed(texts: list[str]) -> str:
    start = time.process_time()
    seconds = sum(len(load.convert(text, {}, None)["qpos"]) - 1 for text in texts) / RATE
    spent = time.process_time() - start
    pace = seconds / spent
    return f"{seconds:.0f} s of motion in {spent:.1f} s of CPU time, {pace:.0f} times real time"


def peak_megabytes(text: str) -> float:
    """Measured in a run of its own, since tracing slows it."""
    tracemalloc.start()
    load.convert(text, {}, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main(motions: str, /) -> None:
    """Print the speed and the memory of retargeting.

    Args:
        motions: A BVH file, a folder of them, or cmu.
    """
    texts = [read_text(file) for file in load.find_files(motions) if file.suffix.lower() == ".bvh"]
    load.convert(min(texts, key=len), {}, None)  # the imports are not timed
    print(f"{len(texts)} files: {speed(texts)}")
    for times in 1, 10:
        text = lengthen(max(texts, key=len), times)
        print(f"The longest, x{times}: {speed([text])}, {peak_megabytes(text):.0f} MB at the peak")


if __name__ == "__main__":
    tyro.cli(main)
