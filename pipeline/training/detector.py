"""Defines the detector: a run's model, which takes features and gives segments in seconds."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from models.contract import Method
from models.data import Detection, Prediction, Rows
from models.projection import Projection
from models.windows import CHUNK_ROWS
from pipeline.annotations.annotation import Span
from pipeline.core.errors import InputError
from pipeline.core.grid import Seconds, span_rows, span_seconds
from pipeline.core.progress import each_video
from pipeline.core.segments import Segment
from pipeline.core.threads import share_cores
from pipeline.core.wording import clock, counted, named
from pipeline.evaluation.results import Curves, VideoResult
from pipeline.evaluation.tasks import TASKS, Task
from pipeline.extraction.collection import FeatureCollection
from pipeline.storage.runs import RunCard, RunFolder
from pipeline.training.calibration import Calibration
from pipeline.training.checkpoints import load_tensors, save_tensors
from pipeline.training.data import HeldFeatures, VideoFeatures
from pipeline.training.dead_time import DeadTime, DeadTimeLimits
from pipeline.training.methods import METHODS
from pipeline.training.settings import choose_settings

logger = logging.getLogger(__name__)

# A report draws the curves of at most so many classes, each with at most so many points.
_DRAWN_CLASSES = 6
_DRAWN_POINTS = 20_000
HELD_BYTES = 2**27  # of a video that is being predicted, after its projection


@dataclass(frozen=True)
class ProjectedRows:
    """A video's rows as the method takes them, read from the cache when they are asked for."""

    features: VideoFeatures
    projection: Projection
    chosen_rows: NDArray[np.int64] | None = None  # If given, the video is only these rows.

    def __len__(self) -> int:
        return len(self.features if self.chosen_rows is None else self.chosen_rows)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> Tensor:
        if self.chosen_rows is not None:
            rows = self.chosen_rows[rows]
        projected: Tensor = self.projection(torch.from_numpy(self.features[rows]))
        return projected

    @property
    def size_bytes(self) -> int:
        """The memory that all the rows would take."""
        return 4 * len(self) * sum(self.projection.widths)

    def held_within(self, most_bytes: int) -> Rows:
        """Read all the rows now, if they fit in so much memory. Otherwise they stay on disk."""
        if self.size_bytes > most_bytes:
            return self
        held = torch.empty(len(self), sum(self.projection.widths))
        for start in range(0, len(self), CHUNK_ROWS):
            held[start : start + CHUNK_ROWS] = self[start : start + CHUNK_ROWS]
        return held


def _held_if_short(features: VideoFeatures) -> VideoFeatures:
    """Read a short video once, for both its dead time and its prediction."""
    return HeldFeatures(features) if len(features) <= CHUNK_ROWS else features


