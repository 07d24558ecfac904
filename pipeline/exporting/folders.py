"""Segments as the folders that players and annotation tools open."""

import html
import json
import mimetypes
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pipeline.errors import InputError
from pipeline.exporting.results import Results, stems
from pipeline.scoring.detection import Segment
from pipeline.storage.files import write_text

_INSTANT_SECONDS = 0.5  # for which a boundary's subtitle is shown


def write_webvtt(results: Results, out: Path) -> None:
    for video, stem in stems(results.segments).items():
        write_text(out / f"{stem}.vtt", _webvtt(results.segments[video], results.scored))


def write_elan(results: Results, out: Path) -> None:
    for video, stem in stems(results.segments).items():
        text = _elan(video, results.paths.get(video), results.segments[video])
        write_text(out / f"{stem}.eaf", text)


def write_label_studio(results: Results, fps: float | None, out: Path) -> None:
    if fps is None:
        raise InputError("Label Studio counts frames; give --fps, the project's frameRate")
    write_text(out / "tasks.json", _label_studio_tasks(results, fps))
    write_text(out / "interface.xml", _label_studio_interface(results, fps))


def write_fiftyone(results: Results, out: Path) -> None:
    names, targets = stems(results.segments), [*map(results.path, results.segments)]
    for stem, target in zip(names.values(), targets, strict=True):
        link = out / "data" / f"{stem}{target.suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        if link.is_symlink():
            link.unlink()
        link.symlink_to(target.absolute())
    write_text(out / "labels.json", _fiftyone_labels(results, names))


def _milliseconds(segment: Segment, instant_seconds: float) -> tuple[int, int]:
    start, end = (round(1000 * time) for time in segment[2:4])
    return start, end if end > start else start + round(1000 * instant_seconds)


def _webvtt(segments: Sequence[Segment], scored: bool) -> str:
    def stamp(ms: int) -> str:
        return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}.{ms % 1000:03}"

    cues = (
        " --> ".join(map(stamp, _milliseconds(s, _INSTANT_SECONDS)))
        + f"\n{html.escape(s.label, quote=False)}"
        + f" ({s.score:.2f})" * scored
        for s in segments
    )
    return "\n\n".join(["WEBVTT", *cues]) + "\n"


def _elan(video: str, path: Path | None, segments: Sequence[Segment]) -> str:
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


def _label_studio_tasks(results: Results, fps: float) -> str:
    """Its local storage serves the videos from a root above their folder. Frames count from 1."""

    def region(number: int, segment: Segment) -> dict[str, object]:
        first = round(segment.start_seconds * fps) + 1
        ranges = [{"start": first, "end": max(round(segment.end_seconds * fps), first)}]
        value = {"ranges": ranges, "timelinelabels": [segment.label]}
        names = {"type": "timelinelabels", "from_name": "videoLabels", "to_name": "video"}
        return {"id": f"r{number}", **names, "value": value, "score": segment.score}

    def task(video: str, segments: Sequence[Segment]) -> dict[str, object]:
        folder = results.path(video).absolute().parents[video.count("/")].resolve().name
        data = {"video": f"/data/local-files/?d={quote(f'{folder}/{video}')}"}
        regions = [region(*pair) for pair in enumerate(segments)]
        if results.scored:
            return {
                "data": data,
                "predictions": [{"model_version": "untrimmed", "result": regions}],
            }
        # Otherwise it is the ground truth, and outranks any later correction.
        return {"data": data, "annotations": [{"ground_truth": False, "result": regions}]}

    tasks = [task(*own) for own in results.segments.items()]
    return json.dumps(tasks, indent=1) + "\n"


def _label_studio_interface(results: Results, fps: float) -> str:
    view = Element("View")
    labels = SubElement(view, "TimelineLabels", name="videoLabels", toName="video")
    for label in results.classes:
        element = SubElement(labels, "Label", value=label.replace("$", "\N{FULLWIDTH DOLLAR SIGN}"))
        if "$" in label:  # which would start a variable; the alias is what is stored
            element.set("alias", label)
    SubElement(view, "Video", name="video", value="$video", frameRate=f"{fps:g}")
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode") + "\n"


def _fiftyone_labels(results: Results, stem_by_video: dict[str, str]) -> str:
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
