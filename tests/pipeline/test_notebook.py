"""Results convert to pandas tables with the CSV's columns, and draw themselves."""

import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline.core.segments import Segment
from pipeline.evaluation.segment_list import SegmentList
from tests.releases.projects import unpack_release
from tests.runs import import_collection, quick_run


def drawn_texts(page):
    picture = ElementTree.fromstring(base64.b64decode(re.search('base64,([^"]*)', page)[1]))
    return {element.text for element in picture.findall(".//{*}text")}


def assert_as_csv(table, csv):
    pd.testing.assert_frame_equal(table, pd.read_csv(csv), atol=1e-3)


@pytest.mark.parametrize("method", ["delu", "uboco"])
def test_predictions_convert_to_their_csv(method):
    unpack_release()
    predictions = pipeline.predict(method)
    assert_as_csv(predictions.to_pandas(), io.StringIO(str(predictions)))
    assert len(predictions.to_pandas(ranked=True)) == sum(map(len, predictions.ranked.values()))
    nothing = predictions.segments()
    nothing.clear()
    assert nothing.to_pandas().dtypes.equals(predictions.to_pandas().dtypes)


def test_a_run_its_scores_and_features_convert_and_draw():
    import_collection()
    run = quick_run(changes={"iterations": 30})
    assert run.segments
    assert_as_csv(run.to_pandas(), run.path / "predictions.csv")
    assert run.scores.to_pandas().average_mAP.item() == run.scores.average_map
    by_class = run.scores.to_pandas(per_class=True)
    assert (by_class.label.tolist(), by_class["true"].tolist()) == (["a", "b"], [1, 1])
    assert {"v4", "v5", "a", "b"} <= drawn_texts(run._repr_html_())
    assert len(run.scores.plot().axes[0].patches) == len(run.scores.figures())

    features = pipeline.Workspace().features("v4")
    table = features.to_pandas()
    np.testing.assert_array_equal(table[["start", "end"]], features.times)
    np.testing.assert_array_equal(table.iloc[:, 2:], features.values)
    assert "40 rows, 8 wide" in drawn_texts(features._repr_html_())

    for argument, call in (
        ("ax", run.plot),
        ("ax", run.scores.plot),
        ("ax", features.plot),
        ("per_class", run.scores.to_pandas),
        ("ranked", pipeline.predict().to_pandas),
    ):
        with pytest.raises(pipeline.InputError, match=f"^{argument} takes"):
            call(**{argument: "no"})


def test_names_stay_text():
    names = ["<script>x</script>", r"$\nosuch{$", "_hidden", "跌倒"]
    page = SegmentList(Segment(name, name, 1, 2) for name in names)._repr_html_()
    assert "<script>" not in page
    assert set(names) <= drawn_texts(page)


def test_bars_lie_at_their_times_and_many_videos_are_cut_to_the_busiest():
    segments = SegmentList(Segment(f"v{n}", "a", 10, 20) for n in range(100))
    segments.append(Segment("v99", "b", 30, 60))
    (ax,) = segments.plot().axes
    assert "the 30 videos with the most" in ax.get_title("left")
    assert ax.get_yticklabels()[-1].get_text() == "v99"
    bars = segments.plot("v99").axes[0].collections[0].get_paths()
    assert [tuple(bar.get_extents().intervalx) for bar in bars] == [(10, 20), (30, 60)]
    assert "0 segments in 0 videos" in drawn_texts(SegmentList()._repr_html_())
    with pytest.raises(pipeline.InputError, match="no video 'w99'"):
        segments.plot("w99")
