"""Estimates what an extraction will take, in time and on disk. Cached work is left out."""

import shutil
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, Field

from extractors.backbones.streams import Stream, find_stream
from pipeline.core.errors import InputError
from pipeline.core.wording import clock, counted, in_bytes
from pipeline.extraction.costs import COSTS, Capacity, Correction, Work
from pipeline.extraction.sections import SplitVideo
from pipeline.storage.files import Record, size_bytes
from pipeline.storage.flow import cached_pairs
from pipeline.storage.recipes import StreamRecipe
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile, size_of
from pipeline.videos.reader import VideoInfo

_MAX_INPUTS_OF_IMAGE_NETWORK = 5
_ASSUMED_STORED_FPS = 30
_MAX_PLAUSIBLE_FPS = 480  # Some headers give the ticks of their clock as the rate.
_ASSUMED_VIDEO_SECONDS = 60.0  # if no video states its length
_LEAST_SECONDS_LEFT = 0.01  # of a video whose chunks are all stored, but not yet joined
_FLOW_BYTES_PER_PX = 0.5  # of a compressed field
_BYTES_PER_VALUE = 4
_TIME_BYTES_PER_ROW = 16
_HEADER_BYTES_PER_FILE = 6_000


class Speeds(Record):
    """This record holds the corrections that a workspace has measured, by features and device."""

    model_config = ConfigDict(extra="ignore")  # such as the speeds of format version 1

    costs: str = ""  # the fingerprint of the costs that they correct
    correction_by_setting: dict[str, Correction] = Field(default_factory=dict)

    @staticmethod
    def path(workspace: Workspace) -> Path:
        """Return where a workspace keeps the record."""
        return workspace.path / "speeds.json"

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        """Read a workspace's record. It is empty if it is damaged, or is about other costs."""
        with suppress(InputError):
            speeds = cls.load(cls.path(workspace))
            if speeds.costs == COSTS.fingerprint:
                return speeds
        return cls(costs=COSTS.fingerprint)


class PendingVideo(NamedTuple):
    """A pending video lacks features. No two in a list have the same content."""

    source: VideoFile
    probe: VideoInfo
    cached_sha256: str | None = None  # under which some of its work may be cached


@dataclass(frozen=True)
class Estimate:
    """An estimate gives the time and the disk that the remaining work will take."""

    work_by_name: dict[str, Work] = field(repr=False)  # what is left of each video
    capacity: Capacity
    setting: str  # the features and the device, as a key of `Speeds`
    correction: Correction | None  # from `Speeds`, if this setting has been measured
    feature_bytes: int
    flow_bytes: int  # that will be kept
    flow_budget_bytes: int  # that may be kept
    free_bytes: int
    possibly_cached: int = 0  # how many of the videos may turn out cached, once they are hashed

    @property
    def videos(self) -> int:
        """How many videos are to be extracted. Copies of a video count as one."""
        return len(self.work_by_name)

    @property
    def work(self) -> Work:
        """All that is left to do."""
        return sum(self.work_by_name.values(), Work())

    @property
    def video_seconds(self) -> float:
        """How much video is to be extracted."""
        return self.work.video_seconds

    @property
    def work_seconds(self) -> float:
        """The expected time, corrected by the speed that was measured in this workspace."""
        if not self.work_by_name:
            return 0.0
        return COSTS.start_up_seconds + self.capacity.seconds(self.work, self.correction)

    @property
    def fits_on_disk(self) -> bool:
        """Whether there is room for the features and the flow."""
        return self.feature_bytes + self.flow_bytes <= self.free_bytes

    def __str__(self) -> str:
        basis = "a rough guess; `extract --limit 3` measures it"
        if self.correction:
            basis = "as measured here"
        lines = [
            f"To extract: {counted(self.videos, 'video')}, "
            f"{self.video_seconds / 3600:.2f} hours ({clock(self.video_seconds)})",
            f"Expected time: {clock(self.work_seconds)} ({basis})",
            f"Expected disk: {in_bytes(self.feature_bytes)} of features and "
            f"{in_bytes(self.flow_bytes)} of flow; {in_bytes(self.free_bytes)} is free",
        ]
        if self.possibly_cached:
            lines.append(
                f"Up to {counted(self.possibly_cached, 'video')} may be cached already, "
                "which is not known until the files have been read"
            )
        return "\n".join(lines)

    def check_disk(self) -> None:
        """Raise `InputError` if the features and the flow will not fit on the disk."""
        if not self.fits_on_disk:
            needed_bytes = self.feature_bytes + self.flow_bytes
            less_flow = "lower --flow-cache, " if self.flow_bytes else ""
            raise InputError(
                f"this needs about {in_bytes(needed_bytes)}, and {in_bytes(self.free_bytes)} is "
                f"free; {less_flow}raise --stride, take one stream with --features, put "
                "--workspace on a larger disk, or run `pipeline clean`"
            )

    def record(self, workspace: Workspace, correction: Correction) -> None:
        """Keep a measured correction for later estimates, if the disk allows."""
        speeds = Speeds.of(workspace)
        speeds.correction_by_setting[self.setting] = correction
        with suppress(OSError):
            speeds.save(Speeds.path(workspace))


def lengths_seconds(videos: Sequence[PendingVideo]) -> list[float]:
    """Return each video's stated length, or the median of the others' where it states none."""
    stated = [video.probe.stated_seconds for video in videos]
    typical = statistics.median(list(filter(None, stated)) or [_ASSUMED_VIDEO_SECONDS])
    return [seconds or typical for seconds in stated]


