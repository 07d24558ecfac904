"""The parsers, the encoder and the windows of UBoCo and SBoCo."""

import itertools

import numpy as np
import pytest
import torch

from models.boundaries.encoder import Encoder, boundary_contrastive_loss, self_similarity
from models.boundaries.parsing import (
    contrast_scorer,
    kernel_scores,
    local_maxima,
    parse,
    recursive_tsm_parsing,
)
from models.boundaries.settings import UBoCoSettings
from models.boundaries.uboco import UBoCo
from models.data import TrainingSet
from models.windows import length_mask


def blocks(*lengths):
    events = np.repeat(np.arange(len(lengths)), lengths)
    return (events[:, None] == events).astype(float)


@pytest.mark.parametrize("reach", [1, 2, 3])
def test_the_kernel_is_its_literal_sum(reach):
    block = np.random.default_rng(0).random((7, 7))
    for step, score in enumerate(kernel_scores(block, reach)):
        total = sum(
            np.sign(a - step) * np.sign(b - step) * (block[a, b] - block.mean())
            for a, b in itertools.product(range(7), repeat=2)
            if max(abs(a - step), abs(b - step)) <= reach
        )
        assert score == pytest.approx(total / (2 * reach**2))


@pytest.mark.parametrize("parser", ["recursive", "threshold", "maxima"])
@pytest.mark.parametrize("contrast", ["relative", "absolute"])
def test_parsers_find_blocks_and_nothing_in_a_constant(parser, contrast):
    settings = UBoCoSettings(
        parser=parser, contrast=contrast, min_contrast=0.3, kernel_reach_steps=2
    )
    steps = [step for step, _ in parse(blocks(10, 8, 22), settings)]
    assert steps == pytest.approx([9.5, 17.5], abs=0.5)
    assert parse(np.ones((40, 40)), settings.model_copy(update={"min_contrast": 0})) == []


def test_pseudo_labels_are_drawn_from_the_top_scores():
    settings = UBoCoSettings(
        contrast="absolute", min_block_steps=30, kernel_reach_steps=2, top_share=0.1
    )
    rngs = map(np.random.default_rng, range(40))
    steps = {recursive_tsm_parsing(blocks(20, 22), settings, 0.1, rng)[0].step for rng in rngs}
    assert steps == {18, 19, 20, 21}


def test_of_equal_peaks_the_first_counts():
    assert local_maxima(np.array([3.0, 1, 0, 0, 2, 2, 0, 1]), 5) == [0, 4]


def test_a_batch_without_boundaries_has_no_contrastive_loss():
    no_boundaries, mask = (
        torch.zeros(2, 12, dtype=torch.bool),
        length_mask(torch.tensor([12, 9]), 12),
    )
    loss = boundary_contrastive_loss(torch.rand(2, 3, 12, 12), no_boundaries, mask, UBoCoSettings())
    assert loss == 0


@pytest.mark.parametrize("kind", ["cosine", "distance"])
def test_padding_changes_no_similarity(kind):
    encoder = Encoder(3, UBoCoSettings(width=8, window_steps=12, identity_start=False))
    mask = length_mask(torch.tensor([7]), 12)
    quiet = torch.randn(1, 12, 3) * mask[..., None]
    with_zeros, with_ones = (
        self_similarity(encoder(x, mask), mask, kind) for x in (quiet, quiet + ~mask[..., None])
    )
    torch.testing.assert_close(with_zeros, with_ones)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("granularity", [1, 3])
def test_windows_neither_lose_nor_double_a_boundary(seed, granularity):
    lengths = granularity * np.random.default_rng(seed).integers(6, 30, 40)
    video = torch.eye(40).repeat_interleave(torch.tensor(lengths), 0) * 40**0.5
    method = UBoCo(UBoCoSettings(encoder=False, granularity=granularity), (40,), 1, 4)
    rows = sorted(boundary.start_row for boundary in method.predict(video).detections)
    assert rows == pytest.approx(lengths.cumsum()[:-1], abs=granularity / 2)


def test_the_untrained_encoder_keeps_the_features_similarities():
    features, lengths = torch.randn(2, 80, 20), torch.tensor([80, 80])
    learnt, plain = (
        UBoCo(UBoCoSettings(encoder=has_encoder), (20,), 1).encode(features, lengths)
        for has_encoder in (True, False)
    )
    torch.testing.assert_close(learnt, plain.expand_as(learnt))


