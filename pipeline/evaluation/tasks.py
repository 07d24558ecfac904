"""The three tasks, and all that differs between them once a method has given its results.

`evaluate`, `run` and validation all score through a `Task`, so that they cannot disagree.
"""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from pipeline.annotations.annotation import BOUNDARY, VideoAnnotation, true_instances
from pipeline.core.errors import InputError
from pipeline.core.segments import Segment
from pipeline.core.wording import counted, named
from pipeline.evaluation.boundaries import score_boundaries
from pipeline.evaluation.detection import average_precisions, score_detections
from pipeline.evaluation.matching import Truth, labelled_videos, unwatched_videos
from pipeline.evaluation.proposals import score_proposals
from pipeline.evaluation.protocols import PROTOCOLS, IouOption, Rules
from pipeline.evaluation.results import VideoResult
from pipeline.evaluation.scores import Scores, score_shortlist, score_tags

logger = logging.getLogger(__name__)

Results = Mapping[str, VideoResult]

_DETECTION_PROTOCOLS = tuple(name for name in PROTOCOLS if name != "gebd")


class Task(ABC):
    """What a method's results are: how they are scored, named in messages and drawn.

    Attributes:
        name: As `Method.task` and `--metric` give it.
        noun: What one result is called.
        has_classes: Whether the labels name the classes. If not, the one class is `BOUNDARY`.
        ranks_proposals: Whether the results hold proposals, which class scores can label.
        can_score_by_tags: Whether tags alone give some of its measures.
        truth_columns: The columns of a table that can serve as the truth.
        protocols: The protocols that `score` has rules for.
        run_protocols: Those that `score_run` has rules for.
    """

    name: str
    noun = "segment"
    has_classes = True
    ranks_proposals = False
    can_score_by_tags = False
    truth_columns = "video,label,start,end"
    protocols: Sequence[str]
    run_protocols: Sequence[str]

    def choose_rules(
        self,
        protocol: str,
        *,
        iou: IouOption = None,
        tolerance: Sequence[float] | None = None,
        fps: float | None = None,
        rows_per_second: float | str | Fraction | None = None,
        for_run: bool = False,
    ) -> Rules:
        """Turn a command's options into the rules for `score`, or for `score_run`.

        Raises:
            InputError: The protocol does not score this task, or a figure is out of range.
        """
        rules = Rules.from_options(protocol, iou, tolerance, fps, rows_per_second)
        fitting = self.run_protocols if for_run else self.protocols
        if protocol not in fitting:
            choices = ", ".join(fitting)
            raise InputError(f"{protocol} does not score {self.name}; use --protocol {choices}")
        return rules

    def can_score(self, truth: Truth) -> bool:
        """Say whether labels have the times that the task's main measure needs."""
        return any(annotation.spans for annotation in truth.values())

    def true_segments(
        self, annotation: VideoAnnotation, duration_seconds: float | None
    ) -> list[Segment]:
        """Return what a report draws as one video's truth."""
        return true_instances({annotation.video: annotation})

    def score(self, truth: Truth, results: Results, rules: Rules) -> Scores:
        """Score results by the task's measures, and log what the truth leaves unscored.

        Raises:
            InputError: The truth and the results do not fit each other or the protocol.
        """
        self._report_unscored(truth, results)
        return self._measure(truth, results, rules)

    @abstractmethod
    def score_run(
        self,
        labels: Truth,
        truth: Truth | None,
        results: Results,
        rules: Rules,
        *,
        is_cross_validated: bool = False,
    ) -> Scores:
        """Score a run by every measure that its labels allow, and log what they do not.

        Args:
            labels: The run's labels, of the videos that it did not train on.
            truth: Richer labels of those videos, if there are any.
            results: The results on those videos, and perhaps on others, which do not count.
            rules: As `choose_rules` gives them for a run.
            is_cross_validated: Whether the results are pooled over folds, so that no advice to
                use folds is needed.
        """

    @abstractmethod
    def validation_measure(self, truth: Truth) -> str | None:
        """Name the measure by which these videos can choose a checkpoint, if they can."""

    @abstractmethod
    def validation_score(self, truth: Truth, results: Results) -> float:
        """Return that measure in percent, under the default rules. Higher is better."""

    @abstractmethod
    def _measure(self, truth: Truth, results: Results, rules: Rules) -> Scores:
        """Compute the task's measures."""

    def _report_unscored(self, truth: Truth, results: Results) -> None:
        """Say in one line which videos, or parts of them, the scores leave out."""
        labelled = labelled_videos(truth)
        partly_watched = [video for video in labelled if not labelled[video].is_watched_throughout]
        without_spans = [
            video
            for video, annotation in labelled.items()
            if annotation.classes_without_spans and not annotation.boundaries
        ]
        videos_by_part = {
            "the whole of {}, marked as not watched": unwatched_videos(truth) & results.keys(),
            "the unwatched time of {}": partly_watched,
            "the times of classes with only clicks or tags in {}": (
                without_spans if self.can_score(truth) else []
            ),
        }
        parts = [
            part.format(f"{counted(len(videos), 'video')} ({named(sorted(videos))})")
            for part, videos in videos_by_part.items()
            if videos
        ]
        if parts:
            logger.warning(f"Not scored: {'; '.join(parts)}")


