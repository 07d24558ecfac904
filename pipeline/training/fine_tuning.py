"""Trains a method's backbone with it, on pictures. The tuned weights then make new features."""

import itertools
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import cv2
import h5py
import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from extractors.backbones.streams import find_stream
from extractors.backbones.tsn import Tsn
from extractors.flow.quantise import STILL
from extractors.flow.solvers import choose_solver
from extractors.video.interface import VideoError
from extractors.video.pixels import Pixels, to_grey
from models.contract import Method, Settings
from models.data import Rows
from pipeline.core.devices import Device
from pipeline.core.errors import InputError
from pipeline.core.progress import each_video
from pipeline.extraction.collection import FeatureCollection
from pipeline.extraction.engine import NewFlow
from pipeline.extraction.features import features_of_sources, with_weights
from pipeline.extraction.planning import Plan
from pipeline.extraction.sampling import picture_size
from pipeline.extraction.weights import weights_file
from pipeline.storage.files import replacing
from pipeline.storage.flow import FlowBudget, FlowEntry
from pipeline.storage.hdf5 import reading_h5, writing_h5
from pipeline.storage.recipes import StreamRecipe
from pipeline.storage.runs import RunFolder
from pipeline.training.data import Example, TrainingData
from pipeline.videos.reader import VideoReader

_JPEG_QUALITY = 95
_PAIRS_AT_ONCE = 256  # of frames, for the flow solver
_TIME_SLACK_SECONDS = 0.002  # A container may round a video's length to the millisecond.


def tunable_recipe(features: FeatureCollection, settings: Settings) -> StreamRecipe:
    """Return the recipe of the stream whose backbone is to be tuned.

    Raises:
        InputError: The features are imported, have several streams, or cannot be tuned.
    """
    recipe, *others = features.recipes
    if (
        others
        or not isinstance(recipe, StreamRecipe)
        or not find_stream(recipe.stream, recipe.model).tunable
    ):
        raise InputError(
            "fine_tune takes videos and one stream of bninception or resnet50; "
            f"give --features {settings.default_features}, or --set fine_tune=false"
        )
    return recipe


@contextmanager
def tuning(
    method: Method[Any, Any], data: TrainingData, folder: RunFolder, device: str
) -> Iterator[list[Rows]]:
    """Lend the method its backbone, and yield the training examples as pictures.

    If the block succeeds, the tuned weights are saved in the run's folder.
    """
    recipe = tunable_recipe(data.features, method.settings)
    weights = weights_file(data.features.workspace, recipe)
    backbone = Tsn(recipe.stream, weights, recipe.stride_frames)
    paths = {source.name: source.path for source in data.features.sources}
    pictures = [
        _pictures(data, example, paths[example.video], recipe, folder, device)
        for example in each_video("Preparing pictures", data.training, len(data.training))
    ]
    with method.using_backbone(backbone):
        yield pictures
    state = backbone.trunk.state_dict()
    tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
    with replacing(folder.backbone) as file:
        file.write(safetensors.torch.save(tensors))
    shutil.rmtree(folder.frames, ignore_errors=True)


def tuned_weights(folder: RunFolder) -> Path:
    """Return the file of a run's tuned backbone, or raise an InputError if it is missing."""
    if not folder.backbone.is_file():
        raise InputError(f"{folder.backbone} is missing; copy the run's whole folder")
    return folder.backbone


def with_tuned_features(
    data: TrainingData, settings: Settings, folder: RunFolder, device: str
) -> TrainingData:
    """Extract every video's features with a run's tuned backbone, and return the data on those."""
    features, workspace = data.features, data.features.workspace
    recipe = with_weights(workspace, tunable_recipe(features, settings), tuned_weights(folder))
    plan = Plan(features.feature_set, (recipe,))
    features_of_sources(workspace, features.sources, plan, cast(Device, device))
    return replace(data, features=replace(features, recipes=plan.recipes))


def _decoded(video: VideoReader, recipe: StreamRecipe) -> Iterator[Pixels]:
    """Yield every frame, uint8 (H, W, 3), at the recipe's rate and in its framing."""
    with video:
        for frame in video.frames(recipe.fps, picture_size(recipe)):
            yield frame.rgb


