"""A video file for each segment, in a folder for each class."""

import re
from pathlib import Path

from extractors.video.errors import VideoError
from extractors.video.excerpts import Excerpts
from pipeline.console import Progress, say
from pipeline.exporting.results import Results, distinct, plain, stems
from pipeline.storage.files import replacing
from pipeline.storage.workspace import Problem

_AROUND_INSTANT_SECONDS = 1.0
_CLIP_NAME = r".+_\d+\.\d{3}-\d+\.\d{3}\.mp4"


def export_clips(results: Results, out: Path) -> dict[str, Problem]:
    paths = {video: results.path(video) for video, own in results.segments.items() if own}
    folders = distinct({label: plain(label) for label in results.classes})
    names = stems(paths, "__")
    segments, problems = [s for own in results.segments.values() for s in own], {}
    earlier = {path for path in out.glob("*/*.mp4") if re.fullmatch(_CLIP_NAME, path.name)}
    with Progress("Cutting", len(segments), lambda _: f"{bar.worked:.0f} clips") as bar:
        for video, label, start, end, *_ in segments:
            target = out / folders[label] / f"{names[video]}_{start:.3f}-{end:.3f}.mp4"
            earlier.discard(target)
            margin = _AROUND_INSTANT_SECONDS * (start == end)
            try:
                with Excerpts(paths[video]) as source, replacing(target) as file:
                    source.cut(max(start - margin, 0), end + margin, file)
            except VideoError as error:
                problems[video] = Problem(state="failed", reason=str(error))
                say(f"{video}: failed: {error}")
            bar.advance(1)
    for path in earlier:  # of segments that have since moved or gone
        path.unlink()
    return problems
