"""Cuts a video into chunks of rows, each with just the pixels that its missing streams need.

Frames are numbered on the recipe's grid. A *pair* is two successive frames, which give one flow
field, and has the number of its first frame.
"""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from extractors.backbones.streams import find_stream
from extractors.device.transfer import send_ahead
from extractors.flow.quantise import STILL
from extractors.video.interface import FrameSource, NeededFrames, ResumePoint, VideoError
from extractors.video.pixels import centre
from pipeline.extraction.frame_buffer import FrameBuffer
from pipeline.extraction.sampling import check_length, chunk_rows
from pipeline.extraction.sections import RESUME_POINT, Start
from pipeline.storage.features import FeatureEntry
from pipeline.storage.flow import FlowEntry
from pipeline.storage.recipes import StreamRecipe

Fields = TypeVar("Fields", NDArray[Any], Tensor)


@dataclass(frozen=True)
class FlowInputs:
    """Flow inputs give a chunk's fields: first the cached, then the carried, then the new ones."""

    cached_fields: Tensor  # uint8 (N, 2, crop, crop); the first is a field of no motion
    carried_indices: list[int]  # into the fields of the last chunk that had any
    new_pairs: list[int]  # whose fields have to be solved
    grey_frames: Tensor | None  # uint8 (N, H, W): the frames of the new pairs
    first_frame_indices: list[int]  # into `grey_frames`, for each new pair


@dataclass(frozen=True)
class Chunk:
    """A chunk holds the inputs of some successive rows. One that is cached holds none."""

    rows: range  # as stored; the video's last chunk may hold fewer
    seconds: float
    # For each entry that lacks the chunk, (T, inputs a row): indices into `frames` or the fields.
    input_indices: dict[FeatureEntry, Tensor] = field(default_factory=dict)
    frames: Tensor | None = None  # uint8 (N, 3, crop, crop)
    flow: FlowInputs | None = None
    resume_point: bytes = b""  # from which the next chunk can be decoded


def crop_fields(fields: Fields, crop_px: int) -> Fields:
    """Cut the central square out of flow fields: (..., H, W) -> (..., crop_px, crop_px)."""
    return fields[..., centre(fields.shape[-2], crop_px), centre(fields.shape[-1], crop_px)]


