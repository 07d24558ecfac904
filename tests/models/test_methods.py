"""What every registered method must do."""

import copy
import itertools
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from models import windows
from models.data import DatasetStats, TimedLabels, TrainingSet
from models.methods import METHODS
from pipeline.storage.runs import RunCard, RunFolder
from pipeline.training import trainer
from pipeline.training.settings import choose_settings
from pipeline.training.trainer import Trainer

pytestmark = pytest.mark.parametrize("name", METHODS)

# With these the presets keep their ways, at a size that a test can afford.
SMALL = {
    "auto": {"width": 16, "levels": 3, "batch_crops": 4},
    "actionformer": {"width": 16, "levels": 3, "crop_rows": 32, "batch_crops": 4},
    "bsnpp": dict.fromkeys(("base_width", "boundary_width", "matching_width", "map_width"), 8)
    | {"bins": 4, "window_steps": 24, "duration_steps": 12, "batch_windows": 4},
    "uboco": {"width": 16, "window_steps": 24, "batch_windows": 4},
    "sboco": {"width": 16, "window_steps": 24, "batch_windows": 4, "decoder_width": 2},
    "timestamp": {"fine_tune": False, "updates": 3},
}
# With these a method learns the small collection below in a few seconds.
SHORT = {
    "auto": {"iterations": 160, "learning_rate": 0.01},
    "actionformer": {"iterations": 120, "learning_rate": 0.01},
    "bsnpp": {"iterations": 120},
    "uboco": {"iterations": 120},
    "sboco": {"iterations": 120, "batch_windows": 8, "decoder_width": 4, "learning_rate": 3e-3},
    "timestamp": {"iterations": 200, "learning_rate": 0.03},
}

