"""`load` and `extract_video` give what the commands give, load networks once and leave no file."""

import pickle
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch

import pipeline
from extractors.backbones.network import Network
from pipeline import extract_video, load
from pipeline.extraction import extractor
from tests.clips import clip, extract, rows
from tests.releases.projects import unpack_release
from tests.runs import import_collection, quick_run
from tests.videos import cut_in_half, flat, write_video


@pytest.fixture
def loaded_networks(monkeypatch):
    """Grows by a stream's name whenever its network is loaded."""
    extractor._shared_extractor.cache_clear()
    streams, real = [], Network.__init__

    def noting(network, stream, *arguments, **options):
        streams.append(stream)
        real(network, stream, *arguments, **options)

    monkeypatch.setattr(Network, "__init__", noting)
    return streams


@pytest.fixture
def files_now(tmp_path, monkeypatch):
    """Lists every file of the test's folder, which holds the temporary ones too."""
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    return lambda: (
        {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}
        | dict.fromkeys(tmp_path.glob("temporary/*"), 0)
    )


@pytest.fixture
def imported_detector():
    import_collection()
    return load(quick_run().path)


def train_on_clips(**options):
    for seed, name in enumerate("ab"):
        clip(f"{name}.mp4", 20, seed)
    Path("clips/labels.csv").write_text("video,label,split\na,x,train\nb,y,train\n")
    extract(features="tiny-rgb", stride=2, **options)
    return quick_run(labels=None)


@pytest.mark.parametrize("method", ["delu", "timestamp", "bsnpp", "uboco"])
def test_a_released_run_of_each_task_gives_what_predict_gives(method):
    unpack_release()
    detector, expected = load(method), pipeline.predict(method)
    assert any(expected.shortlist.values())
    for video in list(expected.found)[:4]:
        values = np.load(f"rows/{video}.npy")
        segments = detector.predict(values, name=video)
        assert segments == expected.shortlist[video]
        assert segments == sorted(segments, key=lambda segment: segment.start_seconds)
        assert detector.predict(values, name=video, ranked=True) == expected.ranked[video]


def test_a_copied_run_with_a_crop_and_own_weights(tiny, loaded_networks, files_now):
    torch.save({"gain": torch.full((1,), 3.0)}, "own.pt")
    run = train_on_clips(crop=(8, 8, 32, 48), weights={"tiny-rgb": "own.pt"})
    expected, features = pipeline.predict(), rows()
    assert expected.ranked["a.mp4"]
    assert load("wtalc").predict("clips/a.mp4", ranked=True) == expected.ranked["a.mp4"]

    shutil.copytree(run.path, "copy")
    shutil.rmtree("workspace")
    assert load("copy").predict(features, name="a.mp4") == expected.shortlist["a.mp4"]
    with pytest.raises(pipeline.InputError, match="needs the weights with SHA-256"):
        load("copy").predict("clips/a.mp4")
    before = files_now()
    loaded_networks.clear()
    detector = load("copy", weights={"tiny-rgb": "own.pt"})
    assert detector.predict(Path("clips/a.mp4")) == expected.shortlist["a.mp4"]
    assert detector.detect("clips/b.mp4").class_scores == expected.found["b.mp4"].class_scores
    assert detector.predict_videos("clips").ranked == expected.ranked
    assert loaded_networks == ["tiny-rgb"]
    in_a_worker = pickle.loads(pickle.dumps(detector))
    assert in_a_worker.predict("clips/a.mp4", ranked=True) == expected.ranked["a.mp4"]
    assert files_now() == before

    with pytest.raises(pipeline.InputError, match="crop whole, not 8,8,32,48"):
        detector.predict(extract_video("clips/a.mp4", "tiny-rgb", stride=2))


def test_extract_video_gives_what_extract_gives(tiny, loaded_networks, files_now):
    video = clip("a.mp4", 6)
    torch.save({"gain": torch.full((1,), 3.0)}, "own.pt")
    choices = [{"fps": 10, "stride": 1, "crop": "centre"}, {}, {"weights": {"tiny-rgb": "own.pt"}}]
    for number, options in enumerate(choices):
        features = "tiny-rgb" if options else "tiny"
        extract(features=features, workspace=f"w{number}", **options)
        expected, before = rows(workspace=f"w{number}"), files_now()
        for _ in range(2):
            loaded_networks.clear()
            found = extract_video(video, features, **options)
            np.testing.assert_array_equal(found.values, expected.values)
            np.testing.assert_array_equal(found.times, expected.times)
        assert not loaded_networks
        assert files_now() == before

    assert len(extract_video(video, "tiny-rgb").times) == 1, "no option outlasts its call"
    torch.save({"gain": torch.full((1,), 6.0)}, "own.pt")
    np.testing.assert_allclose(extract_video(video, "tiny-rgb", **options).values, 2 * found.values)


