"""`compare` scores runs on common ground, and refuses those that have none."""

import json
import re
import shutil
from pathlib import Path

import pytest

import pipeline
from pipeline import InputError, compare
from pipeline.evaluation.events.resampling import Estimate
from tests.decisions import accepted, decide, open_review
from tests.releases.projects import unpack_release
from tests.runs import import_collection, quick_run

SPLITS = ("train",) * 4 + ("val",) * 2 + ("test",) * 6
TESTED = sorted(f"v{index}" for index in range(6, 12))


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        import_collection(SPLITS)
        quick_run(name="a", changes={"min_confidence": 0}, device="cpu")
        changes = {"min_confidence": 0, "iterations": 9}
        quick_run(name="b", changes=changes, labels="tags.csv", seed=1, device="cpu")
    return folder


@pytest.fixture
def project(trained_project, tmp_path):
    shutil.copytree(trained_project, tmp_path, dirs_exist_ok=True)


def edit(source, target, old, new):
    assert old in Path(source).read_text()
    Path(target).write_text(Path(source).read_text().replace(old, new))


def assert_as_evaluated(comparison, run, truth, **options):
    results = f"workspace/runs/{run}/results.json"
    expected = pipeline.evaluate(truth, results, **options).figures()
    scores = {name: by_run[run] for name, by_run in comparison.scores.items()}
    assert scores == pytest.approx({name: expected[name] for name in scores})


