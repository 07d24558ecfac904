"""A folder of numbered frames is a video, given its rate."""

import json
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest

import pipeline
from extractors.video.frame_folder import FrameFolderVideo
from extractors.video.interface import NeededFrames, never_stop
from pipeline.storage.frame_folders import frames_in
from pipeline.videos.reader import VideoReader
from tests.clips import clip, extract, rows
from tests.reviews import Client, JobInThisProcess
from tests.runs import SMALL_SETTINGS, quick_run, read_rows
from tests.videos import cut_in_half, number_in, numbered, panning, read_to_the_end, write_video

pytestmark = pytest.mark.usefixtures("tiny")

RGB = {"features": "tiny-rgb"}
FPS = Fraction(25)


def write_frames(folder, frames, name="img_{:05}.png", numbers=None):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in zip(numbers or range(1, len(frames) + 1), frames, strict=True):
        cv2.imwrite(
            str(folder / name.format(number)), frame[..., ::-1] if frame.ndim > 2 else frame
        )
    return folder


def opened(folder):
    return FrameFolderVideo(frames_in(Path(folder)), never_stop, FPS)


def shown(folder):
    video = opened(folder)
    return [number_in(frame.rgb) for frame in video.frames(FPS, 96)], video.damage


def test_frames_give_the_features_of_a_lossless_video(rough_flow):
    frames = panning(24, 64, 96)
    write_frames("clips/frames", frames)
    write_video(Path("clips/a.mkv"), frames, 20, codec="ffv1", pix_fmt="bgr0")
    assert not extract(source_fps=20).problems
    np.testing.assert_array_equal(rows("frames").values, rows("a.mkv").values)
    np.testing.assert_array_equal(rows("frames").times, rows("a.mkv").times)
    assert (pipeline.extract().computed, pipeline.status().done) == (0, ["a.mkv", "frames"])


@pytest.mark.parametrize(
    ("name", "first", "convert"),
    [
        ("img_{:05}.jpg", 1, lambda rgb: rgb),
        ("frame{}.PNG", 0, lambda rgb: rgb[..., 0]),
        ("cam2_{}_8bit.tif", 95, lambda rgb: rgb[..., 0].astype(np.uint16) * 257),
        ("{}.png", 1, lambda rgb: rgb.astype(np.uint16) * 257),
        ("100% {}.bmp", 1, lambda rgb: rgb),
    ],
)
def test_frames_come_in_the_order_of_their_numbers(name, first, convert):
    folder = write_frames("f", [*map(convert, numbered(12))], name, range(first, first + 12))
    for stray in ("Thumbs.db", f"._{name.format(3)}", "cover1.jpg"):
        (folder / stray).write_bytes(b"junk")
    for flow in ("flow_x_{:05}.jpg", "flow_y_{:05}.jpg"):
        write_frames(folder, numbered(11), flow)
    assert shown(folder) == (list(range(12)), None)


@pytest.mark.parametrize(
    ("mode", "compression"), [("RGB", "jpeg"), ("L", "jpeg"), ("YCbCr", None), ("RGBA", "tiff_lzw")]
)
def test_a_tiff_shows_its_picture_however_it_is_stored(mode, compression, capfd):
    image = pytest.importorskip("PIL.Image")
    Path("f").mkdir()
    picture = image.new("RGB", (64, 48), (230, 120, 20)).convert(mode)
    for number in range(2):
        picture.save(f"f/{number}.tif", compression=compression, tiffinfo={65000: "unknown"})
    frame, _ = (timed.frame for timed in opened("f").timed_frames(48))
    np.testing.assert_allclose(frame.rgb, np.array(picture.convert("RGB")), atol=3)
    assert not capfd.readouterr().err


