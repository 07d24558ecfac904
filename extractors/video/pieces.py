"""Converts a video for browsers, a second at a time and in any order.

Each piece is a fragmented MP4 that starts at 0 with a key frame. Laid end to end, the pieces show
every frame at its time on extraction's clock, with no gap in picture or sound.
"""

import io
import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
from av.container import OutputContainer

from extractors.video.container import BROADCAST_FORMATS
from extractors.video.encoder import Encoder
from extractors.video.excerpts import SeekableVideo
from extractors.video.interface import StopCheck
from extractors.video.playback import (
    PIECE_SECONDS,
    ClockSurvey,
    FrameTimes,
    Piece,
    PieceCodec,
    Playback,
)
from extractors.video.sound import SOUND_HZ

_LONG_SIDE_PX, _SHORT_SIDE_PX = 1920, 1080  # a larger picture is shrunk to fit
_ENCODERS = {
    "h264": ("libx264", {"crf": "23", "preset": "ultrafast", "tune": "zerolatency", "g": "9999"}),
    "vp9": (
        "libvpx-vp9",
        {"crf": "28", "b": "0", "deadline": "realtime", "cpu-used": "8", "row-mt": "1"}
        | {"lag-in-frames": "0", "g": "9999"},
    ),
}
_FRAGMENTED = {"movflags": "empty_moov+default_base_moof+frag_custom", "use_editlist": "0"}
_EXACT_SECONDS = Fraction(1, 2000)  # browsers disagree on the times of a file that starts later
_MOST_MEASURED_BYTES = 2**26  # a file that states no sure length is read through if it is smaller
_LONGEST_SECONDS = 240 * 3600

_OPUS_FRAME_SAMPLES = 960
_OPUS_DELAY_SAMPLES = 312
_OPUS_RUN_UP_FRAMES = 5  # encoded and dropped, so that a piece takes up where the last left off


