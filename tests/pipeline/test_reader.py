"""`VideoReader` gives what a decoder in this process would give, and survives a decoder's death."""

import errno
import io
import itertools
import os
import signal
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from extractors.video.container import packets_sha256
from extractors.video.decoder import Video
from extractors.video.excerpts import SeekableVideo
from extractors.video.interface import FrameBatch, NeededFrames, Pictures, PixelForms, VideoError
from extractors.video.pixels import centre_crop, to_grey
from pipeline.videos import decoder_process
from pipeline.videos.decoder_process import DecoderProcess
from pipeline.videos.files import stated_lengths_seconds
from pipeline.videos.reader import DecoderDiedError, Decoders, VideoReader
from pipeline.videos.shared_pixels import SLOT_COUNT, SharedPixels
from tests.videos import (
    cut_in_half,
    number_in,
    numbered,
    panning,
    watch,
    with_sound,
    write_raw_stream_without_rate,
    write_video,
)

FPS = Fraction(25)
EVERY_FRAME = NeededFrames(period_frames=1, phases=frozenset({0}))
BOTH_FORMS = PixelForms(crop_px=48, rgb_phases=frozenset({0}), grey=True)
OPERATIONS = {
    "batches": lambda video: list(video.batches(FPS, 48, EVERY_FRAME, BOTH_FORMS)),
    "frames": lambda video: list(video.frames(FPS, 48)),
    "stored_frames": lambda video: list(video.stored_frames(48)),
    "stills": lambda video: video.stills([1.0], 48),
    "write_clip": lambda video: video.write_clip(io.BytesIO(), 1, 2),
    "write_preview": lambda video: video.write_preview(io.BytesIO()),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Half a second of sound alone, and then 50 numbered frames."""
    folder = tmp_path_factory.mktemp("reader")
    picture = write_video(folder / "picture.mp4", numbered(50))
    return with_sound(picture, folder / "a.mkv", 0.5, 2.5)


def test_an_unforeseen_error_in_the_decoder_is_named_and_not_blamed_on_the_video(path):
    with VideoReader(path) as reader:
        with pytest.raises(DecoderDiedError, match=r"failed with TypeError\(.*report that"):
            reader.stills([None], 48)
        assert len(reader.stills([1.0], 48)) == 1


def test_frames_are_the_decoders(path):
    with Video(path) as video:
        expected = [frame.rgb for frame in video.frames(Fraction(10), 48)]
    with VideoReader(path) as reader:
        frames = [frame.rgb for frame in reader.frames(Fraction(10), 48)]
    np.testing.assert_array_equal(frames, expected)
    assert reader.duration_seconds == video.duration_seconds


def test_stored_frames_come_once_each_with_their_times():
    ticks = [0, 1, 2, 10, 11, 30]
    with VideoReader(write_video(Path("a.mp4"), numbered(6), ticks=ticks)) as reader:
        times_seconds, frames = zip(*reader.stored_frames(96), strict=True)
    assert times_seconds == pytest.approx([tick / 25 for tick in ticks])
    assert [number_in(rgb) for rgb in frames] == list(range(6))


def test_batches_hold_the_needed_frames_in_their_forms_and_the_last():
    needed = NeededFrames(period_frames=8, phases=frozenset({2, 3}), first_frame=3)
    forms = PixelForms(crop_px=64, rgb_phases=frozenset({2}), grey=True)
    path = write_video(Path("a.mp4"), numbered(24))
    frames, _ = watch(path)
    crops = [centre_crop(rgb, 64, 64) for rgb in frames]
    with VideoReader(path) as reader:
        batch = next(reader.batches(FPS, 96, needed, forms))
    assert batch.stop_frame == 24
    assert batch.rgb_crops.frames == [10, 18]
    assert batch.greys.frames == [3, 10, 11, 18, 19]
    np.testing.assert_array_equal(batch.rgb_crops.pixels, [crops[10], crops[18]])
    np.testing.assert_array_equal(batch.greys.pixels[0], to_grey(frames[3]))
    np.testing.assert_array_equal(batch.last_rgb_crop, crops[23])


def an_empty_file():
    return Path("empty").open("w+b")


@pytest.mark.parametrize("memory", ["usual", "as on macOS", "none"])
def test_a_slow_reader_gets_every_batch_intact(monkeypatch, memory):
    monkeypatch.setattr(decoder_process, "_idle_processes", [])
    if memory == "as on macOS":
        monkeypatch.delattr(os, "memfd_create", raising=False)
    elif memory == "none":
        monkeypatch.setattr(decoder_process, "new_memory_file", an_empty_file)
    path = write_video(Path("a.mp4"), numbered(40), fps=1)
    numbers, sizes = [], []
    with VideoReader(path) as reader:
        for batch in reader.batches(FPS, 48, EVERY_FRAME, BOTH_FORMS):
            time.sleep(0 if numbers else 0.2)  # in which an unchecked process would go round
            numbers += [number_in(grey[..., None].repeat(2, 2)) for grey in batch.greys.pixels]
            sizes.append(len(batch.greys.frames))
    decoder_process._kill_idle_processes()
    assert len(sizes) > SLOT_COUNT
    assert numbers == [frame // 25 for frame in range(1000)]


def test_a_warning_in_a_memory_file_that_could_not_grow_is_not_taken_for_slots():
    batch = FrameBatch(1, Pictures(), Pictures([0], [np.zeros((2, 2), np.uint8)]))
    with an_empty_file() as file:
        os.write(file.fileno(), b"a warning on standard error")
        assert SharedPixels(file.fileno()).share(batch) is batch


def test_pictures_too_large_for_a_slot_arrive_all_the_same(path):
    forms = PixelForms(crop_px=1200, rgb_phases=frozenset({0}), grey=False)
    with VideoReader(path) as reader:
        batches = reader.batches(FPS, 1200, EVERY_FRAME, forms)
        shapes = [np.shape(batch.rgb_crops.pixels) for batch in itertools.islice(batches, 2)]
    assert shapes == 2 * [(1, 1200, 1200, 3)]


@pytest.mark.parametrize(("method", "arguments"), [("write_clip", (1, 2)), ("write_preview", ())])
def test_an_encoded_file_arrives_byte_for_byte(path, method, arguments):
    expected, received = io.BytesIO(), io.BytesIO()
    with SeekableVideo(path) as video:
        getattr(video, method)(expected, *arguments)
    getattr(VideoReader(path), method)(received, *arguments)
    assert received.getvalue() == expected.getvalue()


def test_stills_are_on_the_clock_of_the_frames(path):
    with VideoReader(path) as reader:
        numbers = [number_in(frame.rgb) for frame in reader.frames(Fraction(1), 96)]
    assert [number_in(rgb) for rgb in reader.stills([0, 1, 2], 96)] == numbers


def test_a_probe_gives_the_sizes_and_the_rate():
    info = VideoReader(write_video(Path("a.mp4"), numbered(5), fps=60)).probe(60)
    assert (info.stored_px, info.scaled_px, info.stored_fps) == (96 * 160, 60 * 100, 60)


def test_a_spare_process_is_started_only_if_none_is_idle(monkeypatch):
    monkeypatch.setattr(decoder_process, "_idle_processes", [])
    decoder_process.start_spare_process()
    decoder_process.start_spare_process()
    (process,) = decoder_process._idle_processes
    process.kill()


def test_packets_are_hashed_up_to_the_limit(path):
    assert VideoReader(path).packets_sha256(5) == packets_sha256(path, 5)


def test_damage_is_found_without_asking_for_frames():
    path = cut_in_half(write_video(Path("a.mkv"), panning(200)))
    assert "cut short" in VideoReader(path).find_damage()


def test_lengths_are_those_of_the_headers_that_can_be_read():
    write_video(Path("a.mp4"), panning(30))
    Path("b.mp4").write_text("notes")
    assert stated_lengths_seconds({"a": Path("a.mp4"), "b": Path("b.mp4")}) == {"a": 1.2}


@pytest.mark.parametrize(
    ("operation", "signal_number", "reason"),
    [
        ("stored_frames", signal.SIGSEGV, "crashed"),
        ("batches", signal.SIGSEGV, "crashed"),
        ("write_clip", signal.SIGSEGV, "crashed"),
        ("stills", signal.SIGSTOP, "hung"),
    ],
)
def test_a_decoder_that_dies_fails_only_its_request(
    monkeypatch, path, operation, signal_number, reason
):
    send = DecoderProcess.send

    def signal_and_send(process, request):
        process._child.send_signal(signal_number)
        send(process, request)

    with monkeypatch.context() as patch, VideoReader(path) as reader:
        patch.setattr(DecoderProcess, "send", signal_and_send)
        if reason == "hung":
            patch.setattr(decoder_process, "HANG_SECONDS", 0.2)
        with pytest.raises(DecoderDiedError, match=reason):
            OPERATIONS[operation](reader)
    assert reader.stated_seconds() == pytest.approx(2.5, abs=0.1)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_bad_file_is_a_video_error_in_every_operation(operation):
    Path("a.mp4").write_text("notes")
    with VideoReader(Path("a.mp4")) as reader, pytest.raises(VideoError, match="not a readable"):
        OPERATIONS[operation](reader)


def test_a_full_disk_is_not_blamed_on_the_video(path):
    class FullDisk(io.BytesIO):
        def write(self, content):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space left"):
        VideoReader(path).write_clip(FullDisk(), 1, 2)


def test_large_frames_are_not_decoded_far_ahead_of_their_use(monkeypatch, path):
    frame_bytes = 96 * 160 * 3
    monkeypatch.setattr(decoder_process, "_MOST_WAITING_BYTES", 3 * frame_bytes)
    VideoReader(path).stated_seconds()  # which leaves a process idle
    process = decoder_process._idle_processes[-1]
    with VideoReader(path) as reader:
        next(reader.stored_frames(96))
        while process._replies.qsize() < 3:
            time.sleep(0.01)
        time.sleep(0.2)  # in which an unchecked process would send the rest
        assert process._replies.qsize() <= 4  # three frames, and perhaps a heartbeat


def test_leaving_the_batches_early_keeps_their_process_with_all_its_slots():
    path = write_video(Path("a.mp4"), numbered(40), fps=1)
    VideoReader(path).stated_seconds()  # which leaves a process idle
    process = decoder_process._idle_processes[-1]
    for _ in range(SLOT_COUNT + 1):
        with VideoReader(path) as reader:
            first = next(reader.batches(FPS, 48, EVERY_FRAME, BOTH_FORMS))
        assert first.greys.frames[0] == 0
    assert decoder_process._idle_processes[-1] is process


def test_a_process_that_hangs_is_killed_when_its_batches_are_left(monkeypatch):
    path = write_video(Path("a.mp4"), numbered(40), fps=1)
    monkeypatch.setattr(decoder_process, "_CANCEL_SECONDS", 0.05)
    VideoReader(path).stated_seconds()
    process = decoder_process._idle_processes[-1]
    with VideoReader(path) as reader:
        batches = reader.batches(FPS, 48, EVERY_FRAME, BOTH_FORMS)
        next(batches)
        process._child.send_signal(signal.SIGSTOP)
    assert not process.is_alive


def test_decord_says_that_it_takes_no_raw_stream_and_does_not_ask_for_its_rate():
    path = write_raw_stream_without_rate(Path("a.hevc"), numbered(20))
    reader = Decoders("decord").open(path, source_fps=Fraction(10))
    with reader, pytest.raises(VideoError, match="decord does not take hevc files"):
        list(reader.frames(FPS, 48))


@pytest.mark.parametrize("guesses_start", [False, True])
def test_only_a_reader_from_the_start_keeps_an_nvdec_session(path, guesses_start):
    decoders = Decoders(nvdec_sessions=1)
    needed = NeededFrames(1, frozenset({0}), first_frame=5, guesses_start=guesses_start)
    with decoders.open(path) as reader:
        reader.batches(FPS, 48, needed, BOTH_FORMS)
        assert decoders.free_nvdec_sessions._value == guesses_start
    assert decoders.free_nvdec_sessions._value == 1
