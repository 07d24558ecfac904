"""Holds the frames that a chunk is made of, and gathers their pixels for networks and for flow.

A picture is copied once in this process: from its batch to the array that goes to the device.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from extractors.backbones.streams import find_stream
from extractors.device.transfer import send_ahead
from extractors.video.interface import FrameBatch, FrameSource, NeededFrames, Pictures, PixelForms
from extractors.video.pixels import Pixels
from pipeline.extraction.sampling import picture_size
from pipeline.storage.recipes import StreamRecipe


class FrameBuffer:
    """A frame buffer is a window that moves forward over a video's frames.

    It keeps only the needed frames. Past the video's end, it holds the last picture.

    Args:
        video: The open video.
        recipes: The streams that the frames are for, which share a grid and a crop.
        needed: The frames that any of those streams sees.

    Attributes:
        frames_seen: How many of the video's frames the window has reached.
    """

    def __init__(
        self, video: FrameSource, recipes: Sequence[StreamRecipe], needed: NeededFrames
    ) -> None:
        self._needed = needed
        self._forms = _pixel_forms(recipes)
        self._batches = video.batches(recipes[0].fps, picture_size(recipes[0]), needed, self._forms)
        self._batch = FrameBatch(0, Pictures(), Pictures())  # the latest
        self._rgb_crops, self._greys = _PictureArray([]), _PictureArray([])
        self.frames_seen = 0

    def advance_to(self, frames: range) -> None:
        """Make these frames available, as far as the video has them, and let go of earlier ones."""
        needed = [frame for frame in frames if frame >= 0 and frame in self._needed]
        period_frames, rgb_phases = self._needed.period_frames, self._forms.rgb_phases
        rgb_frames = [frame for frame in needed if frame % period_frames in rgb_phases]
        self._rgb_crops = self._rgb_crops.moved_to(rgb_frames)
        self._greys = self._greys.moved_to(needed if self._forms.grey else [])
        while True:
            self._rgb_crops.fill_from(self._batch.rgb_crops)
            self._greys.fill_from(self._batch.greys)
            if self._batch.stop_frame >= frames.stop or not self._take_next_batch():
                break
        self.frames_seen = min(self._batch.stop_frame, frames.stop)
        if self._batch.last_rgb_crop is not None:
            self._rgb_crops.fill_the_rest(self._batch.last_rgb_crop)

    def has_pair(self, pair: int) -> bool:
        """Tell whether both frames of a pair lie within the video, as far as it has been seen."""
        return 0 <= pair < self.frames_seen - 1

    def rgb_crops(self, frames: Sequence[int], device: str) -> Tensor:
        """Send the central squares of some frames to a device, as uint8 (N, 3, crop, crop)."""
        crops = send_ahead(self._rgb_crops.select(frames), device)
        return crops.permute(0, 3, 1, 2)  # (N, H, W, 3) -> (N, 3, H, W)

    def grey_frames(self, frames: Sequence[int], device: str) -> Tensor:
        """Send some whole frames to a device in grey, as uint8 (N, H, W)."""
        return send_ahead(self._greys.select(frames), device)

    def _take_next_batch(self) -> bool:
        """Give the latest batch's pictures back for the next one's, and tell whether it exists."""
        emptied = replace(self._batch, rgb_crops=Pictures(), greys=Pictures())
        self._batch = next(self._batches, emptied)
        return self._batch is not emptied


class _PictureArray:
    """This is one array for the pictures of some frames, which is filled in their rising order."""

    def __init__(self, frames: list[int]) -> None:
        self._frames = frames
        self._pixels: Pixels = np.empty(0, np.uint8)  # The first picture tells the shape.
        self._filled_count = 0

    def moved_to(self, frames: list[int]) -> "_PictureArray":
        """Return an array for later frames, which starts with the pictures that both have."""
        moved, count = _PictureArray(frames), self._filled_count
        moved.fill_from(Pictures(self._frames[:count], self._pixels[:count]))
        return moved

    def fill_from(self, pictures: Pictures) -> None:
        """Copy those of some pictures that come next in this array."""
        if self._filled_count == len(self._frames):
            return
        start = bisect_left(pictures.frames, self._frames[self._filled_count])
        stop = bisect_right(pictures.frames, self._frames[-1])
        if start < stop:
            self._next_places(stop - start, pictures.pixels[0])[:] = pictures.pixels[start:stop]

    def fill_the_rest(self, picture: Pixels) -> None:
        """Give one picture to all frames that have none."""
        self._next_places(len(self._frames) - self._filled_count, picture)[:] = picture

    def select(self, frames: Sequence[int]) -> Pixels:
        """Return the pictures of some rising frames, with no copy if they lie side by side."""
        index_by_frame = dict(zip(self._frames, range(self._filled_count), strict=False))
        indices = [index_by_frame[frame] for frame in frames]
        run = range(indices[0], indices[-1] + 1)
        return self._pixels[run.start : run.stop] if indices == [*run] else self._pixels[indices]

    def _next_places(self, count: int, example: Pixels) -> Pixels:
        if self._filled_count == 0:
            self._pixels = np.empty((len(self._frames), *example.shape), np.uint8)
        self._filled_count += count
        return self._pixels[self._filled_count - count : self._filled_count]


def _pixel_forms(recipes: Sequence[StreamRecipe]) -> PixelForms:
    """Ask for a crop of each frame that an RGB stream sees, and for grey if a stream sees flow."""
    rgb_phases = frozenset(
        offset % recipe.stride_frames
        for recipe in recipes
        if not recipe.flow
        for offset in find_stream(recipe.stream, recipe.model).offsets(recipe.window_frames)
    )
    return PixelForms(recipes[0].crop_px, rgb_phases, grey=any(recipe.flow for recipe in recipes))
