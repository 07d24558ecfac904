"""Turns texts into directions in the space of a vision-language model's rows."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from models.retrieval.sample import unit_length
from models.segments import Scores

Encoder = Callable[[Sequence[str]], Scores]  # gives (N, D) unit vectors

# Their mean is what any text has in common with any other, and so says nothing of a query.
ORDINARY_TEXTS = (
    "standing still",
    "jumping",
    "waving",
    "looking around",
    "drinking",
    "sleeping",
    "throwing something",
    "painting",
    "swimming",
    "giving a speech",
    "an empty room",
    "a shop",
    "a beach",
    "a dog",
    "an insect",
    "a close-up of a face",
)
# A query's subject matches whoever is in the picture, whatever they do.
SUBJECTS = (
    "a person",
    "someone",
    "another person",
    "a man",
    "a woman",
    "people",
    "two people",
    "two men",
)
_SUBJECT_SHARE = 0.9  # is taken off. The rest serves a query for nothing but a subject.


class TextDirections(NamedTuple):
    """These are the two (D,) unit directions of a description.

    Attributes:
        whole: All that sets it apart from ordinary texts.
        action: The same, less its subject.
    """

    whole: Scores
    action: Scores


def text_directions(descriptions: Sequence[Sequence[str]], encode: Encoder) -> list[TextDirections]:
    """Give the directions of each description, which is one text or several that mean the same."""
    texts = list(dict.fromkeys([*ORDINARY_TEXTS, *SUBJECTS, *chain(*descriptions)]))
    vector_by_text = dict(zip(texts, encode(texts), strict=True))

    def vectors(of_texts: Sequence[str]) -> Scores:
        return np.stack([vector_by_text[text] for text in of_texts])

    ordinary = vectors(ORDINARY_TEXTS).mean(axis=0)
    subjects, _ = np.linalg.qr((vectors(SUBJECTS) - ordinary).T)  # (D, S), orthonormal
    directions = []
    for description in descriptions:
        whole = unit_length(vectors(description).mean(axis=0) - ordinary)
        action = unit_length(whole - _SUBJECT_SHARE * subjects @ (whole @ subjects))
        directions.append(TextDirections(whole, action))
    return directions
