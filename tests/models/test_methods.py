"""What every registered method must do."""

import copy
import itertools
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import torch

from models import windows
from models.contract import Batch, TrainingSet
from models.methods import METHODS
from pipeline.storage.runs import RunCard, RunFolder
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
    Trainer(method, CARD, RunFolder(Path("run")), "cpu").train(
        collection(24, classes, sum(widths), 1)[0]
    )
    unseen, starts = collection(8, classes, sum(widths), 2)
    for video, tags, start in zip(unseen.videos, unseen.tags, starts, strict=True):
        with torch.no_grad():
            found = method.eval().predict(video).merged
        found = [detection for detection in found if detection.score > 0.35]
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
        for d in prediction.detections + prediction.merged:
            assert 0 <= d.start_row < d.end_row <= len(video)
            assert np.isfinite(d.score)
        assert all(0 <= d.score <= 1 for d in prediction.merged)
        for a, b in itertools.combinations(prediction.merged, 2):
            assert a.label != b.label or a.end_row <= b.start_row or b.end_row <= a.start_row


@pytest.mark.parametrize("stop_at", [3, 9])
@pytest.mark.parametrize("judged", [False, True])
def test_a_resumed_training_equals_an_uninterrupted_one(name, monkeypatch, stop_at, judged):
    data = collection(8, 2, 10, 1)[0]
    straight, stopped, resumed = (
        build(name, (10,), 2, iterations=12, averaged_share=0.5) for _ in range(3)
    )

    def train(method, folder):
        judge = (
            (lambda own: float(np.sin(999 * own.predict(data.videos[0]).class_scores[0])))
            if judged
            else None
        )
        return Trainer(method, CARD, RunFolder(Path(folder)), "cpu").train(
            data, judge and torch.no_grad()(judge)
        )

    iteration = train(straight, "straight")
    monkeypatch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer, "_TRAINING_PER_SAVING", 0)
    draws, draw = iter(range(stop_at)), stopped.draw_batch
    monkeypatch.setattr(stopped, "draw_batch", lambda *a: (next(draws), draw(*a))[1])
    with pytest.raises(StopIteration):
        train(stopped, "run")

    draws = iter(range(12 - stop_at))
    monkeypatch.setattr(resumed, "draw_batch", stopped.draw_batch)
    assert train(resumed, "run") == iteration
    torch.testing.assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)
    assert Path("run/losses.csv").read_text() == Path("straight/losses.csv").read_text()


def test_the_judges_choice_is_kept_and_of_equals_the_later(name):
    method, seen = build(name, (10,), 2, iterations=20), []

    def judge(own):
        seen.append(copy.deepcopy(own.state_dict()))
        return [1, 5, 2, 5, 0][min(len(seen) - 1, 4)]

    data = collection(8, 2, 10, 1)[0]
    assert Trainer(method, CARD, RunFolder(Path("run")), "cpu").train(data, judge) == 8
    assert len(seen) == 10
    torch.testing.assert_close(method.state_dict(), seen[3], rtol=0, atol=0)


def test_the_weights_kept_are_the_mean_of_the_last_ones(name, monkeypatch):
    method, seen = build(name, (10,), 2, iterations=8, averaged_share=0.5), []
    blend = Trainer._blend_in
    monkeypatch.setattr(Trainer, "_blend_in", lambda *a: seen.append(flat(method)) or blend(*a))
    Trainer(method, CARD, RunFolder(Path("run")), "cpu").train(collection(8, 2, 10, 1)[0])
    assert len(seen) == 4
    torch.testing.assert_close(flat(method), torch.stack(seen).mean(dim=0))


def flat(method):
    return torch.nn.utils.parameters_to_vector(method.parameters()).detach()


@pytest.mark.parametrize("preset", [None, "activitynet12"])
def test_a_video_in_windows_gives_what_it_does_whole(name, preset, monkeypatch):
    method = build(name, (6, 4), 3, preset).double().eval()
    video = torch.randn(95, 10).double()
    with torch.no_grad():
        whole = method.predict(video)
        monkeypatch.setattr(windows, "WINDOW_ROWS", 11)
        parts = method.predict(video)
    assert whole.detections
    np.testing.assert_allclose(parts.class_scores, whole.class_scores)
    np.testing.assert_allclose(*([astuple(d)[:4] for d in p.detections] for p in (parts, whole)))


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
    Trainer(method, CARD, RunFolder(Path("run")), "cuda").train(data)
    with torch.no_grad():
        on_gpu = method.eval().predict(data.videos[0].cuda()).class_scores
        np.testing.assert_allclose(
            on_gpu, method.cpu().predict(data.videos[0]).class_scores, atol=1e-2
        )
