"""Reads a stretch of a video's first sound track, as stereo at one rate."""

from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer

SOUND_HZ = 48_000
RUN_UP_SECONDS = 1  # sound is decoded from so much earlier, for the decoder to settle

_MOST_LAG_SECONDS = 5  # a file stores sound at most this far behind its picture
_ROUNDING_SAMPLES = SOUND_HZ // 500  # containers round times, which must not cut the sound up


def has_sound(container: InputContainer) -> bool:
    """Tell whether a file has a first sound track that can be decoded."""
    tracks = container.streams.audio
    return bool(tracks) and tracks[0].codec_context is not None


def sound_between(
    container: InputContainer, start_seconds: float, end_seconds: float
) -> Iterator[av.AudioFrame]:
    """Yield a stretch, by the file's clock, as frames whose times count samples from its start.

    The container must be at least `RUN_UP_SECONDS` before the stretch. A gap yields nothing.
    """
    length_samples = round((end_seconds - start_seconds) * SOUND_HZ)
    written_to = 0  # like `position`, in samples from the start of the stretch
    for frame in _resampled(container, start_seconds - RUN_UP_SECONDS, end_seconds):
        position = written_to
        if frame.time is not None:
            position = round((frame.time - start_seconds) * SOUND_HZ)
        if written_to and abs(position - written_to) <= _ROUNDING_SAMPLES:
            position = written_to
        if position >= length_samples:
            return
        kept = slice(max(written_to - position, 0), length_samples - position)
        samples = np.ascontiguousarray(frame.to_ndarray()[:, kept], np.float32)  # (2, N)
        if samples.size:
            piece = av.AudioFrame.from_ndarray(samples, "fltp", "stereo")
            piece.sample_rate = SOUND_HZ
            piece.pts = max(position, written_to)
            written_to = piece.pts + piece.samples
            yield piece


def _resampled(
    container: InputContainer, start_seconds: float, end_seconds: float
) -> Iterator[av.AudioFrame]:
    """Yield the sound from about a time on, until the picture is well past another.

    It also ends where the file's clock restarts.
    """
    track, resampler = container.streams.audio[0], av.AudioResampler("fltp", "stereo", SOUND_HZ)
    latest_seconds = -np.inf
    for packet in container.demux(track, *container.streams.video):
        is_sound = packet.stream_index == track.index
        if packet.pts is not None and packet.time_base:
            seconds = float(packet.pts * packet.time_base)
            if seconds > end_seconds + _MOST_LAG_SECONDS or (is_sound and seconds < latest_seconds):
                return
            if is_sound:
                latest_seconds = seconds - RUN_UP_SECONDS
            if seconds + float((packet.duration or 0) * packet.time_base) < start_seconds:
                continue
        if is_sound or (not packet.size and packet.stream is track):
            for frame in track.decode(packet):
                yield from resampler.resample(frame)
