import numpy as np
import pytest
import torch

from models import suppression
from models.data import TrainingSet
from models.projection import Projection
from models.segments import contrast, runs, smooth
from models.weak import sampling
from models.weak.batch import Batch
from models.weak.losses import co_activity
from models.weak.wtalc import WTalcSettings


def test_runs():
    assert runs(np.array([1, 1, 0, 1, 0, 0, 1], bool)).tolist() == [[0, 2], [3, 4], [6, 7]]
    assert runs(np.zeros(3, bool)).shape == (0, 2)


def random_spans(rng, rows):
    starts = rng.integers(0, rows, 30)
    return np.stack([starts, np.minimum(starts + rng.integers(1, 12, 30), rows)], axis=1)


@pytest.mark.parametrize("seed", range(10))
def test_contrast_is_inner_less_outer(seed):
    rng = np.random.default_rng(seed)
    scores, spans = rng.normal(size=25), random_spans(rng, 25)
    for (start, end), value in zip(spans, contrast(scores, spans), strict=True):
        margin = (end - start) / 4
        outer = [
            *scores[max(0, int(start - margin)) : start],
            *scores[end : int(end - 1 + margin) + 1],
        ]
        assert value == pytest.approx(scores[start:end].mean() - (np.mean(outer) if outer else 0))


@pytest.mark.parametrize("seed", range(10))
def test_soft_nms_among_neighbours_equals_soft_nms_over_all(seed, monkeypatch):
    monkeypatch.setattr(suppression, "_BLOCK", 4)
    rng = np.random.default_rng(seed)
    spans, scores = random_spans(rng, 150), rng.normal(size=30)
    expected, waiting = scores.copy(), set(range(30))
    while waiting:
        best = max(waiting, key=expected.__getitem__)
        waiting.remove(best)
        for other in waiting:
            a, b = (set(range(spans[k, 0], spans[k, 1] + 1)) for k in (best, other))
            expected[other] *= np.exp(-((len(a & b) / len(a | b)) ** 2) / 0.3)
    np.testing.assert_allclose(suppression.inclusive_soft_nms(spans, scores, 0.3), expected)


def test_smoothing_is_savitzky_golay_of_order_one():
    line = np.arange(20.0) * 3 - 7
    np.testing.assert_allclose(smooth(line, 7), line, atol=1e-9)
    np.testing.assert_allclose(smooth(np.array([0, 0, 3, 0, 0.0]), 3), [-0.5, 1, 1, 1, -0.5])
    assert smooth(np.array([1.0, 5, 2]), 351).tolist() == [1, 5, 2]


@pytest.mark.parametrize("length", [1, 5, 12, 13, 100])
def test_rows_are_drawn_as_the_papers_do(length):
    rng = np.random.default_rng(0)
    spread = np.array([sampling.spread_rows(length, 12, rng) for _ in range(300)])
    firsts = [i * length // 12 for i in range(12)]
    assert spread.min(axis=0).tolist() == firsts
    assert spread.max(axis=0).tolist() == (firsts if length == 12 else [*firsts[1:], length - 1])
    crops = np.array([sampling.crop_rows(length, 12, rng) for _ in range(2000)])
    assert crops.shape[1] == min(length, 12)
    assert (np.diff(crops) == 1).all()
    assert set(crops[:, 0]) == set(range(max(length - 12, 1)))


@pytest.mark.parametrize("self_pairs", [False, True])
def test_paired_slots_share_a_class(self_pairs):
    tags = torch.tensor([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0.0]])
    data = TrainingSet([torch.full((4, 1), float(k)) for k in range(5)], tags)
    settings = WTalcSettings(sequence_rows=4, input_dropout=0, appearance_shift=0)
    rng = np.random.default_rng(0)
    batches = [
        sampling.draw_batch(data, settings, sampling.crop_rows, rng, self_pairs=self_pairs)
        for _ in range(50)
    ]
    videos = torch.stack([batch.features[:, 0, 0] for batch in batches]).long()  # (50, 10)
    left, right = videos[:, 0:6:2], videos[:, 1:6:2]
    assert (tags[left] * tags[right]).any(dim=-1).all()
    assert (left == right).any() == self_pairs
    assert set(videos[:, 6:].flatten().tolist()) == set(range(5))


def test_co_activity_is_zero_once_the_margin_is_met():
    embedding = torch.eye(2).expand(2, 2, 2)  # row 0 is the action in both videos
    batch = Batch(embedding, torch.tensor([2, 2]), torch.ones(2, 1))
    logits = torch.tensor([[9.0], [-9.0]]).expand(2, 2, 1)
    assert co_activity(embedding, logits, batch, 1) == 0
    assert co_activity(embedding, 0 * logits, batch, 1).item() == pytest.approx(0.5)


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
