"""Writes tiny seeded models of X-CLIP's, SigLIP's and CLIP's families, laid out as on the Hub."""

import json
import string

import torch
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

FAMILIES = ("xclip", "siglip", "clip")
SIDE_PX = 32
MOST_TOKENS = 64  # A token is one character.

_LAYERS = {"intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}
_INTEGRATION = {"mit_hidden_size": 16, "mit_intermediate_size": 20, "mit_num_attention_heads": 2}
_PREPROCESSORS = {
    "xclip": {"size": SIDE_PX, "resample": 2},
    "siglip": {"size": {"height": SIDE_PX, "width": SIDE_PX}, "resample": 3},
    "clip": {"size": {"shortest_edge": 40}, "resample": 3},
}
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)


def save_tiny_model(folder, family, seed=0):
    """Write a model into a new folder, and return the folder."""
    tokenizer = _unigram_tokenizer() if family == "siglip" else _clip_tokenizer()
    text = {"hidden_size": 24, "max_position_embeddings": MOST_TOKENS, **_LAYERS}
    text |= {"vocab_size": tokenizer.get_vocab_size(), "bos_token_id": 0, "eos_token_id": 2}
    vision = {"hidden_size": 24, "image_size": SIDE_PX, "patch_size": 16, **_LAYERS}
    if family == "xclip":
        vision |= _INTEGRATION
    if family == "clip":  # as LAION's models have it
        text["hidden_act"] = vision["hidden_act"] = "gelu"
    config = {"model_type": family, "text_config": text, "vision_config": vision}
    settings_by_file = {
        "config": config | ({} if family == "siglip" else {"projection_dim": 16}),
        "preprocessor_config": _PREPROCESSORS[family] | {"image_mean": MEAN, "image_std": STD},
        "tokenizer_config": {"pad_token": "</s>"},
    }
    folder.mkdir(parents=True)
    for name, settings in settings_by_file.items():
        (folder / f"{name}.json").write_text(json.dumps(settings))
    tokenizer.save(str(folder / "tokenizer.json"))
    generator, tensors = torch.Generator().manual_seed(seed), {}
    for name, tensor in bare_model(folder).state_dict().items():
        values = torch.randn(tensor.shape, generator=generator)
        if tensor.ndim > 1:
            tensors[name] = values / tensor[0].numel() ** 0.5
        else:  # a bias, or a norm's gain
            tensors[name] = 0.1 * values + name.endswith("weight")
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def bare_model(folder):
    """Build a folder's model with `transformers`, without its weights."""
    import transformers

    config = json.loads((folder / "config.json").read_text())
    name = {"xclip": "XCLIP", "siglip": "Siglip", "clip": "CLIP"}[config["model_type"]]
    model_class = getattr(transformers, f"{name}Model")
    return model_class(model_class.config_class.from_dict(config)).eval()


def _clip_tokenizer():
    """Make a tokenizer of bytes, whose last token ends a text, as CLIP's does."""
    start, end = "<|startoftext|>", "<|endoftext|>"
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), start, end]
    tokenizer = Tokenizer(models.BPE({token: id_ for id_, token in enumerate(tokens)}, []))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens([start, end])
    tokenizer.post_processor = processors.RobertaProcessing((end, 257), (start, 256))
    return tokenizer


def _unigram_tokenizer():
    """Make a tokenizer of letters that drops some punctuation, as SigLIP's does."""
    special = ["<pad>", "</s>", "<unk>"]
    pieces = [*special, "▁", *string.ascii_lowercase, *string.digits, "/", "<", ">"]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    tokenizer.normalizer = normalizers.Replace(Regex("[.,!?]"), "")
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    return tokenizer
