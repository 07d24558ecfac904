"""Tests the routes that serve videos, and the order in which their jobs run."""

import asyncio
import threading
from concurrent.futures import CancelledError
from fractions import Fraction
from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

import pipeline
from pipeline.outputs.report.pictures import VideoPictures
from pipeline.reviewing import media
from pipeline.reviewing.media_turns import Turns, Urgency
from pipeline.storage.records import Timing
from pipeline.storage.workspace import Workspace
from pipeline.videos import decoder_process
from pipeline.videos.files import VideoFile
from pipeline.videos.reader import VideoReader
from tests.videos import numbered, write_raw_stream_without_rate, write_video

SHA256 = 64 * "a"
PIECE = {"index": 0, "codec": "h264"}
ROUTES = ("facts", "file", "piece", "frames", "thumbnails", "poster")


@pytest.fixture
def workspace():
    return Workspace(Path("workspace"))


@pytest.fixture
def app(workspace):
    names = ("a.mp4", "a.avi")
    files = {name: VideoFile(name, write_video(Path(name), numbered(50))) for name in names}
    files["raw"] = VideoFile("raw", Path("raw.hevc"), SHA256)
    return Starlette(routes=media.media_routes(files.get, workspace))


@pytest.fixture
def get(app):
    with TestClient(app) as client:
        yield lambda route, video, headers=None, **parameters: client.get(
            f"/{route}", params={"video": video, **parameters}, headers=headers
        )


def test_only_the_collections_files_are_served(get):
    other = write_video(Path("other.mp4"), numbered(2))
    for name in ("other.mp4", str(other.absolute()), "./a.mp4", ""):
        assert {get(route, name, **PIECE).status_code for route in ROUTES} == {404}


def test_a_file_comes_in_bounded_ranges(get, monkeypatch):
    monkeypatch.setattr(media, "_MOST_RANGE_BYTES", 100)
    content = Path("a.mp4").read_bytes()
    for wanted, part in {"7-": slice(7, 107), "7-9": slice(7, 10), "0-999": slice(100)}.items():
        response = get("file", "a.mp4", {"Range": f"bytes={wanted}"})
        assert (response.status_code, response.content) == (206, content[part])
    assert get("file", "a.mp4", {"Range": f"bytes={len(content)}-"}).status_code == 416


@pytest.mark.parametrize("wrong", [{"index": -1}, {"index": "1e9"}, {"codec": "gif"}])
def test_a_wrong_piece_is_refused(get, wrong):
    assert get("piece", "a.avi", **PIECE | wrong).status_code == 400


def test_a_changed_or_lost_file_gets_one_line(get):
    assert get("piece", "a.avi", **PIECE).status_code == 200
    write_video(Path("a.avi"), numbered(3))
    Path("a.mp4").unlink()
    for route in ROUTES:
        assert "a.avi has changed" in get(route, "a.avi", **PIECE).json()["error"]
        assert "its file is gone" in get(route, "a.mp4", **PIECE).json()["error"]


def test_the_server_outlives_its_decoder(get, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(decoder_process.DecoderProcess, "send", lambda self, _: self._child.kill())
        assert "the decoder crashed" in get("piece", "a.avi", **PIECE).json()["error"]
    assert get("piece", "a.avi", **PIECE | {"index": 1}).headers["X-End-Seconds"] == "2.0"


def test_a_raw_stream_takes_the_recorded_rate(get, workspace):
    write_raw_stream_without_rate(Path("raw.hevc"), numbered(20))
    workspace.timings.save(SHA256, Timing(source_fps=Fraction(4)))
    assert get("facts", "raw").json()["duration"] == 5
    assert get("frames", "raw", **PIECE).json() == {"starts": [0, 0.25, 0.5, 0.75], "next_start": 1}


def test_only_so_many_pieces_are_kept(get, monkeypatch):
    converted, convert = [], VideoReader.piece
    monkeypatch.setattr(
        VideoReader, "piece", lambda *given: (converted.append(given[1]), convert(*given))[1]
    )
    size_bytes = len(get("piece", "a.avi", **PIECE).content)
    monkeypatch.setattr(media, "_MOST_KEPT_BYTES", size_bytes + 2000)
    for index in (0, 1, 0):
        get("piece", "a.avi", **PIECE | {"index": index})
    assert converted == [0, 1, 0]


def test_pictures_are_kept_until_clean(get, workspace, monkeypatch):
    pictures = [get(route, "a.avi").content for route in ("thumbnails", "poster")]
    assert all(jpeg.startswith(b"\xff\xd8") for jpeg in pictures)
    monkeypatch.delattr(VideoReader, "stills")
    assert [get(route, "a.avi").content for route in ("thumbnails", "poster")] == pictures
    workspace.choices.feature_set = "resnet50"
    workspace.save_choices()
    pipeline.clean(["previews"], yes=True)
    assert not list(workspace.previews_folder.iterdir())


def test_a_report_takes_over_the_strip_and_still_makes_its_preview(workspace, monkeypatch):
    video = VideoFile("a.avi", write_video(Path("a.avi"), numbered(50)), SHA256)
    strip = VideoPictures(video, workspace).thumbnails(VideoReader(video.path), 2)
    monkeypatch.delattr(VideoReader, "stills")
    playable, reported, fps = VideoPictures(video, workspace).for_report(2, lambda: None)
    assert (playable.suffix, reported, fps) == (".mp4", strip, 12)
    assert len(list(workspace.previews_folder.iterdir())) == 2


def test_an_abandoned_request_stops_its_job(app, monkeypatch):
    has_begun, has_stopped = threading.Event(), threading.Event()

    def endless(reader, *_):
        has_begun.set()
        try:
            while not has_stopped.wait(0.001):
                reader._check()
        except CancelledError:
            has_stopped.set()

    async def receive():
        await asyncio.to_thread(has_begun.wait, 10)
        return {"type": "http.disconnect"}

    async def ask():
        query = b"video=a.avi&index=0&codec=h264"
        scope = {"type": "http", "method": "GET", "path": "/piece", "query_string": query}
        await app(scope | {"headers": []}, receive, lambda _: asyncio.sleep(0))
        return await asyncio.to_thread(has_stopped.wait, 10)

    monkeypatch.setattr(VideoReader, "piece", endless)
    assert asyncio.run(ask())


def test_the_screen_goes_first_and_never_waits_for_pictures():
    begun, may_end = [], threading.Event()

    async def main():
        turns = Turns()

        def start(urgency):
            job = turns.run(urgency, lambda _: (begun.append(urgency), may_end.wait(10)))
            return asyncio.ensure_future(job)

        running = [start(urgency) for urgency in (Urgency.THUMBNAILS, Urgency.POSTER)]
        waiting = [start(Urgency.POSTER) for _ in range(500)]
        running += [start(Urgency.SCREEN), start(Urgency.HINT)]
        while len(begun) < 3:
            await asyncio.sleep(0.001)
        assert set(begun) == {Urgency.THUMBNAILS, Urgency.POSTER, Urgency.SCREEN}
        for task in waiting:
            task.cancel()
        await asyncio.wait(waiting)
        may_end.set()
        await asyncio.gather(*running)

    asyncio.run(main())
    assert begun[3:] == [Urgency.HINT]
