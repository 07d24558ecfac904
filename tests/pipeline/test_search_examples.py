"""A search earns nothing for the examples that it was given, and loses nothing by them."""

from pathlib import Path

import pytest

import pipeline
from pipeline.core.segments import Segment
from pipeline.evaluation.provenance import EXAMPLE_SCORE, Provenance
from pipeline.evaluation.provenance_files import save_predictions
from pipeline.evaluation.results import VideoResult, best_scores

FOUND = {
    "u": [("a", 10, 12, EXAMPLE_SCORE), ("a", 13, 20, 0.9), ("b", 10, 20, 0.7), ("a", 40, 50, 0.6)],
    "v": [("a", 0, 10, 0.8)],
    "w": [],
}


def evaluate(rows, name="found.json", *, is_search=True):
    results = {}
    for video, found in FOUND.items():
        segments = [Segment(video, *each) for each in found]
        results[video] = VideoResult(segments, segments, best_scores(segments), duration_seconds=90)
    provenance = Provenance.of(results, "ab", {}, {}, [])
    provenance.are_candidates = is_search
    save_predictions(Path(name), results, provenance)
    Path("truth.csv").write_text("\n".join(["video,label,start,end,time", *rows.split()]))
    return pipeline.evaluate("truth.csv", name)


@pytest.mark.parametrize("name", ["found.json", "found.csv"])
def test_the_event_of_an_example_is_neither_found_nor_missed(name):
    spans = "u,a,10,20 u,b,10,20 u,a,40,50 v,,, w,a,0,10"
    events = evaluate(spans, name).events.overall
    # Left are b and the second a in u, which are right, a false a in v, and a missed one in w.
    assert events.precision.value == events.recall.value == pytest.approx(200 / 3)
    of_a_model = evaluate(spans, name, is_search=False).events.overall
    assert (of_a_model.precision.value, of_a_model.recall.value) == (60, 75)


def test_a_click_on_an_example_is_not_missed():
    events = evaluate("u,a,,,12.5 u,b,,,15 u,a,,,45 v,a,,,5 w,a,,,5").events.overall
    assert events.recall.value == 75


def test_the_tag_of_an_examples_video_is_not_scored():
    # Without u, the one video with a ranks second, below the one that lacks it.
    assert evaluate("u,a,, v,,, w,a,,").tags.map == 50
