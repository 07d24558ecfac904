"""Makes a stream of any of timm's image models, with the preprocessing of its weights."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from extractors.backbones.images import Normalise
from extractors.backbones.streams import TIMM_PREFIX, Stream
from extractors.backbones.weights import HubFile, Published, WeightsError, missing_extra


def _create(name: str) -> Any:
    try:
        import timm
    except ImportError as error:
        raise missing_extra(TIMM_PREFIX + name, "timm") from error
    try:
        return timm.create_model(name)
    except RuntimeError as error:
        raise WeightsError(
            f"timm has no model {name}; write a name from timm.list_pretrained()"
        ) from error


def describe(name: str) -> Stream:
    """Describe a timm model as a stream.

    Raises:
        WeightsError: If timm is missing, or the model is unknown or takes no square RGB pictures.
    """
    model = _create(name)
    config = model.pretrained_cfg
    channels, height_px, width_px = config["input_size"]
    if channels != 3 or height_px != width_px:
        raise WeightsError(f"{name} does not take square RGB pictures; choose another model")
    repository = config.get("hf_hub_id") or TIMM_PREFIX + name
    source = HubFile(repository, "main", "model.safetensors")
    return Stream(
        __name__,
        "rgb",
        inputs=1,
        window_frames=None,
        width=model.head_hidden_size,
        cpu_batch_rows=2,
        weights=Published(repository.replace("/", "--") + ".safetensors", source, "sha256:"),
        variant=name,
        short_side_px=math.floor(height_px / config.get("crop_pct", 0.875)),
        crop_px=height_px,
        bicubic=config.get("interpolation") == "bicubic",
        squashed=config.get("crop_mode") == "squash",
        foldable=False,
    )


def load(tensors: Mapping[str, Tensor], name: str) -> nn.Sequential:
    """Build the preprocessing and the trunk of a timm model, from its published tensors."""
    model = _create(name)
    config = model.pretrained_cfg
    heads = config["classifier"] or ()
    if isinstance(heads, str):
        heads = [heads]
    head_prefixes = tuple(f"{head}." for head in heads)
    model.reset_classifier(0)
    needed = model.state_dict().keys()
    trunk = {k: v for k, v in tensors.items() if k in needed or not k.startswith(head_prefixes)}
    model.load_state_dict(trunk)
    prepare = Normalise.from_unit_scale(config["mean"], config["std"])
    return nn.Sequential(prepare, model.to(memory_format=torch.channels_last))