def test_a_tiff_that_is_not_one_plain_frame_is_refused():
    frames = [*numbered(3)]
    write_frames("floats", [frame.astype(np.float32) for frame in frames], "{}.tif")
    for name, others in {"stacks": frames, "thumbnails": [frames[0][::4, ::4]]}.items():
        Path(name).mkdir()
        for number, frame in enumerate(frames, 1):
            cv2.imwritemulti(f"{name}/{number}.tif", [frame, *others])
    assert shown("thumbnails") == ([0, 1, 2], None)
    for name, reason in {"stacks": "1.tif is a stack", "floats": "1.tif holds float32"}.items():
        with pytest.raises(pipeline.InputError, match=reason):
            pipeline.extract_video(name, "tiny-rgb", source_fps=25)


def test_exif_turns_a_frame():
    image = pytest.importorskip("PIL.Image")
    Path("f").mkdir()
    exif = image.Exif()
    exif[0x0112] = 6  # A viewer turns it a quarter clockwise.
    for number, rgb in enumerate(numbered(4)):
        image.fromarray(np.rot90(rgb)).save(f"f/{number}.jpg", exif=exif)
    assert shown("f") == ([0, 1, 2, 3], None)


def test_a_new_size_is_scaled_like_the_first():
    frames = numbered(4)
    write_frames("f", [*frames[:2], *(cv2.resize(frame, (320, 192)) for frame in frames[2:])])
    assert shown("f") == ([0, 1, 2, 3], None)


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "bmp"])
def test_missing_and_damaged_frames_shift_no_time(extension):
    folder = write_frames("f", numbered(8), "{}." + extension)
    (folder / f"3.{extension}").unlink()
    cut_in_half(folder / f"6.{extension}")
    numbers, damage = shown(folder)
    assert numbers == [0, 1, 1, 3, 4, 4, 6, 7]
    assert f"first in 6.{extension}" in damage
    assert f"skip 1 in all, first after 2.{extension}" in damage


def test_a_resumed_or_guessed_start_meets_the_frames_of_a_whole_pass():
    folder = write_frames("f", numbered(20))
    cut_in_half(folder / "img_00003.png")
    needed = NeededFrames(period_frames=4, phases=frozenset({0}))

    def points(needed):
        video = opened(folder)
        frames = video.needed_frames(Fraction(30), 96, needed)
        return [video.resume_point(grid.start, timed) for grid, timed in frames], video.damage

    whole, damage = points(needed)
    assert "img_00003.png" in damage  # though no needed frame shows it
    later = replace(needed, first_frame=8)
    assert points(replace(later, resume_point=whole[2])) == (whole[2:], damage)
    guessed, _ = points(replace(later, guesses_start=True))
    assert [(p.frame, p.identity) for p in guessed] == [(p.frame, p.identity) for p in whole[2:]]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("left1.png left2.png right1.png right2.png", "several sequences"),
        ("c1_1.png c1_2.png c2_1.png c2_2.png", "more than one number"),
        ("1.png 01.png 2.png", "same number"),
        ("1700000000.png 1700000033.png 1700000067.png", "no count of frames"),
    ],
)
def test_ambiguous_names_give_their_cause(names, cause):
    for name in names.split():
        Path(name).touch()
    assert cause in frames_in(Path()).fault


def test_thumbnails_and_our_own_frames_are_no_videos(command):
    clip("a.mp4", frames=20)
    write_frames("clips/thumbs", numbered(3))
    write_frames("clips/a", numbered(3))
    status, _, messages = command("extract --videos clips --features tiny-rgb")
    assert (status, messages.count("--source-fps would take as videos: thumbs")) == (0, 1)
    pipeline.flow("clips/thumbs", "clips/flow", frames=True, source_fps=25)
    assert len(list(Path("clips/flow/thumbs").glob("flow_x*"))) == 2
    assert list(extract(source_fps=25, **RGB).sha256_by_name) == ["a.mp4", "thumbs"]


