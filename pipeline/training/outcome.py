"""Defines what a run returns: its scores, those of several seeds, and the files that hold them."""

import html
import json
import logging
import statistics
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.core.wording import counted, printable
from pipeline.evaluation.detection import DetectionScores
from pipeline.evaluation.provenance import Provenance
from pipeline.evaluation.provenance_files import save_predictions
from pipeline.evaluation.results import VideoResult, proposals_json, videos_csv
from pipeline.evaluation.scores import Scores
from pipeline.evaluation.segment_list import SegmentList, problems_html
from pipeline.storage.files import FORMAT_VERSION
from pipeline.storage.outputs import Outputs
from pipeline.storage.records import Problem
from pipeline.storage.runs import RunFolder

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

logger = logging.getLogger(__name__)

# By the name of a score: its "mean", "std", "values" and, if it depends on one, "protocol".
Spread = dict[str, dict[str, object]]


@dataclass(frozen=True)
class CheckpointChoice:
    """Says which checkpoint a run kept, and why."""

    iteration: int  # 0 for weights trained elsewhere
    chosen_by: str  # such as "average mAP on 6 val videos"
    on_scored_videos: bool  # whether the videos that chose it were scored too


@dataclass(frozen=True)
class Fold:
    """One fold of a cross-validation, and the model that learnt from the other folds.

    Attributes:
        videos: All that this model has predicted: every video of the fold's groups.
        scores: Its scores on the labelled ones.
        thresholds: The confidence from which its segments of each class are on the short list.
        unlearnt_classes: The classes of which the other folds have no example.
    """

    videos: Sequence[str]
    scores: Scores
    thresholds: dict[str, float]
    unlearnt_classes: Sequence[str]


@dataclass(frozen=True)
class FoldScores:
    """What a cross-validated run has beside its pooled scores.

    Attributes:
        folds: The folds, in order.
        test: The scores on the test split, which is in no fold, if there is one.
    """

    folds: Sequence[Fold]
    test: Scores | None

    def spread(self) -> Spread:
        """Return each score's values over the folds, their mean and sample standard deviation."""
        return _spread([fold.scores for fold in self.folds])

    def as_json(self) -> dict[str, object]:
        """Return the keys that cross-validation adds to `metrics.json`."""
        folds = [
            {
                "videos": fold.videos,
                "figures": fold.scores.figures(),
                "thresholds": fold.thresholds,
                "unlearnt_classes": fold.unlearnt_classes,
            }
            for fold in self.folds
        ]
        test = self.test and self.test.as_json()
        return {"folds": folds, "fold_spread": self.spread(), "test": test}

    def describe(self, pooled_text: str) -> str:
        """Lay out the pooled scores, their spread over the folds, and those of the test split."""
        lines = [f"Pooled over {len(self.folds)} folds, by models that never saw a video's group:"]
        lines += pooled_text.splitlines()
        spread = self.spread()
        # The averages stand for the figures at each IoU and budget, which metrics.json has.
        if main := {name: spread[name] for name in spread if not name.startswith(("mAP@", "AR@"))}:
            lines += ["", "From fold to fold (mean and standard deviation):", *_spread_lines(main)]
        if test_text := self.test and str(self.test):
            lines += ["", "On the test split, which is in no fold:", test_text]
        return "\n".join(lines)


