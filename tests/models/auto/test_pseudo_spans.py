"""The spans that are guessed for tags and clicks."""

import numpy as np
import pytest

from models.auto.false_alarms import FalseAlarms
from models.auto.pseudo_spans import PseudoSpans, UsualLengths, pseudo_spans, smoothed
from models.segments import temporal_iou
from tests.models.auto.labels import timed, video_labels


def curve_with(*events, rows=200):
    curve = np.full((rows, 1), -4.0)
    for start, end, height in events:
        curve[start:end] = height
    return curve + 0.1 * np.random.default_rng(0).normal(size=curve.shape)


def guessed(curves, labels, seed=0, without_class=None, span_rows=np.nan, plateau_rows=np.nan):
    """Give all the guesses, and one draw in order of time."""
    rng = np.random.default_rng(seed)
    usual = UsualLengths(np.log([span_rows]), np.array([plateau_rows]))
    labels, false_alarms = video_labels(labels, *curves.shape), FalseAlarms(1)
    if without_class is not None:
        false_alarms.add(smoothed(without_class), np.ones(without_class.shape, bool))
    guesses = pseudo_spans(smoothed(curves), labels, usual, false_alarms, 2.0, rng)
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


@pytest.mark.parametrize("usual", [{"span_rows": 6}, {"plateau_rows": 6}])
def test_one_long_plateau_does_not_join_the_short_actions_of_its_video(usual):
    actions = np.array([(start, start + 6) for start in range(100, 200, 12)])
    curves = curve_with((500, 900, 3), *((*action, 3) for action in actions), rows=2000)
    tag = timed(known={0: []}, tags=[0])
    by_plateau, by_class = (guessed(curves, tag, **lengths)[1].spans for lengths in ({}, usual))
    assert temporal_iou(actions[:, None], by_plateau).max() < 0.3
    assert by_class[: len(actions)] == pytest.approx(actions, abs=1)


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