class Detection(Task):
    """Segments with a class, scored by mAP, by their short list, and by the videos' tags."""

    name = "detection"
    can_score_by_tags = True
    protocols: Sequence[str] = _DETECTION_PROTOCOLS
    run_protocols = _DETECTION_PROTOCOLS

    def score_run(
        self,
        labels: Truth,
        truth: Truth | None,
        results: Results,
        rules: Rules,
        *,
        is_cross_validated: bool = False,
    ) -> Scores:
        """Score the segments against the truth's spans, and the class scores against the labels."""
        suggests_folds = not is_cross_validated
        if truth is None or not self.can_score(truth):
            logger.info(
                "Localization cannot be scored: that takes --truth, with spans of unseen videos"
            )
            self._report_unscored(labels, results)
            scores = Scores(None, score_tags(labels, results), score_shortlist(labels, results))
            scored = labelled_videos(labels) or truth or {}
            return scores.with_events(scored, results, suggests_folds=suggests_folds)
        self._report_unscored(truth, results)
        results_in_truth = _of_videos_in(truth, results)
        scores = Scores(
            detection=score_detections(truth, results_in_truth, rules),
            tags=score_tags(labelled_videos(labels) or truth, results),
            shortlist=score_shortlist(truth, results_in_truth),
        )
        return scores.with_events(truth, results_in_truth, suggests_folds=suggests_folds)

    def validation_measure(self, truth: Truth) -> str | None:
        """Name detection mAP if there are spans, or else the mAP of the tags."""
        if self.can_score(truth):
            return "average mAP"
        return "tag mAP" if any(annotation.tags for annotation in truth.values()) else None

    def validation_score(self, truth: Truth, results: Results) -> float:
        """Return the mAP averaged over the default IoUs or, without spans, the tags' mAP."""
        if not self.can_score(truth):
            tag_scores = score_tags(truth, results)
            return tag_scores.map if tag_scores else 0
        scored = _of_videos_in(labelled_videos(truth), results)
        ranked = [segment for result in scored.values() for segment in result.ranked]
        return 100 * float(np.mean(list(average_precisions(truth, ranked, Rules()).values())))

    def _measure(self, truth: Truth, results: Results, rules: Rules) -> Scores:
        detection = score_detections(truth, results, rules) if self.can_score(truth) else None
        scores = Scores(detection, score_tags(truth, results))
        if not all(result.has_shortlist for result in results.values()):
            return scores
        shortlist = score_shortlist(truth, results)
        return replace(scores, shortlist=shortlist).with_events(truth, results)


