"""CO2-Net (Hong et al., ACM MM 2021). Its layers are named as in the authors' checkpoints."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.dropout import FastDropout

_MIN_WIDTH = 128  # layers are as wide as the features, but narrow ones drown in dropout
_LEAKY_SLOPE = 0.2


@dataclass(frozen=True)
class CO2NetOutput:
    """What the network says of each snippet."""

    embedding: Tensor  # (B, T, C)
    cas: Tensor  # (B, T, K + 1), with the background last
    rgb_attention: Tensor  # (B, T), from 0 to 1
    flow_attention: Tensor  # (B, T), from 0 to 1

    @property
    def attention(self) -> Tensor:
        """Give the (B, T) mean of the two streams' attention."""
        return (self.rgb_attention + self.flow_attention) / 2


def _conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Conv1d:
    layer = nn.Conv1d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    nn.init.kaiming_uniform_(layer.weight)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class CrossModalConsensus(nn.Module):
    """The cross-modal consensus module (CCM) of one stream, with that stream's attention unit."""

    def __init__(self, main_width: int, auxiliary_width: int, dropout: float) -> None:
        super().__init__()
        hidden_width = max(main_width // 2, _MIN_WIDTH // 4)
        self.channel_conv = nn.Sequential(
            _conv(main_width, main_width, 3), nn.LeakyReLU(_LEAKY_SLOPE), FastDropout(dropout)
        )
        self.bit_wise_attn = nn.Sequential(
            _conv(auxiliary_width, main_width, 3), nn.LeakyReLU(_LEAKY_SLOPE), FastDropout(dropout)
        )
        self.attention = nn.Sequential(
            _conv(main_width, hidden_width, 3),
            nn.LeakyReLU(_LEAKY_SLOPE),
            FastDropout(dropout),
            _conv(hidden_width, hidden_width, 3),
            nn.LeakyReLU(_LEAKY_SLOPE),
            _conv(hidden_width, 1, 1),
            FastDropout(dropout),  # before the sigmoid, as in the authors' code
            nn.Sigmoid(),
        )

    def forward(self, main: Tensor, main_mean: Tensor, auxiliary: Tensor) -> tuple[Tensor, Tensor]:
        """Gate the main stream's channels by its global context and by the other stream.

        Args:
            main: (B, D, T), where D is this stream's width.
            main_mean: (B, D, 1), its mean over the whole video.
            auxiliary: (B, the other stream's width, T).

        Returns:
            The (B, D, T) gated stream, and its (B, 1, T) attention.
        """
        global_context = self.channel_conv(main_mean)
        gated = torch.sigmoid(global_context * self.bit_wise_attn(auxiliary)) * main
        return gated, self.attention(gated)


class CO2Net(nn.Module):
    """Two streams gate each other, attend to action, and are fused into one CAS.

    The first stream is taken as RGB and the last as flow. A single stream plays both parts, which
    still leaves two attentions to teach each other.
    """

    def __init__(
        self,
        stream_widths: Sequence[int],
        num_classes: int,
        attention_dropout: float,
        dropout: float,
        pool_rows: int,
    ) -> None:
        super().__init__()
        self._rgb_width, self._flow_width = stream_widths[0], stream_widths[-1]
        self._pool_rows = pool_rows
        both_widths = self._rgb_width + self._flow_width
        width = max(both_widths, _MIN_WIDTH)
        self.vAttn = CrossModalConsensus(self._rgb_width, self._flow_width, attention_dropout)
        self.fAttn = CrossModalConsensus(self._flow_width, self._rgb_width, attention_dropout)
        self.fusion = nn.Sequential(
            _conv(both_widths, width, 1), nn.LeakyReLU(_LEAKY_SLOPE), FastDropout(dropout)
        )
        self.classifier = nn.Sequential(
            FastDropout(dropout),
            _conv(width, width, 3),
            nn.LeakyReLU(_LEAKY_SLOPE),
            FastDropout(dropout),
            _conv(width, num_classes + 1, 1),
        )

    @property
    def context_rows(self) -> int:
        """Count the snippets on either side that an output depends on, besides the video's mean."""
        return 3 + self._pool_rows // 2

    def forward(self, features: Tensor, video_mean: Tensor | None = None) -> CO2NetOutput:
        """Run on (B, T, D) features. For a part of a video, give the whole's (B, 1, D) mean."""
        if video_mean is None:
            video_mean = features.mean(dim=1, keepdim=True)
        rgb, flow = self._split_streams(features)
        rgb_mean, flow_mean = self._split_streams(video_mean)
        gated_rgb, rgb_attention = self.vAttn(rgb, rgb_mean, flow)
        gated_flow, flow_attention = self.fAttn(flow, flow_mean, rgb)
        embedding = self.fusion(torch.cat([gated_rgb, gated_flow], dim=1))  # (B, C, T)
        return CO2NetOutput(
            embedding=embedding.mT,
            cas=self._moving_mean(self.classifier(embedding)).mT,
            rgb_attention=self._moving_mean(rgb_attention)[:, 0],
            flow_attention=self._moving_mean(flow_attention)[:, 0],
        )

    def _split_streams(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Split (B, T, D) into RGB and flow, each (B, its width, T)."""
        return features.mT[:, : self._rgb_width], features.mT[:, -self._flow_width :]

    def _moving_mean(self, values: Tensor) -> Tensor:
        """Smooth (B, C, T) over time. The zeros beyond either end count, as they do for DELU."""
        if self._pool_rows == 1:
            return values
        padding = self._pool_rows // 2
        return functional.avg_pool1d(values, self._pool_rows, stride=1, padding=padding)