class PlayableVideo(SeekableVideo):
    """This video serves a player. Kept open, it converts consecutive pieces in one pass."""

    def take_up(self, survey: ClockSurvey, check: StopCheck) -> None:
        """Go on for another request, which brings its own check and the latest survey."""
        survey.runs = survey.runs or self.survey.runs[:1]
        self.survey, self._check = survey, check

    def playback(self) -> Playback:
        """Describe the video to a player."""
        stream = self._stream
        # Fragments are slow to seek in, and browsers differ over edit lists that drop frames.
        is_plain = self._format != "mov" or len(stream.index_entries) == stream.frames
        starts_at_zero = abs(self._first_seconds) < _EXACT_SECONDS
        is_direct = self.plays_in_browsers() and is_plain and starts_at_zero
        return Playback(is_direct, self._length_seconds(), self._has_sound)

    def piece(self, index: int, codec: PieceCodec, with_sound: bool) -> Piece:
        """Convert the piece that starts at `index * PIECE_SECONDS`. Past the end, it is empty."""
        start_seconds = index * PIECE_SECONDS
        end_seconds = Fraction(start_seconds + PIECE_SECONDS)
        frames = self.frames_from(start_seconds, _fitted_size)
        timed = next(frames)
        while timed.end_seconds <= start_seconds and (following := next(frames, None)):
            timed = following
        if timed.end_seconds <= start_seconds:
            times = FrameTimes([float(timed.start_seconds)], None)
            return Piece(b"", times, float(timed.end_seconds))

        with_sound = with_sound and self._has_sound
        file, starts, following = io.BytesIO(), [], None
        with av.open(file, "w", format="mp4", container_options=_FRAGMENTED) as container:
            picture = timed.frame.for_encoding()
            encoder = Encoder(container, (picture.height, picture.width), *_ENCODERS[codec])
            sound = _add_sound_track(container) if with_sound else None
            while True:
                starts.append(float(timed.start_seconds))
                appears = max(timed.start_seconds - start_seconds, Fraction(0))
                leaves = min(timed.end_seconds, end_seconds) - start_seconds
                encoder.show_frame(picture, float(appears), float(leaves))
                if timed.end_seconds > end_seconds or not (following := next(frames, None)):
                    break
                if following.start_seconds >= end_seconds:
                    break
                timed, picture = following, following.frame.for_encoding()
            encoder.flush()
            is_last = timed.end_seconds <= end_seconds and following is None
            if sound:
                length_seconds = min(timed.end_seconds, end_seconds) - start_seconds
                container.mux(list(self._opus_packets(sound, start_seconds, length_seconds)))
        last_seconds = float(timed.end_seconds)
        times = FrameTimes(starts, None if is_last else last_seconds)
        return Piece(file.getvalue(), times, last_seconds if is_last else None)

    def stored_times(self, index: int) -> FrameTimes:
        """Return the times of one piece's frames, without decoding, if the file plays directly."""
        start_seconds, end_seconds = index * PIECE_SECONDS, (index + 1) * PIECE_SECONDS
        self._latest, starts = None, list[float]()
        for run_up_seconds in (0, 2, start_seconds):
            starts = self._packet_starts(start_seconds - run_up_seconds, end_seconds)
            if starts and starts[0] <= start_seconds:
                break
        earlier = [start for start in starts if start <= start_seconds][-1:]
        within = [start for start in starts if start_seconds < start < end_seconds]
        later = (start for start in starts if start >= end_seconds)
        return FrameTimes(earlier + within or [0.0], next(later, None))

    def _packet_starts(self, from_seconds: int, past_seconds: int) -> list[float]:
        """List the frames' times from a key frame until the first after some time is among them."""
        time_base, starts, first_after = self._stream.time_base or 0, [], math.inf
        with suppress(av.FFmpegError):
            self._seek(int(max(from_seconds, 0) / time_base))
            for packet in self._packets():
                if packet is None or (packet.dts or 0) * time_base > first_after:
                    break
                if packet.pts is not None and not packet.is_discard:
                    starts.append(float(packet.pts * time_base))
                    if starts[-1] >= past_seconds:
                        first_after = min(first_after, starts[-1])
        return sorted(starts)

    def _length_seconds(self) -> float:
        """Return the length as nearly as it is quickly known, or 0."""
        is_small = self._path.stat().st_size <= _MOST_MEASURED_BYTES
        if self._format in BROADCAST_FORMATS and (is_small or self._is_known_to_be_steady):
            for timed in self.frames_from(_LONGEST_SECONDS, _fitted_size):
                length_seconds = float(timed.end_seconds)
            return length_seconds
        stream = self._stream
        if stream.duration and stream.time_base and self._format not in ("avi", "asf"):
            end_seconds = ((stream.start_time or 0) + stream.duration) * stream.time_base
            return max(float(end_seconds - self._origin_seconds), 0)
        if self.stated_seconds or not is_small:
            return self.stated_seconds or 0
        self._latest = None
        self._rewind()
        period_seconds = 1 / self._source_fps if self._source_fps else self.clock.period_seconds
        return float(sum(packet is not None for packet in self._packets()) * period_seconds)

    def _opus_packets(
        self, stream: av.AudioStream, start_seconds: int, length_seconds: Fraction
    ) -> Iterator["av.Packet[av.AudioStream]"]:
        """Yield sound that fills a piece. What is missing or damaged is silence."""
        count = math.ceil(length_seconds * SOUND_HZ / _OPUS_FRAME_SAMPLES)
        lead_samples = _OPUS_RUN_UP_FRAMES * _OPUS_FRAME_SAMPLES - _OPUS_DELAY_SAMPLES
        samples = np.zeros((2, (_OPUS_RUN_UP_FRAMES + count) * _OPUS_FRAME_SAMPLES), np.float32)
        from_seconds = start_seconds - lead_samples / SOUND_HZ
        with suppress(av.FFmpegError, ValueError):  # a track may change its layout midway
            for part in self._sound(from_seconds, from_seconds + samples.shape[1] / SOUND_HZ):
                position = part.pts or 0
                samples[:, position : position + part.samples] = part.to_ndarray()
        frame = av.AudioFrame.from_ndarray(samples, "fltp", "stereo")
        frame.sample_rate, frame.pts = SOUND_HZ, 0
        packets = itertools.islice(stream.encode(frame), _OPUS_RUN_UP_FRAMES, None)
        for number, packet in enumerate(packets):
            packet.pts = packet.dts = number * _OPUS_FRAME_SAMPLES
            yield packet


def _add_sound_track(container: OutputContainer) -> av.AudioStream:
    """Add a track of Opus, which every browser decodes, and whose frames divide a second evenly."""
    options = {"b": "64k", "compression_level": "3"}
    return container.add_stream("libopus", SOUND_HZ, options=options, layout="stereo")


def _fitted_size(height_px: Fraction, width_px: Fraction) -> tuple[int, int]:
    short_px, long_px = sorted((height_px, width_px))
    scale = min(_LONG_SIDE_PX / long_px, _SHORT_SIDE_PX / short_px, Fraction(1))
    return 2 * max(round(height_px * scale / 2), 1), 2 * max(round(width_px * scale / 2), 1)
