"""Exports of predictions and features, and the files that they may replace."""

import csv
import json
import re
import shutil
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest

import pipeline
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.reading import read_annotations
from pipeline.outputs.export import FORMATS
from pipeline.videos.reader import VideoReader
from tests.label_files import events
from tests.pipeline.test_frame_folders import write_frames
from tests.videos import flat, number_in, numbered, remux, watch, write_video

NASTY = '=1+1 <b>&--> ../"é"'
SPANS = [("a/v.mp4", NASTY, 2, 4), ("a/v.mp4", NASTY, 3, 5), ("a/v.ts", "pour", 2.4, 2.8)]


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    first = write_video(folder / "a/v.mp4", numbered(150), options={"g": "12", "crf": "12"})
    remux(first, folder / "a/v.ts", 10)
    write_video(folder / "none.mp4", flat(9, 30))
    return folder


@pytest.fixture(autouse=True)
def predictions(videos, tiny):
    shutil.copytree(videos, "clips")
    with Path("found.csv").open("w", newline="") as file:
        rows = [("video", "label", "start", "end", "score"), *((*span, 0.9) for span in SPANS)]
        csv.writer(file).writerows([*rows, ("none.mp4", "", "", "", "")])


def export(layout, **options):
    return pipeline.export(layout, "found.csv", videos="clips", **options).path


@pytest.mark.parametrize(
    ("layout", "file"), [("csv", ""), ("elan", ""), ("label-studio", "tasks.json")]
)
def test_what_is_written_reads_back(layout, file):
    path = export(layout, fps=25) / file
    if file:  # as if the predictions had been submitted unchanged
        path.write_text(path.read_text().replace('"predictions"', '"annotations"'))
    labels = read_annotations(path, ReadOptions(25))
    labels = labels.matched(["a/v.mp4", "a/v.ts", "none.mp4"], needed=[None])
    assert sorted(events(labels)) == SPANS
    assert labels.tags()["none.mp4"] == set()


def contents(path):
    """Return what a file or a folder holds, but for the record of outputs and ELAN's date."""
    files = [path] if path.is_file() else [file for file in path.rglob("[!.]*") if file.is_file()]
    return {file: re.sub(rb'DATE=".*?"', b"", file.read_bytes()) for file in files}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_writes_its_default_path_and_replaces_it_only_when_asked(name):
    Path("features").mkdir()
    np.save("features/none.npy", np.ones((4, 2)))
    pipeline.import_("features", "mine", 1)
    Path("found.csv").write_text("video,label,start,end,score\nnone,pour,0,0.4,0.9")
    path = export(name, fps=25)
    first = contents(path)
    assert path == Path(FORMATS[name].default_out)
    assert any(b"pour" in bytes(file) + content for file, content in first.items())
    with pytest.raises(pipeline.InputError, match="--overwrite"):
        export(name, fps=25)
    assert contents(export(name, fps=25, overwrite=True)) == first


def test_the_summary_has_zeros_and_counts_overlaps_once():
    rows = list(csv.reader(export("summary").read_text(encoding="utf-8-sig").splitlines()))
    assert len(rows) == 7
    assert rows[1][:6] == ["a/v.mp4", f"'{NASTY}", "2", "3.0", "2.0", "2.0"]
    assert rows[-1][:4] == ["none.mp4", "pour", "0", "0.0"]


def test_subtitles_keep_labels_as_text():
    path = export("vtt") / "a/v.mp4.vtt"
    assert path.read_text().splitlines()[2:4] == [
        "00:00:02.000 --> 00:00:04.000",
        '=1+1 &lt;b&gt;&amp;--&gt; ../"é" (0.90)',
    ]
    with av.open(str(path)) as subtitles:
        assert [(p.pts, p.duration) for p in subtitles.demux() if p.size] == [
            (2000, 2000),
            (3000, 2000),
        ]


def test_label_studio_can_serve_the_videos_and_takes_no_label_for_a_variable():
    Path("mine.csv").write_text("video,label,start,end\na/v.mp4,$video,1,2")
    path = pipeline.export("label-studio", "mine.csv", videos="clips", fps=25).path
    (task,) = json.loads((path / "tasks.json").read_text())
    assert task["data"]["video"] == "/data/local-files/?d=clips/a/v.mp4"
    assert task["annotations"][0]["ground_truth"] is False
    assert '<Label value="\uff04video" alias="$video" />' in (path / "interface.xml").read_text()


