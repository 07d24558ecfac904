"""Replaces a folded network's convolutions and pools with the fastest that a CPU has for them.

All tensors are channels-last, and each layer runs on one thread.
"""

import math
import threading
from collections.abc import Sequence
from typing import Any, cast

import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor, nn

from extractors.backbones.cpu import winograd
from extractors.backbones.cpu.winograd import Convolution, Winograd
from extractors.backbones.folding import FusedConvolution, rectified

_ONEDNN = torch.ops.mkldnn
# Wider layers stay in float32. Faint flow reaches them as a ripple on a constant, which bfloat16
# rounds away: ResNet50's rows would be over ten times as far from float32's.
_WIDEST_IN_BFLOAT16_PX = 28


def use_fast_layers(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Replace the layers of a folded network in place, for inference on float32 inputs.

    Args:
        network: A network whose stream is `foldable`.
        dtype: float32, or bfloat16 for the layers that can do with it.
    """
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, Convolution):
                setattr(parent, name, _FastConvolution(layer, dtype))
            elif isinstance(layer, nn.MaxPool2d | nn.MaxPool3d):
                setattr(parent, name, _FastMaxPool(layer))
    return network


class _FastConvolution(FusedConvolution):
    """Convolves in the way that suits the first input that comes. Later ones have its size."""

    def __init__(self, plain: Convolution, lowest_dtype: torch.dtype) -> None:
        super().__init__()
        self._plain, self._lowest_dtype = plain, lowest_dtype
        self._method: Winograd | _Direct | None = None
        self._choosing = threading.Lock()

    def forward(self, x: Tensor) -> Tensor:
        method = self._chosen_method(x, only_rectified=False)
        assert isinstance(method, _Direct)
        return method.convolved(x)

    def rectified(self, x: Tensor, shortcut: Tensor | None) -> Tensor:
        """Convolve, add any shortcut, and apply ReLU. The shortcut may be overwritten."""
        method = self._chosen_method(x, only_rectified=shortcut is None)
        return method(x.float()) if isinstance(method, Winograd) else method.rectified(x, shortcut)

    def _chosen_method(self, x: Tensor, only_rectified: bool) -> "Winograd | _Direct":
        with self._choosing:
            if self._method is None and only_rectified and winograd.pays(self._plain, x.shape[2:]):
                self._method = Winograd(self._plain)
            elif self._method is None:
                width_px = winograd.output_shape(self._plain, x.shape[2:])[-1]
                dtype = self._lowest_dtype if width_px <= _WIDEST_IN_BFLOAT16_PX else torch.float32
                self._method = _Direct(self._plain.to(dtype), x.shape)
            return self._method


class _Direct:
    """Convolves in the kernel's precision, by oneDNN where PyTorch has it for that.

    oneDNN is called as `torch.compile` calls it: with the kernel reordered once and not for every
    batch, and with the shortcut and ReLU applied while the sums are in registers.
    """

    def __init__(self, plain: Convolution, input_shape: Sequence[int]) -> None:
        self._plain, self._dtype = plain, plain.weight.dtype
        self._onednn_arguments = None
        if _onednn_computes_in(self._dtype):
            geometry = (plain.padding, plain.stride, plain.dilation, plain.groups)
            kernel = _ONEDNN._reorder_convolution_weight(plain.weight, *geometry, input_shape)
            self._onednn_arguments = (kernel, plain.bias, *geometry)

    def convolved(self, x: Tensor) -> Tensor:
        x, arguments = x.to(self._dtype), self._onednn_arguments
        if arguments is None:
            return self._plain.forward(x)
        return cast("Tensor", _ONEDNN._convolution_pointwise(x, *arguments, "none", [], ""))

    def rectified(self, x: Tensor, shortcut: Tensor | None) -> Tensor:
        x, arguments = x.to(self._dtype), self._onednn_arguments
        if arguments is None:
            return rectified(self._plain, nn.Identity(), x, shortcut)
        if shortcut is None:
            return cast("Tensor", _ONEDNN._convolution_pointwise(x, *arguments, "relu", [], ""))
        total = shortcut.to(self._dtype)
        _ONEDNN._convolution_pointwise_.binary(total, x, *arguments, "add", None, "relu", [], "")
        return total


def _onednn_computes_in(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or bool(_ONEDNN._is_mkldnn_bf16_supported())


class _FastMaxPool(nn.Module):
    """Pools what a ReLU gave, an axis at a time, in windows of up to three.

    PyTorch's pools also find where each maximum lies, which takes several times as long.
    """

    def __init__(self, plain: nn.MaxPool2d | nn.MaxPool3d) -> None:
        super().__init__()
        axes = 2 if isinstance(plain, nn.MaxPool2d) else 3
        settings = (plain.kernel_size, plain.stride, plain.padding)
        each_axis = [[value] * axes if isinstance(value, int) else value for value in settings]
        self._windows = list(zip(*each_axis, strict=True))
        self._rounded = math.ceil if plain.ceil_mode else math.floor

    def forward(self, x: Tensor) -> Tensor:
        # Numba has no bfloat16, but floats that are not negative are ordered as their bits are.
        bits = x.movedim(1, -1).contiguous().view(torch.int32 if x.itemsize == 4 else torch.int16)
        for axis, (size, step, padding) in enumerate(self._windows, start=1):
            if size > 1:
                before, length, after = bits.shape[:axis], bits.shape[axis], bits.shape[axis + 1 :]
                pooled_length = self._rounded((length + 2 * padding - size) / step) + 1
                pooled = bits.new_empty((before.numel(), pooled_length, after.numel()))
                source = bits.view(before.numel(), length, after.numel())
                _max_along(source.numpy(), size, step, padding, pooled.numpy())
                bits = pooled.view(*before, pooled_length, *after)
        return bits.view(x.dtype).movedim(-1, 1)


@njit(cache=True, nogil=True)
def _max_along(
    source: NDArray[Any], size: int, step: int, padding: int, pooled: NDArray[Any]
) -> None:
    """Max-pool (N, L, M) along its middle axis, into (N, L', M)."""
    for n in range(len(pooled)):
        for window in range(pooled.shape[1]):
            start = window * step - padding
            first, last = max(start, 0), min(start + size, source.shape[1]) - 1
            a, b, c = source[n, first], source[n, (first + last) // 2], source[n, last]
            greatest = pooled[n, window]
            for m in range(len(greatest)):
                greatest[m] = max(a[m], b[m], c[m])