@pytest.mark.usefixtures("project")
class TestTwoRuns:
    def test_they_are_scored_against_the_spans_that_only_one_had(self):
        comparison = compare(["a", "b"])
        assert (comparison.truth, comparison.videos) == ("spans.csv", TESTED)
        assert comparison.settings == {
            "labels": {"a": "spans.csv", "b": "tags.csv"},
            "seed": {"a": 0, "b": 1},
            "iterations": {"a": 3, "b": 9},
        }
        assert comparison.left_out == {
            "trained on by a": ["v0", "v1", "v2", "v3"],
            "used to choose a checkpoint or thresholds": ["v4", "v5"],
        }
        assert {"average_mAP", "event_F1@0.3", "classification_mAP"} <= comparison.scores.keys()
        for run in "ab":
            assert_as_evaluated(comparison, run, "spans.csv")
        assert "not the training's seed" in str(comparison)

    def test_tags_alone_give_the_scores_of_tags(self):
        comparison = compare(["a", "b"], truth="tags.csv")
        assert list(comparison.scores) == ["precision", "recall", "classification_mAP"]
        assert_as_evaluated(comparison, "b", "tags.csv")

    def test_a_run_does_not_differ_from_itself(self):
        shutil.move("workspace", "moved")
        comparison = compare(["moved/runs/a", Path("moved/runs/a")])
        assert comparison.settings == {}
        differences = {
            each for by_run in comparison.differences.values() for each in by_run.values()
        }
        assert differences == {Estimate(0, 0, 0)}

    def test_the_table_and_the_json_hold_the_same_figures(self):
        comparison = compare(["a", "b"])
        row = comparison.to_pandas().set_index(["score", "run"]).loc["average_mAP", "b"]
        document = json.loads(json.dumps(comparison.as_json(), allow_nan=False))
        difference, scores = document["differences"]["average_mAP"]["b"], comparison.scores
        assert row.tolist() == [scores["average_mAP"]["b"], *difference.values()]
        assert row.low < row.value - scores["average_mAP"]["a"] < row.high

    def test_few_groups_give_no_interval(self):
        lines = Path("spans.csv").read_text().splitlines()
        grouped = [f"{line},g{index % 3}" for index, line in enumerate(lines[1:])]
        Path("grouped.csv").write_text("\n".join([lines[0] + ",group", *grouped]))
        comparison = compare(["a", "b"], truth="grouped.csv")
        assert (comparison.groups, comparison.differences["average_mAP"]["b"].low) == (3, None)
        assert "takes true events in 5 groups" in str(comparison)

    def test_validation_videos_are_scored_only_with_a_note(self):
        comparison = compare(["a", "b"], split="val")
        assert comparison.videos == ["v4", "v5"]
        assert "2 scored videos also chose a checkpoint" in str(comparison)

    def test_a_video_that_any_run_has_learnt_is_left_out(self):
        edit("spans.csv", "more.csv", "v6,a,3,6,test", "v6,c,3,6,train")
        quick_run(name="c", labels="more.csv")
        with pytest.raises(InputError, match=r"differ on v6; choose one with --truth"):
            compare(["a", "c"])
        comparison = compare(["a", "c"], truth="spans.csv")
        assert comparison.left_out["trained on by c"] == ["v6"]
        assert "v6" not in comparison.videos
        assert "c also lists c" in str(comparison)

    def test_folds_are_compared_on_their_own_videos(self):
        run = quick_run(name="folded", folds=2, changes={"min_confidence": 0})
        comparison = compare(["folded", "folded"])
        assert comparison.videos == [f"v{index}" for index in range(6)]
        assert comparison.scores["average_mAP"]["folded"] == pytest.approx(run.scores.average_map)
        mixed = compare(["a", "folded"])
        assert (mixed.videos, mixed.settings["folds"]) == (TESTED, {"a": None, "folded": 2})

    def test_the_truth_may_be_records(self):
        records = [{"video": "v6", "label": "a", "start": 3, "end": 6}]
        comparison = compare(["a", "b"], truth=records)
        assert (comparison.truth, comparison.videos) == ("truth", ["v6"])

    def test_a_review_adds_to_the_truth(self):
        before = compare(["a", "b"]).scores
        decide(open_review(labels=Path("spans.csv")), "v6", accepted("c", 8, 9))
        assert "a has not learnt c" in str(compare(["a", "b"]))
        assert compare(["a", "b"], no_decisions=True).scores == before

    @pytest.mark.parametrize("options", [{}, {"truth": "spans.csv"}, {"no_decisions": True}])
    def test_a_renamed_class_is_one_class_in_earlier_and_later_runs(self, options):
        before = compare(["a", "b"]).scores
        decide(open_review(labels=Path("spans.csv")), None, rename_class=("a", "z"))
        for path in Path("workspace/runs/b").glob("results.json*"):  # as if trained since
            path.write_text(path.read_text().replace('"a"', '"z"'))
        comparison = compare(["a", "b"], **options)
        assert "learnt" not in " ".join(comparison.notes)
        for score, by_run in before.items():
            assert comparison.scores[score] == pytest.approx(by_run)

    def test_videos_match_with_or_without_their_extension(self):
        before = compare(["a", "b"]).scores
        for path in Path("workspace/runs/b").glob("results.json*"):
            path.write_text(re.sub(r'"(v\d+)"', r'"\1.mp4"', path.read_text()))
        assert compare(["a", "b"]).scores == compare(["b", "a"]).scores == before

    def test_the_command_prints_json(self, command):
        status, output, _ = command("compare a b --json")
        assert (status, json.loads(output)["videos"]) == (0, TESTED)

    def test_no_shared_video_is_refused(self):
        with pytest.raises(InputError, match=r"share no unseen video.*trained on by a: 4 videos"):
            compare(["a", "b"], split="train")

    def test_one_run_or_a_lost_truth_is_refused(self):
        with pytest.raises(InputError, match="two runs or more"):
            compare(["a"])
        Path("spans.csv").unlink()
        with pytest.raises(InputError, match="to score a against; give --truth"):
            compare(["a", "b"])


def test_runs_of_format_version_1_compare_by_their_task():
    unpack_release()
    detections = compare(["wtalc", "bsnpp"])
    assert detections.settings["method"] == {"wtalc": "wtalc", "bsnpp": "bsnpp"}
    assert_as_evaluated(detections, "bsnpp", "rows/labels.csv")
    assert_as_evaluated(compare(["sboco", "uboco"]), "uboco", "rows/labels.csv")
    with pytest.raises(InputError, match="uboco finds boundaries and wtalc finds segments"):
        compare(["wtalc", "uboco"])
