"""One video's features, a chunk of rows at a time: decode, flow, networks, cache."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from extractors.backbones.network import Network
from extractors.backbones.streams import STREAMS
from extractors.backbones.weights import WeightsError
from extractors.flow.quantise import STILL, quantise
from extractors.flow.tvl1 import TVL1
from extractors.video.decoder import Video
from extractors.video.errors import VideoError
from extractors.video.picture import Pixels, centre_crop, to_grey
from pipeline.errors import InputError
from pipeline.extraction.reel import Reel
from pipeline.extraction.sources import Source
from pipeline.storage.features import FeatureEntry
from pipeline.storage.flow import Field, FlowBudget, FlowEntry
from pipeline.storage.recipes import FlowRecipe, StreamRecipe
from pipeline.storage.workspace import Problem, Workspace

# What is in memory at once, and the most that an interruption can cost.
CHUNK_FRAMES = 256


def load_network(stream: str, weights: Path, device: str) -> Network:
    try:
        return Network(stream, weights, device)
    except WeightsError as error:
        raise InputError(str(error)) from error


def _offsets(recipe: StreamRecipe) -> range:
    return STREAMS[recipe.stream].offsets(recipe.window_frames)


def _frame_offsets(recipe: StreamRecipe) -> range:
    """The frames behind a row, counted from its start. A flow field takes two."""
    offsets = _offsets(recipe)
    return range(offsets.start, offsets.stop + (recipe.flow is not None))


class _Flow:
    """A video's stored flow: from the last chunk, else the cache, else the solver."""

    def __init__(self, recipe: FlowRecipe, entry: FlowEntry, solver: TVL1) -> None:
        self.entry = entry
        self._bound_px = recipe.bound_px
        self._solver = solver
        self._recent: dict[int, Field] = {}

    def fields(self, reel: Reel, pairs: Sequence[int]) -> dict[int, Field]:
        fields = {pair: self._recent[pair] for pair in pairs if pair in self._recent}
        fields |= self.entry.read([pair for pair in pairs if pair not in fields])
        missing = [pair for pair in pairs if pair not in fields]
        solved = self._solver.fields((to_grey(reel[k]), to_grey(reel[k + 1])) for k in missing)
        new = {k: quantise(flow, self._bound_px) for k, flow in zip(missing, solved, strict=True)}
        self.entry.add(new)
        self._recent = fields | new
        return self._recent


@dataclass(frozen=True)
class Engine:
    """What stays loaded from one video to the next. The recipes share a grid."""

    workspace: Workspace
    recipes: Sequence[StreamRecipe]
    networks: Mapping[str, Network]
    solver: TVL1
    budget: FlowBudget

    def extract(self, source: Source, advance: Callable[[float, float], None]) -> None:
        """Complete the video's entries. `advance` hears of seconds worked and seconds skipped."""
        assert source.sha256 is not None
        entries = [self.workspace.entry(source.sha256, recipe) for recipe in self.recipes]
        entries = [entry for entry in entries if not entry.done]
        if not entries:
            return
        flow = self._open_flow(source.sha256, entries)
        with Video(source.path) as video:
            row_count, chunks = self._work_through(source, video, entries, flow, advance)
        # The entries appear last: whatever else a finished video needs is there before them.
        partial = Problem(state="partial", reason=video.damage) if video.damage else None
        self.workspace.set_problem(source.sha256, partial)
        if flow is not None:
            flow.entry.finish()
        times = self.recipes[0].grid.row_times(row_count, video.duration_seconds)
        for entry in entries:
            entry.finish(chunks, times, STREAMS[entry.recipe.stream].width)

    def _open_flow(self, video_sha256: str, entries: Sequence[FeatureEntry]) -> _Flow | None:
        recipe = next((entry.recipe.flow for entry in entries if entry.recipe.flow), None)
        if recipe is None:
            return None
        entry = FlowEntry(self.workspace.flow_folder, video_sha256, recipe, self.budget)
        return _Flow(recipe, entry, self.solver)

    def _work_through(
        self,
        source: Source,
        video: Video,
        entries: Sequence[FeatureEntry],
        flow: _Flow | None,
        advance: Callable[[float, float], None],
    ) -> tuple[int, list[range]]:
        """Store each chunk that an entry lacks. Returns the count of rows, and their chunks."""
        grid = self.recipes[0].grid
        offsets = {offset for entry in entries for offset in _frame_offsets(entry.recipe)}
        phases = {offset % grid.stride_frames for offset in offsets}
        reach = range(min(offsets), max(*offsets, grid.window_frames - 1) + 1)
        pictures = video.pictures(grid.fps, self.recipes[0].short_side_px)
        reel = Reel(pictures, wanted=lambda frame: frame % grid.stride_frames in phases)

        chunk_rows = max(CHUNK_FRAMES // grid.stride_frames, 1)
        chunks: list[range] = []
        for first_row in itertools.count(0, chunk_rows):
            chunk = range(first_row, first_row + chunk_rows)
            lacking = [entry for entry in entries if not entry.has_rows(chunk)]
            start, stop = grid.first_frame(chunk.start), grid.first_frame(chunk.stop)
            if lacking:
                reel.wind(range(start + reach.start, grid.first_frame(chunk[-1]) + reach.stop))
                if source.changed:
                    raise VideoError("it changed while it was being read; run again")
                rows = range(chunk.start, min(chunk.stop, grid.row_count(reel.frames_seen)))
                if not rows:
                    break
                for entry in lacking:
                    entry.add_rows(chunk, self._compute(entry.recipe, rows, reel, flow))
                last = len(rows) < chunk_rows
                advance(float(grid.seconds((reel.frames_seen if last else stop) - start)), 0)
            else:
                advance(0, float(grid.seconds(stop - start)))
            chunks.append(chunk)
        return grid.row_count(reel.frames_seen), chunks

    def _compute(
        self, recipe: StreamRecipe, rows: range, reel: Reel, flow: _Flow | None
    ) -> np.typing.NDArray[np.float32]:
        def cropped(pixels: Pixels) -> Pixels:  # (H, W, C) -> (C, crop, crop)
            return centre_crop(pixels, recipe.crop_px, recipe.crop_px).transpose(2, 0, 1)

        seen = [[recipe.grid.first_frame(row) + k for k in _offsets(recipe)] for row in rows]
        needed = sorted({frame for frames in seen for frame in frames})
        if recipe.flow is None:
            inputs = {frame: cropped(reel[frame]) for frame in needed}
        else:
            assert flow is not None
            # Before the video and after it the picture stands still.
            still = np.full((2, recipe.crop_px, recipe.crop_px), STILL, np.uint8)
            fields = flow.fields(reel, [pair for pair in needed if reel.has_pair(pair)])
            inputs = dict.fromkeys(needed, still)
            inputs |= {pair: cropped(field.transpose(1, 2, 0)) for pair, field in fields.items()}
        return self.networks[recipe.stream]([[inputs[k] for k in frames] for frames in seen])
