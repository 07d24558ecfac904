"""Builds the picture tower of X-CLIP, SigLIP or CLIP from the classes of `transformers`."""

from collections.abc import Mapping
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from extractors.backbones.images import Normalise
from extractors.backbones.tensors import built_from
from extractors.backbones.vision_language.description import ModelDescription

_CLASS_NAMES = {"xclip": "XCLIPModel", "siglip": "SiglipModel", "clip": "CLIPModel"}


class _PictureTower(nn.Module):
    """Gives what `get_video_features` or `get_image_features` does, and holds no text tower.

    Its parts have the names that they have in the whole model, and so in the weights file.
    """

    def __init__(self, model: ModelDescription) -> None:
        super().__init__()
        whole = _whole_model(model)
        self.vision_model = whole.vision_model
        self.visual_projection = getattr(whole, "visual_projection", nn.Identity())
        self.mit = getattr(whole, "mit", None)
        self._frames = model.integration.num_frames if model.integration else 1
        if model.family != "siglip":
            # Only the class token is read after the last layer, so three quarters of its work are
            # left out. The other tokens get the class token's updates, by broadcasting.
            last = self.vision_model.encoder.layers[-1]
            for part in (last.self_attn.out_proj, last.mlp):
                part.register_forward_pre_hook(_class_token_only)

    def forward(self, pictures: Tensor) -> Tensor:
        """Take the normalised frames of B clips, (B * T, 3, H, W), to their rows: (B, width)."""
        rows: Tensor = self.visual_projection(self.vision_model(pictures).pooler_output)
        if self.mit is not None:
            rows = self.mit(rows.unflatten(0, (-1, self._frames)))[1]  # its pooled output
        return rows


def _class_token_only(_part: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][:, :1]  # (B, tokens, D) -> (B, 1, D)


def _whole_model(model: ModelDescription) -> Any:
    """Build a model from its description alone. Its text tower is a placeholder."""
    model_class = getattr(transformers, _CLASS_NAMES[model.family])
    integration = model.integration.model_dump() if model.integration else {}
    config = model_class.config_class(
        vision_config=model.pictures.model_dump() | integration,
        text_config={"num_hidden_layers": 0, "bos_token_id": None, "eos_token_id": None},
        projection_dim=model.width,
    )
    return model_class(config)


def load(tensors: Mapping[str, Tensor], model: ModelDescription) -> nn.Sequential:
    """Build the preprocessing and the picture tower of a model, from the whole model's tensors."""
    needed = {
        name: tensor
        for name, tensor in tensors.items()
        if name.startswith(("vision_model.", "visual_projection.", "mit."))
        and not name.endswith("position_ids")
    }
    tower: Any = built_from(needed, lambda: _PictureTower(model))
    embeddings = tower.vision_model.embeddings
    embeddings.position_ids = torch.arange(embeddings.num_positions)[None]  # It is not stored.
    frames_apart = nn.Flatten(0, 1), nn.Unflatten(1, (1, 3))  # (B * T, 1, 3, H, W)
    prepare = nn.Sequential(*frames_apart, Normalise.from_unit_scale(model.mean, model.std))
    return nn.Sequential(prepare, tower)
