"""Replaces a network's convolutions, pools or linear layers with the fastest that a CPU has.

All pictures are channels-last, and each layer runs on one thread.
"""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from extractors.backbones.cpu import sparse, winograd
from extractors.backbones.cpu.shapes import Convolution, output_shape
from extractors.backbones.folding import FusedConvolution, rectified
from extractors.compiling import compiled

_ONEDNN = torch.ops.mkldnn
# Wider layers stay in float32. Faint flow reaches them as a ripple on a constant, which bfloat16
# rounds away: ResNet50's rows would be over ten times as far from float32's.
_WIDEST_IN_BFLOAT16_PX = 28

Method = Callable[[Tensor, Tensor | None, bool], Tensor]  # as `FusedConvolution.forward`


def use_fast_layers(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Replace the layers of a folded network in place, for inference on float32 inputs.

    Args:
        network: One whose convolutions have a bias, pad with zeros, and each see one size of
            input. Its max pools must follow a ReLU, in windows of up to three that leave no gaps.
        dtype: float32, or bfloat16 for the layers that can do with it.
    """
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, Convolution):
                setattr(parent, name, _FastConvolution(layer, dtype))
            elif isinstance(layer, nn.MaxPool2d | nn.MaxPool3d):
                setattr(parent, name, _FastMaxPool(layer))
    return network


def lower_linear_layers(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Have a transformer's linear layers compute in a precision, in place. It takes float32.

    They are nearly all of its work. With its residual stream in bfloat16 too, X-CLIP's rows would
    be five times as far from float32's, and fail the trial.
    """
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear and dtype != torch.float32:
                setattr(parent, name, _Lowered(layer, dtype))
    return network


class _Lowered(nn.Module):
    """Runs a layer in a lower precision, between an input and an output in float32."""

    def __init__(self, layer: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self._layer, self._dtype = layer.to(dtype), dtype

    def forward(self, x: Tensor) -> Tensor:
        return cast("Tensor", self._layer(x.to(self._dtype)).float())


class _FastConvolution(FusedConvolution):
    """Convolves in the way that suits its first call. Later calls differ only in their batch."""

    def __init__(self, plain: Convolution, lowest_dtype: torch.dtype) -> None:
        super().__init__()
        self._plain, self._lowest_dtype = plain, lowest_dtype
        self._method: Method | None = None
        self._item_shape = torch.Size()
        self._choosing = threading.Lock()

    def forward(self, x: Tensor, shortcut: Tensor | None = None, rectify: bool = False) -> Tensor:
        with self._choosing:
            if self._method is None:
                self._item_shape = x.shape[1:]
                self._method = self._choose(x.shape, only_rectifies=rectify and shortcut is None)
                del self._plain  # Most methods keep the kernel in an order of their own.
        assert x.shape[1:] == self._item_shape, "the compiled loops check no bounds"
        return self._method(x, shortcut, rectify)

    def _choose(self, input_shape: Sequence[int], only_rectifies: bool) -> Method:
        plain, shape = self._plain, input_shape[2:]
        is_ordinary = plain.groups == 1 and max(plain.dilation) == 1
        if is_ordinary and only_rectifies and winograd.pays(plain, shape):
            return winograd.Winograd(plain, shape)
        is_narrow = output_shape(plain, shape)[-1] <= _WIDEST_IN_BFLOAT16_PX
        dtype = self._lowest_dtype if is_narrow else torch.float32
        if is_ordinary and dtype == torch.float32 and sparse.pays(plain, shape):
            return sparse.Sparse(plain, shape)
        plain.to(dtype)
        return _OneDnn(plain, input_shape) if _onednn_has(dtype) else partial(_plainly, plain)


def _onednn_has(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or bool(_ONEDNN._is_mkldnn_bf16_supported())


def _plainly(plain: Convolution, x: Tensor, shortcut: Tensor | None, rectify: bool) -> Tensor:
    x = x.to(plain.weight.dtype)
    return rectified(plain, nn.Identity(), x, shortcut) if rectify else plain.forward(x)


class _OneDnn:
    """Convolves by oneDNN, in the kernel's precision.

    It is called as `torch.compile` calls it: with the kernel reordered once and not for every
    batch, and with the shortcut and ReLU applied while the sums are in registers.
    """

    def __init__(self, plain: Convolution, input_shape: Sequence[int]) -> None:
        self._dtype = plain.weight.dtype
        geometry = (plain.padding, plain.stride, plain.dilation, plain.groups)
        kernel = _ONEDNN._reorder_convolution_weight(plain.weight, *geometry, input_shape)
        self._arguments = (kernel, plain.bias, *geometry)

    def __call__(self, x: Tensor, shortcut: Tensor | None, rectify: bool) -> Tensor:
        x = x.to(self._dtype)
        activation: tuple[str, list[float], str] = ("relu" if rectify else "none", [], "")
        if shortcut is None:
            return cast("Tensor", _ONEDNN._convolution_pointwise(x, *self._arguments, *activation))
        total = shortcut.to(self._dtype)
        _ONEDNN._convolution_pointwise_.binary(total, x, *self._arguments, "add", None, *activation)
        return total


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


@compiled()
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
