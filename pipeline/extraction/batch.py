"""Brings a list of videos up to date. A bad one is reported, and the others finish."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from extractors.video.errors import VideoError
from pipeline.console import VideoProgress, counted, say
from pipeline.devices import Device, resolve_device
from pipeline.extraction.sources import Source
from pipeline.extraction.weights import weights_file
from pipeline.storage.flow import FlowBudget
from pipeline.storage.recipes import StreamRecipe
from pipeline.storage.workspace import Problem, Workspace

if TYPE_CHECKING:
    from extractors.video.footage import Opener
    from pipeline.extraction.engine import Engine


@dataclass(frozen=True)
class Extraction:
    """The state of a command's videos, by name."""

    sha256_by_name: dict[str, str]  # those with features, partial ones included
    problems: dict[str, Problem]  # failed or partial, now or in an earlier run
    computed: int
    sources: Sequence[Source] = ()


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
        return Extraction(ready, self._problems, computed, self._sources)

    def _probe(self, source: Source) -> None:
        from extractors.video.decoder import Video

        try:
            with Video(source.path) as video:
                next(video.shown(self._recipes[0].short_side_px)).frame.rgb  # noqa: B018
                self._pending.append((source, video.stated_seconds))
        except VideoError as error:
            self._fail(source, error)

    def _engine(self, budget: FlowBudget, open_video: "Opener") -> "Engine":
        from extractors.flow.solvers import choose_solver
        from pipeline.extraction.engine import Engine

        precisions = " and ".join(sorted({net.precision for net in self._networks.values()}))
        say(f"Extracting {counted(len(self._pending), 'video')} on {self._device}, in {precisions}")
        solver = None
        if any(recipe.flow for recipe in self._recipes):
            solver = choose_solver(self._device)
            say(f"Flow: {solver.path}")
        workspace, recipes, networks = self._workspace, self._recipes, self._networks
        return Engine(workspace, recipes, networks, self._device, solver, budget, open_video)

    def _work(self) -> None:
        from extractors.video.nvdec import Decoder
        from pipeline.extraction.decoders import lane_count, nvdec_seats

        workspace, decoder = self._workspace, Decoder(nvdec_seats(self._device))
        budget = FlowBudget.of(workspace.flow_folder, workspace.choices.flow_cache_bytes)
        engine = self._engine(budget, decoder.open)
        copies = defaultdict(list)  # by content, which has one set of entries and so one writer
        for source, _ in self._pending:
            copies[source.sha256].append(source)
        stated = {s.name: seconds for s, seconds in self._pending if copies[s.sha256][0] is s}
        with VideoProgress("Extracting", stated) as bar:

            def finished(source: Source, error: VideoError | None) -> None:
                for copy in copies[source.sha256]:
                    if error:
                        self._fail(copy, error)
                    else:
                        self._report(copy)
                bar.finish(source.name)

            engine.extract(
                [same[0] for same in copies.values()],
                lane_count(self._device),
                lambda source, *seconds: bar.advance_video(source.name, *seconds),
                finished,
            )
        say(f"Extracted {bar.summary}")
        if on_engine := sum(map(bool, decoder.frames_from_engine)):
            say(f"NVDEC decoded {counted(on_engine, 'video')}")
        if budget.exceeded and workspace.choices.flow_cache_bytes != 0:
            say("The flow cache is full (--flow-cache), so some flow was used but not kept")

    def _fail(self, source: Source, error: VideoError) -> None:
        assert source.sha256 is not None
        self._workspace.set_problem(source.sha256, Problem(state="failed", reason=str(error)))
        self._report(source)

    def _report(self, source: Source, otherwise: Problem | None = None) -> None:
        if problem := problem_of(self._workspace, source, self._recipes) or otherwise:
            self._problems[source.name] = problem
            say(f"{source.name}: {problem.state}: {problem.reason}")