def estimate_work(
    workspace: Workspace,
    pending: Sequence[PendingVideo],
    recipes: Sequence[StreamRecipe],
    capacity: Capacity,
    *,
    shards: int = 1,
    keeps_flow: bool = True,
) -> Estimate:
    """Estimate the extraction of videos, without the streams, chunks and flow that are cached.

    Args:
        workspace: Where the results will go.
        pending: The videos to extract.
        recipes: The streams to extract, which share a grid.
        capacity: What will do the work.
        shards: How many commands like this one share the disk.
        keeps_flow: Whether new flow is to be cached, as far as its budget allows.
    """
    remainders = [
        _remainder(workspace, video, seconds, recipes, capacity.device)
        for video, seconds in zip(pending, lengths_seconds(pending), strict=True)
    ]
    feature_bytes = sum(remainder.feature_bytes for remainder in remainders)
    free_bytes, budget_bytes = _free_bytes(workspace.path), 0
    if keeps_flow:
        budget_bytes = _flow_budget_bytes(workspace, free_bytes, shards * feature_bytes) // shards
    stream_names = " + ".join(recipe.stream for recipe in recipes)
    rate = recipes[0].grid.rows_per_second
    setting = f"{stream_names}, {rate} rows a second, on {capacity.device}"
    return Estimate(
        work_by_name={
            video.source.name: remainder.work
            for video, remainder in zip(pending, remainders, strict=True)
        },
        capacity=capacity,
        setting=setting,
        correction=Speeds.of(workspace).correction_by_setting.get(setting),
        feature_bytes=feature_bytes,
        flow_bytes=min(sum(remainder.flow_bytes for remainder in remainders), budget_bytes),
        flow_budget_bytes=budget_bytes,
        free_bytes=free_bytes // shards,
    )


class _Remainder(NamedTuple):
    """A remainder is what is left of one video: its work, and what that would write."""

    work: Work
    feature_bytes: int
    flow_bytes: int


def _remainder(
    workspace: Workspace,
    video: PendingVideo,
    length_seconds: float,
    recipes: Sequence[StreamRecipe],
    device: str,
) -> _Remainder:
    probe, rows_per_second = video.probe, float(recipes[0].grid.rows_per_second)
    row_count = length_seconds * rows_per_second
    seconds_left, core_seconds, feature_bytes, flow_px = _LEAST_SECONDS_LEFT, COSTS.video, 0.0, 0.0
    sha256 = video.cached_sha256
    lacking = [recipe for recipe in recipes if not workspace.has_sound(sha256, [recipe])]
    for recipe in lacking:
        stream = find_stream(recipe.stream, recipe.model)
        stored_rows = (
            SplitVideo(workspace, sha256, lacking).stored_row_count(recipe) if sha256 else 0
        )
        rows_left = max(row_count - stored_rows, 0)
        seconds_left = max(seconds_left, rows_left / rows_per_second)
        core_seconds += (rows_left + 1) * _core_seconds_per_row(stream)
        feature_bytes += (rows_left + 1) * (_BYTES_PER_VALUE * stream.width + _TIME_BYTES_PER_ROW)
        feature_bytes += _HEADER_BYTES_PER_FILE
        if recipe.flow:
            fields_per_row = min(stream.inputs, recipe.stride_frames)  # rows that overlap share
            cached = _cached_fields(workspace, sha256, recipe, row_count - rows_left)
            flow_px = max(rows_left * fields_per_row - cached, 0) * probe.scaled_px

    stored_fps = probe.stored_fps
    if not stored_fps or stored_fps > _MAX_PLAUSIBLE_FPS:
        stored_fps = _ASSUMED_STORED_FPS
    decoded_px = seconds_left * stored_fps * probe.stored_px
    decoded_bytes = (size_of(video.source.path) or 0) * seconds_left / length_seconds
    decoding_seconds = decoded_px * COSTS.decoded_px + decoded_bytes * COSTS.decoded_byte
    if device == "cpu":
        computing_seconds = core_seconds + flow_px * COSTS.flow_px
    else:
        computing_seconds = seconds_left / COSTS.gpu_times_real_time
    work = Work(seconds_left, decoding_seconds, computing_seconds)
    return _Remainder(work, int(feature_bytes), int(flow_px * _FLOW_BYTES_PER_PX))


def _core_seconds_per_row(stream: Stream) -> float:
    if stream.model is not None:
        return stream.model.operations_per_row * COSTS.transformer_operation
    return COSTS.clip_row if stream.inputs > _MAX_INPUTS_OF_IMAGE_NETWORK else COSTS.image_row


def _cached_fields(
    workspace: Workspace, sha256: str | None, recipe: StreamRecipe, first_row: float
) -> int:
    """Count the cached fields that a flow stream's rows see, from a row on."""
    if sha256 is None or recipe.flow is None:
        return 0
    offsets = np.array(find_stream(recipe.stream, recipe.model).offsets(recipe.window_frames))
    pairs = cached_pairs(workspace.flow_folder, sha256, recipe.flow)
    is_seen = np.isin(pairs % recipe.stride_frames, offsets % recipe.stride_frames)
    return int((pairs[is_seen] >= recipe.grid.first_frame(round(first_row))).sum())


def _free_bytes(folder: Path) -> int:
    """Return the free space on the disk of a folder, which need not exist yet."""
    folder = folder.absolute()
    return shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free


def _flow_budget_bytes(workspace: Workspace, free_bytes: int, feature_bytes: int) -> int:
    """Return how much may be added to the flow cache.

    By default the cache may hold a quarter of what would be free without it, and never takes the
    room that the features need.
    """
    used_bytes = size_bytes(workspace.flow_folder)
    limit_bytes = workspace.choices.flow_cache_bytes
    if limit_bytes is None:
        room_bytes = used_bytes + (free_bytes - feature_bytes) // 2
        limit_bytes = min((free_bytes + used_bytes) // 4, room_bytes)
    return max(limit_bytes - used_bytes, 0)
