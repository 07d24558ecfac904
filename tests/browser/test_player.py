"""Tests the player against its routes, in videos whose every frame shows its number."""

import bisect
import json
import socket
import threading
from fractions import Fraction
from importlib.resources import files

import numpy as np
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount, Route

from pipeline.reviewing.media import media_routes
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile
from pipeline.videos.reader import VideoReader
from tests.videos import number_in, numbered, with_sound, write_video
from tools.browsers import eventually

HELPERS = """
const addressOf = location.protocol === "file:" ? null
  : (path, parameters) => `${path}?${new URLSearchParams(parameters)}`;
window.player = new Player(document.querySelector("main"), { addressOf });
window.video = (name) => ({ name, source: name, has_file: true, duration: 0 });
window.pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
window.until = async (isDone) => { while (!isDone()) await pause(2); };
const canvas = new OffscreenCanvas(10, 1).getContext("2d", { willReadFrequently: true });
window.numberShown = () => {
  canvas.imageSmoothingEnabled = false;
  canvas.drawImage(player.element, 0, 0, 10, 1);
  const { data } = canvas.getImageData(0, 0, 10, 1);
  return Array.from({ length: 10 }).reduce((sum, _, k) => sum + ((data[4 * k + 1] > 127) << k), 0);
};
window.settled = async () => {
  await until(() => !player.isLoading);
  await new Promise(requestAnimationFrame);
  return player.problem || numberShown();
};
window.each = async (items, act) => {
  const results = [];
  for (const item of items) results.push(await act(item));
  return results;
};
"""
VARYING_TICKS = [*range(20), *range(20, 80, 3), *range(130, 170)]  # with a pause of two seconds


