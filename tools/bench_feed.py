"""Times how fast the host can feed a device, beside bare decoding of the same frames.

python -m tools.bench_feed [VIDEO] [--height 1080|256]

The real engine decodes, cuts chunks and stores features, but its networks and its flow solver do
nothing, and no flow is cached. The footage is the video's first frames, or else a generated scene,
encoded as H.264 at 25 frames a second. The decoding processes are started before the clock is.
"""

import itertools
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, cast

import av
import numpy as np
import psutil
import torch
import typer
from av.video.reformatter import VideoReformatter
from joblib import cpu_count
from torch import Tensor

from extractors.backbones.network import Network
from extractors.backbones.streams import FEATURE_SETS, find_stream
from extractors.scene import moving_scene
from extractors.video.pixels import Pixels
from pipeline.extraction.engine import Engine, concurrent_videos
from pipeline.extraction.sampling import WHOLE
from pipeline.storage.flow import FlowBudget
from pipeline.storage.workspace import Workspace
from pipeline.videos.reader import Decoders
from tools.extracting import extract_copies
from tools.generated import FPS, read_frames, repeat, write_h264
from tools.timing import row, table

_LOOP_FRAMES = 128  # which are encoded once, and repeated
_SCALED_SIDE_PX = 224


@dataclass(frozen=True)
class Footage:
    """This describes the files of one table. The long one is as long as the many together."""

    height_px: int
    bit_rate: int
    files: int
    loops_a_file: int


FOOTAGE = (Footage(1080, 6_000_000, 4, 3), Footage(256, 500_000, 8, 8))


class _IdleSolver:
    """This `Solver` gives fields without values, so that nothing is computed from them either."""

    device = "meta"
    path = "nothing"

    def __call__(
        self, frames: Tensor, firsts: Sequence[int], bound_px: float | None = None
    ) -> Tensor:
        return torch.empty(len(firsts), 2, *frames.shape[1:], dtype=torch.uint8, device=self.device)


def _idle_network(stream: str) -> Network:
    width = find_stream(stream).width
    return cast("Network", lambda inputs, seen: torch.ones(len(seen), width))


@dataclass(frozen=True)
class Cost:
    """This is what some work took: in all processes, in this one alone, and on the clock."""

    cpu_seconds: float
    command_cpu_seconds: float
    wall_seconds: float


def _cost_of(work: Callable[[], object]) -> Cost:
    def now() -> tuple[float, float, float]:
        process = psutil.Process()
        ended = process.cpu_times()
        children_seconds = ended.children_user + ended.children_system
        for child in process.children():
            running = child.cpu_times()
            children_seconds += running.user + running.system
        return time.process_time() + children_seconds, time.process_time(), time.perf_counter()

    before = now()
    work()
    return Cost(*np.subtract(now(), before))


def _decode_bare(path: Path, scaled: bool) -> None:
    """Decode a file on one thread with PyAV alone, and perhaps scale it as any extractor must."""
    scaler = VideoReformatter()
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for frame in container.decode(video=0):
            if scaled:
                scaler.reformat(frame, _SCALED_SIDE_PX, _SCALED_SIDE_PX, "rgb24", threads=1)


def _feed(path: Path, features: str, copies: int, frames: int) -> None:
    """Extract copies of a file of so many frames into a new workspace, computing nothing."""
    networks = {stream: _idle_network(stream) for stream in FEATURE_SETS[features]}
    solver = _IdleSolver()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        workspace, no_flow = Workspace(folder), FlowBudget(0)
        engine = Engine(workspace, networks, solver.device, solver, no_flow, Decoders().open)
        extract_copies(engine, path, copies, concurrent_videos("cpu"), WHOLE, frames / FPS)


def time_footage(folder: Path, footage: Footage, loop: Pixels) -> None:
    """Print one table, for files that repeat the frames `loop`, uint8 (N, H, W, 3)."""
    once = folder / "once.mp4"
    write_h264([once], len(loop) / FPS, footage.height_px, footage.bit_rate, loop)
    short = repeat(once, footage.loops_a_file, folder / "short.mp4")
    long = repeat(short, footage.files, folder / "long.mp4")
    short_frames = footage.loops_a_file * len(loop)
    frames = footage.files * short_frames
    _feed(once, "i3d", concurrent_videos("cpu"), len(loop))  # which starts the processes

    works = {
        "PyAV, decoding alone": partial(_decode_bare, long, scaled=False),
        "PyAV, decoding and scaling": partial(_decode_bare, long, scaled=True),
        "`i3d`, one long file": partial(_feed, long, "i3d", 1, frames),
        f"`i3d`, {footage.files} files": partial(_feed, short, "i3d", footage.files, short_frames),
        "`resnet50`, one long file": partial(_feed, long, "resnet50", 1, frames),
        "`resnet50-rgb`, one long file": partial(_feed, long, "resnet50-rgb", 1, frames),
    }
    costs = {name: _cost_of(work) for name, work in works.items()}
    baselines = list(itertools.islice(costs.values(), 2))
    table(
        f"{footage.height_px}p at {footage.bit_rate / 1e6:g} Mbit/s, {frames} frames",
        "Frames a CPU second",
        "CPU against decoding",
        "Against decoding and scaling",
        "In the command, ms a frame",
        "Frames a wall second",
    )
    for name, cost in costs.items():
        row(
            name,
            round(frames / cost.cpu_seconds),
            *(f"{cost.cpu_seconds / baseline.cpu_seconds:.2f}" for baseline in baselines),
            f"{1000 * cost.command_cpu_seconds / frames:.2f}",
            round(frames / cost.wall_seconds),
        )


def main(
    video: Annotated[Path | None, typer.Argument(help="Real footage to take frames from.")] = None,
    height: Annotated[int | None, typer.Option(help="Time only 1080 or 256.")] = None,
) -> None:
    """Time the way from files to a device."""
    print(f"{cpu_count()} cores, {concurrent_videos('cpu')} decoders, PyAV {av.__version__}")
    loop = read_frames(video, _LOOP_FRAMES) if video else moving_scene(_LOOP_FRAMES, 256, 455)
    for footage in FOOTAGE:
        if height in (None, footage.height_px):
            with tempfile.TemporaryDirectory() as folder:
                time_footage(Path(folder), footage, loop)


if __name__ == "__main__":
    typer.run(main)
