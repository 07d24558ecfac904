"""Gives a workspace's features and labels to PyTorch, for training a model of one's own."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import TypedDict

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from pipeline.annotations import Records
from pipeline.annotations.annotation import BOUNDARY, Span, VideoAnnotation
from pipeline.annotations.check import with_video_files
from pipeline.annotations.collection import Annotations
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.reading import read_annotations
from pipeline.annotations.records import TableFiles
from pipeline.core.arguments import checks_types
from pipeline.core.errors import InputError
from pipeline.core.grid import rows_within
from pipeline.storage.features import StoredFeatures
from pipeline.storage.workspace import Workspace
from pipeline.videos.finding import scan_videos


class Item(TypedDict):
    """One video: T rows of width D, with its tags of K classes and its N timed labels."""

    video: str
    values: Tensor  # (T, D)
    times: Tensor  # (T, 2), in seconds
    watched: Tensor  # (T,), true for the rows in which nothing happens but what the labels say
    tags: Tensor  # (K,), 0 or 1
    spans: Tensor  # (N, 2), in seconds; a point or a boundary has no length
    span_labels: Tensor  # (N,), indices of classes


class Items(TypedDict):
    """A batch of B videos, padded to the longest."""

    videos: list[str]
    values: Tensor  # (B, T, D), zero past each video's end
    mask: Tensor  # (B, T), true for real rows
    watched: Tensor  # (B, T), false for padding too
    times: Tensor  # (B, T, 2)
    tags: Tensor  # (B, K)
    spans: list[Tensor]
    span_labels: list[Tensor]


class FeatureDataset(Dataset[Item]):
    """A data set whose items are videos. No file stays open, so workers may be forked or spawned.

    Args:
        workspace: The workspace, or its folder.
        features: A feature set or one stream. By default, the workspace's set is taken.
        labels: A file, folder, DataFrame or records. Only the videos that it labels are items.
        split: The split of the labels to take, such as "train".
        fps: The frame rate, for labels that count frames.
        columns: What the columns of the label file hold, as with `--column`.
        encoding: The encoding of the label file.

    Attributes:
        videos: The names of the items.
        classes: The names of the tags and span labels, which are the same for every split.

    Raises:
        InputError: The features or the labels cannot be read, or a split has no labels.
    """

    @checks_types
    def __init__(
        self,
        workspace: Workspace | Path | str = "workspace",
        features: str | None = None,
        *,
        labels: Path | str | Records | None = None,
        split: str | None = None,
        fps: float | str | Fraction | None = None,
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> None:
        path = workspace.path if isinstance(workspace, Workspace) else Path(workspace)
        workspace = Workspace(path.absolute())
        recipes, sha256_by_name = workspace.recipes_and_videos(features)
        self.videos = workspace.videos(features)
        self.classes: list[str] = []
        self._annotations: Mapping[str, VideoAnnotation] = {}
        if labels is not None:
            options = ReadOptions.of(fps, columns, encoding)
            folder = workspace.choices.videos_folder
            if folder and folder.exists() and not workspace.imported(features):
                options = with_video_files(options, scan_videos(folder).paths, folder)
            with TableFiles() as files:
                annotations = read_annotations(files.path("labels", labels), options)
            annotations = annotations.matched(sha256_by_name, needed=())
            self.classes = _classes(annotations)
            self._annotations = annotations.in_named_split(split or "all").labelled()
            self.videos = [video for video in self.videos if video in self._annotations]
        elif split is not None:
            raise InputError("a split needs labels; give labels=FILE too")
        self._files = [
            [workspace.file(sha256_by_name[video] or "", recipe) for recipe in recipes]
            for video in self.videos
        ]

    def __len__(self) -> int:
        return len(self.videos)

    def __getitem__(self, index: int) -> Item:
        video = self.videos[index]
        features = StoredFeatures(self._files[index]).read()
        annotation = self._annotations.get(video, VideoAnnotation(video, watched=()))
        watched = torch.zeros(len(features.times), dtype=torch.bool)
        for rows in rows_within(annotation.watched_for(), features.times):
            watched[rows.start : rows.stop] = True
        spans = _timed_labels(annotation)
        tags = annotation.tags | ({BOUNDARY} if annotation.boundaries else set())
        bounds = [(span.start_seconds, span.end_seconds) for span in spans]
        return Item(
            video=video,
            values=torch.from_numpy(features.values),
            times=torch.from_numpy(features.times),
            watched=watched,
            tags=torch.tensor([float(label in tags) for label in self.classes]),
            spans=torch.tensor(bounds, dtype=torch.double).view(-1, 2),
            span_labels=torch.tensor(
                [self.classes.index(span.label) for span in spans], dtype=torch.long
            ),
        )

    @staticmethod
    def collate(items: Sequence[Item]) -> Items:
        """Pad items into a batch. Give this to a DataLoader as its `collate_fn`."""
        masks = [torch.ones(len(item["values"]), dtype=torch.bool) for item in items]
        return Items(
            videos=[item["video"] for item in items],
            values=pad_sequence([item["values"] for item in items], batch_first=True),
            mask=pad_sequence(masks, batch_first=True),
            watched=pad_sequence([item["watched"] for item in items], batch_first=True),
            times=pad_sequence([item["times"] for item in items], batch_first=True),
            tags=torch.stack([item["tags"] for item in items]),
            spans=[item["spans"] for item in items],
            span_labels=[item["span_labels"] for item in items],
        )


def _classes(annotations: Annotations) -> list[str]:
    if annotations.has_boundaries:
        return [BOUNDARY]
    tagged = {tag for tags in annotations.tags().values() for tag in tags}
    return sorted(tagged | {span.label for span in annotations.instances()})


def _timed_labels(annotation: VideoAnnotation) -> list[Span]:
    """Return a video's spans, followed by its points and boundaries as spans of no length."""
    points = [Span(label, time, time) for label, time in annotation.points]
    boundaries = [Span(BOUNDARY, time, time) for times in annotation.boundaries for time in times]
    return [*annotation.spans, *points, *boundaries]
