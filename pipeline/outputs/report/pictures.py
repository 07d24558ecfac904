"""Makes a video's thumbnails, its poster and its preview, and keeps them in the workspace."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from extractors.video.interface import StopCheck, VideoError
from extractors.video.pixels import Pixels
from pipeline.storage.digests import signature
from pipeline.storage.files import replacing
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile
from pipeline.videos.reader import VideoReader

_THUMBNAIL_SHAPE_PX = (54, 96)  # as the page draws them
_POSTER_SHAPE_PX = (108, 192)
_LEAST_THUMBNAILS, _MOST_THUMBNAILS = 6, 120  # between these, a video has one for each minute
_LATEST_POSTER_SECONDS = 10
_JPEG_QUALITY = 60


class VideoPictures:
    """These are the pictures of one video. Each is made when it is first asked for.

    The methods that make one raise `VideoError` if the video cannot be decoded.

    Args:
        video: The video's file.
        workspace: Keeps the pictures.
        source_fps: The rate that was given, which holds only if the video was never extracted.

    Attributes:
        source_fps: The rate at which the video is to be read, if it states none.
    """

    def __init__(
        self, video: VideoFile, workspace: Workspace, source_fps: Fraction | None = None
    ) -> None:
        self._path = video.path
        self._folder = workspace.previews_folder
        timing = workspace.timings.get(video.sha256) if video.sha256 else None
        self.source_fps = timing.source_fps if timing else source_fps
        # A file that has no digest yet is known by its place and its last change.
        self._key = video.sha256 or _key_of(f"{video.path.absolute()} {signature(video.path)}")

    @property
    def stored_thumbnails(self) -> bytes | None:
        """The strip, if it has been made."""
        return _read(self._file(".jpg")) or _read(self._file(".jpg", "thumbnails"))

    @property
    def stored_poster(self) -> bytes | None:
        """The poster, if it has been made."""
        return _read(self._file(".jpg", "poster"))

    def thumbnails(self, reader: VideoReader, duration_seconds: float) -> bytes:
        """Return a JPEG of stills side by side, one from each equal part of the video."""
        return self.stored_thumbnails or self._stored(
            "thumbnails", lambda: _thumbnails_jpeg(reader, duration_seconds)
        )

    def poster(self, reader: VideoReader) -> bytes:
        """Return a JPEG of one still from near the video's start."""
        return self.stored_poster or self._stored("poster", lambda: _poster_jpeg(reader))

    def for_report(
        self, duration_seconds: float, check: StopCheck
    ) -> tuple[Path, bytes, float | None]:
        """Return a file that browsers play (its own or a preview), the strip, and that file's rate.

        A strip under the preview's key also records that the video needs none, if it has none.
        """
        preview, strip = self._file(".mp4"), self._file(".jpg")
        if not (preview.exists() or strip.exists()):
            reader = VideoReader(self._path, check, self.source_fps)
            if not reader.plays_in_browsers():
                with replacing(preview) as file:
                    reader.write_preview(file)
        playable = preview if preview.exists() else self._path
        reader = VideoReader(playable, check, self.source_fps)
        if not strip.exists():
            jpeg = self.stored_thumbnails or _thumbnails_jpeg(reader, duration_seconds)
            with replacing(strip) as file:
                file.write(jpeg)
            self._file(".jpg", "thumbnails").unlink(missing_ok=True)
        return playable, strip.read_bytes(), reader.stated_fps()

    def _file(self, suffix: str, kind: str = "") -> Path:
        key = self._key
        if kind or self.source_fps:
            key = _key_of(f"{kind} {key} {self.source_fps}")
        return self._folder / f"{key[:32]}{suffix}"

    def _stored(self, kind: str, make: Callable[[], bytes]) -> bytes:
        jpeg = make()
        with suppress(OSError), replacing(self._file(".jpg", kind)) as file:  # it is only a cache
            file.write(jpeg)
        return jpeg


def _key_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _thumbnails_jpeg(reader: VideoReader, duration_seconds: float) -> bytes:
    count = int(np.clip(duration_seconds // 60, _LEAST_THUMBNAILS, _MOST_THUMBNAILS))
    step_seconds = duration_seconds / count
    times = [(index + 0.5) * step_seconds for index in range(count)]
    stills = reader.stills(times, 2 * _THUMBNAIL_SHAPE_PX[0], slack_seconds=step_seconds / 4)
    return _side_by_side_jpeg(stills, _THUMBNAIL_SHAPE_PX)


def _poster_jpeg(reader: VideoReader) -> bytes:
    seconds = min((reader.stated_seconds() or 0) / 2, _LATEST_POSTER_SECONDS)
    side_px = 2 * _POSTER_SHAPE_PX[0]
    stills = reader.stills([seconds], side_px, slack_seconds=seconds) or reader.stills([0], side_px)
    return _side_by_side_jpeg(stills, _POSTER_SHAPE_PX)


def _side_by_side_jpeg(stills: list[Pixels], shape_px: tuple[int, int]) -> bytes:
    if not stills:
        raise VideoError("no picture could be drawn")
    rgb = np.concatenate([_letterboxed(still, *shape_px) for still in stills], axis=1)
    _, jpeg = cv2.imencode(".jpg", rgb[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))
    return jpeg.tobytes()


def _letterboxed(rgb: Pixels, height_px: int, width_px: int) -> Pixels:
    """Shrink an (H, W, 3) picture to fit a size, and centre it between black bars."""
    scale = min(height_px / rgb.shape[0], width_px / rgb.shape[1])
    height, width = (max(int(side * scale), 1) for side in rgb.shape[:2])
    top, left = (height_px - height) // 2, (width_px - width) // 2
    boxed = np.zeros((height_px, width_px, 3), np.uint8)
    small = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)
    boxed[top : top + height, left : left + width] = small
    return boxed
