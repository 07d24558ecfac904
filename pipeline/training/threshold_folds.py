"""Divides the training examples into the folds from which thresholds are set.

A model is surer of the videos that it learnt from than of new ones. So each fold is left out of
the training of one further model, a *threshold model*, whose segments in that fold are judged.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pipeline.annotations.collection import linked_groups
from pipeline.training.data import Example, TrainingData
from pipeline.training.stratify import deal_folds

ENOUGH_VIDEOS = 5  # of a class, to set its threshold

# The threshold models share one training's iterations, so together they cost what it costs.
_FOLDS = 2
_MOST_ITERATIONS = 10_000  # of a threshold model; only the papers' longest schedules reach it


@dataclass(frozen=True)
class Fold:
    """A fold is some whole groups of the training videos, which one threshold model never sees.

    Attributes:
        held_out: The fold's training examples and rejections.
        rest: What the threshold model learns from: all the other training examples.
    """

    held_out: Sequence[Example]
    rest: TrainingData


def threshold_folds(data: TrainingData, seed: int) -> list[Fold]:
    """Divide the training examples into folds that keep groups whole and share out every class.

    There are none if the validation videos suffice for every class. A fold is dropped if it is
    empty, or if the others hold no action to learn from.
    """
    if validated_classes(data) == {*data.classes}:
        return []
    videos_by_group = _videos_by_group(data)
    tags_by_video: defaultdict[str, set[str]] = defaultdict(set)
    for example in data.training:
        tags_by_video[example.video].update(example.strata)
    tags_by_group = {
        group: [tags_by_video[video] for video in videos if video in tags_by_video]
        for group, videos in videos_by_group.items()
    }
    folds = []
    for groups in deal_folds(tags_by_group, _FOLDS, seed):
        videos = {video for group in groups for video in videos_by_group[group]}
        examples = (*data.training, *data.training_rejections)
        held_out = [example for example in examples if example.video in videos]
        rest = [example for example in data.training if example.video not in videos]
        if held_out and any(example.tags for example in rest):
            folds.append(Fold(held_out, _only_training(data, rest)))
    return folds


def fold_iterations(iterations: int) -> int:
    """Return the iterations of a threshold model, given those of the run's own model."""
    return min(max(iterations // _FOLDS, 1), _MOST_ITERATIONS)


def validated_classes(data: TrainingData) -> set[str]:
    """Return the classes that enough validation videos hold to set their thresholds alone."""
    validated = set()
    for label in data.classes:
        examples = holding(data.validation, label)
        # In a mix of labels, poorer ones in the validation videos must not displace richer ones.
        if any(example.has_every_event(label) for example in holding(data.training, label)):
            examples = [example for example in examples if example.has_every_event(label)]
        if video_count(examples) >= ENOUGH_VIDEOS:
            validated.add(label)
    return validated


def holding(examples: Iterable[Example], label: str) -> list[Example]:
    """Return the examples in which a class happens."""
    return [example for example in examples if label in example.tags]


def video_count(examples: Iterable[Example]) -> int:
    """Count the videos that some examples are, or are parts of."""
    return len({example.video for example in examples})


def _only_training(data: TrainingData, training: Sequence[Example]) -> TrainingData:
    return replace(
        data, training=training, validation=(), training_rejections=(), validation_rejections=()
    )


def _videos_by_group(data: TrainingData) -> dict[str, list[str]]:
    """Join the videos that the labels group, or that are copies, if any of them is trained on.

    A group is named by its first training example's content, so names have no say in the folds.
    """
    identities = data.features.identities or data.features.sha256_by_name
    together: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for example in (*data.training, *data.training_rejections):
        together["copies", identities[example.video]].add(example.video)
        if group := data.group_by_video.get(example.video):
            together["group", group].add(example.video)
    key_by_video = {example.video: example.sort_key for example in reversed(data.training)}
    videos_by_group: defaultdict[str, list[str]] = defaultdict(list)
    for videos in linked_groups(together.values()):
        if keys := [key_by_video[video] for video in videos if video in key_by_video]:
            videos_by_group[min(keys)] += videos
    return videos_by_group