def _pictures(
    data: TrainingData,
    example: Example,
    path: Path,
    recipe: StreamRecipe,
    folder: RunFolder,
    device: str,
) -> Rows:
    """Prepare the frames, or the stacks of flow, that an example's rows show."""
    workspace, sha256 = data.features.workspace, example.video_sha256
    video = VideoReader(path, source_fps=workspace.timings.source_fps(sha256))
    excerpt = data.open(example)
    start_seconds, end_seconds = excerpt.times[0, 0], excerpt.times[-1, 1]
    frame_count = math.ceil((end_seconds - _TIME_SLACK_SECONDS) * recipe.fps)
    stop_frame = frame_count if len(excerpt) in excerpt.cut_rows else None
    frames = slice(round(start_seconds * recipe.fps), stop_frame)
    try:
        if recipe.flow is None:
            store = folder.frames / f"{sha256[:32]}.h5"
            if not store.exists():
                _store_jpegs(_decoded(video, recipe), store)
            return _Frames(store, frames)
        # Training needs every field, so the cache's budget does not apply.
        cache = FlowEntry(workspace.flow_folder, sha256, recipe.flow, FlowBudget(2**62))
        if not np.isin(np.arange(frame_count - 1), cache.pairs).all():
            _complete_flow(cache, video, recipe, device)
        return _FlowStacks(cache, recipe, frames)
    except VideoError as error:
        raise InputError(f"fine_tune needs {path}: {error}") from error


def _store_jpegs(frames: Iterator[Pixels], store: Path) -> None:
    """Write RGB frames to one file as JPEGs, which is what TSN was trained on."""
    options = (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY)
    with writing_h5(store) as h5:
        jpegs = h5.create_dataset("jpegs", (0,), h5py.vlen_dtype("u1"), maxshape=(None,))
        for index, rgb in enumerate(frames):
            jpegs.resize((index + 1,))
            jpegs[index] = cv2.imencode(".jpg", rgb[..., ::-1], options)[1]


def _complete_flow(cache: FlowEntry, video: VideoReader, recipe: StreamRecipe, device: str) -> None:
    """Solve every pair of frames whose flow the cache lacks, and add it."""
    assert recipe.flow is not None
    solver = choose_solver(device)
    cached = set(cache.pairs.tolist())
    pairs = itertools.pairwise(map(to_grey, _decoded(video, recipe)))
    missing = ((index, pair) for index, pair in enumerate(pairs) if index not in cached)
    added_count = 0
    while batch := dict(itertools.islice(missing, _PAIRS_AT_ONCE)):
        greys = torch.from_numpy(np.stack([grey for pair in batch.values() for grey in pair]))
        first_frames = list(range(0, len(greys), 2))
        fields = solver(greys.to(solver.device), first_frames, recipe.flow.bound_px)
        NewFlow(list(batch), fields).store(cache)
        added_count += len(batch)
    cache.finish()
    if len(cache.pairs) < len(cached) + added_count:
        raise InputError(f"the flow of {video.path} did not fit on the disk; free some space")


class _Frames:
    """A stretch of a video's stored frames. Indexing N of them gives uint8 (N, 1, 3, H, W)."""

    def __init__(self, store: Path, frames: slice) -> None:
        self._store = store
        with reading_h5(store) as h5:
            self._frames = np.arange(len(h5["jpegs"]))[frames]

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, frames: slice | NDArray[np.int64]) -> Tensor:
        with reading_h5(self._store) as h5:
            jpegs = [h5["jpegs"][frame] for frame in self._frames[frames]]
        bgr = np.stack([np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)) for jpeg in jpegs])
        return torch.from_numpy(bgr).permute(0, 3, 1, 2).flip(1)[:, None]


class _FlowStacks:
    """The flow around each frame of a stretch. Indexing N frames gives uint8 (N, 5, 2, H, W).

    Near either end, a stack is moved so that it lies within the stretch.
    """

    def __init__(self, cache: FlowEntry, recipe: StreamRecipe, frames: slice) -> None:
        self._cache = cache
        self._side_px = recipe.short_side_px
        self._depth = find_stream(recipe.stream).inputs
        self._frames = range(int(cache.pairs.max(initial=-1)) + 2)[frames]

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, frames: slice | NDArray[np.int64]) -> Tensor:
        pair_count = len(self) - 1
        firsts = np.arange(len(self))[frames] - self._depth // 2
        if not pair_count:  # A single frame has no motion.
            shape = (len(firsts), self._depth, 2, self._side_px, self._side_px)
            return torch.full(shape, STILL, dtype=torch.uint8)
        firsts = firsts.clip(0, max(pair_count - self._depth, 0))
        stacks = (firsts[:, None] + np.arange(self._depth)).clip(max=pair_count - 1)
        stacks += self._frames.start
        fields = self._cache.read(np.unique(stacks).tolist())
        pixels = np.array([[fields[pair] for pair in stack] for stack in stacks.tolist()])
        return torch.from_numpy(pixels)
