"""Tests the CPU's own layers against PyTorch's, its threads, and its choice of precision."""

import copy
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from extractors.backbones.cpu import layers, runner, sparse, winograd
from extractors.backbones.folding import rectified
from extractors.backbones.network import Network
from extractors.backbones.streams import STREAMS, Stream
from extractors.device.threads import BatchThreads


def fast(layer, dtype=torch.float32):
    return layers.use_fast_layers(nn.Sequential(copy.deepcopy(layer)), dtype)[0]


def channels_last(*shape):
    return torch.randn(shape[0], *shape[2:], shape[1]).movedim(-1, 1)


def assert_close(result, expected, share=2e-4):
    assert result.shape == expected.shape
    assert (result - expected).abs().max() <= share * expected.abs().max()


@pytest.mark.parametrize("seed", range(24))
@torch.inference_mode()
def test_winograd_gives_the_direct_convolution(seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    axes = 2 + seed % 2
    size, stride = [(3, 1), (4, 1), (7, 2), (5, 2)][seed // 2 % 4]
    channels = -(-rng.integers(16, 40) // stride**axes)
    layer = (nn.Conv2d, nn.Conv3d)[axes - 2](
        channels,
        rng.integers(16, 50),
        size,
        stride,
        int(rng.integers(size // 2 + 1)),
        bias=seed > 3,
    )
    x = channels_last(rng.integers(1, 4), channels, *rng.integers(size, 20, axes))
    assert_close(winograd.Winograd(layer, x.shape[2:])(x, None, True), layer(x).relu())


@pytest.mark.parametrize(
    ("layer", "shape", "pays"),
    [
        (nn.Conv3d(3, 64, 7, 2), (22, 230, 230), True),
        (nn.Conv2d(16, 16, 3, 1, 1), (14, 14), True),
        (nn.Conv2d(16, 16, 3, 1, 1), (7, 7), False),  # too few tiles
        (nn.Conv2d(3, 64, 7, 2, 3), (224, 224), False),  # too few channels for a vector
        (nn.Conv2d(16, 16, 3, 2, 1), (56, 56), False),
        (nn.Conv2d(16, 16, 5), (56, 56), False),
        (nn.Conv3d(16, 16, (1, 3, 3)), (8, 56, 56), False),
    ],
)
def test_winograd_is_kept_to_what_it_can_do_faster(layer, shape, pays):
    assert winograd.pays(layer, shape) == pays


@pytest.mark.parametrize("seed", range(12))
@torch.inference_mode()
def test_passing_over_zeros_gives_the_dense_convolution(seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    axes, (size, stride) = 2 + seed % 2, [(1, 1), (1, 2), (3, 1), (3, 2)][seed // 2 % 4]
    layer = (nn.Conv2d, nn.Conv3d)[axes - 2](128 * rng.integers(1, 3), 256, size, stride, size // 2)
    x = channels_last(rng.integers(1, 4), layer.in_channels, *rng.integers(1, 6, axes))
    x *= torch.rand_like(x) < (0, 0.3, 1)[seed % 3]
    method, expected = sparse.Sparse(layer, x.shape[2:]), layer(x)
    shortcut = torch.randn_like(expected)
    assert_close(method(x, None, False), expected)
    assert_close(method(x, shortcut.clone(), True), (expected + shortcut).relu())


@pytest.mark.parametrize("unusual", [{"groups": 2}, {"dilation": 2}])
@torch.inference_mode()
def test_grouped_and_dilated_convolutions_stay_right(unusual):
    torch.manual_seed(0)
    layer, x = nn.Conv2d(128, 256, 3, padding=1, **unusual), channels_last(1, 128, 14, 14)
    assert_close(rectified(fast(layer), nn.Identity(), x), layer(x).relu())


@pytest.mark.parametrize("has_onednn", [True, False])
@pytest.mark.parametrize("size", [1, 3])
@torch.inference_mode()
def test_a_fast_convolution_applies_the_shortcut_and_relu(monkeypatch, has_onednn, size):
    if not has_onednn:
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    torch.manual_seed(0)
    layer, x = nn.Conv2d(16, 24, size, padding=size // 2), channels_last(2, 16, 16, 16)
    shortcut, norm = channels_last(2, 24, 16, 16), nn.Identity()
    assert_close(fast(layer)(x), layer(x))
    assert_close(rectified(fast(layer), norm, x), layer(x).relu())
    assert_close(rectified(fast(layer), norm, x, shortcut.clone()), (layer(x) + shortcut).relu())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "pool",
    [
        nn.MaxPool2d(3, 2, 1),
        nn.MaxPool3d(3, 1, 1),
        nn.MaxPool3d((1, 3, 3), (1, 2, 2), ceil_mode=True),
        nn.MaxPool3d(2, 2, ceil_mode=True),
    ],
    ids=str,
)
def test_a_fast_pool_is_pytorchs(pool, dtype):
    torch.manual_seed(0)
    axes = 2 if isinstance(pool, nn.MaxPool2d) else 3
    for shape in itertools.product((3, 4, 7), repeat=axes):
        x = channels_last(2, 5, *shape).relu().to(dtype)
        assert torch.equal(fast(pool)(x), pool(x))


@pytest.mark.parametrize(("width", "dtype"), [(28, torch.bfloat16), (56, torch.float32)])
@torch.inference_mode()
def test_only_narrow_layers_round_to_bfloat16(width, dtype):
    torch.manual_seed(0)
    layer, x = nn.Conv2d(16, 16, 1), channels_last(1, 16, width, width)
    result = rectified(fast(layer, torch.bfloat16), nn.Identity(), x)
    assert result.dtype == dtype
    assert_close(result, layer(x).relu(), share=0.02)


@torch.inference_mode()
def test_winograd_stays_in_float32_whatever_the_default_type():
    layer, x = nn.Conv2d(16, 16, 3), channels_last(1, 16, 8, 8)
    torch.set_default_dtype(torch.float64)
    try:
        result = winograd.Winograd(layer, x.shape[2:])(x, None, True)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_close(result, layer(x).relu())


@torch.inference_mode()
def test_a_new_backbone_keeps_its_own_layers_unless_it_asks_for_the_fast_ones():
    torch.manual_seed(0)
    convolution = nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect")
    network = nn.Sequential(nn.Flatten(1, 2), convolution, nn.MaxPool2d(5), nn.Flatten())
    spec = Stream("new", "rgb", 1, None, 4, 2, STREAMS["resnet50-rgb"].weights)
    frames = torch.randint(256, (2, 3, 5, 5), dtype=torch.uint8)
    seen = torch.tensor([[0], [1]])
    expected = network(frames[seen].float())
    assert_close(runner.CpuRunner(network, spec, Path(), half=False)(frames, seen), expected)


def test_each_batch_has_one_thread_and_others_keep_theirs():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        threads, three_at_once = BatchThreads(2), threading.Barrier(3)

        def work(part):
            three_at_once.wait(10)
            return torch.tensor([[item, torch.get_num_threads()] for item in range(5)[part]])

        assert threads.map(work, 5).tolist() == [[item, 1] for item in range(5)]
        assert torch.get_num_threads() == 3
        with ThreadPoolExecutor() as later:
            assert later.submit(torch.get_num_threads).result() == 3
    finally:
        torch.set_num_threads(before)


class TestTheTrialOfBfloat16:
    @pytest.fixture(autouse=True)
    def processor_with_bfloat16(self, monkeypatch, tiny):
        stream = replace(STREAMS["tiny-rgb"], takes_fast_layers=True)
        monkeypatch.setitem(STREAMS, "tiny-rgb", stream)
        monkeypatch.delenv("UNTRIMMED_BFLOAT16")
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
        self.monkeypatch = monkeypatch

    def precision(self, seconds, alter=lambda rows: rows):
        """In the trial float32 takes a second, and bfloat16 `seconds`, with its rows altered."""
        self.monkeypatch.setattr(runner.time, "thread_time", iter([0, 1, 0, seconds]).__next__)

        def converted(module, dtype):
            return (lambda clips: alter(module(clips))) if dtype == torch.bfloat16 else module

        self.monkeypatch.setattr(runner, "use_fast_layers", converted)
        return Network("tiny-rgb", Path(".published.pt"), "cpu").precision

    @pytest.mark.parametrize(("seconds", "precision"), [(0.5, "bfloat16"), (0.95, "float32")])
    def test_it_has_to_be_faster(self, seconds, precision):
        assert self.precision(seconds) == precision

    def test_it_has_to_give_the_same_rows(self):
        assert self.precision(0.5, lambda rows: rows * torch.arange(6)) == "float32"

    def test_it_has_to_run(self):
        assert self.precision(0.5, lambda rows: rows @ rows) == "float32"

    @pytest.mark.parametrize(("first", "second"), [(0.5, 2), (2, 0.5)])
    def test_its_outcome_holds_for_later_runs(self, first, second):
        assert self.precision(first) == self.precision(second)

    def test_a_worker_follows_another_that_finishes_its_trial_first(self):
        def finish_first(rows):
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_bytes(b"float32")
            return rows

        record = runner._trial_record(STREAMS["tiny-rgb"], Path(".published.pt"))
        assert self.precision(0.5, finish_first) == "float32"

    def test_a_record_that_a_kill_left_empty_is_no_outcome(self):
        self.precision(2)
        runner._trial_record(STREAMS["tiny-rgb"], Path(".published.pt")).write_bytes(b"")
        assert self.precision(0.5) == "bfloat16"

    def test_other_weights_get_their_own(self):
        self.precision(0.5)
        torch.save({"gain": torch.ones(6)}, ".published.pt")
        assert self.precision(2) == "float32"

    def test_it_can_be_turned_off(self):
        self.monkeypatch.setenv("UNTRIMMED_BFLOAT16", "0")
        assert self.precision(0.5) == "float32"

    def test_a_processor_without_the_instructions_skips_it(self):
        self.monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": False})
        assert self.precision(0.5) == "float32"
