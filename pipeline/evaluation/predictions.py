"""Defines what `predict` and `find` return, and where it may be saved."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.core.arguments import checks_types
from pipeline.core.errors import InputError
from pipeline.core.segments import Segment
from pipeline.core.wording import counted
from pipeline.evaluation.predictions_file import PredictionsFile, turn_to_write
from pipeline.evaluation.provenance import Provenance
from pipeline.evaluation.provenance_files import (
    is_unedited_prediction,
    remember_predictions,
    save_predictions,
)
from pipeline.evaluation.results import VideoResult, predictions_csv, read_results
from pipeline.evaluation.segment_list import SegmentList, problems_html
from pipeline.storage.records import Problem
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class Predictions:
    """What a run or a search finds in each video. An empty list means that it found nothing.

    Attributes:
        found: Each video's results, by its name. A failed video has none.
        problems: The videos that failed or are partial, by name.
        provenance: The classes, and each video's content, length and status.
        sources: The video files, unless the features are imported.
    """

    found: dict[str, VideoResult]
    problems: dict[str, Problem]
    provenance: Provenance
    sources: Sequence[VideoFile] = ()

    @property
    def shortlist(self) -> dict[str, list[Segment]]:
        """The segments that pass their class's threshold, by video."""
        return {video: result.shortlist for video, result in self.found.items()}

    @property
    def ranked(self) -> dict[str, list[Segment]]:
        """Every candidate segment, overlapping ones included, by video."""
        return {video: result.ranked for video, result in self.found.items()}

    @checks_types
    def segments(self, *, ranked: bool = False) -> SegmentList:
        """Return all the videos' short lists as one list or, with `ranked`, every candidate."""
        return SegmentList.of(self.found, self.provenance.classes, ranked=ranked)

    def to_pandas(self, *, ranked: bool = False) -> "DataFrame":
        """Return the `segments` as a table, with the columns of the CSV."""
        return self.segments(ranked=ranked).to_pandas()

    def plot(
        self, videos: str | Iterable[str] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw the short lists as a timeline, as `SegmentList.plot` does."""
        return self.segments().plot(videos, ax=ax)

    def _repr_html_(self) -> str:
        return self.segments()._repr_html_() + problems_html(self.problems)

    def __repr__(self) -> str:
        segments = counted(sum(map(len, self.shortlist.values())), "segment")
        problems = counted(len(self.problems), "problem")
        return f"<Predictions: {segments} in {counted(len(self.found), 'video')}, {problems}>"

    def __str__(self) -> str:
        return predictions_csv(self.found).removesuffix("\n")

    def without(self, videos: Iterable[str]) -> "Predictions":
        """Return the predictions of all but the videos with these names."""
        names = set(videos)
        recorded = {k: video for k, video in self.provenance.videos.items() if k not in names}
        return Predictions(
            {name: result for name, result in self.found.items() if name not in names},
            {name: problem for name, problem in self.problems.items() if name not in names},
            self.provenance.model_copy(update={"videos": recorded}),
            [source for source in self.sources if source.name not in names],
        )

    def save(self, out: Path | str | None, workspace: Workspace) -> None:
        """Write them to `out`, if there is one, and let the workspace remember their videos.

        An earlier file there is kept if it was edited, or has results of videos that are gone.
        """
        if out is None:
            text = predictions_csv(self.found)
        else:
            with turn_to_write(Path(out)):
                with suppress(InputError):  # A damaged record is about to be replaced.
                    earlier = PredictionsFile.read(Path(out), workspace)
                    earlier.keep_if_irreplaceable(self.provenance.videos)
                text = save_predictions(Path(out), self.found, self.provenance)
        remember_predictions(text, self.provenance, workspace)


def check_destination(out: Path | str | None) -> None:
    """Check that predictions may be written to a path. They replace only earlier predictions.

    Raises:
        InputError: The path has another suffix, or its file holds something else, such as labels.
    """
    if out is None:
        return
    path = Path(out)
    if path.suffix.lower() not in (".csv", ".json"):
        raise InputError(f"--out {path} should end in .csv (the short list) or .json (all ranked)")
    if path.exists() and path.stat().st_size and not is_unedited_prediction(path):
        try:
            read_results(path)
        except InputError as error:
            raise InputError(
                f"{path} holds something other than predictions; choose another --out"
            ) from error
