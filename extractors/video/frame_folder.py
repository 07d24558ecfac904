"""Decodes a folder of numbered images as a video."""

import bisect
import copy
import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import Protocol

import av

from extractors.video import timeline
from extractors.video.container import MAX_FRAME_PX
from extractors.video.interface import (
    Damage,
    FrameSize,
    MissingRateError,
    NeededFrames,
    ResumePoint,
    StopCheck,
    VideoError,
)
from extractors.video.pieces import PlayableVideo
from extractors.video.playback import ClockSurvey, Playback
from extractors.video.rendering import DecodedFrame, FrameRenderer
from extractors.video.sequential import NO_FRAMES_MESSAGE, TimedFrame
from extractors.video.tiff import TIFF_STARTS, decode_tiff
from extractors.video.timeline import Timed

# A file's first bytes tell its format, which its extension may misstate.
_CODEC_BY_START = {b"\xff\xd8": "mjpeg", b"\x89P": "png", b"BM": "bmp"}
_WHOLE_ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # of a JPEG and of a PNG
_SQUARE = Fraction(1)  # as every viewer of images takes their pixels to be


class NumberedImages(Protocol):
    """These are image files in the order of their numbers, which rise by a multiple of `step`."""

    @property
    def names(self) -> list[str]:
        """The files' names."""

    @property
    def numbers(self) -> list[int]:
        """The number in each name."""

    @property
    def step(self) -> int:
        """By how much the numbers rise where no image is missing."""

    def read(self, index: int) -> bytes:
        """Return one file's content."""


class FrameFolderVideo(PlayableVideo):
    """This video shows the image with number n at (n - first number) / `source_fps` seconds.

    In place of an image that is missing or damaged, the one before it stays on screen. There is no
    container: every method that would read one is replaced here, and any frame is reached at once.

    Raises:
        MissingRateError: If `source_fps` is None.
    """

    def __init__(
        self, images: NumberedImages, check: StopCheck, source_fps: Fraction | None
    ) -> None:
        if source_fps is None:
            raise MissingRateError(
                "a folder of frames states no rate; give --source-fps, the rate that it was "
                "recorded at"
            )
        self._images, self._check, self._fps = images, check, source_fps
        self._source_fps = source_fps
        self._count = len(images.numbers)
        self.survey = ClockSurvey()
        self.lead_seconds = Fraction(0)
        self._rewind()

    def __exit__(self, *exception: object) -> None:
        """Do nothing, since no file stays open."""

    @property
    def stated_seconds(self) -> float:
        """The video's exact length."""
        return float(self._start_seconds(self._count))

    @property
    def stated_fps(self) -> float:
        """The number of images a second."""
        return float(self._fps / self._images.step)

    def last_frame_misstates_its_length(self) -> bool:
        """Say no, since an image states none."""
        return False

    def plays_in_browsers(self) -> bool:
        """Say no."""
        return False

    def playback(self) -> Playback:
        """Describe the video to a player."""
        return Playback(False, self.stated_seconds, False)

    def timed_frames(self, size: FrameSize) -> Iterator[TimedFrame]:
        """Yield every image once, with its time on screen."""
        return self.frames_from(0, size)

    def frames_from(self, seconds: float, size: FrameSize) -> Iterator[TimedFrame]:
        """Yield the frames from the one on screen at a time, and at least the video's last."""
        pictures = _Pictures(self._images, self._check, size)
        for index in range(self._index_at(Fraction(seconds)), self._count):
            yield self._timed(index, pictures)
        self._finish()

    def frames_on_grid(
        self, fps: Fraction, size: FrameSize, resume_point: ResumePoint | None = None
    ) -> Iterator[tuple[range, TimedFrame]]:
        """Yield each frame that is on screen at some time k / fps once, after those numbers k."""
        return self._on_grid(fps, size, self._resume(resume_point), None)

    def needed_frames(
        self, fps: Fraction, size: FrameSize, needed: NeededFrames
    ) -> Iterator[tuple[range, TimedFrame]]:
        """Yield what `frames_on_grid` does, but only the needed frames and the last."""
        first = needed.first_frame if needed.guesses_start else self._resume(needed.resume_point)
        return self._on_grid(fps, size, first, needed)

    @property
    def _has_sound(self) -> bool:
        return False

    def _rewind(self) -> None:
        self.duration_seconds, self.damage, self._damage_so_far = 0.0, None, Damage()

    def _resume(self, point: ResumePoint | None) -> int:
        """Take up the damage found before a resume point, and return its frame of the grid."""
        if point is None:
            return 0
        self._damage_so_far = copy.deepcopy(point.damage)
        return point.frame

    def _on_grid(
        self, fps: Fraction, size: FrameSize, first_frame: int, needed: NeededFrames | None
    ) -> Iterator[tuple[range, TimedFrame]]:
        def frame_from(index: int) -> int:
            return timeline.grid_frame_from(self._start_seconds(index), fps)

        frame_count = max(frame_from(self._count), 1)
        if first_frame >= frame_count:
            raise VideoError(f"it ends before {float(first_frame / fps):.1f} s")
        pictures = _Pictures(self._images, self._check, size)
        first_index = bisect.bisect(range(self._count), first_frame, key=frame_from) - 1
        start = frame_from(first_index)
        for index in range(first_index, self._count):
            stop = frame_count if index == self._count - 1 else frame_from(index + 1)
            frames, start = range(start, stop), stop
            is_needed = needed is None or stop == frame_count or needed.includes_any(frames)
            if frames and is_needed:
                yield frames, self._timed(index, pictures)
            elif not pictures.ends_as_it_should(index):
                self._timed(index, pictures)  # which notes any damage
        self._finish()

    def _timed(self, index: int, pictures: "_Pictures") -> TimedFrame:
        start_seconds, end_seconds = self._start_seconds(index), self._start_seconds(index + 1)
        if end_seconds - start_seconds > timeline.MAX_STILL_HOURS * 3600:
            hours = timeline.MAX_STILL_HOURS
            raise VideoError(f"one frame would last over {hours} hours; check --source-fps")
        frame = pictures.shown_for(index)
        self.duration_seconds = float(end_seconds)
        self._damage_so_far.add_frame(
            float(start_seconds), float(end_seconds), frame.is_damaged, is_key_frame=True
        )
        return Timed(frame, start_seconds, end_seconds - start_seconds)

    def _start_seconds(self, index: int) -> Fraction:
        """Return when an image appears, or for the index after the last, when the video ends."""
        numbers = self._images.numbers
        number = numbers[index] if index < self._count else numbers[-1] + self._images.step
        return (number - numbers[0]) / self._fps

    def _index_at(self, seconds: Fraction) -> int:
        numbers = self._images.numbers
        return max(bisect.bisect(numbers, numbers[0] + seconds * self._fps) - 1, 0)

    def _finish(self) -> None:
        """Set the final length, and say which images were damaged or missing."""
        names, numbers, step = self._images.names, self._images.numbers, self._images.step
        self.duration_seconds, faults = self.stated_seconds, []
        if gaps := self._damage_so_far.gaps:
            index = self._index_at(Fraction(gaps[0][0]) + 1 / (2 * self._fps))
            faults.append(f"{self._damage_so_far}, first in {names[index]}")
        if missing_count := (numbers[-1] - numbers[0]) // step + 1 - self._count:
            rises = (later - number for number, later in itertools.pairwise(numbers))
            index = next(index for index, rise in enumerate(rises) if rise > step)
            faults.append(
                f"its numbers skip {missing_count:,} in all, first after {names[index]} at "
                f"{float(self._start_seconds(index)):.1f} s; the picture is held there"
            )
        self.damage = "; ".join(faults) or None


