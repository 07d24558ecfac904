"""Another package adds a method, a backbone and a label reader. The example is really installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pipeline
from pipeline.annotations.reading import read_annotations
from pipeline.core.namespaces import ROOT
from pipeline.training.methods import METHODS
from tests.videos import panning, write_video

BROKEN_ENTRY_POINTS = """
[untrimmed.methods]
bad = absent_module:Method
delu = absent_module:Method
[untrimmed.backbones]
bad = json:loads
[untrimmed.label_readers]
bad = absent_module:READER
"""


@pytest.fixture(scope="module")
def installed_example(tmp_path_factory):
    target = tmp_path_factory.mktemp("site")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", target]
    subprocess.run([*install, ROOT / "examples/untrimmed-example"], check=True)
    return target


def forget_example():
    for name in [name for name in sys.modules if name.startswith("untrimmed_example")]:
        del sys.modules[name]


@pytest.fixture
def site(installed_example, tmp_path, monkeypatch):
    """Puts a copy of the installed example on the path, for this process and its children."""
    folder = shutil.copytree(installed_example, tmp_path / "site")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(ROOT)]))
    yield folder
    forget_example()


def write_project():
    Path("clips").mkdir()
    for index in range(3):
        write_video(Path(f"clips/v{index}.mp4"), panning(48, seed=index))
    notes = [f"v{index}.mp4: {'ab'[index % 2]} from 0.5 to 1" for index in range(3)]
    Path("day.notes").write_text("\n".join(notes))


def test_all_three_serve_until_the_package_changes_or_goes(site, command):
    write_project()
    run = "run top-rows --videos clips --features motion-grid --labels day.notes --hold-out 0"
    status, _, messages = command(f"{run} --set iterations=3 --set min_confidence=0")
    assert status == 0, messages
    assert command("predict top-rows --videos clips --out found.csv")[0] == 0
    assert pipeline.load("top-rows").method == "top-rows"
    before = pipeline.Workspace().features("v0.mp4", "motion-grid").values
    assert before.shape[1] == 32

    backbone = site / "untrimmed_example/backbone.py"
    backbone.write_text(backbone.read_text().replace("/ 255", "/ 127.5"))
    forget_example()
    assert "motion-grid has changed" in command("predict top-rows --videos clips")[2]
    assert command("extract")[0] == 0
    after = pipeline.Workspace().features("v0.mp4", "motion-grid").values
    assert after == pytest.approx(2 * before, abs=1e-2)

    sys.path.remove(str(site))
    for line in ("extract", "predict top-rows --videos clips"):
        status, _, messages = command(line)
        assert (status, "package untrimmed-example; install" in messages) == (2, True), messages


def test_a_broken_package_spoils_nothing_else(site, command, capsys):
    (info := site / "faulty-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text(BROKEN_ENTRY_POINTS)
    sys.path.append(str(info))  # so that the entry points are read again
    write_project()
    for line in ("run bad", "extract --videos clips --features bad"):
        status, _, messages = command(line)
        assert (status, "bad of the package faulty is broken" in messages) == (2, True), messages
    assert METHODS["delu"].__module__.startswith("models.")
    assert len(read_annotations(Path("day.notes"))) == 3
    assert "label reader bad of the package faulty" in capsys.readouterr().err


def test_plugins_are_offered_but_not_imported_until_they_are_needed(site, command):
    write_project()
    Path("table.notes").write_text("video,label\nv0.mp4,ours\n")
    assert read_annotations(Path("table.notes"))["v0.mp4"].tags == {"ours"}
    assert "top-rows" in command("run top-row")[2]
    assert "motion-grid" in command("extract --videos clips --features motion-gird")[2]
    assert "untrimmed_example" not in sys.modules
    Path("other.json").write_text('{"a": 1}')
    with pytest.raises(pipeline.InputError, match="field notes"):
        read_annotations(Path("other.json"))


@pytest.mark.slow
def test_worker_processes_find_the_backbone(site, command):
    write_project()
    status, _, messages = command("extract --videos clips --features motion-grid --workers 2")
    assert status == 0, messages
    assert len(pipeline.Workspace().videos("motion-grid")) == 3


@pytest.mark.slow
def test_a_repository_keeps_its_own_models_folder(site):
    Path("models").mkdir()
    Path("models/__init__.py").write_text("")
    Path("models/net.py").write_text("")
    code = "import untrimmed_example.method, models.net"
    subprocess.run([sys.executable, "-c", code], check=True)
