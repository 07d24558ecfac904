"""Brings the features of a list of videos up to date. A bad video is reported; the others finish.

A batch takes three steps, so that a command can stop, or store its choices, between them:

    batch = survey_videos(...)   # finds the work and estimates it; changes nothing
    batch = batch.prepared()     # the last step that refuses bad input
    extraction = batch.run()
"""

import logging
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

from joblib import cpu_count

from extractors.video.interface import MissingRateError, RegionError, VideoError
from pipeline.core.devices import Device, resolve_device
from pipeline.core.errors import InputError, look_up
from pipeline.core.wording import clock, counted
from pipeline.extraction.collection import FeatureCollection
from pipeline.extraction.costs import Capacity
from pipeline.extraction.estimate import Estimate, PendingVideo, estimate_work, lengths_seconds
from pipeline.extraction.planning import Plan
from pipeline.extraction.retiming import Retiming
from pipeline.extraction.running import JobRun, SaveNames
from pipeline.extraction.sampling import check_length, most_sections, picture_size
from pipeline.extraction.scheduling.cluster import RayExecutor
from pipeline.extraction.scheduling.executors import local_executor
from pipeline.extraction.scheduling.protocol import Executor, Job
from pipeline.extraction.weights import weights_file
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
    keeps_flow: bool | None = None  # whether to cache new flow, if not as `will_keep_flow` says
    logs_problems: bool = True  # whether to warn of each bad video, or leave that to the caller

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

    def choose_executor(self, sections: int) -> tuple[Executor, Capacity]:
        """Return the executor, and the hardware that so many videos, or sections, can use on it."""
        executor: Executor
        if self.ray:
            executor = RayExecutor(self.ray, self.device)
        else:
            executor = local_executor(resolve_device(self.device), self.workers, sections)
        with executor:
            slots = executor.slots()[:sections]
        if slots[0].device != "cpu":
            return executor, Capacity(slots[0].device, len(slots), sections)
        cores = sum(slot.cores for slot in slots) if self.ray else int(cpu_count())
        return executor, Capacity("cpu", cores, sections)

    def will_keep_flow(self, workspace: Workspace, device: str) -> bool:
        """Tell whether new flow is to be cached.

        An NVIDIA GPU solves a pair again sooner than a core compresses it, so there flow is kept
        only if the user has given the cache a size.
        """
        size_bytes = workspace.choices.flow_cache_bytes
        if self.keeps_flow is False or size_bytes == 0:
            return False
        return device != "cuda" or bool(self.keeps_flow or size_bytes)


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


def log_problem(video: str, problem: Problem) -> None:
    """Warn that a video has failed or is partial, and say why."""
    logger.warning(f"{video}: {problem.state}: {problem.reason}")


