"""What `auto` makes of each kind of label, and that it learns from each."""

import numpy as np
import pytest
import torch

from models.actionformer.batches import batch_steps
from models.actionformer.crops import Crop
from models.auto import crops, teacher
from models.auto.discriminant import Discriminant
from models.auto.evidence import VideoLabels, rival_classes
from models.auto.false_alarms import FalseAlarms
from models.auto.pseudo_spans import PseudoSpans, pseudo_spans, smoothed
from models.auto.settings import AutoSettings
from models.data import Coverage, DatasetStats, TimedLabels, TrainingSet
from models.segments import runs, temporal_iou
from pipeline.training import trainer
from tests.models.test_methods import build, check_prediction, flat, train

ROWS = 40
NAMES = ("auto", "actionformer")
NOWHERE = np.zeros((0, 2), np.int64)


def timed(*actions, watched=NOWHERE, known=None, tags=()):
    """Each action is a class, a start and an end. `known` gives some classes their runs."""
    table = np.array(actions, float).reshape(-1, 3)
    known = {label: np.array(each, int).reshape(-1, 2) for label, each in (known or {}).items()}
    coverage = Coverage(np.array(watched).reshape(-1, 2), known, np.array(tags, np.int64))
    return TimedLabels(table[:, 1:], table[:, 0].astype(np.int64), coverage=coverage)


def video_labels(labels, rows=ROWS, classes=2):
    return VideoLabels(labels, rows, rival_classes([labels], classes))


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
    monkeypatch.setattr(crops, "random_crop", lambda *_: whole)
    sampler = crops.CropSampler([video_labels(labels)], [PseudoSpans.joined()], rng)
    weights = sampler.draw_batch(data.videos, settings, rng).class_weights[0].numpy()

    rows = batch_steps([whole], settings).times
    accepted, rejected = (rows >= 8) & (rows < 12), (rows >= 20) & (rows < 24)
    watched = (rows >= 32) & (rows < 40)
    assert (weights[:, 0] > 0).tolist() == (accepted | watched).tolist()
    assert (weights[:, 1] > 0).tolist() == (accepted | rejected | watched).tolist()


def curve_with(*events, rows=200):
    curve = np.full((rows, 1), -4.0)
    for start, end, height in events:
        curve[start:end] = height
    return curve + 0.1 * np.random.default_rng(0).normal(size=curve.shape)


def guessed(curves, labels, seed=0, without_class=None):
    """Give all the guesses, and one draw in order of time."""
    rng, no_lengths = np.random.default_rng(seed), np.full(curves.shape[1], np.nan)
    labels, false_alarms = video_labels(labels, *curves.shape), FalseAlarms(1)
    if without_class is not None:
        false_alarms.add(smoothed(without_class), np.ones(without_class.shape, bool))
    guesses = pseudo_spans(smoothed(curves), labels, no_lengths, false_alarms, 2.0, rng)
    drawn = guesses.draw(0, len(curves), rng)
    return guesses, drawn[drawn.spans[:, 0].argsort()]


def test_a_click_grows_over_its_action_even_if_it_just_missed_it():
    curves = curve_with((20, 30, 3), (100, 180, 3))
    drawn = guessed(curves, timed((0, 19, 19), (0, 170, 170), watched=[0, 200], known={0: []}))[1]
    assert temporal_iou(drawn.spans, np.array([[20, 30], [100, 180]])).min() > 0.8


def test_a_tag_takes_the_runs_that_stand_out_but_not_a_rejected_one():
    curves = curve_with((20, 30, 3), (60, 70, 4), (120, 130, 3))
    drawn = guessed(curves, timed(watched=[0, 200], known={0: [58, 72]}, tags=[0]))[1]
    assert drawn.spans == pytest.approx(np.array([[20, 30], [120, 130]]), abs=1)


def test_a_tag_takes_nothing_that_videos_without_it_have_as_often():
    curves, without_class = np.random.default_rng(0).normal(size=(2, 5000, 1))
    curves[100:110] += 4
    tag = timed(known={0: []}, tags=[0])
    unchecked, checked = (guessed(curves, tag, 0, other)[1] for other in (None, without_class))
    assert len(unchecked.spans) > 50
    assert len(checked.spans) < 10
    assert checked.spans[checked.confidences.argmax()] == pytest.approx([100, 110], abs=2)


def test_noise_does_not_break_a_long_action_into_pieces():
    curves = np.random.default_rng(0).normal(size=(3000, 1))
    curves[1000:1800] += 3
    drawn = guessed(curves, timed(known={0: []}, tags=[0]))[1]
    assert drawn.spans == pytest.approx(np.array([[1000, 1800]]), abs=40)


