"""Segments as text: tables, subtitles, and the files of annotation tools."""

import html
import json
import mimetypes
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pipeline.annotations.table import as_csv
from pipeline.exporting.results import Results
from pipeline.scoring.detection import Segment

_INSTANT_SECONDS = 0.5  # for which a boundary's subtitle is shown


def table(results: Results) -> str:
    columns = ("video", "label", "start", "end", "duration", "score")[: 5 + results.scored]
    rows: list[Sequence[str | float]] = []
    for video, own in results.segments.items():
        rows += [
            (video, s.label, s[2], s[3], round(s[3] - s[2], 3), s.score)[: len(columns)]
            for s in own
        ] or [(video, *[""] * (len(columns) - 1))]
    return as_csv([columns, *rows])


def _covered_seconds(segments: Sequence[Segment]) -> float:
    """Overlaps count once."""
    total = reached = 0.0
    for segment in segments:
        total += max(segment.end_seconds - max(segment.start_seconds, reached), 0)
        reached = max(reached, segment.end_seconds)
    return total


def summary(results: Results) -> str:
    """A row for every video and class, zeros included, as a statistics program wants them."""
    rows: list[Sequence[str | float]] = [
        ("video", "label", "count", "total_seconds", "mean_seconds", "first_start", "video_seconds")
    ]
    classes = results.classes or [""]
    for video, segments in results.segments.items():
        by_label = defaultdict(list)
        for segment in segments:
            by_label[segment.label].append(segment)
        for label, own in ((label, by_label[label]) for label in classes):
            mean = round(sum(s[3] - s[2] for s in own) / len(own), 3) if own else ""
            seconds = round(_covered_seconds(own), 3), mean, own[0].start_seconds if own else ""
            rows.append((video, label, len(own), *seconds, results.durations.get(video, "")))
    return as_csv(rows)


def _milliseconds(segment: Segment, instant_seconds: float) -> tuple[int, int]:
    start, end = (round(1000 * time) for time in segment[2:4])
    return start, end if end > start else start + round(1000 * instant_seconds)


def webvtt(segments: Sequence[Segment], scored: bool) -> str:
    def stamp(ms: int) -> str:
        return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}.{ms % 1000:03}"

    cues = (
        " --> ".join(map(stamp, _milliseconds(s, _INSTANT_SECONDS)))
        + f"\n{html.escape(s.label, quote=False)}"
        + f" ({s.score:.2f})" * scored
        for s in segments
    )
    return "\n\n".join(["WEBVTT", *cues]) + "\n"


def elan(video: str, path: Path | None, segments: Sequence[Segment]) -> str:
    """A tier for each class, and more where a class overlaps itself, which no tier may."""
    root = Element("ANNOTATION_DOCUMENT", AUTHOR="untrimmed", FORMAT="3.0", VERSION="3.0")
    root.set("DATE", datetime.now(UTC).isoformat(timespec="seconds"))
    root.set("xmlns:xsi", "http://www.w3.org/2001/XMLSchema-instance")
    root.set("xsi:noNamespaceSchemaLocation", "http://www.mpi.nl/tools/elan/EAFv3.0.xsd")
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    address = path.absolute().as_uri() if path else quote(video)
    kind = mimetypes.guess_type(video)[0] or "video/*"
    SubElement(header, "MEDIA_DESCRIPTOR", MEDIA_URL=address, MIME_TYPE=kind)
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(segments))
    order, spans = SubElement(root, "TIME_ORDER"), [_milliseconds(s, 0.04) for s in segments]
    for time, number, side in sorted(
        (t, n, k) for n, own in enumerate(spans) for k, t in enumerate(own)
    ):
        SubElement(
            order, "TIME_SLOT", TIME_SLOT_ID=f"ts{2 * number + side + 1}", TIME_VALUE=str(time)
        )
    tiers: dict[str, tuple[Element, int]] = {}  # each with the end of its last annotation
    for number, (segment, (start, end)) in enumerate(zip(segments, spans, strict=True)):
        name = label = re.sub("[\x00-\x1f\ufffe\uffff]", " ", segment.label)  # XML cannot hold them
        while name in tiers and tiers[name][1] > start:
            name += "+"
        tier = (
            tiers[name][0]
            if name in tiers
            else SubElement(root, "TIER", TIER_ID=name, LINGUISTIC_TYPE_REF="plain")
        )
        tiers[name] = tier, end
        slots = {f"TIME_SLOT_REF{side}": f"ts{2 * number + side}" for side in (1, 2)}
        own = SubElement(
            SubElement(tier, "ANNOTATION"),
            "ALIGNABLE_ANNOTATION",
            slots,
            ANNOTATION_ID=f"a{number + 1}",
        )
        SubElement(own, "ANNOTATION_VALUE").text = label
    SubElement(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID="plain", TIME_ALIGNABLE="true")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def label_studio_tasks(results: Results, fps: float) -> str:
    """The videos are named as its local storage serves them. Frames count from 1, ends included."""

    def region(number: int, segment: Segment) -> dict[str, object]:
        first = round(segment.start_seconds * fps) + 1
        ranges = [{"start": first, "end": max(round(segment.end_seconds * fps), first)}]
        value = {"ranges": ranges, "timelinelabels": [segment.label]}
        names = {"type": "timelinelabels", "from_name": "videoLabels", "to_name": "video"}
        return {"id": f"r{number}", **names, "value": value, "score": segment.score}

    key = "predictions" if results.scored else "annotations"
    tasks = [
        {
            "data": {"video": f"/data/local-files/?d={quote(video)}"},
            key: [
                {"model_version": "untrimmed", "result": [region(*pair) for pair in enumerate(own)]}
            ],
        }
        for video, own in results.segments.items()
    ]
    return json.dumps(tasks, indent=1) + "\n"


def label_studio_interface(results: Results, fps: float) -> str:
    view = Element("View")
    labels = SubElement(view, "TimelineLabels", name="videoLabels", toName="video")
    for label in results.classes:
        SubElement(labels, "Label", value=label)
    SubElement(view, "Video", name="video", value="$video", frameRate=f"{fps:g}")
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode") + "\n"


def fiftyone_labels(results: Results, stem_by_video: dict[str, str]) -> str:
    classes = results.classes
    labels = {
        stem_by_video[video]: [
            {"label": classes.index(s.label), "timestamps": s[2:4]}
            | ({"confidence": s.score} if results.scored else {})
            for s in own
        ]
        for video, own in results.segments.items()
    }
    return json.dumps({"classes": classes, "labels": labels}, indent=1) + "\n"
