"""Resampled scores equal those of repeated videos, and the paired intervals hold the truth."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.annotations.annotation import Span, VideoAnnotation
from pipeline.core.segments import Segment
from pipeline.evaluation.comparison.bootstrap import Bootstrap
from pipeline.evaluation.comparison.measures import resampled_figures
from pipeline.evaluation.protocols import PROTOCOLS, Rules
from pipeline.evaluation.results import VideoResult, best_scores
from pipeline.evaluation.tasks import TASKS


def simulated_study(rng, groups, mean_events):
    """Return a truth, and two models' results. Videos differ widely in events and difficulty."""
    truth, results = {}, ({}, {})
    for video in map(str, range(groups)):
        count, ease = rng.poisson(mean_events * rng.gamma(2, 0.5)), rng.normal()
        spans = [Span(str(rng.choice(["a", "b"])), 20.0 * i, 20.0 * i + 8) for i in range(count)]
        truth[video] = VideoAnnotation(video, spans=tuple(spans))
        for skill, by_video in zip((0.5, 1.2), results, strict=True):
            level = skill + ease + 0.5 * rng.normal()
            found = [
                Segment(video, label, start + rng.normal(0, 2), end + 4, level + rng.normal())
                for label, start, end, _ in spans
            ]
            found += [
                Segment(video, str(rng.choice(["a", "b"])), 1e4, 1e4 + 8, rng.normal(-0.5))
                for _ in range(rng.poisson(mean_events))
            ]
            listed = [segment for segment in found if segment.score > 0]
            by_video[video] = VideoResult(found, listed, best_scores(found))
    return truth, results


def bootstrap_of(truth):
    return Bootstrap({video: video for video in truth}, {v: len(truth[v].spans) for v in truth})


def coverage(groups, mean_events, studies, population=2000):
    """Return, for mAP and for F1, the share of intervals that held the population's difference."""
    rng, task, rules = np.random.default_rng(0), TASKS["detection"], Rules(ious=(0.3,))
    truth, results = simulated_study(rng, population, mean_events)
    first, second = (task.score(truth, each, rules).figures() for each in results)
    held = {"average_mAP": [], "event_F1@0.3": []}
    for _ in range(studies):
        videos = [str(index) for index in rng.choice(population, groups, replace=False)]
        sample = {video: truth[video] for video in videos}
        bootstrap = bootstrap_of(sample)
        if not bootstrap.groups_with_events:
            continue
        figures = [
            resampled_figures(task, sample, {v: each[v] for v in videos}, rules, bootstrap)
            for each in results
        ]
        for name, verdicts in held.items():
            interval = bootstrap.difference(*(each[name] for each in figures))
            if interval.low is not None:
                verdicts.append(interval.low <= second[name] - first[name] <= interval.high)
    return {name: float(np.mean(verdicts)) for name, verdicts in held.items()}


@pytest.mark.parametrize("protocol", TASKS["proposals"].run_protocols)
def test_the_first_row_holds_the_scores_of_a_run(protocol):
    truth, (results, _) = simulated_study(np.random.default_rng(1), 12, 4)
    truth["0"] = replace(truth["0"], watched=(), ambiguous=((0, 30),))
    task, rules = TASKS["proposals"], Rules(PROTOCOLS[protocol], fps=25)
    figures = resampled_figures(task, truth, results, rules, bootstrap_of(truth))
    expected = task.score_run(truth, truth, results, rules).figures()
    del expected["precision"], expected["recall"]
    assert {name: values[0] for name, values in figures.items()} == pytest.approx(expected)


@pytest.mark.parametrize("row", [1, 500, 1000])
def test_a_resample_scores_as_its_videos_would_if_they_were_repeated(row):
    truth, (results, _) = simulated_study(np.random.default_rng(2), 8, 3)
    bootstrap, task = bootstrap_of(truth), TASKS["detection"]
    repeated_truth, repeated_results = {}, {}
    for video, times in zip(truth, bootstrap.weights[row, bootstrap.blocks(truth)], strict=True):
        for name in (f"{video}-{copy}" for copy in range(int(times))):
            repeated_truth[name] = replace(truth[video], video=name)
            ranked = [segment._replace(video=name) for segment in results[video].ranked]
            repeated_results[name] = VideoResult(ranked, [s for s in ranked if s.score > 0])
    expected = task.score(repeated_truth, repeated_results, Rules()).figures()
    figures = resampled_figures(task, truth, results, Rules(), bootstrap)
    for name in ("average_mAP", "mAP@0.5", "event_precision@0.3", "event_F1@0.3"):
        assert figures[name][row] == pytest.approx(expected[name])


def test_a_difference_that_never_varies_gets_no_interval():
    bootstrap = Bootstrap(dict(zip("abcdef", "abcdef", strict=True)), dict.fromkeys("abcdef", 1))
    perfect = np.full(len(bootstrap.weights), 100.0)
    assert bootstrap.difference(perfect, perfect).low is None


@pytest.mark.slow
def test_about_95_in_100_intervals_hold_the_true_difference():
    for share in coverage(groups=10, mean_events=5, studies=150).values():
        assert 0.9 <= share < 1