CARD = RunCard(
    method="wtalc",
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
    videos, tags, starts = [], torch.zeros(count, classes), rng.integers(3, 19, count)
    timed_labels = [TimedLabels(boundaries=[np.zeros(0)])] * count
    for index, start in enumerate(starts):
        rows, label = 0.5 * rng.normal(size=(30, width)), index % (classes + 1)
        if label < classes:
            rows[start : start + 8] += 1.5 * directions[label]
            tags[index, label] = 1
            span = np.array([start, start + 8.0])
            timed_labels[index] = TimedLabels(span[None], np.array([label]), [span])
        videos.append(torch.from_numpy(rows).float())
    return TrainingSet(videos, tags, timed_labels), starts


def build(name, widths, classes, preset=None, data=None, **changes):
    torch.manual_seed(0)
    data = data or collection(8, classes, sum(widths), 1)[0]
    stats = DatasetStats([len(video) for video in data.videos], 3, data.timed_labels)
    settings = choose_settings(name, preset, SMALL.get(name, {}) | changes).resolve_auto(stats)
    return METHODS[name](settings, widths, classes, 3)


def train(method, data, folder="run", score_checkpoint=None, device="cpu"):
    return Trainer(method, CARD, RunFolder(Path(folder)), device).train(data, score_checkpoint)


def distinct_presets(name):
    """Give None, for the defaults, and the presets that differ from each other in training."""
    after_training = METHODS[name].settings_type.after_training
    preset_by_training = {}
    for preset, values in METHODS[name].presets.items():
        training = [item for item in sorted(values.items()) if item[0] not in after_training]
        preset_by_training.setdefault(tuple(training), preset)
    return [None, *preset_by_training.values()]


def first_preset(name):
    return next(iter(METHODS[name].presets), None)


@pytest.mark.slow
@pytest.mark.parametrize(("widths", "classes"), [((24, 17), 3), ((33,), 1)])
def test_it_learns_when_things_happen(name, widths, classes):
    data = collection(24, classes, sum(widths), 1)[0]
    method = build(name, widths, classes, data=data, **SHORT.get(name, {"iterations": 200}))
    train(method, data)
    unseen, starts = collection(8, classes, sum(widths), 2)
    for video, tags, start in zip(unseen.videos, unseen.tags, starts, strict=True):
        with torch.no_grad():
            prediction = method.eval().predict(video)
        if method.task == "boundaries":
            rows = sorted(boundary.start_row for boundary in prediction.detections)
            assert rows == pytest.approx([start, start + 8] if tags.any() else [], abs=1.5)
            continue
        segments = [segment for segment in prediction.merged if segment.score > 0.35]
        assert [segment.label for segment in segments] == tags.nonzero().flatten().tolist()
        for segment in segments:
            assert [segment.start_row, segment.end_row] == pytest.approx([start, start + 8], abs=2)


def check_training_and_predictions(name, widths, classes, data, presets):
    """Take a few steps with each preset, and check the losses, the gradients and the results."""
    rng = np.random.default_rng(0)
    for preset in presets:
        method = build(name, widths, classes, preset, data, iterations=3)
        method.prepare(data)
        for iteration in range(3):
            batches = [method.draw_batch(data, rng, iteration)]
            if iteration == 0 and hasattr(batches[0], "tags"):
                batches.append(replace(batches[0], tags=0 * batches[0].tags))
            for batch in batches:
                loss = method.total_loss(method.losses(batch, iteration / 3))
                assert loss.isfinite(), preset
                if loss.requires_grad:
                    loss.backward()
        for key, weight in method.named_parameters():
            if weight.grad is not None:
                assert weight.grad.isfinite().all(), (preset, key)
        for video in data.videos:
            with torch.no_grad():
                check_prediction(method.eval().predict(video), len(video), method.task, classes)


def check_prediction(prediction, rows, task, classes):
    classes = 1 if task == "boundaries" else classes
    assert prediction.class_scores.shape == (classes,)
    assert prediction.curves.shape == (rows, classes)
    assert np.isfinite(prediction.curves).all()
    for segment in prediction.detections + prediction.merged:
        assert 0 <= segment.start_row <= segment.end_row <= rows
        assert (segment.start_row == segment.end_row) == (task == "boundaries")
        assert np.isfinite(segment.score)
    assert all(0 <= segment.score <= 1 for segment in prediction.merged)
    in_order = sorted(prediction.merged, key=lambda segment: (segment.label, segment.start_row))
    for first, second in itertools.pairwise(in_order):
        if first.label == second.label:
            assert first.end_row <= second.start_row


@pytest.mark.parametrize(
    ("widths", "classes", "with_presets"), [((1,), 1, False), ((5, 3), 1, True), ((6,), 4, True)]
)
def test_odd_collections_give_finite_gradients_and_sound_segments(
    name, widths, classes, with_presets
):
    width = sum(widths)
    torch.manual_seed(0)
    videos = [*(torch.randn(rows, width) for rows in (1, 2, 7, 40)), torch.zeros(5, width)]
    tags, timed_labels = torch.zeros(5, classes), [TimedLabels()] * 5
    tags[0, 0] = tags[4, -1] = 1  # the rest are background
    timed_labels[0] = TimedLabels(np.array([[0, 1.0]]), np.array([0]), [np.array([1.0])])
    timed_labels[4] = TimedLabels(
        np.array([[4.9, 5]]), np.array([classes - 1]), [np.zeros(0), np.zeros(1)]
    )
    presets = distinct_presets(name) if with_presets else [None]
    data = TrainingSet(videos, tags, timed_labels)
    check_training_and_predictions(name, widths, classes, data, presets)


@pytest.mark.parametrize("lengths", [[1], [3, 1, 2, 4]])
def test_it_trains_on_nothing_but_short_stretches_of_partly_watched_videos(name, lengths):
    """Every other stretch is all action, up to both of its cuts, and the rest are empty."""
    torch.manual_seed(0)
    tags, timed_labels = torch.zeros(len(lengths), 2), []
    for index, rows in enumerate(lengths):
        if index % 2:
            timed_labels.append(TimedLabels(boundaries=[np.zeros(0)], cut_rows=(0, rows)))
        else:
            label, span = index // 2, np.array([[0.0, rows]])
            tags[index, label] = 1
            timed_labels.append(TimedLabels(span, np.array([label]), [span.mean(1)], (0, rows)))
    data = TrainingSet([torch.randn(rows, 6) for rows in lengths], tags, timed_labels)
    check_training_and_predictions(name, (6,), 2, data, [None, first_preset(name)])


@pytest.mark.parametrize(("stop_at", "validated"), [(2, True), (5, False)])
def test_a_resumed_training_equals_an_uninterrupted_one(name, monkeypatch, stop_at, validated):
    data = collection(8, 2, 10, 1)[0]
    straight, stopped, resumed = (
        build(name, (10,), 2, iterations=6, averaged_share=0.5) for _ in range(3)
    )

    def erratic_score(candidate):
        return float(flat(candidate).sum().mul(999).sin())

    score_checkpoint = erratic_score if validated else None
    kept_iteration = train(straight, data, "straight", score_checkpoint)

    drawn_iterations, draw_batch = [], METHODS[name].draw_batch

    def draw_until_stopped(method, data, rng, iteration):
        if method is stopped and iteration == stop_at:
            raise KeyboardInterrupt
        drawn_iterations.append(iteration)
        return draw_batch(method, data, rng, iteration)

    monkeypatch.setattr(METHODS[name], "draw_batch", draw_until_stopped)
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
        patch.setattr(trainer, "_TRAINING_PER_SAVING", 0)
        with pytest.raises(KeyboardInterrupt):
            train(stopped, data, "run", score_checkpoint)

    assert train(resumed, data, "run", score_checkpoint) == kept_iteration
    assert drawn_iterations == list(range(6))
    torch.testing.assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)
    assert Path("run/losses.csv").read_text() == Path("straight/losses.csv").read_text()


