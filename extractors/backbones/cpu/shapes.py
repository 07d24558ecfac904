"""Says what shape a convolution gives."""

from collections.abc import Sequence

from torch import nn

Convolution = nn.Conv2d | nn.Conv3d


def padding_of(convolution: Convolution) -> tuple[int, ...]:
    """Return the number of zeros on either side of each axis."""
    assert not isinstance(convolution.padding, str)
    return convolution.padding


def output_shape(convolution: Convolution, shape: Sequence[int]) -> list[int]:
    """Return the lengths of the axes that a convolution makes of axes of these lengths."""
    padding = padding_of(convolution)
    axes = zip(shape, convolution.kernel_size, convolution.stride, padding, strict=True)
    return [(length + 2 * pad - size) // step + 1 for length, size, step, pad in axes]
