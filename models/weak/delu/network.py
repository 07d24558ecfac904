"""CO2-Net (Hong et al., ACM MM 2021). Layers are named as in the authors' checkpoints."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

_MIN_WIDTH = 128  # layers are as wide as the features, but narrow ones drown in dropout


@dataclass(frozen=True)
class Output:
    embedding: Tensor  # (B, T, D)
    logits: Tensor  # (B, T, K + 1), with the background last
    rgb_attention: Tensor  # (B, T), from 0 to 1
    flow_attention: Tensor

    @property
    def attention(self) -> Tensor:
        return (self.rgb_attention + self.flow_attention) / 2


def _conv(channels_in: int, channels_out: int, kernel_rows: int) -> nn.Conv1d:
    layer = nn.Conv1d(channels_in, channels_out, kernel_rows, padding=kernel_rows // 2)
    nn.init.kaiming_uniform_(layer.weight)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def _leaky() -> nn.Module:
    return nn.LeakyReLU(0.2)


class _CrossModal(nn.Module):
    """Gates one stream's channels by its own mean and the other stream, then finds its actions."""

    def __init__(self, width: int, other_width: int, dropout: float) -> None:
        super().__init__()
        hidden = max(width // 2, _MIN_WIDTH // 4)
        self.channel_conv = nn.Sequential(_conv(width, width, 3), _leaky(), nn.Dropout(dropout))
        self.bit_wise_attn = nn.Sequential(
            _conv(other_width, width, 3), _leaky(), nn.Dropout(dropout)
        )
        self.attention = nn.Sequential(
            *(_conv(width, hidden, 3), _leaky(), nn.Dropout(dropout)),
            *(_conv(hidden, hidden, 3), _leaky()),
            *(_conv(hidden, 1, 1), nn.Dropout(dropout), nn.Sigmoid()),  # dropout first, as released
        )

    def forward(self, own: Tensor, own_mean: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        """(B, D, T), (B, D, 1), (B, D, T) -> the gated stream, and its attention, (B, 1, T)."""
        context = self.channel_conv(own_mean)
        gated = torch.sigmoid(context * self.bit_wise_attn(other)) * own
        return gated, self.attention(gated)


class CO2Net(nn.Module):
    """A single stream plays both parts, which still leaves two attentions to teach each other."""

    def __init__(
        self,
        stream_widths: Sequence[int],
        classes: int,
        attention_dropout: float,
        dropout: float,
        pool_rows: int,
    ) -> None:
        super().__init__()
        self._rgb_width, self._flow_width = rgb, flow = stream_widths[0], stream_widths[-1]
        self._pool_rows = pool_rows
        width = max(rgb + flow, _MIN_WIDTH)
        self.vAttn = _CrossModal(rgb, flow, attention_dropout)
        self.fAttn = _CrossModal(flow, rgb, attention_dropout)
        self.fusion = nn.Sequential(_conv(rgb + flow, width, 1), _leaky(), nn.Dropout(dropout))
        self.classifier = nn.Sequential(
            *(nn.Dropout(dropout), _conv(width, width, 3), _leaky()),
            *(nn.Dropout(dropout), _conv(width, classes + 1, 1)),
        )

    @property
    def reach_rows(self) -> int:
        """How far either side a row's output sees, beside the video's mean."""
        return 3 + self._pool_rows // 2

    def forward(self, features: Tensor, mean: Tensor | None = None) -> Output:
        """Where (B, T, D) is part of a video, `mean` is that of all its rows: (B, 1, D)."""
        mean = features.mean(dim=1, keepdim=True) if mean is None else mean
        (rgb, flow), (rgb_mean, flow_mean) = (
            (x.mT[:, : self._rgb_width], x.mT[:, -self._flow_width :]) for x in (features, mean)
        )
        gated_rgb, rgb_attention = self.vAttn(rgb, rgb_mean, flow)
        gated_flow, flow_attention = self.fAttn(flow, flow_mean, rgb)
        embedding = self.fusion(torch.cat([gated_rgb, gated_flow], dim=1))
        return Output(
            embedding=embedding.mT,
            logits=self._pool(self.classifier(embedding)).mT,
            rgb_attention=self._pool(rgb_attention)[:, 0],
            flow_attention=self._pool(flow_attention)[:, 0],
        )

    def _pool(self, x: Tensor) -> Tensor:
        """A moving mean that counts the zeros beyond either end."""
        return functional.avg_pool1d(x, self._pool_rows, stride=1, padding=self._pool_rows // 2)