class Proposals(Detection):
    """Segments ranked whatever their class, scored by recall. A run also labels them."""

    name = "proposals"
    ranks_proposals = True
    can_score_by_tags = False
    protocols = ("listed", "activitynet", "thumos14")

    def score_run(
        self,
        labels: Truth,
        truth: Truth | None,
        results: Results,
        rules: Rules,
        *,
        is_cross_validated: bool = False,
    ) -> Scores:
        """Add recall to the detection scores, by `listed` if the protocol has no rule for it."""
        scores = super().score_run(
            labels, truth, results, rules, is_cross_validated=is_cross_validated
        )
        if truth is None or not self.can_score(truth):
            return scores
        if rules.protocol.name == "thumos14":
            logger.info("Protocol thumos14 can give dense proposals a low mAP; compare with listed")
        elif rules.protocol.name not in self.protocols:
            rules = replace(rules, protocol=PROTOCOLS["listed"])
        proposals = score_proposals(truth, _of_videos_in(truth, results), rules)
        return replace(scores, proposals=proposals)

    def validation_measure(self, truth: Truth) -> str | None:
        """Name the area under the curve of AR@AN if there are spans."""
        return "AUC" if self.can_score(truth) else super().validation_measure(truth)

    def validation_score(self, truth: Truth, results: Results) -> float:
        """Return ActivityNet's AUC or, without spans, the tags' mAP."""
        if not self.can_score(truth):
            return super().validation_score(truth, results)
        return score_proposals(truth, results, Rules()).auc or 0

    def _measure(self, truth: Truth, results: Results, rules: Rules) -> Scores:
        return Scores(proposals=score_proposals(truth, results, rules))


class Boundaries(Task):
    """The instants at which one event gives way to the next, scored by F1."""

    name = "boundaries"
    noun = "boundary"
    has_classes = False
    truth_columns = "video,time"
    protocols = run_protocols = ("listed", "gebd")

    def can_score(self, truth: Truth) -> bool:
        """Say whether labels have boundaries, or spans whose ends can serve as those."""
        return any(annotation.boundaries or annotation.spans for annotation in truth.values())

    def true_segments(
        self, annotation: VideoAnnotation, duration_seconds: float | None
    ) -> list[Segment]:
        """Return the first annotator's boundaries, as segments of no length."""
        first_annotator = annotation.event_boundaries(duration_seconds or math.inf)[0]
        return [Segment(annotation.video, BOUNDARY, time, time) for time in first_annotator]

    def score_run(
        self,
        labels: Truth,
        truth: Truth | None,
        results: Results,
        rules: Rules,
        *,
        is_cross_validated: bool = False,
    ) -> Scores:
        """Score the boundaries against the truth, if there is any."""
        if truth is None or not self.can_score(truth):
            logger.info(
                "Boundaries cannot be scored: that takes --truth, with those of unseen videos"
            )
            return Scores()
        return self.score(truth, results, rules)

    def validation_measure(self, truth: Truth) -> str | None:
        """Name F1 if some video has a true boundary."""
        for annotation in truth.values():
            if any(annotation.event_boundaries(annotation.duration_seconds or math.inf)):
                return "F1"
        return None

    def validation_score(self, truth: Truth, results: Results) -> float:
        """Return the F1 within half a second."""
        return score_boundaries(truth, results, Rules()).f1

    def _measure(self, truth: Truth, results: Results, rules: Rules) -> Scores:
        return Scores(boundaries=score_boundaries(truth, results, rules))


TASKS: dict[str, Task] = {task.name: task for task in (Detection(), Proposals(), Boundaries())}


def _of_videos_in(truth: Truth, results: Results) -> dict[str, VideoResult]:
    """Leave out other splits' results, which a protocol that counts unlisted videos would fault."""
    return {video: results[video] for video in labelled_videos(truth) if video in results}
