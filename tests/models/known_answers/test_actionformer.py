"""ActionFormer's preset against figures that the authors' code gave.

The recipe: their `configs/thumos_i3d.yaml` with 12 inputs, 3 classes and every width 16; the
weights of `published_tensors`; the rows of `seeded_video(rows, rows, 12)`; no drop path; and 4
frames a second, so that their seconds are rows. In their grid a span is then 2 less than here.
"""

import numpy as np
import pytest
import torch
from torch.nn import functional

from models.actionformer.batches import make_batch, span_targets
from models.actionformer.crops import Crop, EpochCrops
from models.data import DatasetStats, TimedLabels, TrainingSet
from tests.models.known_answers.formulas import published, table_of
from tests.published_actionformer import published_tensors
from tests.seeded import seeded_video

# By the video's rows: the last real step's logits and distances, and the means of all of either.
# At 2,290 rows their padding leaves the two coarsest levels without a padded step.
OUTPUTS = {
    1: [-3.09465, -2.77857, -2.99996, 2.72291, 1.10791, -2.95408, 1.94432],
    101: [-2.676, -2.91061, -2.92492, 3.06374, 2.10144, -3.08923, 1.77721],
    2290: [-2.71409, -2.82397, -2.62951, 2.58003, 2.15872, -3.075, 1.7732],
    2881: [-2.61133, -3.01902, -2.69315, 2.44805, 2.20357, -3.07045, 1.80098],
}
# The number of detections, the sum of their scores, and the best's class, bounds and score.
DETECTIONS = {
    1: [18, 0.64493, 2, 0, 1, 0.10243],
    101: [200, 7.66899, 2, 14.80728, 18.70337, 0.19172],
    2290: [200, 22.47524, 0, 2028.49207, 2041.84155, 0.19717],
    2881: [200, 23.77701, 0, 8.78968, 24.03516, 0.20109],
}
LABELS_BY_ROWS = {
    101: TimedLabels(
        np.array([[0.5, 3], [10, 18], [10, 18], [12, 60.5], [70, 101]]), np.array([0, 1, 2, 0, 1])
    ),
    300: TimedLabels(np.array([[5.25, 9], [20, 290], [100, 130]]), np.array([2, 1, 0])),
}
# For that batch, twice: both losses, their divisor, and the norms of the whole gradient and of the
# first convolution's.
TRAINING = [[0.20231, 0.11215, 92.3, 0.58081, 0.12334], [0.21874, 0.12126, 85.37, 0.62796, 0.13336]]


@pytest.fixture
def method():
    built = published("actionformer", "thumos14", (12,), 3, width=16, drop_path=0, iterations=70)
    built.load_published(published_tensors(12, 3, 16))
    return built.float()


@pytest.mark.parametrize("rows", OUTPUTS)
def test_outputs(method, rows):
    padded_rows = method.settings.padded_rows(rows)
    features = functional.pad(seeded_video(rows, rows, 12), (0, 0, 0, padded_rows - rows))
    with torch.no_grad():
        output = method.network(features[None], torch.tensor([rows]))
    is_real = method.settings.pyramid.steps(padded_rows).first_rows < rows
    logits, distances = output.logits[0, is_real], output.distances[0, is_real]
    figures = [*logits[-1], *distances[-1], logits.mean(), distances.mean()]
    assert torch.stack(figures).tolist() == pytest.approx(OUTPUTS[rows], abs=1e-4)


@pytest.mark.parametrize("rows", DETECTIONS)
def test_detections(method, rows):
    table = table_of(method.predict(seeded_video(rows, rows, 12)).detections)
    figures = [len(table), sum(row[3] for row in table), *table[0]]
    assert figures == pytest.approx(DETECTIONS[rows], abs=3e-4)


def test_losses_and_gradients(method):
    settings = method.settings
    videos = [seeded_video(rows, rows, 12) for rows in LABELS_BY_ROWS]
    crops = [Crop(index, 0, rows) for index, rows in enumerate(LABELS_BY_ROWS)]

    def targets_of(crop, steps):
        return span_targets(crop, LABELS_BY_ROWS[crop.rows], steps, 3, settings)

    batch = make_batch(videos, crops, targets_of, settings)
    for expected in TRAINING:
        method.train().zero_grad()
        terms = method.losses(batch, 0)
        method.total_loss(terms).backward()
        whole = torch.cat([weight.grad.flatten() for weight in method.parameters()])
        first = method.network.embedding[0].conv.weight.grad
        figures = [*terms.values(), method.mean_positives, whole.norm(), first.norm()]
        assert torch.stack(figures).tolist() == pytest.approx(expected, abs=1e-4)


def test_the_learning_rates_of_35_epochs_of_two_batches(method):
    rates = [method.learning_rate(iteration / 70) for iteration in (0, 1, 9, 10, 11, 40, 69)]
    expected = [0, 1.111111e-5, 1e-4, 1e-4, 9.993148e-5, 5.0005e-5, 7.851641e-8]
    assert rates == pytest.approx(expected, rel=1e-6)


def test_the_weights_that_decay(method):
    counts = {
        group["weight_decay"]: sum(weight.numel() for weight in group["params"])
        for group in method.optimizer().param_groups
    }
    assert counts == {0.05: 27168, 0: 2747}


@pytest.fixture
def five_videos():
    videos = [torch.zeros(rows, 1) for rows in (100, 100, 100, 9000, 9000)]
    return TrainingSet(videos, torch.ones(5, 1), [LABELS_BY_ROWS[101]] * 5)


def test_an_epoch_leaves_out_the_video_that_fills_no_batch(method, five_videos):
    stats = DatasetStats(five_videos.video_rows, 1, five_videos.timed_labels)
    assert method.settings.auto_values(stats)["iterations"] == 35 * 2
    sampler, rng = EpochCrops(five_videos, method.settings), np.random.default_rng(0)
    for first in (0, 2, 4):
        epoch = sampler.draw(rng, first) + sampler.draw(rng, first + 1)
        assert len({crop.video for crop in epoch}) == 4


def test_a_crop_is_most_of_a_short_video_or_2304_rows_of_a_long_one(method, five_videos):
    sampler, rng = EpochCrops(five_videos, method.settings), np.random.default_rng(0)
    lengths = {crop.rows for iteration in range(80) for crop in sampler.draw(rng, iteration)}
    assert lengths == {*range(90, 101), 2304}


def test_a_crop_keeps_the_spans_that_are_half_inside_it_or_its_slack(method):
    spans = np.array([[0, 19.0], [0, 21], [105, 123], [105, 124]])
    cut, counts = Crop(0, 10, 100).cut(spans, method.settings.crop_slack_rows)
    assert cut[counts].tolist() == [[0, 11], [95, 104]]
