"""What W-TALC and DELU do alike: they draw their batches from videos that they have mined."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from models.contract import Method
from models.data import Detection, Rows, TrainingSet
from models.decoding import merge
from models.segments import Scores
from models.weak.contrast import merge_by_odds
from models.weak.mining import Miner
from models.weak.novelty import novelty_curves
from models.weak.sampling import SnippetSampler, TaggedBatch, draw_tagged_batch
from models.weak.settings import MOST_SEQUENCE_ROWS, WeakSettings

WeakSettingsT = TypeVar("WeakSettingsT", bound=WeakSettings)


class WeakMethod(Method[WeakSettingsT, TaggedBatch]):
    """A method that learns a class activation sequence (CAS) from tags."""

    def __init__(
        self,
        settings: WeakSettingsT,
        stream_widths: Sequence[int],
        num_classes: int,
        rows_per_second: float = 1.0,
    ) -> None:
        super().__init__(settings, stream_widths, num_classes, rows_per_second)
        self.miner = Miner() if settings.mining_rounds else None

    @abstractmethod
    def class_logits(self, video: Rows) -> Tensor:
        """Give a whole video's (T, K + 1) CAS, on the CPU. The background is last."""

    def _pooled_rows(self, video: Rows) -> int:
        """Give the length of which a video-level score pools a share.

        With mining, a long video counts as one sample, so that a rare event shows as in training.
        """
        if self.miner is None:
            return len(video)
        return min(len(video), max(int(self.settings.sequence_rows), MOST_SEQUENCE_ROWS))

    def _merge(self, detections: list[Detection], probabilities: Scores) -> list[Detection]:
        """Keep the detections that do not overlap, with confidences, given (T, K) probabilities."""
        if self.settings.decoding == "contrast":
            return merge_by_odds(detections)
        return merge(detections, probabilities)

    def _draw(
        self,
        data: TrainingSet,
        sample_snippets: SnippetSampler,
        rng: np.random.Generator,
        iteration: int,
        *,
        self_pairs: bool,
    ) -> TaggedBatch:
        """Draw a batch. The rounds of mining begin at evenly spread iterations, from the first."""
        settings, rounds = self.settings, self.settings.mining_rounds
        if self.miner is not None and iteration * rounds % int(settings.iterations) < rounds:
            videos = np.flatnonzero(data.video_rows > int(settings.sequence_rows)).tolist()
            if videos:
                curves = (
                    self._curves(data, videos) if iteration else novelty_curves(data, videos, rng)
                )
                self.miner.update(videos, curves, data.tags)
        return draw_tagged_batch(
            data, settings, sample_snippets, rng, self_pairs=self_pairs, miner=self.miner
        )

    @torch.no_grad()
    def _curves(self, data: TrainingSet, videos: list[int]) -> Iterator[Tensor]:
        """Yield, for each of some videos, its rows' (T, K) log odds of each class."""
        self.eval()
        for index in videos:
            yield _log_odds(self.class_logits(data.videos[index]))
        self.train()


def _log_odds(cas: Tensor) -> Tensor:
    """Turn a (T, K + 1) CAS into the (T, K) log odds of each class against all else."""
    log_probabilities = cas.double().log_softmax(dim=1)[:, :-1]
    return log_probabilities - torch.log(-torch.expm1(log_probabilities.clamp(max=-1e-12)))
