"""Cuts a video file for each segment, into a folder for each class."""

import logging
import re
from collections.abc import Collection
from fractions import Fraction
from pathlib import Path

from extractors.video.interface import VideoError
from pipeline.core.progress import Progress
from pipeline.core.segments import Segment
from pipeline.core.wording import counted, named
from pipeline.outputs.export.destination import distinct_names, file_stems, safe_name
from pipeline.outputs.export.job import ExportJob
from pipeline.outputs.export.segments import ExportedSegments
from pipeline.storage.outputs import Outputs
from pipeline.storage.records import Problem
from pipeline.videos.files import VideoFile, identify_videos, stat_video
from pipeline.videos.reader import VideoReader

logger = logging.getLogger(__name__)

_AROUND_INSTANT_SECONDS = 1.0
_CLIP_NAME = r".+_\d+\.\d{3}-\d+\.\d{3}\.mp4"
_CLIP_OF = "clip of "  # how the record of a clip's origin starts


def write_clips(job: ExportJob) -> None:
    """Cut the clips that are not there yet, and remove our earlier ones that no longer belong.

    A video that cannot be cut is added to the job's problems, and the others are still done.
    """
    exported, digests = job.read_segments(), job.workspace.digests
    videos = [video for video, segments in exported.segments.items() if segments]
    with job.writing_folder(exported) as outputs:
        exported = job.with_files(exported, videos)
        files = [stat_video(video, exported.path(video), digests) for video in videos]
        file_by_video = {file.name: file for file in identify_videos(files, digests)}
        segment_by_clip = _clip_paths(exported, videos, outputs.folder)
        edited = _cut_missing_clips(job, exported, segment_by_clip, file_by_video, outputs)
        _remove_earlier_clips(outputs, segment_by_clip.keys(), edited)


def _clip_paths(
    exported: ExportedSegments, videos: Collection[str], out: Path
) -> dict[Path, Segment]:
    folders = distinct_names({label: safe_name(label) for label in exported.classes})
    segment_by_clip = {}
    for video, stem in file_stems(videos, "__").items():
        for segment in exported.segments[video]:
            name = f"{stem}_{segment.start_seconds:.3f}-{segment.end_seconds:.3f}.mp4"
            segment_by_clip[out / folders[segment.label] / name] = segment
    return segment_by_clip


def _cut_missing_clips(
    job: ExportJob,
    exported: ExportedSegments,
    segment_by_clip: dict[Path, Segment],
    file_by_video: dict[str, VideoFile],
    outputs: Outputs,
) -> list[Path]:
    """Cut each clip that is not on record as it should be, and return those that a user edited."""
    reused_count, edited = 0, []

    def describe(_speed: float) -> str:
        return f"{progress.worked:.0f} clips"

    with Progress("Cutting", len(segment_by_clip), describe) as progress:
        for clip, segment in segment_by_clip.items():
            file = file_by_video[segment.video]
            recorded = exported.predicted.get(segment.video)
            fps = (recorded and recorded.source_fps) or job.source_fps
            fps = fps or job.workspace.timings.source_fps(file.sha256)
            origin = _origin(file, segment, fps)
            if outputs.made_from(clip) == origin:
                reused_count += 1
                progress.advance(skipped=1)
            elif outputs.state(clip) == "edited":
                edited.append(clip)
                progress.advance(skipped=1)
            else:
                try:
                    with outputs.writing(clip, origin) as target:
                        reader = VideoReader(file.path, source_fps=fps)
                        reader.write_clip(target, *_clip_times(segment))
                except VideoError as error:
                    outputs.remove(clip)  # an earlier clip of this name is of another video
                    job.problems[file.name] = Problem(state="failed", reason=str(error))
                    logger.warning(f"{file.name}: failed: {error}")
                progress.advance(1)
    if reused_count:
        logger.info(f"Kept {counted(reused_count, 'clip')} that had been cut already")
    return edited


def _origin(file: VideoFile, segment: Segment, source_fps: Fraction | None) -> str:
    """Describe all that a clip depends on, for the record of outputs."""
    origin = f"{_CLIP_OF}{file.sha256} from {segment.start_seconds} to {segment.end_seconds}"
    return f"{origin} at {source_fps}" if source_fps else origin


def _clip_times(segment: Segment) -> tuple[float, float]:
    start, end = segment.start_seconds, segment.end_seconds
    margin_seconds = _AROUND_INSTANT_SECONDS if start == end else 0
    return max(start - margin_seconds, 0), end + margin_seconds


def _remove_earlier_clips(outputs: Outputs, current: Collection[Path], edited: list[Path]) -> None:
    """Remove the clips of segments that have since moved or gone, and name those that stay."""
    for path in set(outputs.recorded(_CLIP_OF)).difference(current):
        outputs.remove(path)
    clips = {path for path in outputs.folder.glob("*/*.mp4") if re.fullmatch(_CLIP_NAME, path.name)}
    if left := [str(path) for path in sorted(clips.difference(current).union(edited))]:
        count = counted(len(left), "clip")
        logger.warning(
            f"Left {count} that may be yours, being edited or not on record: {named(left)}"
        )
