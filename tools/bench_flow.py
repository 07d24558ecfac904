"""Compares our TV-L1 with OpenCV's in one run: their speed, their distance, and their true error.

python -m tools.bench_flow VIDEO... [--middlebury DIR]
"""

import itertools
import time
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
from joblib import cpu_count
from numpy.typing import NDArray

from extractors.flow.settings import TVL1Settings
from extractors.flow.tvl1 import tvl1
from extractors.simd import Floats
from extractors.video.decoder import Video
from extractors.video.pixels import to_grey
from tools.reference import opencv_flow
from tools.timing import best_seconds, row, table

_WIDTH_PX, _HEIGHT_PX = 340, 256
# How far this moves OpenCV's field is the noise that any reordering of its sums brings.
_NUDGED_SETTINGS = TVL1Settings(lambda_=TVL1Settings().lambda_ * (1 + 1e-6))


@dataclass
class _SecondsPerPair:
    opencv: float = 0.0  # on one thread
    ours: float = 0.0  # on one thread
    ours_on_all_cores: float = 0.0
    processor_on_all_cores: float = 0.0  # summed over the cores


def grey_frames(path: Path, pairs: int) -> NDArray[np.uint8]:
    """Return the first frames at 25 fps, stretched to the usual size: (pairs + 1, 256, 340)."""
    with Video(path) as video:
        frames = itertools.islice(video.frames(Fraction(25), _HEIGHT_PX), pairs + 1)
        greys = [cv2.resize(to_grey(frame.rgb), (_WIDTH_PX, _HEIGHT_PX)) for frame in frames]
    return np.stack(greys)


def endpoint_error_px(flow: Floats, truth: Floats) -> float:
    """Return the mean distance between fields (..., 2), over the pixels whose truth is not NaN."""
    return float(np.nanmean(np.linalg.norm(flow - truth.astype(np.float32), axis=-1)))


def _time_both(frames: NDArray[np.uint8]) -> tuple[Floats, _SecondsPerPair]:
    """Time both solvers on the frames, and return OpenCV's fields too.

    A shared machine changes speed from second to second. So in each round OpenCV solves two more
    pairs, and ours solves them all.
    """
    fields = []
    seconds = _SecondsPerPair()
    pair_count = len(frames) - 1
    round_starts = range(0, pair_count, 2)
    our_pair_count = pair_count * len(round_starts)

    def two_pairs_by_opencv(start: int) -> None:
        fields.append(opencv_flow(frames[start : start + 3]))

    for start in round_starts:
        opencv, ours = best_seconds(
            partial(two_pairs_by_opencv, start), partial(tvl1, frames, threads=1), rounds=1
        )
        processor_before = time.process_time()
        (on_all_cores,) = best_seconds(partial(tvl1, frames), rounds=1)
        seconds.processor_on_all_cores += (time.process_time() - processor_before) / our_pair_count
        seconds.ours_on_all_cores += on_all_cores / our_pair_count
        seconds.ours += ours / our_pair_count
        seconds.opencv += opencv / pair_count
    return np.concatenate(fields), seconds


def main(
    videos: list[Path],
    middlebury: Annotated[
        Path | None, typer.Option(help="A folder of .npz files with `frames` and true `flow`.")
    ] = None,
    pairs: int = 48,
) -> None:
    """Print a table of speed and agreement on the videos, and one of errors on Middlebury."""
    cv2.setNumThreads(1)
    tvl1(np.arange(2, dtype=np.uint8).reshape(2, 1, 1))  # compile, or load the compiled kernel
    print(f"OpenCV {cv2.__version__}, {cpu_count()} cores, {pairs} pairs")
    table(
        "Footage",
        "OpenCV, ms",
        "Ours, ms",
        "Ratio",
        "Scaling",
        "Cores busy",
        "Distance, px",
        "Noise, px",
    )
    for path in videos:
        frames = grey_frames(path, pairs)
        reference, seconds = _time_both(frames)
        row(
            path.name,
            f"{1000 * seconds.opencv:.1f}",
            f"{1000 * seconds.ours:.1f}",
            f"{seconds.opencv / seconds.ours:.1f}",
            f"{seconds.ours / seconds.ours_on_all_cores:.2f}",
            f"{seconds.processor_on_all_cores / seconds.ours_on_all_cores:.2f}",
            f"{endpoint_error_px(tvl1(frames), reference):.4f}",
            f"{endpoint_error_px(opencv_flow(frames, _NUDGED_SETTINGS), reference):.4f}",
        )
    if middlebury is None:
        return
    table("Pair", "OpenCV's error, px", "Ours, px", "Difference")
    for path in sorted(middlebury.glob("*.npz")):
        pair = np.load(path)
        theirs = endpoint_error_px(opencv_flow(pair["frames"])[0], pair["flow"])
        ours = endpoint_error_px(tvl1(pair["frames"])[0], pair["flow"])
        row(path.stem, f"{theirs:.4f}", f"{ours:.4f}", f"{ours / theirs - 1:+.2%}")


if __name__ == "__main__":
    typer.run(main)
