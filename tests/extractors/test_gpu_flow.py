"""Compares the GPU solvers with the CPU kernel.

They run on a GPU if there is one. Otherwise they run on the CPU, the Triton kernels under Triton's
interpreter, which is so slow that the pictures have to be tiny.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from extractors.flow import solvers
from extractors.flow.quantise import STILL
from extractors.flow.settings import TVL1Settings
from extractors.flow.solvers import OnCpu, OnDevice, distance_px
from extractors.scene import moving_scene
from tests.videos import moved, texture

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = [pytest.mark.gpu] if DEVICE == "cuda" else []
BRIEF = TVL1Settings(levels=2, warps=2, max_iterations=2)


@pytest.fixture
def fused():
    pytest.importorskip("triton", reason="PyTorch brings Triton along on Linux only")
    from extractors.flow.gpu import fused

    return fused


@pytest.fixture(params=["triton", "pytorch"])
def make_solver(request):
    """Gives the function from settings to a solver."""
    if request.param == "pytorch":
        return functools.partial(solvers.with_pytorch, device=DEVICE)
    fused = request.getfixturevalue("fused")
    # Even a tiny picture gets several tiles, and they are cut anew on the way.
    tuning = fused.Tuning(tile_rows=7, late_tile_rows=20, rounds_per_graph=1, replays_per_check=2)
    return lambda settings: OnDevice("Triton", fused.BatchSolver(settings, tuning), DEVICE)


def frames_of(shape, *moves):
    first = texture(*shape, seed=shape[1])
    return torch.from_numpy(np.stack([moved(first, *move) for move in [(0, 0), *moves]]))


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 1), BRIEF),
        ((1, 30), BRIEF),
        ((9, 1), BRIEF),
        ((9, 25), TVL1Settings(warps=1, max_iterations=5)),  # four tiles, and two rounds a warp
        ((21, 23), TVL1Settings(levels=2, warps=1, max_iterations=2)),
        pytest.param((41, 21), BRIEF, marks=pytest.mark.gpu),
        pytest.param(
            (97, 203), TVL1Settings(levels=2, warps=1, max_iterations=5), marks=pytest.mark.gpu
        ),
    ],
)
def test_each_step_is_the_cpus(make_solver, shape, settings):
    frames = frames_of(shape, (1.5, -0.7, 4))
    flow = make_solver(settings)(frames, [0]).cpu()
    np.testing.assert_allclose(flow, OnCpu(settings)(frames, [0]), atol=1e-3)


@pytest.mark.slow
def test_every_setting_and_taps_far_outside(make_solver):
    settings = TVL1Settings(
        tau=0.2, lambda_=6, theta=0.4, levels=2, scale_step=0.7, warps=3, max_iterations=2
    )
    frames = torch.from_numpy(np.stack([texture(24, 23, seed) for seed in (1, 2)]))
    expected = OnCpu(settings)(frames, [0])
    assert expected.abs().max() > 6
    assert distance_px(make_solver(settings)(frames, [0]), expected) < 5e-3


@pytest.mark.slow
def test_each_pair_stops_by_its_own_rule_whatever_its_batch(make_solver):
    frames = frames_of((6, 22), (0.3, 0), (0.3, 0), (5, 5), (4, 5.5, 3))
    settings, firsts = TVL1Settings(epsilon=0.04, warps=2), [0, 1, 3]
    expected = OnCpu(settings)(frames, firsts)
    stopped_later = OnCpu(settings.model_copy(update={"epsilon": 0.03}))(frames, firsts)
    assert (stopped_later - expected).abs().amax((1, 2, 3))[[0, 2]].min() > 0.01  # It would show.

    solver = make_solver(settings)
    together = solver(frames, firsts).cpu()
    np.testing.assert_allclose(together, expected, atol=1e-3)
    assert not together[1].any()
    assert torch.equal(solver(frames, [3]).cpu()[0], together[2])


def test_one_solver_takes_batches_of_any_size_and_shape(make_solver):
    settings = TVL1Settings(warps=1, max_iterations=2)
    solver = make_solver(settings)
    for shape, pairs in [((3, 9), 1), ((4, 11), 2), ((5, 3), 1)]:
        frames = frames_of(shape, (1, 0), (2, 1))
        expected = OnCpu(settings)(frames, range(pairs))
        np.testing.assert_allclose(solver(frames, range(pairs)).cpu(), expected, atol=1e-3)


@pytest.mark.parametrize("bound_px", [20, 15, 32, 0.7])
def test_stored_values_are_the_cpus(bound_px):
    frames = frames_of((30, 40), (0, 0), (1, 1))
    stored = solvers.with_pytorch(BRIEF, DEVICE)(frames, [0, 1], bound_px).cpu()
    assert (stored[0] == STILL).all()
    assert (stored != OnCpu(BRIEF)(frames, [0, 1], bound_px)).float().mean() < 0.01


def test_nothing_is_made_on_the_default_device(make_solver):
    frames = frames_of((2, 20), (1, 0))
    with torch.device("meta"):
        assert make_solver(BRIEF)(frames, [0]).device.type == DEVICE


@pytest.mark.usefixtures("fused")
@pytest.mark.slow
def test_the_kernels_compile_for_ampere_and_hopper(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tools.compile_kernel", "80", "90", "--out", str(tmp_path)]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment)
    rows = [line.split(" | ") for line in table.decode().splitlines() if "sm_" in line]
    assert [spilled_bytes for _, _, _, spilled_bytes, _ in rows] == ["0"] * 8
    for target in ("sm_80", "sm_90"):
        for kernel in ("make_level", "schedule", "linearise", "iterate"):
            ptx = (tmp_path / f"{kernel}-{target}.ptx").read_text()
            assert f".target {target}" in ptx
            assert ".f64" not in ptx  # Most cards are 64 times slower at it.


def works(settings, device):
    solver = OnCpu(settings)
    solver.path = "the path that works"
    return solver


def lacks_a_compiler(settings, device):
    raise RuntimeError("Failed to find C compiler.\nPlease specify one.")


def is_wrong(settings, device):
    return lambda frames, firsts: works(settings, device)(frames, firsts) + 0.1


@pytest.mark.parametrize(
    ("device", "triton", "pytorch", "pytorch_seconds", "path", "reason"),
    [
        ("cuda", works, is_wrong, 0, "that works", None),
        ("cuda", lacks_a_compiler, works, 0, "that works", "Failed to find C compiler."),
        ("cuda", lacks_a_compiler, works, 2, "CPU kernel", "Failed to find C compiler."),
        ("cuda", is_wrong, is_wrong, 0, "CPU kernel", "its field is 0.14 px from the CPU's"),
        ("mps", works, works, 2, "CPU kernel", "it needs an NVIDIA GPU"),
    ],
)
def test_the_choice_of_path(monkeypatch, device, triton, pytorch, pytorch_seconds, path, reason):
    monkeypatch.setattr(solvers, "_choice", solvers._choice.__wrapped__)
    monkeypatch.setattr(solvers, "with_triton", triton)
    monkeypatch.setattr(solvers, "with_pytorch", pytorch)
    monkeypatch.setattr(solvers, "_seconds", lambda s, _: 1 if "CPU" in s.path else pytorch_seconds)
    chosen, _, why = solvers.choose_solver(device).path.partition(", the fastest path ")
    assert path in chosen
    assert why == (f"without Triton ({reason})" if reason else "")


def test_pytorch_passes_the_trial_at_full_size():
    assert solvers._fault(solvers.with_pytorch, DEVICE) is None


@pytest.mark.gpu
@pytest.mark.usefixtures("fused")
def test_a_gpu_takes_the_triton_path():
    assert solvers.choose_solver("cuda").path == "the Triton kernel on cuda"


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(224, 224), (455, 256), (720, 1280)])
def test_a_gpu_gives_the_cpus_field_at_full_size_in_any_batch(shape):
    frames = moving_scene(9, *shape)[..., 1]
    tensor = pipeline.tvl1(torch.from_numpy(frames).cuda())
    assert tensor.is_cuda
    assert np.linalg.norm(tensor.cpu().numpy() - pipeline.tvl1(frames), axis=-1).mean() < 0.02
    np.testing.assert_array_equal(pipeline.tvl1(frames[3:5], "cuda")[0], tensor[3].cpu())


@pytest.mark.gpu
def test_a_cut_beside_a_pair_does_not_change_its_field():
    frames = moving_scene(4, 224, 224)[..., 1].copy()
    frames[3] = frames[3].T  # This pair takes thousands of iterations, and so the late tiles.
    together = pipeline.tvl1(frames, "cuda")
    np.testing.assert_array_equal(together[:2], pipeline.tvl1(frames[:3], "cuda"))
    np.testing.assert_array_equal(together[2:], pipeline.tvl1(frames[2:], "cuda"))
