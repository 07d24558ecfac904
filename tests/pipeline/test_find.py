"""`find` asks the scoring for just what was meant, refuses early, and displaces nothing."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline import InputError
from pipeline.evaluation.results import VideoResult
from pipeline.extraction.batch import Batch
from pipeline.search import finding
from pipeline.search.arguments import parse_request
from pipeline.storage import files
from tests.clips import clip, extract
from tests.videos import cut_in_half, panning, write_video

NAMES = ("day1/a", "day2/a", "b", "x=1 @ y-2")


@pytest.fixture
def searches(monkeypatch):
    """Grows by the collection, queries, look-alikes and encoder of each search. None finds any."""
    calls = []

    def record(collection, *others):
        calls.append((collection, *others))
        return {video: VideoResult(duration_seconds=1.0) for video in collection.sha256_by_name}

    monkeypatch.setattr(finding, "search", record)
    return calls


def import_rows(features="mine", width=4, names=NAMES):
    """Import videos of 100 s."""
    for seed, name in enumerate(names):
        Path(features, name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"{features}/{name}.npy", np.random.default_rng(seed).normal(size=(100, width)))
    pipeline.import_(features, features, 1)


def examples_of(searches):
    return {
        query.label: [(e.video, e.start_seconds, e.end_seconds) for e in query.examples]
        for query in searches[-1][1]
    }


def forbid_extraction(monkeypatch):
    monkeypatch.setattr(Batch, "run", lambda *_: pytest.fail("it began to extract"))


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ("a  cafe\u0301\n", [("a café", "a café")]),
        (["fall = one falls", "fall=one falls", "a b"], [("fall", "one falls"), ("a b", "a b")]),
        ("a man/woman @ a 2-3", [("a man/woman @ a 2-3", "a man/woman @ a 2-3")]),
        ("sign=it says x=1", [("sign", "it says x=1")]),
        ({"a=b": "x=1", "c": ("y", "z")}, [("a=b", "x=1"), ("c", "y"), ("c", "z")]),
    ],
)
def test_texts_are_labelled_by_their_names_or_by_themselves(texts, expected):
    assert parse_request(texts, None, None).texts == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "say what to find"),
        ({"not_": "a cat"}, "say what to find"),
        ({"texts": " "}, "describes nothing"),
        ({"texts": "fall="}, "describes nothing"),
        ({"texts": "?"}, "describes nothing"),
        ({"texts": "a", "not_": ""}, "describes nothing"),
        ({"texts": "=1+1"}, "has no name"),
        ({"texts": "?=a fall"}, "unwatched"),
        ({"like": "?=b@1-2"}, "unwatched"),
        ({"texts": "a fall", "not_": "A fall"}, "both looked for and left out"),
        ({"texts": "fall=a fall", "not_": "fall=one sits"}, "drop its NAME="),
        ({"texts": "fall=b@1:02-1:05.5"}, "put --like before"),
        ({"texts": ["a fall", "mine/"]}, "put --videos before"),
        ({"texts": "caf\udce9"}, "not Unicode"),
        ({"texts": "a" * 1001}, "over 1,000 characters"),
        ({"texts": ["a"] * 1001}, "the most is 1,000"),
        ({"texts": 3}, "^texts takes a string, .* not 3"),
        ({"texts": b"a"}, "^texts takes .* not b'a'"),
        ({"texts": {1: "a"}}, "^texts takes .* holds 1"),
        ({"texts": {"a": []}}, "^texts has nothing under"),
        ({"like": [("b", 1, 2)]}, "^like takes .* holds .'b', 1, 2"),
        ({"texts": "a", "not_": {"b": "c"}}, "^not_ takes"),
        ({"like": "b"}, "write VIDEO@START-END"),
        ({"like": "@1-2"}, "write VIDEO@START-END"),
        ({"like": "b@5"}, "write VIDEO@START-END"),
        ({"like": "b@-1-2"}, "write VIDEO@START-END"),
        ({"like": "b@1-inf"}, "'inf' is no time"),
        ({"like": "b@5-3"}, "ends before it starts"),
        ({"like": "b@5-0:05"}, "has no length"),
        ({"like": "b@5-5.0001"}, "has no length"),
        ({"like": "b@99-101"}, "ends after the video's end at 100.0 s"),
        ({"like": "b@100-100.2"}, "starts after the video's end"),
        ({"like": "a@1-2"}, "ambiguous"),
        ({"like": "fall=day1/aa@1-2"}, "no video 'day1/aa' .did you mean 'day1/a'"),
        ({"like": ["Fall=b@1-2", "fall=b@3-4"]}, "differ only in case"),
        ({"like": "b@1-2", "crop": "centre"}, "drop --crop"),
        ({"like": "b@1-2", "out": "found.txt"}, "should end in .csv"),
        ({"texts": "a fall"}, "mine features share no space with text.* --like .*--features xclip"),
        ({"like": "b@1-2", "not_": "a cat", "features": "mine"}, "share no space"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    import_rows()
    with pytest.raises(InputError, match=message):
        pipeline.find(**arguments)


@pytest.mark.parametrize(
    ("texts", "is_remarked"),
    [("a person falls", True), ("fall=a person", True), ("fall=falling hug=hugging", False)],
)
def test_unquoted_words_get_a_remark(texts, is_remarked, capsys):
    parse_request(texts.split(), None, None)
    assert ("put it in quotes" in capsys.readouterr().err) == is_remarked


@pytest.mark.parametrize(
    ("like", "expected"),
    [
        ("B.mp4@1:02-1:05.5", {"example": [("b", 62, 65.5)]}),
        ("b@0:01:02,5 \u2013 1m05s", {"example": [("b", 62.5, 65)]}),
        ("b@98-100.4", {"example": [("b", 98, 100)]}),
        ("x=1 @ y-2@1-2", {"example": [("x=1 @ y-2", 1, 2)]}),
        ("lie down=x=1 @ y-2@1-2", {"lie down": [("x=1 @ y-2", 1, 2)]}),
        ("fall=clips/day1/a.mp4@1-2", {"fall": [("day1/a", 1, 2)]}),
        (["b@1-2", "fall=b@3-4", "fall=B@3-4"], {"fall": [("b", 1, 2), ("b", 3, 4)]}),
        (
            ["p=b@1-2", "q=b@3-4", "b@5-6"],
            {"p": [("b", 1, 2)], "q": [("b", 3, 4)], "example": [("b", 5, 6)]},
        ),
        ({"a=b": ["b@1-2"]}, {"a=b": [("b", 1, 2)]}),
    ],
)
def test_examples_reach_the_scoring_with_their_videos_times_and_names(like, expected, searches):
    import_rows()
    pipeline.find(like=like)
    assert examples_of(searches) == expected


def test_an_imported_set_with_a_models_name_and_width_takes_words(searches, monkeypatch, capsys):
    monkeypatch.setattr(finding, "text_encoder", lambda _, *arguments: arguments)
    import_rows("xclip", 512, ["b"])
    import_rows()
    pipeline.find(["fall=one falls", "fall=one trips"], like="b@1-2", not_="one sits")
    ((_, (query,), look_alikes, encoder),) = searches
    assert (query.label, query.texts) == ("fall", ("one falls", "one trips"))
    assert len(query.examples) == 1
    assert look_alikes == ["one sits"]
    assert encoder == ("xclip", None)
    messages = capsys.readouterr().err
    assert 'Looking for fall: "one falls", "one trips" and b at 1-2 s' in messages
    assert "published weights" in messages


def test_an_imported_set_with_a_models_name_alone_takes_none():
    import_rows("xclip")
    with pytest.raises(InputError, match="not 512 wide"):
        pipeline.find("a fall")


def test_the_command_says_what_it_lists_and_prints_only_the_table(command, searches):
    import_rows()
    status, output, messages = command("find --like fall=b@1-2")
    assert (status, output) == (0, "video,label,start,end,score\n")
    assert "fall: no candidates in 4 videos; --out FILE.json has the ranked" in messages
    assert "candidates, not counts" in messages


def test_an_example_is_not_counted_as_a_candidate(capsys):
    rows = np.zeros((100, 4))
    rows[10:14] = 1
    Path("rows").mkdir()
    np.save("rows/a.npy", rows)
    pipeline.import_("rows", "mine", 1)
    pipeline.find(like="fall=a@10-14")
    assert "fall: no candidates in 1 video, besides 1 example;" in capsys.readouterr().err


@pytest.mark.usefixtures("tiny")
class TestExtracted:
    def test_a_read_only_copy_of_a_workspace_can_be_searched(self, monkeypatch):
        def refuse(path):
            raise PermissionError(errno.EACCES, "Permission denied", path)

        clip("a.mp4", 16)
        extract(features="tiny-rgb")
        shutil.copytree("workspace", "copy")  # Its files are new, and so are checked again.
        monkeypatch.setattr(files, "scratch_path", refuse)
        assert pipeline.find(like="a@0-0.5", workspace="copy").shortlist["a.mp4"]

    def test_a_new_workspace_adopts_the_videos_and_features(self, searches):
        clip("a.mp4")
        pipeline.find(like="a@0-1", videos="clips", features="tiny-rgb")
        assert pipeline.status().done == ["a.mp4"]
        pipeline.find(like="clips/a.mp4@0-1")
        assert examples_of(searches) == {"example": [("a.mp4", 0, 1)]}

    def test_an_established_workspace_keeps_its_videos_features_and_crop(self, searches):
        clip("a.mp4")
        write_video(Path("other/b.mp4"), panning(16, 64, 64, 1))
        before = extract(features="tiny-rgb", crop="centre").recipes
        pipeline.find(like="b@0-0.5", videos="other", features="tiny3d-rgb")
        assert searches[-1][0].recipes[0].crop == "centre"
        pipeline.find(like="b@0-0.5", videos="other")
        assert searches[-1][0].feature_set == "tiny3d-rgb"
        pipeline.find(like="a@0-1", crop="whole")
        assert searches[-1][0].recipes[0].crop == "whole"
        pipeline.find(like="a@0-1")
        assert searches[-1][0].recipes == before
        assert list(searches[-1][0].sha256_by_name) == ["a.mp4"]
        assert pipeline.Workspace().recipes() == before

    def test_imported_features_stay_the_workspaces(self, searches):
        import_rows()
        clip("a.mp4", 16)
        pipeline.find(like="a@0-0.5", videos="clips", features="tiny-rgb")
        pipeline.find(like="b@0-1")
        assert searches[-1][0].feature_set == pipeline.Workspace().choices.feature_set == "mine"

    def test_a_video_outside_is_an_example_but_is_not_searched(self, searches):
        shutil.copy(clip("a.mp4"), "copy.mp4")
        outside = write_video(Path("other/a.mp4"), panning(16, 64, 64, 1)).absolute()
        like = [f"{outside}@0-0.5", "copy.mp4@0-1"]
        pipeline.find(like=like, videos="clips", features="tiny-rgb")
        assert examples_of(searches) == {"example": [("", 0, 0.5), ("a.mp4", 0, 1)]}
        assert len(searches[0][1][0].examples[0].features) == 1
        assert list(searches[0][0].sha256_by_name) == ["a.mp4"]

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"like": "a@1-9"}, "after the video's end at 1.6 s"),
            ({"like": "c@0-1"}, "there is no video 'c' in clips"),
            ({"like": "bad@0-1"}, "cannot be used: not a readable video"),
            ({"like": "bad.txt@0-1"}, "cannot be used"),
            ({"texts": "a fall"}, "tiny-rgb features share no space with text"),
            ({"texts": "a fall", "features": "xclp"}, "did you mean 'xclip'"),
        ],
    )
    def test_mistakes_are_refused_before_extraction(self, arguments, message, monkeypatch):
        clip("a.mp4")
        for junk in ("clips/bad.mp4", "bad.txt"):
            Path(junk).write_text("junk")
        forbid_extraction(monkeypatch)
        with pytest.raises(InputError, match=message):
            pipeline.find(**{"videos": "clips", "features": "tiny-rgb"} | arguments)
        assert pipeline.Workspace().choices.feature_set is None

    def test_a_failed_video_sets_the_status_and_is_on_record(self, command, searches):
        clip("a.mp4", 16)
        Path("clips/bad.mp4").write_text("junk")
        status, output, _ = command(
            "find --like a@0-0.5 --videos clips --features tiny-rgb --out found.csv"
        )
        assert (status, output) == (1, "")
        assert '"status": "failed"' in Path("found.csv.about").read_text()

    def test_damaged_features_are_extracted_again(self, searches):
        clip("a.mp4")
        extract(features="tiny-rgb")
        cut_in_half(next(Path("workspace/features").rglob("*.h5")))
        pipeline.find(like="a@0-1")
        assert len(searches[0][1][0].examples[0].features[:]) == 3


@pytest.mark.usefixtures("tiny_words")
class TestWords:
    def test_words_take_the_default_features_and_then_keep_to_the_last(self, searches):
        clip("a.mp4", 16)
        extract(features="tiny-rgb")
        used = []
        for arguments in ({}, {"features": "xclip"}, {}, {"texts": None, "like": "a@0-0.5"}):
            pipeline.find(**{"texts": "a fall"} | arguments)
            used.append(searches[-1][0].feature_set)
        assert used == ["siglip", "xclip", "xclip", "xclip"]
        assert pipeline.Workspace().choices.feature_set == "tiny-rgb"

    def test_a_text_that_the_encoder_refuses_stops_it_before_extraction(self, monkeypatch):
        clip("a.mp4", 16)
        forbid_extraction(monkeypatch)
        with pytest.raises(InputError, match="shorten"):
            pipeline.find("a fall", not_="word " * 100, videos="clips")

    @pytest.mark.slow
    def test_a_search_of_cached_features_loads_nothing_heavy(self, tiny_model):
        clip("a.mp4", 64)
        pipeline.extract("clips", features=str(tiny_model("xclip")))
        script = (
            "import sys, pipeline; pipeline.find('a fall', like='a@0-1', out='found.json');"
            "print({'torch', 'transformers', 'numba', 'av'} & {*sys.modules})"
        )
        printed = subprocess.check_output([sys.executable, "-c", script], text=True)
        assert printed == "set()\n"


def test_the_search_layer_loads_nothing_heavy():
    import_rows()
    script = (
        "import sys, pipeline; pipeline.find(like='b@1-3');"
        "print({'torch', 'transformers', 'numba', 'av'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_an_example_must_not_lie_before_its_videos_first_row(searches):
    import_rows()
    Path("timing.csv").write_text("video,offset\nb,5\n")
    pipeline.import_("mine", "mine", 1, timing="timing.csv")
    for times, verb in (("1-3", "ends"), ("4.8-5", "ends"), ("4-8", "starts")):
        with pytest.raises(InputError, match=f"{verb} before the video's first row at 5.0 s"):
            pipeline.find(like=f"b@{times}")
    pipeline.find(like="b@4.8-8")
    ((_, (query,), *_),) = searches
    assert query.examples[0].start_seconds == 5
