"""Does the work of `pipeline flow`: decodes videos, solves their flow and writes it to files."""

import itertools
import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
from torch import Tensor

from extractors.device.transfer import fetch, hand_over, send_ahead
from extractors.flow.solvers import choose_solver
from extractors.video.interface import VideoError
from extractors.video.pixels import Pixels, to_grey
from pipeline.core.devices import Device, resolve_device
from pipeline.core.errors import InputError
from pipeline.core.grid import Grid, Seconds
from pipeline.core.progress import VideoProgress
from pipeline.core.wording import counted
from pipeline.extraction.engine import concurrent_videos, nvdec_sessions
from pipeline.extraction.flow_formats import (
    FORMAT_BY_SUFFIX,
    SUFFIX_BY_FORMAT,
    FlowChunk,
    FlowFormat,
    FlowOptions,
    Write,
    has_output,
    writing_flow,
)
from pipeline.extraction.overlap import Prefetcher, run_overlapped
from pipeline.storage.outputs import Outputs
from pipeline.storage.records import Problem, State
from pipeline.videos.finding import is_one_video, missing_rate_error, require_videos
from pipeline.videos.names import without_extension
from pipeline.videos.reader import Decoders, VideoReader

logger = logging.getLogger(__name__)

_CHUNK_PX = 2**24  # of all the frames in a chunk, as far as the limits on its pairs allow
_MIN_CHUNK_PAIRS = 4
_MAX_CHUNK_PAIRS = 256


@dataclass(frozen=True)
class FlowFiles:
    """This is the outcome of `pipeline flow`, by video name."""

    written: dict[str, Path] = field(default_factory=dict)  # each video's file, or folder of JPEGs
    problems: dict[str, Problem] = field(default_factory=dict)  # the failed and partial videos

    def add_problem(self, video: str, state: State, reason: str) -> None:
        """Record a video's problem, and log it."""
        self.problems[video] = Problem(state=state, reason=reason)
        logger.warning(f"{video}: {state}: {reason}")


def write_flow(
    source: Path, out: Path | None, options: FlowOptions, device: Device, *, overwrite: bool
) -> FlowFiles:
    """Write the flow of a video, or of each one below a folder. A bad video stops no other.

    Args:
        source: A video or a folder.
        out: One video's file, or the folder that all the outputs go below. None is this folder.
        options: What to write.
        device: What solves the flow.
        overwrite: Whether output that is there is replaced. If not, a folder's video is skipped.

    Raises:
        InputError: If there is no video, or `out` does not suit the videos.
    """
    if not source.exists():
        raise InputError(f"there is no video or folder {source}")
    is_collection = source.is_dir() and not is_one_video(source)
    if is_collection and (out is None or out.resolve().is_relative_to(source.resolve())):
        raise InputError(f"give --out a folder outside {source}, for the flow of its videos")
    path_by_video = {source.name: source}
    if source.is_dir():
        path_by_video = require_videos(source, lambda *_: options.source_fps is not None)
        if options.source_fps is None and not is_collection:
            raise missing_rate_error(source)
    target_by_video = _choose_targets(path_by_video, out or Path(), options.format)
    if not overwrite:
        done = [video for video, target in target_by_video.items() if has_output(target, options)]
        if done and not is_collection:
            target = target_by_video[done[0]]
            raise InputError(f"{target} is already there; add --overwrite to replace it")
        if done:
            videos = counted(len(done), "video")
            logger.info(f"Left {videos} whose output is there; --overwrite replaces it")
        for video in done:
            del path_by_video[video]
    return _FlowJob(path_by_video, target_by_video, options, resolve_device(device)).run()


def _choose_targets(
    path_by_video: Mapping[str, Path], out: Path, flow_format: FlowFormat
) -> dict[str, Path]:
    """Return where each video's flow goes, which is neither a video nor another video's flow."""
    if out.suffix.lower() in FORMAT_BY_SUFFIX and not out.is_dir():
        if len(path_by_video) > 1:
            count = len(path_by_video)
            raise InputError(f"--out {out} is one file, for {count} videos; give a folder")
        target_by_video = dict.fromkeys(path_by_video, out)
    elif out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file; give a folder")
    else:
        target_by_video = {
            video: out / f"{_stem(video, path)}{SUFFIX_BY_FORMAT[flow_format]}"
            for video, path in path_by_video.items()
        }
    video_by_path = {path.resolve(): video for video, path in path_by_video.items()}
    for video, target in target_by_video.items():
        other = video_by_path.setdefault(target.resolve(), video)
        if other != video:
            raise InputError(
                f"{video} and {other} would share {target}; rename one, or change --out"
            )
        if target.resolve() == path_by_video[video].resolve():
            raise InputError(f"{target} is the video itself; choose another --out")
    return target_by_video