def page():
    assets = files("pipeline.outputs.report").joinpath("assets").iterdir()
    scripts = sorted((asset.name, asset) for asset in assets if asset.name.startswith("player"))
    script = "\n".join(['"use strict";', *(asset.read_text() for _, asset in scripts), HELPERS])
    return f'<!doctype html><main style="width:320px;height:192px"></main><script>{script}</script>'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("player"), numbered(100)

    def stretch(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    plain = write_video(folder / "plain.mp4", frames, Fraction(30000, 1001))
    with_sound(plain, folder / "delayed.mp4", 1.5, 5)
    with_sound(plain, folder / "barely-delayed.mp4", 0.07, 4)
    write_video(folder / "ten-bits.mp4", frames, codec="libx265", pix_fmt="yuv420p10le")
    write_video(folder / "b-frames.avi", frames, codec="mpeg4", options={"bf": "2", "g": "15"})
    write_video(folder / "camera.wmv", frames, 30, codec="wmv2")
    for suffix in ("mp4", "mkv"):
        write_video(folder / f"varying.{suffix}", frames[:80], ticks=VARYING_TICKS)
    for suffix in ("mp4", "mov"):
        write_video(
            folder / f"turned.{suffix}",
            [np.rot90(frame, -1)[:, ::2] for frame in frames],
            configure=lambda stream: (stream.set_display_rotation(90), stretch(stream)),
        )
    recording = with_sound(plain, folder / "sound.ts", 0, 3.3).read_bytes()
    (folder / "joined.ts").write_bytes(2 * recording)
    write_video(folder / "long.avi", numbered(1000), codec="mpeg4")
    (folder / "text.avi").write_text("no video")
    (folder / "offline.html").write_text(page())
    return folder


@pytest.fixture(scope="module")
def server(folder):
    def file_of(name):
        return VideoFile(name, folder / name)

    routes = media_routes(file_of, Workspace(folder / "workspace"))
    app = Starlette(
        routes=[Route("/", lambda _: HTMLResponse(page())), Mount("/media", routes=routes)]
    )
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        eventually(lambda: server.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        server.should_exit = True
        thread.join()


@pytest.fixture
def run(tab, server):
    """Gives a function that runs statements in a page with a player, and returns their result."""
    tab.visit(server)
    return lambda statements: tab.evaluate(f"(async () => {{ {statements} }})()")


def frame_starts(path):
    with VideoReader(path) as reader:
        return [seconds for seconds, _ in reader.stored_frames(16)]


@pytest.mark.parametrize(
    ("name", "is_direct"),
    [
        ("plain.mp4", True),
        ("varying.mp4", True),
        ("turned.mp4", True),
        ("delayed.mp4", False),
        ("barely-delayed.mp4", False),
        ("ten-bits.mp4", False),
        ("b-frames.avi", False),
        ("camera.wmv", False),
        ("varying.mkv", False),
        ("turned.mov", False),
        ("joined.ts", False),
    ],
)
def test_the_picture_at_a_time_is_the_one_that_extraction_has(run, folder, name, is_direct):
    with VideoReader(folder / name) as reader:
        numbers = [number_in(frame.rgb) for frame in reader.frames(Fraction(30), 96)]
    frames = [len(numbers) - 20, 2, 60, 59, len(numbers) - 1, 0, 77]
    shown, address, shape = run(f"""
        player.open(video("{name}"));
        const shown = await each({frames}, (frame) => (player.seek(frame / 30), settled()));
        const {{ src, videoHeight, videoWidth }} = player.element;
        return [shown, src, videoWidth / videoHeight];
    """)
    assert shown == [numbers[frame] for frame in frames]
    assert address.startswith("blob:") != is_direct
    assert shape == pytest.approx(160 / 96, abs=0.02)


@pytest.mark.parametrize("name", ["varying.mp4", "varying.mkv"])
def test_steps_go_by_stored_frames_at_a_varying_rate(run, folder, name):
    steps, numbers = [1, 20, 1, -1, -10, 1000, -1, -1000], [19, 39, 40, 39, 29, 79, 78, 0]
    found = run(f"""
        player.open(video("{name}"));
        player.seek(18.5 / 25);
        const step = async (count) => (await player.step(count), [await settled(), player.time]);
        const found = await each({steps}, step);
        player.step(1), player.step(1);  // as a key that is held down does
        return [...found, await step(1)];
    """)
    starts = frame_starts(folder / name)
    assert found == [[number, pytest.approx(starts[number])] for number in [*numbers, 3]]


def test_a_piece_that_comes_after_a_long_frame_out_of_order_finds_its_place(run):
    assert (
        run("""
        const realFetch = fetch;
        let isHeld = true;
        window.fetch = async (address, { signal }) => {
          await until(() => !isHeld || !address.includes("index=6") || signal.aborted);
          return realFetch(address, { signal });
        };
        player.open(video("varying.mkv"));
        await each([5.2, 4.2], (seconds) => (player.seek(seconds), settled()));
        isHeld = false;
        player.seek(6.76);
        return settled();
    """)
        == 79
    )


def test_offline_the_source_plays_and_steps(tab, folder):
    tab.visit(folder / "offline.html")
    times = tab.evaluate("""(async () => {
        player.open({ ...video("plain.mp4"), fps: 30000 / 1001 });
        player.playStretch(1, 1.21);
        await until(() => !player.isPlaying);
        const step = async (count) => (await player.step(count), player.time);
        return [player.time, ...await each([1, 50, -3], step)];
    })()""")
    starts = frame_starts(folder / "plain.mp4")
    number = bisect.bisect(starts, 1.21) - 1
    expected = [1.21, *(starts[number + moved] for moved in (1, 51, 48))]
    assert times == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("has_h264", [True, False])
def test_pieces_join_without_a_gap_and_play_to_the_end(run, folder, has_h264):
    ranges, time, duration, number = run(f"""
        const takes = MediaSource.isTypeSupported;
        const lacks = (type) => !{int(has_h264)} && type.includes("avc");
        MediaSource.isTypeSupported = (type) => takes(type) && !lacks(type);
        player.speed = 8;
        player.open(video("joined.ts"));
        player.play();
        await until(() => !player.isPlaying);
        const number = await settled();
        return [player.element.buffered.length, player.time, player.duration, number];
    """)
    end_seconds = 200 * 1001 / 30000
    assert (ranges, number) == (1, 99)
    assert time == duration == pytest.approx(end_seconds, abs=1e-3)


@pytest.mark.parametrize("name", ["plain.mp4", "b-frames.avi"])
def test_a_stretch_loops_or_stops_on_its_last_picture(run, folder, name):
    restarts, stop, number = run(f"""
        const restarts = [];
        player.element.addEventListener("seeked", () => restarts.push(player.element.currentTime));
        player.speed = 16;
        player.open(video("{name}"));
        player.playStretch(0.5, 2.1, {{ loop: true }});
        await until(() => restarts.length > 3);
        const looped = [...restarts];
        player.playStretch(0.5, 2.1);
        await until(() => !player.isPlaying);
        return [looped, player.time, await settled()];
    """)
    assert all(0.5 <= seconds < 2.1 for seconds in restarts)
    assert (stop, number) == (2.1, bisect.bisect(frame_starts(folder / name), 2.101) - 1)


@pytest.mark.parametrize("name", ["plain.mp4", "b-frames.avi"])
def test_the_clock_goes_on_after_a_seek_while_playing(run, name):
    assert run(f"""
        player.open(video("{name}"));
        player.play();
        await until(() => player.time > 0.02);
        player.seek(0.6);
        await until(() => player.time > 0.62 || player.element.ended);
        const hasGoneOn = player.time > 0.62 && player.isPlaying;
        player.playStretch(0.1, 0.2);
        await until(() => !player.isPlaying);
        return [hasGoneOn, player.time];
    """) == [True, 0.2]


def test_what_was_prepared_starts_with_its_picture_and_nothing_piles_up(run):
    candidates = [[name, k % 3] for k in range(6) for name in ("long.avi", "plain.mp4")]
    was_loading, element_count = run(f"""
        const wasLoading = await each({json.dumps(candidates)}, async ([name, start]) => {{
          player.prepare(video(name), start, start + 1);
          const spare = [...document.querySelectorAll("video")].find((it) => it !== player.element);
          await until(() => spare.currentTime > start && !spare.seeking && spare.readyState >= 2);
          player.open(video(name));
          player.playStretch(start, start + 1, {{ loop: true }});
          await null;
          return player.isLoading || player.element !== spare;
        }});
        for (let k = 0; k < 200; k++) {{  // faster than anything can load
          player.open(video(k % 2 ? "long.avi" : "plain.mp4"));
          player.seek(k % 40);
          player.prepare(video("camera.wmv"), k % 3, 3);
          await pause(0);
        }}
        await fetch("/");
        return [wasLoading, document.querySelectorAll("video").length];
    """)
    assert not any(was_loading)
    assert element_count == 2
    assert run("return settled()") == 39 * 25


def test_refused_sound_gives_muted_play(run):
    assert run("""
        const play = HTMLMediaElement.prototype.play;
        HTMLMediaElement.prototype.play = function () {
          const refusal = new DOMException("", "NotAllowedError");
          return this.muted ? play.call(this) : Promise.reject(refusal);
        };
        player.open(video("sound.ts"));
        player.play();
        await until(() => player.time > 0.05 || !player.isPlaying);
        return [player.isPlaying, player.isMuted];
    """) == [True, True]


def test_a_file_that_fails_in_the_browser_is_converted(run):
    assert (
        run("""
        player.open(video("plain.mp4"));
        player.seek(1.01);
        await settled();
        player.element.src = "/";  // which is no video
        await until(() => player.element.src.startsWith("blob:"));
        return settled();
    """)
        == 30
    )


def test_a_bad_file_gets_one_line_and_the_next_plays(run, tab):

    lines = run("""
        const show = (video) => (player.open(video), player.seek(1), player.play(), settled());
        return each([video("text.avi"), video("gone.mp4"), { name: "a", duration: 9 }], show);
    """)
    assert "text.avi cannot be shown: not a readable video" in lines[0]
    assert "gone.mp4 cannot be shown: its file is gone" in lines[1]
    assert tab.text(".player-notice") == lines[2] == "There is no video file for these features."
    assert run("player.seek(20); return [player.time, player.isPlaying]") == [9, False]
    assert run('player.open(video("long.avi")); player.seek(30); return settled()') == 750


def test_only_the_posters_that_stay_in_view_are_asked_for(run):
    asked, width_px = run("""
        const asked = [], realFetch = fetch;
        window.fetch = (address, options) => (asked.push(address), realFetch(address, options));
        const list = document.body.appendChild(document.createElement("div"));
        for (const name of [...Array(5000).keys(), "long.avi"]) {
          list.replaceChildren(new Image());
          player.showPoster(list.firstChild, video(name));
        }
        await until(() => list.firstChild.naturalWidth);
        return [asked.length, (await player.loadThumbnails(video("long.avi"))).naturalWidth];
    """)
    assert (asked, width_px) == (1, 6 * 96)