def test_bad_videos_are_named(tiny, files_now, capsys):
    detector = load(train_on_clips().path)
    Path("clips/broken.mp4").write_text("not a video")
    half = cut_in_half(write_video(Path("clips/half.mkv"), flat(90, 150, 16, 16)))
    before = files_now()
    for call in (detector.predict, lambda video: extract_video(video, "tiny-rgb")):
        for video in ("clips/broken.mp4", "clips/missing.mp4", "clips"):
            with pytest.raises(pipeline.InputError, match=video):
                call(video)
        capsys.readouterr()
        assert call(half).damage
        assert "half.mkv: partial" in capsys.readouterr().err
    problems = detector.predict_videos("clips").problems
    assert {name: problem.state for name, problem in problems.items()} == {
        "broken.mp4": "failed",
        "half.mkv": "partial",
    }
    assert files_now() == before


def test_every_kind_of_array_gives_the_same(imported_detector):
    features = pipeline.Workspace().features("v4")
    values, expected = features.values.copy(), pipeline.predict().ranked["v4"]
    np.save("v4.npy", values)
    assert expected
    for given in (
        features,
        values.astype(np.float64),
        np.asfortranarray(values),
        values[::-1].copy()[::-1],
        values.tolist(),
        pd.DataFrame(values),
        features.to_pandas(),
        np.load("v4.npy", mmap_mode="r"),
        torch.tensor(values, requires_grad=True),
    ):
        assert imported_detector.predict(given, name="v4", ranked=True) == expected
    np.testing.assert_array_equal(features.values, values)
    assert imported_detector.detect(torch.ones(1, 8, dtype=torch.bfloat16)).duration_seconds == 0.25


def test_a_dataframe_is_read_by_its_titles():
    import_collection()
    Path("tables").mkdir()
    titles = [f"{point} {measure}" for point in ("paw", "ear") for measure in "abcd"]
    for path in Path("rows").iterdir():
        pd.DataFrame(np.load(path), columns=titles).to_csv(f"tables/{path.stem}.csv", index=False)
    pipeline.import_("tables", "tables", 4)
    detector = load(quick_run(features="tables").path)
    expected, table = pipeline.predict().ranked["v4"], pd.read_csv("tables/v4.csv")
    stored = pipeline.Workspace().features("v4", "tables").to_pandas()
    assert expected
    assert list(stored) == ["start", "end", *titles]
    levels = pd.MultiIndex.from_tuples(
        [("dlc", *title.split()) for title in titles], names=["scorer", "bodyparts", "coords"]
    )
    for given in (table[titles[::-1]], table.set_axis(levels, axis=1).sort_index(axis=1), stored):
        assert detector.predict(given, name="v4", ranked=True) == expected
    with pytest.raises(pipeline.InputError, match="lacks paw a and has frame"):
        detector.predict(table.rename(columns={"paw a": "frame"}))


def test_a_folder_of_frames_takes_its_rate_from_the_call(tiny, monkeypatch):
    detector = load(train_on_clips().path, source_fps=10)
    Path("trial").mkdir()
    for number in range(10):
        cv2.imwrite(f"trial/{number}.png", np.full((32, 32, 3), 20 * number, np.uint8))
    assert detector.predict_videos("trial", source_fps=5).found["trial"].duration_seconds == 2
    monkeypatch.chdir("trial")
    assert detector.predict(".", source_fps=20).duration_by_video == {"trial": 0.5}
    assert detector.detect(".").duration_seconds == 1


def test_a_path_may_start_with_a_tilde(tiny, tmp_path, monkeypatch):
    train_on_clips()
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    found = pipeline.predict("wtalc", "~/clips", out="~/found.csv", workspace=Path("~/workspace"))
    assert load("~/workspace/runs/wtalc").predict("~/clips/a.mp4") == found.shortlist["a.mp4"]
    assert (tmp_path / "found.csv").is_file()
    assert not list(Path().iterdir())
    Path("~/workspace").mkdir(parents=True)
    assert pipeline.Workspace("~/workspace").path == Path("~/workspace")


def test_wrong_input_says_what_is_wrong(imported_detector):
    features, with_nan = pipeline.Workspace().features("v4"), np.zeros((40, 8))
    with_nan[7, 1] = np.nan
    for given, message in (
        (np.zeros((40, 9)), r"shape \(T, 8\), and these have the shape \(40, 9\)"),
        (np.zeros((8, 40)), "transpose"),
        (np.zeros((0, 8)), "at least one row"),
        ([], "at least one row"),
        (np.zeros((1, 40, 8)), "two dimensions"),
        (with_nan, "row 7 .* NaN"),
        (np.ma.masked_invalid(with_nan), "row 7 .* NaN"),
        (np.full((40, 8), 1e300), "row 0 .* infinity"),
        (np.zeros((40, 8), complex), "real numbers"),
        ([[0] * 8, [0]], "differ in length"),
        (replace(features, times=features.times * 2), "0.5 s apart"),
        (replace(features, times=features.times[::-1]), "rising order"),
        (pd.DataFrame(with_nan).dropna(), "index skips rows"),
        (pd.DataFrame(with_nan).astype("Float64"), "row 7 .* NaN"),
        (features.to_pandas().assign(video="a"), "not numbers"),
        (features.to_pandas()[::2], "0.5 s apart"),
        ("a.mp4", "imported mine features"),
        (["a.mp4"], "predict_videos"),
        (None, "video takes"),
    ):
        with pytest.raises(pipeline.InputError, match=message):
            imported_detector.predict(given)
