"""Reads what is known of a review's videos beside its decisions, and which of them are held out."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline.annotations.collection import Annotations
from pipeline.annotations.decisions import Decisions, reviewed_videos
from pipeline.annotations.reviewed_labels import (
    label_file,
    remember_label_file,
    report_absent,
    with_decisions,
)
from pipeline.annotations.table import for_excel
from pipeline.annotations.writing import annotations_csv
from pipeline.reviewing.collection import ReviewedCollection
from pipeline.reviewing.request import ReviewRequest
from pipeline.storage.journal import Journal
from pipeline.training.reserving import reserve_hold_out
from pipeline.videos.folder import VideoFolder


class ReviewLabels:
    """These are the label file, the truth and the hold-out, as they were when they were read.

    They are about the videos that a run learns from, and so say nothing of any other folder's.

    Args:
        request: Names the files.
        collection: The videos.
        journal: The decisions.
        spared: Videos that are not to be held out, such as those with a search's examples.

    Attributes:
        of_file: What the label file says of the shown videos, without any decision.
        truth: The labels that were given to score against, if any were.
        held_out: The shown videos that no run learns from.

    Raises:
        InputError: A file cannot be read.
    """

    def __init__(
        self,
        request: ReviewRequest,
        collection: ReviewedCollection,
        journal: Journal,
        spared: Collection[str],
    ) -> None:
        self.of_file = self._of_training = Annotations.of(Path(), ())
        self.truth: Annotations | None = None
        self.held_out: set[str] = set()
        self._reserve: partial[set[str]] | None = None
        self._remember = partial(
            remember_label_file, journal.workspace, request.labels, request.read_options
        )

        training, options = collection.training, request.read_options
        is_other = training is not None and not collection.is_training
        if is_other and isinstance(training, VideoFolder):  # The given rate is not for these.
            training = replace(training, source_fps=None)
        videos = reviewed_videos(training) if training and is_other else collection.videos
        self._decisions = decisions = Decisions(journal, videos)
        if training is None:
            return
        self._of_training = label_file(training, decisions, request.labels, options)
        if is_other:
            return
        report_absent(decisions, decisions.absent, "of other folders or contents", logging.INFO)
        self.of_file = self._of_training.of_videos(videos)
        if request.truth:
            self.truth = label_file(training, decisions, request.truth, options).of_videos(videos)
        spared = {*spared, *decisions.decided_videos}
        self._reserve = partial(
            reserve_hold_out, journal.workspace, videos, self.of_file, self.truth, spared=spared
        )
        self.held_out = self._reserve()

    def record(self) -> None:
        """Make runs keep to this hold-out, and exports to this label file.

        That waits for the first decision, so that only looking at videos changes nothing.
        """
        if self._reserve:
            self._remember()
            self._reserve(record=True)
            self._reserve = None

    def all_as_csv(self) -> bytes:
        """Return the label file and all the decisions as one table, as `labels --out` writes it."""
        labels = with_decisions(self._of_training, self._decisions)
        return for_excel(annotations_csv(labels)).encode()