def test_fiftyone_names_its_media():
    path = export("fiftyone")
    labels = json.loads((path / "labels.json").read_text())["labels"]
    media = {str(p.relative_to(path / "data").with_suffix("")) for p in path.glob("data/**/*.*")}
    assert media == {*labels}
    assert labels["a/v.ts"] == [{"label": 1, "timestamps": [2.4, 2.8], "confidence": 0.9}]


def test_clips_are_exact_and_stay_in_their_folder():
    clips = sorted(export("clips").rglob("*.mp4"))
    assert [len(path.parts) for path in clips] == [3, 3, 3]
    numbers = [[number_in(rgb) for rgb in watch(path)[0]] for path in clips]
    assert numbers == [[*range(50, 100)], [*range(75, 125)], [*range(60, 70)]]


def test_a_clip_keeps_its_sound():
    with av.open("clips/a/v.mp4", "w") as file:
        picture, sound = file.add_stream("libx264", 25), file.add_stream("aac", 8000, layout="mono")
        picture.width = picture.height = 32
        tone = np.sin(np.arange(48_000, dtype="f4"))[None] * (np.arange(48_000) // 8000 == 3)
        frame = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
        frame.sample_rate, frame.pts, frame.time_base = 8000, 0, Fraction(1, 8000)
        for pixels in flat(0, 150, 32, 32):
            file.mux(picture.encode(av.VideoFrame.from_ndarray(pixels)))
        file.mux(picture.encode() + sound.encode(frame) + sound.encode())
    with av.open(str(min(export("clips").rglob("*.mp4")))) as clip:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in clip.decode(audio=0)])
    assert np.flatnonzero(abs(samples) > 0.3)[[0, -1]] / 48_000 == pytest.approx([1, 2], abs=0.03)


@pytest.mark.parametrize(("features", "stride"), [("tiny3d-rgb", 4), ("tiny-rgb", 5)])
def test_exported_strides_put_rows_at_their_own_times(features, stride):
    pipeline.extract("clips", features=features, stride=stride)
    path = pipeline.export("actionformer", "found.csv").path
    ours = pipeline.Workspace().features("a/v.mp4")
    settings = json.loads((path / "settings.json").read_text())
    video = json.loads((path / "annotations.json").read_text())["database"]["a__v.mp4"]
    np.testing.assert_array_equal(np.load(path / "features/a__v.mp4.npy"), ours.values)
    one, other = settings["actionformer"], settings["opentad"]
    centres = [
        (7 * one["feat_stride"] + one["num_frames"] / 2) / video["fps"],
        (7 * other["feature_stride"] + other["offset_frames"]) * video["duration"] / video["frame"],
    ]
    assert centres == pytest.approx([ours.times[7].mean()] * 2)
    assert video["annotations"][0] == {"segment": [2, 4], "label": NASTY, "label_id": 0}


def test_two_spellings_of_a_video_are_counted_together():
    Path("mine.csv").write_text("video,label,start,end\nnone,a,0,0.4\nnone.mp4,a,0.8,1")
    path = pipeline.export("summary", "mine.csv", videos="clips").path
    assert path.read_text().splitlines()[1:] == [
        "none.mp4,a,2,0.6,0.3,0.0,1.2,6000.0,0.0,complete,"
    ]


def test_an_export_never_replaces_its_source():
    with pytest.raises(pipeline.InputError, match="is the source"):
        export("csv", out="found.csv", overwrite=True)


def test_earlier_clips_that_no_longer_belong_are_removed():
    Path("mine.csv").write_text("video,label,start,end\nnone,a,0,0.4\nnone.mp4,a,0.8,1")
    export("clips")
    path = pipeline.export("clips", "mine.csv", videos="clips", overwrite=True).path
    assert len(list(path.rglob("*.mp4"))) == 2


def test_overwriting_clips_leaves_a_users_copies_and_edited_ones():
    edited, copied, _ = sorted(export("clips").rglob("*.mp4"))
    copy = shutil.copy(copied, copied.with_name(f"best{copied.name}"))
    edited.write_bytes(b"trimmed")
    Path("found.csv").write_text("video,label,start,end,score\nnone.mp4,,,,\n")
    assert {*export("clips", overwrite=True).rglob("*.mp4")} == {edited, copy}