class ChunkReader:
    """A chunk reader decodes a video once for all its streams, and yields its chunks in order.

    Args:
        video: The open video.
        entries: The unfinished cache entries, whose recipes share a grid and a crop.
        start: The first chunk's row, and how the decoder gets there.
        flow_cache: The video's cached flow, if any of the streams sees flow.
        network_device: Where frames and cached fields are sent.
        solver_device: Where the grey frames of new pairs are sent.
    """

    def __init__(
        self,
        video: FrameSource,
        entries: Sequence[FeatureEntry],
        start: Start,
        flow_cache: FlowEntry | None,
        network_device: str,
        solver_device: str,
    ) -> None:
        recipe = entries[0].recipe
        self._video = video
        self._entries = entries
        self._flow_cache = flow_cache
        self._network_device = network_device
        self._solver_device = solver_device
        self._grid = recipe.grid
        self._crop_px = recipe.crop_px
        self._last_index_by_pair: dict[int, int] = {}  # among the last chunk's fields

        offsets = {offset for entry in entries for offset in _frame_offsets(entry.recipe)}
        # All the frames that a row covers or sees, counted from its first.
        self._row_extent = range(min(offsets), max(*offsets, self._grid.window_frames - 1) + 1)
        self._first_row, first_frame = start.row, self._earliest_frame(start.row)
        is_in_time = start.resume_point and start.resume_point.frame <= first_frame
        self._resume_point = start.resume_point if is_in_time else None
        stride = self._grid.stride_frames
        needed = NeededFrames(
            period_frames=stride,
            phases=frozenset(offset % stride for offset in offsets),
            first_frame=first_frame,
            resume_point=self._resume_point,
            resume_frames=range(first_frame, sys.maxsize, chunk_rows(self._grid) * stride),
            guesses_start=start.is_guessed,
        )
        self._buffer = FrameBuffer(video, [entry.recipe for entry in entries], needed)

    @property
    def row_count(self) -> int:
        """The number of rows in what has been decoded. It is final once the chunks run out."""
        return self._grid.row_count(self._buffer.frames_seen)

    def guess(self) -> ResumePoint:
        """Decode the first frame, and return its resume point. Call this before any chunk is read.

        Raises:
            VideoError: If the decoder cannot start there.
        """
        first_frame = self._earliest_frame(self._first_row)
        self._buffer.advance_to(range(first_frame, first_frame + 1))
        if not self._resume_point_before(self._first_row):
            raise VideoError("its decoder makes no resume points")
        assert self._resume_point is not None
        return self._resume_point

    def __iter__(self) -> Iterator[Chunk]:
        grid = self._grid
        for first_row in itertools.count(self._first_row, chunk_rows(grid)):
            rows = range(first_row, first_row + chunk_rows(grid))
            start_frame, stop_frame = grid.first_frame(rows.start), grid.first_frame(rows.stop)
            lacking = [entry for entry in self._entries if not entry.has_rows(rows)]
            if not lacking:
                yield Chunk(rows, float(grid.seconds(stop_frame - start_frame)))
                continue
            last_row_stop = grid.first_frame(rows[-1]) + self._row_extent.stop
            # The next chunk's earliest frame gives the resume point that is stored with this one.
            seen_stop = max(last_row_stop, self._earliest_frame(rows.stop) + 1)
            self._buffer.advance_to(range(self._earliest_frame(rows.start), seen_stop))
            if self.row_count <= rows.start:
                return
            check_length(float(grid.seconds(start_frame)), grid)
            if self.row_count < rows.stop or self._buffer.frames_seen < stop_frame:
                stop_frame = self._buffer.frames_seen
            yield self._gather(rows, float(grid.seconds(stop_frame - start_frame)), lacking)

    def _earliest_frame(self, row: int) -> int:
        """Return the first frame that a row sees, which may lie before the row itself."""
        return self._grid.first_frame(row) + self._row_extent.start

    def _resume_point_before(self, row: int) -> bytes:
        """Return, as JSON, the latest resume point from which this row can be decoded."""
        for resume_point in reversed(self._video.resume_points):
            if resume_point.frame <= self._earliest_frame(row):
                self._resume_point = resume_point
                break
        return RESUME_POINT.dump_json(self._resume_point) if self._resume_point else b""

    def _gather(self, rows: range, seconds: float, lacking: Sequence[FeatureEntry]) -> Chunk:
        """Collect the frames and the flow that the entries which lack these rows need."""
        row_starts = [self._grid.first_frame(row) for row in rows if row < self.row_count]
        # For each entry, (T, inputs a row): the numbers of the frames or pairs that its rows see.
        numbers_by_entry = {
            entry: np.add.outer(row_starts, _input_offsets(entry.recipe)).tolist()
            for entry in lacking
        }
        frames: set[int] = set()
        pairs: set[int] = set()
        for entry, numbers in numbers_by_entry.items():
            (pairs if entry.recipe.flow else frames).update(*numbers)

        flow, index_by_pair = self._flow_inputs(sorted(pairs)) if pairs else (None, {})
        index_by_frame = _index_by_number(sorted(frames))
        input_indices = {}
        for entry, numbers in numbers_by_entry.items():
            index_of = index_by_pair if entry.recipe.flow else index_by_frame
            input_indices[entry] = torch.tensor([[index_of[n] for n in row] for row in numbers])
        rgb = self._buffer.rgb_crops(sorted(frames), self._network_device) if frames else None
        return Chunk(rows, seconds, input_indices, rgb, flow, self._resume_point_before(rows.stop))

    def _flow_inputs(self, pairs: Sequence[int]) -> tuple[FlowInputs, dict[int, int]]:
        """Take each pair's field from the last chunk, else from the cache, else from the solver.

        Returns:
            The inputs, and each pair's index among the fields that they give.
        """
        assert self._flow_cache is not None
        within_video = [pair for pair in pairs if self._buffer.has_pair(pair)]
        carried = [pair for pair in within_video if pair in self._last_index_by_pair]
        uncarried = [pair for pair in within_video if pair not in self._last_index_by_pair]
        cached = self._flow_cache.read(uncarried)
        new = [pair for pair in uncarried if pair not in cached]

        no_motion = np.full((2, self._crop_px, self._crop_px), STILL, np.uint8)
        crops = [crop_fields(cached_field, self._crop_px) for cached_field in cached.values()]
        index_by_frame = _index_by_number(sorted({*new, *(pair + 1 for pair in new)}))
        greys = self._buffer.grey_frames([*index_by_frame], self._solver_device) if new else None
        inputs = FlowInputs(
            cached_fields=send_ahead(np.stack([no_motion, *crops]), self._network_device),
            carried_indices=[self._last_index_by_pair[pair] for pair in carried],
            new_pairs=new,
            grey_frames=greys,
            first_frame_indices=[index_by_frame[pair] for pair in new],
        )
        self._last_index_by_pair = _index_by_number([*cached, *carried, *new], start=1)
        # Before the video and after it the picture stands still, which is the field at index 0.
        return inputs, dict.fromkeys(pairs, 0) | self._last_index_by_pair


def _input_offsets(recipe: StreamRecipe) -> range:
    """Return the frames or pairs that a row's network sees, counted from the row's first frame."""
    return find_stream(recipe.stream, recipe.model).offsets(recipe.window_frames)


def _frame_offsets(recipe: StreamRecipe) -> range:
    """Return the frames that those inputs are made of. A flow field also takes the next frame."""
    offsets = _input_offsets(recipe)
    return range(offsets.start, offsets.stop + 1, offsets.step) if recipe.flow else offsets


def _index_by_number(numbers: Iterable[int], start: int = 0) -> dict[int, int]:
    return {number: index for index, number in enumerate(numbers, start)}
