"""Gives a run the decisions of reviews, together with its label file."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from pipeline.annotations.collection import Annotations
from pipeline.annotations.decisions import Decisions
from pipeline.annotations.reviewed_labels import report_decisions, with_decisions
from pipeline.annotations.reviewed_videos import files_in_place
from pipeline.core.devices import Device
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.extraction.collection import FeatureCollection
from pipeline.extraction.features import features_of_sources
from pipeline.extraction.planning import Plan
from pipeline.storage.journal import VideoKey
from pipeline.storage.recipes import StreamRecipe
from pipeline.training.settings import ModelChoice
from pipeline.training.supervision import check_labels_serve, classes_of, training_part
from pipeline.videos.files import VideoFile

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
        self, features: FeatureCollection, labels: Annotations, model: ModelChoice, device: Device
    ) -> tuple[FeatureCollection, Annotations]:
        """Add the reviewed videos of other folders, and report those that cannot be had.

        Their features are cached, or else are extracted if the files are where they were reviewed.
        A video that has left this folder, or was overwritten in it, is no longer trained on.

        Returns:
            The features with those videos, and the labels without the other absent ones.
        """
        cached, lacking = {}, {}
        for name, key in self.decisions.absent.items():
            # Fine-tuning reads a video's frames too.
            if not name.startswith("../") or model.settings.tunes_backbone:
                continue
            sha256 = self.decisions.sha256(key)
            if sha256 and features.workspace.has_sound(sha256, features.recipes):
                cached[name] = sha256
            elif name in labels:
                lacking[name] = key
        cached |= _extract_in_place(lacking, features, device)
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


def _extract_in_place(
    key_by_name: Mapping[str, VideoKey], features: FeatureCollection, device: Device
) -> dict[str, str]:
    """Extract decided videos as a collection's were, and return the digests of those now cached.

    The workspace goes on following its own folder, and a video that fails does not stop the run.
    """
    workspace = features.workspace
    recipes = tuple(recipe for recipe in features.recipes if isinstance(recipe, StreamRecipe))
    files = files_in_place(key_by_name, workspace) if recipes else []
    if files:
        logger.info(f"Extracting {counted(len(files), 'video')} with decisions in other folders")
    # A video that states no rate keeps the one that it has had, whatever this command was given.
    files_by_fps: defaultdict[Fraction | None, list[VideoFile]] = defaultdict(list)
    for file in files:
        known_fps = workspace.timings.source_fps(file.sha256)
        files_by_fps[known_fps or key_by_name[file.name].source_fps].append(file)
    plan = Plan(features.feature_set, recipes)
    sha256_by_name: dict[str, str] = {}
    for source_fps, batch in files_by_fps.items():
        try:
            extracted = features_of_sources(workspace, batch, plan, device, source_fps)
            sha256_by_name |= extracted.sha256_by_name
        except InputError as error:  # as when the crop lies outside their pictures
            logger.warning(str(error))
    return sha256_by_name
