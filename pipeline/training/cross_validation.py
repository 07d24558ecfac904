"""Cross-validates an experiment by group, so that its training videos are predicted and scored too.

The run's own model is trained as always. Each fold then gets a model of its own, which learns from
the other folds, sets its own thresholds, and predicts every video of the fold's groups.
"""

import logging
import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

from pipeline.annotations.collection import Annotations
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.evaluation.results import VideoResult
from pipeline.evaluation.scores import Scores
from pipeline.storage.runs import RunCard, RunFolder
from pipeline.training.checkpoints import reusable_run, working_folder
from pipeline.training.data import TrainingData
from pipeline.training.detector import Detector
from pipeline.training.experiment import Assessment, Experiment, count_classified
from pipeline.training.extents import Extents
from pipeline.training.fitting import fit
from pipeline.training.groups import GroupedVideos
from pipeline.training.outcome import Fold, FoldScores
from pipeline.training.supervision import TRAINING_SPLITS, classes_of
from pipeline.videos.names import top_folder

logger = logging.getLogger(__name__)

_FOLD_SPLITS = (*TRAINING_SPLITS, "val")
_DEALING_SEED = 0  # The folds are the same for every seed and method, so that their scores compare.


def with_test_split(
    labels: Annotations, truth: Annotations | None, identities: Mapping[str, str]
) -> Annotations:
    """Give labels without a split the truth's test videos, with their groups. The rest train."""
    if labels.splits or truth is None:
        return labels.with_missing_splits()
    videos = GroupedVideos.of(labels, truth, identities, {})
    tested = videos.in_groups(videos.groups_of(truth.labelled().in_split("test")))
    splits = {video: "test" if video in tested else "train" for video in videos.labelled}
    return labels.with_splits(splits)


def check_fold_count(
    count: int, labels: Annotations, truth: Annotations | None, identities: Mapping[str, str]
) -> None:
    """Raise an InputError if there are fewer groups to train on than folds."""
    group_count = len(_foldable(labels, truth, identities).tags_by_group())
    if group_count < count:
        fewer = f"give --folds {group_count}, or " if group_count > 1 else ""
        raise InputError(
            f"--folds {count} needs as many groups outside any test split, and the labels have "
            f"{group_count} (a video without a group is one); {fewer}label videos of other groups"
        )


def _foldable(
    labels: Annotations, truth: Annotations | None, identities: Mapping[str, str]
) -> GroupedVideos:
    """Link the videos, and count only those outside the test split as labelled."""
    videos = GroupedVideos.of(labels, truth, identities, {})
    return replace(videos, labelled=labels.labelled().in_split(*_FOLD_SPLITS))


