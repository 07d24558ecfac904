"""Tests `pipeline import --timing`: each video's rows keep that video's own clock."""

import csv
import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from pipeline.storage.recipes import ImportedRecipe
from tests.models.known_answers.formulas import published
from tests.published_actionformer import published_tensors

ROWS = np.arange(120, dtype="f4").reshape(40, 3)


def imported(table, **options):
    Path("made").mkdir(exist_ok=True)
    for shift, name in enumerate("ab"):
        np.save(f"made/{name}.npy", ROWS + shift)
    name = "made/times.json" if table.startswith("{") else "made/times.csv"
    Path(name).write_text(table)
    return pipeline.import_("made", "mine", timing=name, **options)


def times(video):
    return pipeline.Workspace().features(video).times


def annotations(**fps_by_video):
    database = {
        video: {"fps": fps, "duration": 174 / fps, "subset": "Test", "annotations": []}
        for video, fps in fps_by_video.items()
    }
    return json.dumps({"version": "Thumos14", "database": database})


@pytest.mark.parametrize(
    "table",
    [
        "video,rows_per_second,offset\na,25/16,\nb,2,1.5",
        "Video;Rows per second;Offset (s);notes\nA.mp4;1,5625;0;x\nb.npy;2;0:01,5;",
        "video,fps,stride,offset\na,25,16,0\nb,32,16,1.5\nunknown,30,16,0",
    ],
)
def test_each_video_has_its_own_rate_and_offset(table):
    assert "1.5625 to 2 rows a second" in str(imported(table))
    bounds = np.arange(40)[:, None] + [0, 1]
    np.testing.assert_allclose(times("a"), 0.64 * bounds)
    np.testing.assert_allclose(times("b"), 1.5 + bounds / 2)
    np.testing.assert_array_equal(pipeline.Workspace().features("b").values, ROWS + 1)


def test_actionformers_annotations_place_rows_as_its_code_does():
    imported(annotations(a=30000 / 1001, b=25), stride=4, window=16)
    for video, fps in (("a", 30000 / 1001), ("b", 25)):
        np.testing.assert_allclose(times(video)[:-1].mean(1), (4 * np.arange(39) + 8) / fps)
        assert times(video)[-1, 1] == pytest.approx(174 / fps)


def test_rows_before_the_videos_start_are_left_out():
    imported("video,rows_per_second,offset\na,2,-1.1\nb,2,0")
    np.testing.assert_allclose(times("a")[:2], [[0, 0.4], [0.4, 0.9]])
    np.testing.assert_array_equal(pipeline.Workspace().features("a").values, ROWS[2:])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("video,fps\na,30\nb,30\na.mp4,25", {}, "line 4: a is named twice, first at .*line 2"),
        ("video,fps\na,0\nb,30", {}, "line 2: fps is '0'"),
        ("video,fps\nx,30", {}, "names none of the videos, which are a, b"),
        ("video,offset\na,1", {}, "gives no video a rows_per_second or an fps"),
        ("video,fps,offset_ms\na,30,1", {}, "'offset_ms' is not understood"),
        ("video,fps,start\na,30,1", {}, "'start' is not understood"),
        ("video,hz,offset\na,5,1", {"rows_per_second": 2}, "'hz' is not understood"),
        ("video,fps,offset\na,30,soon", {}, "line 2: offset is 'soon'"),
        ("video,fps,stride\na,30,4\nb,30,8", {}, "line 3: stride is 8 here and 4 elsewhere"),
        ("video,fps\na,30", {"window": 16}, "--window needs --stride"),
        (annotations(a=30, b=25), {}, r"a \(1.3 s, not 5.8\).*--stride"),
        ('{"a": {"fps": 30}, "a": {"fps": 25}}', {}, "has a twice"),
        ('{"database": []}', {}, "is not like"),
    ],
)
def test_a_faulty_table_is_refused(table, options, message):
    with pytest.raises(pipeline.InputError, match=message):
        imported(table, **options)
    assert not Path("workspace").exists()


def test_a_video_that_the_table_lacks_is_named_unless_a_rate_is_given():
    assert "gives no rate for b" in imported("video,fps\na,4").problems["b"].reason
    assert not imported("video,fps\na,4", rows_per_second=5).problems
    assert (times("a")[-1, 1], times("b")[-1, 1]) == (10, 8)


def test_another_folder_adds_videos_at_their_own_rates(capsys):
    imported("video,fps\na,4\nb,4")
    np.save("c.npy", ROWS)
    Path("more.csv").write_text("video,fps\nc,8")
    pipeline.import_("c.npy", "mine", timing="more.csv")
    assert (times("a")[-1, 1], times("c")[-1, 1]) == (10, 5)
    assert "far from the set's 4 rows a second in c (8)" in capsys.readouterr().err


def test_resampling_averages_over_each_new_rows_time():
    imported("video,fps,offset\na,4,3\nb,1,0", resample=2)
    a, b = map(pipeline.Workspace().features, "ab")
    np.testing.assert_allclose(a.values, ROWS.reshape(20, 2, 3).mean(1))
    np.testing.assert_allclose(b.values, (ROWS + 1).repeat(2, axis=0))
    assert (a.times[0, 0], a.times[-1, 1], b.times[-1, 1]) == (3, 13, 40)


