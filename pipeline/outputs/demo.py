"""Writes the demo's videos and their truth, and sets the demo's result beside that truth."""

import csv
import itertools
import logging
import shlex
from dataclasses import dataclass
from pathlib import Path

from pipeline.annotations.table import as_csv
from pipeline.core.errors import InputError
from pipeline.core.segments import Segment
from pipeline.evaluation.predictions import Predictions
from pipeline.storage.files import write_text
from pipeline.storage.outputs import Outputs
from pipeline.training.outcome import Run
from pipeline.videos.synthetic import ACTIONS, make_video

logger = logging.getLogger(__name__)

_VIDEO_COUNT_BY_SPLIT = {"train": 14, "test": 5, "new": 2}
_MARKER_FILE = ".untrimmed-demo"
_TABLE_ROW = "{:<12}{:<11}{:>5}{:>6}{:>10}{:>6}"


@dataclass(frozen=True)
class TrueSpans:
    """What truly happens in the videos to learn from, in those to score, and in the new ones."""

    train: list[Segment]
    test: list[Segment]
    new: list[Segment]

    def examples(self) -> list[str]:
        """Return the first span of each action, as `find --like` takes it."""
        spans = [next(span for span in self.train if span.label == label) for label in ACTIONS]
        return [f"{label}={video}@{start}-{end}" for video, label, start, end, *_ in spans]


@dataclass(frozen=True)
class Demo:
    """The demo's outcome.

    Attributes:
        run: The run that learnt from the decisions.
        predictions: What was added to found.csv. A repeated demo has no new videos to add.
        truth: What truly happens in the new videos.
        summary: The table that counts what was found.
    """

    run: Run
    predictions: Predictions
    truth: list[Segment]
    summary: Path

    def __str__(self) -> str:
        folder = shlex.quote(str(self.summary.parent))
        paragraphs = [
            str(self.run),
            f"From {self.summary}, beside the truth:\n{self._counts_beside_truth()}",
            f"To watch the results on the review page:\n  cd {folder} && pipeline review",
        ]
        return "\n\n".join(paragraphs)

    def _counts_beside_truth(self) -> str:
        rows = [("video", "label", "count", "true", "seconds", "true")]
        for row in csv.DictReader(self.summary.read_text(encoding="utf-8").splitlines()):
            video, label = row["video"], row["label"]
            true_lengths = [
                span.end_seconds - span.start_seconds
                for span in self.truth
                if (span.video, span.label) == (video, label)
            ]
            counts = row["count"], str(len(true_lengths))
            found_seconds = row["total_seconds"] and f"{float(row['total_seconds']):.1f}"
            rows.append((video, label, *counts, found_seconds, f"{sum(true_lengths):.1f}"))
        return "\n".join(_TABLE_ROW.format(*row) for row in rows)


def write_demo_project(folder: Path) -> TrueSpans:
    """Write the videos in clips/ and new/, and truth.csv with the test videos' spans.

    The demo learns from no label file. It also writes tags.csv, for trying the methods that do.

    Raises:
        InputError: If the folder holds other files.
    """
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARKER_FILE).exists():
        raise InputError(f"{folder} already holds other files; give --folder a new one")
    write_text(folder / _MARKER_FILE, "")
    video_count = sum(_VIDEO_COUNT_BY_SPLIT.values())
    logger.info(f"Generating {video_count} videos of a stick figure in {folder}")

    # The videos show each action alone, each pair of actions, and nothing at all, in turn.
    combinations = [itertools.combinations(ACTIONS, size) for size in (1, 2, 0)]
    action_sets = itertools.cycle(itertools.chain(*combinations))
    seeds = itertools.count()
    tag_rows = [("video", "label", "split")]
    spans_by_split: dict[str, list[Segment]] = {split: [] for split in _VIDEO_COUNT_BY_SPLIT}
    for split, count in _VIDEO_COUNT_BY_SPLIT.items():
        for index, actions in enumerate(itertools.islice(action_sets, count)):
            path = folder / ("new" if split == "new" else "clips") / f"{split}_{index:02}.mp4"
            spans_by_split[split] += make_video(path, actions, next(seeds))
            if split != "new":
                tag_rows += [(path.name, label, split) for label in actions or [""]]

    spans = TrueSpans(**spans_by_split)
    truth_rows = [span[:4] for span in spans.test]
    outputs = Outputs(folder)
    outputs.write_text(folder / "tags.csv", as_csv(tag_rows))
    outputs.write_text(
        folder / "truth.csv", as_csv([("video", "label", "start", "end"), *truth_rows])
    )
    return spans
