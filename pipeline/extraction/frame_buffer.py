"""Holds the frames that a chunk is made of, and gathers their pixels for networks and for flow."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from extractors.device.transfer import send_ahead
from extractors.video.interface import Frame, FrameSource, NeededFrames
from extractors.video.pixels import Pixels, centre_crop, to_grey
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
        self._pictures = video.frames(recipes[0].fps, picture_size(recipes[0]), needed)
        self._crop_px = recipes[0].crop_px
        self._needed = needed
        self._rgb_by_frame: dict[int, Pixels] = {}
        self._last_picture: Frame | None = None
        self.frames_seen = 0

    def advance_to(self, frames: range) -> None:
        """Make these frames available, as far as the video has them, and let go of earlier ones."""
        self._rgb_by_frame = {
            frame: rgb for frame, rgb in self._rgb_by_frame.items() if frame >= frames.start
        }
        while self.frames_seen < frames.stop and (picture := next(self._pictures, None)):
            if self.frames_seen >= frames.start and self.frames_seen in self._needed:
                self._rgb_by_frame[self.frames_seen] = picture.rgb
            self._last_picture = picture
            self.frames_seen += 1

    def has_pair(self, pair: int) -> bool:
        """Tell whether both frames of a pair lie within the video, as far as it has been seen."""
        return 0 <= pair < self.frames_seen - 1

    def rgb_crops(self, frames: Sequence[int], device: str) -> Tensor:
        """Send the central squares of some frames to a device, as uint8 (N, 3, crop, crop)."""
        crops = [centre_crop(self._rgb(frame), self._crop_px, self._crop_px) for frame in frames]
        stacked = send_ahead(np.stack(crops), device)
        return stacked.permute(0, 3, 1, 2)  # (N, H, W, 3) -> (N, 3, H, W)

    def grey_frames(self, frames: Sequence[int], device: str) -> Tensor:
        """Send some whole frames to a device in grey, as uint8 (N, H, W)."""
        return send_ahead(np.stack([to_grey(self._rgb(frame)) for frame in frames]), device)

    def _rgb(self, frame: int) -> Pixels:
        assert self._last_picture is not None
        return self._rgb_by_frame[frame] if frame < self.frames_seen else self._last_picture.rgb
