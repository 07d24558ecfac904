"""Reads the weights of the authors' ActionFormer into this network's layout."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

# Patterns in the authors' names, and what takes their place. They apply in this order.
_RENAMINGS = (
    (r"^(module\.)+", ""),
    (r"^backbone\.embd\.(\d+)", r"embedding.\1"),
    (r"^backbone\.embd_norm\.(\d+)", r"embedding.\1.norm"),
    (r"^backbone\.", ""),
    (r"\.ln1\.", ".attention_norm."),
    (r"\.ln2\.", ".mlp_norm."),
    (r"\.attn\.(query|key|value)\.", r".\1.linear."),
    (r"\.attn\.(query|key|value)_conv\.", r".\1."),
    (r"\.attn\.(query|key|value)_norm\.", r".\1.norm."),
    (r"\.attn\.proj\.", ".attention_output."),
    (r"\.mlp\.3\.", ".mlp.2."),
    (r"\.drop_path_attn\.scale", ".attention_scale"),
    (r"\.drop_path_mlp\.scale", ".mlp_scale"),
    (r"^neck\.fpn_norms", "level_norms"),
    (r"_head\.head\.(\d+)", r"_head.layers.\1"),
    (r"_head\.norm\.(\d+)", r"_head.layers.\1.norm"),
    (r"\.(cls|offset)_head\.conv", ".output"),
    (r"^cls_head", "class_head"),
    (r"^reg_head", "distance_head"),
)


def converted(published: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename and reshape the authors' tensors. Any that are not theirs keep their names."""
    tensors = {}
    for name, tensor in published.items():
        for pattern, replacement in _RENAMINGS:
            name = re.sub(pattern, replacement, name)
        tensors[name] = _reshaped(name, tensor)
    scales: list[Tensor] = []
    while (name := f"distance_head.scale.{len(scales)}.scale") in tensors:
        scales.append(tensors.pop(name))
    return tensors | {"distance_scales": torch.stack(scales)}


def _reshaped(name: str, tensor: Tensor) -> Tensor:
    if tensor.ndim != 3:
        return tensor
    if re.search(r"(query|key|value)\.conv\.", name):  # depthwise: (C, 1, 3) -> (C, 1, 1, 3)
        return tensor.unsqueeze(2)
    if "norm" in name or name.endswith("_scale"):  # (1, C, 1) -> (C,)
        return tensor.flatten()
    return tensor.mT.flatten(1)  # (outputs, inputs, kernel) -> (outputs, kernel x inputs)