def _stem(video: str, path: Path) -> str:
    """Return a video's name without its extension, which a folder of frames need not have."""
    return without_extension(video) if path.is_dir() else str(PurePosixPath(video).with_suffix(""))


class _FlowJob:
    """A flow job overlaps the decoding, solving and writing of several videos."""

    def __init__(
        self,
        path_by_video: Mapping[str, Path],
        target_by_video: Mapping[str, Path],
        options: FlowOptions,
        device: str,
    ) -> None:
        self._path_by_video = path_by_video
        self._target_by_video = target_by_video
        self._options = options
        self._device = device
        self._decoders = Decoders("pyav", nvdec_sessions(device))
        self._result = FlowFiles()
        folders = {target.parent for target in target_by_video.values()}
        self._outputs_by_folder = {folder: Outputs(folder) for folder in folders}

    def run(self) -> FlowFiles:
        stated_seconds = {}
        for name, path in self._path_by_video.items():
            try:
                video = VideoReader(path, source_fps=self._options.source_fps)
                stated_seconds[name] = video.stated_seconds()
            except VideoError as error:
                self._result.add_problem(name, "failed", str(error))
        if not stated_seconds:
            return self._result
        self._solver = choose_solver(self._device)
        bound_px = self._options.stored_bound_px
        precision = f"; 8 bits at bound {bound_px:g}" if bound_px else ""
        logger.info(f"Flow: {self._solver.path}{precision}")
        with VideoProgress("Computing flow", stated_seconds) as self._progress:
            concurrency = concurrent_videos(self._device)
            run_overlapped(list(stated_seconds), self._read, self._on_finished, concurrency)
        if self._result.written:
            logger.info(f"Computed the flow of {self._progress.summary}")
        return self._result

    def _read(self, name: str, prefetcher: Prefetcher) -> str | None:
        """Decode a video and submit its chunks. Return where it is damaged, if it is."""
        options, target = self._options, self._target_by_video[name]
        path, outputs = self._path_by_video[name], self._outputs_by_folder[target.parent]
        with self._decoders.open(path, prefetcher.raise_if_stopped, options.source_fps) as video:
            frames = self._timed_frames(video)
            last_frame = next(frames)
            height, width, _ = last_frame[1].shape
            pair_count = min(max(_CHUNK_PX // (height * width), _MIN_CHUNK_PAIRS), _MAX_CHUNK_PAIRS)
            first_pair = 0
            with writing_flow(target, options, (height, width), outputs) as write, prefetcher:
                while new_frames := list(itertools.islice(frames, pair_count)):
                    starts, rgbs = zip(last_frame, *new_frames, strict=True)
                    greys = np.stack([to_grey(rgb) for rgb in rgbs])
                    on_device = send_ahead(greys, self._solver.device)
                    kept_rgbs = list(rgbs) if options.frames else []
                    prefetcher.submit(
                        partial(self._solve, name, on_device, starts[-1] - starts[0]),
                        partial(_write_chunk, write, first_pair, np.array(starts), kept_rgbs),
                    )
                    last_frame = new_frames[-1]
                    first_pair += len(new_frames)
                if first_pair == 0:
                    raise VideoError("it gives one frame, and flow takes two")
        return video.damage

    def _timed_frames(self, video: VideoReader) -> Iterator[tuple[float, Pixels]]:
        """Yield each frame's start in seconds and its RGB: as stored, or at the rate asked for."""
        fps, size = self._options.fps, self._options.size
        if fps is None:
            yield from video.stored_frames(size)
            return
        grid = Grid(fps, 1, 1)
        for number, frame in enumerate(video.frames(fps, size)):
            yield float(grid.seconds(number)), frame.rgb

    def _solve(self, name: str, greys: Tensor, seconds: float) -> Tensor:
        """Solve the flow between successive frames: (N + 1, H, W) -> (N, 2, H, W)."""
        fields = self._solver(greys, range(len(greys) - 1), self._options.stored_bound_px)
        self._progress.advance_video(name, seconds)
        return hand_over(fields)

    def _on_finished(self, name: str, outcome: Future[str | None]) -> None:
        self._progress.finish(name)
        try:
            damage = outcome.result()
        except VideoError as error:
            self._result.add_problem(name, "failed", str(error))
            return
        self._result.written[name] = self._target_by_video[name]
        if damage:
            self._result.add_problem(name, "partial", damage)


def _write_chunk(
    write: Write, first_pair: int, times: Seconds, frames: list[Pixels], fields: Tensor
) -> None:
    write(FlowChunk(first_pair, fetch(fields), times, frames))
