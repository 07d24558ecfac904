"""`pipeline evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from pipeline.console import counted, say
from pipeline.errors import InputError, look_up
from pipeline.labels.labels import SPLIT_SPELLINGS, Labels
from pipeline.labels.names import VideoNames, without_extension
from pipeline.labels.truth import read_truth
from pipeline.scoring.detection import DEFAULT_IOUS
from pipeline.scoring.results import SegmentsByVideo, read_results
from pipeline.scoring.scores import DetectionScores, Protocol, score_detections


def evaluate(
    truth: Path | str,
    results: Path | str,
    *,
    split: str | None = None,
    protocol: Protocol = "listed",
    iou: Sequence[float] | None = None,
) -> DetectionScores:
    """Score results against true spans: those of the test split, if the truth has one."""
    look_up(protocol, dict.fromkeys(get_args(Protocol)), "protocol")
    iou = iou or DEFAULT_IOUS
    if not all(0 < threshold <= 1 for threshold in iou):
        raise InputError("--iou takes thresholds above 0 and up to 1, such as 0.3,0.5")
    segments = read_results(Path(results))
    spans = _in_split(read_truth(Path(truth)), split)
    spans = _named_like(segments, spans)
    absent = [video for video in spans.tags() if video not in segments]
    if absent and segments and len(absent) == len(spans.tags()):
        raise InputError(
            f"{results} has none of the videos to score, such as {absent[0]}; "
            "check the files and --split"
        )
    if absent:
        count = counted(len(absent), "video")
        say(f"No results for {count}, such as {absent[0]}; any spans there count as missed")
    return score_detections(spans, segments, protocol, iou)


def _in_split(truth: Labels, split: str | None) -> Labels:
    if split is None and "test" in truth.splits:
        say("Scoring the test split")
        split = "test"
    if split in (None, "all"):
        return truth
    split = SPLIT_SPELLINGS.get(split.lower(), split.lower())
    if split not in truth.splits:
        known = ", ".join([*sorted(truth.splits), "all"])
        raise InputError(f"{truth.path} has no {split} split; give --split one of: {known}")
    return truth.in_split(split)


def _named_like(segments: SegmentsByVideo, truth: Labels) -> Labels:
    """Either file may leave out the extension."""
    names = VideoNames(segments)

    def full_name(written: str, place: str) -> str:
        bare = without_extension(written)
        return names.find(written, place) or (bare if bare in segments else written)

    return replace(truth, rows=[replace(r, video=full_name(r.video, r.place)) for r in truth.rows])
