"""The plateaus of the timestamp method: their fitting, their updates and their schedule."""

import tracemalloc

import numpy as np
import pytest
import torch
from scipy.ndimage import grey_closing
from scipy.optimize import least_squares

from models.data import DatasetStats, TimedLabels, TrainingSet
from models.segments import runs
from models.timestamp import updating
from models.timestamp.clicks import LEFT_OUT
from models.timestamp.method import Timestamp
from models.timestamp.plateau import draw_frames, fit_plateaus, plateau
from models.timestamp.settings import TimestampSettings
from pipeline.training.settings import choose_settings

X = np.arange(1000.0)
SETTINGS = TimestampSettings(max_shift_seconds="none", flank_weight=0, fitted_frames="all")


def proposals_for(scores, min_run_seconds):
    settings = SETTINGS.model_copy(update={"min_run_seconds": min_run_seconds})
    return updating.propose([updating.Response(scores, np.array([0]))], np.zeros(1), settings)[0]


def in_one_video(plateaus, click_frames, labels, scores_by_label):
    """Give the arguments of `best_proposals`, but for the settings."""
    responses = [
        updating.Response(scores, np.flatnonzero(np.array(labels) == label))
        for label, scores in scores_by_label.items()
    ]
    return plateaus, np.array(click_frames), np.zeros(len(plateaus), int), responses


def test_the_plateau_function_does_not_overflow():
    with np.errstate(over="raise"):
        assert plateau(1e9, 0, 45, 1) == 0


def test_frames_follow_the_plateau_and_never_repeat():
    rng = np.random.default_rng(0)
    frames = draw_frames(np.tile([10.0, 45, 0.75], (2000, 1)), np.full(2000, 300), 5, rng)
    assert all(len(set(drawn)) == 5 for drawn in frames)
    weights = plateau(X, 10, 45, 0.75)
    assert frames.mean() == pytest.approx(np.average(X, weights=weights), abs=0.5)
    assert set(draw_frames(np.array([[50.0, 1, 1]]), np.array([2]), 5, rng)[0]) <= {0, 1}


@pytest.mark.parametrize("seed", range(3))
def test_fits_are_as_good_as_scipys(seed):
    noise = np.convolve(np.random.default_rng(seed).normal(size=3000), np.hanning(80), "same")
    scores = 1 / (1 + np.exp(-noise[::6].repeat(6) / 2))
    spans = np.concatenate([runs(scores > level) for level in (0.1, 0.5, 0.9)])
    spans, ratios = spans[np.diff(spans)[:, 0] >= 15], []
    for (start, end), fit in zip(spans, fit_plateaus(scores, spans), strict=True):
        x = np.arange(start, end)
        y = scores[start:end]
        bounds = ([start, 0, 0], [end - 1, (end - start) / 2, 1])
        first = x[y.argmax()], len(x) / 2, y.max()
        best = least_squares(lambda p, x=x, y=y: plateau(x, *p) - y, first, bounds=bounds)
        assert (fit == fit.clip(*bounds)).all()
        ratios.append(((plateau(x, *fit) - y) ** 2).sum() / (2 * best.cost))
    assert np.quantile(ratios, 0.9) < 1.01


def test_a_few_of_a_runs_frames_place_its_plateau():
    scores = plateau(X, 400, 200, 0.1)
    (fit,) = fit_plateaus(scores, runs(scores > 0.1), max_frames=32)
    assert fit == pytest.approx([400, 200, 0.1], rel=0.01)


def test_proposals_in_a_long_video_take_little_more_memory_than_its_response():
    scores = np.full(500_000, 0.95)
    responses = [updating.Response(scores, np.array([0]))]
    tracemalloc.start()
    updating.propose(responses, np.array([1000.0]), TimestampSettings())
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 3 * scores.nbytes


@pytest.mark.parametrize("longest_rows", [0, 2, 6, 14, 60])
def test_filling_dips_is_a_morphological_closing(longest_rows):
    scores = np.random.default_rng(longest_rows).random(40)
    expected = grey_closing(np.pad(scores, 70, mode="edge"), longest_rows + 1)[70:-70]
    np.testing.assert_array_equal(updating.fill_dips(scores, longest_rows), expected)


@pytest.mark.parametrize(("exclusive", "moves"), [(False, True), (True, False)])
def test_a_plateau_does_not_swallow_its_neighbour(exclusive, moves):
    plateaus = np.array([[400.0, 45, 0.75], [600, 45, 0.75]])
    arguments = in_one_video(plateaus, [400, 600], [0, 0], {0: plateau(X, 500, 200, 1)})
    settings = TimestampSettings(exclusive_plateaus=exclusive)
    assert updating.best_proposals(*arguments, settings)[1].any() == moves


def test_plateaus_in_other_videos_are_no_neighbours():
    plateaus = np.array([[800.0, 45, 0.75], [100, 45, 0.75]])
    scores = plateau(X, 500, 40, 0.5)
    responses = [updating.Response(scores, np.array([click])) for click in (0, 1)]
    best, _ = updating.best_proposals(plateaus, plateaus[:, 0], np.arange(2), responses, SETTINGS)
    assert best[:, 0] == pytest.approx([500, 500], abs=1)


def test_proposals_leave_out_short_runs_and_duplicates():
    scores = plateau(X, 300, 60, 0.3) + plateau(X, 700, 6, 1)
    proposals = proposals_for(scores, 0.5)
    assert np.abs(proposals[proposals[:, 0] < 500, 0] - 300).max() < 1
    assert sum(np.abs(proposals - [300, 60, 0.3]).max(axis=1) < 0.05) == 1
    assert (proposals_for(scores, 1)[:, 0] < 500).all()


