"""States feature sets' rates of extraction on the CPU, beside that of `resnet50`.

python -m tools.bench_rates VIDEO [--features SET]...
"""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from pipeline.storage.workspace import Workspace
from tools.generated import write_h264
from tools.timed_command import Cost, measure
from tools.timing import row, table

_YARDSTICK = "resnet50"


def extract(video: Path, features: str) -> tuple[Cost, float]:
    """Extract a video in a new workspace, and return what that took and the video's seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "videos.txt").write_text(str(video.absolute()))
        options = ["--videos", "videos.txt", "--features", features, "--device", "cpu"]
        cost = measure(["extract", *options], folder)
        workspace = Workspace(folder / "workspace")
        return cost, float(workspace.features(*workspace.videos()).times[-1, 1])


def main(
    video: Path,
    features: Annotated[list[str] | None, typer.Option(help="Default: xclip and siglip.")] = None,
) -> None:
    """Time a whole `pipeline extract` of a video with each set, start-up included.

    Each set first extracts a moment of video, which downloads its weights and compiles its kernels.
    """
    table("Features", "Seconds", "Core-seconds", "GB", "Times real time", "Relative rate")
    seconds_by_set: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        first_use = Path(folder, "first-use.mp4")
        write_h264([first_use], seconds=1, height=144)
        for name in (_YARDSTICK, *(features or ["xclip", "siglip"])):
            extract(first_use, name)
            cost, video_seconds = extract(video, name)
            seconds_by_set[name] = cost.seconds
            row(
                f"`{name}`",
                f"{cost.seconds:.1f}",
                f"{cost.cpu_seconds:.1f}",
                f"{cost.peak_gb:.1f}",
                f"{video_seconds / cost.seconds:.2f}",
                f"{seconds_by_set[_YARDSTICK] / cost.seconds:.2f}",
            )


if __name__ == "__main__":
    typer.run(main)
