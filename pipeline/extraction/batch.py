"""Brings the features of a list of videos up to date. A bad video is reported; the others finish.

A batch takes three steps, so that a command can stop, or store its choices, between them:

    batch = survey_videos(...)   # finds the work and estimates it; changes nothing
    batch = batch.prepared()     # the last step that refuses bad input
    extraction = batch.run()
"""

import logging
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Self, get_args

from joblib import cpu_count

from extractors.video.interface import MissingRateError, RegionError, VideoError
from pipeline.core.devices import Device, resolve_device
from pipeline.core.errors import InputError, look_up
from pipeline.core.progress import VideoProgress
from pipeline.core.wording import counted
from pipeline.extraction.collection import FeatureCollection
from pipeline.extraction.estimate import Capacity, Estimate, estimate_work, lengths_seconds
from pipeline.extraction.planning import Plan
from pipeline.extraction.retiming import Retiming
from pipeline.extraction.sampling import check_length, picture_size
from pipeline.extraction.scheduling import run_job
from pipeline.extraction.scheduling.cluster import RayExecutor
from pipeline.extraction.scheduling.executors import local_executor
from pipeline.extraction.scheduling.protocol import Advanced, Executor, Job, Settled
from pipeline.extraction.weights import weights_file
from pipeline.storage.files import abandoned
from pipeline.storage.recipes import StreamRecipe
from pipeline.storage.records import Problem
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile, identify_videos, map_videos
from pipeline.videos.reader import DecoderDiedError, DecoderName, VideoInfo, VideoReader

logger = logging.getLogger(__name__)

_MAX_WORKERS = 256


@dataclass(frozen=True, kw_only=True)
class Extraction(FeatureCollection):
    """An extraction is the collection that a batch leaves, with an account of the work."""

    computed: int  # how many of the videos were not cached already
    estimate: Estimate  # of the work that there was to do


@dataclass(frozen=True)
class ExecutionOptions:
    """These options say what does the work. None of them is part of a recipe.

    Raises:
        InputError: If one is out of range, or names a device or decoder that is not here.
    """

    device: Device = "auto"
    decoder: DecoderName = "pyav"
    workers: int | None = None  # the number of local processes, if not the default
    ray: str | None = None  # the address of a Ray cluster to run on
    shards: int = 1  # how many commands like this one share the disk

    def __post_init__(self) -> None:
        look_up(self.decoder, dict.fromkeys(get_args(DecoderName)), "decoder")
        if self.decoder == "decord" and not find_spec("decord"):
            raise InputError('--decoder decord needs it; run pip install "untrimmed[decord]"')
        if self.workers is not None and not 1 <= self.workers <= _MAX_WORKERS:
            raise InputError(f"--workers takes 1 to {_MAX_WORKERS}")
        if self.ray == "local":
            raise InputError("--ray joins a running cluster; for this machine alone, drop it")
        if self.device != "auto" and not self.ray:
            resolve_device(self.device)

    def choose_executor(self, video_count: int) -> tuple[Executor, Capacity]:
        """Return the executor for this many videos, and how much hardware they can use on it."""
        executor: Executor
        if self.ray:
            executor = RayExecutor(self.ray, self.device)
        else:
            executor = local_executor(resolve_device(self.device), self.workers, video_count)
        with executor:
            slots = executor.slots()[:video_count]
        if slots[0].device != "cpu":
            return executor, Capacity(slots[0].device, len(slots))
        cores = sum(slot.cores for slot in slots) if self.ray else int(cpu_count())
        return executor, Capacity("cpu", cores)


def problem_of(
    workspace: Workspace, source: VideoFile, recipes: Sequence[StreamRecipe]
) -> Problem | None:
    """Return a video's problem: its damage if it has these features, or else its last failure."""
    if source.unreadable:
        return Problem(state="failed", reason=source.unreadable)
    if source.sha256 is None:
        return None
    has_features = workspace.has(source.sha256, recipes)
    return workspace.problem(source.sha256, "partial" if has_features else "failed")


