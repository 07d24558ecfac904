"""Keeps the vectors of the texts that every search by words needs, which take seconds to make."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from extractors.backbones.weights import cache_folder
from models.retrieval.words import REFERENCE_TEXTS, Encoder
from models.segments import Scores
from pipeline.core.errors import InputError
from pipeline.extraction.words import TextEncoder
from pipeline.storage.files import Record


class _TextVectors(Record):
    texts: tuple[str, ...] = ()
    vectors: tuple[tuple[float, ...], ...] = ()
    vectors_sha256: str = ""  # of their float32 bytes


def keeping_reference_texts(encoder: TextEncoder) -> Encoder:
    """Return an encoder that takes the reference texts from beside the downloaded weights."""
    path = cache_folder() / "text-vectors" / f"{encoder.fingerprint}.json"

    def encode(texts: Sequence[str]) -> Scores:
        if tuple(texts) != REFERENCE_TEXTS:
            return encoder(texts)
        with suppress(InputError, ValueError):  # A damaged file is made again.
            kept = _TextVectors.load(path)
            vectors = np.array(kept.vectors, np.float32)
            if (kept.texts, kept.vectors_sha256) == (REFERENCE_TEXTS, _sha256(vectors)):
                return vectors
        vectors = encoder(texts)
        with suppress(OSError):  # The folder may be read-only.
            _TextVectors(
                texts=REFERENCE_TEXTS, vectors=vectors.tolist(), vectors_sha256=_sha256(vectors)
            ).save(path)
        return vectors

    return encode


def _sha256(vectors: Scores) -> str:
    return hashlib.sha256(vectors.tobytes()).hexdigest()
