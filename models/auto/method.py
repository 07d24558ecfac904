"""`auto` as a method: the two stages of its training, and how both networks detect together."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from models.actionformer.batches import CropBatch
from models.actionformer.decoding import prediction, scan
from models.actionformer.method import ActionFormer
from models.auto.crops import CropSampler, list_anchors, sample_actions
from models.auto.evidence import VideoLabels, rival_classes
from models.auto.false_alarms import FalseAlarms
from models.auto.pseudo_spans import PseudoSpans, UsualLengths, plateau_rows, pseudo_spans, smoothed
from models.auto.rescoring import gentler_decoding, rescored
from models.auto.settings import AutoSettings
from models.auto.teacher import BagBatch, Teacher
from models.contract import Method
from models.data import Prediction, Rows, TrainingSet
from models.segments import Labels, Scores, span_lengths

_SIZES = ("pooled_rows", "crop_rows", "batch_crops")  # the settings that follow the teacher
_TELLING_SPANS = 4  # So many of a class's spans outweigh the other classes' lengths four to one.


class Auto(Method[AutoSettings, BagBatch | CropBatch]):
    """An ActionFormer with loss masks, and the teacher that gives it spans for tags and clicks."""

    settings_type = AutoSettings

    sizes: Tensor  # the values of `_SIZES`

    def __init__(
        self,
        settings: AutoSettings,
        stream_widths: Sequence[int],
        num_classes: int,
        rows_per_second: float = 1.0,
    ) -> None:
        super().__init__(settings, stream_widths, num_classes, rows_per_second)
        self.num_classes = num_classes
        self.register_buffer("sizes", self._sizes_for(np.ones(1), np.zeros(1, np.int64), 1))
        self.detector = ActionFormer(self._sized_settings(), stream_widths, num_classes)
        self.teacher = Teacher(settings, sum(stream_widths), num_classes)

    def prepare(self, data: TrainingSet) -> None:
        """Sort out what the labels say of each video."""
        rivals = rival_classes(data.timed_labels, self.num_classes)
        self._labels = [
            VideoLabels(timed, len(video), rivals)
            for timed, video in zip(data.timed_labels, data.videos, strict=True)
        ]
        self.teacher.prepare(data, self._labels, self.rows_per_second)
        self._sampler: CropSampler | None = None

    def draw_batch(
        self, data: TrainingSet, rng: np.random.Generator, iteration: int
    ) -> BagBatch | CropBatch:
        """Draw bags for the teacher or, once that is trained, crops for the detector."""
        if iteration < self.settings.teacher_iterations:
            return self.teacher.draw_batch(data, rng, iteration)
        if self._sampler is None:  # The teacher changes no more, so resuming gives the same one.
            self._sampler = self._start_second_stage(data)
        return self._sampler.draw_batch(data.videos, rng, iteration)

    def losses(self, batch: BagBatch | CropBatch, progress: float) -> dict[str, Tensor]:
        """Compute the term `teacher` or the detector's terms. Those of the other stage are 0."""
        names = ("teacher", "classification", *self.loss_weights)
        idle = dict.fromkeys(names, batch.features.new_zeros(()))
        if isinstance(batch, BagBatch):
            return idle | {"teacher": self.teacher.loss(batch)}
        return idle | self.detector.losses(batch, progress)

    @property
    def loss_weights(self) -> Mapping[str, float]:
        """Give the weights of the detector's terms."""
        return self.detector.loss_weights

    def optimizer(self) -> torch.optim.Optimizer:
        """Add the teacher to the detector's optimizer. Its weights decay through its loss."""
        optimizer = self.detector.optimizer()
        optimizer.add_param_group({"params": [*self.teacher.parameters()], "weight_decay": 0.0})
        return optimizer

    def learning_rate(self, progress: float) -> float:
        """Fall along a cosine for the teacher, and then follow the detector's whole schedule."""
        share = self.settings.teacher_iterations / int(self.settings.iterations)
        if progress < share:
            return self.settings.teacher_learning_rate * math.cos(math.pi / 2 * progress / share)
        return self.detector.learning_rate((progress - share) / (1 - share))

    @property
    def max_gradient_norm(self) -> float:
        """Clip the gradients of both stages as the detector does."""
        return self.detector.max_gradient_norm

    @property
    def weight_momentum(self) -> float:
        """Keep a running mean of all the weights if the detector asks for one."""
        return self.detector.weight_momentum

    def predict(self, video: Rows) -> Prediction:
        """Let the detector propose segments, and score them by both networks."""
        self.detector.resize(self._sized_settings())  # The sizes may just have been loaded.
        settings, weight = self.detector.settings, float(self.settings.teacher_weight)
        found = scan(self.detector.network, video, settings)
        if weight:
            say = self.teacher.discriminant.say.cpu().numpy()
            joint = rescored(found, self.teacher.curves(video).numpy(), say).scores
            scores = found.candidates.scores ** (1 - weight) * joint**weight
            found = replace(found, candidates=found.candidates.rescored(scores))
        return prediction(found, self.num_classes, gentler_decoding(settings, weight))

    def _start_second_stage(self, data: TrainingSet) -> CropSampler:
        """Size the detector for the labelled and guessed actions, and make its sampler."""
        rng = np.random.default_rng(data.seed)
        guesses = self._guess_spans(data, rng)
        anchors = list_anchors(self._labels, guesses)
        self.sizes.copy_(self._sizes_for(*sample_actions(anchors, rng), data.video_rows.max()))
        self.detector.resize(self._sized_settings())
        return CropSampler(self._labels, guesses, anchors, self.detector.settings)

    def _guess_spans(self, data: TrainingSet, rng: np.random.Generator) -> list[PseudoSpans]:
        """Let the trained teacher guess the spans that the labels lack."""

        def curves(video: int) -> Scores:
            return smoothed(self.teacher.curves(data.videos[video]).numpy())

        # The guesses need the false alarms and plateaus of all videos. The curves are computed
        # again for them, since keeping all would take memory in proportion to the collection.
        false_alarms = FalseAlarms(self.num_classes)
        plateaus: list[list[int]] = [[] for _ in range(self.num_classes)]
        if any(len(labels.coverage.untimed_tags) for labels in self._labels):
            for video, labels in enumerate(self._labels):
                of_video = curves(video)
                false_alarms.add(of_video, labels.evidence(np.arange(labels.video_rows)).absent)
                for label in labels.coverage.untimed_tags:
                    plateaus[label].append(plateau_rows(of_video[:, label]))
        usual = UsualLengths(
            _usual_log_rows(self._labels, self.num_classes),
            np.array([np.median(rows) if rows else np.nan for rows in plateaus]),
        )
        guesses = [PseudoSpans.joined()] * len(self._labels)  # none, without tags or clicks
        for video, labels in enumerate(self._labels):
            if len(labels.weak_labels):
                guesses[video] = pseudo_spans(
                    curves(video), labels, usual, false_alarms, self.rows_per_second, rng
                )
        return guesses

    def _sizes_for(self, action_rows: Scores, labels: Labels, longest_video_rows: int) -> Tensor:
        sizes = self.settings.sizes_for(action_rows, int(longest_video_rows), labels)
        return torch.tensor([sizes[name] for name in _SIZES])

    def _sized_settings(self) -> AutoSettings:
        changes = dict(zip(_SIZES, self.sizes.tolist(), strict=True))
        if self.settings.small_network:
            changes |= {"attention": False, "stem_blocks": 0}
        return self.settings.model_copy(update=changes)


def _usual_log_rows(labels: Sequence[VideoLabels], num_classes: int) -> Scores:
    """Give the (K,) mean log length of each class's spans, or NaN for a class that has none.

    A few spans from one video can be far from usual, so each mean is drawn towards the mean of all.
    """
    log_rows = np.log(np.concatenate([span_lengths(each.spans) for each in labels]))
    classes = np.concatenate([each.span_labels for each in labels])
    counts = np.bincount(classes, minlength=num_classes)
    usual = np.full(num_classes, np.nan)
    if (seen := counts > 0).any():
        means = np.bincount(classes, log_rows, num_classes)[seen] / counts[seen]
        weights = counts[seen].clip(max=_TELLING_SPANS)
        usual[seen] = (weights * means + means.mean()) / (weights + 1)
    return usual
