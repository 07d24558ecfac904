"""The layers of ActionFormer. Sequences are (B, T, C), and masks are (B, T, 1) ones and zeros."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

_QUERY_BLOCK_STEPS = 32  # so many queries share one stretch of keys
_MASKED_LOGIT = -1e4  # It is finite, so that a query with only padding in view gives no NaN.
# In prediction, a sequence of at least so many channels is widened only a piece at a time.
WIDE_CHANNELS = 512
_PIECE_STEPS = 256


def linear(inputs: int, outputs: int) -> nn.Linear:
    """Make a linear map whose bias starts at zero."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.bias)
    return layer


def with_neighbours(sequence: Tensor) -> Tensor:
    """Set each step between the one before and the one after: (B, T, C) -> (B, T, 3C).

    A linear map of this is a convolution with kernel 3, which on short sequences is the faster way.
    """
    padded = functional.pad(sequence, (0, 0, 1, 1))
    return torch.cat([padded[:, :-2], sequence, padded[:, 2:]], dim=2)


def in_pieces(
    layer: Callable[[Tensor], Tensor], sequence: Tensor, context_steps: int = 0
) -> Tensor:
    """Give `layer(sequence)`, for a layer whose hidden values take far more memory than its output.

    Each step of the output may depend on `context_steps` to either side.
    """
    _, steps, channels = sequence.shape
    if channels < WIDE_CHANNELS or torch.is_grad_enabled():
        return layer(sequence)
    pieces = []
    for start in range(0, steps, _PIECE_STEPS):
        before = min(context_steps, start)
        piece = layer(sequence[:, start - before : start + _PIECE_STEPS + context_steps])
        pieces.append(piece[:, before : before + _PIECE_STEPS])
    return torch.cat(pieces, dim=1)


def convolved(sequence: Tensor, kernel: nn.Linear) -> Tensor:
    """Apply a convolution with kernel 3, which is given as a linear map of `with_neighbours`."""
    return in_pieces(lambda piece: kernel(with_neighbours(piece)), sequence, context_steps=1)


def halved(sequence: Tensor) -> Tensor:
    """Apply max pooling with kernel 3 and stride 2: (B, T, C) -> (B, T / 2, C)."""
    return _as_sequence(functional.max_pool2d(_as_image(sequence), (1, 3), (1, 2), (0, 1)))


def _as_image(sequence: Tensor) -> Tensor:
    """View (B, T, C) as a channels-last (B, C, 1, T) image, which PyTorch takes without a copy."""
    return sequence.unsqueeze(1).permute(0, 3, 1, 2)


def _as_sequence(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).squeeze(1)


class ConvLayer(nn.Module):
    """A convolution with kernel 3, a layer norm and a ReLU."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.conv = nn.Linear(3 * inputs, width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, sequence: Tensor, mask: Tensor) -> Tensor:
        """Map (B, T, inputs) to (B, T, width). Padding comes out as the ReLU of the norm's bias."""
        return functional.relu(self.norm(convolved(sequence, self.conv) * mask))


class _AttentionInput(nn.Module):
    """Makes the queries, the keys or the values: a depthwise convolution, a norm, a linear map."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, (1, 3), (1, stride), (0, 1), groups=width, bias=False)
        self.norm = nn.LayerNorm(width)
        self.linear = linear(width, width)

    def forward(self, sequence: Tensor) -> Tensor:
        projected: Tensor = self.linear(self.norm(_as_sequence(self.conv(_as_image(sequence)))))
        return projected


def local_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, heads: int, radius_steps: int
) -> Tensor:
    """Let each step attend to the real steps that are at most `radius_steps` away.

    The queries are cut into blocks, each of which meets only the keys within its reach. So time
    and memory are linear in the length. All three inputs and the result are (B, T, C).
    """
    batch, steps, width = queries.shape
    blocks = math.ceil(steps / _QUERY_BLOCK_STEPS)
    block_steps = math.ceil(steps / blocks)
    margin = radius_steps if blocks > 1 else 0
    key_offsets = torch.arange(-margin, block_steps + margin, device=mask.device)
    query_offsets = key_offsets[margin : margin + block_steps, None]
    key_steps = block_steps * torch.arange(blocks, device=mask.device)[:, None] + key_offsets
    nearest_steps = key_steps.clamp(0, steps - 1)  # (blocks, keys)
    is_real = mask[:, nearest_steps, 0] * (key_steps == nearest_steps)  # (B, blocks, keys)
    is_near = (key_offsets - query_offsets).abs() <= radius_steps  # (queries, keys)
    bias = (1 - is_real.view(batch * blocks, 1, 1, -1) * is_near) * _MASKED_LOGIT
    if blocks > 1:
        queries = functional.pad(queries, (0, 0, 0, blocks * block_steps - steps))
        keys = keys.index_select(1, nearest_steps.flatten())
        values = values.index_select(1, nearest_steps.flatten())

    def by_head(sequence: Tensor) -> Tensor:
        return sequence.reshape(batch * blocks, -1, heads, width // heads).transpose(1, 2)

    attended = functional.scaled_dot_product_attention(
        by_head(queries), by_head(keys), by_head(values), bias
    )
    return attended.transpose(1, 2).reshape(batch, -1, width)[:, :steps]


class Block(nn.Module):
    """A transformer block with local attention. At stride 2 it halves the length.

    Args:
        width: C.
        stride: 1 or 2.
        heads: The number of attention heads.
        window_steps: How many steps each one attends to; an odd number.
        mlp_ratio: How many times wider than C the hidden layer is.
        branch_scale: The first value of the learnt factors of both residual branches.
        drop_path: The probability that a branch is dropped for a whole crop, in training.
    """

    def __init__(
        self,
        width: int,
        stride: int,
        *,
        heads: int,
        window_steps: int,
        mlp_ratio: int,
        branch_scale: float,
        drop_path: float,
    ) -> None:
        super().__init__()
        self._stride = stride
        self._heads = heads
        self._radius_steps = window_steps // 2
        self._drop_path = drop_path
        self.attention_norm = nn.LayerNorm(width)
        self.query = _AttentionInput(width, stride)
        self.key = _AttentionInput(width, stride)
        self.value = _AttentionInput(width, stride)
        self.attention_output = linear(width, width)
        self.attention_scale = nn.Parameter(torch.full((width,), branch_scale))
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            linear(width, mlp_ratio * width), nn.GELU(), linear(mlp_ratio * width, width)
        )
        self.mlp_scale = nn.Parameter(torch.full((width,), branch_scale))

    def forward(self, sequence: Tensor, mask: Tensor) -> Tensor:
        """Map (B, T, C) to (B, T / stride, C), given the output's mask. Padding comes out as 0."""
        attended = self._attended(sequence, mask)
        skip = sequence if self._stride == 1 else halved(sequence)
        hidden = self._add(skip, attended, self.attention_scale)
        return self._add(hidden, in_pieces(self.mlp, self.mlp_norm(hidden)), self.mlp_scale) * mask

    def _attended(self, sequence: Tensor, mask: Tensor) -> Tensor:
        normed = self.attention_norm(sequence)
        queries, keys, values = self.query(normed), self.key(normed), self.value(normed)
        attended = local_attention(queries, keys, values, mask, self._heads, self._radius_steps)
        output: Tensor = self.attention_output(attended)
        return output

    def _add(self, skip: Tensor, branch: Tensor, scale: Tensor) -> Tensor:
        if self.training and self._drop_path:
            scale = scale * functional.dropout(skip.new_ones(len(skip), 1, 1), self._drop_path)
        return torch.addcmul(skip, branch, scale)
