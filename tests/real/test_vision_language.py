"""Tests the published X-CLIP and SigLIP against `transformers` with its own processors."""

import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import torch

import pipeline
from extractors.backbones.streams import STREAMS
from extractors.backbones.vision_language.files import HubModel
from pipeline.extraction.words import text_encoder

pytestmark = pytest.mark.real_data

TEXTS = ["a person plays basketball", "Someone LIES on the floor, and doesn't move!", "café"]


@pytest.mark.parametrize(("name", "crop"), [("xclip", "centre"), ("siglip", "whole")])
def test_rows_and_words_are_those_of_transformers(data, name, crop):
    import transformers

    Path("clips").mkdir()
    path = shutil.copyfile(data / "odd-videos/v_Basketball_g01_c01.avi", "clips/a.avi")
    pipeline.extract("clips", features=name, fps="30000/1001", stride=1000, crop=crop)
    workspace, stream = pipeline.Workspace(), STREAMS[name]
    (recipe,) = workspace.recipes()
    source = stream.weights.source
    assert HubModel(source.repository, source.revision).description() == stream.model

    place = {"pretrained_model_name_or_path": source.repository, "revision": source.revision}
    model = transformers.AutoModel.from_pretrained(**place).requires_grad_(False)
    with av.open(path) as file:
        frames = [frame.to_image() for frame in file.decode(video=0)]
    seen = [frames[min(frame, len(frames) - 1)] for frame in stream.offsets(recipe.window_frames)]
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(stream.tokenizer.path))
    if name == "xclip":
        prepare = transformers.VideoMAEImageProcessor.from_pretrained(**place)
        row = model.get_video_features(prepare(seen, return_tensors="pt").pixel_values)
        tokenizer.pad_token = "<|endoftext|>"
    else:
        prepare = transformers.SiglipImageProcessor.from_pretrained(**place)
        row = model.get_image_features(prepare(seen, return_tensors="pt").pixel_values)
        tokenizer.pad_token = "</s>"
    ours = torch.from_numpy(workspace.features("a.avi").values)
    assert torch.cosine_similarity(ours, row.pooler_output) > 0.99
    assert float(ours.norm() / row.pooler_output.norm()) == pytest.approx(1, abs=0.02)

    ids = tokenizer(TEXTS, padding="max_length", max_length=64, return_tensors="pt").input_ids
    expected = torch.nn.functional.normalize(model.get_text_features(ids).pooler_output)
    np.testing.assert_allclose(text_encoder(workspace, name, recipe)(TEXTS), expected, atol=1e-5)
