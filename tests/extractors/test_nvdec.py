"""The hand-overs between the video engine and software, with a stand-in for the engine."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from tests.videos import cut_in_half, panning, watch, write_video

av = pytest.importorskip("av")

from extractors.video import nvdec  # noqa: E402
from extractors.video.decoder import Video  # noqa: E402
from extractors.video.errors import VideoError  # noqa: E402


@pytest.fixture(autouse=True)
def any_video_will_do(monkeypatch):
    monkeypatch.setattr(nvdec, "_LEAST_PX", 0)
    monkeypatch.setattr(nvdec, "_LEAST_SECONDS", 0)


def with_engine(monkeypatch, alter):
    class StandIn(Video):
        def __init__(self, path, engine, check):
            super().__init__(path)

        def _decoded(self):
            for index, frame in enumerate(super()._decoded()):
                if (frame := alter(self, index, frame.reformat(format="nv12"))) is not None:
                    yield frame

    monkeypatch.setattr(nvdec, "Video", StandIn)


def frames_from_engine(path, seats=1, side=32):
    """Having checked that the outcome is the software's."""
    expected, software = watch(path, short_side_px=side)
    decoder = nvdec.Decoder(seats)
    with decoder.open(path) as video:
        pictures = [picture.rgb for picture in video.pictures(Fraction(25), side)]
    np.testing.assert_array_equal(pictures, expected)
    assert (video.duration_seconds, video.damage) == (software.duration_seconds, software.damage)
    assert decoder.seats.acquire(blocking=False) == bool(seats)
    return sum(decoder.frames_from_engine)


def sound(video, index, frame):
    return frame


def darker(video, index, frame):
    return frame.reformat(format="gray") if index == 5 else frame


def failing(video, index, frame):
    if index == 50:
        raise VideoError("reading failed")
    return frame


def dropping(video, index, frame):
    if index == 50:
        return video._note_damage()
    return frame


def ending_early(video, index, frame):
    return frame if index < 10 else None


@pytest.mark.parametrize(
    ("alter", "least", "most"),
    [(sound, 48, 48), (darker, 0, 0), (failing, 10, 18), (dropping, 10, 18), (ending_early, 0, 0)],
)
def test_whatever_the_engine_does_the_pictures_are_the_softwares(monkeypatch, alter, least, most):
    with_engine(monkeypatch, alter)
    assert least <= frames_from_engine(write_video(Path("a.mp4"), panning(80))) <= most


@pytest.mark.parametrize("count", [1, 31, 32, 33])
def test_short_videos(monkeypatch, count):
    with_engine(monkeypatch, sound)
    assert frames_from_engine(write_video(Path("a.mp4"), panning(count))) == max(count - 32, 0)


def test_unscaled_pictures_are_the_same_too(monkeypatch):
    with_engine(monkeypatch, sound)
    assert frames_from_engine(write_video(Path("a.mp4"), panning(40)), side=48) == 8


def test_catching_up_can_be_stopped(monkeypatch):
    def stop():
        raise InterruptedError

    with_engine(monkeypatch, failing)
    path = write_video(Path("a.mp4"), panning(80))
    with nvdec.Decoder(1).open(path, stop) as video, pytest.raises(InterruptedError):
        list(video.shown(32))


def test_a_cut_file_gets_the_softwares_verdict(monkeypatch):
    with_engine(monkeypatch, sound)
    path = write_video(Path("a.mkv"), panning(300))
    assert frames_from_engine(cut_in_half(path)) > 0


def test_no_seat_and_an_inexact_codec_stay_in_software(monkeypatch):
    with_engine(monkeypatch, sound)
    assert frames_from_engine(write_video(Path("a.mp4"), panning(40)), seats=0) == 0
    assert frames_from_engine(write_video(Path("b.mp4"), panning(40), codec="mpeg4")) == 0


def test_the_real_engine_or_its_absence_changes_no_picture():
    assert frames_from_engine(write_video(Path("a.mp4"), panning(40, 240, 320))) in (0, 8)


@pytest.mark.gpu
def test_a_gpus_engine_takes_h264():
    path = write_video(Path("a.mp4"), panning(60, 720, 1280))
    try:
        Video(path, nvdec.HWAccel("cuda", allow_software_fallback=False)).__exit__()
    except (VideoError, RuntimeError):
        pytest.skip("FFmpeg finds no video engine")
    assert frames_from_engine(path) == 28
