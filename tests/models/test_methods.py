"""What every registered method must do."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch

from models.contract import Batch, TrainingSet
from models.methods import METHODS
from pipeline.storage.runs import RunCard
from pipeline.training import trainer
from pipeline.training.settings import choose_settings
from pipeline.training.trainer import Trainer

pytestmark = pytest.mark.parametrize("name", METHODS)

CARD = RunCard(
    method="",
    settings={},
    seed=0,
    classes=(),
    feature_set="",
    recipes=(),
    stream_widths=(),
    training_sha256="",
)


def collection(count, classes, width, seed):
    """Videos of 30 rows: noise, plus a class's own direction in 8 rows. Some hold no action."""
    directions = np.random.default_rng(0).normal(size=(classes, width))
    rng = np.random.default_rng(seed)
    videos, tags, starts = [], torch.zeros(count, classes), rng.integers(2, 20, count)
    for index, start in enumerate(starts):
        rows, label = 0.5 * rng.normal(size=(30, width)), index % (classes + 1)
        if label < classes:
            rows[start : start + 8] += 1.5 * directions[label]
            tags[index, label] = 1
        videos.append(torch.from_numpy(rows).float())
    return TrainingSet(videos, tags), starts


def build(name, widths, classes, preset=None, **changes):
    torch.manual_seed(0)
    settings = choose_settings(name, preset, changes).scaled([30])
    return METHODS[name](settings, widths, classes)


@pytest.mark.parametrize(("widths", "classes"), [((24, 17), 3), ((33,), 1)])
def test_it_learns_when_from_tags_alone(name, widths, classes):
    method = build(name, widths, classes, iterations=300)
    Trainer(method, CARD, Path("state"), "cpu").train(collection(24, classes, sum(widths), 1)[0])
    unseen, starts = collection(8, classes, sum(widths), 2)
    for video, tags, start in zip(unseen.videos, unseen.tags, starts, strict=True):
        with torch.no_grad():
            found = method.eval().predict(video).shortlist
        assert [d.label for d in found] == tags.nonzero().flatten().tolist()
        for detection in found:
            assert (detection.start_row, detection.end_row) == pytest.approx(
                (start, start + 8), abs=2
            )


@pytest.mark.parametrize("preset", [None, "thumos14", "activitynet12"])
@pytest.mark.parametrize(("widths", "classes"), [((1,), 1), ((5, 3), 1), ((6,), 4)])
def test_odd_collections_give_finite_gradients_and_sound_segments(name, preset, widths, classes):
    method, rng = build(name, widths, classes, preset), np.random.default_rng(0)
    videos = [torch.randn(rows, sum(widths)) for rows in (1, 2, 7, 40)] + [
        torch.zeros(5, sum(widths))
    ]
    tags = torch.zeros(5, classes)
    tags[0, 0] = tags[4, -1] = 1  # the rest are background
    for progress in (0, 0.5, 0.99):
        batch = method.draw_batch(TrainingSet(videos, tags), rng)
        untagged = Batch(batch.features, batch.lengths, 0 * batch.tags)
        for each in (batch, untagged):
            method.total_loss(method.losses(each, progress)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in method.parameters())
    for video in videos:
        with torch.no_grad():
            prediction = method.eval().predict(video)
        assert prediction.class_scores.shape == (classes,)
        for d in prediction.detections + prediction.shortlist:
            assert 0 <= d.start_row < d.end_row <= len(video)
            assert np.isfinite(d.score)
        assert all(0 <= d.score <= 1 for d in prediction.shortlist)
        for a, b in itertools.combinations(prediction.shortlist, 2):
            assert a.label != b.label or a.end_row <= b.start_row or b.end_row <= a.start_row


def test_a_resumed_training_equals_an_uninterrupted_one(name, monkeypatch):
    data = collection(8, 2, 10, 1)[0]
    straight, stopped, resumed = (build(name, (10,), 2, iterations=12) for _ in range(3))
    Trainer(straight, CARD, Path("unused"), "cpu").train(data)

    monkeypatch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer, "_TRAINING_PER_SAVING", 0)
    draws, draw = iter(range(7)), stopped.draw_batch
    monkeypatch.setattr(stopped, "draw_batch", lambda *a: (next(draws), draw(*a))[1])
    with pytest.raises(StopIteration):
        Trainer(stopped, CARD, Path("state"), "cpu").train(data)

    draws = iter(range(5))
    monkeypatch.setattr(resumed, "draw_batch", stopped.draw_batch)
    Trainer(resumed, CARD, Path("state"), "cpu").train(data)
    torch.testing.assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)


def test_a_preset_leaves_nothing_to_the_defaults(name):
    for preset in METHODS[name].presets.values():
        assert preset.keys() == METHODS[name].settings_type.model_fields.keys()


@pytest.mark.parametrize("preset", [None, "thumos14"])
def test_nothing_is_made_on_the_default_device(name, preset):
    """A tensor made without naming its device would fail on a GPU, as it does here."""
    method, data = build(name, (8, 8), 2, preset), collection(8, 2, 16, 1)[0]
    batch = method.draw_batch(data, np.random.default_rng(0))
    with torch.device("meta"):
        loss = method.total_loss(method.losses(batch, 0.5))
        loss.backward()
        with torch.no_grad():
            scores = method.eval().predict(data.videos[0]).class_scores
    assert np.isfinite([loss.item(), *scores]).all()


@pytest.mark.gpu
def test_it_trains_and_predicts_on_a_gpu(name):
    method, data = build(name, (8, 8), 2, iterations=20), collection(8, 2, 16, 1)[0]
    Trainer(method, CARD, Path("state"), "cuda").train(data)
    with torch.no_grad():
        on_gpu = method.eval().predict(data.videos[0].cuda()).class_scores
        np.testing.assert_allclose(
            on_gpu, method.cpu().predict(data.videos[0]).class_scores, atol=1e-2
        )
