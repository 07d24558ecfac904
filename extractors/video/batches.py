"""Gathers the frames that extraction needs into batches, as RGB crops and as grey frames."""

from collections.abc import Iterable, Iterator

from extractors.video.interface import (
    MAX_BATCH_BYTES,
    Frame,
    FrameBatch,
    NeededFrames,
    Pictures,
    PixelForms,
)
from extractors.video.pixels import Pixels, centre_crop, to_grey

_MAX_BATCH_FRAMES = 64  # needed or not, so that a sparse stream does not wait long for its batch


def in_batches(
    pictures: Iterable[tuple[range, Frame]], needed: NeededFrames, forms: PixelForms
) -> Iterator[FrameBatch]:
    """Render the needed frames of a video, and yield them many at a time.

    Args:
        pictures: Each picture, after the numbers of the frames that show it. One that no needed
            frame shows may be left out, unless it is the last.
        needed: The frames to render.
        forms: The forms in which their pixels are wanted.
    """

    def crop_of(picture: Frame) -> Pixels:
        return centre_crop(picture.rgb, forms.crop_px, forms.crop_px)

    batch = _GrowingBatch(needed.first_frame)
    last_picture, stop_frame = None, 0
    for frames, picture in pictures:
        for frame in frames:
            if frame not in needed:
                continue
            if not batch.has_room_for(frame):
                yield batch.finish(stop_frame=frame)
                batch = _GrowingBatch(frame)
            if frame % needed.period_frames in forms.rgb_phases:
                batch.rgb_crop_by_frame[frame] = crop_of(picture)
            if forms.grey:
                batch.grey_by_frame[frame] = to_grey(picture.rgb)
        last_picture, stop_frame = picture, frames.stop
    if last_picture is not None:
        yield batch.finish(stop_frame, last_rgb_crop=crop_of(last_picture))


class _GrowingBatch:
    def __init__(self, start_frame: int) -> None:
        self._start_frame = start_frame
        self.rgb_crop_by_frame: dict[int, Pixels] = {}
        self.grey_by_frame: dict[int, Pixels] = {}

    def has_room_for(self, frame: int) -> bool:
        """Tell whether a frame lies near enough, and one more picture of each form would fit."""
        size_bytes = sum(
            (len(pictures) + 1) * next(iter(pictures.values())).nbytes
            for pictures in (self.rgb_crop_by_frame, self.grey_by_frame)
            if pictures
        )
        return frame < self._start_frame + _MAX_BATCH_FRAMES and size_bytes <= MAX_BATCH_BYTES

    def finish(self, stop_frame: int, last_rgb_crop: Pixels | None = None) -> FrameBatch:
        rgb_crops, greys = (
            Pictures(list(pictures), list(pictures.values()))
            for pictures in (self.rgb_crop_by_frame, self.grey_by_frame)
        )
        return FrameBatch(stop_frame, rgb_crops, greys, last_rgb_crop)
