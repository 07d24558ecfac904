"""How the timestamp method finds actions in new videos, from brief and rare ones to long ones."""

import numpy as np
import pytest
import torch

from models import windows
from models.data import DatasetStats, TimedLabels, TrainingSet
from models.decoding import decode_probabilities
from models.timestamp.context import ContextHead, PseudoLabels
from models.timestamp.method import Timestamp
from models.timestamp.settings import TimestampSettings
from models.windows import moving_means


@pytest.mark.parametrize("reach_rows", [1, 9, 100])
def test_moving_means_hold_across_chunks(reach_rows, monkeypatch):
    monkeypatch.setattr(windows, "CHUNK_ROWS", 7)
    rng = np.random.default_rng(reach_rows)
    video, rows = torch.tensor(rng.normal(size=(35, 2))), rng.permutation(35)
    expected = [video[max(row - reach_rows, 0) : row + reach_rows + 1].mean(0) for row in rows]
    torch.testing.assert_close(moving_means(video, rows, reach_rows), torch.stack(expected))


def test_a_flicker_is_less_confident_than_a_fainter_event_of_the_usual_length():
    probabilities = np.zeros((60, 1), np.float32)
    probabilities[10], probabilities[30:40] = 1, 0.6
    best = decode_probabilities(probabilities, np.array([10.0])).merged[0]
    assert [best.start_row, best.end_row] == pytest.approx([30, 40], abs=0.5)


def test_an_event_with_a_dip_is_one_segment():
    probabilities = np.zeros((60, 1), np.float32)
    probabilities[20:41], probabilities[30] = 0.9, 0.3
    assert len(decode_probabilities(probabilities, np.array([20.0])).merged) == 1


def test_a_rare_lookalike_in_hours_of_idle_time_scores_below_the_actions():
    video = 0.1 * torch.randn(60_000, 2, generator=torch.Generator().manual_seed(0))
    spans = np.array([[start, start + 6] for start in range(1000, 9000, 1000)])
    for start, end in spans:
        video[start:end, 0] += 1
    video[50_000:50_006] += 1  # It has all that the actions have, and something more.
    head = ContextHead(2, 1)
    labels = PseudoLabels(video, spans.astype(float), np.zeros(len(spans), int))
    head.fit([labels], 0.5, np.random.default_rng(0))
    probabilities = head(video).softmax(dim=1)[:, 0]
    assert probabilities[50_003] < 0.8 * probabilities[1003]


def test_plateaus_grow_from_seconds_to_a_long_action_that_is_often_interrupted():
    videos = [torch.tensor([0.0, 0, 1]).repeat(120, 1) for _ in range(2)]
    for label, video in enumerate(videos):
        video[30:90] = torch.eye(3)[label]
        video[33:90:4] = torch.eye(3)[2]
    timed_labels = [TimedLabels(np.array([[59.5, 59.5]]), np.array([label])) for label in (0, 1)]
    stats = DatasetStats([120, 120], 1, timed_labels)
    method = Timestamp(TimestampSettings().resolve_auto(stats), (3,), 2, 1)
    method.classifier.weight.data = 9 * torch.eye(2, 3)
    method.detector.weight.data = 9 * torch.eye(3)
    data = TrainingSet(videos, torch.eye(2), timed_labels)
    method.prepare(data)
    with torch.no_grad():
        for _ in range(method.settings.updates):
            method._update_plateaus(data)
    assert method.click_extents().history[0, -1] == pytest.approx([30, 90], abs=3)


def test_the_context_head_is_fitted_even_if_no_epoch_is_left_for_updates():
    assert TimestampSettings(epochs=10, base_share=1).settled_epoch in range(10)
