"""Decoding goes on from a resume point, also past damage, and decord keeps the same contract."""

import functools
import itertools
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from extractors.video.decoder import Video
from extractors.video.decord_video import DecordVideo
from extractors.video.interface import VideoError
from tests.videos import (
    FAST_START,
    blank_the_middle,
    cut_in_half,
    flat,
    number_in,
    numbered,
    panning,
    remux,
    write_video,
)

FPS = Fraction(25)
SHORT_GOP = {"g": "12", "bf": "2"}
UNEVEN_TICKS = [tick for tick in range(300) if tick > 150 or tick % 3 == 0]
ENCODINGS = {
    "a.mp4": {"options": SHORT_GOP},
    "open.mp4": {"options": {"x264-params": "open-gop=1:keyint=12"}},
    "hevc.mp4": {"codec": "libx265"},
    "uneven.mp4": {"options": SHORT_GOP, "ticks": UNEVEN_TICKS},
    "ntsc.mkv": {"options": SHORT_GOP, "fps": "30000/1001"},
    "slow.mkv": {"options": SHORT_GOP, "fps": 10},
    "a.webm": {"codec": "libvpx", "options": {"g": "12", "deadline": "realtime", "cpu-used": "8"}},
    "a.ts": {"options": SHORT_GOP},
    "a.flv": {"options": SHORT_GOP},
    "a.avi": {"codec": "mpeg4", "options": SHORT_GOP | {"b": "2M"}},
}


@pytest.fixture(scope="module")
def numbered_video(tmp_path_factory):
    """Gives the file of one of the `ENCODINGS`, which is written once and must not be changed."""
    folder, frames = tmp_path_factory.mktemp("numbered"), numbered(len(UNEVEN_TICKS))
    return functools.cache(lambda name: write_video(folder / name, frames, **ENCODINGS[name]))


@dataclass
class Decoded:
    pixels_by_frame: dict
    resume_points: list
    packet_count: int
    duration_seconds: float
    damage: str | None


def decode(path, resume_point=None, decoder=Video):
    pixels_by_frame, resume_points, packets = {}, [], itertools.count()
    with decoder(path, check=lambda: next(packets)) as video:
        for grid_frames, timed in video.frames_on_grid(FPS, 48, resume_point):
            pixels_by_frame |= dict.fromkeys(grid_frames, timed.frame.rgb.tobytes())
            resume_points.append(video.resume_point(grid_frames.start, timed))
    return Decoded(
        pixels_by_frame, resume_points, next(packets), video.duration_seconds, video.damage
    )


def assert_gives_the_rest(resumed, whole, first_frame):
    rest = {frame: rgb for frame, rgb in whole.pixels_by_frame.items() if frame >= first_frame}
    assert rest.items() <= resumed.pixels_by_frame.items() <= whole.pixels_by_frame.items()
    assert resumed.duration_seconds == whole.duration_seconds
    assert resumed.damage == whole.damage


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_resume_point_gives_the_rest_without_reading_the_start(numbered_video, name):
    path = numbered_video(name)
    whole = decode(path)
    for point in (*whole.resume_points[1::61], whole.resume_points[-5]):
        resumed = decode(path, point)
        assert_gives_the_rest(resumed, whole, point.frame)
    assert resumed.packet_count < whole.packet_count / 2


def test_a_broadcast_with_distant_key_frames_is_resumed_without_reading_the_start():
    options = {"x264-params": "keyint=50:scenecut=0"}
    path = write_video(Path("a.ts"), panning(300, 32, 32), fps=5, options=options)
    whole = decode(path)
    resumed = decode(path, whole.resume_points[285])
    assert_gives_the_rest(resumed, whole, whole.resume_points[285].frame)
    assert resumed.packet_count < whole.packet_count * 0.7


def test_a_resume_point_that_is_not_found_again_costs_only_time(numbered_video):
    path = Path("twice.ts")  # so that every time stamp occurs twice
    path.write_bytes(2 * numbered_video("a.ts").read_bytes())
    whole = decode(path)
    in_first_half, in_second_half = whole.resume_points[100], whole.resume_points[300]
    for point in (in_first_half, in_second_half, replace(in_first_half, identity=(0, "", 0))):
        assert_gives_the_rest(decode(path, point), whole, point.frame)


