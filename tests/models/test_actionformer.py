"""ActionFormer's parts. known_answers/ has the preset against the authors' figures."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from models import windows
from models.actionformer import decoding, layers
from models.actionformer.augmentation import augmented
from models.actionformer.batches import span_targets
from models.actionformer.crops import Crop, RandomCrops, random_crop
from models.actionformer.decoding import Candidates, Scan, prediction, suppressed
from models.actionformer.layers import local_attention
from models.actionformer.method import ActionFormer
from models.actionformer.settings import PRESETS, ActionFormerSettings
from models.actionformer.targets import assign
from models.data import DatasetStats, TimedLabels, TrainingSet
from pipeline.training.trainer import Trainer
from tests.models.test_methods import collection, flat, train

SMALL = {"width": 8, "levels": 3, "pooled_rows": 1, "crop_rows": 32, "batch_crops": 4}


def settings_with(**changes):
    return ActionFormerSettings(
        **SMALL | {"iterations": 3, "disturbed_share": 0.5, "confusion": 1} | changes
    )


def seeded_method(**changes):
    """Build a method in which no weight is at a value that would hide a fault, such as 0."""
    torch.manual_seed(0)
    method = ActionFormer(settings_with(**changes), (5,), 2).double().eval()
    for weight in method.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return method


def timed(spans, labels=None, cut_rows=()):
    labels = np.zeros(len(spans), int) if labels is None else np.array(labels)
    return TimedLabels(np.array(spans, float).reshape(-1, 2), labels, cut_rows=cut_rows)


def candidates(*rows):
    table = np.array(rows, float)
    return Candidates(table[:, 0].astype(int), table[:, 1:3], table[:, 3])


@pytest.mark.parametrize(("steps", "radius"), [(1, 2), (32, 3), (33, 9), (100, 40)])
def test_local_attention_is_full_attention_within_a_band(steps, radius):
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, 2, steps, 6)
    mask = windows.length_mask(torch.tensor([steps, steps // 2 + 1]), steps)
    is_seen = mask[:, None] & ((torch.arange(steps) - torch.arange(steps)[:, None]).abs() <= radius)
    by_head = [each.unflatten(2, (2, 3)).transpose(1, 2) for each in (queries, keys, values)]
    full = functional.scaled_dot_product_attention(*by_head, is_seen[:, None])
    local = local_attention(queries, keys, values, mask[..., None].float(), 2, radius)
    torch.testing.assert_close(local[mask], full.transpose(1, 2).flatten(2)[mask])


NETWORKS = [
    {"window_steps": 5},
    {"window_steps": 3, "pooled_rows": 3, "stem_blocks": 2, "head_layers": 2},
    {"attention": False, "stem_blocks": 0, "head_layers": 0},
    PRESETS["thumos14"] | SMALL | {"iterations": 3, "window_steps": 7},
]


@pytest.mark.parametrize("changes", NETWORKS)
def test_the_amount_and_content_of_padding_change_no_output(changes):
    network, features = seeded_method(**changes).network, torch.randn(1, 96, 5).double()
    outputs = []
    for rows, padding in ((48, 0), (96, 7)):
        features[:, 29:] = padding
        output = network(features[:, :rows], torch.tensor([29]))
        is_real = network.pyramid.steps(rows).first_rows < 29
        outputs.append(torch.cat(output[:2], dim=2)[0, is_real])
    torch.testing.assert_close(*outputs)


@pytest.mark.parametrize("changes", NETWORKS)
@pytest.mark.parametrize("rows", [288, 301])
def test_chunks_give_the_segments_of_one_pass(changes, rows, monkeypatch):
    method = seeded_method(**changes | {"max_candidates": 30, "cap_rows": 100})
    video = torch.randn(rows, 5).double()
    whole = method.predict(video)
    monkeypatch.setattr(windows, "CHUNK_ROWS", 50)
    monkeypatch.setattr(decoding, "_READ_ROWS", 20)
    parts = method.predict(video)
    assert len(whole.detections) > 10
    np.testing.assert_allclose(
        [each[:4] for each in parts.detections], [each[:4] for each in whole.detections], atol=1e-9
    )
    np.testing.assert_allclose(parts.curves, whole.curves, atol=1e-6)


def test_rows_are_pooled_as_they_are_read(monkeypatch):
    method, video, lengths = seeded_method(pooled_rows=10), torch.randn(2000, 5).double(), []

    class NotedVideo:
        def __len__(self):
            return len(video)

        def __getitem__(self, rows):
            lengths.append(len(video[rows]))
            return video[rows]

    monkeypatch.setattr(decoding, "_READ_ROWS", 80)
    method.predict(NotedVideo())
    assert max(lengths) == 80


def test_a_wide_network_predicts_the_same_a_piece_at_a_time(monkeypatch):
    method, video, lengths = seeded_method(), torch.randn(100, 5).double(), []
    whole = method.predict(video)
    monkeypatch.setattr(layers, "WIDE_CHANNELS", 5)
    monkeypatch.setattr(layers, "_PIECE_STEPS", 7)
    for layer in (method.network.embedding[0].conv, method.network.stem[0].mlp):
        layer.register_forward_hook(lambda _, __, output: lengths.append(output.shape[1]))
    pieces = method.predict(video)
    assert max(lengths) == 7 + 2
    np.testing.assert_allclose(
        [each[:4] for each in pieces.detections], [each[:4] for each in whole.detections], atol=1e-9
    )


def test_the_cap_on_segments_grows_with_the_video():
    method = seeded_method(max_segments=5, cap_rows=100)
    found = [method.predict(torch.randn(rows, 5).double()) for rows in (50, 100, 1000)]
    assert [len(each.detections) for each in found] == [5, 5, 50]


@pytest.mark.parametrize("pooled_rows", [1, 3])
def test_every_span_longer_than_a_step_is_taught_and_its_targets_give_it_back(pooled_rows):
    rng = np.random.default_rng(0)
    steps = settings_with(levels=5, pooled_rows=pooled_rows).pyramid.steps(1200)
    for _ in range(100):
        span = rng.uniform(0, 100) + np.array([[0, pooled_rows * 2 ** rng.uniform(0.1, 8)]])
        targets = assign(span, np.array([1]), steps, 2)
        taught = steps.spans(targets.distances)[targets.span_indices == 0]
        assert len(taught)
        np.testing.assert_allclose(taught - span, 0, atol=1e-3)
        assert targets.dense.sum(axis=0) * pooled_rows == pytest.approx([0, np.ptp(span)], abs=1e-3)


def test_a_span_at_a_cut_teaches_its_class_but_no_bounds():
    settings, labels = settings_with(), timed([[0, 5], [10, 15], [25, 30]], cut_rows=(0,))
    weighted = span_targets(Crop(0, 0, 30), labels, settings.pyramid.steps(32), 1, settings)
    taken = weighted.targets.span_indices
    assert set(taken[weighted.targets.classes[:, 0] > 0]) == {0, 1, 2}
    assert set(taken[weighted.distance_weights > 0]) == {1, 2}


def test_a_random_crop_shows_the_rows_that_its_times_name():
    rng, settings = np.random.default_rng(0), settings_with(stretch=1.0)
    for video_rows in rng.integers(1, 80, 300).tolist():
        crop = random_crop(0, video_rows, rng.uniform(0, video_rows), settings, rng)
        shown = crop.read(torch.arange(video_rows)[:, None])[:, 0].numpy()
        centres = np.arange(crop.rows) + 0.5
        assert np.all((crop.to_crop(shown) <= centres) & (centres < crop.to_crop(shown + 1)))


def test_crops_come_from_a_rare_span_and_from_idle_time():
    data = TrainingSet([range(50_000)] * 2, torch.ones(2, 1), [timed([]), timed([[900, 905]])])
    sampler, rng = RandomCrops.around_spans(data, settings_with()), np.random.default_rng(0)
    crops = [crop for iteration in range(100) for crop in sampler.draw(rng, iteration)]
    holds_span = [crop.video == 1 and crop.cut(np.array([[900, 905]]))[1][0] for crop in crops]
    assert np.mean(holds_span) == pytest.approx(0.5, abs=0.1)
    assert np.mean([crop.video == 0 for crop in crops]) == pytest.approx(0.25, abs=0.1)


def test_augmentation_mixes_in_no_padding():
    torch.manual_seed(0)
    lengths, features = torch.tensor([40, 3, 17]), torch.randn(3, 40, 2)
    mask = windows.length_mask(lengths, 40)
    features[~mask] = 1e6
    changes = (augmented(features, lengths, settings_with(disturbed_share=1)) - features)[mask]
    assert 0.1 < changes.abs().mean() < 10


def resolved(lengths, labels=None):
    stats = DatasetStats([100_000], 1, [timed([[0, length] for length in lengths], labels)])
    return ActionFormerSettings().resolve_auto(stats)


@pytest.mark.parametrize("lengths", [[2] * 20, [500] * 20, [2, 500] * 10])
def test_a_crop_holds_a_long_span_and_a_step_is_shorter_than_a_short_one(lengths):
    settings = resolved(lengths)
    assert settings.crop_rows > max(lengths)
    assert settings.pooled_rows < min(lengths)
    assert settings.batch_crops * settings.crop_rows / settings.pooled_rows <= 1600


def test_only_dense_actions_are_confused():
    assert [resolved([100] * count).confusion for count in (300, 900)] == [0, 1]


def test_a_rare_class_of_short_actions_is_not_pooled_away():
    assert resolved([500] * 99 + [3], [0] * 99 + [1]).pooled_rows == 1


def test_only_like_candidates_of_its_class_vote_on_a_segments_bounds():
    voters = candidates((0, 10, 20, 0.8), (0, 12, 20, 0.5), (0, 17, 22, 0.7), (1, 9, 19, 0.7))
    best = suppressed(voters, 30, settings_with()).spans[0]
    assert best == pytest.approx([(0.8 * 10 + 0.5 * 0.8 * 12) / (0.8 + 0.5 * 0.8), 20])


def test_contrast_ranks_a_whole_action_above_a_part_of_it():
    dense = np.zeros((40, 1), np.float32)
    dense[10:30] = 1
    found = Scan(candidates((0, 15, 21, 0.8), (0, 10, 30, 0.6)), 40, dense, False)
    assert prediction(found, 1, settings_with()).merged[0][1:4] == pytest.approx((10, 30, 0.6))


def test_actions_that_follow_each_other_are_both_listed():
    found = Scan(candidates((0, 0, 10.5, 0.9), (0, 10, 20, 0.8), (0, 16, 24, 0.3)), 30, None, False)
    merged = prediction(found, 1, settings_with()).merged
    np.testing.assert_allclose([each[1:3] for each in merged], [[0, 10.5], [10.5, 20]])


@pytest.mark.parametrize("weight", [np.nan, np.inf])
def test_overflowed_weights_give_class_scores_that_say_so(weight):
    method = seeded_method()
    method.network.distance_scales.data[0] = weight
    assert np.isnan(method.predict(torch.randn(9, 5).double()).class_scores).all()


def test_the_running_mean_of_the_weights_starts_at_the_initial_ones(monkeypatch):
    method = ActionFormer(settings_with(weight_momentum=0.9), (5,), 2)
    means, step = [flat(method)], Trainer._step

    def step_and_record(*arguments):
        step(*arguments)
        means.append(0.9 * means[-1] + 0.1 * flat(method))

    monkeypatch.setattr(Trainer, "_step", step_and_record)
    train(method, collection(8, 2, 5, 1)[0])
    torch.testing.assert_close(flat(method), means[3])