class Detector(nn.Module):
    """A detector is a run's model: the projection of its features, its method, and thresholds.

    A new one has the initial weights of its card's seed, and `load` gives a trained one.

    Args:
        card: Says which method it is, with what settings, classes and features.
        device: Where the method runs, such as "cpu" or "cuda".
    """

    thresholds: Tensor  # (K,): the confidence from which a class's segments are on the short list
    iteration: Tensor  # of the checkpoint that was kept; 0 for weights trained elsewhere

    def __init__(self, card: RunCard, device: str = "cpu") -> None:
        super().__init__()
        share_cores()  # for every training and prediction
        self.card = card
        self.device = device
        self.register_buffer("thresholds", torch.zeros(len(card.classes)))
        self.register_buffer("iteration", torch.tensor(0))
        self.calibration: Calibration | None = None  # With none, scores are the method's own.
        self.dead_time_limits: DeadTimeLimits | None = None  # With none, all time is searched.
        settings = choose_settings(card.method, None, card.settings)
        self.projection = Projection(
            card.stream_widths, settings.projection_width, settings.projection_rms
        )
        rows_per_second = float(card.recipes[0].grid.rows_per_second)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(card.seed)
            self.method: Method[Any, Any] = METHODS[card.method](
                settings, self.projection.widths, len(card.classes), rows_per_second
            )

    @classmethod
    def load(cls, run: RunFolder, device: str = "cpu") -> Self:
        """Load a trained run.

        Raises:
            InputError: Its checkpoint is damaged.
        """
        card, tensors = load_tensors(run.checkpoint)
        detector = cls(card, device)
        try:
            if (terms := tensors.pop("calibration", None)) is not None:
                detector.calibration = Calibration(terms.reshape(len(card.classes), 2).numpy())
            if (limits := tensors.pop("dead_time_limits", None)) is not None:
                detector.dead_time_limits = DeadTimeLimits.of_array(limits.numpy())
            detector.load_state_dict(tensors)
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"{run.checkpoint} does not hold the model it describes; train again"
            ) from error
        return detector

    def save(self, run: RunFolder) -> None:
        """Write the run's checkpoint, which marks it as trained."""
        tensors = self.state_dict()
        if self.calibration is not None:
            tensors["calibration"] = torch.from_numpy(self.calibration.terms)
        if self.dead_time_limits is not None:
            tensors["dead_time_limits"] = torch.from_numpy(self.dead_time_limits.as_array())
        save_tensors(run.checkpoint, self.card, tensors)

    @property
    def task(self) -> Task:
        """The task that says how the results are scored, listed and drawn."""
        return TASKS[self.method.task]

    @property
    def threshold_by_class(self) -> dict[str, float]:
        """The confidence from which each class's segments are on the short list."""
        return dict(zip(self.card.classes, self.thresholds.tolist(), strict=True))

    def detect(self, video: str, features: VideoFeatures) -> VideoResult:
        """Detect segments in one video's features. The segments carry the name `video`."""
        features = _held_if_short(features)
        return self._detect(video, features, self._dead_time(features))

    def detect_all(
        self, features: FeatureCollection, videos: Collection[str] | None = None
    ) -> dict[str, VideoResult]:
        """Detect segments in the named videos of a collection, or else in all its videos."""
        videos = features.sha256_by_name if videos is None else videos
        results, with_dead_time = {}, []
        for video in each_video("Predicting", videos, len(videos)):
            opened = _held_if_short(features.open(video))
            dead_time = self._dead_time(opened)
            results[video] = self._detect(video, opened, dead_time)
            if dead_time is not None:
                seconds = dead_time.is_dead.mean() * opened.times[-1, 1]
                with_dead_time.append(f"{video} ({clock(seconds)})")
        if with_dead_time:
            logger.info(
                "Nothing is listed while the picture is blank or frozen, in "
                f"{counted(len(with_dead_time), 'video')}: {named(with_dead_time)}"
            )
        return results

    def method_input(self, features: VideoFeatures, rows: NDArray[np.int64] | None = None) -> Rows:
        """Project a video, or some of its rows. Methods read it often, so it is held if it fits."""
        # Rows that need no projection are cheap to read again, and their networks are large.
        most_bytes = HELD_BYTES if self.projection.streams else HELD_BYTES // 4
        return ProjectedRows(features, self.projection, rows).held_within(most_bytes)

    def _dead_time(self, features: VideoFeatures) -> DeadTime | None:
        """Find where a video is blank or frozen, or return None if it is nowhere."""
        if self.dead_time_limits is None:
            return None
        dead_time = self.dead_time_limits.find(features)
        return dead_time if dead_time.is_dead.any() else None

    @torch.no_grad()
    def _detect(
        self, video: str, features: VideoFeatures, dead_time: DeadTime | None
    ) -> VideoResult:
        method = self.method.to(self.device).eval()

        def predict_rows(rows: NDArray[np.int64] | None = None) -> Prediction:
            return method.predict(self.method_input(features, rows))

        prediction = predict_rows()
        if dead_time is not None:
            prediction = dead_time.screened(prediction, predict_rows)
        return self.in_seconds(video, prediction, features.times)

    @torch.no_grad()
    def classify(self, features: VideoFeatures, spans: Sequence[Span]) -> list[str] | None:
        """Give each span of a video a class, or return None if the method has no such test."""
        seconds = np.array([(span.start_seconds, span.end_seconds) for span in spans])
        labels = self.method.eval().classify_spans(
            self.method_input(features), span_rows(seconds, features.times)
        )
        return None if labels is None else [self.card.classes[label] for label in labels]

    def in_seconds(self, video: str, prediction: Prediction, row_times: Seconds) -> VideoResult:
        """Convert a method's prediction from rows to seconds, and make its short list.

        Args:
            video: The name that the segments carry.
            prediction: What the method says of the video.
            row_times: (T, 2), the start and end of each row that the method saw, in seconds.

        Raises:
            InputError: The scores overflowed, as they do after a training that diverged.
        """
        if np.isnan(prediction.class_scores).any():
            raise InputError(
                f"the model's scores overflowed on {video}; train it with a lower learning_rate"
            )
        classes = self.card.classes

        def segments(detections: Sequence[Detection]) -> list[Segment]:
            rows = np.array([(each.start_row, each.end_row) for each in detections], float)
            seconds = span_seconds(rows.reshape(-1, 2), row_times).round(6).tolist()
            return [
                Segment(video, classes[each.label], start, end, each.score, each.uncertainty)
                for each, (start, end) in zip(detections, seconds, strict=True)
            ]

        merged = prediction.merged
        candidates = segments(self.calibration.apply(merged) if self.calibration else merged)
        thresholds = self.threshold_by_class
        listed = [each for each in candidates if each.score >= thresholds[each.label]]
        proposals = None
        if prediction.proposals is not None:
            proposals = [segment._replace(label="") for segment in segments(prediction.proposals)]
        return VideoResult(
            ranked=segments(prediction.detections),
            shortlist=sorted(listed, key=lambda segment: segment.start_seconds),
            class_scores=dict(zip(classes, prediction.class_scores.tolist(), strict=True)),
            uncertainty=prediction.uncertainty,
            proposals=proposals,
            duration_seconds=float(row_times[-1, 1]),
            start_seconds=float(row_times[0, 0]),
            candidates=candidates,
            curves=self._drawn_curves(prediction, row_times),
            similarity=None if prediction.similarity is None else Curves.of(prediction.similarity),
        )

    def _drawn_curves(self, prediction: Prediction, row_times: Seconds) -> Curves:
        """Sample the likeliest classes' curves at even times, as the rows at either end differ."""
        likeliest = np.argsort(-prediction.class_scores, kind="stable")[:_DRAWN_CLASSES]
        times = np.linspace(0, row_times[-1, 1], 2 * len(row_times) + 1)[1::2]
        rows = span_rows(times, row_times).astype(int).clip(max=len(row_times) - 1)
        names = [self.card.classes[label] for label in likeliest]
        return Curves.of(prediction.curves[:, likeliest][rows], names).coarser(_DRAWN_POINTS)
