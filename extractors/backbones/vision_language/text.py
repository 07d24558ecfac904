"""Runs the text tower of X-CLIP, SigLIP or CLIP in NumPy.

Importing PyTorch and `transformers` would take longer than a whole search, and most of its memory.
This holds one layer's weights at a time, and reads only the embeddings of the tokens that occur.

Shapes: B texts, L tokens, D the tower's width, H heads.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from extractors.backbones.vision_language.description import Activation, ModelDescription
from extractors.backbones.vision_language.tokens import Tokenizer
from extractors.backbones.weights import WeightsError

Floats = NDArray[np.float32]
Tensors = Mapping[str, Floats]

_BATCH_TOKENS = 512  # enough for fast matrix products, and few enough to take little memory


def _sigmoid(x: Floats) -> Floats:
    sigmoid: Floats = 0.5 + 0.5 * np.tanh(0.5 * x)  # This form cannot overflow.
    return sigmoid


def _normal_cdf(x: Floats) -> Floats:
    """Return the normal distribution function, by Abramowitz and Stegun's 26.2.17 (to 1e-7)."""
    t = 1 / (1 + 0.2316419 * np.abs(x))
    series = np.zeros_like(x)
    for coefficient in (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530):
        series = (series + coefficient) * t
    tail = series * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return np.where(x > 0, 1 - tail, tail)


def _normal_cdf_by_tanh(x: Floats) -> Floats:
    logit: Floats = math.sqrt(8 / math.pi) * x * (1 + 0.044715 * np.square(x))
    return _sigmoid(logit)


# Every activation is a GELU: its input, times the normal distribution function or an estimate.
_GATES: Mapping[Activation, Callable[[Floats], Floats]] = {
    "gelu": _normal_cdf,
    "gelu_new": _normal_cdf_by_tanh,
    "gelu_pytorch_tanh": _normal_cdf_by_tanh,
    "quick_gelu": lambda x: _sigmoid(1.702 * x),
}


