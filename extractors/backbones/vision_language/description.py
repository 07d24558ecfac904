"""Describes a vision-language model in plain numbers, taken from its Hugging Face settings.

Nothing else of those settings is kept, so they can never name code for `transformers` to run.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

Family = Literal["xclip", "siglip", "clip"]
Activation = Literal["quick_gelu", "gelu", "gelu_new", "gelu_pytorch_tanh"]
Settings = Mapping[str, Any]  # the content of one of a model's JSON files

_BILINEAR = 2  # as Pillow numbers its filters


class Tower(BaseModel):
    """A tower is a pre-norm transformer. Its fields have the names that `transformers` uses."""

    model_config = ConfigDict(frozen=True)

    hidden_size: PositiveInt = 768
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    hidden_act: Activation = "quick_gelu"
    layer_norm_eps: PositiveFloat = 1e-5

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("num_attention_heads has to divide hidden_size")
        return self


class TextTower(Tower):
    """A text tower takes up to `max_position_embeddings` tokens."""

    max_position_embeddings: PositiveInt


class PictureTower(Tower):
    """A picture tower takes square pictures in patches. Both sizes are in pixels."""

    image_size: PositiveInt = 224
    patch_size: PositiveInt = 32


class Integration(BaseModel):
    """This is X-CLIP's multi-frame integration transformer (MIT), which makes a clip one row."""

    model_config = ConfigDict(frozen=True)

    num_frames: PositiveInt = 8
    mit_hidden_size: PositiveInt = 512
    mit_intermediate_size: PositiveInt = 2048
    mit_num_hidden_layers: PositiveInt = 1
    mit_num_attention_heads: PositiveInt = 8


class ModelDescription(BaseModel):
    """A description holds all that is needed to run a model, besides its weights and tokenizer.

    Attributes:
        family: Which kind of model it is.
        width: The width of the space that rows and texts share.
        text: Its text tower.
        pictures: Its picture tower.
        integration: How it joins a clip's frames, or None if it sees one frame.
        mean: The mean of red, green and blue, on the scale of 0 to 1.
        std: Their standard deviations, likewise.
        short_side_px: The short side that frames are scaled to, before the central crop.
        bicubic: Whether frames are scaled bicubically, and not bilinearly.
        pad_token: What fills every text to the full length, or None if texts are not padded.
        revision: The commit of its repository on the Hub, or None if it came from a folder.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    family: Family
    width: PositiveInt
    text: TextTower
    pictures: PictureTower
    integration: Integration | None = None
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    short_side_px: PositiveInt = 224
    bicubic: bool = True
    pad_token: str | None = None
    revision: str | None = Field(None, pattern="^[0-9a-f]{40}$")

    @property
    def operations_per_row(self) -> int:
        """The multiplications and additions of the picture tower's layers, for one row."""
        tower, frames = self.pictures, self.integration.num_frames if self.integration else 1
        tokens = (tower.image_size // tower.patch_size) ** 2
        per_token = tower.hidden_size * (
            4 * tower.hidden_size + 2 * (tower.intermediate_size + tokens)
        )
        return 2 * frames * tower.num_hidden_layers * tokens * per_token


_CLIP_TEXT = TextTower(
    hidden_size=512, intermediate_size=2048, num_attention_heads=8, max_position_embeddings=77
)
_SIGLIP_LAYERS: Settings = {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}

# A family's files leave out what equals its base model's, so those are the defaults too.
BASE_MODELS: Mapping[str, ModelDescription] = {
    "xclip": ModelDescription(
        family="xclip",
        width=512,
        text=_CLIP_TEXT,
        pictures=PictureTower(),
        integration=Integration(),
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
        bicubic=False,
    ),
    "siglip": ModelDescription(
        family="siglip",
        width=768,
        text=TextTower(max_position_embeddings=64, **_SIGLIP_LAYERS),
        pictures=PictureTower(patch_size=16, **_SIGLIP_LAYERS),
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
        pad_token="</s>",
    ),
    "clip": ModelDescription(
        family="clip",
        width=512,
        text=_CLIP_TEXT,
        pictures=PictureTower(),
        mean=(0.48145466, 0.4578275, 0.40821073),
        std=(0.26862954, 0.26130258, 0.27577711),
    ),
}


def describe(config: Settings, preprocessor: Settings, tokenizer: Settings) -> ModelDescription:
    """Describe a model of one of the `BASE_MODELS`' families.

    Args:
        config: Its `config.json`.
        preprocessor: The settings of its image processor.
        tokenizer: Its `tokenizer_config.json`, which only SigLIP needs.

    Raises:
        ValueError: If a setting is bad, or is one that cannot be followed.
    """
    base = BASE_MODELS[config["model_type"]]
    # In older files, the settings under `..._dict` take the place of the others.
    text = config.get("text_config_dict") or config.get("text_config") or {}
    vision = config.get("vision_config_dict") or config.get("vision_config") or {}
    pictures = PictureTower.model_validate(base.pictures.model_dump() | vision)
    fields = base.model_dump() | {"text": base.text.model_dump() | text, "pictures": pictures}
    if base.family == "siglip":
        pad_token = tokenizer["pad_token"]
        fields["pad_token"] = pad_token["content"] if isinstance(pad_token, dict) else pad_token
        fields["width"] = pictures.hidden_size
    else:
        fields["width"] = config.get("projection_dim", base.width)
    if base.integration:
        fields["integration"] = vision
    fields |= _colours(preprocessor) | _scaling(preprocessor, pictures.image_size)
    return ModelDescription.model_validate(fields)


def _colours(preprocessor: Settings) -> dict[str, object]:
    """Return the fields of a description that say how colours are normalised, where stated."""
    factor = preprocessor.get("rescale_factor", 1 / 255)
    if preprocessor.get("do_rescale") is False or not math.isclose(factor, 1 / 255, rel_tol=1e-3):
        raise ValueError("do_rescale and rescale_factor have to take pixels from 0-255 to 0-1")
    if preprocessor.get("do_normalize") is False:
        return {"mean": (0, 0, 0), "std": (1, 1, 1)}
    stated = {"mean": preprocessor.get("image_mean"), "std": preprocessor.get("image_std")}
    return {
        field: [values] * 3 if isinstance(values, int | float) else values
        for field, values in stated.items()
        if values is not None
    }


def _scaling(preprocessor: Settings, crop_px: int) -> dict[str, object]:
    """Return the fields of a description that say how frames are scaled, where stated."""
    size = preprocessor.get("size") or crop_px  # a short side, or a table of sides
    if isinstance(size, dict):
        size = size.get("shortest_edge") or min(size["height"], size["width"])
    fields: dict[str, object] = {"short_side_px": max(size, crop_px)}
    if "resample" in preprocessor:
        fields["bicubic"] = preprocessor["resample"] != _BILINEAR
    return fields