def test_a_proposal_must_lie_between_the_neighbours_and_be_surer():
    plateaus = np.array([[c, 45, 0.75] for c in (100.0, 400, 800)])
    responses = {0: plateau(X, 600, 40, 0.5), 1: plateau(X, 400, 200, 0.5)}
    arguments = in_one_video(plateaus, plateaus[:, 0], [0, 1, 0], responses)
    best, gains = updating.best_proposals(*arguments, SETTINGS)
    assert (gains > 0).tolist() == [False, False, True]
    assert best[2, 0] == pytest.approx(600, abs=1)
    window = responses[0][round(best[2, 0] - best[2, 1]) : round(best[2, 0] + best[2, 1]) + 1]
    assert gains[2] == pytest.approx(window.mean())
    for seconds, reached in ((5, False), (6, True)):  # its edge is 160 frames from the click
        settings = SETTINGS.model_copy(update={"max_shift_seconds": seconds})
        assert updating.best_proposals(*arguments, settings)[1].any() == reached


def test_by_default_a_plateau_goes_to_the_whole_action_and_not_to_its_peak():
    response = {0: 0.85 * plateau(X, 500, 100, 1) + 0.14 * plateau(X, 500, 20, 1)}
    arguments = in_one_video(np.array([[560.0, 45, 0.75]]), [520.0], [0], response)
    assert updating.best_proposals(*arguments, SETTINGS)[0][0, 1] < 30
    assert updating.best_proposals(*arguments, TimestampSettings())[0][0, 1] > 80


def test_the_curriculum_ranks_a_class_across_videos():
    frames = np.tile(np.arange(4), (4, 1))
    scores = np.array([[9, 8, 1, 2], [3, 4, 0, 0], [7, 0, 0, 0], [0, 0.2, 0.1, 0]])
    labels, rng = np.array([0, 0, 0, 1]), np.random.default_rng(0)
    selected = updating.apply_curriculum(frames, scores, labels, 0.25, rng)
    assert [set(kept) for kept in selected] == [{0, 1}, {LEFT_OUT}, {0}, {1}]


def started(rate, preset=None, **changes):
    timed_labels = [TimedLabels(np.array([[10.0, 10], [20, 20]]) * rate, np.array([0, 1]))]
    data = TrainingSet([torch.arange(30.0 * rate)[:, None] / rate], torch.ones(1, 2), timed_labels)
    settings = choose_settings("timestamp", preset, changes | {"fine_tune": False})
    method = Timestamp(
        settings.resolve_auto(DatasetStats([30 * rate], rate, timed_labels)), (1,), 2, rate
    )
    method.prepare(data)
    return method, data


@pytest.mark.parametrize("rate", [2, 5, 60])
def test_settings_are_seconds_at_any_rate(rate):
    (method, data), rng = started(rate, curriculum_share=1, updates=0), np.random.default_rng(0)
    batches = [method.draw_batch(data, rng, iteration) for iteration in range(200)]
    seconds = (
        torch.cat([batch.click_frames[batch.labels == 0].flatten() for batch in batches])
        + 0.5 / rate
    )
    assert seconds.mean() == pytest.approx(10, abs=0.1)
    assert seconds.std() == pytest.approx(3 / 12**0.5, abs=0.1)
    outside = (
        torch.cat([batch.random_frames[batch.is_background].flatten() for batch in batches])
        + 0.5 / rate
    )
    assert min((outside - click).abs().min() for click in (10, 20)) > 1.5 - 0.6 / rate - 1 / 30


def test_fewer_iterations_shorten_a_presets_schedule():
    assert started(1, "beoid", iterations=40)[0].settings.epochs == 40


def test_the_papers_schedule(monkeypatch):
    (method, data), rng, seen = started(1, "beoid"), np.random.default_rng(0), []
    monkeypatch.setattr(method, "_update_plateaus", lambda _: seen.append(epoch))
    for epoch in range(method.settings.iterations):
        method._begin_epoch(data, epoch, rng)
    assert seen == list(range(500, 1000, 20))


@pytest.mark.parametrize(("weight", "low", "high"), [(0, 10, 15), (0.8, 2.7, 3.3)])
def test_a_plateau_does_not_spread_over_idle_time_that_gets_its_class(weight, low, high):
    rows = torch.zeros(150, 3)
    rows[:, 2], rows[35:65], rows[125:] = 1, torch.eye(3)[0], torch.eye(3)[1]
    timed_labels = [TimedLabels(np.array([[50.0, 50], [140, 140]]), np.array([0, 1]))]
    settings = TimestampSettings(background_weight=weight, updated_share=1, width_step=1)
    method = Timestamp(settings.resolve_auto(DatasetStats([150], 5, timed_labels)), (3,), 2, 5)
    method.classifier.weight.data = torch.tensor([[9.0, 0, 3], [0, 9, 0]])
    method.detector.weight.data = 9 * torch.eye(3)
    data = TrainingSet([rows], torch.ones(1, 2), timed_labels)
    method.prepare(data)
    with torch.no_grad():
        method._update_plateaus(data)
    half_width_seconds = method.clicks.plateaus[0, 1] / 30
    assert low < half_width_seconds < high


def test_click_extents_follow_the_plateaus_through_the_updates():
    method, _ = started(2)
    method.clicks.record_update(np.array([[330.0, 30, 0.75], [600, 45, 0.75]]), 0.25)
    extents = method.click_extents()
    assert extents.click_rows.tolist() == [20, 40]
    assert extents.history.tolist() == [[[17, 23], [20, 24]], [[37, 43], [37, 43]]]
    assert extents.gains == [0.25]
