"""Compares our TV-L1 with OpenCV's in one run: their speed, their distance, and their true error.

python -m tools.bench_flow VIDEO... [--middlebury DIR]

On a processor with AVX-512, `NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma` gives the
figures for AVX2 alone.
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

from extractors.flow.cpu.solver import CpuSolver
from extractors.flow.settings import TVL1Settings
from extractors.flow.tvl1 import tvl1
from extractors.simd import INSTRUCTIONS, Floats
from extractors.video.decoder import Video
from extractors.video.pixels import to_grey
from tools.reference import opencv_flow, opencv_solver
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


def _time_both(frames: NDArray[np.uint8], firsts: range) -> tuple[Floats, Floats, _SecondsPerPair]:
    """Time both solvers on the pairs that start at `firsts`.

    A shared machine changes speed from second to second. So in each round OpenCV solves one more
    pair, and ours solves them all. Each solver has allocated its buffers before the clock starts.

    Returns:
        OpenCV's fields and ours, each (P, H, W, 2), and the times.
    """
    settings = TVL1Settings()
    theirs = np.zeros((len(firsts), _HEIGHT_PX, _WIDTH_PX, 2), np.float32)
    ours = np.zeros((len(firsts), 2, _HEIGHT_PX, _WIDTH_PX), np.float32)
    opencv = opencv_solver(settings)
    on_one_core = partial(CpuSolver(settings, threads=1).fill, ours, frames, firsts)
    on_all_cores = partial(CpuSolver(settings).fill, ours, frames, firsts)
    opencv.calc(frames[0], frames[0], None)
    on_one_core()
    on_all_cores()

    seconds = _SecondsPerPair()
    our_pair_count = len(firsts) ** 2
    for first, field in zip(firsts, theirs, strict=True):
        by_opencv = partial(opencv.calc, frames[first], frames[first + 1], field)
        opencv_seconds, our_seconds = best_seconds(by_opencv, on_one_core, rounds=1)
        processor_before = time.process_time()
        (all_cores_seconds,) = best_seconds(on_all_cores, rounds=1)
        seconds.processor_on_all_cores += (time.process_time() - processor_before) / our_pair_count
        seconds.ours_on_all_cores += all_cores_seconds / our_pair_count
        seconds.ours += our_seconds / our_pair_count
        seconds.opencv += opencv_seconds / len(firsts)
    return theirs, ours.transpose(0, 2, 3, 1), seconds


def main(
    videos: list[Path],
    middlebury: Annotated[
        Path | None, typer.Option(help="A folder of .npz files with `frames` and true `flow`.")
    ] = None,
    pairs: Annotated[int, typer.Option(help="How many pairs to read from each video.")] = 48,
    step: Annotated[int, typer.Option(help="Solve one pair in this many: OpenCV is slow.")] = 6,
) -> None:
    """Print a table of speed and agreement on the videos, and one of errors on Middlebury."""
    cv2.setNumThreads(1)
    print(f"OpenCV {cv2.__version__}; our kernel with {INSTRUCTIONS}; {cpu_count()} cores")
    print(f"One in {step} of the first {pairs} pairs")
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
        firsts = range(0, len(frames) - 1, step)
        theirs, ours, seconds = _time_both(frames, firsts)
        nudged = [opencv_flow(frames[first : first + 2], _NUDGED_SETTINGS)[0] for first in firsts]
        row(
            path.name,
            f"{1000 * seconds.opencv:.1f}",
            f"{1000 * seconds.ours:.1f}",
            f"{seconds.opencv / seconds.ours:.1f}",
            f"{seconds.ours / seconds.ours_on_all_cores:.2f}",
            f"{seconds.processor_on_all_cores / seconds.ours_on_all_cores:.2f}",
            f"{endpoint_error_px(ours, theirs):.4f}",
            f"{endpoint_error_px(np.stack(nudged), theirs):.4f}",
        )
    if middlebury is None:
        return
    table("Pair", "OpenCV's error, px", "Ours, px", "Difference")
    for path in sorted(middlebury.glob("*.npz")):
        pair = np.load(path)
        their_error = endpoint_error_px(opencv_flow(pair["frames"])[0], pair["flow"])
        our_error = endpoint_error_px(tvl1(pair["frames"])[0], pair["flow"])
        row(
            path.stem,
            f"{their_error:.4f}",
            f"{our_error:.4f}",
            f"{our_error / their_error - 1:+.2%}",
        )


if __name__ == "__main__":
    typer.run(main)