@pytest.mark.parametrize("videos", ["clips", "clips/one"])
def test_without_a_rate_one_line_asks_for_it(videos, command):
    write_frames("clips/one", numbered(3))
    write_frames("clips/two", numbered(4))
    status, _, messages = command(f"extract --videos {videos} --features tiny-rgb")
    assert status != 0
    assert messages.count("give --source-fps") == 1


def test_a_changed_frame_is_seen_and_a_renamed_folder_is_known():
    folder = write_frames("clips/one", numbered(20))
    extract(source_fps=25, **RGB)
    folder = folder.rename("clips/uno")
    assert (extract(**RGB).computed, pipeline.status().done) == (0, ["uno"])
    write_frames(folder, numbered(30)[-1:], numbers=[7])
    assert pipeline.status().pending == ["uno"]
    assert extract(source_fps=25, **RGB).computed == 1


def test_the_player_gets_pieces_and_stills():
    reader = VideoReader(write_frames("f", numbered(40)), source_fps=FPS)
    assert [number_in(rgb) for rgb in reader.stills([1.21, 0.01], 96, 0)] == [30, 0]
    assert reader.piece(1, "h264", True).times.starts[:2] == [1.0, 1.04]


def test_frames_with_no_features_are_played_marked_and_learnt_from(monkeypatch):
    monkeypatch.setattr("pipeline.reviewing.session.Job", JobInThisProcess)
    clip("a.mp4", frames=20)
    for seed in range(2):
        write_frames(f"clips/trial{seed}", panning(40, 64, 64, seed))
    settings = {"iterations": 3} | SMALL_SETTINGS["auto"]
    options = {"port": 0, "browser": False, "settings": settings, **RGB}
    with pipeline.review(videos="clips", source_fps=10, **options) as review:
        client = Client(review.address)
        assert client.api("video", video="trial0")["duration"] == 4
        assert json.loads(client.request("/media/facts", video="trial0").content)["duration"] == 4
        for route in ("poster", "thumbnails", "piece", "frames", "file"):
            response = client.request(f"/media/{route}", video="trial0", index=1, codec="h264")
            assert response.status == (404 if route == "file" else 200)
        for video in ("trial0", "trial1"):
            client.decide((video, "rear", 1, 3), "accepted")
        client.api("retrain", {})
        assert client.finished_job()["job_error"] is None
    assert rows("trial1").times[-1, 1] == pytest.approx(4, abs=0.7)

    with pytest.raises(pipeline.InputError, match="trial0 was extracted with --source-fps 10;"):
        pipeline.review(source_fps=25, **options)
    with pipeline.review(**options) as review:
        assert Client(review.address).request("/media/facts", video="trial1").status == 200

    extract(source_fps=20, **RGB)
    for show in (partial(pipeline.review, **options), pipeline.report):
        with pytest.raises(pipeline.InputError, match="trial0 at --source-fps 10, but"):
            show()
    pipeline.run(settings=settings, source_fps=5, **RGB)
    pipeline.export("csv", out="counted.csv")
    confirmed = [row for row in read_rows("counted.csv") if row["score"] == "1.0"]
    assert {(row["start"], row["end"]) for row in confirmed} == {("2.0", "6.0")}


def test_decisions_stay_on_their_frames_when_the_rate_is_corrected():
    folder = write_frames("clips/trial", numbered(40))
    with pipeline.review(videos="clips", source_fps=10, port=0, browser=False) as review:
        Client(review.address).decide(("trial", "rear", 1, 3), "accepted")
    folder.rename("clips/renamed")

    def spans(**options):
        Path("all.csv").unlink(missing_ok=True)
        pipeline.labels(videos="clips", out="all.csv", **options)
        (row,) = (row for row in read_rows("all.csv") if row["label"] == "rear")
        return row["video"], float(row["start"]), float(row["end"])

    assert spans(source_fps=10) == ("renamed", 1, 3)
    assert spans(source_fps=20) == ("renamed", 0.5, 1.5)
    extract(source_fps=5, **RGB)
    assert spans() == ("renamed", 2, 6)


