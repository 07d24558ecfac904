"""The one way from a solver to the flow cache, for extraction and fine-tuning alike."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from extractors.device.transfer import fetch, hand_over
from pipeline.storage.flow import FlowEntry


class NewFlow:
    """Freshly solved fields, uint8 (N, 2, H, W), with the frame pairs that they belong to.

    The thread that drives the device makes it, which waits until the solver has finished. Any
    thread may then store it, with no risk of copying a half-written field.
    """

    def __init__(self, pairs: Sequence[int], fields: Tensor) -> None:
        self._pairs, self._fields = np.array(pairs), hand_over(fields)

    def store(self, cache: FlowEntry) -> None:
        cache.add(self._pairs, fetch(self._fields))
