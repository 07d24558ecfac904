"""Our TV-L1 against OpenCV's, in one run: speed on one thread, distance, and true error.

python -m tools.bench_flow VIDEO... [--middlebury DIR]
"""

import itertools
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
from tools.timing import best_seconds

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
    print("| Footage | OpenCV, ms | Ours, ms | Ratio | Scaling | Distance, px | Noise, px |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for path in videos:
        frames = grey_frames(path, pairs)
        reference, field = opencv_flow(frames), tvl1(frames)
        works = [
            partial(opencv_flow, frames),
            *(partial(tvl1, frames, threads=n) for n in (1, None)),
        ]
        theirs, ours, threaded = (s / pairs for s in best_seconds(*works, rounds=rounds))
        print(
            f"| {path.name} | {1000 * theirs:.0f} | {1000 * ours:.1f} | {theirs / ours:.1f} "
            f"| {ours / threaded:.2f} | {endpoint_error_px(field, reference):.4f} "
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
