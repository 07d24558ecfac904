"""`auto` learns from each kind of label, and chooses its settings by them."""

import numpy as np
import pytest
import torch

from models.auto.settings import AutoSettings
from models.data import DatasetStats, TrainingSet
from models.segments import temporal_iou
from pipeline.training import trainer
from tests.models.auto.labels import ROWS, prepared, random_mix, timed
from tests.models.test_methods import build, check_prediction, flat, train

NAMES = ("auto", "actionformer")


def collection(kind, count, seed, rows=100, action_rows=10):
    """Videos with one action of two classes, or none, and with labels of one kind."""
    rng = np.random.default_rng(seed)
    videos, all_labels, tags = [], [], torch.zeros(count, 2)
    starts = rng.integers(5, rows - action_rows - 5, count)
    for index, start in enumerate(starts):
        video, label, end = 0.5 * rng.normal(size=(rows, 8)), index % 3, start + action_rows
        click = rng.uniform(start, end)
        by_kind = {
            "tags": timed(watched=[0, rows], known={label: []}, tags=[label]),
            "clicks": timed((label, click, click), watched=[0, rows], known={label: []}),
            "spans": timed((label, start, end), watched=[0, rows]),
            "reviewed": timed((label, start, end), known={label: [start, end]}),
        }
        if label < 2:
            video[start:end, label] += 3
            tags[index, label] = 1
            all_labels.append(by_kind.get(kind) or [*by_kind.values()][index % 4])
        elif kind == "reviewed":
            all_labels.append(timed(known=dict.fromkeys((0, 1), (start, end))))
        else:
            all_labels.append(timed(watched=[0, rows]))
        videos.append(torch.from_numpy(video).float())
    return TrainingSet(videos, tags, all_labels), starts


def test_with_spans_enough_the_teacher_has_no_part_in_the_scores():
    def weight(kind, count):
        return build("auto", (8,), 2, data=collection(kind, count, 0)[0]).settings.teacher_weight

    assert weight("spans", 450) == 0
    assert 0 < weight("spans", 300) < 1
    assert weight("spans", 30) == weight("reviewed", 450) == weight("clicks", 450) == 1


def test_with_spans_enough_it_is_actionformer_weight_for_weight():
    data = collection("spans", 450, 0, rows=30)[0]
    methods = [build(name, (8,), 2, data=data, iterations=5, crop_rows=32) for name in NAMES]
    for name, method in zip(NAMES, methods, strict=True):
        train(method, data, name)
    auto, actionformer = (method.eval() for method in methods)
    assert torch.equal(flat(auto.detector), flat(actionformer))
    with torch.no_grad():
        video = data.videos[0]
        assert auto.predict(video).detections == actionformer.predict(video).detections != []


def check_learning(kind, action_rows=10, **sizes):
    data = collection(kind, 12, 0, action_rows=action_rows, **sizes)[0]
    method = build("auto", (8,), 2, data=data, iterations=150, teacher_share=0.4)
    train(method, data)
    unseen, starts = collection(kind, 3, 1, action_rows=action_rows, **sizes)
    with torch.no_grad():
        merged = [method.eval().predict(video).merged for video in unseen.videos]
    best = [of_video[0] for of_video in merged[:2]]
    assert [each.label for each in best] == [0, 1]
    found = np.array([(each.start_row, each.end_row) for each in best])
    assert temporal_iou(found, starts[:2, None] + [0, action_rows]).min() > 0.6
    others = [each.score for each in (*merged[0][1:], *merged[1][1:], *merged[2])]
    assert max(others, default=0) < 0.8 * min(each.score for each in best)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tags", "clicks", "reviewed", "mix"])
def test_it_learns_from_each_kind_of_label(kind):
    check_learning(kind)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "action_rows"), [(5000, 8), (2400, 600)])
def test_tags_find_an_action_however_rare_or_long_it_is(rows, action_rows):
    check_learning("tags", action_rows, rows=rows)


@pytest.mark.slow
@pytest.mark.parametrize("stop_at", [2, 6])
def test_a_training_from_a_mix_resumes_exactly_in_either_stage(stop_at, monkeypatch):
    data = collection("mix", 6, 0, rows=600)[0]
    straight, stopped, resumed = (
        build("auto", (8,), 2, data=data, iterations=8, teacher_share=0.5) for _ in range(3)
    )
    train(straight, data, "straight")

    def draw_until_stopped(data, rng, iteration, draw=stopped.draw_batch):
        if iteration == stop_at:
            raise KeyboardInterrupt
        return draw(data, rng, iteration)

    monkeypatch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer, "_TRAINING_PER_SAVING", 0)
    monkeypatch.setattr(stopped, "draw_batch", draw_until_stopped)
    with pytest.raises(KeyboardInterrupt):
        train(stopped, data)
    train(resumed, data)
    assert torch.equal(flat(resumed), flat(straight))


def check_training(data, **changes):
    method = prepared(data, **changes)
    train(method, data)
    for video in data.videos:
        with torch.no_grad():
            prediction = method.eval().predict(video)
        check_prediction(prediction, len(video), method.task, data.tags.shape[1])


@pytest.mark.parametrize(
    "labels",
    [
        pytest.param(timed(known={0: [5, 9]}), id="only a rejection"),
        pytest.param(timed(watched=[0, ROWS]), id="only idle time"),
    ],
)
def test_it_trains_without_any_action_as_a_threshold_model_may_have_to(labels):
    check_training(TrainingSet([torch.randn(ROWS, 3)], torch.zeros(1, 2), [labels]))


@pytest.mark.parametrize("seed", range(2))
def test_it_trains_on_constant_features(seed):
    data = random_mix(seed)[0]
    videos = [torch.full_like(video, seed) for video in data.videos]
    check_training(TrainingSet(videos, data.tags, data.timed_labels))


@pytest.mark.parametrize(
    "changes", [{"iterations": 1}, {"dense_weight": 0, "levels": 1, "weight_momentum": 0.9}]
)
def test_it_trains_with_unusual_settings(changes):
    check_training(random_mix(2)[0], **changes)


def resolved(idle_videos=0, **changes):
    labels = [timed((0, 5, 9), watched=[0, ROWS]), *[timed(watched=[0, ROWS])] * idle_videos]
    return AutoSettings(**changes).resolve_auto(DatasetStats([ROWS] * len(labels), 1, labels))


@pytest.mark.parametrize(("share", "teacher_iterations"), [(0.001, 1), (0.999, 9)])
def test_each_stage_gets_an_iteration(share, teacher_iterations):
    assert resolved(iterations=10, teacher_share=share).teacher_iterations == teacher_iterations


def test_the_detectors_initial_weights_stay_out_of_the_mean_after_a_long_first_stage():
    settings = resolved(idle_videos=1000)
    first_averaged = (1 - settings.averaged_share) * settings.iterations
    assert settings.teacher_iterations < first_averaged < settings.iterations


def test_a_setting_of_the_attention_gets_a_network_that_has_it():
    assert [resolved().small_network, resolved(stem_blocks=2).small_network] == [True, False]
