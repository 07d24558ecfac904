"""The CPU kernel computes OpenCV's TV-L1 flow."""

import platform

import numpy as np
import pytest
import torch
from numba import njit

import pipeline
from extractors import simd
from extractors.flow.cpu import kernel, warp
from extractors.flow.quantise import STILL, quantise
from extractors.flow.settings import TVL1Settings
from tests.videos import moved, texture
from tools.reference import opencv_flow


def test_flow_points_the_way_things_move():
    first = texture(96, 128)
    flow = pipeline.tvl1(np.stack([first, moved(first, 3, -2)]))
    assert flow.shape == (1, 96, 128, 2)
    assert flow.dtype == np.float32
    assert np.abs(flow[0, 10:-10, 10:-10] - (3, -2)).mean() < 0.05


# Widths on either side of a whole vector, and sizes that lose pyramid levels.
@pytest.mark.parametrize(
    "shape", [(64, 80), (50, 81), (33, 45), (77, 47), (90, 113), (19, 33), (12, 9)]
)
def test_field_is_opencvs(shape):
    first = texture(*shape, seed=shape[1])
    frames = np.stack([first, moved(first, 1.5, 0.7, degrees=2)])
    brief = TVL1Settings(warps=2, max_iterations=5)
    np.testing.assert_allclose(
        pipeline.tvl1(frames, settings=brief), opencv_flow(frames, brief), atol=2e-3
    )
    # Over the whole schedule, rounding errors grow where the motion leaves the picture.
    assert np.median(np.linalg.norm(pipeline.tvl1(frames) - opencv_flow(frames), axis=-1)) < 0.01


def test_every_setting_means_what_it_does_in_opencv():
    settings = TVL1Settings(
        tau=0.2,
        lambda_=0.05,
        theta=0.4,
        epsilon=1e-4,
        levels=2,
        scale_step=0.6,
        warps=2,
        max_iterations=7,
    )
    first = texture(60, 70)
    frames = np.stack([first, moved(first, 2, 1, degrees=3)])
    ours = pipeline.tvl1(frames, settings=settings)
    assert np.abs(ours - opencv_flow(frames, settings)).mean() < 0.01
    assert np.abs(ours - pipeline.tvl1(frames)).mean() > 0.1


def test_a_pair_does_not_depend_on_threads_or_earlier_pairs():
    frames = np.stack([moved(texture(40, 50), k * k / 4, -k) for k in range(7)])
    alone = np.concatenate([pipeline.tvl1(frames[k : k + 2]) for k in range(6)])
    for threads in (1, 3):
        np.testing.assert_array_equal(pipeline.tvl1(frames, threads=threads), alone)


@pytest.mark.parametrize("image", [texture(40, 50), np.zeros((40, 50), "u1")])
def test_a_still_picture_has_no_flow(image):
    assert not pipeline.tvl1(np.stack([image, image])).any()


def test_noise_of_any_size_gives_finite_flow():
    rng = np.random.default_rng(0)
    for shape in [(1, 1), (1, 40), (40, 1), *rng.integers(2, 70, (20, 2))]:
        assert np.isfinite(pipeline.tvl1(rng.integers(0, 256, (2, *shape), np.uint8))).all()


def test_one_frame_gives_no_fields():
    assert pipeline.tvl1(np.zeros((1, 20, 30), "u1")).shape == (0, 20, 30, 2)


@pytest.mark.parametrize("frames", [np.zeros((2, 20, 20)), np.zeros((2, 20, 20, 3), "u1")])
def test_other_frames_are_refused(frames):
    with pytest.raises(ValueError, match="grey uint8"):
        pipeline.tvl1(frames)


def test_quantising_follows_denseflow():
    flow = np.array([-99, -20, -0.001, 0, 1, 20, 99], np.float32)
    assert quantise(flow, 20).tolist() == [0, 0, 127, STILL, 134, 255, 255]


def test_vectors_reduce_over_all_their_lanes():
    @njit
    def reduce(row):
        vector = simd.load(row, 0)
        below = simd.all_below(vector, simd.LANES), simd.all_below(vector, simd.LANES - 1)
        return simd.lane_sum(vector), simd.lane_min(vector), simd.lane_max(vector), *below

    for shift in range(simd.LANES):
        row = np.roll(np.arange(simd.LANES, dtype="f4"), shift)
        assert reduce(row) == (row.sum(), 0, simd.LANES - 1, True, False)


