"""Tells the videos that are still being recorded or copied from those that are complete."""

from collections.abc import Sequence
from dataclasses import replace
from time import sleep, time

import psutil

from pipeline.storage.digests import signature
from pipeline.storage.locations import real_path
from pipeline.videos.files import VideoFile

# How long a video must have been still. One that does not decode to its end gets longer, since
# that is how a video looks while its writer pauses.
STILL_SECONDS = 1.0
STILL_SECONDS_IF_DAMAGED = 5.0
_LONGEST_WAIT_FOR_INDEX_SECONDS = 60  # A file server may take this long to show a write.
_LONGEST_PAUSE_SECONDS = 3600  # after which a program that keeps a video open has finished with it


def watched(video: VideoFile) -> VideoFile:
    """Give a video a signature even if it is unreadable, as a half-copied folder of frames is."""
    try:
        return replace(video, signature=video.signature or signature(video.path))
    except OSError:
        return video


def growing_videos(videos: Sequence[VideoFile], still_seconds: float) -> set[str]:
    """Return the names of the videos that are open for writing, or have changed since their stat.

    If some were written less than `still_seconds` ago, this waits for the rest of that time.
    """
    videos = [video for video in videos if video.signature]
    growing = _open_for_writing(videos) | {video.name for video in videos if has_grown(video)}
    others = [video for video in videos if video.name not in growing]
    still_for_seconds = time() - max((video.last_change_time for video in others), default=0)
    if still_for_seconds < still_seconds:
        sleep(still_seconds - max(still_for_seconds, 0))  # A file server's clock may be ahead.
        growing |= {video.name for video in others if has_grown(video)}
    return growing


def has_grown(video: VideoFile) -> bool:
    """Tell whether a video is still there, and has been written to since its stat."""
    return bool(video.signature) and video.changed and video.path.exists()


def awaits_index(video: VideoFile) -> bool:
    """Tell whether a video that does not open is an MP4 or MOV that was written to just now.

    Such a file opens only once its writer has added the index, which comes last.
    """
    try:
        with video.path.open("rb") as file:
            first_box = file.read(8)[4:]
        age_seconds = time() - video.path.stat().st_mtime
    except OSError:
        return False
    return first_box == b"ftyp" and abs(age_seconds) < _LONGEST_WAIT_FOR_INDEX_SECONDS


def _open_for_writing(videos: Sequence[VideoFile]) -> set[str]:
    """Name the recent videos that a program is writing, as far as Linux shows this user that."""
    since = time() - _LONGEST_PAUSE_SECONDS
    recent = [video for video in videos if video.last_change_time > since]
    if not (recent and psutil.LINUX):
        return set()
    written = {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if file.mode != "r"
    }
    return {video.name for video in recent if str(real_path(video.path)) in written}
