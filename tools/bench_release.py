"""Times whole extractions beside those of an earlier release, start-up included.

python -m tools.bench_release OTHER_ENVIRONMENT/bin/pipeline VIDEO...
"""

import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import torch
import typer
from torch import Tensor

from extractors.backbones.streams import streams_of
from pipeline.storage.workspace import Workspace
from tools.generated import write_h264
from tools.seeded import save_seeded_weights
from tools.timing import busy_core, row, table

_OURS = [sys.executable, "-m", "pipeline"]


@dataclass(frozen=True)
class Measured:
    """This is what an extraction took and gave."""

    seconds: float
    rows: Tensor


def extract(program: list[str], video: Path, options: list[str]) -> Measured:
    """Run a program's `extract` on one video, in a workspace of its own."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "clips").mkdir()
        shutil.copyfile(video, Path(folder, "clips", video.name))
        started = time.perf_counter()
        command = [*program, "extract", "--videos", "clips", "--device", "cpu", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        seconds = time.perf_counter() - started
        values = Workspace(Path(folder, "workspace")).features(video.name).values
    return Measured(seconds, torch.from_numpy(values).double())


def main(
    release: Annotated[Path, typer.Argument(help="The earlier release's `pipeline` command.")],
    videos: list[Path],
    features: Annotated[list[str] | None, typer.Option(help="Default: resnet50 and i3d.")] = None,
    centre: Annotated[bool, typer.Option(help="Also time and compare --crop centre.")] = False,
    busy: Annotated[bool, typer.Option(help="Also time ours beside a busy process.")] = False,
) -> None:
    """Print a line for each video and feature set. Each program has its own defaults."""
    theirs = [str(release.absolute())]
    headings = ["Video", "Features", "The release, s", "Ours, s", "Ratio"]
    headings += ["Ratio with `centre`", "Least cosine"] if centre else []
    table(*headings, *(["Slowed by a busy core"] if busy else []))
    with tempfile.TemporaryDirectory() as folder:
        weights = save_seeded_weights(Path(folder))
        first_use = Path(folder, "first-use.mp4")
        write_h264([first_use], seconds=1)
        for program in (theirs, _OURS):  # which compiles their kernels
            extract(program, first_use, [])
        for name in features or ["resnet50", "i3d"]:
            options = ["--features", name]
            if not name.startswith("resnet50"):
                options += [f"--weights={stream}={weights[stream]}" for stream in streams_of(name)]
            for video in videos:
                old, new = (extract(program, video, options) for program in (theirs, _OURS))
                cells = [f"{old.seconds:.1f}", f"{new.seconds:.1f}"]
                cells.append(f"{old.seconds / new.seconds:.2f}")
                if centre:
                    cropped = extract(_OURS, video, [*options, "--crop", "centre"])
                    cosine = torch.cosine_similarity(cropped.rows, old.rows).min()
                    cells += [f"{old.seconds / cropped.seconds:.2f}", f"{cosine:.5f}"]
                if busy:
                    with busy_core():
                        cells.append(f"{extract(_OURS, video, options).seconds / new.seconds:.2f}")
                row(video.name, f"`{name}`", *cells)


if __name__ == "__main__":
    typer.run(main)
