"""Turns texts into directions in the space of a vision-language model's rows."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from models.retrieval.sample import Ridge, Sample, unit_length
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
REFERENCE_TEXTS = (*ORDINARY_TEXTS, *SUBJECTS)  # Every search by words has these encoded.

TEXT_BLUR_SECONDS = 0.5  # the deviation with which rows are blurred
_TEXT_RIDGE = Ridge(12.0, 150.0)  # It is larger than for examples, since words aim less well.


class TextDirections(NamedTuple):
    """A description has two (D,) unit directions, for rows of unit length.

    Attributes:
        whole: All that sets it apart from ordinary texts.
        action: The same, less its subject and less what is common in the collection.
        mean_action: The mean of the collection's rows along `action`.
    """

    whole: Scores
    action: Scores
    mean_action: float


def text_directions(
    descriptions: Sequence[Sequence[str]], encode: Encoder, sample: Sample
) -> list[TextDirections]:
    """Give the directions of each description, which is one text or several that mean the same.

    The sample holds rows of unit length, with their columns as they are.
    """
    ordinary, subjects = np.split(encode(REFERENCE_TEXTS), [len(ORDINARY_TEXTS)])
    centre = ordinary.mean(axis=0)
    subject_basis, _ = np.linalg.qr((subjects - centre).T)  # (D, S), orthonormal

    edges = np.cumsum([len(description) for description in descriptions])[:-1]
    vectors = np.split(encode([*chain(*descriptions)]), edges)
    wholes = unit_length(np.stack([each.mean(axis=0) for each in vectors]) - centre)
    actions = wholes - _SUBJECT_SHARE * (wholes @ subject_basis) @ subject_basis.T
    blur_rows = TEXT_BLUR_SECONDS * sample.rows_per_second
    actions = unit_length(sample.discriminants(actions, blur_rows, _TEXT_RIDGE))
    return list(map(TextDirections, wholes, actions, (actions @ sample.mean).tolist()))