def test_a_short_rejection_parts_a_long_action_and_does_not_remove_it():
    curves = curve_with((1000, 1800, 3), rows=3000)
    drawn = guessed(curves, timed(known={0: [1400, 1404]}, tags=[0]))[1]
    assert drawn.spans == pytest.approx(np.array([[1000, 1400], [1404, 1800]]), abs=40)


def test_a_tag_whose_action_has_been_accepted_makes_up_no_other():
    labels = timed((0, 20, 30), watched=[0, 200], known={0: [20, 30]}, tags=[0])
    assert not len(guessed(curve_with((20, 30, 3), (90, 95, -3)), labels)[0].spans)


@pytest.mark.parametrize("seed", range(20))
def test_a_draw_has_one_span_for_each_click_and_none_in_known_rows(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(30, 400))
    curves = rng.normal(size=(rows, 1)).cumsum(axis=0)
    start = int(rng.integers(rows - 5))
    clicks = rng.choice(np.setdiff1d(range(rows), range(start, start + 5)), 8, replace=False)
    labels = timed(*[(0, row, row) for row in clicks], known={0: [start, start + 5]})
    guesses, drawn = guessed(curves, labels, seed)
    assert len(drawn.spans) == len(clicks)
    assert (drawn.spans[1:, 0] >= drawn.spans[:-1, 1]).all()
    assert not temporal_iou(guesses.spans, np.array([start, start + 5])).any()


def test_the_guesses_at_one_action_weigh_as_one():
    spans = np.array([[0, 10], [2, 9], [1, 8], [20, 30]], float)
    guesses = PseudoSpans(spans, np.zeros(4, int), np.array([0, -1, 1, -3.0]), np.ones(4))
    assert [guesses.shares()[:3].sum(), guesses.shares()[3]] == pytest.approx([1, 1])


def test_a_guess_of_any_rank_has_a_share():
    spans = np.array([[0, 10], [20, 30]], float)
    guesses = PseudoSpans(spans, np.arange(2), np.array([-1e4, 1e4]), np.ones(2))
    assert guesses.shares() == pytest.approx([1, 1])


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


def random_mix(seed):
    """Give a few videos with any labels, and for each the (T,) rows of which those say anything.

    Each row's first feature is its video's index, and its second is its own.
    """
    rng = np.random.default_rng(seed)
    classes, videos, all_labels, all_labelled = int(rng.integers(1, 4)), [], [], []
    tags = torch.zeros(4, classes)

    def stretch(rows):
        start = int(rng.integers(rows))
        return slice(start, min(start + int(rng.integers(1, 30)), rows))

    for index, rows in enumerate(rng.choice([1, 2, 30, 200, 700], 4).tolist()):
        is_watched, actions, known, untimed = np.zeros(rows, bool), [], {}, []
        is_watched[stretch(rows) if rng.random() < 0.7 else slice(rows)] = rng.random() < 0.6
        is_labelled = is_watched.copy()
        for label in range(classes):
            kind = rng.choice(["tag", "clicks", "span", "nothing"], p=[0.1, 0.3, 0.3, 0.3])
            is_known = is_watched & (kind in ("span", "nothing"))
            if rng.random() < 0.4 or index == 0:  # a rejection
                is_known[stretch(rows)] = True
            if kind == "tag" and not is_known.all():
                untimed.append(label)
                is_labelled[:] = True
            elif kind == "clicks":  # in one row, in the next, and at the very end
                first = int(rng.integers(rows))
                times = [first + 0.2, first + 0.7, first + 1, rows]
                actions += [(label, time, time) for time in times]
                is_labelled[[min(int(time), rows - 1) for time in times]] = True
            elif kind == "span":
                span = stretch(rows)
                actions.append((label, span.start, span.stop))
                is_known[span] = True
            known[label] = runs(is_known)
            is_labelled |= is_known
        actions.sort(key=lambda action: action[1])
        all_labels.append(timed(*actions, watched=runs(is_watched), known=known, tags=untimed))
        tags[index, [*untimed, *all_labels[-1].labels]] = 1
        features = np.stack([np.full(rows, index), np.arange(rows), rng.normal(size=rows)], axis=1)
        videos.append(torch.from_numpy(features).float())
        all_labelled.append(is_labelled)
    return TrainingSet(videos, tags, all_labels), all_labelled


def prepared(data, **changes):
    changes = {"iterations": 4, "teacher_share": 0.5} | changes
    method = build("auto", (3,), data.tags.shape[1], data=data, **changes)
    method.prepare(data)
    return method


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
