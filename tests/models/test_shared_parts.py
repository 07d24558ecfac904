"""The parts that several methods share: segments, decoding, windows and the projection."""

import itertools
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from models import decoding
from models.data import Detection
from models.projection import Projection
from models.segments import contrast, runs, smooth, temporal_iou
from models.windows import Window


def random_spans(rng, rows):
    starts = rng.integers(0, rows, 30)
    return np.stack([starts, np.minimum(starts + rng.integers(1, 12, 30), rows)], axis=1)


def iou_of_sets(first, second):
    first, second = set(range(*first)), set(range(*second))
    return len(first & second) / len(first | second)


def test_the_methods_names_and_temporal_iou_need_no_pytorch():
    program = (
        "import sys, models.segments; from models.methods import METHODS;"
        "print(list(METHODS)[0], 'delu' in METHODS, 'torch' in sys.modules)"
    )
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True)
    assert output == "auto True False\n"


def test_temporal_iou_is_that_of_the_sets_of_rows():
    spans = random_spans(np.random.default_rng(0), 25)
    expected = [[iou_of_sets(first, second) for second in spans] for first in spans]
    assert temporal_iou(spans[:, None], spans).tolist() == expected


def test_segments_of_no_length_have_an_iou_of_zero():
    assert temporal_iou(np.array([2.0, 2]), np.array([[2.0, 2], [1, 3]])).tolist() == [0, 0]


def test_runs_are_half_open():
    assert runs(np.array([1, 1, 0, 1, 0, 0, 1], bool)).tolist() == [[0, 2], [3, 4], [6, 7]]
    assert runs(np.zeros(3, bool)).shape == (0, 2)


@pytest.mark.parametrize("seed", range(5))
def test_contrast_is_the_inner_mean_less_the_outer(seed):
    rng = np.random.default_rng(seed)
    scores, spans = rng.normal(size=25), random_spans(rng, 25)
    for (start, end), value in zip(spans, contrast(scores, spans), strict=True):
        margin = (end - start) / 4
        outer = [
            *scores[max(0, int(start - margin)) : start],
            *scores[end : int(end - 1 + margin) + 1],
        ]
        assert value == pytest.approx(scores[start:end].mean() - (np.mean(outer) if outer else 0))


def test_smoothing_is_savitzky_golay_of_order_one():
    line = np.arange(20.0) * 3 - 7
    np.testing.assert_allclose(smooth(line, 7), line, atol=1e-9)
    np.testing.assert_allclose(smooth(np.array([0, 0, 3, 0, 0.0]), 3), [-0.5, 1, 1, 1, -0.5])
    assert smooth(np.array([1.0, 5, 2]), 351).tolist() == [1, 5, 2]


@pytest.mark.parametrize("seed", range(5))
def test_soft_nms_among_neighbours_equals_soft_nms_over_all(seed, monkeypatch):
    monkeypatch.setattr(decoding, "_NMS_BLOCK", 4)
    rng = np.random.default_rng(seed)
    spans, scores = random_spans(rng, 150), rng.normal(size=30)
    inclusive = spans + np.array([0, 1])
    expected, pending = scores.copy(), set(range(30))
    while pending:
        best = max(pending, key=expected.__getitem__)
        pending.remove(best)
        for other in pending:
            expected[other] *= np.exp(-(iou_of_sets(inclusive[best], inclusive[other]) ** 2) / 0.3)
    np.testing.assert_allclose(decoding.inclusive_soft_nms(spans, scores, 0.3), expected)


def test_soft_nms_spares_the_overlaps_that_a_span_tolerates():
    rng = np.random.default_rng(0)
    spans, scores, tolerated = random_spans(rng, 20), rng.random(30), rng.uniform(0.2, 0.8, 30)
    pending, expected = dict(enumerate(scores)), []
    while len(expected) < 20:
        best = max(pending, key=pending.get)
        expected.append((best, pending.pop(best)))
        for other in pending:
            iou = iou_of_sets(spans[best], spans[other])
            if iou > tolerated[best]:
                pending[other] *= math.exp(-(iou**2) / 0.4)
    emitted = decoding.soft_nms(spans, scores, 0.4, 20, tolerated)
    np.testing.assert_allclose(np.transpose(emitted), expected)


@pytest.mark.parametrize("seed", range(5))
def test_a_detection_is_dropped_exactly_if_a_better_kept_one_of_its_class_overlaps_it(seed):
    rng = np.random.default_rng(seed)
    detections = [
        Detection(int(rng.integers(2)), start, end, rng.random())
        for start, end in random_spans(rng, 60).tolist()
    ]
    kept = decoding.disjoint(detections)
    beaten = {
        worse
        for better, worse in itertools.product(kept, detections)
        if better.label == worse.label
        and better.score > worse.score
        and max(better.start_row, worse.start_row) < min(better.end_row, worse.end_row)
    }
    assert set(kept) == set(detections) - beaten


def test_a_segments_confidence_is_the_mean_of_its_better_half():
    probabilities = np.array([[1.0], [0.2], [0.8], [0.1], [0.6], [1.0]])
    (merged,) = decoding.merge([Detection(0, 1, 5, 42.0)], probabilities)
    assert merged.score == pytest.approx(0.7)


def test_a_windows_step_is_the_mean_of_the_rows_that_it_covers():
    ramp = torch.arange(7.0)[:, None]
    assert Window(1, 2, 4).read(ramp)[:, 0].tolist() == [1.5, 3.5, 5.5, 0]
    assert Window(0, 1.5, 2).read(ramp)[:, 0].tolist() == pytest.approx([1 / 3, 5 / 3])


def test_the_projection_ignores_each_streams_offset_and_scale():
    rows = torch.randn(200, 30, generator=torch.Generator().manual_seed(0))
    shifted = torch.cat([1e-3 * rows[:, :20], 500 + 40 * rows[:, 20:]], dim=1)
    outputs = []
    for values in (rows, shifted):
        projection = Projection([20, 10], 12, rms=1)
        projection.fit(values)
        outputs.append(projection(values))
    assert projection.widths == [12, 10]
    torch.testing.assert_close(outputs[0].abs(), outputs[1].abs(), atol=1e-2, rtol=0)
    assert outputs[0].square().mean().item() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("rows", [torch.ones(9, 8), torch.arange(8.0)[None], torch.eye(8)[:3]])
def test_the_projection_stays_bounded_on_degenerate_rows(rows):
    projection = Projection([8], 6, rms=1)
    projection.fit(rows)
    assert projection(rows + 1).abs().max() < 100
