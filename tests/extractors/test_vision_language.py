"""Tests the towers of X-CLIP, SigLIP and CLIP against `transformers`, on tiny seeded models."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer as PlainTokenizer

from extractors.backbones.network import Network
from extractors.backbones.streams import find_stream
from extractors.backbones.vision_language.files import FolderModel
from extractors.backbones.vision_language.text import TextModel
from extractors.backbones.vision_language.tokens import Tokenizer
from tests.tiny_models import FAMILIES, MEAN, MOST_TOKENS, SIDE_PX, STD, bare_model

TEXTS = ["a person falls over", "two people shake hands", "a", "a person sits still"]


def reference(folder):
    model = bare_model(folder)
    model.load_state_dict(load_file(folder / "model.safetensors"))
    return model.requires_grad_(False)


def text_model(folder):
    description = FolderModel(folder).description()
    return TextModel(description, folder / "model.safetensors", folder / "tokenizer.json")


def tokenizer(folder):
    return Tokenizer(folder / "tokenizer.json", FolderModel(folder).description())


def network(folder, device="cpu"):
    model = FolderModel(folder).description().model_dump()
    return Network("local/tiny", folder / "model.safetensors", device, model=model)


def random_clips(folder, count):
    frames = find_stream("local/tiny", FolderModel(folder).description().model_dump()).inputs
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (count, frames, 3, SIDE_PX, SIDE_PX), generator=generator).byte()


def rows_of(network, clips):
    seen = torch.arange(clips.shape[:2].numel()).view(clips.shape[:2])
    return network(clips.flatten(0, 1), seen).cpu()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_text_tower_gives_what_transformers_does(tiny_model, family):
    folder = tiny_model(family)
    plain = PlainTokenizer.from_file(str(folder / "tokenizer.json"))
    pad_id = plain.token_to_id("</s>" if family == "siglip" else "<|endoftext|>")
    plain.enable_padding(pad_id=pad_id, length=MOST_TOKENS)
    ids = torch.tensor([encoding.ids for encoding in plain.encode_batch(TEXTS)])
    expected = reference(folder).get_text_features(ids).pooler_output
    features = text_model(folder)(TEXTS)
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, expected, atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_picture_tower_gives_what_transformers_does(tiny_model, family):
    folder = tiny_model(family)
    clips, model = random_clips(folder, 3), reference(folder)
    pixels = (clips / 255 - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
    if family == "xclip":
        expected = model.get_video_features(pixels).pooler_output
    else:
        expected = model.get_image_features(pixels[:, 0]).pooler_output
    torch.testing.assert_close(rows_of(network(folder), clips), expected, atol=1e-4, rtol=0)