@pytest.mark.parametrize("scale_step", [0.25, 0.5, 0.72, 0.97])
def test_pyramids_of_any_step_are_resized_as_in_opencv(scale_step):
    """The step sets how many taps a vector of the resized image needs."""
    first = texture(70, 131)
    frames = np.stack([first, moved(first, 1.5, 0.7, degrees=2)])
    settings = TVL1Settings(scale_step=scale_step, levels=3, warps=1, max_iterations=3)
    ours = pipeline.tvl1(frames, settings=settings)
    np.testing.assert_allclose(ours, opencv_flow(frames, settings), atol=2e-3)


def test_the_tangent_gives_bicubic_samples_wherever_it_is_used():
    @njit
    def sample(image, dx, dy, samples):
        pixels = simd.advance(image, 2 * 32 + 2)
        simd.store(samples, 0, warp._on_tangent(pixels, 32, simd.splat(dx), simd.splat(dy)))

    def keys(distances):
        d = np.abs(distances)
        outer = -0.75 * (d - 1) * (d - 2) ** 2 * (d < 2)
        return np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, outer)

    image, samples = texture(5, 32).astype("f4"), np.zeros(simd.LANES, "f4")
    dx, dy = warp._STILL_PX, -warp._STILL_PX / 2
    sample(image.ravel(), dx, dy, samples)
    taps = np.arange(-2, 3)
    exact = np.correlate(keys(taps - dy) @ image, keys(taps - dx))[: simd.LANES]
    steepest = np.abs(np.diff(image)).max()
    assert np.abs(samples - exact).max() < 1e-4 * steepest


def test_the_dual_step_is_as_exact_with_an_estimated_square_root():
    @njit
    def shrink(squares):
        for at in range(0, len(squares), simd.LANES):
            simd.store(squares, at, kernel._shrinkage(simd.load(squares, at)))

    squares = np.geomspace(1e-30, 1e8, 4096).astype("f4")
    exact = 1 / (1 + 2 * np.sqrt(squares.astype("f8")))
    shrink(squares)
    np.testing.assert_allclose(squares, exact, rtol=4e-7)


def test_wild_motion_is_sampled_as_in_opencv():
    """Unrelated frames tear the flow apart, so that vectors need wide windows of taps."""
    frames = np.stack([texture(70, 100, seed) for seed in (1, 2)])
    settings = TVL1Settings(lambda_=3, levels=1, warps=2, max_iterations=12)
    ours = pipeline.tvl1(frames, settings=settings)
    assert np.ptp(ours[0, :, :16, 0], axis=1).mean() > 6
    assert np.abs(ours - opencv_flow(frames, settings)).mean() < 1e-3


def test_a_still_part_of_a_picture_is_stored_as_still():
    """An error of a millionth of a pixel would store it as 127."""
    first = texture(40, 400)
    second = first.copy()
    second[:, :20] = first[:, 1:21]
    flow = pipeline.tvl1(np.stack([first, second]))
    assert (quantise(flow[0, :, 300:], 20) == STILL).all()
    if platform.machine() == "x86_64":  # where subnormal numbers are slow
        assert np.abs(flow[flow != 0]).min() >= np.finfo(np.float32).tiny


def test_tensors_views_and_long_stacks_give_what_arrays_do(monkeypatch):
    frames = np.stack([moved(texture(24, 30), k / 3, 0) for k in range(40)])
    expected = pipeline.tvl1(frames)
    monkeypatch.setattr("extractors.flow.tvl1._BATCH_PX", 1)
    tensor = pipeline.tvl1(torch.from_numpy(frames))
    assert isinstance(tensor, torch.Tensor)
    assert tensor.dtype == torch.float32
    np.testing.assert_array_equal(tensor, expected)
    np.testing.assert_array_equal(pipeline.tvl1(np.asfortranarray(frames)), expected)
    assert np.abs(pipeline.tvl1(frames, "auto") - expected).mean() < 0.02


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta"])
def test_an_absent_device_is_named(device):
    with pytest.raises(ValueError, match=f"no device '{device}'"):
        pipeline.tvl1(np.zeros((2, 20, 20), "u1"), device)
