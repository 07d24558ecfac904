"""Reads what is known of a review's videos beside its decisions, and which of them are held out."""

from collections.abc import Collection
from pathlib import Path

from pipeline.annotations.check import with_videos
from pipeline.annotations.collection import Annotations
from pipeline.annotations.reading import read_for_run
from pipeline.reviewing.collection import ReviewedCollection
from pipeline.reviewing.request import ReviewRequest
from pipeline.storage.journal import Journal


class ReviewLabels:
    """These are the label file, the truth and the hold-out, as they were when they were read."""

    def __init__(
        self,
        request: ReviewRequest,
        collection: ReviewedCollection,
        journal: Journal,
        spared: Collection[str],
    ) -> None:
        self.of_file, self.truth = Annotations.of(Path(), ()), None
        source = collection.source
        if collection.is_training and source:
            options = with_videos(request.read_options, source)
            path = request.labels or source.labels
            if request.labels or path.exists():
                self.of_file = read_for_run(path, options).matched(source.names, needed=())
            if request.truth:
                self.truth = read_for_run(request.truth, options).matched(source.names, needed=())
        self.held_out = set(self.of_file.in_split("test", "val"))

    def fix_hold_out(self) -> None:
        """Record."""

    def all_as_csv(self) -> str:
        """Return."""
        return ""
