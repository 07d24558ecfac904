"""Says in two lines what a method that learns from any mix of labels is given."""

from collections.abc import Iterable, Sequence

from pipeline.annotations.annotation import VideoAnnotation
from pipeline.core.segments import intersection, total_seconds, union
from pipeline.core.wording import counted, in_hours, joined_with_and
from pipeline.training.data import Example
from pipeline.training.mixed_examples import MixedExample


def describe_usage(training: Iterable[Example]) -> list[str]:
    """Return a line that counts each kind of label, and one on the time that they cover."""
    examples = _mixed(training)
    truths = [example.as_truth(example.video) for example in examples]
    return [_describe_labels(truths), _describe_time(examples, truths)]


def describe_missing_negatives(training: Iterable[Example]) -> list[str]:
    """Return a line of advice if no label says where any class does not happen, or else none."""
    examples = _mixed(training)
    if any(example.watched or example.rejections for example in examples):
        return []
    return [
        "No label says where an action does not happen, so expect false segments; "
        "reject some, or mark some time as watched"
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
        parts.append(f"{counted(len(idle), 'watched video')} without any action")
    return f"Learning from {joined_with_and(parts)}"


def _describe_time(examples: Sequence[MixedExample], truths: Sequence[VideoAnnotation]) -> str:
    watched_seconds = used_seconds = 0.0
    for example, truth in zip(examples, truths, strict=True):
        whole_video = union([(0.0, example.video_seconds)])
        decided = [(start, end) for start, end, _ in (*example.spans, *example.rejections)]
        used = union([*truth.watched, *decided])
        watched_seconds += total_seconds(intersection(truth.watched, whole_video))
        used_seconds += total_seconds(intersection(used, whole_video))
    video_seconds = sum({example.video: example.video_seconds for example in examples}.values())

    amounts = [f"{in_hours(watched_seconds)} of watched time"] if watched_seconds else []
    if round(decided_seconds := used_seconds - watched_seconds):
        amounts.append(f"{in_hours(decided_seconds)} of accepted or rejected segments")
    line = f"They cover {joined_with_and(amounts or ['no watched time'])}"
    if round(unwatched_seconds := video_seconds - used_seconds):
        line += f", leaving out {in_hours(unwatched_seconds)} of unwatched time"
    has_kind = {
        "tags": any(truth.untimed_tags for truth in truths),
        "clicks": any(truth.points for truth in truths),
    }
    if kinds := [kind for kind in has_kind if has_kind[kind]]:
        line += f"; spans are estimated for the {joined_with_and(kinds)}"
    return line