class _Pictures:
    """This decodes images in rising order, and gives the latest sound one for one that is damaged.

    Raises:
        VideoError: If no image can be decoded, a TIFF cannot be one frame, or the disk fails.
    """

    def __init__(self, images: NumberedImages, check: StopCheck, size: FrameSize) -> None:
        self._images, self._check = images, check
        self._renderer = FrameRenderer(size)
        for index in range(len(images.numbers)):
            if (frame := self._decode(index)) is not None:
                break
        else:
            raise VideoError(NO_FRAMES_MESSAGE)
        self._renderer.prepare(frame, _SQUARE)  # The first sets the shape of all the others.
        self._sound_index, self._sound_frame = index, frame
        self._tried_to_index = index

    def shown_for(self, index: int) -> DecodedFrame:
        """Return the picture that is on screen in an image's time."""
        for earlier in range(index, self._tried_to_index, -1):
            if (frame := self._decode(earlier)) is not None:
                self._sound_index, self._sound_frame = earlier, frame
                break
        self._tried_to_index = max(self._tried_to_index, index)
        picture = self._renderer.prepare(self._sound_frame, _SQUARE)
        picture.is_damaged = index != self._sound_index
        return picture

    def ends_as_it_should(self, index: int) -> bool:
        """Tell, without decoding it, whether an image is sure not to be cut short."""
        content = self._read(index)
        if content.startswith(b"BM"):
            return len(content) == int.from_bytes(content[2:6], "little")
        return content[:2] in _CODEC_BY_START and content.endswith(_WHOLE_ENDINGS)

    def _read(self, index: int) -> bytes:
        self._check()
        try:
            return self._images.read(index)
        except OSError as error:
            name = self._images.names[index]
            raise VideoError(f"reading {name} failed ({error.strerror}); try again") from error

    def _decode(self, index: int) -> av.VideoFrame | None:
        """Decode one image, or return None if it is damaged."""
        content = self._read(index)
        if content.startswith(TIFF_STARTS):
            frame = decode_tiff(content, self._images.names[index])
        else:
            frame = _decode_with_ffmpeg(content)
        if frame is not None:
            frame.pts = self._images.numbers[index] - self._images.numbers[0]
        return frame


def _decode_with_ffmpeg(content: bytes) -> av.VideoFrame | None:
    """Decode a JPEG, PNG or BMP image, or return None if it is damaged or is none of those."""
    if content[:2] not in _CODEC_BY_START:
        return None
    # With a new decoder each time, no image depends on which were decoded before it.
    decoder = av.CodecContext.create(_CODEC_BY_START[content[:2]], "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.options = {"max_pixels": str(MAX_FRAME_PX), "err_detect": "explode"}
    decoder.thread_count = 1
    try:
        frame = next(iter(decoder.decode(av.Packet(content))), None)
    except av.FFmpegError:
        return None
    return None if frame is None or frame.is_corrupt else frame
