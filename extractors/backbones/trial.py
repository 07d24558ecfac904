"""Runs a network on two generated clips, to see whether a faster way gives the right rows."""

import torch
from torch import Tensor, nn

from extractors.backbones.streams import Stream
from extractors.scene import moving_scene

_LEAST_COSINE = 0.9999  # a tenth of the 0.001 that real rows may be off by


def forward(module: nn.Module, dtype: torch.dtype, clips: Tensor) -> Tensor:
    """Run a network that takes `dtype` on uint8 clips (B, T, C, H, W), for float32 (B, width)."""
    rows: Tensor = module(clips.to(dtype))
    return rows.float()


def trial_clips(spec: Stream) -> Tensor:
    """Make two clips: one of full contrast, and one as faint as the flow of a quiet scene."""
    frames = torch.from_numpy(moving_scene(spec.inputs, spec.crop_px, spec.crop_px))
    channels = 3 if spec.modality == "rgb" else 2
    clip = frames.permute(0, 3, 1, 2)[:, :channels]
    return torch.stack([clip, 124 + clip // 32])


@torch.no_grad()
def trial_rows(module: nn.Module, spec: Stream, device: str, dtype: torch.dtype) -> Tensor:
    """Run a network on the trial clips. The (2, width) rows come back as float32 on the CPU."""
    return forward(module, dtype, trial_clips(spec).to(device)).cpu()


def agree(rows: Tensor, expected: Tensor) -> bool:
    """Tell whether trial rows are close enough to those expected."""
    return bool((torch.cosine_similarity(rows, expected) >= _LEAST_COSINE).all())