@dataclass(frozen=True)
class Run:
    """A trained and scored run. Its text is what `pipeline run` prints.

    Attributes:
        path: The run's folder.
        seed: The seed of its training.
        scores: Whichever scores the labels allow, on videos that were not trained on.
        checkpoint: How its checkpoint was chosen.
        thresholds: The confidence from which each class's segments are on the short list.
        problems: The videos that failed or are partial, by name.
        repeats: The same run with the following seeds, if several were asked for.
        folds: The folds, if it is cross-validated. Its scores are then pooled over those.
        segments: The short lists of the videos that it has predicted, as in its predictions.csv.
    """

    path: Path
    seed: int
    scores: Scores
    checkpoint: CheckpointChoice
    thresholds: dict[str, float]
    problems: dict[str, Problem]
    repeats: Sequence["Run"] = ()
    folds: FoldScores | None = None
    segments: SegmentList = field(default_factory=SegmentList, repr=False, compare=False)

    @property
    def detection(self) -> DetectionScores | None:
        """The detection mAP, or None without true spans in videos that were not trained on."""
        return self.scores.detection

    def with_folds(self, scores_text: str) -> str:
        """Add to a text of the run's scores what its folds show, if it has any."""
        return self.folds.describe(scores_text) if self.folds else scores_text

    def spread(self) -> Spread:
        """Return each score's values over the seeds, their mean and sample standard deviation."""
        return _spread([run.scores for run in (self, *self.repeats)])

    def to_pandas(self) -> "DataFrame":
        """Return the `segments` as a table, with the columns of the CSV."""
        return self.segments.to_pandas()

    def plot(
        self, videos: str | Iterable[str] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw the `segments` as a timeline, as `SegmentList.plot` does."""
        return self.segments.plot(videos, ax=ax)

    def _repr_html_(self) -> str:
        timeline = self.segments._repr_html_() if self.segments.duration_by_video else ""
        return f"<pre>{html.escape(str(self))}</pre>{timeline}{problems_html(self.problems)}"

    def __str__(self) -> str:
        lines = self.with_folds(str(self.scores)).splitlines()
        if lines and self.checkpoint.on_scored_videos:
            lines.append("These videos also chose the checkpoint, so their scores flatter it")
        if spread := self.spread():
            seeds = counted(1 + len(self.repeats), "seed")
            lines = [f"Seed {self.seed}:", *lines, f"Over {seeds}, on the same videos:"]
            lines += _spread_lines(spread)
        folder = RunFolder(self.path)
        lines += [f"Segments: {folder.predictions}", f"Report: {folder.report}"]
        return "\n".join(map(printable, lines))

    def save(self, results: Mapping[str, VideoResult], provenance: Provenance) -> None:
        """Write the predictions and scores, in place of all those of an earlier command."""
        folder = RunFolder(self.path)
        metrics = {
            "format_version": FORMAT_VERSION,
            **self.scores.as_json(),
            "checkpoint": asdict(self.checkpoint),
            "thresholds": self.thresholds,
            **(self.folds.as_json() if self.folds else {}),
        }
        has_test_scores = self.folds and self.folds.test
        if (
            metrics["protocol"] is None
            and not has_test_scores
            and _was_scored_against_truth(folder)
        ):
            logger.warning(
                f"The earlier scores in {folder.metrics} are dropped, as this command has no truth "
                "for them; repeat it with --truth to have them again"
            )
        folder.remove_results()
        save_predictions(folder.results, results, provenance)
        save_predictions(folder.predictions, results, provenance)
        outputs = Outputs(folder.path)
        if any(result.proposals for result in results.values()):
            outputs.write_text(folder.proposals, proposals_json(results))
        outputs.write_text(folder.videos, videos_csv(results))
        outputs.write_text(folder.metrics, json.dumps(metrics, indent=1) + "\n")

    def save_spread(self) -> None:
        """Write the scores over all the seeds to seeds.json, if there are several."""
        if not self.repeats:
            return
        scores = self.scores.as_json()
        document = {
            "format_version": FORMAT_VERSION,
            "runs": {run.path.name: run.seed for run in (self, *self.repeats)},
            "protocol": scores["protocol"],
            "videos": scores["videos"],
            **self.spread(),
        }
        text = json.dumps(document, indent=1) + "\n"
        Outputs(self.path).write_text(RunFolder(self.path).seeds, text)


def _spread(all_scores: Sequence[Scores]) -> Spread:
    """Summarize each figure that at least two of the scores have."""
    all_figures = [scores.figures() for scores in all_scores]
    protocols = ChainMap(*(scores.protocol_by_figure() for scores in all_scores))
    spread: Spread = {}
    for name in dict.fromkeys(name for figures in all_figures for name in figures):
        values = [figures[name] for figures in all_figures if name in figures]
        if len(values) > 1:
            mean, deviation = statistics.mean(values), statistics.stdev(values)
            spread[name] = {"mean": mean, "std": deviation, "values": values}
            if name in protocols:
                spread[name]["protocol"] = protocols[name]
    return spread


def _spread_lines(spread: Spread) -> list[str]:
    lines = []
    for name, figure in spread.items():
        protocol = f", protocol {figure['protocol']}" if "protocol" in figure else ""
        lines.append(f"  {name:<23}{figure['mean']:6.2f} \u00b1 {figure['std']:.2f}{protocol}")
    return lines


def _was_scored_against_truth(folder: RunFolder) -> bool:
    try:
        return bool(json.loads(folder.metrics.read_bytes())["protocol"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False