@pytest.mark.parametrize(
    ("name", "cut"),
    [
        ("a.mp4", False),
        ("ntsc.mkv", False),
        ("ntsc.mkv", True),
        ("a.ts", False),
        ("a.ts", True),
        ("a.avi", False),
    ],
)
def test_damage_midway_is_named_and_later_times_hold(name, cut):
    container_options = FAST_START if name == "a.mp4" else None
    frames = panning(500, 96, 128)
    path = write_video(Path(name), frames, container_options=container_options, **ENCODINGS[name])
    sound = decode(path).pixels_by_frame
    damaged = decode(blank_the_middle(path, cut))
    wrong_seconds = [k / FPS for k in sound if damaged.pixels_by_frame.get(k) != sound[k]]
    stretch = re.match(r"damaged from about (\S+) to (\S+) s", damaged.damage)
    start_seconds, end_seconds = map(float, stretch.groups())
    assert wrong_seconds[0] >= start_seconds - 0.3
    assert wrong_seconds[-1] <= end_seconds + 0.3
    assert end_seconds - start_seconds < 6.7
    assert decode(path, damaged.resume_points[-20]).damage == damaged.damage


@pytest.mark.parametrize(
    "name", ["a.mp4", "hevc.mp4", "uneven.mp4", "ntsc.mkv", "slow.mkv", "a.webm"]
)
def test_decord_keeps_the_same_clock(numbered_video, name):
    path = numbered_video(name)
    with Video(path) as pyav, DecordVideo(path) as decord:
        expected = [number_in(frame.rgb) for frame in pyav.frames(FPS, 48)]
        assert [number_in(frame.rgb) for frame in decord.frames(FPS, 48)] == expected
    assert decord.duration_seconds == pyav.duration_seconds


@pytest.mark.parametrize("name", ["uneven.mp4", "ntsc.mkv", "a.webm"])
def test_decord_goes_on_from_a_resume_point(numbered_video, name):
    whole = decode(numbered_video(name), decoder=DecordVideo)
    point = whole.resume_points[150]
    resumed = decode(numbered_video(name), point, DecordVideo)
    assert_gives_the_rest(resumed, whole, point.frame)
    assert min(resumed.pixels_by_frame) == point.frame


def test_a_seek_that_decord_gets_wrong_costs_only_time(numbered_video):
    path = numbered_video("hevc.mp4")
    whole = decode(path, decoder=DecordVideo)
    point = whole.resume_points[150]
    assert_gives_the_rest(decode(path, point, DecordVideo), whole, point.frame)


@pytest.mark.parametrize("shape", [(48, 64), (720, 1280)])
def test_decord_gives_the_same_colours(shape):
    path = write_video(Path("a.mp4"), flat((200, 50, 50), 3, *shape))
    with Video(path) as pyav, DecordVideo(path) as decord:
        expected = next(pyav.frames(FPS, 32)).rgb.astype(int)
        np.testing.assert_allclose(next(decord.frames(FPS, 32)).rgb, expected, atol=3)


@pytest.mark.parametrize(("name", "container"), [("a.ts", "mpegts"), ("a.avi", "avi")])
def test_decord_refuses_a_format_without_an_index_of_times(numbered_video, name, container):
    with pytest.raises(VideoError, match=f"decord does not take {container} files"):
        DecordVideo(numbered_video(name))


def test_decord_refuses_a_file_that_is_cut_short():
    path = write_video(Path("a.mp4"), panning(100), container_options=FAST_START)
    with pytest.raises(VideoError, match="decord cannot be trusted"):
        DecordVideo(cut_in_half(path))


def test_decord_refuses_a_file_that_an_edit_list_trims(numbered_video):
    with pytest.raises(VideoError, match="decord cannot be trusted"):
        DecordVideo(remux(numbered_video("a.mp4"), Path("trimmed.mp4"), shift_seconds=-1.5))
