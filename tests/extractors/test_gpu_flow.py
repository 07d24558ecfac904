"""The GPU solvers against the CPU kernel: on a GPU if there is one, else on the CPU, where the
Triton kernel runs under Triton's interpreter.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from extractors.flow import solvers
from extractors.flow.gpu import eager
from extractors.flow.quantise import STILL
from extractors.flow.settings import TVL1Settings
from extractors.flow.solvers import OnCpu, OnDevice, distance_px
from extractors.scene import moving_scene
from tests.videos import moved, texture

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = [pytest.mark.gpu] * (DEVICE == "cuda")
BRIEF = TVL1Settings(levels=2, warps=2, max_iterations=3)


@pytest.fixture
def fused():
    pytest.importorskip("triton", reason="PyTorch brings Triton along on Linux only")
    from extractors.flow.gpu import fused

    return fused


@pytest.fixture(params=["triton", "pytorch"])
def solve(request):
    if request.param == "pytorch":
        return eager.solve
    fused = request.getfixturevalue("fused")
    # Several strips of several tiles, even in a tiny picture.
    tuning = fused.Tuning(strip_px=512, launches_per_graph=2, replays_per_look=1)
    return lambda *arguments: fused.Batch(*arguments, tuning).solve()


def frames_of(shape, *moves):
    first = texture(*shape, seed=shape[1])
    return torch.from_numpy(np.stack([moved(first, *move) for move in [(0, 0), *moves]]))


def fields(solve, frames, firsts, settings, bound_px=None):
    return OnDevice("it", solve, settings, DEVICE)(frames, firsts, bound_px).cpu()


# Less than a tile, exactly two, and odd sizes; with one level and with two.
@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (30, 1), (9, 12), (16, 32), (23, 37), (41, 21)])
def test_each_step_is_the_cpus(solve, shape):
    frames = frames_of(shape, (1.5, -0.7, 4))
    expected = OnCpu(BRIEF)(frames, [0])
    np.testing.assert_allclose(fields(solve, frames, [0], BRIEF), expected, atol=1e-3)


def test_every_setting_and_taps_far_outside(solve):
    settings = TVL1Settings(
        tau=0.2, lambda_=6, theta=0.4, levels=2, scale_step=0.7, warps=3, max_iterations=2
    )
    frames = torch.from_numpy(np.stack([texture(24, 27, seed) for seed in (1, 2)]))
    expected = OnCpu(settings)(frames, [0])
    assert expected.abs().max() > 6
    assert distance_px(fields(solve, frames, [0], settings), expected) < 5e-3


@pytest.mark.slow
def test_each_pair_stops_by_its_own_rule_whatever_its_batch(solve):
    frames = frames_of((20, 22), (0.1, 0), (0.1, 0), (5, 5), (4, 5.5, 3))
    settings, firsts = TVL1Settings(epsilon=0.04, warps=2), [0, 1, 3]
    together, expected = fields(solve, frames, firsts, settings), OnCpu(settings)(frames, firsts)
    np.testing.assert_allclose(together, expected, atol=1e-3)
    # One iteration more or less would show.
    later = OnCpu(settings.model_copy(update={"epsilon": 0.035}))(frames, firsts)
    assert (later - expected).abs().amax((1, 2, 3))[[0, 2]].min() > 0.01
    assert not together[1].any()
    for place in (0, 2):
        assert torch.equal(fields(solve, frames, [firsts[place]], settings)[0], together[place])


@pytest.mark.slow
def test_the_default_schedule_gives_the_cpus_field(solve):
    frames = frames_of((20, 24), (0.4, 0.3))
    settings = TVL1Settings()
    assert distance_px(fields(solve, frames, [0], settings), OnCpu(settings)(frames, [0])) < 0.02


@pytest.mark.parametrize("bound_px", [20, 15, 32, 0.7])
def test_stored_values_are_the_cpus(bound_px):
    frames = frames_of((30, 40), (0, 0), (1, 1))
    stored = fields(eager.solve, frames, [0, 1], BRIEF, bound_px)
    assert (stored[0] == STILL).all()
    assert (stored != OnCpu(BRIEF)(frames, [0, 1], bound_px)).float().mean() < 0.01


def test_nothing_is_made_on_the_default_device(solve):
    frames = frames_of((20, 20), (1, 0)).to(DEVICE)
    firsts = torch.tensor([0], device=DEVICE)
    with torch.device("meta"):
        assert solve(frames, firsts, BRIEF).device == frames.device


@pytest.mark.usefixtures("fused")
@pytest.mark.slow
def test_the_kernel_compiles_for_ampere_and_hopper(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tools.compile_kernel", "80", "90", "--out", str(tmp_path)]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment)
    rows = [line.replace("|", " ").split() for line in table.decode().splitlines()[2:]]
    assert [(target, spilled) for target, _, spilled, _ in rows] == [("sm_80", "0"), ("sm_90", "0")]
    for target in ("sm_80", "sm_90"):
        ptx = (tmp_path / f"{target}.ptx").read_text()
        assert f".target {target}" in ptx
        assert ".f64" not in ptx  # most cards are 64 times slower at it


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
    said = solvers.choose_solver(device).path
    assert path in said
    assert said.endswith(f"without Triton ({reason})") if reason else "without" not in said


def test_pytorch_passes_the_trial_at_full_size():
    assert solvers._fault(solvers.with_pytorch, DEVICE) is None


@pytest.mark.gpu
@pytest.mark.usefixtures("fused")
def test_a_gpu_takes_the_triton_path():
    assert solvers.choose_solver("cuda").path == "the Triton kernel on cuda"


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(256, 340), (455, 256), (720, 1280)])
def test_a_gpu_gives_the_cpus_field_at_full_size_in_any_batch(shape):
    frames = moving_scene(9, *shape)[..., 1]
    tensor = pipeline.tvl1(torch.from_numpy(frames).cuda())
    assert tensor.is_cuda
    assert np.linalg.norm(tensor.cpu().numpy() - pipeline.tvl1(frames), axis=-1).mean() < 0.02
    np.testing.assert_array_equal(pipeline.tvl1(frames[3:5], "cuda")[0], tensor[3].cpu())