def test_the_best_checkpoint_is_kept_and_of_equals_the_later(name):
    method, checkpoints = build(name, (10,), 2, iterations=10), []

    def score_checkpoint(candidate):
        checkpoints.append(copy.deepcopy(candidate.state_dict()))
        return [1, 5, 2, 5, 0, 0, 0, 0, 0, 0][len(checkpoints) - 1]

    assert train(method, collection(8, 2, 10, 1)[0], "run", score_checkpoint) == 4
    assert len(checkpoints) == 10
    torch.testing.assert_close(method.state_dict(), checkpoints[3], rtol=0, atol=0)


def test_the_weights_kept_are_the_mean_of_the_last_ones(name, monkeypatch):
    method, blended = build(name, (10,), 2, iterations=6, averaged_share=0.5), []
    blend_in = Trainer._blend_in

    def record_and_blend_in(*arguments):
        blended.append(flat(method))
        blend_in(*arguments)

    monkeypatch.setattr(Trainer, "_blend_in", record_and_blend_in)
    train(method, collection(8, 2, 10, 1)[0])
    assert len(blended) == 3
    torch.testing.assert_close(flat(method), torch.stack(blended).mean(dim=0))


def flat(method):
    return torch.nn.utils.parameters_to_vector(method.parameters()).detach()


def test_a_video_in_chunks_gives_what_it_does_whole(name, monkeypatch):
    method = build(name, (6, 4), 3, "activitynet12" if name == "delu" else None).double().eval()
    video = (torch.randn(19, 10).repeat_interleave(5, 0) + 0.1 * torch.randn(95, 10)).double()
    with torch.no_grad():
        whole = method.predict(video)
        monkeypatch.setattr(windows, "CHUNK_ROWS", 11)
        monkeypatch.setattr(windows, "WINDOWS_AT_ONCE", 1)
        parts = method.predict(video)
    assert whole.detections
    np.testing.assert_allclose(parts.class_scores, whole.class_scores)
    np.testing.assert_allclose(
        [segment[:4] for segment in parts.detections],
        [segment[:4] for segment in whole.detections],
    )


def test_every_loss_weight_names_a_term(name):
    """A misspelt name would leave its term with the weight 1."""
    method, data = build(name, (4,), 2), collection(8, 2, 4, 1)[0]
    method.prepare(data)
    terms = method.losses(method.draw_batch(data, np.random.default_rng(0), 0), 0)
    assert method.loss_weights.keys() <= terms.keys()


def test_a_preset_leaves_nothing_to_the_defaults(name):
    for preset in METHODS[name].presets.values():
        assert preset.keys() == METHODS[name].settings_type.model_fields.keys()


@pytest.mark.parametrize("published", [False, True])
def test_nothing_is_made_on_the_default_device(name, published):
    """A tensor made without naming its device would fail on a GPU, as it does here."""
    method = build(name, (8, 8), 2, first_preset(name) if published else None)
    data = collection(8, 2, 16, 1)[0]
    method.prepare(data)
    batch = method.draw_batch(data, np.random.default_rng(0), 0)
    with torch.device("meta"):
        loss = method.total_loss(method.losses(batch, 0.5))
        loss.backward()
        with torch.no_grad():
            scores = method.eval().predict(data.videos[0]).class_scores
    assert np.isfinite([loss.item(), *scores]).all()


class OuterProducts(TorchDispatchMode):
    """Notes the shapes of each `bmm` that PyTorch would hand to Triton on CUDA."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function is torch.ops.aten.bmm.default and arguments[0].shape[2] == 1:
            self.shapes.append([tuple(factor.shape) for factor in arguments])
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize("published", [False, True])
def test_a_single_class_takes_no_operation_that_needs_a_compiler(name, published):
    method = build(name, (8, 8), 1, first_preset(name) if published else None)
    data = collection(8, 1, 16, 1)[0]
    method.prepare(data)
    with OuterProducts() as products:
        batch = method.draw_batch(data, np.random.default_rng(0), 0)
        method.total_loss(method.losses(batch, 0.5)).backward()
        with torch.no_grad():
            method.eval().predict(data.videos[0])
    assert products.shapes == []


@pytest.mark.gpu
@pytest.mark.parametrize("classes", [1, 2])
def test_it_trains_and_predicts_on_a_gpu_without_triton(name, classes, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch._native.ops.bmm_outer_product.triton_kernels", None)
    method = build(name, (8, 8), classes, iterations=20)
    data = collection(8, classes, 16, 1)[0]
    train(method, data, device="cuda")
    with torch.no_grad():
        on_gpu = method.eval().predict(data.videos[0]).class_scores
        np.testing.assert_allclose(
            on_gpu, method.cpu().predict(data.videos[0]).class_scores, atol=1e-2
        )
