"""What each kind of label says of a row, and that no other row has a loss."""

import numpy as np
import pytest
import torch

from models.actionformer.crops import Crop
from models.auto import crops, teacher
from models.auto.evidence import rival_classes
from models.auto.pseudo_spans import PseudoSpans
from models.data import TrainingSet
from models.segments import runs
from tests.models.auto.labels import ROWS, prepared, random_mix, timed, video_labels
from tests.models.test_methods import build


def as_runs(mask):
    return [runs(column).tolist() for column in mask.T]


@pytest.mark.parametrize(
    ("labels", "present", "absent", "possible"),
    [
        pytest.param(
            timed(watched=[0, 40], known={0: []}, tags=[0]),
            [[], []],
            [[], [[0, 40]]],
            [[[0, 40]], []],
            id="a tag",
        ),
        pytest.param(
            timed(known={0: []}, tags=[0]), [[], []], [[], []], [[[0, 40]], []], id="unwatched tag"
        ),
        pytest.param(
            timed((0, 7.5, 7.5), watched=[0, 40], known={0: []}),
            [[[7, 8]], []],
            [[], [[0, 40]]],
            [[[0, 7], [8, 40]], []],
            id="a click",
        ),
        pytest.param(
            timed((0, 4.6, 9.2), watched=[0, 20]),
            [[[5, 9]], []],
            [[[0, 5], [9, 20]], [[0, 20]]],
            [[], []],
            id="a span in the watched half",
        ),
        pytest.param(
            timed((0, 5, 9), known={0: [5, 9]}),
            [[[5, 9]], []],
            [[], [[5, 9]]],
            [[], []],
            id="an accepted span",
        ),
        pytest.param(timed(known={1: [5, 9]}), [[], []], [[], [[5, 9]]], [[], []], id="rejection"),
    ],
)
def test_each_kind_of_label_says_what_it_should(labels, present, absent, possible):
    evidence = video_labels(labels).evidence(np.arange(ROWS))
    assert as_runs(evidence.present) == present
    assert as_runs(evidence.absent) == absent
    assert as_runs(evidence.possible) == possible


def test_classes_that_are_seen_together_do_not_rule_each_other_out():
    together = timed((0, 5, 15), (1, 8, 12), (2, 15, 20))
    assert rival_classes([together], 3).tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 0]]


def test_only_the_steps_of_labelled_rows_have_a_loss(monkeypatch):
    labels = timed((0, 8, 12), watched=[32, 40], known={0: [8, 12, 32, 40], 1: [20, 24, 32, 40]})
    data = TrainingSet([torch.zeros(ROWS, 3)], torch.tensor([[1.0, 0]]), [labels])
    settings = build("auto", (3,), 2, data=data).detector.settings
    whole, rng = Crop(0, 0, ROWS), np.random.default_rng(0)
    monkeypatch.setattr("models.actionformer.crops.random_crop", lambda *_: whole)
    given, guesses = [video_labels(labels)], [PseudoSpans.joined()]
    sampler = crops.CropSampler(given, guesses, crops.list_anchors(given, guesses), settings)
    batch = sampler.draw_batch(data.videos, rng, 0)
    weights = batch.class_weights[0].numpy()

    rows = settings.pyramid.steps(batch.features.shape[1]).times
    accepted, rejected = (rows >= 8) & (rows < 12), (rows >= 20) & (rows < 24)
    watched = (rows >= 32) & (rows < 40)
    assert (weights[:, 0] > 0).tolist() == (accepted | watched).tolist()
    assert (weights[:, 1] > 0).tolist() == (accepted | rejected | watched).tolist()


def test_a_labelled_action_draws_more_crops_than_all_the_rival_guesses_at_another():
    given = [video_labels(timed((0, 8, 12), watched=[], known={0: [8, 12]}))]
    rivals = PseudoSpans(
        np.array([[20.0, 26], [21, 28]]), np.zeros(2, int), np.zeros(2), np.ones(2)
    )
    assert crops.list_anchors(given, [rivals]).weights.tolist() == [1, 0.125, 0.125]


def loss_reaches(loss, logits):
    """Tell which of (B, T, K) logits have a gradient for any class."""
    return (torch.autograd.grad(loss, logits)[0] != 0).any(dim=2)


@pytest.mark.parametrize("seed", range(12))
def test_the_teacher_has_no_loss_in_a_row_of_which_the_labels_say_nothing(seed, monkeypatch):
    data, all_labelled = random_mix(seed)
    method = prepared(data)
    monkeypatch.setattr(teacher, "_APPEARANCE_SHIFT", 0)
    batch = method.draw_batch(data, np.random.default_rng(seed), 1)
    logits = torch.randn(batch.present.shape, requires_grad=True)
    monkeypatch.setattr(method.teacher, "forward", lambda _: logits)
    taught = batch.features[loss_reaches(method.teacher.loss(batch), logits)]
    assert len(taught)
    assert all(all_labelled[video][row] for video, row in taught[:, :2].long().tolist())


@pytest.mark.parametrize("seed", range(12))
def test_the_detector_has_a_loss_only_in_labelled_rows_and_in_guesses(seed):
    data, all_labelled = random_mix(seed)
    method = prepared(data, pooled_rows=1, stretch=0)
    batch = method.draw_batch(data, np.random.default_rng(seed), 2)
    for is_labelled, guesses in zip(all_labelled, method._sampler._guesses, strict=True):
        for start, end in guesses.spans.astype(int):
            is_labelled[start:end] = True
    step_rows = method.detector.settings.pyramid.steps(batch.features.shape[1]).first_rows
    has_loss = batch.class_weights.any(dim=2) | (batch.distance_weights > 0)
    crop_indices, steps = has_loss.nonzero().T
    taught = batch.features[crop_indices, step_rows[steps.numpy()]]
    assert len(taught)
    assert all(all_labelled[video][row] for video, row in taught[:, :2].long().tolist())
