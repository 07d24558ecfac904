"""How W-TALC and DELU find events that fill a thousandth of a video, and decode them."""

import numpy as np
import pytest
import torch

from models.data import TrainingSet
from models.dropout import dropout
from models.weak.contrast import decode_contrast, merge_by_odds
from models.weak.mining import Miner
from models.weak.novelty import novelty_curves
from models.weak.pooling import padded_top_k_mean, top_k_mean
from models.weak.sampling import TaggedBatch, thin_out
from models.weak.wtalc import WTalcSettings
from pipeline.training import trainer
from tests.models.test_methods import build, train

EVENT_ROWS = 5


def recordings(count, seed, rows=5000):
    """Long videos of different scenes. Each has a louder untagged event than its tagged one."""
    rng = np.random.default_rng(seed)
    videos, tags = [], torch.zeros(count, 2)
    starts = rng.integers(20, rows // 2, count)
    for index, start in enumerate(starts):
        video = 0.1 * rng.normal(size=(rows, 8)) + 0.05 * rng.normal(size=8)
        video[-100:-90, 7] += 2
        if index % 3 < 2:
            video[start : start + EVENT_ROWS, index % 3] += 1
            tags[index, index % 3] = 1
        videos.append(torch.from_numpy(video).float())
    return TrainingSet(videos, tags), starts


def curve_with(*events, rows=2000):
    curve = torch.zeros(rows)
    for start, end in events:
        curve[start:end] = 8
    return curve + 0.3 * torch.randn(rows, generator=torch.Generator().manual_seed(0)) - 4


def listed(*curves):
    cas = torch.stack([*curves, torch.zeros_like(curves[0])], dim=1)
    merged = merge_by_odds(decode_contrast(cas[:, :-1], cas, WTalcSettings()))
    return sorted((each.label, each.start_row, each.end_row) for each in merged if each.score > 0.2)


def test_novelty_is_highest_at_what_the_untagged_videos_lack():
    data, starts = recordings(6, seed=0, rows=600)
    first, second = novelty_curves(data, [0, 1], np.random.default_rng(0))
    assert first[:, 0].argmax() - starts[0] in range(EVENT_ROWS)
    assert second[:, 1].argmax() - starts[1] in range(EVENT_ROWS)


@pytest.mark.parametrize("name", ["wtalc", pytest.param("delu", marks=pytest.mark.slow)])
def test_an_event_of_a_thousandth_of_its_video_is_learnt(name):
    data = recordings(9, seed=0)[0]
    method = build(name, (8,), 2, data=data, iterations=150, sequence_rows=64)
    train(method, data)
    unseen, starts = recordings(3, seed=1)
    with torch.no_grad():
        merged = [method.eval().predict(video).merged for video in unseen.videos]
    found = [[each for each in of_video if each.score > 0.15] for of_video in merged]
    assert [[each.label for each in of_video] for of_video in found] == [[0], [1], []]
    assert [of_video[0].start_row for of_video in found[:2]] == pytest.approx(starts[:2], abs=2)


def test_a_resumed_training_has_the_same_peaks_and_weights(monkeypatch):
    data = recordings(3, seed=0, rows=600)[0]
    straight, stopped, resumed = (build("wtalc", (8,), 2, data=data, iterations=12) for _ in "abc")
    train(straight, data, "straight")
    monkeypatch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer, "_TRAINING_PER_SAVING", 0)
    monkeypatch.setattr(stopped, "learning_rate", lambda done: 3e-3 / (done < 1 / 3))
    with pytest.raises(ZeroDivisionError):
        train(stopped, data)
    train(resumed, data)
    torch.testing.assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)


def test_published_weights_load_whether_or_not_the_settings_mine():
    published = build("wtalc", (8,), 2, preset="thumos14").state_dict()
    published["fc.bias"] += 1
    method = build("wtalc", (8,), 2)
    method.load_published(published)
    assert method.fc.bias.tolist() == published["fc.bias"].tolist()


def enriched(miner, tags, seed=0):
    rng = np.random.default_rng(seed)
    return miner.enrich(0, 2000, thin_out(2000, 128, rng), tags[0], rng)


def mined(*curves):
    miner, tags = Miner(), torch.ones(1, len(curves))
    miner.update([0], [torch.stack(curves, dim=1)], tags)
    return miner, tags


@pytest.mark.parametrize("seed", range(8))
def test_a_sample_keeps_only_the_tags_whose_events_it_holds(seed):
    rows, tags = enriched(*mined(curve_with((100, 105)), curve_with((900, 905))), seed)
    counts = [np.isin(rows, range(start, start + 5)).sum() for start in (100, 900)]
    assert max(counts) >= 16, "one event should fill the top k"
    assert all(count > 0 for count, tag in zip(counts, tags, strict=True) if tag)
    assert tags[np.argmax(counts)] == 1


@pytest.mark.parametrize("filled_rows", [300, 900, 1600])
def test_a_class_that_fills_much_of_its_video_is_sampled_evenly(filled_rows):
    rows, _ = enriched(*mined(curve_with((0, filled_rows))))
    assert rows.tolist() == thin_out(2000, 128, np.random.default_rng(0)).tolist()


def test_a_restored_miner_draws_the_same_samples():
    miner, tags = mined(curve_with((100, 105), (500, 504)), curve_with((900, 905)))
    restored = Miner()
    restored.load_state_dict(miner.state_dict())
    for seed in range(4):
        assert enriched(restored, tags, seed)[0].tolist() == enriched(miner, tags, seed)[0].tolist()


@pytest.mark.parametrize("rows", [60, 2000, 56_000])
def test_the_same_events_are_listed_however_long_the_idle_time(rows):
    segments = listed(curve_with((10, 16), (30, 40), rows=rows))
    np.testing.assert_allclose(segments, [(0, 10, 16), (0, 30, 40)], atol=1)


def test_an_event_that_fills_half_of_its_video_is_one_segment():
    np.testing.assert_allclose(listed(curve_with((500, 1500))), [(0, 500, 1500)], atol=1)


@pytest.mark.parametrize("curve", [curve_with(), torch.full((50,), -4.0)])
def test_idle_time_alone_lists_nothing(curve):
    assert listed(curve) == []


def test_padded_pooling_equals_that_of_each_video_alone():
    cas, lengths = torch.randn(3, 20, 2), [20, 9, 1]
    batch = TaggedBatch(cas, torch.tensor(lengths), torch.ones(3, 2))
    alone = [top_k_mean(video[:n], -(-n // 8)) for video, n in zip(cas, lengths, strict=True)]
    torch.testing.assert_close(padded_top_k_mean(cas, batch, 8), torch.stack(alone))


@pytest.mark.parametrize("probability", [0.15, 0.5, 0.7])
def test_dropout_drops_its_share_in_every_position_and_keeps_the_mean(probability):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(40_001, 4), probability)
    assert (dropped == 0).float().mean(dim=0).tolist() == pytest.approx([probability] * 4, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
