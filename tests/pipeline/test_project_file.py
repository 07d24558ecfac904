"""A project's options come from its pipeline.toml."""

import inspect
import json
import pickle
from pathlib import Path

import pytest

import pipeline
from pipeline.cli.printers import PRINTERS
from pipeline.commands import learning
from pipeline.reviewing import server
from tests.runs import checkpoint_bytes, import_collection, quick_run

STUDY = """
videos = "clips"
features = "resnet50"
labels = "labels.csv"

[extract]
fps = 10
dry-run = true

[run]
method = "delu"
name = "study"
hold_out = 0.3
no_decisions = true
column = { video = "File" }

[run.settings]
iterations = 5
learning_rate = 0.1

[export]
format = "summary"
by = "group"
out = "table.csv"
"""


class CalledError(Exception):
    pass


@pytest.fixture
def arguments(command, monkeypatch):
    """Gives the arguments, other than defaults, with which a command line calls its function."""

    def of(line, text=None):
        if text is not None:
            Path("pipeline.toml").write_text(text)
        name = next(name for word in line.split() for name in PRINTERS if name.rstrip("_") == word)
        function = inspect.unwrap(getattr(pipeline, name))

        def record(**given):
            raise CalledError(given)

        record.__signature__, record.__doc__ = inspect.signature(function), function.__doc__
        with monkeypatch.context() as patch:
            patch.setitem(vars(pipeline), name, record)
            with pytest.raises(CalledError) as call:
                command(line)
        defaults = record.__signature__.parameters
        given = json.loads(json.dumps(call.value.args[0], default=Path.as_posix))
        return {key: value for key, value in given.items() if value != defaults[key].default}

    return of


def test_the_command_line_wins_and_mappings_merge(arguments):
    line = "run --features i3d --set iterations=7 --column label=Act --decisions"
    assert arguments(line, STUDY) == {
        "method": "delu",
        "videos": "clips",
        "features": "i3d",
        "labels": "labels.csv",
        "name": "study",
        "hold_out": 0.3,
        "columns": {"video": "File", "label": "Act"},
        "settings": {"iterations": "7", "learning_rate": 0.1},
    }
    assert arguments("extract")["dry_run"]
    assert "dry_run" not in arguments("extract --no-dry-run")
    assert arguments("run --no-project") == arguments("--no-project run") == {}


def test_options_reach_only_what_they_are_meant_for(arguments):
    assert arguments("run auto", STUDY).keys().isdisjoint({"method", "settings", "name"})
    assert arguments("find fall") == {"texts": ["fall"], "videos": "clips"}
    assert arguments("predict") == {"videos": "clips"}
    assert arguments("status") == arguments("demo") == {}
    assert arguments("export vtt") == {"format": "vtt", "videos": "clips"}
    # From now on, a file of predictions may be of other videos, and says so itself.
    import_collection()
    assert arguments("export") == {"format": "summary", "by": "group", "out": "table.csv"}
    assert "videos" not in arguments("review found.csv")


