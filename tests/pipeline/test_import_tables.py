"""Tests `pipeline import` on CSV and HDF5: plain tables, and DeepLabCut's and SLEAP's poses."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest

import pipeline
from pipeline.extraction.collection import FeatureCollection
from pipeline.extraction.importing.trackers import tracked_video
from tests.pipeline.test_import import Toucher
from tests.poses import PLACES_PX, SCORER, as_deeplabcut, generated_poses, save_study

ROWS = np.array([[1.5, 20], [0.5, 40], [2.5, 10], [-1, 30]], "f4")
POSES = np.random.default_rng(0).integers(1, 400, (6, 5, 3)) / [4, 4, 512]


@pytest.fixture(autouse=True)
def made():
    Path("made").mkdir()


def imported(**text_by_name):
    for name, text in text_by_name.items():
        Path(f"made/{name}.csv").write_text(text)
    return pipeline.import_("made", "mine", 2)


def features(video="a"):
    return pipeline.Workspace().features(video)


def save_as_table(frame, path):
    """Writes what pandas does in its format `table`, whose attributes are pickles."""
    keys = frame.columns.tolist()
    fields = [("index", "i8"), ("values_block_0", "f8", (len(keys),))]
    attributes = {
        "non_index_axes": [(1, keys)],
        "info": {1: {"names": [*frame.columns.names]}},
        "values_cols": ["values_block_0"],
    }
    with h5py.File(path, "w") as h5:
        group = h5.create_group("df_with_missing")
        group["table"] = np.array([*zip(frame.index, frame.to_numpy(), strict=True)], fields)
        group.attrs["pandas_type"] = np.bytes_("frame_table")
        group.attrs.update({k: np.bytes_(pickle.dumps(v, 0)) for k, v in attributes.items()})
        group["table"].attrs["index_kind"] = np.bytes_("integer")
        group["table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(keys, 0))


def save_as_fixed(frame, path):
    """Writes what pandas does in its format `fixed`."""
    with h5py.File(path, "w") as h5:
        group = h5.create_group("df_with_missing")
        group.attrs.update(pandas_type=np.bytes_("frame"), nblocks=1)
        for axis in ("axis0", "block0_items"):
            group.attrs[f"{axis}_nlevels"] = frame.columns.nlevels
            for number, level in enumerate(frame.columns.levels):
                group[f"{axis}_level{number}"] = np.array([*level], "S")
                group[f"{axis}_level{number}"].attrs["name"] = np.bytes_(level.name)
                group[f"{axis}_label{number}"] = frame.columns.codes[number]
        group["axis1"], group["block0_values"] = frame.index.to_numpy(), frame.to_numpy()
        group["axis1"].attrs["kind"] = np.bytes_("integer")


@pytest.mark.parametrize(
    "text",
    [
        "1.5,20\n0.5,40\n2.5,10\n-1,30\n\n",
        "0,1.5,20\n1,0.5,40\n2,2.5,10\n3,-1,30",
        "0,0.0,1.5,20\n1,0.5,0.5,40\n2,1.0,2.5,10\n3,1.5,-1,30",
        '"u","v"\n"1",1.5,20\n"2",0.5,40\n"3",2.5,10\n"4",-1,30',
        "0,1\n1.5,20\n0.5,40\n2.5,10\n-1,30",
        ",0,1\n0,1.5,20\n1,0.5,40\n2,2.5,10\n3,-1,30",
        "u\tFrame\tv\n1.5\t1\t20\n0.5\t2\t40\n2.5\t3\t10\n-1\t4\t30",
        "Trial 4\n\nTime (s);u;v;\n0;1,5;20;\n0,5;0,5;40;\n;;;\n1;2,5;10;\n1,5;-1;30;",
        "time_ms,u,v,camera\n0,1.5,20,top\n510,0.5,40,top\n990,2.5,10,top\n1500,-1,30,top",
    ],
)
def test_every_plain_table_gives_the_same_rows(text):
    imported(a=text)
    np.testing.assert_array_equal(features().values, ROWS, strict=True)
    np.testing.assert_array_equal(features().times[:, 0], [0, 0.5, 1, 1.5])


@pytest.mark.parametrize("text", ["frame,u\n10,1\n11,\n13,4\n14,9", "t,u\n5,1\n5.5,\n6.5,4\n7,9"])
def test_rows_stay_at_their_frames_and_gaps_are_filled(text):
    imported(a=text)
    assert features().values[:, 0].tolist() == [1, 2, 3, 4, 9]
    assert features().times[:, 0].tolist() == [5, 5.5, 6, 6.5, 7]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("u,w\n1,2", "lacks v and has w"),
        ("u,v\n1,2\n3,lost", "line 3 has 'lost' in v"),
        ("u,u\n1,2", "two columns named 'u'"),
        ("frame,u,v\n0,1,2\n0,3,4", "frame 0 is followed by 0"),
        ("frame,u,v\n0,1,2\n1,3,4\n99999,3,4", "spread over 100,000"),
        ("time,u,v\n0,1,2\n0.04,3,4\n0.08,3,4", "times are 0.04 apart"),
        ("u,v\n1,2\ninf,1", "infinity"),
        ("u,v", "no line of numbers"),
    ],
)
def test_a_bad_table_is_named_and_the_rest_come_in(text, cause):
    outcome = imported(a="u,v\n1,2", b="u,v\n3,4", c=text)
    assert cause in outcome.problems["c"].reason
    assert pipeline.Workspace().videos() == ["a", "b"]


def test_columns_that_all_rise_evenly_are_features():
    imported(a="1,2\n3,4\n5,6")
    assert features().values.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_a_table_of_every_fifth_frame_needs_its_stride():
    Path("made/a.csv").write_text("frame,u\n0,1\n5,7\n10,2")
    Path("rates.csv").write_text("video,fps\na,10")
    with pytest.raises(pipeline.InputError):
        pipeline.import_("made", "mine", timing="rates.csv")
    pipeline.import_("made", "mine", timing="rates.csv", stride=5)
    assert features().times[:, 0].tolist() == [0, 0.5, 1]


def test_a_workspace_in_the_folder_adds_no_videos():
    Path("made/a.csv").write_text("u,v\n1,2")
    for _ in range(2):
        assert pipeline.import_("made", "mine", 2, workspace="made").names == ["a"]


def test_columns_go_by_their_names_in_every_set():
    imported(a="u,v\n1,2", b="v,u\n4,3")
    assert features("b").values.tolist() == [[3, 4]]
    pipeline.import_("made/b.csv", "next", 2)
    assert features("b").values.tolist() == [[3, 4]]


def test_labels_are_no_features_and_arrays_go_before_tables():
    others = {"labels": "a,x", "rates": "video,fps\na,2", "scored": "background,x\n1,0"}
    assert imported(a="u,v\n1,2", **others).names == ["a"]
    np.save("made/b.npy", ROWS)
    Path("made/b.h5").write_text("no HDF5")
    assert pipeline.import_("made", "arrays", 2).names == ["b"]


@pytest.mark.parametrize("animals", [(), ("m1",)])
def test_deeplabcuts_formats_give_the_same_rows(animals):
    frame = as_deeplabcut(POSES, animals)
    frame.to_csv(f"made/a{SCORER}.csv")
    save_as_table(as_deeplabcut(POSES, animals, "another").iloc[:, ::-1], f"made/b{SCORER}_el.h5")
    save_as_fixed(frame, f"made/c{SCORER}.h5")
    for ending in (".csv", "_filtered.csv", "_skeleton.csv", "_meta.pickle"):
        Path(f"made/c{SCORER}{ending}").write_text("not read")
    outcome = imported()
    assert outcome.names == ["a", "b", "c"]
    assert outcome.recipes[0].columns[0] == " ".join([*animals, "nose x"])
    for video in "abc":
        np.testing.assert_array_equal(features(video).values, POSES.reshape(6, 15))


def test_filtered_poses_are_taken_if_every_video_has_them():
    as_deeplabcut(POSES).to_csv(f"made/a{SCORER}.csv")
    as_deeplabcut(POSES / 2).to_csv(f"made/a{SCORER}_filtered.csv")
    imported()
    np.testing.assert_array_equal(features().values, POSES.reshape(6, 15) / 2)


@pytest.mark.parametrize(
    ("name", "video"),
    [
        ("day1/aDeepCut_resnet50_xOct30shuffle1_15001", "day1/a"),
        ("my_DLC_1DLC_HrnetW32_DLC_xMay2shuffle2_snapshot_200_el_filtered", "my_DLC_1"),
        ("day1/labels.v001.000_a.analysis", "day1/a"),
        ("DLC_test", "DLC_test"),
    ],
)
def test_a_trackers_suffix_is_no_part_of_the_name(name, video):
    assert tracked_video(name) == video


def test_a_point_that_deeplabcut_marks_with_minus_one_is_lost():
    poses = POSES.copy()
    poses[2, 1] = -1
    as_deeplabcut(poses).to_csv("made/a.csv")
    imported()
    assert features().values[2, 3:6].tolist() == [*POSES[[1, 3], 1, :2].mean(axis=0), 0]


def test_sleaps_lost_points_are_filled_and_have_no_likelihood():
    poses = POSES.copy()
    poses[2, 0] = np.nan
    with h5py.File("made/a.analysis.h5", "w") as h5:
        h5["tracks"], h5["point_scores"] = poses[..., :2].T[None], poses[..., 2].T[None]
        h5["node_names"] = np.array([*PLACES_PX], "S")
    imported()
    poses[2, 0] = *POSES[[1, 3], 0, :2].mean(axis=0), 0
    np.testing.assert_array_equal(features().values, poses.reshape(6, 15))


@pytest.mark.parametrize(
    ("places", "videos"),
    [
        (["data"], ["all"]),
        (["feats", "other"], ["all"]),
        (["a", "day2/b"], ["a", "day2/b"]),
        (["v_a/c3d_features", "v_b/c3d_features"], ["v_a", "v_b"]),
        (["a/rgb", "a/flow", "b/rgb", "b/flow"], ["a", "b"]),
        (["rgb/a", "flow/a"], ["a"]),
    ],
)
def test_hdf5_holds_one_video_or_a_dataset_for_each(places, videos):
    with h5py.File("made/all.hdf5", "w") as h5:
        h5.update(dict.fromkeys(places, ROWS), fps=25)
    assert imported().names == videos
    np.testing.assert_array_equal(features(videos[-1]).values[:, :2], ROWS)


def test_hdf5_runs_no_code_and_reads_no_other_file():
    with h5py.File("other.h5", "w") as h5:
        h5["x"] = ROWS
    ROWS.tofile("raw")
    with h5py.File("made/link.h5", "w") as h5:
        h5["feats"] = h5py.ExternalLink("../other.h5", "x")
    with h5py.File("made/storage.h5", "w") as h5:
        h5.create_dataset("x", (4, 2), "f4", external=[("raw", 0, 32)])
    with h5py.File("made/virtual.h5", "w") as h5:
        layout = h5py.VirtualLayout((4, 2), "f4")
        layout[:] = h5py.VirtualSource("other.h5", "x", (4, 2))
        h5.create_virtual_dataset("x", layout)
    save_as_table(as_deeplabcut(POSES), "made/code.h5")
    with h5py.File("made/code.h5", "a") as h5:
        h5["df_with_missing"].attrs["info"] = np.bytes_(pickle.dumps(Toucher(), 0))
    problems = imported(a="u,v\n1,2").problems
    assert all("other files" in problems[name].reason for name in ("link", "storage", "virtual"))
    assert "only arrays and lists are read" in problems["code"].reason
    assert not Path("touched").exists()


def test_measures_of_poses_are_the_same_however_they_are_read():
    as_deeplabcut(generated_poses(0, seconds=3)[0]).to_csv("made/a.csv")
    outcome = pipeline.import_("made", "mine", 30)
    measures = FeatureCollection.of_imported(pipeline.Workspace(), outcome).open("a")
    whole, chosen = measures[:], np.random.default_rng(0).integers(0, 90, 20)
    assert whole.shape == (90, *measures.stream_widths)
    np.testing.assert_array_equal(measures[chosen], whole[chosen])
    np.testing.assert_array_equal(measures[40:200], whole[40:])
    assert measures[5:5].shape == whole[5:5].shape


@pytest.mark.slow
def test_a_bare_run_learns_from_poses_and_predicts_new_ones_at_other_rates():
    events = save_study("next", [25, 24], first_seed=50)
    pipeline.import_("next", "next", timing="next/rates.csv")
    save_study("made", [30, 30, 25, 30, 30, 30], seconds=90)
    pipeline.import_("made", "poses", timing="made/rates.csv")
    pipeline.run()
    shortlist = pipeline.predict(features="next").shortlist
    found = [segment for segments in shortlist.values() for segment in segments]
    right = [
        segment
        for segment in found
        for video, label, start, end in events
        if (f"{segment.video}.mp4", segment.label) == (video, label)
        and abs(segment.start_seconds - start) + abs(segment.end_seconds - end) < (end - start) / 2
    ]
    assert len(right) >= 0.6 * max(len(events), len(found))
    video = pipeline.Workspace().features("clip50", "next")
    assert [*pipeline.load("auto").predict(video, name="clip50")] == [*shortlist["clip50"]]


def counted_by(title, cells):
    """Returns a table with this first column, beside a feature that goes 0, 2, 4, ..."""
    return f"{title},speed\n" + "".join(f"{cell},{2 * n}\n" for n, cell in enumerate(cells))


def test_uneven_frames_keep_their_places_or_are_refused():
    problems = imported(a=counted_by("frame", [0, 2, 4, 5, 7]), b=counted_by("frame", [0, 1]))
    assert "unevenly apart" in problems.problems["a"].reason
    Path("times.csv").write_text("video,fps\na,2\nb,2")
    pipeline.import_("made", "mine", timing="times.csv")
    assert features().values[:, 0].tolist() == [0, 1, 2, 3, 4, 6, 7, 8]


def test_an_index_of_rounded_milliseconds_does_not_drift():
    imported(a=counted_by("", np.rint(np.arange(300) * 1000 / 30)))
    assert features().values[:, 0].tolist() == [*range(0, 600, 2)]


def test_a_line_says_which_frame_rate_strided_frames_imply(caplog):
    imported(a=counted_by("frame", [0, 5, 10]))
    assert "2 rows a second are 10 frames a second" in caplog.text


@pytest.mark.parametrize("last", ["inf", "1e30", ""])
def test_a_frame_that_is_no_count_fails_only_its_file(last):
    outcome = imported(a=counted_by("frame", [0, 1, 2, last]), b=counted_by("frame", [0, 1]))
    assert "empty or huge" in outcome.problems["a"].reason
    assert [*outcome.sha256_by_name] == ["b"]


@pytest.mark.parametrize("form", ["14:03:{:04.1f}", "3:{:04.1f}", "2024-05-01 14:03:{:04.1f}"])
def test_times_as_text_keep_the_rows_after_a_gap_in_place(form):
    imported(a=counted_by("time", [form.format(row / 2) for row in (*range(10), *range(20, 30))]))
    assert features().times[20].tolist() == [10, 10.5]
    assert features().values[20, 0] == 20


def test_a_warning_names_the_tables_that_lie_beside_arrays(caplog):
    np.save("made/a.npy", ROWS)
    Path("made/c.h5").touch()
    imported(b=counted_by("frame", [0, 1]))
    (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert "b.csv, c.h5" in warning


def test_examples_find_a_small_movement_of_one_point():
    grooming = [event for event in save_study("made", [30] * 8) if event[1] == "groom"]
    pipeline.import_("made", "mine", 30)
    video, _, start, end = grooming[3]
    ranked = pipeline.find(like=f"groom={video}@{start}-{end}").ranked
    found = [segment for segments in ranked.values() for segment in segments]
    hits = sum(
        f"{each.video}.mp4" == video and start < (each.start_seconds + each.end_seconds) / 2 < end
        for each in sorted(found, key=lambda each: -each.score)[: len(grooming)]
        for video, _, start, end in grooming
    )
    assert hits >= 9  # of 16; with the ridge for a network's features, 4
