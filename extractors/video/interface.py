"""Defines what callers ask of a video decoder, and the errors that they get back.

Importing this module loads neither FFmpeg nor OpenCV.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self

if TYPE_CHECKING:
    from extractors.video.pixels import Pixels

MAX_FLOW_SIDE_PX = 8192
MAX_BATCH_BYTES = 2**22  # Only a batch of very large pictures has more.

_MOST_GAPS_NAMED = 3
_JOINED_GAPS_SECONDS = 0.5  # damaged stretches that lie closer than this are reported as one


class VideoError(Exception):
    """A file gives no usable picture. The message says why, and what to do, in one line."""


class MissingRateError(VideoError):
    """A raw stream states no frame rate, and none was given for it."""


class RegionError(VideoError):
    """The region to cut out does not lie inside the picture."""


# Long work calls such a function often. It returns to let the work go on, or raises to stop it.
StopCheck = Callable[[], None]


def never_stop() -> None:
    """Let the work go on: this is the `StopCheck` of work that nothing interrupts."""


@dataclass(frozen=True)
class Region:
    """A region is a rectangle in the pixels that a player shows, from the top left corner."""

    x_px: int
    y_px: int
    width_px: int
    height_px: int

    def __str__(self) -> str:
        return f"{self.x_px},{self.y_px},{self.width_px},{self.height_px}"


@dataclass(frozen=True)
class Resize:
    """This says how frames are scaled for a network.

    Attributes:
        short_side_px: The length of the scaled frame's shorter side.
        bicubic: Whether to interpolate bicubically, and not bilinearly.
        squashed: Whether the longer side gets the same length, which changes the aspect ratio.
        region: The part of the picture that is cut out before it is scaled; None for all of it.
    """

    short_side_px: int
    bicubic: bool = False
    squashed: bool = False
    region: Region | None = None

    def __call__(self, height_px: Fraction, width_px: Fraction) -> tuple[int, int]:
        """Return the scaled height and width of a frame that a player shows at this size."""
        if self.squashed:
            return self.short_side_px, self.short_side_px
        scale = self.short_side_px / min(height_px, width_px)
        return round(height_px * scale), round(width_px * scale)


@dataclass(frozen=True)
class DenseflowResize:
    """This says how frames are scaled for flow files, by the rules of denseflow's options.

    A side of 0 is not given. With only one of width and height, the aspect ratio is kept. A short
    side only ever shrinks a frame. With none of the three, frames keep the size a player shows.
    """

    short_side_px: int = 0
    width_px: int = 0
    height_px: int = 0

    def __call__(self, height_px: Fraction, width_px: Fraction) -> tuple[int, int]:
        """Return the scaled height and width of a frame that a player shows at this size.

        Raises:
            VideoError: If either would be over `MAX_FLOW_SIDE_PX`.
        """
        scale = Fraction(1)
        if self.short_side_px:
            scale = min(self.short_side_px / min(height_px, width_px), scale)
        elif self.width_px:
            scale = self.width_px / width_px
        elif self.height_px:
            scale = self.height_px / height_px

        def scaled(side_px: Fraction) -> int:
            return max(int(side_px * scale + Fraction(1, 2)), 1)  # halves round up

        shape = self.height_px or scaled(height_px), self.width_px or scaled(width_px)
        if max(shape) > MAX_FLOW_SIDE_PX:
            raise VideoError(f"its flow would be over {MAX_FLOW_SIDE_PX} px long; give --new-short")
        return shape


# The size of decoded frames: a short side in pixels, or a function (such as a `Resize`) from the
# height and width that a player shows to the height and width to scale to.
FrameSize = int | Callable[[Fraction, Fraction], tuple[int, int]]


@dataclass
class Damage:
    """This collects the stretches of a video that are damaged or missing, frame by frame.

    Attributes:
        gaps: The start and end of each stretch, in seconds on a player's clock.
        spreading: Whether the latest frame is damaged. Later frames are predicted from it, so the
            damage spreads until the next key frame.
    """

    gaps: list[tuple[float, float]] = field(default_factory=list)
    spreading: bool = False

    def add_frame(
        self, start_seconds: float, end_seconds: float, is_damaged: bool, is_key_frame: bool
    ) -> None:
        """Take in the next frame that is displayed."""
        self.spreading = is_damaged or (self.spreading and not is_key_frame)
        if not self.spreading:
            return
        if self.gaps and start_seconds <= self.gaps[-1][1] + _JOINED_GAPS_SECONDS:
            start_seconds, _ = self.gaps.pop()
        self.gaps.append((start_seconds, end_seconds))

    def __str__(self) -> str:
        """Name the first few stretches. The text is empty if there are none."""
        if not self.gaps:
            return ""
        stretches = [
            f"{start:.1f} to {max(end, start + 0.1):.1f} s"
            for start, end in self.gaps[:_MOST_GAPS_NAMED]
        ]
        unnamed_count = len(self.gaps) - len(stretches)
        rest = f" and {unnamed_count} more" if unnamed_count else ""
        return f"damaged from about {', '.join(stretches)}{rest}"


@dataclass(frozen=True)
class ResumePoint:
    """A resume point names a frame from which an interrupted decoding can go on.

    Unfinished cache entries store these fields by name.

    Attributes:
        frame: The first frame of the resampled video that shows this picture.
        start_seconds: When the picture appears, on a player's clock.
        pts: Its presentation time stamp in the file, which is where to seek to.
        identity: Its packet's position in bytes, its length in seconds and its pixels' CRC-32. A
            seek is trusted only if it meets a frame with the same three.
        damage: The damage found up to and including this frame.
    """

    frame: int
    start_seconds: Fraction
    pts: int | None
    identity: tuple[int | None, str, int]
    damage: Damage


@dataclass(frozen=True)
class NeededFrames:
    """This says which frames of the resampled video will be looked at. No other is scaled.

    `frame in needed` is true from `first_frame` on, where `frame % period_frames` is in `phases`.
    Decoding starts at `resume_point`, if there is one, which lies at or before `first_frame`. With
    `guesses_start` it starts at `first_frame`, at a time that the file's clock gives. A resume
    point is made at each picture that one of `resume_frames` shows.
    """

    period_frames: int
    phases: frozenset[int]
    first_frame: int = 0
    resume_point: ResumePoint | None = None
    resume_frames: range = range(0)
    guesses_start: bool = False

    def __contains__(self, frame: int) -> bool:
        return frame >= self.first_frame and frame % self.period_frames in self.phases

    def includes_any(self, frames: range) -> bool:
        """Tell whether any of these frames is needed."""
        return any(map(self.__contains__, frames))


@dataclass(frozen=True)
class PixelForms:
    """This says in which forms the pixels of needed frames are wanted.

    Attributes:
        crop_px: The side of the central square that is cut out in RGB.
        rgb_phases: Those of the `NeededFrames.phases` at which that square is wanted.
        grey: Whether every needed frame is wanted whole and in grey, for optical flow.
    """

    crop_px: int
    rgb_phases: frozenset[int]
    grey: bool


@dataclass(frozen=True)
class Pictures:
    """This holds the rising numbers of some frames, and a picture of one shape for each."""

    frames: list[int] = field(default_factory=list)
    pixels: "list[Pixels] | Pixels" = field(default_factory=list)

    @property
    def size_bytes(self) -> int:
        """The size of all the pictures together."""
        return sum(picture.nbytes for picture in self.pixels)


@dataclass(frozen=True)
class FrameBatch:
    """A batch holds the needed frames from where the batch before it stopped.

    Attributes:
        stop_frame: The first frame that it does not cover. The video has all earlier ones.
        rgb_crops: Each is uint8 (crop, crop, 3).
        greys: Each is uint8 (H, W).
        last_rgb_crop: In the video's last batch, the crop of its last frame, needed or not.
    """

    stop_frame: int
    rgb_crops: Pictures
    greys: Pictures
    last_rgb_crop: "Pixels | None" = None


class Frame(Protocol):
    """A frame of a video has pixels, which may be computed only when they are asked for."""

    @property
    def rgb(self) -> "Pixels":
        """The pixels, as uint8 (H, W, 3)."""


class FrameSource(Protocol):
    """A frame source is what feature extraction needs of a video, whatever decodes it."""

    @property
    def duration_seconds(self) -> float:
        """The video's length, which is final once `batches` has run out."""

    @property
    def damage(self) -> str | None:
        """Where the video is damaged, in words, or None. It is final at the same time."""

    @property
    def resume_points(self) -> Sequence[ResumePoint]:
        """The latest few resume points, oldest first. A source need not make any."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...

    def batches(
        self, fps: Fraction, size: FrameSize, needed: NeededFrames, forms: PixelForms
    ) -> Iterator[FrameBatch]:
        """Yield the needed ones of the frames on screen at 0, 1 / fps, 2 / fps and so on.

        A batch's pictures may be overwritten as soon as the next batch is asked for.
        """


# Opens a file, given a stop check and the frame rate to assume if it is a raw stream with none.
VideoOpener = Callable[[Path, StopCheck, Fraction | None], FrameSource]
