"""What a report's page holds. The tests that use it are in tests/browser."""

import shutil
from pathlib import Path

import pipeline
from pipeline.core.segments import Segment
from pipeline.evaluation.results import VideoResult
from pipeline.evaluation.tasks import TASKS
from pipeline.outputs.report import content
from tests.clips import clip, extract
from tests.pipeline.test_candidates import page_data
from tests.pipeline.test_frame_folders import write_frames
from tests.runs import import_collection, quick_run, read_rows
from tests.videos import panning


def test_a_page_keeps_the_short_list_and_the_best_unlisted_of_each_class(monkeypatch):
    monkeypatch.setattr(content, "_UNLISTED_ON_PAGE", 6)
    results = {}
    for video, bonus in (("u", 0), ("v", 0.2)):
        common = [Segment(video, "common", n, n + 1, 0.2 + bonus + n / 100) for n in range(10)]
        rare, listed = Segment(video, "rare", 20, 21, 0.01), Segment(video, "rare", 30, 31, 0.9)
        results[video] = VideoResult(shortlist=[listed], candidates=[*common, rare, listed])
    timelines = content.make_timelines(results, TASKS["detection"], ())
    starts = [[start for _, start, *_ in timeline.segments] for timeline in timelines]
    assert starts == [[20, 30], [6, 7, 8, 9, 20, 30]]


def test_frames_are_shown_at_the_given_rate_until_they_are_extracted(tiny):
    def shown(source_fps):
        page = pipeline.report("found.csv", videos="clips", source_fps=source_fps)
        (video,) = page_data(page)["videos"]
        return video["duration"], video["source"]

    write_frames("clips/trial", panning(20, 32, 32))
    clip("beside.mp4")
    Path("found.csv").write_text("video,label,start,end,score\ntrial,rear,0,0.5,0.9\n")
    slow, fast = shown(10), shown(20)
    assert (slow[0], fast[0]) == (2, 1)
    assert slow[1] != fast[1]
    summary = pipeline.export("summary", "found.csv", videos="clips", source_fps=10).path
    assert read_rows(summary)[0]["video_seconds"] == "2.0"
    extract(source_fps=20, features="tiny-rgb")
    assert shown(10) == fast


def test_a_run_on_imported_features_shows_the_given_videos_or_the_workspaces(tiny, capsys):
    def with_pictures(**options):
        videos = page_data(pipeline.report(**options))["videos"]
        return {video["name"]: Path(video["source"]).name for video in videos if video["source"]}

    clip("v4.mp4")
    extract(features="tiny-rgb")
    import_collection()
    quick_run()
    shutil.copytree("clips", "films")
    Path("films/v4.mp4").rename("films/v5.mp4")
    assert with_pictures() == {"v4": "v4.mp4"}
    assert with_pictures(videos="films") == {"v5": "v5.mp4"}
    assert "--videos lacks 1 video: v4" in capsys.readouterr().err
    assert with_pictures(videos="films", features="mine") == {"v5": "v5.mp4"}
    shutil.copy("clips/v4.mp4", "clips/v4.mov")
    assert with_pictures() == {}
    assert "until --videos says which" in capsys.readouterr().err