@dataclass(frozen=True)
class Batch:
    """A batch is a list of videos, with what `survey_videos` has found out about them."""

    workspace: Workspace
    plan: Plan
    sources: Sequence[VideoFile]
    decoder: DecoderName
    retiming: Retiming
    probes: Mapping[str, VideoInfo]  # of the videos that had to be opened, by name
    probe_errors: Mapping[str, VideoError]  # of those that did not open
    absent: frozenset[str]  # the videos that lack features, and whose files are not there
    executor: Executor | None  # None if no video needs extracting
    estimate: Estimate
    weights_by_stream: Mapping[str, Path] = field(default_factory=dict)  # set by `prepared`

    def prepared(self) -> Self:
        """Log the estimate, and return the batch with its weights and its videos' digests.

        Raises:
            InputError: If the crop fits no video, the disk is too small, or weights are missing.
        """
        workspace, recipes = self.workspace, self.plan.recipes
        weights_by_stream = {}
        if self.executor is None:
            self._check_region_fits_a_video()
        else:
            for line in str(self.estimate).splitlines():
                logger.info(line)
            self.estimate.check_disk()
            for recipe in recipes:
                weights_by_stream[recipe.stream] = weights_file(workspace, recipe)
        sources = identify_videos(self.sources, workspace.digests)
        return replace(self, sources=sources, weights_by_stream=weights_by_stream)

    def run(self) -> Extraction:
        """Extract what is missing, log each video's problem, and return the state of them all."""
        workspace, recipes = self.workspace, self.plan.recipes
        problems: dict[str, Problem] = {}

        def report(source: VideoFile) -> None:
            if source.name not in problems and (problem := self._problem(source)):
                problems[source.name] = problem
                logger.warning(f"{source.name}: {problem.state}: {problem.reason}")

        pending = []
        for source in self.sources:
            if self._make_ready_to_extract(source):
                pending.append(source)
            else:
                report(source)
        try:
            if pending:
                self._extract(pending, report)
            sha256_by_name = {
                source.name: source.sha256
                for source in self.sources
                if source.sha256
                and not self._lacks_rate(source)
                and workspace.has_sound(source.sha256, recipes)
            }
        finally:
            workspace.digests.save()
        self.retiming.warn_of_unchecked(s for s in self.sources if s.name in sha256_by_name)
        extraction = Extraction(
            workspace,
            self.plan.feature_set,
            recipes,
            sha256_by_name,
            problems,
            self.sources,
            computed=sum(source.name in sha256_by_name for source in pending),
            estimate=self.estimate,
        )
        logger.info(_summary(extraction))
        return extraction

    def _check_region_fits_a_video(self) -> None:
        if any(self.workspace.has(source.sha256, self.plan.recipes) for source in self.sources):
            return
        for name, error in self.probe_errors.items():
            if isinstance(error, RegionError):
                raise InputError(f"{name}: {error}")

    def _lacks_rate(self, source: VideoFile) -> bool:
        """Tell whether a video states no frame rate, so that any features are from a guess."""
        return isinstance(self.probe_errors.get(source.name), MissingRateError)

    def _problem(self, source: VideoFile) -> Problem | None:
        if source.name in self.absent:  # no fault of the video's, and so not on record
            missing = Problem(state="failed", reason="not there; give --videos DIR")
            return problem_of(self.workspace, source, self.plan.recipes) or missing
        if self._lacks_rate(source):  # any features are kept, in case the guess proves right
            return Problem(state="failed", reason=str(self.probe_errors[source.name]))
        return problem_of(self.workspace, source, self.plan.recipes)

    def _make_ready_to_extract(self, source: VideoFile) -> bool:
        """Drop a video's wrongly timed or damaged features, and tell whether to extract it.

        A video that needs extracting, but did not open, is recorded as failed.
        """
        workspace, recipes = self.workspace, self.plan.recipes
        probe, error = self.probes.get(source.name), self.probe_errors.get(source.name)
        if source.sha256 is None or (probe is None and error is None):
            return False
        if probe is not None:
            self.retiming.settle(source, probe)
        if workspace.has_sound(source.sha256, recipes):
            return False
        for path in workspace.drop_damaged(source.sha256, recipes):
            logger.warning(f"{source.name}: {path} was damaged, and is computed again")
        if error is not None:
            workspace.set_problem(source.sha256, Problem(state="failed", reason=str(error)))
        return error is None

    def _extract(self, pending: Sequence[VideoFile], report: Callable[[VideoFile], None]) -> None:
        """Have the workers extract these videos, and `report` each as soon as it is settled."""
        workspace, recipes = self.workspace, self.plan.recipes
        # Copies of a video share their cache entries, so only the first is extracted.
        copies_by_sha256 = defaultdict(list)
        for source in pending:
            copies_by_sha256[source.sha256].append(source)
        unsettled = {copies[0].name: copies[0] for copies in copies_by_sha256.values()}
        lengths = lengths_seconds([self.probes[name] for name in unsettled])
        seconds_by_name = dict(zip(unsettled, lengths, strict=True))
        job = Job(
            id=uuid.uuid4().hex,
            workspace=workspace.path.absolute(),
            sources=sorted(unsettled.values(), key=lambda source: -seconds_by_name[source.name]),
            recipes=recipes,
            weights_by_stream=self.weights_by_stream,
            decoder=self.decoder,
            flow_budget_bytes=self.estimate.flow_budget_bytes,
            seconds_by_name=seconds_by_name,
            keeps_flow=workspace.choices.flow_cache_bytes != 0,
        )
        progress = VideoProgress("Extracting", seconds_by_name)
        counted_seconds: dict[str, dict[int, float]] = defaultdict(dict)  # by video and first row

        def settle(source: VideoFile) -> None:
            del unsettled[source.name]
            counted_seconds.pop(source.name, None)
            for copy in copies_by_sha256[source.sha256]:
                report(copy)
            workspace.has_sound(source.sha256, recipes)  # verified while the system has it cached
            progress.finish(source.name)

        def on_progress(event: Advanced | Settled) -> None:
            source = unsettled.get(event.video)
            if source is None or source.sha256 is None:
                return
            if isinstance(event, Advanced):
                chunks = counted_seconds[source.name]
                if not (event.computed_seconds or event.cached_seconds):
                    progress.advance_video(source.name, 0, -chunks.pop(event.first_row, 0))
                elif event.first_row not in chunks:
                    chunks[event.first_row] = event.computed_seconds + event.cached_seconds
                    progress.advance_video(
                        source.name, event.computed_seconds, event.cached_seconds
                    )
            # A network file system may show this machine the outcome later than the worker's.
            elif workspace.has(source.sha256, recipes) or job.has_failed_at(
                workspace, source.sha256
            ):
                settle(source)

        _remove_abandoned_files(workspace, recipes)
        assert self.executor is not None
        with progress:
            remarks = run_job(self.executor, job, on_progress)
            for source in list(unsettled.values()):
                settle(source)
        for line in (f"Extracted {progress.summary}", *remarks):
            logger.info(line)
        self.estimate.record_speed(workspace, progress.worked, progress.elapsed_seconds)


