"""Brings a list of videos up to date. A bad one is reported, and the others finish."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from extractors.video.errors import VideoError
from pipeline.console import Progress, clock, counted, say
from pipeline.devices import Device, resolve_device
from pipeline.extraction.sources import Source
from pipeline.extraction.weights import weights_file
from pipeline.storage.flow import FlowBudget
from pipeline.storage.recipes import StreamRecipe
from pipeline.storage.workspace import Problem, Workspace

if TYPE_CHECKING:
    from pipeline.extraction.engine import Engine

_GUESSED_SECONDS = 60.0  # for the progress bar, when no header states a length


@dataclass(frozen=True)
class Extraction:
    """The state of a command's videos, by name."""

    sha256_by_name: dict[str, str]  # those with features, partial ones included
    problems: dict[str, Problem]  # failed or partial, now or in an earlier run
    computed: int


def problem_of(
    workspace: Workspace, source: Source, recipes: Sequence[StreamRecipe]
) -> Problem | None:
    """A problem counts where it is the outcome for these features."""
    if source.sha256 is None:
        return Problem(state="failed", reason=source.unreadable)
    problem = workspace.problem(source.sha256)
    expected = "partial" if workspace.has(source.sha256, recipes) else "failed"
    return problem if problem and problem.state == expected else None


class Batch:
    """Making one finds the work and loads the networks: all that bad input can go wrong in."""

    def __init__(
        self,
        workspace: Workspace,
        sources: Sequence[Source],
        recipes: Sequence[StreamRecipe],
        device: Device,
    ) -> None:
        self._workspace, self._sources, self._recipes = workspace, sources, recipes
        self._problems: dict[str, Problem] = {}
        self._pending: list[tuple[Source, float | None]] = []  # with the stated length in seconds
        self._finished = 0
        if device != "auto":
            resolve_device(device)
        for source in sources:
            if source.sha256 is None or workspace.has(source.sha256, recipes):
                self._report(source)
            elif not source.path.exists():  # no fault of the video's, so not recorded
                self._report(source, Problem(state="failed", reason="not there; give --videos DIR"))
            else:
                self._probe(source)
        if self._pending:
            files = {recipe.stream: weights_file(workspace, recipe) for recipe in recipes}
            from pipeline.extraction.engine import load_network

            self._device = resolve_device(device)
            self._networks = {s: load_network(s, path, self._device) for s, path in files.items()}

    def run(self) -> Extraction:
        if self._pending:
            self._work()
        ready = {
            source.name: source.sha256
            for source in self._sources
            if source.sha256 and self._workspace.has(source.sha256, self._recipes)
        }
        computed = sum(source.name in ready for source, _ in self._pending)
        partial = sum(problem.state == "partial" for problem in self._problems.values())
        say(
            f"{len(ready)} of {counted(len(self._sources), 'video')} done: {computed} computed, "
            f"{len(ready) - computed} already cached" + (f"; {partial} partial" if partial else "")
        )
        return Extraction(ready, self._problems, computed)

    def _probe(self, source: Source) -> None:
        from extractors.video.decoder import Video

        try:
            with Video(source.path) as video:
                next(video.shown(self._recipes[0].short_side_px)).frame.rgb  # noqa: B018
                self._pending.append((source, video.stated_seconds))
        except VideoError as error:
            self._fail(source, error)

    def _work(self) -> None:
        from extractors.flow.tvl1 import TVL1
        from pipeline.extraction.engine import Engine

        workspace = self._workspace
        budget = FlowBudget.of(workspace.flow_folder, workspace.choices.flow_cache_bytes)
        stated = [seconds for _, seconds in self._pending if seconds]
        typical_seconds = statistics.median(stated or [_GUESSED_SECONDS])
        jobs = [(source, seconds or typical_seconds) for source, seconds in self._pending]
        say(f"Extracting {counted(len(jobs), 'video')} on {self._device}")

        def describe(speed: float) -> str:
            return f"{self._finished}/{len(jobs)} videos, {speed:.1f}x real time"

        with TVL1() as solver, Progress("Extracting", sum(s for _, s in jobs), describe) as bar:
            engine = Engine(workspace, self._recipes, self._networks, solver, budget)
            for source, expected_seconds in jobs:
                self._extract(engine, source, expected_seconds, bar)
        say(
            f"Extracted {clock(bar.worked)} of video in {clock(bar.elapsed_seconds)}, "
            f"{bar.worked / bar.elapsed_seconds:.1f}x real time"
        )
        if budget.exceeded and workspace.choices.flow_cache_bytes != 0:
            say("The flow cache is full (--flow-cache), so some flow was used but not kept")

    def _extract(
        self, engine: "Engine", source: Source, expected_seconds: float, bar: Progress
    ) -> None:
        before = bar.worked + bar.skipped
        try:
            engine.extract(source, bar.advance)
        except VideoError as error:
            self._fail(source, error)
        else:
            self._report(source)
        self._finished += 1
        bar.total += bar.worked + bar.skipped - before - expected_seconds
        bar.advance()

    def _fail(self, source: Source, error: VideoError) -> None:
        assert source.sha256 is not None
        self._workspace.set_problem(source.sha256, Problem(state="failed", reason=str(error)))
        self._report(source)

    def _report(self, source: Source, otherwise: Problem | None = None) -> None:
        if problem := problem_of(self._workspace, source, self._recipes) or otherwise:
            self._problems[source.name] = problem
            say(f"{source.name}: {problem.state}: {problem.reason}")
