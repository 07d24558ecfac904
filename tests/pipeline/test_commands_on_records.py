"""The commands take records and DataFrames, and give what they give for the same CSV file."""

from pathlib import Path

import pandas as pd
import pytest

import pipeline
from pipeline.storage.runs import RunInputs
from tests.reviews import Client
from tests.runs import checkpoint_bytes, import_collection, quick_run, read_rows


@pytest.fixture
def spans():
    import_collection()
    return pd.read_csv("spans.csv")


def test_a_run_on_a_frame_is_the_files_and_keeps_its_labels(spans, capsys):
    run = quick_run(labels=spans, truth=spans.to_dict("records"))
    assert checkpoint_bytes(run) == checkpoint_bytes(quick_run(name="file"))
    capsys.readouterr()
    quick_run(labels=spans.set_index("video"), truth=spans)
    assert "already trained" in capsys.readouterr().err
    labels, truth = RunInputs.load(run.path / "inputs.json").files(run.path)
    assert read_rows(labels) == read_rows(truth) == read_rows("spans.csv")
    with pipeline.review("wtalc", port=0, browser=False) as review:
        Client(review.address).mark_watched("v0", "ab")
        folder = pipeline.Workspace().review_folder
        assert RunInputs.load(folder / "inputs.json").files(folder)[0] == labels

    groups = spans.assign(group="mouse")
    summary = pipeline.export("summary", "wtalc", by="group", labels=groups).path
    assert {row["group"] for row in read_rows(summary)} == {"mouse"}
    found = pipeline.predict("wtalc", out="found.json")
    assert pipeline.evaluate(spans, found) == pipeline.evaluate("spans.csv", "found.json")


def test_checking_and_scoring_leave_no_file(spans):
    before, results = {*Path().rglob("*")}, spans.assign(score=0.5).drop(columns="split")
    assert pipeline.evaluate(spans, results).average_map == 100
    assert pipeline.evaluate(spans, []).average_map == 0
    assert dict(pipeline.labels([spans[:3], spans[3:]]).labels) == dict(
        pipeline.labels("spans.csv").labels
    )
    assert pipeline.labels([{"video": "w", "label": "a"}]).faults[0].startswith("labels[0]")
    assert pipeline.FeatureDataset(labels=spans, split="test").videos == ["v4", "v5"]
    with pytest.raises(pipeline.InputError, match="a split needs labels"):
        pipeline.FeatureDataset(split="test")
    assert {*Path().rglob("*")} == before


@pytest.mark.parametrize("layout", ["summary", "csv", "actionformer"])
def test_an_export_of_a_frame_is_the_files(spans, layout):
    def exported(source, name):
        if layout == "actionformer":
            return (pipeline.export(layout, source, out=name).path / "annotations.json").read_text()
        return read_rows(pipeline.export(layout, source, out=f"{name}.csv").path)

    assert exported(spans, "of-frame") == exported("spans.csv", "of-file")
    with pytest.raises(pipeline.InputError, match=r"^source holds tags"):
        exported([{"video": "v0", "label": "a"}], "of-tags")


def test_an_import_takes_its_timing_from_records(spans):
    pipeline.import_("rows", "late", 4, timing=pd.DataFrame({"video": ["v1"], "offset": [5]}))
    assert pipeline.Workspace().features("v1").times[0, 0] == 5
    with pytest.raises(pipeline.InputError, match=r"^timing names none of the videos"):
        pipeline.import_("rows", "late", timing=[{"video": "w", "fps": 4}])
