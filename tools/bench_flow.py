"""Our TV-L1 against OpenCV's, in one run: speed on one thread, distance, and true error.

python -m tools.bench_flow VIDEO... [--middlebury DIR]
"""

import itertools
import time
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
from joblib import cpu_count

from extractors.flow.cpu.simd import Floats
from extractors.flow.cpu.solver import Grey
from extractors.flow.settings import TVL1Settings
from extractors.flow.tvl1 import tvl1
from extractors.video.decoder import Video
from extractors.video.pixels import to_grey
from tools.reference import opencv_flow

_SIZE_PX = (340, 256)
# How far this moves OpenCV's own field is the noise that any reordering of its sums brings.
_NUDGED = TVL1Settings(lambda_=TVL1Settings().lambda_ * (1 + 1e-6))


def grey_frames(path: Path, pairs: int) -> Grey:
    """The first frames at 25 a second, stretched to the community's 340 x 256."""
    with Video(path) as video:
        pictures = itertools.islice(video.pictures(Fraction(25), _SIZE_PX[1]), pairs + 1)
        return np.stack([cv2.resize(to_grey(picture.rgb), _SIZE_PX) for picture in pictures])


def endpoint_error_px(flow: Floats, truth: Floats) -> float:
    """The mean distance, over the pixels where the truth is known."""
    return float(np.nanmean(np.linalg.norm(flow - truth.astype(np.float32), axis=-1)))


def _race(frames: Grey, rounds: int) -> tuple[list[float], list[Floats]]:
    """The best seconds a pair, and the fields: of OpenCV, ours, and ours on all cores."""
    solvers: list[Callable[[Grey], Floats]] = [opencv_flow, partial(tvl1, threads=1), tvl1]
    seconds = np.empty((rounds, len(solvers)))
    for turn in range(rounds):  # in turns, so that a busy spell slows all alike
        fields = []
        for index, solve in enumerate(solvers):
            started = time.perf_counter()
            fields.append(solve(frames))
            seconds[turn, index] = (time.perf_counter() - started) / (len(frames) - 1)
    return seconds.min(axis=0).tolist(), fields


def main(
    videos: list[Path],
    middlebury: Annotated[
        Path | None, typer.Option(help="A folder of .npz files with `frames` and true `flow`.")
    ] = None,
    pairs: int = 24,
    rounds: int = 3,
) -> None:
    cv2.setNumThreads(1)
    tvl1(np.zeros((2, 32, 32), np.uint8))  # compile, or load the compiled kernel
    print(f"OpenCV {cv2.__version__}, {cpu_count()} cores, {pairs} pairs, best of {rounds}\n")
    print("| Footage | OpenCV, ms | Ours, ms | Ratio | All cores, ms | Distance, px | Noise, px |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for path in videos:
        frames = grey_frames(path, pairs)
        (theirs, ours, threaded), (reference, field, _) = _race(frames, rounds)
        print(
            f"| {path.name} | {1000 * theirs:.0f} | {1000 * ours:.1f} | {theirs / ours:.1f} "
            f"| {1000 * threaded:.1f} | {endpoint_error_px(field, reference):.4f} "
            f"| {endpoint_error_px(opencv_flow(frames, _NUDGED), reference):.4f} |",
            flush=True,
        )
    if middlebury is None:
        return
    print("\n| Pair | OpenCV's error, px | Ours, px | Difference |\n|---|--:|--:|--:|")
    for path in sorted(middlebury.glob("*.npz")):
        pair = np.load(path)
        theirs, ours = (
            endpoint_error_px(f(pair["frames"])[0], pair["flow"]) for f in (opencv_flow, tvl1)
        )
        print(f"| {path.stem} | {theirs:.4f} | {ours:.4f} | {ours / theirs - 1:+.2%} |")


if __name__ == "__main__":
    typer.run(main)
