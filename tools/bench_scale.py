"""Measures whether extraction's memory grows with a video's length, and times the decoders.

python -m tools.bench_scale [memory] [decoders]
"""

import tempfile
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Annotated

import torch
import typer

from extractors.video.decoder import Video
from extractors.video.decord_video import DecordVideo
from tools.generated import write_h264
from tools.seeded import bare_network, seeded_tensors
from tools.timed_command import measure
from tools.timing import best_seconds, row, table


def memory(folder: Path) -> None:
    """Print the time and the peak memory of extracting a short video and a long one."""
    torch.save(seeded_tensors(bare_network("resnet50-rgb")), folder / "w.pt")
    table("1080p H.264, minutes", "Seconds", "Peak memory, GB")
    for minutes in (6, 60):
        (folder / str(minutes)).mkdir()
        write_h264([folder / f"{minutes}/a.mp4"], 60 * minutes, bit_rate=10**6)
        line = f"extract --videos {minutes} --workspace w{minutes} --stride 256"
        cost = measure(f"{line} --features resnet50 --weights resnet50=w.pt".split(), folder)
        row(minutes, f"{cost.seconds:.0f}", f"{cost.peak_gb:.2f}")


def decoders(folder: Path) -> None:
    """Print the speed of each decoding library."""
    path = folder / "a.mp4"
    write_h264([path], 8)

    def play(kind: type[Video]) -> None:
        with kind(path) as video:
            for picture in video.frames(Fraction(25), 256):
                picture.rgb  # noqa: B018

    table("1080p H.264 to short side 256", "Times real time")
    took = best_seconds(partial(play, Video), partial(play, DecordVideo))
    for name, seconds in zip(("PyAV", "decord"), took, strict=True):
        row(name, f"{8 / seconds:.1f}")


def main(parts: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Run the parts that are named, or else all of them."""
    for part in (memory, decoders):
        if not parts or part.__name__ in parts:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))


if __name__ == "__main__":
    typer.run(main)
