"""Decoding on an NVIDIA GPU's video engine, where it gives the software's pictures sooner."""

import itertools
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from time import perf_counter

from av.codec.hwaccel import HWAccel

from extractors.video.decoder import Video
from extractors.video.errors import VideoError
from extractors.video.footage import Size
from extractors.video.picture import Picture
from extractors.video.timeline import Timed

# These standards define every decoded bit. Older ones leave the rounding to the decoder.
_EXACT_CODECS = {"h264", "hevc", "vp9"}
# Below these, software is as quick as setting the engine up and copying its frames back.
_LEAST_PX, _LEAST_SECONDS = 1280 * 720, 20
_TRIAL_FRAMES = 32
_UNTIMED_FRAMES = 8  # of those, in which a decoder sets itself up
# The engine's CUDA context takes turns with the kernels, so a narrow win would be a loss.
_LEAST_SPEEDUP = 1.5

# The codecs and frame sizes at which the engine has lost a trial in this process.
_slower_for: set[tuple[str, int, int]] = set()


class _Trial:
    """What one decoder gives for a video's first frames, and how long it takes over them."""

    def __init__(self) -> None:
        self.fingerprints: list[tuple[Fraction, Fraction, int]] = []  # start, end and checksum
        self.seconds = 0.0

    def run(self, frames: Iterator[Timed[Picture]]) -> Iterator[Timed[Picture]]:
        """Pass the first frames on. The time that the caller takes over them is not counted."""
        started = perf_counter()
        for index, timed in enumerate(itertools.islice(frames, _TRIAL_FRAMES)):
            pixels = timed.frame.rgb
            if index >= _UNTIMED_FRAMES:
                self.seconds += perf_counter() - started
            checksum = zlib.crc32(pixels.tobytes())
            self.fingerprints.append((timed.start_seconds, timed.end_seconds, checksum))
            yield timed
            started = perf_counter()


class Decoder:
    """Opens videos. Only `seats` of them use the engine at once: a card may have just one, and
    the processor's cores should not idle behind it.
    """

    def __init__(self, seats: int) -> None:
        self.seats = threading.Semaphore(seats)
        self.frames_from_engine: list[int] = []  # of each video that has been closed

    def open(
        self,
        path: Path,
        check: Callable[[], None] = lambda: None,
        source_fps: Fraction | None = None,
    ) -> Video:
        """Open a video. `source_fps` serves a raw stream that states no frame rate.

        `check` may raise, to end a long stretch of decoding that yields no picture.
        """
        return _CheckedVideo(path, self, check, source_fps)


class _CheckedVideo(Video):
    """A video whose first frames both decode, as a trial, beside whatever else the GPU is doing.

    The engine goes on if it gave the same frames, and was faster. At any error or damage, software
    takes over.
    """

    def __init__(
        self, path: Path, decoder: Decoder, check: Callable[[], None], source_fps: Fraction | None
    ) -> None:
        super().__init__(path, check=check, source_fps=source_fps)
        self._decoder, self._seats = decoder, decoder.seats
        self._engine = ExitStack()
        self._engine_finished = False
        self._from_engine = 0

    def __exit__(self, *exception: object) -> None:
        self._engine.close()
        self._decoder.frames_from_engine.append(self._from_engine)
        super().__exit__(*exception)

    def shown(self, size: Size) -> Iterator[Timed[Picture]]:
        software = super().shown(size)
        with self._engine:
            if hardware := self._open_engine():
                frames = self._while_sound(hardware, size)
                by_engine, by_software = _Trial(), _Trial()
                # One after the other: the engine would go on working during software's turns.
                for _ in by_engine.run(frames):
                    pass
                yield from by_software.run(software)
                if self._engine_wins(by_engine, by_software):
                    for frame in frames:
                        self._from_engine += 1
                        yield frame
                    if self._engine_finished:
                        self.duration_seconds = hardware.duration_seconds
                        self.damage = hardware.damage
                        return
        for _ in itertools.islice(software, self._from_engine):
            pass
        yield from software

    @property
    def _kind(self) -> tuple[str, int, int]:
        codec = self._stream.codec_context
        return codec.name, codec.width, codec.height

    def _engine_wins(self, by_engine: _Trial, by_software: _Trial) -> bool:
        complete = len(by_engine.fingerprints) == _TRIAL_FRAMES
        if not complete or by_engine.fingerprints != by_software.fingerprints:
            return False
        faster = by_engine.seconds * _LEAST_SPEEDUP <= by_software.seconds
        if not faster:
            _slower_for.add(self._kind)
        return faster

    def _open_engine(self) -> Video | None:
        codec = self._stream.codec_context
        worthwhile = (
            codec.width * codec.height >= _LEAST_PX
            and (self.stated_seconds or _LEAST_SECONDS) >= _LEAST_SECONDS
            and self._kind not in _slower_for
        )
        if not (codec.name in _EXACT_CODECS and worthwhile and self._seats.acquire(blocking=False)):
            return None
        self._engine.callback(self._seats.release)
        try:
            engine = HWAccel("cuda", allow_software_fallback=False)
            video = Video(self._path, engine, self._check, self._source_fps)
            return self._engine.enter_context(video)
        except (VideoError, RuntimeError, ValueError):  # no driver, engine or such FFmpeg build
            return None

    def _while_sound(self, hardware: Video, size: Size) -> Iterator[Timed[Picture]]:
        with suppress(VideoError):
            for frame in hardware.shown(size):
                if hardware.damage:
                    return
                yield frame
            self._engine_finished = True  # damage that shows only now is the container's
