"""Skipping pictures changes no needed frame, time or report, and saves decoding where it may."""

import functools
import itertools
import random
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

import av
import pytest

from extractors.video import skipping
from extractors.video.decoder import Video
from extractors.video.interface import NeededFrames
from extractors.video.skipping import SkippingVideo
from tests.videos import FAST_START, cut_in_half, panning, remux, with_sound, write_video

FPS = Fraction(25)
COUNT = 120
ONE_IN_16 = NeededFrames(16, frozenset({8}))
UNEVEN_TICKS = [tick + 40 * (tick > 100) for tick in range(200) if tick > 60 or tick % 3 == 0]


def x264(params, **more):
    return {"options": {"x264-params": f"b-adapt=0:scenecut=0:{params}"}, **more}


def x265(params):
    options = {"x265-params": f"log-level=none:b-adapt=0:{params}", "preset": "ultrafast"}
    return {"codec": "libx265", "options": options}


ENCODINGS = {
    "b.mp4": x264("keyint=30:bframes=3", fps=30, container_options=FAST_START),
    "b.mkv": x264("keyint=30:bframes=3", fps="30000/1001"),
    "p.mp4": x264("keyint=24:bframes=0"),
    "open.mp4": x264("keyint=24:bframes=2:open-gop=1", fps=60),
    "uneven.mp4": x264("keyint=30:bframes=3", ticks=UNEVEN_TICKS[:COUNT]),
    "hevc.mp4": x265("keyint=30:open-gop=0"),
    "layers.mkv": x265("keyint=30:temporal-layers=3"),
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "prores.mov": {"codec": "prores", "pix_fmt": "yuv422p10le"},
}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Gives the file of one of the `ENCODINGS`, which is written once and must not be changed."""
    folder, frames = tmp_path_factory.mktemp("skipping"), panning(COUNT, 64, 64)
    return functools.cache(lambda name: write_video(folder / name, frames, **ENCODINGS[name]))


@dataclass
class Decoded:
    pixels_by_frame: dict  # of the needed frames and the last
    resume_points: list
    duration_seconds: float
    damage: str | None
    skipped_count: int = field(compare=False)


def decode(decoder, path, needed=ONE_IN_16, fps=FPS):
    pixels_by_frame, resume_points = {}, []
    with decoder(path) as video:
        for frames, timed in video.needed_frames(fps, 32, needed):
            if needed.includes_any(frames):
                pixels = timed.frame.rgb.tobytes()
                pixels_by_frame |= {frame: pixels for frame in frames if frame in needed}
                resume_points.append(video.resume_point(frames.start, timed))
        pixels_by_frame[frames[-1]] = timed.frame.rgb.tobytes()
    skipped_count = getattr(video, "skipped_count", 0)
    return Decoded(
        pixels_by_frame, resume_points, video.duration_seconds, video.damage, skipped_count
    )


def decode_both_ways(path, needed=ONE_IN_16, fps=FPS):
    decoded = decode(SkippingVideo, path, needed, fps)
    assert decoded == decode(Video, path, needed, fps)
    return decoded


def quick_for(quick_cases, cases):
    """Mark all cases but the quick ones as slow."""
    return [pytest.param(c, marks=() if c in quick_cases else pytest.mark.slow) for c in cases]


def random_needs(rng):
    period = rng.choice([3, 7, 16, 16, 50])
    first = rng.randrange(period)
    phases = frozenset((first + k) % period for k in range(rng.choice([1, 1, 2, 6])))
    return NeededFrames(period, phases), Fraction(rng.choice([4, 25, 25, 30]))


def rewrite(source, path, change):
    """Copy a video's packets, each after `change(index, packet)` has altered it."""
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for index, packet in enumerate(p for p in old.demux(video=0) if p.size):
            change(index, packet)
            packet.stream = stream
            new.mux(packet)
    return path


def spoil(source, index, start_share):
    """Copy a file, with one packet overwritten from some share of its length on."""
    with av.open(str(source)) as container:
        packet = list(container.demux(video=0))[index]
    content = bytearray(source.read_bytes())
    start, stop = packet.pos + int(packet.size * start_share), packet.pos + packet.size
    content[start:stop] = random.Random(index).randbytes(stop - start)
    path = Path(f"spoilt{source.suffix}")
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("name", quick_for(["b.mp4", "uneven.mp4"], ENCODINGS))
def test_any_needed_frames_are_the_same_from_any_start(video, name):
    rng = random.Random(name)
    for _ in range(3):
        needed, fps = random_needs(rng)
        points = decode_both_ways(video(name), needed, fps).resume_points
        for point in rng.sample(points, min(len(points), 1)):
            later = replace(needed, first_frame=point.frame)
            decode_both_ways(video(name), replace(later, resume_point=point), fps)
            decode_both_ways(video(name), replace(later, guesses_start=point.frame > 0), fps)


