"""The decoder gives the frames that a player shows, at its times and in its colours."""

from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, Interpolation

from extractors.video import shrink
from extractors.video.interface import Resize, VideoError
from extractors.video.rendering import FrameRenderer
from tests.videos import (
    FAST_START,
    cut_in_half,
    flat,
    number_in,
    numbered,
    panning,
    read_to_the_end,
    remux,
    texture,
    watch,
    write_video,
)

RED = (200, 50, 50)


def numbers(path, fps=25):
    pictures, video = watch(path, fps)
    assert video.damage is None
    return [number_in(picture) for picture in pictures]


def distance(a, b):
    return np.abs(np.asarray(a, int) - b).mean()


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", None),
        ("a.mp4", "libx265", None),
        ("a.avi", "libx264", None),  # B-frames, and no presentation times
        ("a.avi", "mpeg4", {"bf": "2"}),
        ("a.wmv", "wmv2", None),
        ("a.flv", "libx264", None),
        ("a.mpg", "mpeg2video", {"bf": "2"}),
        ("a.h264", "libx264", None),  # no times at all
        ("a.webm", "libvpx", None),
    ],
)
def test_every_frame_comes_once_and_in_order(name, codec, options):
    path = write_video(Path(name), numbered(60), codec=codec, options=options)
    assert numbers(path) == list(range(60))


@pytest.mark.parametrize(("source_fps", "fps"), [(30, 25), (10, 25), (25, 2), (30, 30), (60, 25)])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])  # the second rounds times to milliseconds
def test_resampling_takes_the_frame_on_screen(name, source_fps, fps):
    path = write_video(Path(name), numbered(2 * source_fps), source_fps)
    assert numbers(path, fps) == [k * source_fps // fps for k in range(2 * fps)]


def test_a_varying_rate_keeps_events_at_their_times():
    ticks = [k for k in range(200) if k >= 100 or k % 5 == 0]
    frames = numbered(200)
    path = write_video(Path("a.mp4"), [frames[k] for k in ticks], ticks=ticks)
    assert numbers(path) == [k if k >= 100 else k - k % 5 for k in range(200)]


@pytest.mark.parametrize("name", ["late.ts", "late.mkv", "late.mp4"])
def test_time_starts_at_the_first_frame(name):
    base = write_video(Path("base.mp4"), panning(50))
    np.testing.assert_array_equal(watch(remux(base, Path(name), 10))[0], watch(base)[0])


def test_frames_that_an_edit_list_hides_are_no_damage():
    cut = remux(write_video(Path("base.mp4"), numbered(200)), Path("cut.mp4"), -Fraction(38, 25))
    assert numbers(cut) == list(range(38, 200))


def test_a_header_without_a_length():
    path = write_video(
        Path("a.webm"), numbered(50), codec="libvpx", container_options={"live": "1"}
    )
    assert numbers(path) == list(range(50))


def joined(*parts):
    Path("joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    return Path("joined.ts")


def test_joined_recordings_follow_on():
    part = write_video(Path("a.ts"), numbered(50))
    assert numbers(joined(part, part)) == 2 * list(range(50))


@pytest.mark.parametrize(("height", "width"), [(96, 128), (48, 96), (96, 48)])
def test_a_new_size_midway_is_never_stretched(height, width):
    first = write_video(Path("a.ts"), flat(RED, 50))
    second = write_video(Path("b.ts"), [texture(height, width, channels=(3,))] * 10)
    pictures, alone = watch(joined(first, second))[0], watch(second)[0][-1]
    assert [picture.shape for picture in pictures] == [(96, 128, 3)] * 60
    top, left = (alone.shape[0] - 96) // 2, (alone.shape[1] - 96) // 2
    np.testing.assert_array_equal(pictures[-1][:, 16:112], alone[top : top + 96, left : left + 96])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_rotation_and_mirroring_are_undone(quarter_turns, mirrored):
    upright = texture(96, 128, channels=(3,))
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, -quarter_turns)
    path = write_video(
        Path("a.mp4"),
        [stored],
        pix_fmt="yuv444p",
        configure=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=mirrored),
    )
    assert distance(watch(path)[0][0], upright) < 5