def test_the_relative_kernel_is_its_literal_sum():
    tsm = np.corrcoef(np.random.default_rng(0).normal(size=(9, 5)))
    step_change = np.mean(1 - tsm.diagonal(1))
    expected = np.zeros(9)
    for step in range(2, 8):
        pairs = np.array(list(itertools.permutations(range(max(step - 3, 0), min(step + 3, 9)), 2)))
        weights = np.exp(-0.5 * ((pairs + 0.5 - step) / 1.2) ** 2).prod(axis=1)
        same_side = (pairs[:, 0] < step) == (pairs[:, 1] < step)
        within, across = (
            np.average(1 - tsm[*pairs.T], weights=weights * side)
            for side in (same_side, ~same_side)
        )
        expected[step] = (across - within) / (across + step_change)
    assert contrast_scorer(tsm, UBoCoSettings())(tsm) == pytest.approx(expected)


def jumping_rows(jumps, scene=0.0):
    """Make noisy rows that jump by so much, each time in a new direction, after every 15."""
    levels = torch.zeros(len(jumps) + 1, 32)
    for event, jump in enumerate(jumps, start=1):
        levels[event:, event] = jump
    levels[:, 0] = scene
    rows = levels.repeat_interleave(15, dim=0)
    return rows + 0.3 * torch.randn(rows.shape, generator=torch.Generator().manual_seed(0))


def scores_by_row(video, **changes):
    method = UBoCo(UBoCoSettings(encoder=False, **changes), (32,), 1, 4)
    return {boundary.start_row: boundary.score for boundary in method.predict(video).detections}


@pytest.mark.parametrize("scene", [10, 100])
def test_cuts_are_found_however_much_of_the_picture_stays_the_same(scene):
    assert sorted(scores_by_row(jumping_rows([6, 6, 6], scene))) == [15, 30, 45]


def test_a_clearer_cut_scores_higher_and_none_reaches_one():
    scores = scores_by_row(jumping_rows([6, 12, 9], scene=100))
    assert scores[15] < scores[45] < scores[30] < 1


def test_a_contrast_far_below_its_windows_best_is_no_boundary():
    tsm = 0.8 * blocks(20, 40) + 0.02 * blocks(20, 20, 20)
    assert [step for step, _ in parse(tsm, UBoCoSettings(min_share_of_best=0))] == [20, 40]
    assert [step for step, _ in parse(tsm, UBoCoSettings())] == [20]


@pytest.mark.parametrize("level", [0.0, 3.0])
def test_a_frozen_video_has_no_boundaries(level):
    assert scores_by_row(torch.full((200, 32), level), min_change=0) == {}


def test_the_anchor_keeps_the_encoder_near_the_features():
    data = TrainingSet([jumping_rows([6, 6, 6], scene=10)], torch.zeros(1, 1))
    window, lengths = data.videos[0][None, 7:23], torch.tensor([16])

    def change_by_training(**changes):
        torch.manual_seed(0)
        method = UBoCo(UBoCoSettings(width=32, window_steps=16, **changes), (32,), 1, 4)
        before = method.encode(window, lengths)
        method.prepare(data)
        optimizer, rng = method.optimizer(), np.random.default_rng(0)
        for iteration in range(40):
            loss = method.total_loss(method.losses(method.draw_batch(data, rng, iteration), 0))
            if loss.requires_grad:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        return (method.encode(window, lengths) - before).abs().mean()

    assert change_by_training() < 0.5 * change_by_training(anchor_weight=0)


def test_a_rare_event_is_found_in_a_scene_that_centring_put_at_the_origin():
    video = 0.2 * torch.randn(200, 32, generator=torch.Generator().manual_seed(0))
    video[100:110] += torch.tensor([1.0, -1.0]).repeat(16)
    assert sorted(scores_by_row(video)) == [100, 110]


def test_a_relative_kernel_needs_two_steps_on_either_side():
    with pytest.raises(ValueError, match="needs contrast=absolute"):
        UBoCoSettings(kernel_reach_steps=1)
