"""Points, spans and boundaries of real data sets, and real weights in fine-tuning."""

import shutil
from pathlib import Path

import av
import h5py
import numpy as np
import pytest

import pipeline
from pipeline.annotations.annotation import Span
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.reading import read_annotations
from tests.videos import write_video

pytestmark = pytest.mark.real_data


def test_the_single_timestamp_papers_file(data):
    labels = read_annotations(data / "thumos14/timestamps-train.csv", ReadOptions(fps=30))
    spans = [span for annotation in labels.values() for span in annotation.spans]
    inside = [span.start_seconds <= span.click_seconds <= span.end_seconds for span in spans]
    assert len(labels) == 200
    assert len(spans) == 3003
    assert round(100 * np.mean(inside), 1) == 61.2


def test_epic_kitchens_narrations(data):
    labels = read_annotations(data / "epic-kitchens-100-sample.csv")
    assert labels["P01_11"].spans[0] == Span("take", 0, 1.89, click_seconds=0.56)


@pytest.mark.parametrize(
    ("method", "labels", "truth", "score", "floor"),
    [
        ("auto", "points", "spans", "average_mAP", 15),
        ("actionformer", "spans", "spans", "average_mAP", 15),
        ("bsnpp", "spans", "spans", "AR@100", 30),
        ("timestamp", "points", "spans", "average_mAP", 15),
        ("uboco", "boundaries", "boundaries", "F1@0.5", 50),
    ],
)
def test_gtea(data, method, labels, truth, score, floor):
    """The trainings are short and the floors low, so they catch a fault and choose nothing."""
    pipeline.import_(data / "gtea/features", "gtea", 5)
    files = {"labels": data / f"gtea/{labels}.csv", "truth": data / f"gtea/{truth}.csv"}
    settings = {"iterations": 60, "min_confidence": 0}
    assert pipeline.run(method, **files, settings=settings).scores.figures()[score] > floor


@pytest.mark.parametrize("noise", [0, 4])
def test_a_still_picture_has_no_boundaries(data, noise):
    with av.open(str(data / "odd-videos/v_Basketball_g01_c01.avi")) as file:
        picture = next(file.decode(video=0)).to_ndarray(format="rgb24")
    grain = np.random.default_rng(0).normal(0, noise, (200, *picture.shape))
    write_video(
        Path("clips/a.mp4"), (picture + grain).clip(0, 255).astype("u1"), options={"g": "50"}
    )
    pipeline.run("uboco", videos="clips")
    assert pipeline.predict("uboco").ranked == {"a.mp4": []}


def test_the_papers_mode_tunes_resnet50_and_extracts_with_it(data):
    Path("clips").mkdir()
    shutil.copyfile(data / "odd-videos/RATRACE_wave_f_nm_np1_fr_goo_37.avi", "clips/a.avi")
    Path("clips/labels.csv").write_text("video,label,time\na,early,0.5\na,late,1.9")
    small = {"epochs": 2, "updates": 1, "half_width_seconds": 0.3, "curriculum_share": 1}
    run = pipeline.run(
        "timestamp", videos="clips", features="resnet50-flow", preset="beoid", settings=small
    )
    assert np.isfinite(np.loadtxt(run.path / "losses.csv", delimiter=",", skiprows=1)).all()
    rows = []
    for path in Path("workspace/features/resnet50-flow").glob("*.h5"):
        with h5py.File(path) as h5:
            rows.append(h5["values"][:].ravel())
    assert 0.15 < np.corrcoef(*rows)[0, 1] < 0.9999  # moved, and not wrecked


def test_a_timm_model_by_name(data):
    import timm
    import torch

    Path("clips").mkdir()
    path = shutil.copyfile(data / "odd-videos/v_Basketball_g01_c01.avi", "clips/a.avi")
    pipeline.extract("clips", features="timm/resnet18.a1_in1k", fps="30000/1001", crop="centre")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with av.open(path) as file, torch.no_grad():
        theirs = model(prepare([*file.decode(video=0)][8].to_image())[None])
    ours = torch.from_numpy(pipeline.Workspace().features("a.avi").values[:1])
    assert torch.cosine_similarity(ours, theirs) > 0.99
