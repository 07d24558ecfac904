"""Turns videos into cached flow and features: what is read, computed and written for each chunk."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from joblib import cpu_count
from torch import Tensor

from extractors.backbones.network import Network
from extractors.backbones.streams import StoredModel, find_stream
from extractors.device.batching import free_bytes
from extractors.device.transfer import fetch, hand_over
from extractors.flow.solvers import Solver
from extractors.video.interface import VideoError, VideoOpener
from pipeline.extraction.chunks import Chunk, ChunkReader, FlowInputs, crop_fields
from pipeline.extraction.overlap import Prefetcher
from pipeline.extraction.sections import Ending, Section, SplitVideo
from pipeline.extraction.weights import reporting_weights_errors
from pipeline.storage.digests import signature
from pipeline.storage.features import FeatureEntry
from pipeline.storage.flow import FlowBudget, FlowEntry
from pipeline.storage.records import Problem
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile

OnAdvance = Callable[[int, float], None]  # takes a computed chunk's first row and its seconds
# By stream and device: the signature of the weights file, and the network that was loaded from it.
KeptNetworks = dict[tuple[str, str], tuple[str, Network]]

_kept_networks: ContextVar[KeptNetworks | None] = ContextVar("kept networks", default=None)

_MAX_CONCURRENT_VIDEOS = 12
_GPU_BYTES_PER_VIDEO = 2**30  # for its chunks, and its share of the batches


def concurrent_videos(device: str, cores: int | None = None) -> int:
    """Say how many videos, or sections of them, to decode at once, on a worker's cores.

    A GPU outruns several decoders, and leaves the cores to them. Without one, the decoders share
    the cores with the flow and the networks, and may need over half of them for large pictures.
    """
    cores = cores or int(cpu_count())
    if device == "cpu":
        return min(cores // 2 + 1, _MAX_CONCURRENT_VIDEOS)
    fitting_in_memory = free_bytes(device) // _GPU_BYTES_PER_VIDEO
    return max(min(cores * 3 // 4, fitting_in_memory, _MAX_CONCURRENT_VIDEOS), 2)


def nvdec_sessions(device: str, cores: int | None = None) -> int:
    """Say how many of the open videos may use an NVIDIA GPU's decoder, which is half of them."""
    is_allowed = device == "cuda" and os.environ.get("UNTRIMMED_NVDEC") != "0"
    return concurrent_videos(device, cores) // 2 if is_allowed else 0


def load_network(stream: str, weights: Path, device: str, model: StoredModel | None) -> Network:
    """Load a stream's network, and raise `InputError` if the file does not hold its weights."""
    kept, key = _kept_networks.get(), (stream, device)
    with reporting_weights_errors():
        if kept is None:
            return Network(stream, weights, device, model=model)
        if key not in kept or kept[key][0] != signature(weights):
            kept[key] = signature(weights), Network(stream, weights, device, model=model)
    return kept[key][1]


@contextmanager
def keeping_networks(kept: KeptNetworks) -> Iterator[None]:
    """Within this block, `load_network` takes its networks from `kept`, and adds new ones to it."""
    token = _kept_networks.set(kept)
    try:
        yield
    finally:
        _kept_networks.reset(token)


class NewFlow:
    """New flow is on its way from a solver to the cache, for extraction or fine-tuning.

    The thread that drives the device makes it, which waits until the solver has finished. Any
    thread may then store it, with no risk of copying a half-written field.

    Args:
        pairs: The N frame pairs, each numbered by its first frame.
        fields: Their flow fields, uint8 (N, 2, H, W).
    """

    def __init__(self, pairs: Sequence[int], fields: Tensor) -> None:
        self._pairs = np.array(pairs)
        self._fields = hand_over(fields)

    def store(self, cache: FlowEntry) -> None:
        """Add the fields to a video's flow cache."""
        cache.add(self._pairs, fetch(self._fields))


