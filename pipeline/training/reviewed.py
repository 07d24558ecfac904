"""Gives a run the decisions of reviews, together with its label file."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

from pipeline.annotations.collection import Annotations
from pipeline.annotations.decisions import Decisions
from pipeline.annotations.reviewed_labels import report_decisions, with_decisions
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.extraction.collection import FeatureCollection
from pipeline.training.settings import ModelChoice
from pipeline.training.supervision import check_labels_serve, classes_of, training_part

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReviewedLabels:
    """A label file, which may be empty, and the decisions that go with it.

    Attributes:
        wants_boundaries: Whether the method learns from boundaries.
    """

    of_file: Annotations
    decisions: Decisions
    wants_boundaries: bool

    @cached_property
    def labels(self) -> Annotations:
        """The two as one, including the videos that are not at hand."""
        labels = with_decisions(self.of_file, self.decisions, boundaries=self.wants_boundaries)
        # Messages name the path, and there may be no label file.
        return labels if self.of_file else replace(labels, path=self.decisions.journal.path)

    @cached_property
    def videos(self) -> frozenset[str]:
        """The videos that have decisions of any kind."""
        return frozenset(self.decisions.decided_videos)

    @cached_property
    def elsewhere(self) -> set[str]:
        """The labelled videos that are not at hand."""
        return self.labels.keys() - self.decisions.videos.keys()

    def with_other_folders(
        self, features: FeatureCollection, labels: Annotations, model: ModelChoice
    ) -> tuple[FeatureCollection, Annotations]:
        """Add the reviewed videos of other folders whose features are cached, and report the rest.

        A video that has left this folder, or was overwritten in it, is no longer trained on.

        Returns:
            The features with those videos, and the labels without the other absent ones.
        """
        cached = {}
        for name, key in self.decisions.absent.items():
            sha256 = self.decisions.sha256(key)
            # Fine-tuning reads a video's frames too.
            can_serve = name.startswith("../") and not model.settings.tunes_backbone
            if can_serve and sha256 and features.workspace.has_sound(sha256, features.recipes):
                cached[name] = sha256
        labels = labels.of_videos(labels.keys() - (self.elsewhere - cached.keys()))
        report_decisions(self.decisions, labels, boundaries=self.wants_boundaries)
        self.check_serve(labels, model)
        cached = {name: sha256 for name, sha256 in cached.items() if name in labels}
        return replace(features, sha256_by_name=features.sha256_by_name | cached), labels

    def check_serve(self, labels: Annotations, model: ModelChoice) -> None:
        """Raise an InputError if a method can learn nothing from these labels."""
        training = training_part(labels)
        if not (
            self.of_file.labelled() or classes_of(training.values()) or training.has_boundaries
        ):
            raise InputError(
                "there is nothing to learn from yet; accept or mark some events in videos that are "
                "not held out"
            )
        check_labels_serve(training, model.settings.learns_from)

    def report_unsought(self, model: ModelChoice) -> None:
        """Name the classes of which some watched time says nothing, and say what follows."""
        training = training_part(self.labels)
        classes = classes_of(training.values())
        by_video = {video: each.unsought.intersection(classes) for video, each in training.items()}
        videos = [video for video, unsought in by_video.items() if unsought]
        if not videos:
            return
        unsought = named(sorted(set().union(*by_video.values())))
        fact = f"Nobody has looked for {unsought} in the watched time of "
        fact += counted(len(videos), "training video")
        if model.settings.learns_from == "any":
            logger.info(f"{fact}, which teaches only the other classes")
        else:
            logger.warning(
                f"{fact}, which {model.method} therefore cannot use; watch it again, "
                "or use a bare `pipeline run`, or --no-decisions"
            )
