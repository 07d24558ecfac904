"""The labels that less effort would have given, and the plot of what they achieve."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from pipeline.annotations.annotation import Span, VideoAnnotation
from pipeline.annotations.collection import Annotations
from pipeline.core.segments import Segment
from pipeline.evaluation.matching import overlapping
from tools.effort_plot import curves, draw
from tools.poorer_labels import Case, poorer_labels

CLASSES = "aaaaaaaabc"  # of each ten videos, so that two classes are rare


def video(index):
    label, split = CLASSES[index % 10], "train" if index < 30 else "test"
    spans = (Span(label, 10, 14), Span(label, 30, 36))
    return VideoAnnotation(f"v{index}", spans=spans, split=split)


SPANS = Annotations.of(Path("spans.csv"), map(video, range(35)))
SECONDS = dict.fromkeys(SPANS, 60)


def training(case, seed=0):
    return poorer_labels(SPANS, SECONDS, Case.parse(case), seed)[0].in_split("train")


@pytest.mark.parametrize("seed", range(3))
def test_a_small_share_covers_every_class_and_lies_within_a_larger_one(seed):
    tenth, half = training("clicks:0.1", seed), training("clicks:0.5", seed)
    assert sorted(label for tags in tenth.tags().values() for label in tags) == ["a", "b", "c"]
    assert dict(half.of_videos(tenth)) == dict(tenth)


def test_a_mix_has_tags_for_the_videos_outside_its_share():
    mix, spans = training("tags+spans:0.1"), training("spans:0.1")
    assert dict(mix.of_videos(spans)) == dict(spans)
    assert {name for name in mix if mix[name].untimed_tags} == mix.keys() - spans.keys()
    assert len(mix) == 30


def test_each_action_has_one_click_within_it():
    for annotation in training("clicks:1").values():
        first, second = (point.time_seconds for point in annotation.points)
        assert (10 <= first <= 14, 30 <= second <= 36) == (True, True)


def test_the_effort_is_each_videos_length_at_its_kinds_rate():
    labels, hours = poorer_labels(SPANS, SECONDS, Case.parse("tags+spans:0.1"), 0)
    assert hours == pytest.approx((3 * 300 + 27 * 45) / 3600)
    assert dict(labels.in_split("test")) == dict(SPANS.in_split("test"))


@pytest.mark.parametrize(("kind", "least_hard"), [("reviewed", 0), ("reviewed-hard", 2)])
def test_rejections_lie_where_their_class_does_not_happen(kind, least_hard):
    reviewed = training(f"{kind}:4")
    assert not any(annotation.watched for annotation in reviewed.values())
    for label in "abc":
        rejected = [
            Segment(name, *rejection[:3])
            for name, annotation in reviewed.items()
            for rejection in annotation.rejections
            if rejection.label == label
        ]
        events = [event for event in SPANS.instances() if event.label == label]
        assert len(rejected) == sum(event.label == label for event in reviewed.instances()) == 4
        assert not overlapping(rejected, events).any()
        assert overlapping(rejected, SPANS.instances(), least_iou=1).sum() >= least_hard


@pytest.mark.parametrize("text", ["tags:2", "reviewed:0.5", "boxes:1"])
def test_a_case_that_is_not_one_is_refused(text):
    with pytest.raises(ValueError, match="is no case"):
        Case.parse(text)


ROWS = [
    {"case": case, "hours": hours, "average_mAP": score}
    for case, hours, score in [
        ("tags:1", "9", "20"),
        ("tags:1", "9", "24"),
        ("spans:1", "58", "40"),
        ("tags+spans:0.1", "14", "30"),
        ("reviewed:10", "", "5"),
    ]
]


def test_a_mix_runs_from_tags_to_spans_through_the_means_of_the_seeds():
    assert curves(ROWS)["tags+spans"].tolist() == [
        [9, 22, 20, 24],
        [14, 30, 30, 30],
        [58, 40, 40, 40],
    ]


@pytest.mark.slow
def test_the_plot_names_its_axes_and_lines():
    draw(ROWS, Path("effort.svg"))
    texts = {text.strip() for text in ElementTree.parse("effort.svg").getroot().itertext()}
    assert texts >= {"Labelling effort (hours)", "Average mAP (%)", "Tags", "Spans"}
