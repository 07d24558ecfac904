"""Measures this CPU's costs, for the table in `pipeline/extraction/costs.py`.

    python -m tools.bench_estimate VIDEO...

Give it a minute or more of typical footage at two sizes, such as 1080p and 456x256. It uses
seeded weights, but downloads SigLIP's, and reads the processor times that the workers report
with each chunk.
"""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from unittest import mock

import typer
from joblib import cpu_count

import pipeline
from extractors.backbones.vision_language.description import BASE_MODELS
from pipeline.extraction.costs import COSTS
from pipeline.extraction.job_progress import JobProgress
from pipeline.extraction.scheduling.protocol import Advanced
from tools.seeded import save_seeded_weights
from tools.timing import row, table

_ROWS_PER_SECOND = 25 / 16
_FLOW_PX_PER_ROW = 5 * 224**2  # of resnet50-flow


@dataclass(frozen=True)
class Measurement:
    """A measurement is what one extraction of one video took."""

    seconds_per_row: float  # of the worker's processor time
    decoding_over_guess: float
    busy_cores: float


def measure(video: Path, features: str, weights: dict[str, Path]) -> Measurement:
    """Extract a video into a new workspace, and leave its first chunk out of the computing."""
    chunks, add = [], JobProgress.add

    def note(progress: JobProgress, event: Advanced) -> None:
        if event.spent:
            chunks.append((time.monotonic(), event.computed_seconds, event.spent))
        add(progress, event)

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(JobProgress, "add", note):
        videos = Path(folder, "videos.txt")
        videos.write_text(str(video.absolute()))
        given = {stream: path for stream, path in weights.items() if stream.startswith(features)}
        estimate = pipeline.extract(
            videos,
            features=features,
            weights=given,
            device="cpu",
            workers=1,
            workspace=Path(folder, "workspace"),
        ).estimate
    times, video_seconds, spent = zip(*chunks, strict=True)
    computing_seconds = sum(each.computing_seconds for each in spent[1:])
    decoding_seconds = [each.decoding_seconds for each in spent]
    return Measurement(
        seconds_per_row=computing_seconds / (sum(video_seconds[1:]) * _ROWS_PER_SECOND),
        decoding_over_guess=sum(decoding_seconds) / estimate.work.decoding_seconds,
        busy_cores=(computing_seconds + sum(decoding_seconds[1:])) / (times[-1] - times[0]),
    )


def main(videos: list[Path]) -> None:
    """Print each cost as it is in the table, and as it is measured here."""
    smallest = min(videos, key=lambda video: video.stat().st_size)
    with tempfile.TemporaryDirectory() as folder:
        weights = save_seeded_weights(Path(folder))
        # These two come first, and so take the decoding processes' start-up.
        clip_row = measure(smallest, "i3d-rgb", weights).seconds_per_row
        image_row = measure(smallest, "resnet50-rgb", weights).seconds_per_row
        siglip_row = measure(smallest, "siglip", weights).seconds_per_row
        defaults = [measure(video, "resnet50", weights) for video in videos]
    table("Video", "Decoding, over the table's", "Cores busy")
    for video, each in zip(videos, defaults, strict=True):
        row(video, f"{each.decoding_over_guess:.2f}", f"{each.busy_cores:.2f}")

    decoding_factor = mean(each.decoding_over_guess for each in defaults)
    flow_seconds_per_row = mean(each.seconds_per_row for each in defaults) - 2 * image_row
    measured = {
        "busy_share_of_cores": mean(each.busy_cores for each in defaults) / cpu_count(),
        "decoded_px": COSTS.decoded_px * decoding_factor,
        "decoded_byte": COSTS.decoded_byte * decoding_factor,
        "flow_px": flow_seconds_per_row / _FLOW_PX_PER_ROW,
        "image_row": image_row,
        "clip_row": clip_row,
        "transformer_operation": siglip_row / BASE_MODELS["siglip"].operations_per_row,
    }
    table("Cost", "In the table", "Measured")
    for name, value in measured.items():
        row(name, f"{getattr(COSTS, name):.2g}", f"{value:.2g}")


if __name__ == "__main__":
    typer.run(main)
