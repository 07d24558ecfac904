"""Divides the training examples into the folds from which thresholds are set.

A model is surer of the videos that it learnt from than of new ones. So each fold is left out of
the training of one further model, a *threshold model*, whose segments in that fold are judged.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.annotations.collection import linked_groups
from pipeline.training.data import Example, TrainingData
from pipeline.training.mixed_examples import MixedExample
from pipeline.training.stratify import deal_folds
from pipeline.training.supervision import classes_of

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
    examples_by_group = _with_lone_videos_parted(_examples_by_group(data), data)
    tags_by_group = {group: _strata_by_video(each) for group, each in examples_by_group.items()}
    folds = []
    for groups in deal_folds(tags_by_group, _FOLDS, seed):
        in_fold = {example for group in groups for example in examples_by_group[group]}
        examples = (*data.training, *data.training_rejections)
        held_out = [example for example in examples if example in in_fold]
        rest = [example for example in data.training if example not in in_fold]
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


def _strata_by_video(examples: Iterable[Example]) -> list[set[str]]:
    """Return what each video has that the folds share out, for the videos that are trained on."""
    strata: defaultdict[str, set[str]] = defaultdict(set)
    for example in examples:
        if not example.rejected_class:
            strata[example.video] |= example.strata
    return sorted(strata.values(), key=sorted)  # so that the names of the videos break no tie


def _with_lone_videos_parted(
    examples_by_group: Mapping[str, list[Example]], data: TrainingData
) -> dict[str, list[Example]]:
    """Let a video's stretches go to different folds, if no other video has a class that they share.

    Someone who reviews may start with one long video. With a mix of labels, its stretches lie far
    apart, so a model that has learnt from some is fairly new to the rest. Named groups stay whole.
    """
    group_counts = Counter(
        label for examples in examples_by_group.values() for label in classes_of(examples)
    )
    parted: defaultdict[str, list[Example]] = defaultdict(list)
    for group, examples in examples_by_group.items():
        lone_classes = [label for label in classes_of(examples) if group_counts[label] == 1]
        is_parted = (
            isinstance(examples[0], MixedExample)
            and video_count(examples) == 1
            and examples[0].video not in data.group_by_video
            and any(len(holding(examples, label)) > 1 for label in lone_classes)
        )
        for example in examples:
            parted[example.sort_key if is_parted else group].append(example)
    return parted


def _examples_by_group(data: TrainingData) -> dict[str, list[Example]]:
    """Join the videos that the labels group, or that are copies, if any of them is trained on.

    A group is named by its first training example's content, so names have no say in the folds.
    """
    identities = data.features.identities or data.features.sha256_by_name
    together: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    examples_by_video: defaultdict[str, list[Example]] = defaultdict(list)
    for example in (*data.training, *data.training_rejections):
        examples_by_video[example.video].append(example)
        together["copies", identities[example.video]].add(example.video)
        if group := data.group_by_video.get(example.video):
            together["group", group].add(example.video)
    key_by_video = {example.video: example.sort_key for example in reversed(data.training)}
    by_group: defaultdict[str, list[Example]] = defaultdict(list)
    for videos in linked_groups(together.values()):
        if keys := [key_by_video[video] for video in videos if video in key_by_video]:
            by_group[min(keys)] += (each for video in videos for each in examples_by_video[video])
    return by_group
