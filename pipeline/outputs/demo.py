"""Writes the demo's videos and labels, and holds what the demo comes to."""

import itertools
import logging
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


@dataclass(frozen=True)
class Demo:
    """The demo's run, what it finds in the new videos, and what truly happens in those."""

    run: Run
    predictions: Predictions
    truth: list[Segment]

    def __str__(self) -> str:
        truth = _spans_csv(self.truth).removesuffix("\n")
        return f"{self.run}\n\nFound in new/:\n{self.predictions}\n\nTruly there:\n{truth}"


def write_demo_project(folder: Path) -> list[Segment]:
    """Write clips/ with its tags, truth.csv with the test videos' spans, and unlabelled new/.

    Returns:
        The true spans of the videos in new/.

    Raises:
        InputError: If the folder holds other files.
    """
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARKER_FILE).exists():
        raise InputError(f"{folder} already holds other files; give --folder a new one")
    write_text(folder / _MARKER_FILE, "")
    logger.info(f"Generating {sum(_VIDEO_COUNT_BY_SPLIT.values())} videos in {folder}")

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

    outputs = Outputs(folder)
    outputs.write_text(folder / "clips" / "labels.csv", as_csv(tag_rows))
    outputs.write_text(folder / "truth.csv", _spans_csv(spans_by_split["test"]))
    return spans_by_split["new"]


def _spans_csv(spans: list[Segment]) -> str:
    rows = [(span.video, span.label, span.start_seconds, span.end_seconds) for span in spans]
    return as_csv([("video", "label", "start", "end"), *rows])
