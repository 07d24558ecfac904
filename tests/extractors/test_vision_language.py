"""Tests the towers of X-CLIP, SigLIP and CLIP against `transformers`, on tiny seeded models."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer as PlainTokenizer

from extractors.backbones.cpu.layers import lower_linear_layers
from extractors.backbones.gpu import GpuRunner
from extractors.backbones.network import Network, read_network
from extractors.backbones.streams import STREAMS, find_stream
from extractors.backbones.vision_language.description import describe
from extractors.backbones.vision_language.files import FolderModel
from extractors.backbones.vision_language.text import TextModel
from extractors.backbones.vision_language.tokens import TextError, Tokenizer
from extractors.backbones.weights import WeightsError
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


@pytest.mark.parametrize("family", FAMILIES)
def test_a_row_does_not_depend_on_its_batch(tiny_model, family):
    tower, clips = network(tiny_model(family)), random_clips(tiny_model(family), 3)
    torch.testing.assert_close(rows_of(tower, clips[1:2]), rows_of(tower, clips)[1:2])


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_a_gpu_gives_the_rows_of_the_cpu(tiny_model, family):
    folder = tiny_model(family)
    clips = random_clips(folder, 19)
    cpu, cuda = (rows_of(network(folder, device), clips) for device in ("cpu", "cuda"))
    assert torch.cosine_similarity(cpu, cuda).min() > 0.999


@pytest.mark.parametrize("family", FAMILIES)
def test_the_runner_of_a_gpu_takes_the_tower_in_float16(tiny_model, family):
    folder = tiny_model(family)
    model, clips = FolderModel(folder).description().model_dump(), random_clips(folder, 2)
    module = read_network("local/tiny", folder / "model.safetensors", model).eval()
    runner = GpuRunner(module, find_stream("local/tiny", model), "cpu", half=True, expected=None)
    assert runner.dtype == torch.float16
    with torch.inference_mode():
        rows = rows_of(runner, clips)
    assert torch.cosine_similarity(rows, rows_of(network(folder), clips)).min() > 0.9999


@pytest.mark.parametrize("family", FAMILIES)
def test_in_bfloat16_only_the_linear_layers_are_rounded(tiny_model, family):
    folder = tiny_model(family)
    model, clips = FolderModel(folder).description().model_dump(), random_clips(folder, 2).float()
    module = read_network("local/tiny", folder / "model.safetensors", model).eval()
    with torch.inference_mode():
        expected = module(clips)
        rows = lower_linear_layers(module, torch.bfloat16)(clips)
    assert {tensor.dtype for tensor in module.parameters()} == {torch.float32, torch.bfloat16}
    assert 0 < (rows - expected).norm() < 0.02 * expected.norm()


def test_the_base_models_keep_their_geometry():
    xclip, siglip = STREAMS["xclip"], STREAMS["siglip"]
    assert (list(xclip.offsets(xclip.window_frames)), xclip.width) == ([*range(2, 32, 4)], 512)
    assert (xclip.short_side_px, xclip.bicubic) == (224, False)
    assert (list(siglip.offsets(16)), siglip.window_frames, siglip.width) == ([8], None, 768)
    assert (siglip.short_side_px, siglip.bicubic) == (224, True)
    assert not siglip.tunable


def test_an_xclip_of_sixteen_frames_sees_the_same_stretch():
    model = describe({"model_type": "xclip", "vision_config": {"num_frames": 16}}, {}, {})
    stream = find_stream("local/sixteen", model.model_dump())
    assert list(stream.offsets(stream.window_frames)) == [*range(1, 32, 2)]


@pytest.mark.parametrize(
    ("preprocessor", "expected"),
    [
        ({"size": 256, "resample": 2}, {"short_side_px": 256, "bicubic": False}),
        ({"size": {"shortest_edge": 240}}, {"short_side_px": 240}),
        ({"size": {"height": 240, "width": 240, "shortest_edge": None}}, {"short_side_px": 240}),
        ({"size": 112}, {"short_side_px": 224}),
        ({"image_mean": 0.25}, {"mean": (0.25, 0.25, 0.25)}),
        ({"do_normalize": False, "image_mean": [0.5] * 3}, {"mean": (0, 0, 0), "std": (1, 1, 1)}),
    ],
)
def test_each_form_of_a_processors_settings_is_followed(preprocessor, expected):
    model = describe({"model_type": "clip"}, preprocessor, {})
    assert model.model_dump(include=set(expected)) == expected


def test_the_older_form_of_a_config_comes_first():
    config = {"vision_config": {"patch_size": 32}, "vision_config_dict": {"patch_size": 14}}
    assert describe({"model_type": "clip"} | config, {}, {}).pictures.patch_size == 14


def test_a_config_can_name_no_code(tiny_model):
    folder = Path(shutil.copytree(tiny_model("clip"), "model"))
    config = json.loads((folder / "config.json").read_text())
    code = {"attn_implementation": "someone/kernel", "auto_map": {"AutoModel": "code.Model"}}
    config |= code | {"vision_config": config["vision_config"] | code}
    (folder / "config.json").write_text(json.dumps(config))
    assert FolderModel(folder).description() == FolderModel(tiny_model("clip")).description()


@pytest.mark.parametrize("family", ["xclip", "siglip"])
def test_a_texts_features_do_not_depend_on_the_others(tiny_model, family):
    rng, model = np.random.default_rng(0), text_model(tiny_model(family))
    texts = ["".join(rng.choice([*"abcdef"], rng.choice([3, 50, 60]))) for _ in range(40)]
    alone = np.concatenate([model([text]) for text in texts[::6]])
    np.testing.assert_allclose(model(texts)[::6], alone, atol=1e-5)


def test_the_longest_text_is_taken_whole_and_a_longer_one_refused(tiny_model):
    tokens = tokenizer(tiny_model("xclip"))
    assert len(tokens("a" * (MOST_TOKENS - 2))) == MOST_TOKENS
    with pytest.raises(TextError, match="has 65 tokens, and the model takes 64; shorten"):
        tokens("a" * (MOST_TOKENS - 1))


def test_a_tokenizer_that_was_saved_to_cut_texts_does_not(tiny_model):
    folder = Path(shutil.copytree(tiny_model("xclip"), "model"))
    plain = PlainTokenizer.from_file("model/tokenizer.json")
    plain.enable_truncation(4)
    plain.enable_padding(length=30)
    plain.save("model/tokenizer.json")
    assert tokenizer(folder)(TEXTS[0]) == tokenizer(tiny_model("xclip"))(TEXTS[0])


@pytest.mark.parametrize(
    ("text", "reason"), [(" \n", "has no words"), ("?!", "has no words"), ("\udce9", "not valid")]
)
def test_a_text_that_says_nothing_is_refused(tiny_model, text, reason):
    with pytest.raises(TextError, match=reason):
        tokenizer(tiny_model("siglip"))(text)


def test_what_looks_like_a_special_token_stays_text(tiny_model):
    ids = tokenizer(tiny_model("xclip"))("a <|EndOfText|> b")
    assert ids.count(ids[-1]) == 1


def test_siglip_sees_no_capitals_and_no_punctuation(tiny_model):
    tokens = tokenizer(tiny_model("siglip"))
    assert tokens(" Sit/Stand,  </s> UP! ") == tokens("sitstand s up")


def test_weights_without_a_text_tower_are_refused(tiny_model):
    folder = Path(shutil.copytree(tiny_model("clip"), "model"))
    tensors = load_file(tiny_model("clip") / "model.safetensors")
    save_file({k: v for k, v in tensors.items() if "text" not in k}, folder / "model.safetensors")
    with pytest.raises(WeightsError, match="does not hold this model's text tower"):
        text_model(folder)(TEXTS)
