import itertools

import numpy as np
import pytest
import torch

from models.boundaries.encoder import Encoder, contrastive_loss, self_similarity
from models.boundaries.parsing import contrasts, maxima, parse, recursive
from models.boundaries.settings import UBoCoSettings
from models.boundaries.uboco import UBoCo
from models.windows import real_steps


def blocks(*lengths):
    events = np.repeat(np.arange(len(lengths)), lengths)
    return (events[:, None] == events).astype(float)


@pytest.mark.parametrize("reach", [1, 2, 3])
def test_the_kernel_is_its_literal_sum(reach):
    block = np.random.default_rng(0).random((7, 7))
    for step, score in enumerate(contrasts(block, reach)):
        total = sum(
            np.sign(a - step) * np.sign(b - step) * (block[a, b] - block.mean())
            for a, b in itertools.product(range(7), repeat=2)
            if max(abs(a - step), abs(b - step)) <= reach
        )
        assert score == pytest.approx(total / (2 * reach**2))


@pytest.mark.parametrize("parser", ["recursive", "threshold", "maxima"])
def test_parsers_find_blocks_and_nothing_in_a_constant(parser):
    settings = UBoCoSettings(parser=parser, min_contrast=0.3, kernel_reach_steps=2)
    steps = [step for step, _ in parse(blocks(10, 8, 22), settings)]
    assert steps == pytest.approx([9.5, 17.5], abs=0.5)
    assert parse(np.ones((40, 40)), UBoCoSettings(parser=parser, min_contrast=0)) == []


def test_pseudo_labels_are_drawn_from_the_top_scores():
    settings = UBoCoSettings(min_block_steps=30, kernel_reach_steps=2, top_share=0.1)
    rngs = map(np.random.default_rng, range(40))
    assert {recursive(blocks(20, 22), settings, 0.1, rng)[0][0] for rng in rngs} == {18, 19, 20, 21}


def test_of_equal_peaks_the_first_counts():
    assert maxima(np.array([3.0, 1, 0, 0, 2, 2, 0, 1]), 5) == [0, 4]


def test_the_contrastive_loss_is_its_literal_means():
    matrices, lengths = torch.randn(2, 3, 12, 12), torch.tensor([12, 9])
    marked, real = torch.zeros(2, 12, dtype=torch.bool), real_steps(lengths, 12)
    settings = UBoCoSettings(gap_steps=4, least_similarity="none")
    assert contrastive_loss(matrices, marked, real, settings) == 0
    marked[0, [3, 8]] = marked[1, 5] = True
    sides = {True: [], False: []}
    for clip, length in enumerate(lengths):
        for i, j in itertools.permutations(range(length), 2):
            if abs(i - j) <= 4 and not marked[clip, [i, j]].any():
                sides[bool(marked[clip, min(i, j) : max(i, j)].any())] += [*matrices[clip, :, i, j]]
    expected = np.mean(sides[True]) - np.mean(sides[False])
    assert contrastive_loss(matrices, marked, real, settings).item() == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize("kind", ["cosine", "distance"])
def test_padding_changes_no_similarity(kind):
    encoder = Encoder(3, UBoCoSettings(width=8, window_steps=12, identity_start=False))
    real = real_steps(torch.tensor([7]), 12)
    quiet = torch.randn(1, 12, 3) * real[..., None]
    ours, theirs = (
        self_similarity(encoder(x, real), real, kind) for x in (quiet, quiet + ~real[..., None])
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("granularity", [1, 3])
def test_windows_neither_lose_nor_double_a_boundary(seed, granularity):
    lengths = granularity * np.random.default_rng(seed).integers(6, 30, 40)
    video = torch.eye(40).repeat_interleave(torch.tensor(lengths), 0) * 40**0.5
    method = UBoCo(UBoCoSettings(encoder=False, granularity=granularity), (40,), 1, 4)
    found = sorted(d.start_row for d in method.predict(video).detections)
    assert found == pytest.approx(lengths.cumsum()[:-1], abs=granularity / 2)


def test_the_untrained_encoder_keeps_the_features_similarities():
    features, lengths = torch.randn(2, 40, 20), torch.tensor([40, 40])
    learnt, plain = (
        UBoCo(UBoCoSettings(encoder=own), (20,), 1).similarities(features, lengths)
        for own in (True, False)
    )
    torch.testing.assert_close(learnt, plain.expand_as(learnt))
