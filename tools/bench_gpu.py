"""Checks and times the whole GPU path, with seeded weights.

python -m tools.bench_gpu [VIDEO...] [--tune]

Flow is timed on generated frames and on each video, since the iterations that it takes depend on
the content. Extraction is timed on the first video, or else on generated frames. The exit status
is 1 if a check fails.
"""

import itertools
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import torch
import typer
from joblib import cpu_count
from torch import Tensor

from extractors.backbones.network import Network
from extractors.backbones.streams import FEATURE_SETS, STREAMS
from extractors.flow import solvers
from extractors.flow.settings import TVL1Settings
from extractors.scene import moving_scene
from extractors.video.interface import VideoOpener
from extractors.video.pixels import Pixels, to_grey
from pipeline.extraction.engine import Engine, concurrent_videos, nvdec_sessions
from pipeline.extraction.sampling import WHOLE
from pipeline.extraction.scheduling.protocol import Advanced, Event, Send
from pipeline.storage.flow import FlowBudget
from pipeline.storage.recipes import CENTRE
from pipeline.storage.workspace import Workspace
from pipeline.videos.reader import Decoders
from tools.extracting import extract_copies
from tools.generated import LOOP_FRAMES, Looping, read_frames, write_h264
from tools.seeded import save_seeded_weights
from tools.timing import best_seconds, row, table

_LEAST_COSINE = 0.999
_I3D = FEATURE_SETS["i3d"]
_SHAPE_BY_CROP = {WHOLE: (224, 224), CENTRE: (256, 455)}  # of 16:9 frames, as flow is solved
_COMPARED_PAIRS = 32  # that the CPU kernel and the PyTorch operations solve too
_ENCODINGS = ((256, 500_000), (1080, 2_000_000), (1080, 8_000_000))  # heights and bit rates


class _TimeIsUpError(Exception):
    """A timed extraction has run for long enough."""


class _SteadyRate:
    """Times an extraction in steady state, and then stops it.

    Videos that start together finish their chunks in waves. So the clock runs from the end of the
    first wave to the end of a later one.
    """

    def __init__(self, videos: int, least_seconds: float) -> None:
        self._videos, self._least_seconds = videos, least_seconds
        self._chunks, self._video_seconds, self._started = 0, 0.0, time.perf_counter()
        self.times_real_time = 0.0

    def on_event(self, event: Event) -> None:
        if not isinstance(event, Advanced):
            return
        self._chunks += 1
        self._video_seconds += event.computed_seconds
        elapsed_seconds = time.perf_counter() - self._started
        self.times_real_time = self._video_seconds / elapsed_seconds
        if self._chunks == self._videos:
            self._video_seconds, self._started = 0.0, time.perf_counter()
        elif self._chunks % self._videos == 0 and elapsed_seconds >= self._least_seconds:
            raise _TimeIsUpError


def _resized(frames: Pixels, shape: tuple[int, int]) -> Pixels:
    """Squeeze frames (N, H, W, 3) to a height and width."""
    resized = [cv2.resize(rgb, shape[::-1], interpolation=cv2.INTER_AREA) for rgb in frames]
    return np.stack(resized).astype(np.uint8)


