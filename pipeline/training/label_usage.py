"""Says what a method that learns from any mix of labels is given, and what those labels lack."""

from collections.abc import Collection, Iterable, Sequence

from pipeline.annotations.annotation import VideoAnnotation
from pipeline.core.segments import difference, intersection, total_seconds, union
from pipeline.core.wording import counted, in_hours, joined_with_and, named
from pipeline.training.data import Example
from pipeline.training.mixed_examples import MixedExample


def describe_usage(training: Iterable[Example]) -> list[str]:
    """Return a line that counts each kind of label, and one on the time that they cover."""
    examples = _mixed(training)
    truths = [example.as_truth(example.video) for example in examples]
    return [_describe_labels(truths), _describe_time(examples, truths)]


def describe_unused(
    annotations: Collection[VideoAnnotation], training: Collection[Example]
) -> list[str]:
    """Say which of the training videos, and which of their rejections, gave no example."""
    classes = {label for example in training for label in example.tags}
    rejected = (span.label for annotation in annotations for span in annotation.rejections)
    lines = []
    if unknown := [label for label in rejected if label not in classes]:
        names = sorted(set(unknown))
        lines.append(
            f"Leaving out {counted(len(unknown), 'rejection')} of {named(names)}, as no training "
            f"label says that {'it happens' if len(names) == 1 else 'they happen'}"
        )
    used = {example.video for example in training}
    if unused := sorted({annotation.video for annotation in annotations} - used):
        lines.append(
            f"Leaving out {counted(len(unused), 'training video')} with no label that can be "
            f"learnt from: {named(unused)}"
        )
    return lines


def describe_missing_negatives(training: Iterable[Example]) -> list[str]:
    """Return a line of advice if no label says where the actions, or some tags, do not happen."""
    examples = _mixed(training)
    if not any(example.watched or example.rejections for example in examples):
        return [
            "No label says where an action does not happen, so expect false segments; "
            "reject some, or mark some time as watched"
        ]
    everywhere = {label for example in examples for label in example.untimed_tags}
    for example in examples:
        everywhere -= {label for _, _, label in (*example.spans, *example.rejections)}
        if example.watched:
            everywhere &= set(() if example.empty else example.untimed_tags)
    if not everywhere:
        return []
    return [
        f"Every watched video has the tag {named(sorted(everywhere))}, which therefore cannot be "
        "located; label some videos that lack it, or give it clicks or spans"
    ]


def _mixed(examples: Iterable[Example]) -> list[MixedExample]:
    return [example for example in examples if isinstance(example, MixedExample)]


def _describe_labels(truths: Sequence[VideoAnnotation]) -> str:
    videos_by_kind = {
        "tag": [truth.video for truth in truths for _ in truth.untimed_tags],
        "click": [truth.video for truth in truths for _ in truth.points],
        "span": [truth.video for truth in truths for _ in truth.spans],
        "rejection": [truth.video for truth in truths for _ in truth.rejections],
    }
    parts = [
        f"{counted(len(videos), kind)} in {counted(len(set(videos)), 'video')}"
        for kind, videos in videos_by_kind.items()
        if videos
    ]
    with_actions = {truth.video for truth in truths if truth.tags}
    if idle := {truth.video for truth in truths if truth.watched} - with_actions:
        parts.append(f"watched time without any action in {counted(len(idle), 'video')}")
    return f"Learning from {joined_with_and(parts)}"


def _describe_time(examples: Sequence[MixedExample], truths: Sequence[VideoAnnotation]) -> str:
    watched_seconds = used_seconds = searched_seconds = 0.0
    for example, truth in zip(examples, truths, strict=True):
        whole_video = union([(0.0, example.video_seconds)])
        decided = [(start, end) for start, end, _ in (*example.spans, *example.rejections)]
        used = union([*truth.watched, *decided])
        watched_seconds += total_seconds(intersection(truth.watched, whole_video))
        used_seconds += total_seconds(intersection(used, whole_video))
        if example.untimed_tags:  # The whole video is searched for them.
            searched_seconds += total_seconds(difference(whole_video, used))
    video_seconds = sum({example.video: example.video_seconds for example in examples}.values())

    amounts = [f"{in_hours(watched_seconds)} of watched time"] if watched_seconds else []
    if round(decided_seconds := used_seconds - watched_seconds):
        amounts.append(f"{in_hours(decided_seconds)} of accepted or rejected segments")
    if round(searched_seconds):
        amounts.append(f"{in_hours(searched_seconds)} of unwatched time that may hold a tag")
    line = f"They cover {joined_with_and(amounts or ['no watched time'])}"
    if round(unwatched_seconds := video_seconds - used_seconds - searched_seconds):
        line += f", leaving out {in_hours(unwatched_seconds)} of unwatched time"
    has_kind = {
        "tags": any(truth.untimed_tags for truth in truths),
        "clicks": any(truth.points for truth in truths),
    }
    if kinds := [kind for kind in has_kind if has_kind[kind]]:
        line += f"; spans are estimated for the {joined_with_and(kinds)}"
    return line