def test_the_files_of_earlier_imports_keep_their_names():
    recipe = ImportedRecipe(stream="s", rows_per_second=Fraction(25, 16), width=3)
    assert recipe.model_dump_json() == '{"stream":"s","rows_per_second":"25/16","width":3}'


@pytest.mark.parametrize("tool", ["actionformer", "opentad"])
@pytest.mark.parametrize(
    ("offsets", "keeps_rows"), [((0, 0), True), ((0.2, 0.24), True), ((0, 1.3), False)]
)
def test_exported_rows_lie_where_the_tools_place_them(command, tool, offsets, keeps_rows):
    imported("video,rows_per_second,offset\na,30/4,{}\nb,25/4,{}".format(*offsets))
    assert command(f"export {tool} --out out")[0] == 0
    settings = json.loads(Path("out/settings.json").read_text())["actionformer"]
    database = json.loads(Path("out/annotations.json").read_text())["database"]
    assert settings["default_fps"] is None
    for video in "ab":
        stored, values = pipeline.Workspace().features(video), np.load(f"out/features/{video}.npy")
        frames = np.arange(len(values)) * settings["feat_stride"] + settings["num_frames"] / 2
        expected = np.interp(
            frames / database[video]["fps"], stored.times.mean(1), stored.values[:, 0]
        )
        np.testing.assert_allclose(values[:, 0], expected, atol=1e-3)
        assert database[video]["duration"] == stored.times[-1, 1]
    assert np.array_equal(values, stored.values) == keeps_rows


def test_a_checkpoints_segments_have_the_authors_times(command):
    rows = np.random.default_rng(0).normal(size=(2, 40, 8)).astype("f4")
    document = json.loads(annotations(a=30, b=24))
    Path("made").mkdir()
    for (video, entry), values in zip(document["database"].items(), rows, strict=True):
        np.save(f"made/{video}.npy", values)
        entry["annotations"] = [{"label": label, "segment": [1, 2]} for label in "xy"]
    document["database"]["a"]["subset"] = "Validation"
    Path("a.json").write_text(json.dumps(document))
    pipeline.import_("made", "mine", timing="a.json", stride=4, window=16)
    torch.save({"state_dict_ema": (tensors := published_tensors(8, 2, 16))}, "e.pth")
    run = "run actionformer --labels a.json --preset thumos14 --set width=16 --checkpoint e.pth"
    assert command(run)[0] == 0

    method = published("actionformer", "thumos14", (8,), 2, width=16).float()
    method.load_published(tensors)
    theirs = method.predict(torch.from_numpy(rows[1])).detections  # in strides from frame 0
    inner = max((d for d in theirs if d.start_row > 3 and d.end_row < 39), key=lambda d: d.score)
    found = pipeline.predict("actionformer").ranked["b"]
    same = min(found, key=lambda segment: abs(segment.score - inner.score))
    assert same[2:4] == pytest.approx((inner.start_row / 6, inner.end_row / 6), abs=1e-4)


def test_a_corrected_table_trains_again_and_moves_the_predictions(command):
    Path("labels.csv").write_text("video,label,start,end,split\na,x,2,4,train\nb,x,5,7,train")
    run = "run actionformer --labels labels.csv --set iterations=2 --set min_confidence=0"
    imported("video,fps\na,4\nb,4")
    assert "Training" in command(run)[2]
    imported("video,fps\na,4\nb,4")
    assert "Training" not in command(run)[2]
    imported("video,fps,offset\na,4,0\nb,5,4")
    assert "Training" in command(run)[2]
    found = pipeline.predict("actionformer").ranked["b"]
    assert min(segment.start_seconds for segment in found) >= 4
    assert 10 < max(segment.end_seconds for segment in found) <= 12
    assert command("predict actionformer --out found.csv")[0] == 0
    assert command("export summary found.csv --out summary.csv")[0] == 0
    a, b = csv.DictReader(Path("summary.csv").read_text().splitlines())
    assert (a["status"], b["status"], b["video_seconds"]) == ("complete", "partial", "8.0")
    assert float(b["per_hour"]) == pytest.approx(int(b["count"]) * 3600 / 8)
    assert int(b["count"])


@pytest.mark.parametrize(
    ("file", "written"),
    [
        ("at 9\u202fAM.csv", "at 9 AM.mp4"),
        ("at 9 AM.csv", "at\xa09 AM"),
        ("a.csv", "a.csv"),
        ("aDLC_resnet50_cageshuffle1_10.csv", "aDLC_resnet50_cageshuffle1_10.csv"),
    ],
)
def test_a_name_fits_with_any_kind_of_space_and_as_that_of_its_table(file, written):
    Path("made").mkdir()
    Path("made", file).write_text("speed,area\n1.5,2\n0.5,3\n")
    Path("times.csv").write_text(f"video,fps\n{written},4\n", encoding="utf-8")
    (video,) = pipeline.import_("made", "mine", timing="times.csv").sha256_by_name
    assert times(video)[-1, 1] == 0.5
