import numpy as np
import pytest

from pipeline.core.segments import Segment
from pipeline.reviewing.precision import SampledPrecision, in_random_order, sampled_precision

SEGMENTS = [Segment(f"v{index % 7}", "a", index, index + 1, index / 200) for index in range(200)]


def test_a_long_list_gets_clopper_and_pearsons_interval():
    sample = SampledPrecision.of_counts(8, 10, 10**6)
    assert (sample.precision, sample.low, sample.high) == pytest.approx(
        (80, 44.39, 97.48), abs=0.01
    )


def test_a_list_that_is_checked_whole_leaves_no_doubt():
    sample = SampledPrecision.of_counts(15, 20, 20)
    assert (sample.low, sample.high) == pytest.approx((75, 75))
    assert SampledPrecision.of_counts(1, 1, 1).low == 100


@pytest.mark.parametrize(("right_count", "sampled"), [(20, 30), (100, 20), (170, 40), (150, 160)])
def test_the_interval_holds_the_true_precision_in_at_least_95_of_100_samples(right_count, sampled):
    rng, covered = np.random.default_rng(0), []
    for right in rng.hypergeometric(right_count, 200 - right_count, sampled, 1000).tolist():
        sample = SampledPrecision.of_counts(right, sampled, 200)
        covered.append(sample.low <= right_count / 2 <= sample.high)
    assert 0.945 < np.mean(covered) < 0.995


def test_the_order_owes_nothing_to_scores_or_to_the_other_segments():
    shuffled = in_random_order(SEGMENTS, "seed")
    assert abs(np.corrcoef(range(200), [each.score for each in shuffled])[0, 1]) < 0.2
    assert in_random_order(SEGMENTS[::2], "seed") == [s for s in shuffled if s in SEGMENTS[::2]]
    assert in_random_order(SEGMENTS, "other") != shuffled


def test_answers_beyond_the_first_open_segment_are_no_sample():
    answers = ["right", "skipped", "wrong", "right", "open", *["right"] * 195]
    sample = sampled_precision(SEGMENTS, dict(zip(SEGMENTS, answers, strict=True)).get)
    assert (sample.right, sample.checked) == (2, 3)
    assert sampled_precision(SEGMENTS, lambda _: "open") is None