@pytest.mark.parametrize(
    ("aspect", "degrees", "shape"),
    [("2", 0, (96, 256)), ("1/2", 0, (144, 96)), ("2", 90, (256, 96)), ("1.009", 0, (96, 128))],
)
def test_pixel_aspect(aspect, degrees, shape):
    def configure(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        stream.set_display_rotation(degrees)

    path = write_video(Path("a.mp4"), flat(RED), configure=configure)
    assert watch(path)[0][0].shape == (*shape, 3)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le", "yuv444p"])
@pytest.mark.parametrize("colour_range", [ColorRange.MPEG, ColorRange.JPEG])
@pytest.mark.parametrize(
    ("matrix", "tag"), [(Colorspace.ITU709, 1), (Colorspace.ITU601, 6), (Colorspace.BT2020, 9)]
)
def test_colour_range_matrix_and_depth(pix_fmt, colour_range, matrix, tag):
    def configure(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, colour_range

    convert = {"dst_colorspace": matrix, "dst_color_range": colour_range}
    path = write_video(
        Path("a.mp4"), flat(RED), pix_fmt=pix_fmt, configure=configure, convert=convert
    )
    for short_side_px in (48, 96):  # as it is, and scaled
        assert np.abs(watch(path, 25, short_side_px)[0][0].astype(int) - RED).max() <= 3


@pytest.mark.parametrize(("size", "matrix"), [((720, 1280), "ITU709"), ((480, 640), "ITU601")])
def test_an_unstated_matrix_goes_by_size(size, matrix):
    path = write_video(Path("a.mp4"), flat(RED, 1, *size), convert={"dst_colorspace": matrix})
    assert np.abs(watch(path)[0][0].astype(int) - RED).max() <= 3


def test_hdr_is_tone_mapped():
    def configure(stream):
        codec = stream.codec_context
        codec.color_trc, codec.color_primaries = ColorTrc.SMPTE2084, ColorPrimaries.BT2020

    # PQ puts the white of a sheet of paper at 58% of its range, which looks grey if taken as is.
    path = write_video(Path("a.mp4"), flat(148), pix_fmt="yuv420p10le", configure=configure)
    assert watch(path)[0][0].min() > 175


def test_the_default_stream_is_taken_and_longer_sound_is_no_damage():
    with av.open("a.mkv", "w") as container:
        streams = [container.add_stream("libx264", 25, width=64, height=48) for _ in range(2)]
        sound = container.add_stream("pcm_s16le", 8000, layout="mono")
        streams[1].disposition = av.stream.Disposition.default
        for stream, colour in zip(streams, (0, RED), strict=True):
            for pixels in flat(colour, 10):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            container.mux(stream.encode())
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24_000), "i2"), "s16", "mono")
        silence.sample_rate = 8000
        container.mux(sound.encode(silence))
    pictures, video = watch(Path("a.mkv"))
    assert len(pictures) == 10
    assert video.damage is None
    assert distance(pictures[0], RED) < 3


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_file_cut_short_gives_what_it_has_and_says_so(name):
    options = FAST_START if name == "a.mp4" else None
    path = write_video(Path(name), panning(200), container_options=options)
    whole = watch(path)[0]
    pictures, video = watch(cut_in_half(path))
    assert 50 < len(pictures) < 120
    np.testing.assert_array_equal(pictures[:-5], whole[: len(pictures) - 5])
    assert "cut short" in video.damage


def test_damage_midway_shifts_nothing_after_it():
    path = write_video(Path("a.mp4"), panning(200), container_options=FAST_START)
    whole, content = watch(path)[0], bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 1500] = bytes(1500)
    path.write_bytes(content)
    pictures, video = watch(path)
    assert "damaged" in video.damage
    np.testing.assert_array_equal(pictures[150:], whole[150:])


@pytest.mark.parametrize(
    "content", [b"", b"notes\n" * 99, b"ffconcat version 1.0\nfile real.mp4\n"]
)
def test_what_is_no_video_is_refused(content):
    write_video(Path("real.mp4"), flat(RED))
    Path("a.mp4").write_bytes(content)
    with pytest.raises(VideoError, match="not a readable video"):
        watch(Path("a.mp4"))


def test_a_sliver_is_refused():
    with pytest.raises(VideoError, match="16 to 1"):
        watch(write_video(Path("a.mp4"), flat(RED, 1, 2, 1000)))


def test_a_timecode_track_does_not_hide_a_cut():
    path = write_video(
        Path("a.mov"),
        panning(100),
        codec="mjpeg",
        pix_fmt="yuvj420p",
        container_options=FAST_START,
        configure=lambda stream: stream.metadata.update(timecode="01:00:00:00"),
    )
    assert "cut short" in read_to_the_end(cut_in_half(path)).damage


def test_an_avi_that_was_written_to_a_pipe_is_whole():
    with Path("a.avi").open("wb") as file:
        pipe = SimpleNamespace(write=file.write)
        with av.open(pipe, "w", format="avi") as container:
            stream = container.add_stream("mpeg4", 25, width=160, height=96)
            for pixels in numbered(30):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            container.mux(stream.encode())
    assert numbers(Path("a.avi")) == list(range(30))


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p", "yuv420p10le", "gray", "rgb24"])
@pytest.mark.parametrize("shape", [(48, 90), (64, 64), (64, 114), (100, 150)])
def test_pictures_are_exactly_ffmpegs_interleaved_rgb(pix_fmt, shape):
    """Flow features move with the rounding of pixels, so caches depend on every level."""
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(format=pix_fmt)
    ours = FrameRenderer(Resize(64, squashed=True)).prepare(frame, Fraction(1)).rgb
    flags = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT
    expected = frame.reformat(64, 64, "rgb24", interpolation=flags).to_ndarray()
    np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p", "nv12"])
@pytest.mark.parametrize(("shape", "side"), [((720, 1280), 256), ((202, 150), 75), ((90, 62), 9)])
def test_shrinking_the_height_first_gives_the_same_picture_as_ffmpeg_alone(
    monkeypatch, pix_fmt, shape, side
):
    pixels = texture(*shape, channels=(3,))
    frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(format=pix_fmt)
    assert shrink.shrink_to_height(frame, side).height == side
    ours = FrameRenderer(side).prepare(frame, Fraction(1)).rgb
    monkeypatch.setattr(shrink, "shrink_to_height", lambda frame, height_px: frame)
    differences = ours.astype(int) - FrameRenderer(side).prepare(frame, Fraction(1)).rgb
    assert abs(differences.mean()) < 0.2
    assert np.abs(differences).mean() < 1
