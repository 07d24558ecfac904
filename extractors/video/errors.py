"""The one error of this package, apart so that catching it does not load FFmpeg."""


class VideoError(Exception):
    """A file that gives no usable picture. The message says why, in one line."""