@dataclass(frozen=True)
class Engine:
    """An engine holds what stays loaded from one video to the next."""

    workspace: Workspace
    networks: Mapping[str, Network]  # by stream
    device: str  # of the networks
    solver: Solver | None  # None if no stream sees flow
    flow_budget: FlowBudget
    open_video: VideoOpener

    def extract(
        self,
        source: VideoFile,
        video: SplitVideo,
        section: Section,
        prefetcher: Prefetcher,
        on_advance: OnAdvance,
        ends_before: Callable[[int], bool],
    ) -> Ending | None:
        """Decode what a section lacks, and wait until its chunks are computed and stored.

        Args:
            source: The video's file.
            video: Its unfinished streams.
            section: The section, whose claim the caller holds.
            prefetcher: That of the calling thread.
            on_advance: Hears of each chunk that is computed, in the computing thread.
            ends_before: Tells whether the section stops short of a row.

        Returns:
            The video's ending, or None if the section stopped before that.
        """
        start = video.where_to_resume(section)
        stages = _VideoStages(self, video, self._flow_cache(video, section))
        devices = self.device, self.solver.device if self.solver else self.device
        source_fps = self.workspace.timings.source_fps(video.sha256)
        decoder = self.open_video(source.path, prefetcher.raise_if_stopped, source_fps)
        with prefetcher, decoder:
            chunks = ChunkReader(decoder, section.entries, start, stages.flow_cache, *devices)
            if start.is_guessed:
                video.save_guess(section, chunks.guess())
            for chunk in chunks:
                _check_unchanged(source)
                prefetcher.submit(partial(stages.compute, chunk, on_advance), stages.write)
                if ends_before(chunk.rows.stop):
                    return None
        _check_unchanged(source)
        ending = Ending(chunks.row_count, decoder.duration_seconds, decoder.damage)
        video.save_ending(section, ending)
        return ending

    def join(self, video: SplitVideo, ending: Ending) -> None:
        """Write a video's files, from a first section that has reached its end."""
        # The feature files appear last, so that all else that a finished video needs is there.
        if ending.damage:
            self.workspace.set_problem(video.sha256, Problem(state="partial", reason=ending.damage))
        self.workspace.clear_problem(video.sha256, "failed")
        if flow_cache := self._flow_cache(video, video.first_section):
            flow_cache.finish()
        times = video.grid.row_times(ending.row_count, ending.duration_seconds)
        chunks = video.chunks(0, ending.row_count)
        for entry in video.first_section.entries:
            entry.finish(chunks, times, find_stream(entry.recipe.stream, entry.recipe.model).width)
        video.folders.remove()

    def _flow_cache(self, video: SplitVideo, section: Section) -> FlowEntry | None:
        if video.flow_recipe is None:
            return None
        folder = self.workspace.flow_folder
        return FlowEntry(folder, video.sha256, video.flow_recipe, self.flow_budget, section.name)


def _check_unchanged(source: VideoFile) -> None:
    if source.changed:
        raise VideoError("it changed while it was being read; run again")


@dataclass(frozen=True)
class _ComputedChunk:
    """A computed chunk is ready to be written, and may still lie on the device."""

    rows: range
    resume_point: bytes
    features_by_entry: dict[FeatureEntry, Tensor]  # each (T, D)
    new_flow: NewFlow | None  # uncropped; None if there is none, or the flow cache is full


class _VideoStages:
    """These are the two stages that follow the reading of a video's chunk: compute and write."""

    def __init__(self, engine: Engine, video: SplitVideo, flow_cache: FlowEntry | None) -> None:
        self.flow_cache = flow_cache
        self._engine = engine
        self._crop_px = video.first_section.entries[0].recipe.crop_px
        self._flow_recipe = video.flow_recipe
        self._fields: Tensor | None = None  # (N, 2, crop, crop), of the last chunk that had any

    def compute(self, chunk: Chunk, on_advance: OnAdvance) -> _ComputedChunk:
        """Solve the chunk's missing flow, and run the network of each entry that lacks it."""
        new_fields = self._update_fields(chunk.flow) if chunk.flow else None
        features_by_entry = {}
        for entry, input_indices in chunk.input_indices.items():
            inputs = self._fields if entry.recipe.flow else chunk.frames
            assert inputs is not None
            network = self._engine.networks[entry.recipe.stream]
            features_by_entry[entry] = network(inputs, input_indices)
        new_flow = None
        if chunk.flow and new_fields is not None and self._engine.flow_budget.has_room():
            new_flow = NewFlow(chunk.flow.new_pairs, new_fields)
        handed_over = {entry: hand_over(values) for entry, values in features_by_entry.items()}
        if features_by_entry:
            on_advance(chunk.rows.start, chunk.seconds)
        return _ComputedChunk(chunk.rows, chunk.resume_point, handed_over, new_flow)

    def write(self, chunk: _ComputedChunk) -> None:
        """Store the chunk's new flow, and then its features."""
        if self.flow_cache and chunk.new_flow:
            chunk.new_flow.store(self.flow_cache)
        for entry, values in chunk.features_by_entry.items():
            entry.add_rows(chunk.rows, fetch(values), chunk.resume_point)

    def _update_fields(self, flow: FlowInputs) -> Tensor | None:
        """Put the chunk's cropped fields together on the networks' device.

        Returns:
            The fields that had to be solved, uint8 (N, 2, H, W), or None if there were none.
        """
        assert self._flow_recipe is not None
        parts, new_fields = [flow.cached_fields], None
        if self._fields is not None:
            parts.append(self._fields[flow.carried_indices])
        if flow.grey_frames is not None:
            assert self._engine.solver is not None
            bound_px = self._flow_recipe.bound_px
            new_fields = self._engine.solver(flow.grey_frames, flow.first_frame_indices, bound_px)
            parts.append(crop_fields(new_fields, self._crop_px))
        self._fields = torch.cat([part.to(self._engine.device) for part in parts])
        return new_fields
