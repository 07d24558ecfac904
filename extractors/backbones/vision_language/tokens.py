"""Turns texts into the token ids that a model's text tower was trained on."""

import string
from pathlib import Path

from tokenizers import Tokenizer as _Tokenizer
from tokenizers.models import Unigram

from extractors.backbones.vision_language.description import ModelDescription
from extractors.backbones.weights import WeightsError

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_QUOTED_CHARACTERS = 40


class TextError(Exception):
    """A model cannot take a text. The message says what to do, in one line."""


class Tokenizer:
    """Gives the ids of a text, with the special tokens and padding that the model expects.

    Args:
        path: The model's `tokenizer.json`.
        model: Its description.

    Raises:
        WeightsError: If the file is no tokenizer, or lacks the model's padding token.
    """

    def __init__(self, path: Path, model: ModelDescription) -> None:
        try:
            self._tokenizer = _Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises no narrower class.
            raise WeightsError(f"{path} is no tokenizer; put the model's own there") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._most_tokens = model.text.max_position_embeddings
        added = self._tokenizer.get_added_tokens_decoder().values()
        self._special_tokens = [token.content for token in added if token.special]
        # The first SigLIP learnt from texts with no punctuation, but its file lets /, < and > by.
        self._drops_punctuation = isinstance(self._tokenizer.model, Unigram)
        self._padding: list[int] = []
        if model.pad_token is not None:
            if (pad_id := self._tokenizer.token_to_id(model.pad_token)) is None:
                raise WeightsError(f"{path} lacks {model.pad_token}; put the model's own there")
            self._padding = [pad_id] * self._most_tokens

    def __call__(self, text: str) -> list[int]:
        """Return a text's token ids.

        Raises:
            TextError: If the text is empty to the model, too long for it, or not valid Unicode.
        """
        quoted = repr(text[:_QUOTED_CHARACTERS] + "..." * (len(text) > _QUOTED_CHARACTERS))
        if any("\ud800" <= character <= "\udfff" for character in text):  # undecoded bytes
            raise TextError(f"the text {quoted} is not valid UTF-8; type it again")
        ids: list[int] = self._tokenizer.encode(self._as_in_training(text)).ids
        if len(ids) == self._tokenizer.num_special_tokens_to_add(is_pair=False):
            raise TextError(f"the text {quoted} has no words; describe what can be seen")
        if len(ids) > self._most_tokens:
            raise TextError(
                f"the text {quoted} has {len(ids)} tokens, and the model takes "
                f"{self._most_tokens}; shorten it to a sentence"
            )
        return ids + self._padding[len(ids) :]

    def _as_in_training(self, text: str) -> str:
        """Write a text in lower case, and break up whatever looks like a special token."""
        text = text.lower()
        if self._drops_punctuation:
            text = text.translate(_WITHOUT_PUNCTUATION)
        for token in self._special_tokens:
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return " ".join(text.split())
