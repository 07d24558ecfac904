"""Gathers what a run, a search or a file has predicted, as the timelines that the page shows.

A run has not predicted all the videos that it learnt from, nor those that came later. The review
needs their candidates too, so it predicts them once, and keeps them in the workspace.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Self

from pydantic import Field

from pipeline.core.errors import InputError
from pipeline.evaluation.provenance import EXAMPLE_SCORE
from pipeline.evaluation.provenance_files import check_rates_of_run, find_provenance
from pipeline.outputs.report.content import ReportContent, Timeline
from pipeline.outputs.report.of_file import content_of_file
from pipeline.storage.files import Record, write_text
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace
from pipeline.videos.given import VideoSource
from pipeline.videos.locating import locate_for_display


class FurtherPredictions(Record):
    """What one run finds in the videos that are not among its own results. It is only a cache.

    Attributes:
        model_sha256: The digest of the run's checkpoint.
        problems: Why each failed or partial video is so.
        source_fps_by_sha256: The rate by which each video that states none was timed.
    """

    model_sha256: str = ""
    videos: list[Timeline] = Field(default_factory=list)
    problems: dict[str, str] = Field(default_factory=dict)
    source_fps_by_sha256: dict[str, Fraction] = Field(default_factory=dict)

    @classmethod
    def of_run(cls, run: RunFolder, workspace: Workspace) -> Self:
        """Read those that are kept for this run, which may be none."""
        model_sha256 = workspace.digests.sha256(run.checkpoint)
        with suppress(InputError):
            kept = cls.load(_cache_path(workspace))
            rates = kept.source_fps_by_sha256.items()
            has_same_rates = all(workspace.timings.source_fps(key) == fps for key, fps in rates)
            if kept.model_sha256 == model_sha256 and has_same_rates:
                return kept
        return cls(model_sha256=model_sha256)

    def keep(self, workspace: Workspace) -> None:
        """Store them, in place of those of any other run."""
        write_text(_cache_path(workspace), self.model_dump_json())


def _cache_path(workspace: Workspace) -> Path:
    return workspace.review_folder / "predictions.json"


@dataclass(frozen=True)
class Predicted:
    """This is all that a run or a file says of videos.

    Attributes:
        content: Its page. Each timeline has its video's digest, if that is on record.
        further: The timelines that a review has predicted with the same run.
        sha256: The digest of the run's checkpoint, or of the file.
        results: The file with the ranked segments.
        run: The run, if it is one.
    """

    content: ReportContent
    further: FurtherPredictions
    sha256: str
    results: Path
    run: RunFolder | None = None

    @classmethod
    def of(
        cls,
        source: RunFolder | Path,
        workspace: Workspace,
        videos: VideoSource | None,
        source_fps: Fraction | None = None,
    ) -> Self:
        """Read a run or a file. A file's videos are first looked for in `videos`.

        Raises:
            InputError: The run is unfinished, or the file holds no predictions.
        """
        if isinstance(source, Path):
            content = content_of_file(
                source, workspace, videos, None, source_fps=source_fps, keeps_imported=True
            )
            if source == workspace.latest_search:
                content.run = content.method = "find"
            _add_digests(content, source, workspace)
            return cls(content, FurtherPredictions(), workspace.digests.sha256(source), source)
        if not source.report_content.exists():
            raise InputError(f"{source.path} is not scored yet; repeat its `pipeline run`")
        content = ReportContent.of_run(source)
        content.run = source.name
        check_rates_of_run(source, workspace)
        _add_digests(content, source.predictions, workspace)
        further = FurtherPredictions.of_run(source, workspace)
        return cls(content, further, further.model_sha256, source.results, source)

    def files(self, workspace: Workspace) -> dict[str, Path]:
        """Find the files of the videos in `content`, by name, as far as they are at hand."""
        if self.run:
            return locate_for_display(self.content.known_videos(self.run), workspace)
        return {video.name: video.path for video in self.content.videos if video.path}

    def timelines(self, sha256_by_name: Mapping[str, str | None]) -> dict[str, Timeline]:
        """Return the predictions for these videos, which are told by their content if it is known.

        A video that has only the extents of its clicks was trained on, and so has no predictions.
        """
        predicted = [each for each in self.content.videos if not each.plateaus]
        all_timelines = [*self.further.videos, *predicted]
        by_both = {(each.name, each.sha256): each for each in all_timelines}
        by_sha256 = {each.sha256: each for each in all_timelines if each.sha256}
        found = {
            name: by_both.get((name, sha256))
            or by_sha256.get(sha256 or "")
            or by_both.get((name, None))
            for name, sha256 in sha256_by_name.items()
        }
        return {name: timeline for name, timeline in found.items() if timeline}

    def learnt_sha256s(self, workspace: Workspace) -> set[str]:
        """Return the digests of the videos that have shown the model what to find.

        Those are a run's training videos and their copies, or the videos of a search's examples.
        """
        sha256s = [each.sha256 for each in self.content.videos if self.has_example(each)]
        path = self.run.predictions if self.run else self.results
        if path.exists() and (stored := find_provenance(path, {}, workspace)):
            predicted = stored.record.videos.values()
            learnt = [*stored.record.trained_on.values()]
            learnt += [video for video in predicted if video.was_trained_on]
            identities = {video.identity for video in learnt} - {None}
            learnt += [video for video in predicted if video.identity in identities]
            sha256s += [video.sha256 for video in learnt]
        return set(filter(None, sha256s))

    def has_example(self, timeline: Timeline) -> bool:
        """Tell whether a video holds one of the examples that a search was given."""
        scores = (segment[3] for segment in timeline.segments)
        return self.content.are_candidates and EXAMPLE_SCORE in scores

    @property
    def problems(self) -> dict[str, str]:
        """Why each failed or partial video is so."""
        return self.content.problems | self.further.problems

    def unpredicted(self, sha256_by_name: Mapping[str, str | None]) -> list[str]:
        """List those of these videos that the run has yet to predict. A file has no more to say."""
        done = self.timelines(sha256_by_name).keys() | self.problems.keys()
        return [name for name in sha256_by_name if name not in done] if self.run else []


def _add_digests(content: ReportContent, predictions: Path, workspace: Workspace) -> None:
    """Give the timelines without a file, as of imported features, their recorded digests."""
    lacking = [timeline for timeline in content.videos if timeline.sha256 is None]
    if lacking and predictions.exists() and (stored := find_provenance(predictions, {}, workspace)):
        for timeline in lacking:
            if recorded := stored.record.videos.get(timeline.name):
                timeline.sha256 = recorded.sha256