def survey_videos(
    workspace: Workspace,
    sources: Sequence[VideoFile],
    plan: Plan,
    execution: ExecutionOptions,
    source_fps: Fraction | None = None,
) -> Batch:
    """Find out which videos need extracting, and what that will take. This changes nothing.

    Only videos that lack features, or whose features may have the wrong times, are opened. New
    ones need not be identified yet. `source_fps` is the frame rate of raw streams that state none.
    """
    retiming = Retiming(workspace, source_fps)
    readable = [source for source in sources if not source.unreadable]
    lacking = {s.name for s in readable if not workspace.has_sound(s.sha256, plan.recipes)}
    in_doubt = [s for s in readable if s.name in lacking or not retiming.is_settled(s)]
    opened = [source for source in in_doubt if source.path.exists()]
    outcomes = map_videos("Looking at", opened, partial(_probe, plan.recipes[0], retiming))

    probes, probe_errors, pending = {}, {}, []
    for source, outcome in zip(opened, outcomes, strict=True):
        if isinstance(outcome, VideoError):
            probe_errors[source.name] = outcome
            continue
        probes[source.name] = outcome
        if source.name in lacking or retiming.has_wrong_times(source, outcome):
            pending.append((source, outcome))

    executor, capacity = None, Capacity("cpu", int(cpu_count()))
    if pending:
        executor, capacity = execution.choose_executor(len(pending))
    return Batch(
        workspace=workspace,
        plan=plan,
        sources=sources,
        decoder=execution.decoder,
        retiming=retiming,
        probes=probes,
        probe_errors=probe_errors,
        absent=frozenset(lacking - {source.name for source in opened}),
        executor=executor,
        estimate=estimate_work(workspace, pending, plan.recipes, capacity, execution.shards),
    )


def _probe(
    recipe: StreamRecipe,
    retiming: Retiming,
    source: VideoFile,
    raise_if_stopped: Callable[[], None],
) -> VideoInfo | VideoError:
    """Open a video in a decoding process, and return what its header says, or why it is bad."""
    video = VideoReader(source.path, raise_if_stopped, retiming.source_fps(source))
    try:
        try:
            header = video.probe(picture_size(recipe))
        except DecoderDiedError:  # which may have been the machine's doing
            header = video.probe(picture_size(recipe))
        check_length(header.stated_seconds or 0, recipe.grid)
    except VideoError as error:
        return error
    return header


def _remove_abandoned_files(workspace: Workspace, recipes: Sequence[StreamRecipe]) -> None:
    """Remove the temporary files that killed workers have left in the caches."""
    stream_folders = [workspace.features_folder / recipe.stream for recipe in recipes]
    for folder in (workspace.flow_folder, *stream_folders):
        for path in abandoned(folder.glob(".*.tmp")):
            path.unlink(missing_ok=True)


def _summary(extraction: Extraction) -> str:
    done, videos = len(extraction.sha256_by_name), counted(len(extraction.sources), "video")
    cached = done - extraction.computed
    line = f"{done} of {videos} done: {extraction.computed} computed, {cached} already cached"
    partial_count = sum(problem.state == "partial" for problem in extraction.problems.values())
    return f"{line}; {partial_count} partial" if partial_count else line
