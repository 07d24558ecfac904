"""Identifies video files by their content, and reads many of them at once."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

from pipeline.core.progress import each_video
from pipeline.storage.digests import Digests, content_bytes, sample_of, signature
from pipeline.storage.frame_folders import frames_in
from pipeline.videos.finding import why_unreachable

Result = TypeVar("Result")

MOST_READING_THREADS = 8


@dataclass(frozen=True)
class VideoFile:
    """A video file has a name and a path and, once it has been read, a digest or a fault.

    Attributes:
        name: Its path below the folder of videos, which is how labels and results refer to it.
        path: Where it is. It may be a folder of numbered frames.
        sha256: The digest of its content, by which caches know it; None until it has been read.
        signature: Its size, times and inode when it was looked at, which any write changes.
        unreadable: Why it cannot be read, and what to do; empty if nothing is known to be wrong.
        sample: A key that it shares with its copies, while it has no digest; see `sample_of`.
        likely_sha256: The digest of the known video that it seems to be, as after a move.
    """

    name: str
    path: Path
    sha256: str | None = None
    signature: str = ""
    unreadable: str = ""
    sample: str = ""
    likely_sha256: str | None = None

    @property
    def is_unread(self) -> bool:
        """Whether it has yet to be hashed."""
        return not (self.sha256 or self.unreadable)

    @property
    def expected_sha256(self) -> str | None:
        """Its digest or else its likely one, which serves to plan work, but never to skip any."""
        return self.sha256 or self.likely_sha256

    @property
    def last_change_time(self) -> float:
        """When it was last written to or moved, in seconds since the epoch; 0 if not known."""
        return int(self.signature.split(":")[2]) / 1e9 if self.signature else 0.0

    @property
    def changed(self) -> bool:
        """Whether the file has been written to or removed since it was looked at."""
        current = signature(self.path) if self.path.exists() else ""
        # The inode comes last. It is left out, since another machine may number it otherwise.
        return current.rpartition(":")[0] != self.signature.rpartition(":")[0]


def stat_video(name: str, path: Path, digests: Digests) -> VideoFile:
    """Describe a file without reading it. It has a digest only if `digests` remembers one."""
    path = path.absolute()
    try:
        frames = frames_in(path) if os.access(path, os.R_OK) else None
        if frames and frames.fault:
            return VideoFile(name, path, unreadable=frames.fault)
        if frames or path.is_file():
            file_signature = signature(path)
            return VideoFile(name, path, digests.recall(path), file_signature)
        path.lstat()  # raises for a listed path that is not there
        return VideoFile(name, path, unreadable=why_unreachable(path))
    except OSError as error:
        return VideoFile(name, path, unreadable=_cannot_be_read(error))


def identify_videos(
    videos: Sequence[VideoFile], digests: Digests, *, only_known_sizes: bool = False
) -> list[VideoFile]:
    """Read the files that have no digest yet, and return all the videos in the order given.

    Args:
        videos: What `stat_video` gave for each file.
        digests: The workspace's memory of files, which learns the new digests.
        only_known_sizes: Whether to read only files that have the size of a known one, and so may
            be a video that was moved. The others are plainly new, and keep no digest.
    """

    def identify(video: VideoFile, check: Callable[[], None]) -> VideoFile:
        if only_known_sizes and not digests.may_know(video.path):
            return video
        return identify_video(video, digests, check)

    return _update_unread("Identifying", videos, identify)


def identify_video(video: VideoFile, digests: Digests, check: Callable[[], None]) -> VideoFile:
    """Return a video with its digest, or with why it cannot be read. `check` may raise to stop."""
    try:
        return replace(video, sha256=digests.sha256(video.path, check))
    except OSError as error:
        return replace(video, unreadable=_cannot_be_read(error))


def sample_videos(videos: Sequence[VideoFile], digests: Digests) -> list[VideoFile]:
    """Read a little of each file that has no digest yet, and note which known video it seems to be.

    A file is read whole only if it has the size of a known one that has no sample.
    """

    def sample(video: VideoFile, check: Callable[[], None]) -> VideoFile:
        if digests.lacks_sample_for(video.path):
            return identify_video(video, digests, check)
        key = sample_of(video.path)
        return replace(video, sample=key, likely_sha256=digests.recall_sample(key))

    return _update_unread("Looking at", videos, sample)


def _update_unread(
    stage: str,
    videos: Sequence[VideoFile],
    update: Callable[[VideoFile, Callable[[], None]], VideoFile],
) -> list[VideoFile]:
    """Apply a function to the videos that have no digest, and return all in the order given."""

    def update_or_blame(video: VideoFile, check: Callable[[], None]) -> VideoFile:
        try:
            return update(video, check)
        except OSError as error:
            return replace(video, unreadable=_cannot_be_read(error))

    unread = [video for video in videos if video.is_unread]
    updated = {video.name: video for video in map_videos(stage, unread, update_or_blame)}
    return [updated.get(video.name, video) for video in videos]


def stated_lengths_seconds(
    path_by_name: Mapping[str, Path], source_fps: Fraction | None = None
) -> dict[str, float]:
    """Return the length that each video's header states, by name, where it states one.

    A folder of frames has one only with `source_fps`. A file that cannot be read is left out,
    since extraction is what reports it.
    """
    # These are imported here, so that a workspace can be read beside someone else's extractors/.
    from extractors.video.interface import VideoError
    from pipeline.videos.reader import VideoReader

    def stated_seconds(video: VideoFile, check: Callable[[], None]) -> float | None:
        try:
            return VideoReader(video.path, check, source_fps).stated_seconds()
        except VideoError:
            return None

    videos = [VideoFile(name, path) for name, path in path_by_name.items()]
    lengths = map_videos("Looking at", videos, stated_seconds)
    return {name: seconds for name, seconds in zip(path_by_name, lengths, strict=True) if seconds}


def map_videos(
    stage: str, videos: Sequence[VideoFile], work: Callable[[VideoFile, Callable[[], None]], Result]
) -> list[Result]:
    """Do some work for each video in a few threads, and return the results in the videos' order.

    Args:
        stage: What the progress report calls the work, such as "Identifying".
        videos: The videos to work on.
        work: Takes a video, and a function to call often, which raises once the command has
            stopped or the work on another video has raised.
    """
    if not videos:
        return []
    from joblib import Parallel, cpu_count, delayed

    stopped = threading.Event()

    def check() -> None:
        if stopped.is_set():
            raise CancelledError

    thread_count = min(cpu_count(), len(videos), MOST_READING_THREADS)
    pool = Parallel(thread_count, backend="threading", return_as="generator")
    try:
        results = pool(delayed(work)(video, check) for video in videos)
        return list(each_video(stage, results, len(videos)))
    finally:
        stopped.set()


def size_of(path: Path) -> int | None:
    """Return the size in bytes of a file or of a folder's frames, or None if it is out of reach."""
    try:
        return content_bytes(path)
    except OSError:
        return None


def _cannot_be_read(error: OSError) -> str:
    return f"cannot be read ({error.strerror})"
