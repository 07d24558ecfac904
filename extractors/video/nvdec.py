"""Decoding on an NVIDIA GPU's video engine, for as long as it gives the software's pictures."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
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
_COMPARED_FRAMES = 32


def _same(ours: Timed[Picture], theirs: Timed[Picture]) -> bool:
    same_time = (ours.start_seconds, ours.end_seconds) == (theirs.start_seconds, theirs.end_seconds)
    return same_time and np.array_equal(ours.frame.rgb, theirs.frame.rgb)


class Decoder:
    """Opens videos. Only `seats` of them use the engine at once: a card may have just one, and
    the processor's cores should not idle behind it.
    """

    def __init__(self, seats: int) -> None:
        self.seats = threading.Semaphore(seats)
        self.frames_from_engine: list[int] = []  # of each video that has been closed

    def open(self, path: Path, check: Callable[[], None] = lambda: None) -> Video:
        """`check` may raise, to end a long stretch of decoding that yields no picture."""
        return _CheckedVideo(path, self, check)


class _CheckedVideo(Video):
    """Both decode the first frames. At any difference, error or damage, software takes over."""

    def __init__(self, path: Path, decoder: Decoder, check: Callable[[], None]) -> None:
        super().__init__(path, check=check)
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
            hardware = self._open_engine()
            frames = self._while_sound(hardware, size) if hardware else iter(())
            agreed = 0
            for theirs, ours in zip(
                itertools.islice(frames, _COMPARED_FRAMES), software, strict=False
            ):
                yield ours
                if not _same(ours, theirs):
                    break
                agreed += 1
            if hardware and agreed == _COMPARED_FRAMES:
                for frame in frames:
                    self._from_engine += 1
                    yield frame
                if self._engine_finished:
                    self.duration_seconds, self.damage = hardware.duration_seconds, hardware.damage
                    return
        for _ in itertools.islice(software, self._from_engine):
            pass
        yield from software

    def _open_engine(self) -> Video | None:
        codec = self._stream.codec_context
        worthwhile = codec.width * codec.height >= _LEAST_PX and (
            (self.stated_seconds or _LEAST_SECONDS) >= _LEAST_SECONDS
        )
        if not (codec.name in _EXACT_CODECS and worthwhile and self._seats.acquire(blocking=False)):
            return None
        self._engine.callback(self._seats.release)
        try:
            engine = HWAccel("cuda", allow_software_fallback=False)
            return self._engine.enter_context(Video(self._path, engine, self._check))
        except (VideoError, RuntimeError, ValueError):  # no driver, engine or such FFmpeg build
            return None

    def _while_sound(self, hardware: Video, size: Size) -> Iterator[Timed[Picture]]:
        with suppress(VideoError):
            for frame in hardware.shown(size):
                if hardware.damage:
                    return
                yield frame
            self._engine_finished = True  # damage that shows only now is the container's
