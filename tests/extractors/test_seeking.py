"""Tests that a seek gives what a pass from the start gives, and that pieces keep that clock."""

import io
import random
import zlib
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from extractors.video import stamps
from extractors.video.decoder import Video
from extractors.video.pieces import PlayableVideo
from extractors.video.playback import ClockSurvey
from tests.videos import (
    blank_the_middle,
    flat,
    number_in,
    numbered,
    remux,
    watch,
    with_sound,
    write_raw_stream_without_rate,
    write_video,
)

OPEN_GOP = {"x264-params": "keyint=20:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}
MPEG = {"g": "15", "bf": "2"}
CODEC_BY_NAME = {
    "open-gop.avi": ("libx264", OPEN_GOP),
    "open-gop.mp4": ("libx264", OPEN_GOP),
    "open-gop.ts": ("libx264", OPEN_GOP),
    "b-frames.avi": ("mpeg4", MPEG),
    "a.wmv": ("wmv2", {"g": "20"}),
    "a.m2ts": ("mpeg2video", MPEG),
    "a.mpg": ("mpeg2video", MPEG),
    "a.vob": ("mpeg2video", MPEG),
}
VARYING_TICKS = [*range(20), *range(20, 80, 3), *range(130, 170)]


def write(name, count=300):
    codec, options = CODEC_BY_NAME[name]
    return write_video(Path(name), numbered(count), codec=codec, options=options)


def identity(timed):
    return timed.start_seconds, timed.end_seconds, zlib.crc32(timed.frame.rgb)


def check_seeks(path, survey=None):
    """Compare seeks in any order with one pass, and return the most frames that one ran up."""
    with Video(path) as video:
        expected = list(map(identity, video.timed_frames(24)))
    end_seconds, run_ups = float(expected[-1][1]), []
    times = [end_seconds - 0.01, *(random.Random(k).uniform(0, end_seconds) for k in range(15)), 0]
    with PlayableVideo(path, survey=survey) as video:
        for seconds in times:
            frames = enumerate(video.frames_from(seconds, 24))
            run_up, timed = next(pair for pair in frames if pair[1].end_seconds > seconds)
            assert identity(timed) == next(frame for frame in expected if frame[1] > seconds)
            run_ups.append(run_up)
    return max(run_ups)


@pytest.mark.parametrize("name", CODEC_BY_NAME)
def test_a_seek_finds_the_right_frame_from_nearby(name):
    assert check_seeks(write(name)) < 100


@pytest.mark.parametrize(("name", "packet_bytes"), [("open-gop.ts", 188), ("a.mpg", 2048)])
def test_seeks_follow_a_clock_that_restarts(name, packet_bytes, monkeypatch):
    monkeypatch.setattr(stamps, "_SURVEY_BLOCK_BYTES", 5000)
    path = write(name)
    whole = path.read_bytes()
    third = len(whole) // 3 // packet_bytes * packet_bytes
    path.write_bytes(whole[:third] + whole + whole[2 * third :])  # the last starts between keys
    with Video(path) as video:
        length_seconds = float(list(video.timed_frames(16))[-1].end_seconds)
    survey = ClockSurvey(longest_seconds=length_seconds + 0.6)
    assert check_seeks(path, survey) < 150
    assert len(survey.runs) == 3


def test_a_seek_into_an_avis_lost_frames_keeps_the_clock():
    path = write_video(Path("a.avi"), numbered(100), codec="mjpeg", pix_fmt="yuvj420p")
    numbers = list(map(number_in, watch(blank_the_middle(path))[0]))
    lost = [k for k, number in enumerate(numbers) if number != k]
    assert len(lost) > 5
    with PlayableVideo(path) as video:
        for k in reversed(lost):
            after = next(
                timed
                for timed in video.frames_from(k / 25, 96)
                if timed.start_seconds > k / 25 + 0.01
            )
            assert after.start_seconds * 25 in (lost[0], lost[-1] + 1)


def test_a_known_length_spares_the_survey_and_stamps_may_wrap():
    path = remux(write("open-gop.mp4"), Path("a.ts"), shift_seconds=2**33 / 90_000 - 5)
    for longest_seconds in (12.6, None):
        survey = ClockSurvey(longest_seconds)
        assert check_seeks(path, survey) < 100
        assert bool(survey.read_to_bytes) == (longest_seconds is None)


def pieces_of(video, codec="h264", with_sound=False):
    pieces = [video.piece(0, codec, with_sound)]
    while pieces[-1].video_end_seconds is None:
        pieces.append(video.piece(len(pieces), codec, with_sound))
    return pieces


@pytest.mark.parametrize("codec", ["h264", "vp9"])
def test_pieces_show_each_frame_at_its_time_with_no_gap(codec):
    picture = write_video(Path("a.mp4"), numbered(80), ticks=VARYING_TICKS)
    path = with_sound(picture, Path("a.mkv"), 1.5, 3)
    with PlayableVideo(path) as video:
        pieces = pieces_of(video, codec, with_sound=True)
        assert video.piece(3, codec, True) == pieces[3]
        assert video.piece(99, codec, True).mp4 == b""
    shown = []  # at each fiftieth of a second
    for piece in pieces:
        with av.open(io.BytesIO(piece.mp4)) as container:
            frames, stream = list(container.decode(video=0)), container.streams.video[0]
            ends_seconds = [
                *(frame.time for frame in frames[1:]),
                stream.duration * stream.time_base,
            ]
        for frame, end_seconds in zip(frames, ends_seconds, strict=True):
            assert round(50 * frame.time) == len(shown) % 50
            count = round(50 * (end_seconds - frame.time))
            shown += count * [number_in(frame.to_ndarray(format="rgb24"))]
    assert shown == list(map(number_in, watch(path, 50)[0]))
    assert pieces[-1].video_end_seconds == pytest.approx(8.3)


def test_stored_times_are_those_of_the_pieces():
    path = write_video(Path("a.mp4"), numbered(80), ticks=VARYING_TICKS, options=OPEN_GOP)
    with PlayableVideo(path) as video:
        assert video.playback().is_direct
        stored = [video.stored_times(index) for index in range(7)]
        assert stored == [piece.times for piece in pieces_of(video)]


def test_a_raw_stream_takes_the_rate_that_is_given():
    path = write_raw_stream_without_rate(Path("a.hevc"), numbered(30))
    with PlayableVideo(path, source_fps=Fraction(10)) as video:
        assert video.playback().duration_seconds == 3
        assert video.piece(2, "h264", False).times.starts == [k / 10 for k in range(20, 30)]


@pytest.mark.parametrize(("codec", "pix_fmt"), [("mjpeg", "yuvj422p"), ("mpeg4", "yuv420p")])
@pytest.mark.parametrize("shape", [(48, 64), (1200, 1600)])
def test_a_piece_has_the_colours_of_the_video_and_fits_1080p(codec, pix_fmt, shape):
    path = write_video(Path("a.avi"), flat((200, 40, 90), 1, *shape), codec=codec, pix_fmt=pix_fmt)
    with PlayableVideo(path) as video:
        Path("piece.mp4").write_bytes(video.piece(0, "h264", False).mp4)
    assert np.abs(watch(Path("piece.mp4"))[0][0].astype(int) - watch(path)[0][0]).max() <= 4
    with av.open("piece.mp4") as container:
        assert container.streams.video[0].height == min(shape[0], 1080)


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_the_sound_of_pieces_joins_up_in_time(name):
    seconds = np.arange(4 * 48_000) / 48_000
    sweep = np.sin(2 * np.pi * (100 + 20 * seconds) * seconds).astype(np.float32) / 2
    with av.open(name, "w") as container:
        picture = container.add_stream("mpeg4", 25, width=64, height=48)
        sound = container.add_stream("pcm_s16le", 48_000, layout="stereo")
        for k, samples in enumerate(sweep.reshape(100, -1)):
            frame = av.AudioFrame.from_ndarray(np.stack([samples, samples]), "fltp", "stereo")
            frame.sample_rate, frame.pts = 48_000, k * len(samples)
            container.mux(picture.encode(av.VideoFrame.from_ndarray(flat(0)[0], format="rgb24")))
            container.mux(sound.encode(frame))
        container.mux(picture.encode(None))
    decoder, heard = av.CodecContext.create("libopus", "r"), []
    decoder.layout = "stereo"
    with PlayableVideo(Path(name)) as video:
        for piece in pieces_of(video, with_sound=True):
            with av.open(io.BytesIO(piece.mp4)) as container:
                for packet in container.demux(audio=0):
                    frames = decoder.decode(av.Packet(bytes(packet))) if packet.size else []
                    heard += [frame.to_ndarray()[0, ::2] / 2**15 for frame in frames]
    errors = np.abs(np.concatenate(heard) - sweep)
    assert errors[4800:-4800].max() < 0.1  # a shift of a millisecond would give 0.7
