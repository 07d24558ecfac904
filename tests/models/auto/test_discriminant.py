"""The linear discriminant, and how much say it has."""

import numpy as np
import pytest
import torch

from models.auto.discriminant import Discriminant
from tests.models.auto.labels import timed, video_labels


def fitted(video, labels):
    discriminant = Discriminant(video.shape[1], 1)
    discriminant.fit([video], [video_labels(labels, len(video), 1)], 1, np.random.default_rng(0))
    return discriminant


def noisy_rows(rows):
    """The class will lie along the first axis. The second varies ten times as much, and with it."""
    noise = torch.randn(rows, 3, generator=torch.Generator().manual_seed(0))
    return noise @ torch.tensor([[0.1, 0, 0], [0.3, 1, 0], [0, 0, 0.1]])


@pytest.mark.parametrize("unlabelled_share", [0, 0.3, 0.7])
def test_unwatched_actions_are_not_taken_for_background(unlabelled_share):
    video = noisy_rows(4000)
    is_action = torch.arange(4000) % 100 < 100 * unlabelled_share
    is_action[:40] = True
    video[is_action, 0] += 1
    accepted = [(0, start, start + 2) for start in range(0, 40, 2)]
    logits = fitted(video, timed(*accepted, known={0: [0, 40, 80, 100]}))(video)[:, 0]
    assert ((logits > 0) == is_action).float().mean() > 0.9


def test_rejecting_a_look_alike_lowers_its_score():
    video = noisy_rows(4000)
    video[:40, 0] += 1
    video[100:110] += torch.tensor([1, 0, 1])
    before, after = (
        fitted(video, timed((0, 0, 40), known={0: known}))(video)[100:110].mean()
        for known in ([0, 40], [0, 40, 100, 110])
    )
    assert after < before / 2


def test_the_discriminant_gives_way_as_labels_grow():
    video = noisy_rows(4000)
    few, many = ([(0, row, row + 2) for row in range(0, 4000, step)] for step in (800, 10))
    cases = timed(*few, known={0: [0, 2]}), *(timed(*n, watched=[0, 4000]) for n in (few, many))
    reviewed, watched, rich = (float(fitted(video, labels).say) for labels in cases)
    assert reviewed > 0.8 > watched > 0.1 > rich