@dataclass(frozen=True)
class CrossValidation(Experiment):
    """An experiment in which no video is predicted by a model that has learnt from its group."""

    fold_count: int = field(kw_only=True)
    is_cross_validated: ClassVar[bool] = True

    def remarks(self) -> list[str]:
        """Also say which classes are unknown to a fold's model, and what to label for that.

        Raises:
            InputError: There are too few groups, or a fold's model has nothing to learn from.
        """
        lines = super().remarks()
        for number, videos in enumerate(self._folds, 1):
            if unlearnt := self._unlearnt_classes(self._data_without(videos)):
                lines.append(
                    f"Only fold {number} has labels of {named(unlearnt)} to learn from, so its own "
                    "model cannot find them: they score as missed, and a summary leaves their "
                    f"counts empty in {counted(len(videos), 'video')}. Label them in another group"
                )
        if parted := self._parted_folders():
            lines.append(
                f"The folds part the videos of the folder {named(parted)}, which have no group. "
                "If a folder is one subject's, its scores are too good: add a column `group`"
            )
        return lines

    def _parted_folders(self) -> list[str]:
        """Return the top folders that are in several folds, though a summary takes each whole."""
        fold_counts: Counter[str] = Counter()
        for videos in self._folds:
            ungrouped = videos - self._group_names.keys()
            fold_counts.update({folder for folder in map(top_folder, ungrouped) if folder})
        return sorted(folder for folder, count in fold_counts.items() if count > 1)

    def _describe_copies(self) -> list[str]:
        listed = sorted({*self.labels.labelled(), *(self.truth.labelled() if self.truth else ())})
        identities = self._identities
        originals: dict[str, str] = {}
        return [
            f"{video} is a copy of {original}; one model predicts both, and they are scored once"
            for video in listed
            if video in identities
            and (original := originals.setdefault(identities[video], video)) != video
        ]

    @cached_property
    def _folds(self) -> list[set[str]]:
        """Each fold's videos: all that its groups have, labelled or not, and their copies."""
        check_fold_count(self.fold_count, self.labels, self.truth, self._identities)
        videos = _foldable(self.labels, self.truth, self._identities)
        folds = videos.folds(self.fold_count, _DEALING_SEED)
        return [fold | self.features.with_copies(fold) for fold in folds]

    @cached_property
    def _test_videos(self) -> set[str]:
        """The videos of the labels' or the truth's test split that no model learns from."""
        annotations = [*self.labels.values(), *(self.truth or {}).values()]
        tested = {annotation.video for annotation in annotations if annotation.split == "test"}
        learnt_from = self.labels.labelled().in_split(*_FOLD_SPLITS)
        tested |= self.features.with_copies(tested)
        return tested - learnt_from.keys() - self.features.with_copies(learnt_from)

    def _data_without(self, videos: Collection[str]) -> TrainingData:
        """Select the labels of the other folds, in which a val video remains one."""
        others = self.labels.of_videos(self.labels.keys() - set(videos))
        try:
            return replace(self, labels=others).training_data
        except InputError as error:
            raise InputError(
                f"without the fold of {named(sorted(videos))}, {self.model.method} has nothing to "
                "learn from; label actions in training videos of other groups too"
            ) from error

    def _unlearnt_classes(self, data: TrainingData) -> list[str]:
        if not self.model.task.has_classes:
            return []
        return sorted({*classes_of(self.training_data.training)} - {*classes_of(data.training)})

    def _assess(
        self, detector: Detector, data: TrainingData, folder: RunFolder, extents: Extents | None
    ) -> Assessment:
        """Train and score each fold's model, and pool their results with those of the run's own."""
        folder.folds.mkdir(exist_ok=True)
        results: dict[str, VideoResult] = {}
        right_by_video: dict[str, int] = {}  # of the true spans that are given their class

        def predict(model: Detector, model_data: TrainingData, videos: Collection[str]) -> None:
            results.update(self._predict(model, model_data, videos))
            if extents and self.truth:
                truth = self.truth.of_videos(videos)
                right_by_video.update(count_classified(model, model_data.features, truth) or {})

        def score(videos: Collection[str]) -> Scores:
            labels = self._without_copies(self.labels, videos)
            truth = None if self.truth is None else self._without_copies(self.truth, videos)
            scores = self._score(labels, truth, results, videos)
            if extents is None:
                return scores
            return self._with_click_scores(scores, right_by_video or None, truth or {}, extents)

        folds = []
        for number, videos in enumerate(self._folds, 1):
            logger.info(f"Fold {number} of {self.fold_count}: {counted(len(videos), 'video')}")
            fold_folder = folder.fold(number, self.fold_count)
            self._take_earlier_weights(folder, detector.card, number)
            fold_detector, fold_data = self._fit_fold(videos, detector.card.seed, fold_folder)
            predict(fold_detector, fold_data, videos)
            with _scoring_quietly():
                scores = score(videos - self._test_videos)
            if scores.clicks:  # The extents are those of the run's own model.
                scores = replace(scores, clicks=replace(scores.clicks, plateau_ious=None))
            thresholds = fold_detector.threshold_by_class
            folds.append(
                Fold(sorted(videos), scores, thresholds, self._unlearnt_classes(fold_data))
            )
        every_video = self.features.sha256_by_name.keys() | self.features.problems.keys()
        predict(detector, data, every_video - set().union(*self._folds))
        results = {video: results[video] for video in self.features.sha256_by_name}

        provenance = self._provenance(results, data.classes, trained=())
        for fold in folds:
            for video in results.keys() & fold.videos:
                provenance.videos[video].unlearnt_classes = [*fold.unlearnt_classes]
        test = score(self._test_videos & every_video) if self._test_videos else None
        pooled_videos = every_video - self._test_videos
        is_truth_only_of_test = self.truth and pooled_videos.isdisjoint(self.truth.labelled())
        with _scoring_quietly() if is_truth_only_of_test else nullcontext():
            pooled = score(pooled_videos)
        return Assessment(results, pooled, provenance, folds=FoldScores(folds, test))

    def _without_copies(self, annotations: Annotations, videos: Collection[str]) -> Annotations:
        """Select the labelled ones of some videos, with only the first of each set of copies."""
        labelled = annotations.labelled().of_videos(videos)
        first_by_identity = {
            self._identities.get(video, video): video for video in sorted(labelled, reverse=True)
        }
        return labelled.of_videos(first_by_identity.values())

    def _take_earlier_weights(self, folder: RunFolder, card: RunCard, number: int) -> None:
        """Start a fold from that of a run which differs only in settings that follow training."""
        target = folder.fold(number, self.fold_count).path
        if target.exists():
            return
        named_folder = RunFolder(folder.path.with_name(folder.name))
        earlier = reusable_run(named_folder, card, self.model.settings.tunes_backbone)
        if earlier and (source := earlier.fold(number, self.fold_count)).is_trained:
            unfinished = target.with_name(f"{target.name}~copy")
            shutil.copytree(source.path, unfinished, dirs_exist_ok=True)
            unfinished.rename(target)

    def _fit_fold(
        self, videos: Collection[str], seed: int, folder: RunFolder
    ) -> tuple[Detector, TrainingData]:
        """Train, resume or load a fold's model. One with other labels or settings is replaced."""
        detector, data = fit(self.model, self._data_without(videos), seed, folder, self.device)
        if (made_in := working_folder(folder, detector.card)) != folder:
            shutil.rmtree(folder.path, ignore_errors=True)
            made_in.path.rename(folder.path)
        return detector, data


@contextmanager
def _scoring_quietly() -> Iterator[None]:
    """Hold back what scoring says that a part of the videos lacks, as the other parts have it."""
    scoring_logger = logging.getLogger("pipeline.evaluation")
    earlier_level = scoring_logger.level
    scoring_logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        scoring_logger.setLevel(earlier_level)