@dataclass(frozen=True)
class Batch:
    """A batch is a list of videos, with what `survey_videos` has found out about them."""

    workspace: Workspace
    plan: Plan
    sources: Sequence[VideoFile]
    execution: ExecutionOptions
    retiming: Retiming
    probes: Mapping[str, VideoInfo]  # of the videos that had to be opened, by name
    probe_errors: Mapping[str, VideoError]  # of those that did not open
    absent: frozenset[str]  # the videos that lack features, and whose files are not there
    seconds_by_name: Mapping[str, float]  # the whole lengths of the videos to extract
    executor: Executor | None  # None if no video needs extracting
    estimate: Estimate
    weights_by_stream: Mapping[str, Path] = field(default_factory=dict)  # set by `prepared`

    def prepared(self) -> "Batch":
        """Log the estimate, and return the batch with its weights.

        Raises:
            InputError: If the crop fits no video, the disk is too small, or weights are missing.
        """
        workspace, estimate = self.workspace, self.estimate
        if self.executor is None:
            self._check_region_fits_a_video()
            return self
        if estimate.possibly_cached and not estimate.fits_on_disk:
            return self.surveyed(identify_videos(self.sources, workspace.digests)).prepared()
        for line in str(estimate).splitlines():
            logger.info(line)
        estimate.check_disk()
        weights = {recipe.stream: weights_file(workspace, recipe) for recipe in self.plan.recipes}
        return replace(self, weights_by_stream=weights)

    def run(self, save_names: SaveNames = lambda sources: None) -> Extraction:
        """Extract what is missing, log each video's problem, and return the state of them all.

        Videos are hashed meanwhile. `save_names` is given them all whenever more have a digest.
        """
        extraction = self._extraction(save_names)
        if self.execution.logs_problems:
            logger.info(_summary(extraction))
        return extraction

    def _extraction(self, save_names: SaveNames) -> Extraction:
        workspace, recipes = self.workspace, self.plan.recipes
        problems: dict[str, Problem] = {}
        untold_seconds = dict(self.seconds_by_name)

        def report(source: VideoFile) -> None:
            is_news = source.name not in problems and not _was_mistaken(source)
            if is_news and (problem := self._problem(source)):
                problems[source.name] = problem
                if self.execution.logs_problems:
                    log_problem(source.name, problem)
            elif is_news and (seconds := untold_seconds.pop(source.name, None)):
                logger.debug(f"{source.name}: done, {clock(seconds)} of video")

        run = JobRun(workspace, self.sources, self._make_ready_to_extract, report, save_names)
        run.run(self._job(), self.executor, self.estimate)
        sources = [video.source for video in run.videos.values()]
        in_job = (run.videos[name] for name in self.seconds_by_name)
        extracted = {source.sha256 for source, needs_work in in_job if needs_work}
        # A video that only looked like a cached one, or like another of the job, is still to do.
        left, sha256_by_name = [], {}
        for source, needs_work in run.videos.values():
            if _was_mistaken(source) or (needs_work and source.sha256 not in extracted):
                left.append(replace(source, likely_sha256=None))
                continue
            if needs_work:  # as the copies of the job's videos did
                report(source)
            has_features = workspace.has_sound(source.sha256, recipes)
            if source.sha256 and has_features and not self._lacks_rate(source):
                sha256_by_name[source.name] = source.sha256
        workspace.digests.save()
        self.retiming.warn_of_unchecked(s for s in sources if s.name in sha256_by_name)
        computed = sum(sha256 in extracted for sha256 in sha256_by_name.values())
        if left:
            rest = self.surveyed(left).prepared()._extraction(lambda sources: None)
            sha256_by_name = dict(sorted((sha256_by_name | rest.sha256_by_name).items()))
            problems, computed = problems | rest.problems, computed + rest.computed
        return Extraction(
            workspace,
            self.plan.feature_set,
            recipes,
            sha256_by_name,
            problems,
            sources,
            computed=computed,
            estimate=self.estimate,
        )

    def _job(self) -> Job:
        sources = [source for source in self.sources if source.name in self.seconds_by_name]
        return Job(
            id=uuid.uuid4().hex,
            workspace=self.workspace.path.absolute(),
            sources=sorted(sources, key=lambda source: -self.seconds_by_name[source.name]),
            recipes=self.plan.recipes,
            weights_by_stream=self.weights_by_stream,
            decoder=self.execution.decoder,
            flow_budget_bytes=self.estimate.flow_budget_bytes,
            seconds_by_name=self.seconds_by_name,
            keeps_flow=self.execution.will_keep_flow(self.workspace, self.estimate.capacity.device),
        )

    def surveyed(self, sources: Sequence[VideoFile]) -> "Batch":
        """Return a batch like this one, of other videos."""
        source_fps = self.retiming.given_source_fps
        return survey_videos(self.workspace, sources, self.plan, self.execution, source_fps)

    def _check_region_fits_a_video(self) -> None:
        if any(self.workspace.has(s.expected_sha256, self.plan.recipes) for s in self.sources):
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

    def _make_ready_to_extract(self, source: VideoFile, check: Callable[[], None]) -> bool:
        """Drop a video's wrongly timed or damaged features, and tell whether to extract it.

        A video that needs extracting, but did not open, is recorded as failed.
        """
        workspace, recipes = self.workspace, self.plan.recipes
        probe, error = self.probes.get(source.name), self.probe_errors.get(source.name)
        if source.sha256 is None or _was_mistaken(source) or (probe is None and error is None):
            return False
        if probe is not None:
            self.retiming.settle(source, probe, check)
        if workspace.has_sound(source.sha256, recipes):
            return False
        for path in workspace.drop_damaged(source.sha256, recipes):
            logger.warning(f"{source.name}: {path} was damaged, and is computed again")
        if error is not None:
            workspace.set_problem(source.sha256, Problem(state="failed", reason=str(error)))
        return error is None


