"""Tests the search by words and by examples, on generated rows whose events are known."""

import zlib
from itertools import pairwise

import numpy as np
import pytest

from models.retrieval import search
from models.retrieval.examples import ExampleSpan
from models.retrieval.joined import JoinedVideos
from models.retrieval.sample import Ridge, Sample, draw_stretches, unit_length
from models.retrieval.search import Collection, RowQuery
from models.segments import temporal_iou

WIDTH, ROWS_PER_SECOND = 256, 25 / 16
FALLS = [(0, 40, 46), (0, 200, 206), (1, 0, 6), (2, 120, 126), (3, 294, 300)]  # video, start, end
HUGS = [(1, 100, 106), (2, 30, 36), (3, 60, 66)]


def encode(texts):
    """Give each word a direction, and a text their sum with one that all texts share."""

    def direction(word):
        return np.random.default_rng(zlib.crc32(word.encode())).normal(size=WIDTH)

    sums = [sum(map(direction, ["", *text.split()])) for text in texts]
    return unit_length(np.array(sums, np.float32))


def meaning(text):
    return unit_length(encode([text])[0] - encode([""])[0] / 2**0.5)


def footage(spans_by_text=None, rows=300, seed=0):
    """Make four videos, each with a scene of its own, in which the texts' events happen."""
    rng = np.random.default_rng(seed)
    scenes = unit_length(rng.normal(size=(4, 1, WIDTH)))
    videos = scenes + 0.3 * unit_length(rng.normal(size=(4, rows, WIDTH)))
    for text, spans in (spans_by_text or {"fall": FALLS, "hug": HUGS}).items():
        for video, start, end in spans:
            videos[video, start:end] += 0.3 * meaning(text)
    return list(videos.astype(np.float32))


def examples(videos, spans):
    return [ExampleSpan(videos[video], start, end, video) for video, start, end in spans]


def find(videos, *queries, look_alikes=(), **options):
    return Collection(videos, ROWS_PER_SECOND, **options).search(queries, look_alikes, encode)


def segments(found, label=0, kind="listed"):
    return sorted(
        (video, detection.start_row, detection.end_row, detection.score)
        for video, detections in enumerate(found)
        for detection in getattr(detections, kind)
        if detection.label == label
    )


def assert_lists(found, spans, label=0):
    listed, spans = np.array(segments(found, label)).reshape(-1, 4), np.array(sorted(spans))
    assert listed[:, 0].tolist() == spans[:, 0].tolist()
    assert temporal_iou(listed[:, 1:3], spans[:, 1:]).min() > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_words_list_their_events_and_no_others(seed):
    found = find(footage(seed=seed), RowQuery(["fall"]), RowQuery(["hug"]))
    assert_lists(found, FALLS)
    assert_lists(found, HUGS, label=1)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("texts", [[], ["fall"]])
def test_examples_list_the_events_of_other_scenes(count, texts):
    videos = footage()
    assert_lists(find(videos, RowQuery(texts, examples(videos, FALLS[:count]))), FALLS)


def test_an_example_is_listed_once_as_it_was_given():
    videos = footage()
    found = find(videos, RowQuery(examples=examples(videos, [(0, 41.5, 44)])))
    assert [each for each in segments(found) if each[0] == 0 and each[1] < 100] == [
        (0, 41.5, 44, 1)
    ]


def test_what_is_not_there_is_ranked_but_not_listed():
    elsewhere = footage({"kick": FALLS}, seed=1)[0]
    kick = RowQuery(examples=[ExampleSpan(elsewhere, 40, 46)])
    found = find(footage(), RowQuery(["kick"]), kick)
    assert segments(found, 0) == segments(found, 1) == []
    assert segments(found, 0, "ranked") != []


def test_examples_of_nothing_list_next_to_nothing():
    videos = list(np.random.default_rng(0).normal(size=(2, 3000, 16)).astype(np.float32))
    found = find(videos, RowQuery(examples=examples(videos, [(0, 50, 56), (1, 9, 15)])))
    assert len(segments(found)) < 20  # of some 1,000 peaks


def test_a_query_finds_the_same_alone_as_among_others(monkeypatch):
    videos = footage()
    queries = [
        RowQuery(["hug"]),
        RowQuery(examples=examples(videos, FALLS[:2])),
        RowQuery(["fall", "fall down"], examples(videos, FALLS[:1])),
    ]
    together = find(videos, *queries, look_alikes=["kick"])
    monkeypatch.setattr(search, "_BATCH_ROWS", 500)
    monkeypatch.setattr(search, "_MOST_CURVE_BYTES", 1)
    in_turn = find(videos, *queries, look_alikes=["kick"])
    for label, query in enumerate(queries):
        alone = segments(find(videos, query, look_alikes=["kick"]))
        np.testing.assert_allclose(segments(together, label), alone, atol=1e-3)
        np.testing.assert_allclose(segments(in_turn, label), alone, atol=1e-3)