@pytest.mark.parametrize("name", quick_for(["b.mp4", "p.mp4", "hevc.mp4", "mjpeg.avi"], ENCODINGS))
def test_a_sound_video_is_skipped_through_in_one_pass(monkeypatch, video, name):
    monkeypatch.delattr(SkippingVideo, "_all_frames_after")
    assert decode(SkippingVideo, video(name)).skipped_count > COUNT / 6


def test_nothing_is_skipped_if_every_picture_is_needed(video):
    assert decode(SkippingVideo, video("p.mp4"), NeededFrames(1, frozenset({0}))).skipped_count == 0


def test_a_stop_is_heard_while_packets_that_were_read_ahead_are_decoded(video):
    checks = []
    with SkippingVideo(video("p.mp4"), check=lambda: checks.append(None)) as opened:
        frames = opened.needed_frames(FPS, 32, NeededFrames(1, frozenset({0})))
        checks_by_frame = [len(checks) for _ in itertools.islice(frames, 10)]
    assert len(set(checks_by_frame)) == 10


def test_a_group_too_long_to_read_ahead_keeps_its_references(monkeypatch, video):
    monkeypatch.setattr(skipping, "MAX_PACKETS_AHEAD", 11)
    monkeypatch.delattr(SkippingVideo, "_all_frames_after")
    assert decode_both_ways(video("b.mp4")).skipped_count


@pytest.mark.parametrize("shift_seconds", [-1.5, 0.7])
def test_an_edit_list_is_followed(video, shift_seconds):
    assert decode_both_ways(remux(video("b.mp4"), Path("a.mp4"), shift_seconds)).skipped_count


def test_sound_before_the_picture_does_not_upset_the_plan(monkeypatch, video):
    monkeypatch.delattr(SkippingVideo, "_all_frames_after")
    assert decode_both_ways(with_sound(video("b.mp4"), Path("a.mkv"), 0.5, 2)).skipped_count


def test_times_in_the_order_of_decoding_are_not_trusted(video):
    def in_decoding_order(index, packet):
        packet.pts = packet.dts = index * packet.duration

    path = rewrite(video("b.mp4"), Path("a.mp4"), in_decoding_order)
    assert decode_both_ways(path).skipped_count == 0


@pytest.mark.parametrize("index", quick_for([42, 43], range(40, 48)))
def test_a_picture_with_a_wild_time_goes_between_its_neighbours(video, index):
    def put_late(place, packet):
        packet.pts += round(20 / packet.time_base) * (place == index)

    path = rewrite(video("b.mp4"), Path("a.mkv"), put_late)
    decode_both_ways(path, NeededFrames(3, frozenset({1})))


def test_a_clock_that_restarts_follows_on(video):
    content = video("b.mkv").read_bytes()
    path = Path("twice.mkv")
    path.write_bytes(2 * content)
    assert decode_both_ways(path).duration_seconds > 7


def test_a_needed_picture_that_was_skipped_is_decoded_after_all(monkeypatch, video):
    skippable = skipping._Group.skippable

    def for_other_frames(group, grid_frame_from, needed):
        return skippable(group, grid_frame_from, replace(needed, first_frame=90))

    monkeypatch.setattr(skipping._Group, "skippable", for_other_frames)
    assert decode_both_ways(video("b.mp4")).skipped_count


@pytest.mark.parametrize("decoder", [Video, SkippingVideo])
def test_an_h264_picture_that_lacks_a_slice_is_reported(decoder):
    path = write_video(Path("a.mp4"), panning(20, 64, 64), **x264("bframes=0:slices=2:threads=1"))
    with av.open(str(path)) as container:
        start = list(container.demux(video=0))[5].pos
    content = bytearray(path.read_bytes())
    second_slice = start + 4 + int.from_bytes(content[start : start + 4])
    content[second_slice + 4] = 12  # the type of padding
    path.write_bytes(content)
    assert decode(decoder, path).damage == "damaged from about 0.2 to 0.8 s"


def test_a_file_that_is_cut_short_is_reported_alike(video):
    path = Path("a.mp4")
    path.write_bytes(video("b.mp4").read_bytes())
    assert "cut short" in decode_both_ways(cut_in_half(path)).damage


@pytest.mark.parametrize("name", quick_for(["b.mp4"], ["b.mp4", "p.mp4", "hevc.mp4"]))
def test_damage_that_touches_a_needed_frame_is_reported_alike(video, name):
    rng, sound = random.Random(name), decode(Video, video(name))
    reports = []
    for index in rng.sample(range(10, COUNT), 8):
        path = spoil(video(name), index, start_share=rng.choice([0, 0.4]))
        whole, skipped = decode(Video, path), decode(SkippingVideo, path)
        assert skipped.pixels_by_frame.keys() == whole.pixels_by_frame.keys()
        if whole.pixels_by_frame != sound.pixels_by_frame:
            assert skipped.damage == whole.damage
            reports.append(skipped.damage)
    assert any(reports)