def _was_mistaken(source: VideoFile) -> bool:
    """Tell whether a video's hash has shown that it is not the one that it seemed to be."""
    return source.sha256 is not None and source.likely_sha256 not in (None, source.sha256)


def survey_videos(
    workspace: Workspace,
    sources: Sequence[VideoFile],
    plan: Plan,
    execution: ExecutionOptions,
    source_fps: Fraction | None = None,
) -> Batch:
    """Find out which videos need extracting, and what that will take. This changes nothing.

    Only videos that lack features, or whose features may have the wrong times, are opened. One
    that has no digest yet is taken for what it seems to be. `source_fps` is the frame rate of raw
    streams that state none.
    """
    retiming, recipes = Retiming(workspace, source_fps), plan.recipes
    readable = [replace(s, sha256=s.expected_sha256) for s in sources if not s.unreadable]
    lacking = {s.name for s in readable if not workspace.has_sound(s.sha256, recipes)}
    in_doubt = [s for s in readable if s.name in lacking or not retiming.is_settled(s)]
    opened = [source for source in in_doubt if source.path.exists()]
    outcomes = map_videos("Looking at", opened, partial(_probe, recipes[0], retiming))

    probes, probe_errors = {}, {}
    pending_by_content: dict[str, PendingVideo] = {}  # Of copies, only the first is extracted.
    for source, outcome in zip(opened, outcomes, strict=True):
        if isinstance(outcome, VideoError):
            probe_errors[source.name] = outcome
            continue
        probes[source.name] = outcome
        has_wrong_times = retiming.has_wrong_times(source, outcome)
        if source.name in lacking or has_wrong_times:
            video = PendingVideo(source, outcome, None if has_wrong_times else source.sha256)
            pending_by_content.setdefault(source.sha256 or source.sample or source.name, video)
    pending = list(pending_by_content.values())
    lengths = lengths_seconds(pending)

    executor, capacity = None, Capacity("cpu", int(cpu_count()))
    if pending:
        executor, capacity = execution.choose_executor(sum(map(most_sections, lengths)))
    keeps_flow = execution.will_keep_flow(workspace, capacity.device)
    estimate = estimate_work(
        workspace, pending, recipes, capacity, shards=execution.shards, keeps_flow=keeps_flow
    )
    if new_count := sum(video.source.sha256 is None for video in pending):
        unmatched_count = _count_unmatched_entries(workspace, recipes[0], readable)
        estimate = replace(estimate, possibly_cached=min(new_count, unmatched_count))
    return Batch(
        workspace=workspace,
        plan=plan,
        sources=sources,
        execution=execution,
        retiming=retiming,
        probes=probes,
        probe_errors=probe_errors,
        absent=frozenset(lacking - {source.name for source in opened}),
        seconds_by_name=dict(zip(estimate.work_by_name, lengths, strict=True)),
        executor=executor,
        estimate=estimate,
    )


def _count_unmatched_entries(
    workspace: Workspace, recipe: StreamRecipe, sources: Sequence[VideoFile]
) -> int:
    """Count the cached videos whose files would not be recognised, as their digests are lost."""
    entries = (workspace.features_folder / recipe.stream).glob(f"*-{recipe.fingerprint}.*")
    known = workspace.digests.known_sha256s | {s.sha256 for s in sources if s.sha256}
    return len({path.name[:32] for path in entries} - {sha256[:32] for sha256 in known})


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


def _summary(extraction: Extraction) -> str:
    done, videos = len(extraction.sha256_by_name), counted(len(extraction.sources), "video")
    cached = done - extraction.computed
    line = f"{done} of {videos} done: {extraction.computed} computed, {cached} already cached"
    partial_count = sum(problem.state == "partial" for problem in extraction.problems.values())
    return f"{line}; {partial_count} partial" if partial_count else line
