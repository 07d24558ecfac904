"""The decodings treat all classes at once, and give what a class at a time would give."""

import numpy as np
import pytest
import torch

from models import levels
from models.decoding import decode_probabilities, rows_of, soft_nms, sparse_soft_nms
from models.levels import LevelRuns
from models.segments import runs, smooth
from models.weak.contrast import decode_contrast
from models.weak.delu.losses import evidential_uncertainty, pool_by_attention, suppress_background
from models.weak.delu.method import Delu
from models.weak.delu.settings import DeluSettings
from models.weak.novelty import _changes, _distances
from models.weak.peaks import decode_peaks
from models.weak.wtalc import WTalcSettings

FINE = WTalcSettings(sub_row_bounds=True)
DECODINGS = {
    "contrast": lambda cas: decode_contrast(cas[:, :-1], cas, FINE),
    "peaks": lambda cas: decode_peaks(cas, FINE),
    "probabilities": lambda cas: (
        decode_probabilities(cas.softmax(dim=1)[:, :-1].numpy(), np.arange(1.0, 13)).detections
    ),
}


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("seed", range(20))
def test_sparse_soft_nms_equals_soft_nms_within_each_class(seed):
    rng = np.random.default_rng(seed)
    labels, starts = rng.integers(3, size=60), rng.integers(40, size=60)
    spans = np.stack([starts, starts + rng.integers(1, 12, size=60)], axis=1)
    scores = rng.integers(1, 20, size=60) / 20  # with many ties
    expected = np.zeros(60)
    for label in range(3):
        of_class = np.flatnonzero(labels == label)
        order, decayed = soft_nms(spans[of_class], scores[of_class], 0.3)
        expected[of_class[order]] = decayed
    np.testing.assert_allclose(sparse_soft_nms(labels, spans, scores, 0.3), expected)


def test_no_run_goes_on_into_the_next_level_or_class():
    curves, thresholds = noise(4, 9).numpy(), np.tile([-9, 0, 0.5], (4, 1))
    found = LevelRuns.find(curves, thresholds, sub_row_bounds=False)
    assert np.column_stack([found.labels, found.levels, found.spans]).tolist() == [
        [label, level, *span]
        for label, curve in enumerate(curves)
        for level in thresholds[label]
        for span in runs(curve >= level).tolist()
    ]


def test_bounds_within_rows_lie_where_the_level_is_crossed():
    found = LevelRuns.find(np.array([[4.0, 0, 2, 4, 4]]), np.ones((1, 1)), sub_row_bounds=True)
    assert found.bounds.tolist() == [[0, 1.25], [2, 5]]


def test_a_run_that_several_levels_give_has_their_mean_level_and_bounds():
    found = LevelRuns.find(np.array([[0, 4, 0.0]]), np.array([[1, 2.0]]), sub_row_bounds=True)
    merged = found.distinct()
    assert np.column_stack([merged.levels, merged.bounds]).tolist() == [[1.5, 0.875, 2.125]]


@pytest.mark.parametrize("decoding", DECODINGS)
def test_the_number_of_classes_at_once_changes_no_detection(decoding, monkeypatch):
    cas = 2 * noise(400, 13)  # which gives more candidates than a decoding keeps
    together = DECODINGS[decoding](cas)
    monkeypatch.setattr(levels, "_SCORES_AT_ONCE", 1)
    one_by_one = DECODINGS[decoding](cas)
    np.testing.assert_allclose([each[:4] for each in together], [each[:4] for each in one_by_one])


def test_curves_that_are_smoothed_together_do_not_mix():
    curves = noise(3, 20).double().numpy()
    np.testing.assert_allclose(smooth(curves, 7), [smooth(curve, 7) for curve in curves])


def test_each_segment_has_the_uncertainty_of_its_own_rows():
    settings, video = DeluSettings(sequence_rows=8, evidence_divisor=9), noise(40, 6)
    method = Delu(settings, (3, 3), 4).eval().requires_grad_(False)
    merged, output = method.predict(video).merged, method.network(video[None])
    attention = output.attention[0]
    suppressed = suppress_background(output.cas[0], attention)
    pooled = [
        pool_by_attention(suppressed[rows], attention[rows], 2) for rows in map(rows_of, merged)
    ]
    expected = evidential_uncertainty(torch.stack(pooled), settings).tolist()
    assert [segment.uncertainty for segment in merged] == pytest.approx(expected)


def test_novelty_is_the_distance_from_the_nearest_reference_that_lacks_the_tag():
    video, exemplars = noise(30, 4), 0.3 * noise(12, 4)
    lacks_tag = noise(12, 20) > -0.8
    changes = _changes(video, video.mean(dim=0))
    by_tag = torch.cdist(changes, exemplars)[..., None].where(lacks_tag, torch.inf).amin(dim=1)
    expected = by_tag.minimum(changes.norm(dim=1, keepdim=True))
    torch.testing.assert_close(_distances(video, exemplars, lacks_tag), expected)