@dataclass
class Bench:
    """Holds the benchmark's sections. The defaults size them for a large GPU."""

    folder: Path
    videos: Sequence[Path] = ()
    device: str = "cuda"
    flow_shape_by_crop: dict[str, tuple[int, int]] = field(default_factory=_SHAPE_BY_CROP.copy)
    encodings: Sequence[tuple[int, int]] = _ENCODINGS
    pairs: int = 256
    rows: int = 16
    video_seconds: float = 600
    timed_seconds: float = 8
    rounds: int = 3
    settings: TVL1Settings = field(default_factory=TVL1Settings)

    def __post_init__(self) -> None:
        self.failed: list[str] = []
        self._weights = save_seeded_weights(self.folder)
        self._networks = {name: Network(name, self._weights[name], self.device) for name in _I3D}
        self._triton = solvers.with_triton(self.settings, self.device)
        self._pytorch = solvers.with_pytorch(self.settings, self.device)
        self._cpu = solvers.OnCpu(self.settings)
        self._scene = moving_scene(LOOP_FRAMES, *_SHAPE_BY_CROP[CENTRE])
        self._frames_by_name = {"Generated": self._scene}
        for path in self.videos:
            frames = read_frames(path, self.pairs + 1)
            # A video plays forwards and then backwards, so that repeating it makes no cut.
            self._frames_by_name[path.name] = np.concatenate([frames, frames[-2:0:-1]])

    def check(self) -> None:
        """Compare both GPU solvers, every stream and a whole extraction with the CPU's results."""
        table("Check", "Figure", "Result")
        firsts = range(min(self.pairs, _COMPARED_PAIRS))
        greys = self._greys(self._scene, CENTRE)  # Its odd width tries the kernels' edges.
        expected = self._cpu(greys, firsts)
        for solver in (self._triton, self._pytorch):
            fields = solver(greys, firsts)
            apart_px = solvers.distance_px(fields, expected)
            agrees = apart_px <= solvers.AGREEMENT_PX
            self._report(f"{solver.path}: from the CPU's", f"{apart_px:.4f} px", agrees)
            moved_px = float((solver(greys, firsts[-1:])[0] - fields[-1]).abs().max())
            self._report(f"{solver.path}: a pair alone", f"{moved_px:g} px", moved_px == 0)
        for stream, path in self._weights.items():
            clips = self._clips(stream, min(self.rows, 2))
            network, on_cpu = Network(stream, path, self.device), Network(stream, path, "cpu")
            self._report_cosine(f"{stream} in {network.precision}", network(*clips), on_cpu(*clips))
        cpu_networks = {name: Network(name, self._weights[name], "cpu") for name in _I3D}
        open_video = self._looping(self._scene, WHOLE, min(self.video_seconds, 1.5))
        self._report_cosine(
            "i3d, from frames to the cache",
            self._extract(self._networks, self._triton, open_video),
            self._extract(cpu_networks, self._cpu, open_video),
        )

    def time_flow(self) -> None:
        """Time the three paths of TV-L1 on each piece of footage."""
        headings = [f"Triton, --crop {crop}" for crop in self.flow_shape_by_crop]
        table("TV-L1, pairs a second", *headings, "PyTorch", "CPU", "Triton from the CPU, px")
        compared = range(min(self.pairs, _COMPARED_PAIRS))
        for name, frames in self._frames_by_name.items():
            rates = [
                self._pairs_a_second(self._triton, self._greys(frames, crop), self.pairs)
                for crop in self.flow_shape_by_crop
            ]
            greys = self._greys(frames, WHOLE)
            for solver in (self._pytorch, self._cpu):
                rates.append(self._pairs_a_second(solver, greys, len(compared), rounds=1))
            fields, expected = self._triton(greys, compared), self._cpu(greys, compared)
            row(name, *rates, f"{solvers.distance_px(fields, expected):.4f}")

    def tune(self) -> None:
        """Time the Triton kernels with other cuts of their work."""
        from extractors.flow.gpu.fused import BatchSolver, Tuning

        table("Iterations a round", "Rows of a tile", "Later", *self._frames_by_name)
        all_greys = [self._greys(frames, WHOLE) for frames in self._frames_by_name.values()]
        for sizes in itertools.product((3, 4, 5), (24, 48), (8, 16)):
            solve = BatchSolver(self.settings, Tuning(*sizes))
            solver = solvers.OnDevice("the Triton kernel", solve, self.device)
            row(*sizes, *(self._pairs_a_second(solver, greys, self.pairs) for greys in all_greys))

    def time_networks(self) -> None:
        """Time each stream's network, in the precision that it chooses and in float32."""
        table("Stream", "Rows a second", "In float32")
        for stream, path in self._weights.items():
            inputs, seen = self._clips(stream, self.rows)
            networks = [Network(stream, path, self.device, half) for half in (True, False)]
            works = [partial(network, inputs.to(self.device), seen) for network in networks]
            times_seconds = best_seconds(*works, rounds=self.rounds)
            row(stream, *(round(self.rows / seconds) for seconds in times_seconds))

    def time_extraction(self) -> None:
        """Time two-stream I3D from many videos at once, with the flow cache written."""
        frames = self._frames_by_name[self.videos[0].name] if self.videos else self._scene
        table(f"Two-stream I3D, {concurrent_videos(self.device)} videos at once", "Times real time")
        for crop in _SHAPE_BY_CROP:
            open_video = self._looping(frames, crop, self.video_seconds)
            row(f"No decoding, --crop {crop}", self.steady_rate(open_video, crop=crop))
        for height, bit_rate in self.encodings:
            path = self.folder / f"{height}-{bit_rate}.mp4"
            write_h264([path], self.video_seconds, height, bit_rate, frames[: self.pairs])
            name = f"{height}p H.264 at {bit_rate / 1e6:g} Mbit/s"
            row(f"{name}, in software", self.steady_rate(Decoders().open, path))
            if height >= 720:
                decoders = Decoders(nvdec_sessions=nvdec_sessions(self.device))
                row(f"{name}, NVDEC allowed", self.steady_rate(decoders.open, path))

    def steady_rate(
        self, open_video: VideoOpener, path: Path | None = None, crop: str = WHOLE
    ) -> str:
        """Extract copies of a video side by side, and return the speed against real time."""
        videos = concurrent_videos(self.device)
        rate = _SteadyRate(videos, self.timed_seconds)
        with suppress(_TimeIsUpError):
            self._extract(
                self._networks, self._triton, open_video, path, crop, videos, rate.on_event
            )
        return f"{rate.times_real_time:.0f}"

    def _extract(
        self,
        networks: dict[str, Network],
        solver: solvers.Solver,
        open_video: VideoOpener,
        path: Path | None = None,
        crop: str = WHOLE,
        videos: int = 1,
        send: Send = lambda _: None,
    ) -> Tensor:
        """Extract a video under several digests at once, and return its features."""
        path = path or Path(__file__)  # Extraction watches a file for changes, so it needs one.
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            workspace, budget = Workspace(folder), FlowBudget(2**40)
            engine = Engine(workspace, networks, solver.device, solver, budget, open_video)
            features = extract_copies(engine, path, videos, videos, crop, send=send)
            return torch.from_numpy(features[:])

    def _greys(self, frames: Pixels, crop: str) -> Tensor:
        """Repeat frames to make a batch that flow is solved on: uint8 (pairs + 1, H, W)."""
        resized = _resized(frames[: self.pairs + 1], self.flow_shape_by_crop[crop])
        greys = np.stack([to_grey(rgb) for rgb in resized])
        return torch.from_numpy(greys[np.arange(self.pairs + 1) % len(greys)])

    def _clips(self, stream: str, rows: int) -> tuple[Tensor, Tensor]:
        """Make the arguments of a call to a stream's `Network`."""
        spec = STREAMS[stream]
        frames = torch.from_numpy(_resized(self._scene, _SHAPE_BY_CROP[WHOLE])).permute(0, 3, 1, 2)
        seen = (torch.arange(rows)[:, None] * 5 + torch.arange(spec.inputs)) % LOOP_FRAMES
        channels = 3 if spec.modality == "rgb" else 2
        return frames[:, :channels], seen

    def _looping(self, frames: Pixels, crop: str, seconds: float) -> VideoOpener:
        """Make an opener that gives these frames, already scaled, for any path."""
        video = Looping(_resized(frames, _SHAPE_BY_CROP[crop]), seconds)
        return lambda *_: video

    def _pairs_a_second(
        self, solver: solvers.Solver, greys: Tensor, pairs: int, rounds: int | None = None
    ) -> int:
        work = partial(solver, greys.to(solver.device), range(pairs))
        return round(pairs / best_seconds(work, rounds=rounds or self.rounds)[0])

    def _report(self, name: str, figure: str, passed: bool) -> None:
        row(name, figure, "passed" if passed else "FAILED")
        if not passed:
            self.failed.append(name)

    def _report_cosine(self, name: str, rows: Tensor, cpu_rows: Tensor) -> None:
        cosine = float(torch.cosine_similarity(rows.cpu(), cpu_rows).min())
        self._report(f"{name}: cosine to the CPU's", f"{cosine:.6f}", cosine >= _LEAST_COSINE)


def main(
    videos: Annotated[list[Path] | None, typer.Argument(help="Real footage to time.")] = None,
    tune: Annotated[bool, typer.Option(help="Also try other cuts of the kernels' work.")] = False,
) -> None:
    """Check and time the GPU path."""
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no CUDA device here; tools.bench_cpu times the CPU path")
    started = time.monotonic()
    print(f"{torch.cuda.get_device_name()}, {cpu_count()} cores, PyTorch {torch.__version__}")
    print(f"Extraction takes {solvers.choose_solver('cuda').path}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), videos or ())
        bench.check()
        bench.time_flow()
        if tune:
            bench.tune()
        bench.time_networks()
        bench.time_extraction()
    print(f"\nThat took {time.monotonic() - started:.0f} s")
    raise typer.Exit(bool(bench.failed))


if __name__ == "__main__":
    typer.run(main)