@pytest.mark.parametrize("by_example", [False, True])
def test_a_look_alike_is_left_out(by_example):
    # The discriminant would tell these two apart by itself.
    ridge = Ridge(1e4, 0)
    videos = footage({"fall": FALLS + HUGS, "sit": HUGS * 2})
    query = RowQuery(examples=examples(videos, FALLS[:1])) if by_example else RowQuery(["fall"])
    assert_lists(find(videos, query, ridge=ridge), FALLS + HUGS)
    assert_lists(find(videos, query, look_alikes=["sit"], ridge=ridge), FALLS)


def test_a_subject_does_not_match_whoever_is_there():
    visits = [(video, 150, 160) for video in range(4)]
    videos = footage({"fall": FALLS, "a person": visits})
    assert_lists(find(videos, RowQuery(["a person fall"])), FALLS)
    assert_lists(find(videos, RowQuery(["a person"])), visits)


def test_a_frequent_look_alike_does_not_outrank_a_rare_event():
    bends = [(video, start, start + 6) for video in range(4) for start in range(320, 3000, 20)]
    videos = footage({"fall": FALLS}, rows=3000)
    for video, start, end in bends:
        videos[video][start:end] += 0.35 * meaning("fall") + 0.5 * meaning("bend")
    ranked = segments(find(videos, RowQuery(["fall"])), kind="ranked")
    assert max(ranked, key=lambda segment: segment[3])[1] < 300


def test_a_long_event_stays_whole():
    lying = [(0, 100, 290), (2, 500, 600)]
    assert_lists(find(footage({"lie": lying}, rows=2000), RowQuery(["lie"])), lying)


def test_the_units_and_offsets_of_the_columns_do_not_matter():
    videos, rng = footage(), np.random.default_rng(0)
    scales, offsets = 10 ** rng.uniform(-0.5, 4, WIDTH), rng.normal(0, 100, WIDTH)
    constant = np.full((300, 40), 1234567.1)
    videos = [np.hstack([rows * scales + offsets, constant], dtype=np.float32) for rows in videos]
    assert_lists(find(videos, RowQuery(examples=examples(videos, FALLS[:3]))), FALLS)


def test_values_whose_squares_overflow_are_refused():
    videos = footage()
    videos[1][50, 3] = 3e38
    with pytest.raises(OverflowError):
        find(videos, RowQuery(examples=examples(videos, FALLS[:1])))


def test_a_still_collection_has_no_events():
    videos = [np.ones((50, WIDTH), np.float32), np.ones((1, WIDTH), np.float32)]
    found = find(videos, RowQuery(["fall"]), RowQuery(examples=[ExampleSpan(videos[0], 3, 9)]))
    assert segments(found, 0, "ranked") == segments(found, 1, "ranked") == []


@pytest.mark.parametrize("seed", range(8))
def test_segments_lie_within_their_videos_and_the_listed_ones_apart(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.choice([1, 2, 7, 200], rng.integers(1, 6))
    videos = [rng.normal(size=(rows, WIDTH)).astype(np.float32) for rows in lengths]
    for rows in videos:
        rows[rng.random(len(rows)) < 0.1] += 20 * meaning("fall")
    start = rng.uniform(0, lengths[0] - 0.5)
    query = RowQuery(examples=examples(videos, [(0, start, start + 0.5)]))
    found = find(videos, RowQuery(["fall"]), query)
    for label in (0, 1):
        for video, start, end, score in segments(found, label, "ranked"):
            assert 0 <= start < end <= lengths[video]
            assert 0 <= score <= 1
        listed = segments(found, label)
        assert all(score >= 0.5 for *_, score in listed)
        assert all(a[0] != b[0] or a[2] <= b[1] for a, b in pairwise(listed))


@pytest.mark.parametrize("sigma_rows", [0.2, 0.8, 1.7, 6.0])
def test_a_blur_has_its_deviation_and_stays_within_its_video(sigma_rows):
    impulse = np.zeros(100)
    impulse[[40, 81]] = 1, 1000
    blurred = JoinedVideos([81, 19]).blurred(impulse, sigma_rows)[:81]
    assert blurred.sum() == pytest.approx(1, abs=1e-4)
    assert blurred @ (np.arange(81) - 40) ** 2 == pytest.approx(sigma_rows**2, rel=1e-3)


@pytest.mark.parametrize("row_count", [10, 100])
def test_discriminants_solve_the_covariance_with_its_ridge(row_count):
    rng = np.random.default_rng(0)
    rows, targets = rng.normal(size=(row_count, 30)), rng.normal(size=(2, 30))
    sample = Sample([rows], 1.0, scales_columns=False)
    covariance = np.cov(rows.T)
    expected = np.linalg.solve(covariance + 2 * covariance.trace() / 30 * np.eye(30), targets.T).T
    directions = sample.discriminants(targets, 0.0, Ridge(2.0, 0.0))
    np.testing.assert_allclose(unit_length(directions), unit_length(expected), atol=1e-4)


def test_a_sample_is_spread_over_the_whole_collection():
    videos = [np.full((5000, 1), video, np.float32) for video in range(50)]
    stretches = draw_stretches(videos)
    assert {int(rows[0, 0]) for rows in stretches} == set(range(50))
    assert sum(map(len, stretches)) < 20_000