class TextModel:
    """Gives what `get_text_features` of `transformers` does.

    Args:
        model: The model's description.
        weights: Its safetensors file.
        tokenizer: Its `tokenizer.json`.

    Raises:
        WeightsError: If the tokenizer cannot be read.
    """

    def __init__(self, model: ModelDescription, weights: Path, tokenizer: Path) -> None:
        self._tower, self._width, self._weights = model.text, model.width, weights
        self._tokenizer = Tokenizer(tokenizer, model)
        # CLIP's tokens see only those before them. SigLIP's see all others, and the padding.
        self._is_causal = model.family != "siglip"
        self._projection = "text_projection" if self._is_causal else "text_model.head"

    def __call__(self, texts: Sequence[str]) -> Floats:
        """Return the features of N texts, (N, width), which are not normalised.

        Raises:
            TextError: If the model cannot take one of the texts.
            WeightsError: If the file does not hold this model's text tower.
        """
        token_ids = [self._tokenizer(text) for text in texts]
        batches = list(_batches_of_equal_length(token_ids))
        features = np.empty((len(texts), self._width), np.float32)
        try:
            hidden = [self._embed([token_ids[index] for index in batch]) for batch in batches]
            for number in range(self._tower.num_hidden_layers):
                layer = self._read(f"text_model.encoder.layers.{number}.")
                # Only the last token of the last layer is read.
                kept = slice(-1 if number == self._tower.num_hidden_layers - 1 else 0, None)
                for place, states in enumerate(hidden):
                    hidden[place] = self._layer(states, layer, kept)
            norm, projection = (
                self._read("text_model.final_layer_norm"),
                self._read(self._projection),
            )
            for batch, states in zip(batches, hidden, strict=True):
                features[batch] = _linear(self._norm(states[:, -1], norm, ""), projection, "")
        except (SafetensorError, KeyError, TypeError, ValueError, IndexError) as error:
            raise WeightsError(
                f"{self._weights} does not hold this model's text tower as safetensors of float32 "
                "or float16; give --features the whole model's folder"
            ) from error
        return features

    def _embed(self, token_ids: Sequence[Sequence[int]]) -> Floats:
        """Embed B texts of L tokens each, as (B, L, D)."""
        distinct, places = np.unique(token_ids, return_inverse=True)
        with safe_open(self._weights, "numpy") as file:
            table = file.get_slice("text_model.embeddings.token_embedding.weight")
            rows = [table[token_id : token_id + 1][0] for token_id in distinct.tolist()]
        tokens = np.array(rows, np.float32)[places]
        positions = self._read("text_model.embeddings.position_embedding.")["weight"]
        embedded: Floats = tokens + positions[: tokens.shape[1]]
        return embedded

    def _layer(self, states: Floats, layer: Tensors, kept: slice) -> Floats:
        """Take (B, L, D) through a layer, and return the states of the `kept` tokens."""
        attended = self._attend(self._norm(states, layer, "layer_norm1"), layer, kept)
        states = states[:, kept] + _linear(attended, layer, "self_attn.out_proj")
        inner = _linear(self._norm(states, layer, "layer_norm2"), layer, "mlp.fc1")
        inner *= _GATES[self._tower.hidden_act](inner)
        return states + _linear(inner, layer, "mlp.fc2")

    def _attend(self, states: Floats, layer: Tensors, kept: slice) -> Floats:
        def by_head(inputs: Floats, name: str) -> Floats:  # (B, L, D) -> (B, H, L, D / H)
            projected = _linear(inputs, layer, f"self_attn.{name}_proj")
            shape = (*inputs.shape[:2], self._tower.num_attention_heads, -1)
            return projected.reshape(shape).swapaxes(1, 2)

        queries = by_head(states[:, kept], "q")
        logits = queries @ by_head(states, "k").swapaxes(2, 3) / math.sqrt(queries.shape[-1])
        if self._is_causal:
            logits = np.where(np.tri(states.shape[1], dtype=bool)[kept], logits, -np.inf)
        attention = np.exp(logits - logits.max(axis=-1, keepdims=True))
        attention /= attention.sum(axis=-1, keepdims=True)
        attended: Floats = (attention @ by_head(states, "v")).swapaxes(1, 2)
        return attended.reshape(*attended.shape[:2], -1)

    def _norm(self, states: Floats, tensors: Tensors, name: str) -> Floats:
        centred = states - states.mean(axis=-1, keepdims=True)
        deviation = np.sqrt(centred.var(axis=-1, keepdims=True) + self._tower.layer_norm_eps)
        normed: Floats = centred / deviation * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]
        return normed

    def _read(self, prefix: str) -> Tensors:
        """Read the tensors whose names start with a prefix, by the rest of their names.

        The file is opened afresh, since the pages that were read count as memory until it closes.
        """
        with safe_open(self._weights, "numpy") as file:
            return {
                name.removeprefix(prefix): file.get_tensor(name).astype(np.float32, copy=False)
                for name in file.keys()  # noqa: SIM118
                if name.startswith(prefix)
            }


def _linear(inputs: Floats, tensors: Tensors, name: str) -> Floats:
    """Apply a linear layer to the last axis, as one matrix product."""
    outputs = inputs.reshape(-1, inputs.shape[-1]) @ tensors[f"{name}.weight"].T
    outputs += tensors.get(f"{name}.bias", 0)
    return outputs.reshape(*inputs.shape[:-1], -1)


def _batches_of_equal_length(token_ids: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Group the indices of texts, so that no batch needs padding."""
    indices_by_length: dict[int, list[int]] = {}
    for index, ids in enumerate(token_ids):
        indices_by_length.setdefault(len(ids), []).append(index)
    for length, indices in indices_by_length.items():
        size = max(_BATCH_TOKENS // length, 1)
        for start in range(0, len(indices), size):
            yield indices[start : start + size]
