"""Decodes on NVDEC, an NVIDIA GPU's video engine, where that gives the same pictures sooner."""

import itertools
import statistics
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from time import perf_counter

from av.codec.hwaccel import HWAccel

from extractors.video.decoder import Video
from extractors.video.interface import FrameSize, StopCheck, VideoError, never_stop
from extractors.video.sequential import TimedFrame

# These standards define every decoded bit. Older ones leave the rounding to the decoder.
_EXACT_CODECS = {"h264", "hevc", "vp9"}
# Below these, software is as quick as setting NVDEC up and copying its frames back.
_LEAST_PX, _LEAST_SECONDS = 1280 * 720, 20
_TRIAL_FRAMES = 32
_UNTIMED_FRAMES = 8  # the first of those, during which a decoder sets itself up

# NVDEC has lost a trial in this process for these codecs, widths and heights.
_slower_for: set[tuple[str, int, int]] = set()


class _Trial:
    """Notes what one decoder gives for a video's first frames, and how long each takes."""

    def __init__(self) -> None:
        self.fingerprints: list[tuple[Fraction, Fraction, int]] = []  # start, end and checksum
        self.frame_seconds: list[float] = []

    def run(self, frames: Iterator[TimedFrame]) -> Iterator[TimedFrame]:
        """Pass the first frames on. The time that the caller takes over them is not counted."""
        started = perf_counter()
        for index, timed in enumerate(itertools.islice(frames, _TRIAL_FRAMES)):
            pixels = timed.frame.rgb
            if index >= _UNTIMED_FRAMES:
                self.frame_seconds.append(perf_counter() - started)
            checksum = zlib.crc32(pixels.tobytes())
            self.fingerprints.append((timed.start_seconds, timed.end_seconds, checksum))
            yield timed
            started = perf_counter()


class NvdecVideo(Video):
    """This video is decoded by NVDEC, if that wins a trial against software on its first frames.

    The trial runs beside whatever else the GPU is doing. NVDEC goes on if it gave the same frames,
    and was faster. At any error or damage, software takes over. The arguments and errors
    are those of `Video`.

    Attributes:
        frames_from_nvdec: How many of the frames so far have come from NVDEC.
    """

    def __init__(
        self, path: Path, check: StopCheck = never_stop, source_fps: Fraction | None = None
    ) -> None:
        super().__init__(path, check=check, source_fps=source_fps)
        self.frames_from_nvdec = 0
        self._closing = ExitStack()
        self._nvdec_reached_the_end = False

    def __exit__(self, *exception: object) -> None:
        self._closing.close()
        super().__exit__(*exception)

    def timed_frames(self, size: FrameSize) -> Iterator[TimedFrame]:
        """Yield the same frames as software alone would."""
        software_frames = super().timed_frames(size)
        with self._closing:
            if hardware := self._open_nvdec():
                nvdec_frames = self._until_any_fault(hardware, size)
                by_nvdec, by_software = _Trial(), _Trial()
                # They go one after the other, or NVDEC would work on during software's turns.
                for _ in by_nvdec.run(nvdec_frames):
                    pass
                yield from by_software.run(software_frames)
                if self._nvdec_wins(by_nvdec, by_software):
                    for frame in nvdec_frames:
                        self.frames_from_nvdec += 1
                        yield frame
                    if self._nvdec_reached_the_end:
                        self.duration_seconds = hardware.duration_seconds
                        self.damage = hardware.damage
                        return
        yield from itertools.islice(software_frames, self.frames_from_nvdec, None)

    @property
    def _codec_and_size(self) -> tuple[str, int, int]:
        codec = self._stream.codec_context
        return codec.name, codec.width, codec.height

    def _nvdec_wins(self, by_nvdec: _Trial, by_software: _Trial) -> bool:
        is_complete = len(by_nvdec.fingerprints) == _TRIAL_FRAMES
        if not is_complete or by_nvdec.fingerprints != by_software.fingerprints:
            return False
        # NVDEC stalls whenever another process starts on the GPU, hence its median. Software's
        # frames differ by their type, and all count. No margin is needed: on an H100, a tie here
        # is a tie in the whole extraction.
        nvdec_seconds = statistics.median(by_nvdec.frame_seconds)
        is_faster = nvdec_seconds <= statistics.mean(by_software.frame_seconds)
        if not is_faster:
            _slower_for.add(self._codec_and_size)
        return is_faster

    def _open_nvdec(self) -> Video | None:
        """Open the file again for NVDEC, or return None if that is not possible or worthwhile."""
        codec_name, width_px, height_px = self._codec_and_size
        is_worth_a_trial = (
            codec_name in _EXACT_CODECS
            and width_px * height_px >= _LEAST_PX
            and (self.stated_seconds or _LEAST_SECONDS) >= _LEAST_SECONDS
            and self._codec_and_size not in _slower_for
        )
        if not is_worth_a_trial:
            return None
        try:
            nvdec = HWAccel("cuda", allow_software_fallback=False)
            video = Video(self._path, nvdec, self._check, self._source_fps)
        except (VideoError, RuntimeError, ValueError):  # The driver or FFmpeg has no NVDEC.
            return None
        return self._closing.enter_context(video)

    def _until_any_fault(self, hardware: Video, size: FrameSize) -> Iterator[TimedFrame]:
        with suppress(VideoError):
            for frame in hardware.timed_frames(size):
                if hardware.damage:
                    return
                yield frame
            self._nvdec_reached_the_end = True  # Damage that shows only now is the container's.
