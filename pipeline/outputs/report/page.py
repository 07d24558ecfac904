"""Writes a report as one HTML file, with its script, style and data inside."""

import base64
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

from pipeline.annotations.classes import needs_verbatim
from pipeline.evaluation.events.figures import EventScores
from pipeline.evaluation.events.tables import event_tables
from pipeline.evaluation.tasks import TASKS
from pipeline.outputs.report.content import ReportContent, Timeline
from pipeline.storage.outputs import Outputs

# The page's files, as patterns. The scripts share one scope, and only the last one does anything.
_SCRIPTS = ("basics.js", "player*.js", "*/*.js", "keys.js", "app.js")
_STYLES = ("styles/*.css",)
_MARK = b"<!-- An untrimmed report -->"
_DETAILS = {"curves", "similarity", "proposals", "plateaus"}
# Each kind of page's content policy lets it load these, and nothing else.
_OFFLINE_SOURCES = "img-src data:; media-src file: 'self'"
_SERVED_SOURCES = "img-src data: blob: 'self'; media-src blob: 'self'; connect-src 'self'"


@dataclass(frozen=True)
class Media:
    """These are one video's pictures.

    Attributes:
        playable: The video's file if a browser can play it, and otherwise its preview.
        thumbnails: A JPEG of stills side by side, one from each equal part of the video.
        fps: The frame rate of `playable`, by which the page steps, if it is known.
    """

    playable: Path
    thumbnails: bytes
    fps: float | None = None


def is_report(path: Path) -> bool:
    """Tell whether a path holds a report, of this or an earlier version."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK in file.read(100)


def write_page(content: ReportContent, path: Path, media: Mapping[str, Media]) -> None:
    """Write a run's `report.html`. An earlier one that was edited is kept beside it."""
    outputs, html = Outputs(path.parent), page_html(content, path, media)
    if outputs.state(path) == "unknown":  # format version 1 kept no record of its pages
        path.unlink()
    outputs.write_text(path, html)


def page_html(content: ReportContent, path: Path, media: Mapping[str, Media]) -> str:
    """Return the page, with links that work from `path`. `media` is by video, and may be empty."""
    report = report_data(content)
    report["identity"] = content.identity
    for entry, video in zip(report["videos"], content.videos, strict=True):
        pictures = media.get(video.name)
        playable = pictures.playable if pictures else video.path
        entry |= video_details(video)
        entry["source"] = _address(playable, path) if playable else None
        entry["fps"] = pictures.fps if pictures else None
        entry["thumbnails"] = base64.b64encode(pictures.thumbnails).decode() if pictures else None
    return _html(report, _OFFLINE_SOURCES)


def served_page() -> str:
    """Return the page of `pipeline review`. It holds no data, and asks its server for them."""
    return _html(None, _SERVED_SOURCES)


def report_data(content: ReportContent) -> dict[str, Any]:
    """Return what the script knows as `report`, without pictures and without `video_details`.

    It names no folder of this machine.
    """
    of_videos = {"path", "sha256", "size_bytes", *_DETAILS}
    left_out: dict[str, Any] = {"videos": {"__all__": of_videos}, "saved_in": True, "events": True}
    labels = set(content.thresholds)
    for video in content.videos:
        labels.update(label for label, _, _, _, _ in video.segments)
        labels.update(label for label, _, _ in video.truth)
    task = TASKS[content.task]
    return content.model_dump(mode="json", exclude=left_out) | {
        # Results that have no classes are boundaries, which are instants.
        "task": {"noun": task.noun, "instants": not task.has_classes},
        "verbatim": sorted(filter(needs_verbatim, labels)),
        "events": content.events and _events_data(content.events),
    }


def video_details(timeline: Timeline) -> dict[str, Any]:
    """Return a video's bulky fields, which the served page asks for when it shows that video."""
    return timeline.model_dump(mode="json", include=_DETAILS)


def _html(report: dict[str, Any] | None, sources: str) -> str:
    """Return the page with these data inside. `sources` says where else it may load from."""
    script = f'"use strict";\n{_assets(*_SCRIPTS)}'
    return Template(_assets("page.html")).substitute(
        style=_assets(*_STYLES),
        script=script,
        sources=sources,
        # Only this script may run. With no "<" in the data, no label can end its element.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(report, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _events_data(events: EventScores) -> dict[str, Any]:
    """Return the tables as the command prints them, and what the plots are drawn from."""
    return {
        "tables": event_tables(events, list(events.by_class)),
        "overall": asdict(events.overall),
        "classes": [
            {"label": label, "figures": asdict(figures), "counts": events.counts_by_class[label]}
            for label, figures in events.by_class.items()
        ],
    }


def _assets(*patterns: str) -> str:
    """Return the text of the page's files that fit each pattern, in order of their names."""
    folder = Path(__file__).with_name("assets")
    paths = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def _address(video: Path, page: Path) -> str:
    """Return a relative link from the page to a video, so that the two can move together."""
    try:
        relative = Path(os.path.relpath(video.parent.resolve() / video.name, page.resolve().parent))
    except ValueError:  # on another drive
        return video.absolute().as_uri()
    return quote(os.fsencode(relative.as_posix()))
