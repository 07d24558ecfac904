"""decord in place of FFmpeg's own frames, for the files on which it keeps the same clock.

It numbers frames, and hides those that it cannot decode. So PyAV reads the packets' times first,
and decodes one frame to compare with. A file on which the two disagree is refused.
"""

import bisect
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import Colorspace

from extractors.video.decoder import Video
from extractors.video.errors import VideoError
from extractors.video.picture import Picture, Screen, colour_options

_FORMATS = ("mov", "matroska")  # the others have no index of presentation times
_COMPARED_PX = 16
_MOST_LEVELS = 4  # between the two decoders' first pictures, on average
_FROM_601_TO_709 = (
    (1.0864, -0.0723, -0.0141),
    (0.0965, 0.8451, 0.0584),
    (-0.0141, -0.0277, 1.0418),
)


def _refusal(reason: str) -> VideoError:
    return VideoError(f"decord cannot be trusted with it ({reason}); drop --decoder")


class DecordVideo(Video):
    def __init__(self, path: Path, check: Callable[[], None] = lambda: None) -> None:
        super().__init__(path, check=check)
        try:
            self._open(path)
        except VideoError:
            self.__exit__()
            raise

    def _open(self, path: Path) -> None:
        import decord

        if self._format not in _FORMATS:
            raise _refusal(f"{self._format} files")
        with Video(path) as plain:
            first = next(plain.shown(_COMPARED_PX)).frame
        packets = [(p.pts, p.duration, p.is_discard) for p in self._packets() if p is not None]
        if self._faulty or self._cut_short() or any(p[0] is None or p[2] for p in packets):
            raise _refusal("it is damaged, cut short or trimmed")
        self._positions.clear()
        self._stamps, self._next = sorted((pts or 0, length or 0) for pts, length, _ in packets), 0
        told = colour_options(first.source).get("src_colorspace", first.source.colorspace)
        self._matrix = np.array(_FROM_601_TO_709) if told == Colorspace.ITU709 else None
        try:
            self._reader = decord.VideoReader(str(path.absolute()), fault_tol=0)
        except (RuntimeError, decord.DECORDError) as error:
            raise _refusal("it cannot open it") from error
        if len(self._reader) != len(packets):
            raise _refusal(f"it counts {len(self._reader)} frames of {len(packets)}")
        ours = next(self._timed(Screen(_COMPARED_PX))).frame
        if not _alike(ours, first):
            raise _refusal("its picture differs in shape or colour")

    def _rewind(self) -> None:
        self._next = 0

    def _seek(self, pts: int) -> None:
        self._next = max(bisect.bisect(self._stamps, (pts, 0)) - 1, 0)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        import cv2
        from decord._ffi.base import DECORDError, DECORDLimitReachedError

        try:
            self._reader.seek_accurate(self._next)
            for pts, length in self._stamps[self._next :]:
                rgb = self._reader.next().asnumpy()
                rgb = rgb if self._matrix is None else cv2.transform(rgb, self._matrix)
                frame = av.VideoFrame.from_numpy_buffer(np.asarray(rgb, np.uint8), format="rgb24")
                frame.pts, frame.duration = pts, length
                yield frame
        except (DECORDError, DECORDLimitReachedError, StopIteration) as error:
            raise _refusal("a frame does not decode") from error


def _alike(ours: Picture, theirs: Picture) -> bool:
    same_shape = ours.rgb.shape == theirs.rgb.shape
    return same_shape and np.abs(ours.rgb.astype(int) - theirs.rgb).mean() <= _MOST_LEVELS