def test_a_rate_that_may_be_another_cameras_changes_no_times():
    def rates():
        workspace = pipeline.Workspace()
        return [workspace.timings.source_fps(each) for each in workspace.sha256_by_name.values()]

    for count, name in enumerate(("one", "two"), 20):
        write_frames(f"clips/{name}", numbered(count))
    extract(source_fps=10, **RGB)
    pipeline.extract("clips/one", source_fps=20)  # as if a correction had been interrupted
    extract(source_fps=20, **RGB)
    assert rates() == [20, 20]

    write_frames("clips/zoom", numbered(22))
    with pytest.raises(pipeline.InputError, match="one has --source-fps 20 and zoom has not"):
        extract(source_fps=5, **RGB)
    pipeline.extract("clips/zoom", source_fps=5)
    for source_fps in (5, 20):
        with pytest.raises(pipeline.InputError, match="may not be right for both"):
            extract(source_fps=source_fps, **RGB)
    assert (extract(**RGB).computed, rates()) == (0, [20, 20, 5])


def test_retraining_gives_the_pages_rate_to_no_other_videos(monkeypatch):
    monkeypatch.setattr("pipeline.reviewing.session.Job", JobInThisProcess)
    for seed, name in enumerate(("clips/a", "clips/b", "new/c")):
        write_frames(name, panning(40, 64, 64, seed))
    Path("clips/labels.csv").write_text("video,label,start,end\na,rear,1,3\nb,rear,1,3\n")
    extract(source_fps=10, **RGB)
    times = rows("a").times
    settings = {"iterations": 3} | SMALL_SETTINGS["auto"]
    options = {"port": 0, "browser": False, "settings": settings}
    with pipeline.review(videos="new", source_fps=20, **options) as review:
        client = Client(review.address)
        client.decide(("c", "rear", 0.5, 1.5), "accepted")
        client.api("retrain", {})
        assert client.finished_job()["job_error"] is None
    np.testing.assert_array_equal(rows("a").times, times)


def test_frames_beside_some_with_a_rate_are_not_taken_for_thumbnails():
    write_frames("clips/one", numbered(20))
    extract(source_fps=25, **RGB)
    write_frames("clips/two", numbered(21))
    assert pipeline.status().pending == ["two"]
    assert "--source-fps" in extract(**RGB).problems["two"].reason


@pytest.mark.slow
def test_frames_go_from_labels_to_clips():
    for seed in range(3):
        write_frames(f"clips/trial.{seed}", panning(40, 64, 64, seed))
    spans = ["trial.0,rear,0,1", "trial.1,groom,0,1", "trial.2,rear,0.2,1"]
    Path("clips/labels.csv").write_text("\n".join(["video,label,start,end", *spans]))
    assert not pipeline.labels(videos="clips").faults
    shards = [extract(source_fps=25, shard=(index, 2), **RGB) for index in range(2)]
    assert sorted(shard.computed for shard in shards) == [1, 2]
    quick_run(labels=None)
    assert list(pipeline.predict(videos="clips/trial.2", out="found.csv").found) == ["trial.2"]
    assert "data:image/jpeg" in Path(pipeline.report("found.csv")).read_text()
    assert not pipeline.export("clips", "clips/labels.csv", out="cut").problems
    (cut,) = Path("cut/rear").glob("trial.2*.mp4")
    assert read_to_the_end(cut).duration_seconds == pytest.approx(0.8)


@pytest.mark.slow
def test_a_nightly_job_does_not_pass_over_its_only_frames_in_silence(command):
    for seed in range(2):
        clip(f"{seed}.mp4", seed=seed)
    Path("clips/labels.csv").write_text("video,label\n0.mp4,rear\n1.mp4,groom\n")
    quick_run(labels=None, videos="clips", **RGB)
    write_frames("new/a", numbered(20))
    status, _, messages = command("--quiet predict --videos new --new-only --out found.csv")
    assert status != 0
    assert "give --source-fps" in messages
