"""Extracts videos for a Python program, with no workspace and with networks that stay loaded.

Each call runs the batch that `pipeline extract` runs, in a temporary workspace. What is worth
keeping from one call to the next stays in memory: the networks, and where their weights are.
"""

import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from pipeline.core.errors import InputError
from pipeline.extraction.batch import ExecutionOptions, Extraction, survey_videos
from pipeline.extraction.engine import KeptNetworks, keeping_networks
from pipeline.extraction.planning import FeatureOptions, Plan, choose_plan
from pipeline.storage.digests import Digests
from pipeline.storage.features import Features, StoredFeatures
from pipeline.storage.records import Choices
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile, stat_video
from pipeline.videos.finding import is_one_video
from pipeline.videos.given import absolute_path
from pipeline.videos.reader import DecoderName

_KEPT_EXTRACTORS = 4  # of `extract_features`, each with the networks of one feature set


class _UnsavedDigests(Digests):
    """These digests outlive the temporary workspaces, and are never written to one."""

    def save(self) -> None:
        """Do nothing."""


class Extractor:
    """An extractor lends out temporary workspaces, which share their networks and choices.

    A copy, such as a pool's worker gets, has the same choices and loads networks of its own.
    """

    def __init__(self, choices: Choices | None = None) -> None:
        self._networks: KeptNetworks = {}
        self._choices = choices or Choices()
        self._digests: Digests | None = None
        self._turn = threading.RLock()  # A network reuses its buffers, so threads take turns.

    def __reduce__(self) -> tuple[type[Self], tuple[Choices]]:
        return type(self), (self._choices,)

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """Give a workspace that is removed after the block, with all that was extracted to it."""
        with (
            self._turn,
            TemporaryDirectory(prefix="untrimmed-") as folder,
            keeping_networks(self._networks),
        ):
            workspace = Workspace(Path(folder, "workspace"))
            self._digests = self._digests or _UnsavedDigests(workspace.path)
            workspace.choices, workspace.digests = self._choices, self._digests
            yield workspace


def extract_here(
    workspace: Workspace,
    sources: Sequence[VideoFile],
    plan: Plan,
    options: FeatureOptions,
    decoder: DecoderName = "pyav",
    *,
    must_open: bool = False,
) -> Extraction:
    """Extract videos in this process, where the networks are, and keep no flow.

    Raises:
        InputError: The weights cannot be had or, with `must_open`, a video does not open.
    """
    execution = ExecutionOptions(options.device, decoder, workers=1, keeps_flow=False)
    batch = survey_videos(workspace, sources, plan, execution, options.source_rate())
    for source in sources if must_open else ():
        if fault := source.unreadable or batch.probe_errors.get(source.name):
            raise InputError(f"{source.path}: {fault}")
    return batch.prepared().run()


def video_name(video: Path) -> str:
    """Return a lone video's name, which a folder of frames has even if it is given as "."."""
    return absolute_path(video, Path.cwd()).name


def extract_one(
    workspace: Workspace,
    video: Path,
    plan: Plan,
    options: FeatureOptions,
    decoder: DecoderName = "pyav",
) -> tuple[StoredFeatures, str | None]:
    """Extract one video, and return its rows and, if only a part of it decodes, the reason.

    Raises:
        InputError: The video cannot be read, or the weights cannot be had.
    """
    if video.is_dir() and not is_one_video(video):
        raise InputError(
            f"{video} is a folder; give one video, or a folder of numbered JPEG, PNG, TIFF or BMP "
            "frames that holds no other videos and is not stored flow"
        )
    source = stat_video(video_name(video), video, workspace.digests)
    extraction = extract_here(workspace, [source], plan, options, decoder, must_open=True)
    problem = extraction.problems.get(source.name)
    if source.name not in extraction.sha256_by_name:
        raise InputError(f"{video}: {problem.reason if problem else 'it gave no features'}")
    return extraction.open(source.name), problem.reason if problem else None


def extract_features(video: Path, options: FeatureOptions, decoder: DecoderName) -> Features:
    """Return one video's features. The networks stay loaded for the next call.

    The options must give the rate, stride and crop, which would otherwise be the last call's.
    """
    weights = frozenset((options.weights or {}).items())
    with _shared_extractor(options.features, weights, options.device).workspace() as workspace:
        rows, damage = extract_one(
            workspace, video, choose_plan(workspace, options), options, decoder
        )
        return replace(rows.read(), damage=damage)


@functools.lru_cache(_KEPT_EXTRACTORS)
def _shared_extractor(*_networks_key: object) -> Extractor:
    return Extractor()
