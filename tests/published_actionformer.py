"""Seeded weights with the names and shapes of the authors' ActionFormer for THUMOS14."""

import zlib

import numpy as np
import torch

# With these, few steps score high, and most distances are above 0.
_BIAS_MEANS = {"cls_head.cls_head.conv.bias": -3, "reg_head.offset_head.conv.bias": 2}


def _shapes(inputs, classes, width):
    shapes = {}

    def norm(name):
        shapes[f"{name}.weight"] = shapes[f"{name}.bias"] = (1, width, 1)

    def biased(name, *shape):
        shapes[f"{name}.weight"], shapes[f"{name}.bias"] = shape, shape[:1]

    for layer, layer_inputs in enumerate((inputs, width)):
        shapes[f"backbone.embd.{layer}.conv.weight"] = (width, layer_inputs, 3)
        norm(f"backbone.embd_norm.{layer}")
        for head in ("cls_head", "reg_head"):
            shapes[f"{head}.head.{layer}.conv.weight"] = (width, width, 3)
            norm(f"{head}.norm.{layer}")
    for name in ("stem.0", "stem.1", *(f"branch.{number}" for number in range(5))):
        block = f"backbone.{name}"
        for part in ("query", "key", "value"):
            shapes[f"{block}.attn.{part}_conv.conv.weight"] = (width, 1, 3)
            norm(f"{block}.attn.{part}_norm")
            biased(f"{block}.attn.{part}", width, width, 1)
        norm(f"{block}.ln1")
        norm(f"{block}.ln2")
        biased(f"{block}.attn.proj", width, width, 1)
        biased(f"{block}.mlp.0", 4 * width, width, 1)
        biased(f"{block}.mlp.3", width, 4 * width, 1)
        for branch in ("attn", "mlp"):
            shapes[f"{block}.drop_path_{branch}.scale"] = (1, width, 1)
    for level in range(6):
        norm(f"neck.fpn_norms.{level}")
        shapes[f"reg_head.scale.{level}.scale"] = ()
    biased("cls_head.cls_head.conv", classes, width, 3)
    biased("reg_head.offset_head.conv", 2, width, 3)
    return shapes


def published_tensors(inputs, classes, width):
    """Make a state dict in which each tensor is drawn from the CRC-32 of its name."""
    tensors = {}
    for name, shape in _shapes(inputs, classes, width).items():
        normal = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        if len(shape) == 3 and shape[0] > 1:  # a kernel
            values = normal / np.sqrt(normal[0].size)
        elif name.endswith("bias"):
            values = 0.3 * normal + _BIAS_MEANS.get(name, 0)
        else:
            values = 1 + 0.1 * normal
        tensors[name] = torch.tensor(values, dtype=torch.float32)
    return tensors