def test_paths_start_from_the_file(arguments):
    Path("study").mkdir()
    Path("study/pipeline.toml").write_text(
        "weights = { a = 'published', b = 'weights\\b.pt' }\nfeatures = './model'\n"
        "[predict]\nrun = 'delu'\nvideos = ['a.mp4', '/data/b.mp4']\nout = 'found.csv'"
    )
    assert arguments("--project study predict") == {
        "run": "delu",
        "videos": ["study/a.mp4", "/data/b.mp4"],
        "out": "study/found.csv",
        "weights": {"a": "published", "b": "study/weights/b.pt"},
        "workspace": "study/workspace",
    }
    given = arguments("extract --project study/pipeline.toml --videos here")
    assert (given["videos"], given["features"]) == ("here", "study/model")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it(arguments, encoding):
    Path("pipeline.toml").write_text('videos = "vidéos"\n', encoding, newline="\r\n")
    assert arguments("extract") == {"videos": "vidéos"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vidoes = 'clips'", "did you mean 'videos'"),
        ("[rnu]\nmethod = 'delu'", "did you mean 'run'"),
        ("[run]\nhold-ot = 0.1", "[run] has no option 'hold-ot' (did you mean 'hold-out'?)"),
        ("[run]\nseeds = '3'", "[run] seeds takes a whole number, not '3'"),
        ("[run]\nhold-out = 0.1\nhold_out = 0.2", "twice"),
        ("[run]\nmethod = 'dleu'", "did you mean 'delu'"),
        ("fps = 10", "fps cannot stand at the top; put it in [extract] or"),
        ("[clean]\nyes = true", "[clean] yes can only be given on the command line"),
        ("[clean]\nvideos = 'clips'", "move it above the first table"),
        ('videos = "clips\\new"', "single quotes"),
        ('videos = "D:\\clips"', "single quotes"),
        ("labels = 'a.csv'\n[labels]\nfps = 25", "move `labels =` from the top"),
        ("format_version = 2", "upgrade untrimmed"),
    ],
)
def test_a_fault_anywhere_in_the_file_gets_one_line(command, text, message):
    Path("pipeline.toml").write_text(text)
    status, _, messages = command("run")
    assert (status, messages.count("\n")) == (2, 1)
    assert messages.startswith("Error: pipeline.toml")
    assert message in messages


def test_the_help_and_python_need_no_sound_file(command):
    Path("pipeline.toml").write_text("videos = ")
    assert command("run --help")[0] == 0
    import_collection()
    assert len(pipeline.status().done) == 6


def test_another_programs_file_is_passed_over(command):
    import_collection()
    Path("pipeline.toml").write_text("name = 'etl'\nversion = '1.2'\n[stages]\nbuild = 'make'")
    status, _, messages = command("status")
    assert status == 0
    assert messages.startswith("Passing over pipeline.toml")


def test_what_is_required_may_come_from_the_file(arguments, command):
    assert "Missing option '--truth'" in command("evaluate --results found.csv")[2]
    text = "[import]\nfrom = 'rows'\nfeatures = 'mine'"
    assert arguments("import", text) == {"source": "rows", "features": "mine"}
    assert "Missing argument 'runs'" in command("compare")[2]
    text = "[compare]\nruns = ['a', 'b']\n[find]\ntexts = ['fall']\nnot = 'sit'"
    assert arguments("compare", text) == {"runs": ["a", "b"]}
    assert arguments("find") == {"texts": ["fall"], "not_": "sit"}


def test_run_and_retrain_repeat_a_study_from_the_file(command, monkeypatch):
    import_collection()
    expected = quick_run("auto", seed=3, name="expected")
    Path("pipeline.toml").write_text(
        "labels = 'spans.csv'\n[run]\nseed = 3\nname = 'study'\n"
        "[run.settings]\niterations = 3\nwidth = 8\nlevels = 2\nbatch_crops = 2"
    )
    status, _, messages = command("run")
    assert status == 0
    assert messages.startswith("Using pipeline.toml for labels, seed, name and settings\n")
    checkpoint = Path("workspace/runs/study/checkpoint.safetensors")
    assert checkpoint.read_bytes() == checkpoint_bytes(expected)

    def keep_request(request, port):
        raise CalledError(pickle.dumps(request))

    monkeypatch.setattr(server, "Review", keep_request)
    with pytest.raises(CalledError) as call:
        command("review --set iterations=4")
    request = pickle.loads(call.value.args[0])
    called = learning.run

    def record(**options):
        return options

    record.__signature__ = inspect.signature(called)
    monkeypatch.setattr(learning, "run", record)
    assert request.train("auto", labels=request.labels, settings=request.settings) == {
        "method": "auto",
        "labels": Path("spans.csv"),
        "seed": 3,
        "name": "study",
        "settings": {"iterations": "4", "width": 8, "levels": 2, "batch_crops": 2},
    }
