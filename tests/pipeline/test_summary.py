"""A summary by group or in bins is true: it counts each event once, over time that was observed."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.core.segments import Segment
from pipeline.evaluation.provenance import PredictedVideo, Provenance
from pipeline.evaluation.provenance_files import save_predictions
from pipeline.evaluation.results import VideoResult
from pipeline.outputs.export.bins import parse_bin
from tests.runs import import_collection, quick_run, read_rows


def predict(videos, events, classes="a"):
    """Write found.csv. A video is given by its length, or by the fields of its record."""
    records = {
        name: PredictedVideo(**video if isinstance(video, dict) else {"duration_seconds": video})
        for name, video in videos.items()
    }
    results = {
        name: VideoResult(shortlist=[Segment(*event) for event in events if event[0] == name])
        for name in videos
    }
    save_predictions(Path("found.csv"), results, Provenance(classes=[*classes], videos=records))


def summary(columns=None, source="found.csv", **options):
    """Return the rows whole, or some of their columns as lines of text."""
    rows = read_rows(pipeline.export("summary", source, overwrite=True, **options).path)
    return [",".join(map(row.get, columns.split(","))) for row in rows] if columns else rows


def test_an_event_across_an_edge_counts_once_and_the_last_bin_has_its_own_time():
    predict({"v": 1500}, [("v", "a", 590, 620), ("v", "a", 1200, 1210), ("v", "a", 1205, 1225)])
    figures = "count,total_seconds,mean_seconds,video_seconds,per_hour,latency_seconds"
    assert summary(f"bin_start,{figures}", bin="10m") == [
        "0.0,1,10.0,30.0,600.0,6.0,590.0",
        "600.0,0,20.0,,600.0,0.0,",
        "1200.0,2,25.0,15.0,300.0,24.0,0.0",
    ]


def test_a_group_pools_the_same_bin_of_each_of_its_videos():
    predict({"m/1": 60, "m/2": 90}, [("m/1", "a", 20, 22), ("m/2", "a", 5, 9)])
    columns = "group,bin_start,count,mean_seconds,video_seconds,latency_seconds,videos"
    assert summary(columns, by="group", bin=60) == ["m,0.0,2,3.0,120.0,5.0,2", "m,60.0,0,,30.0,,1"]


def test_failed_and_partly_decoded_videos_are_never_zeros_or_recorded_time():
    partial = {"status": "partial", "duration_seconds": 120}
    videos = {"m/good": 60, "m/torn": partial, "n/dead": {"status": "failed"}}
    predict(videos, [("m/torn", "a", 1, 2)])
    assert summary("video,bin_start,count,video_seconds,per_hour", bin=60) == [
        "m/good,0.0,0,60.0,0.0",
        "m/torn,0.0,1,,",
        "m/torn,60.0,,,",
        "n/dead,,,,",
    ]
    assert summary("group,count,video_seconds,missing_videos,status,reason", by="group") == [
        "m,0,60.0,1,partial,lacks 1 partial",
        "n,,,1,missing,lacks 1 failed",
    ]


def test_copies_are_counted_once():
    same = {"duration_seconds": 60, "sha256": "0" * 64}
    videos = {"backup/1": same, "m/1": same | {"group": "m"}, "m/2": same}
    predict(videos, [(video, "a", 1, 2) for video in videos])
    assert summary("count,status") == [",copy", "1,complete", ",copy"]
    assert summary("group,count,status", by="group") == ["backup,,missing", "m,1,complete"]


def test_a_group_says_that_it_lacks_the_videos_that_were_trained_on(capsys):
    import_collection()
    Path("groups.csv").write_text("video,label,group\nv0,?,m\nv4,?,m\nv1,?,n\nv2,?,n\nv3,?,n")
    quick_run()
    lines = summary("group,label,videos,status,reason", "wtalc", by="group", labels="groups.csv")
    assert lines[::2] == [
        "m,a,1,partial,lacks 1 trained",
        "n,a,0,missing,lacks 3 trained",
        "v5,a,1,complete,",
    ]
    assert "lacks 4 videos that the run learnt from" in capsys.readouterr().err


def test_a_group_comes_from_the_labels_by_the_predicted_videos_or_else_the_top_folder():
    Path("new").mkdir()
    Path("new/labels.csv").write_text("video,label,group\nday1/a.mp4,?,mouse")
    videos = {
        name: {"duration_seconds": 5, "sha256": name, "path": str(Path("new", name).absolute())}
        for name in ("day1/a.mp4", "day1/deep/b.mp4", "c.mp4")
    }
    predict(videos, [])
    assert summary("group", by="group") == ["c.mp4", "day1", "mouse"]
    videos["day1/a.mp4"]["group"] = "rat"
    predict(videos, [])
    with pytest.raises(pipeline.InputError, match="give --labels the file that is right"):
        summary(by="group")


def test_unwatched_time_in_labels_is_no_zero_and_hides_the_latency():
    rows = ["v,?,0,70,m", "v,a,80,90,m", "v,a,130,131,m", "w,?,,,m"]
    Path("a.csv").write_text("\n".join(["video,label,start,end,group", *rows]))
    Path("rows").mkdir()
    np.save("rows/v.npy", np.ones((180, 2)))
    pipeline.import_("rows", "mine", 1)
    assert summary("count,video_seconds,latency_seconds,status", "a.csv", bin=60) == [
        ",,,unwatched",
        "1,50.0,,partial",
        "1,60.0,10.0,complete",
    ]
    assert summary("count,video_seconds,reason", "a.csv", by="group") == [
        "2,110.0,lacks 1 unwatched; has 1 partly watched"
    ]


def test_a_plain_list_of_videos_and_subjects_gives_the_groups():
    predict({"a.mp4": 5, "b.mp4": 5}, [])
    Path("mice.csv").write_text("video,subject,sex,genotype\na,m,F,wild\nb,m,F,wild")
    assert summary("group,videos", by="group", labels="mice.csv") == ["m,2"]


def test_a_video_that_a_group_should_have_and_the_source_lacks_is_named(capsys):
    predict({"a.mp4": 5}, [])
    Path("mice.csv").write_text("video,label,group\na,?,m\nforgotten,?,m\nother,?,n")
    summary(by="group", labels="mice.csv")
    assert "that the source lacks, so those are short: forgotten\n" in capsys.readouterr().err


def test_no_byte_order_mark_renames_the_first_column_in_r():
    predict({"Müller/v": 5}, [])
    table = pipeline.export("summary", "found.csv", by="group").path.read_text(encoding="utf-8")
    assert [line.split(",")[0] for line in table.splitlines()] == ["group", "Müller"]


def test_names_that_r_and_pandas_would_misread_stay_text(capsys):
    predict({"7/v": 5, "007/v": 5, "8/v": 5}, [], classes=["NA", "=1+1"])
    assert summary("group,label", by="group")[::2] == ["'007,'=1+1", "'7,'=1+1", "8,'=1+1"]
    assert summary("label")[1] == "'NA"
    assert "get an apostrophe: 007, 7\n" in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(8))
def test_bins_add_up_to_the_whole_and_groups_to_their_videos(seed):
    rng, rows = random.Random(seed), ["video,label,start,end,time,group"]
    Path("rows").mkdir()
    for index in range(6):
        seconds = rng.randrange(5, 60)
        np.save(f"rows/v{index}.npy", np.full((seconds, 2), index))
        rows.append(f"v{index},,,,,g{index % 2}")
        if index < 2:  # The events leave this stretch alone.
            rows.append(f"v{index},?,0,{rng.uniform(0.5, 3):.2f},,g{index % 2}")
        for _ in range(rng.randrange(6)):
            start = round(rng.uniform(3, seconds), rng.randrange(3))
            end = round(start + rng.uniform(0.1, 15), 2)
            rows.append(f"v{index},{rng.choice('ab')},{start},{end},,g{index % 2}")
    Path("a.csv").write_text("\n".join(rows))
    pipeline.import_("rows", "mine", 1)

    def totals(**options):
        sums = Counter()
        for row in summary(source="a.csv", labels="a.csv", **options):
            for column in ("count", "total_seconds", "video_seconds"):
                sums[row["group"], row["label"], column] += float(row[column] or 0)
        return dict(sums)

    whole, width = totals(), rng.choice([0.7, 1, 5, 12.5, 100])
    assert sum(whole[key] for key in whole if "count" in key) == sum(
        row.split(",")[1] in ("a", "b") for row in rows
    )
    assert totals(bin=width) == pytest.approx(whole)
    assert totals(by="group") == pytest.approx(whole)
    assert totals(by="group", bin=width) == pytest.approx(whole)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("30s", 30), ("10m", 600), ("1h", 3600), ("1.5H", 5400)]
)
def test_durations(text, seconds):
    assert parse_bin(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-5", "ten", "1e9", "nan", "1,5h", "10ms", "0.1"])
def test_a_bad_or_absurd_bin_is_refused(text):
    predict({"v": 10**7}, [])
    with pytest.raises(pipeline.InputError, match="--bin"):
        summary(bin=text)


def test_bins_need_the_videos_lengths():
    Path("a.csv").write_text("video,label,start,end\nv,a,1,2")
    with pytest.raises(pipeline.InputError, match="needs the length of v"):
        summary(source="a.csv", bin=1)


def test_no_other_format_ignores_a_summarys_options():
    with pytest.raises(pipeline.InputError, match="are for `export summary`"):
        pipeline.export("csv", "found.csv", bin="10m")


def test_a_class_that_was_edited_into_the_predictions_does_not_split_a_count_silently(capsys):
    predict({"v": 5}, [("v", "a", 1, 2)])
    text = Path("found.csv").read_text()
    Path("found.csv").write_text(f"{text}v,b,3,4,1\n")
    summary()
    assert "did not look for b" in capsys.readouterr().err
    Path("found.csv").write_text(f"{text}v,A,3,4,1\n")
    with pytest.raises(pipeline.InputError, match="use one spelling"):
        summary()
