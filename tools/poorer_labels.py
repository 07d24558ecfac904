"""Makes the labels that less effort would have given, from the full spans of the training videos.

A case is written KIND:AMOUNT.

| Case | The training videos have |
|---|---|
| `tags:0.5`, `clicks:0.5`, `spans:0.5` | That kind for half of them, and no labels for the others |
| `tags+clicks:0.1`, `tags+spans:0.1` | Clicks or spans for a tenth, and tags for the others |
| `reviewed:10` | 10 accepted and 10 rejected segments a class, and no watched time |
| `reviewed-hard:10` | The same, with half of the rejections on other classes' events |

With one seed, a smaller share's videos are among a larger one's, and an action keeps its click.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np

from pipeline.annotations.annotation import Point, Span, VideoAnnotation
from pipeline.annotations.collection import Annotations
from pipeline.core.segments import Segment

# The labelling time for a minute of video. It is assumed, after Ma et al. (SF-Net, ECCV 2020).
SECONDS_PER_VIDEO_MINUTE = {"tags": 45, "clicks": 50, "spans": 300}
SHARE_KINDS = ("tags", "clicks", "spans", "tags+clicks", "tags+spans")
REVIEW_KINDS = ("reviewed", "reviewed-hard")

_MOST_DRAWS = 10_000  # of the times for one class's rejections


@dataclass(frozen=True)
class Case:
    """A way to label: a kind, with its share of the videos or its segments of each class."""

    kind: str
    amount: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read KIND:AMOUNT, or raise a ValueError."""
        kind, _, written = text.partition(":")
        amount = float(written or 1)
        is_share = kind in SHARE_KINDS and 0 < amount <= 1
        is_count = kind in REVIEW_KINDS and amount >= 1 and amount.is_integer()
        if not (is_share or is_count):
            raise ValueError(
                f"{text} is no case: write one of {', '.join(SHARE_KINDS)} with a share, as in "
                f"tags:0.5, or one of {', '.join(REVIEW_KINDS)} with a count"
            )
        return cls(kind, amount)

    def __str__(self) -> str:
        return f"{self.kind}:{self.amount:g}"


def poorer_labels(
    spans: Annotations, seconds_by_video: Mapping[str, float], case: Case, seed: int
) -> tuple[Annotations, float | None]:
    """Label the training videos as a case says. The test videos keep their spans.

    Returns:
        The labels, and the hours that those of the training videos take. Reviewing single
        segments has no assumed cost, and gives None.
    """
    training = spans.labelled().in_split("train")
    test = spans.labelled().in_split("test").values()
    rng = np.random.default_rng(seed)
    if case.kind in REVIEW_KINDS:
        return spans.holding([*_reviewed(training, seconds_by_video, case, rng), *test]), None

    order = _covering_order(training, rng)
    count = max(round(case.amount * len(order)), 1)
    kind_of_rest, _, kind_of_share = case.kind.rpartition("+")
    kind_by_video = dict.fromkeys(order[:count], kind_of_share)
    if kind_of_rest:
        kind_by_video |= dict.fromkeys(order[count:], kind_of_rest)
    labelled = [_as_kind(training[video], kind, rng) for video, kind in kind_by_video.items()]
    seconds = sum(
        SECONDS_PER_VIDEO_MINUTE[kind] * seconds_by_video[video] / 60
        for video, kind in kind_by_video.items()
    )
    return spans.holding([*labelled, *test]), seconds / 3600


def _covering_order(training: Annotations, rng: np.random.Generator) -> list[str]:
    """Shuffle the videos so that each next one holds the class that is least covered so far."""
    waiting: list[str] = rng.permutation(sorted(training)).tolist()
    classes = {video: sorted(training[video].tags) or [""] for video in waiting}
    totals = Counter(label for video in waiting for label in classes[video])
    covered = Counter[str]()
    order: list[str] = []
    while waiting:
        video = min(waiting, key=lambda video: min(covered[k] / totals[k] for k in classes[video]))
        waiting.remove(video)
        order.append(video)
        covered.update(classes[video])
    return order


def _as_kind(annotation: VideoAnnotation, kind: str, rng: np.random.Generator) -> VideoAnnotation:
    """Reduce a video's spans to tags, or to a click anywhere within each."""
    if kind == "spans":
        return annotation
    without_times = replace(annotation, spans=(), ambiguous=(), listed_tags=None)
    if kind == "tags":
        return replace(without_times, untimed_tags=annotation.tags)
    clicks = [
        Point(span.label, round(rng.uniform(span.start_seconds, span.end_seconds), 3))
        for span in sorted(annotation.spans, key=lambda span: span[:3])
    ]
    return replace(without_times, points=tuple(clicks))


def _reviewed(
    training: Annotations,
    seconds_by_video: Mapping[str, float],
    case: Case,
    rng: np.random.Generator,
) -> list[VideoAnnotation]:
    """Accept some events of each class, and reject as many segments that lack it."""
    count, events = int(case.amount), sorted(training.instances())
    accepted, rejected = defaultdict[str, list[Span]](list), defaultdict[str, list[Span]](list)
    for label in sorted({event.label for event in events}):
        shuffled = [events[index] for index in rng.permutation(len(events))]
        of_class = [event for event in shuffled if event.label == label]
        for event in of_class[:count]:
            accepted[event.video].append(Span(label, event.start_seconds, event.end_seconds))

        taken = [*of_class, *training.ambiguous()]
        hard_count = count // 2 if case.kind == "reviewed-hard" else 0
        rejections = list(islice(_clear_of(iter(shuffled), taken), hard_count))
        anywhere = _random_segments(of_class, sorted(training), seconds_by_video, rng)
        rejections += islice(_clear_of(anywhere, [*taken, *rejections]), count - len(rejections))
        for segment in rejections:
            rejected[segment.video].append(Span(label, segment.start_seconds, segment.end_seconds))
    return [
        VideoAnnotation(
            video,
            spans=tuple(accepted[video]),
            rejections=tuple(rejected[video]),
            watched=(),
            split="train",
            group=training[video].group,
        )
        for video in sorted({*accepted, *rejected})
    ]


def _random_segments(
    events: Sequence[Segment],
    videos: Sequence[str],
    seconds_by_video: Mapping[str, float],
    rng: np.random.Generator,
) -> Iterator[Segment]:
    """Yield segments from anywhere in the videos, each as long as one of the events."""
    seconds = np.array([seconds_by_video[video] for video in videos])
    for _ in range(_MOST_DRAWS):
        index = rng.choice(len(videos), p=seconds / seconds.sum())
        event = events[int(rng.integers(len(events)))]
        length = min(event.end_seconds - event.start_seconds, seconds[index])
        start = rng.uniform(0, seconds[index] - length)
        yield Segment(videos[index], "", round(start, 3), round(float(start + length), 3))


def _clear_of(segments: Iterator[Segment], taken: Sequence[Segment]) -> Iterator[Segment]:
    """Yield the segments that overlap none of those that are taken, nor an earlier one."""
    taken = list(taken)
    for segment in segments:
        if not any(
            other.video == segment.video
            and other.start_seconds < segment.end_seconds
            and segment.start_seconds < other.end_seconds
            for other in taken
        ):
            taken.append(segment)
            yield segment