def test_interrupted_clips_go_on_where_they_stopped(monkeypatch):
    starts, real_cut = [], VideoReader.write_clip

    def cut(source, file, start, end):
        starts.append(start)
        if len(starts) == 2:
            raise KeyboardInterrupt
        real_cut(source, file, start, end)

    monkeypatch.setattr(VideoReader, "write_clip", cut)
    with pytest.raises(KeyboardInterrupt):
        export("clips")
    with pytest.raises(pipeline.InputError, match="--overwrite"):  # another export does not
        export("vtt", out="cut-clips")
    export("clips")
    assert starts == [2, 3, 3, 2.4]


@pytest.mark.parametrize(("others", "min_score"), [("none,a,0,0.4,1", None), ("raw,a,1,2,0", 0.5)])
def test_an_export_in_which_a_video_failed_may_be_repeated(others, min_score):
    write_frames("clips/raw", numbered(20))
    Path("found.csv").write_text(f"video,label,start,end,score\nraw,a,0,1,1\n{others}")
    videos = ["clips/raw", "clips/none.mp4"]
    assert list(pipeline.export("clips", "found.csv", videos=videos).problems) == ["raw"]
    repeated = partial(pipeline.export, "clips", "found.csv", videos=videos, min_score=min_score)
    assert not repeated(source_fps=10).problems
    assert Path("cut-clips/a/raw_0.000-1.000.mp4").exists()
    with pytest.raises(pipeline.InputError, match="there already"):
        repeated(source_fps=10)


def test_an_edited_file_stops_a_folders_export():
    (export("elan") / "none.eaf").write_text("a day's work")
    with pytest.raises(pipeline.InputError, match=r"none\.eaf has been edited"):
        export("elan", overwrite=True)


def test_files_that_are_not_on_record_are_kept_where_no_tool_reads_them_twice():
    Path("elan").mkdir()
    Path("elan/none.eaf").write_text("a day's work")
    assert (export("elan", overwrite=True) / "none.eaf.kept-1").read_text() == "a day's work"


def test_an_edited_table_is_kept_beside_the_new_one():
    export("summary").write_text("my notes")
    export("summary", overwrite=True)
    assert Path("summary.kept-1.csv").read_text() == "my notes"


def test_a_table_never_takes_the_place_of_labels():
    Path("labels.csv").write_text("video,label\nnone.mp4,a\n")
    with pytest.raises(pipeline.InputError, match="something other than"):
        export("summary", out="labels.csv", overwrite=True)


@pytest.mark.parametrize(
    ("layout", "file"),
    [("label-studio", "interface.xml"), ("elan", "none.eaf"), ("vtt", "none.vtt")],
)
def test_control_characters_are_spelt_out(layout, file):
    Path("found.csv").write_text("video,label,start,end,score\nnone.mp4,a\x1b\x9b\uffff,0,1,1\n")
    assert r"a\x1b\x9b\uffff" in (export(layout, fps=25) / file).read_text()


def test_actionformer_is_given_no_training_video_without_a_span():
    pipeline.extract("clips", features="tiny-rgb")
    rows = ["a/v.mp4,pour,1,2,train", "a/v.ts,,,,train", "none.mp4,,,,test"]
    Path("spans.csv").write_text("\n".join(["video,label,start,end,split", *rows]))
    path = pipeline.export("actionformer", "spans.csv").path / "annotations.json"
    database = json.loads(path.read_text())["database"]
    assert [video["subset"] for video in database.values()] == ["training", "background", "test"]


def test_classes_that_look_like_several_or_none_read_back():
    Path("found.csv").write_text('video,label,start,end,score\nv,"a; b",0,1,1\nv,NA,0,1,1\n')
    assert read_annotations(pipeline.export("csv", "found.csv").path).tags() == {
        "v": {"a; b", "NA"}
    }


@pytest.mark.parametrize("layout", ["vtt", "elan"])
def test_files_of_an_earlier_export_that_stay_are_named(layout, capsys):
    for video in ("first", "second"):
        Path("spans.csv").write_text(f"video,label,start,end\n{video},a,1,2\n")
        pipeline.export(layout, "spans.csv", overwrite=True)
    assert "holds 1 file of an earlier export: first." in capsys.readouterr().err
