"""The errors of this package, apart so that catching them does not load FFmpeg."""


class VideoError(Exception):
    """A file that gives no usable picture. The message says why, in one line."""


class MissingRateError(VideoError):
    """A raw stream states no frame rate, and none was given for it."""


class RegionError(VideoError):
    """The region to cut out does not lie inside the picture."""
