"""Follows the manual as its reader would, and checks every other command that it shows.

A page's `sh` and `python` blocks run in order, in a generated project of its own. A block with a
title is saved as that file. The networks are tiny stand-ins, and trainings are cut short.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from extractors.backbones.streams import STREAMS
from pipeline.cli.app import make_app
from pipeline.cli.main import main
from pipeline.reviewing.server import Review
from pipeline.reviewing.simulated_person import answer_queue
from pipeline.training import settings
from tests.manual import project
from tests.manual.blocks import REPOSITORY, blocks_of, split_command
from tests.reviews import JobInThisProcess
from tests.runs import SMALL_SETTINGS

DOCS = REPOSITORY / "docs"
ALL_PAGES = [REPOSITORY / "README.md", *sorted(DOCS.rglob("*.md"))]
FOLLOWED_PAGES = [
    page
    for page in ALL_PAGES
    if page.parent.name == "guides" or page in (ALL_PAGES[0], DOCS / "python.md")
]
# What the reader of a page has at its start. Every other page's has the trained project.
SET_UP_BY_PAGE = {
    "README.md": [project.write_videos],
    "guides/no-labels.md": [project.write_videos],
    "guides/features.md": [project.write_videos],
    "guides/tags.md": [project.write_videos],
    "guides/papers.md": [project.write_benchmarks],
}
# CI itself runs these, before and around this test.
INSTALLS_UNTRIMMED = re.compile(r'python3 -m venv|pip install (\.( |$)|"\.\[|git\+)')
# A command may follow a prompt, a cron schedule or a path. `pipeline VIDEO` is a tool's argument.
COMMAND = re.compile(r"(?:^|(?<=[\s/]))(?=(pipeline\s+[^A-Z\s].*))")
PLACEHOLDER = re.compile(r"\[|\||\.\.\.|…|(?<![\w$./-])[A-Z]+\b")


def name_of(page):
    return page.relative_to(DOCS if DOCS in page.parents else REPOSITORY).as_posix()


@pytest.fixture
def stand_ins(tiny_words, monkeypatch):
    """Makes the networks tiny and the work short, and has each review answered from the truth."""
    for real, tiny in {"resnet50": "tiny", "i3d": "tiny3d"}.items():
        for modality in ("rgb", "flow"):
            monkeypatch.setitem(STREAMS, f"{real}-{modality}", STREAMS[f"{tiny}-{modality}"])

    choose_settings = settings.choose_settings

    def choose_quick_settings(method, preset, changes):
        changes = SMALL_SETTINGS.get(method, {}) | dict(changes) | {"iterations": 3}
        return choose_settings(method, preset, changes)

    def answer_and_close(review):
        with review:
            answer_queue(review.address, project.TRUTH, 12)

    monkeypatch.setattr(settings, "choose_settings", choose_quick_settings)
    monkeypatch.setattr(Review, "open_browser", lambda _: None)
    monkeypatch.setattr(Review, "wait", answer_and_close)
    monkeypatch.setattr("pipeline.reviewing.session.Job", JobInThisProcess)
    monkeypatch.setattr(
        "pipeline.outputs.demo._VIDEO_COUNT_BY_SPLIT", {"train": 4, "test": 1, "new": 1}
    )


@pytest.fixture
def set_up_project(stand_ins, tmp_path_factory):
    """Gives a function that fills the current folder for a page. The runs are trained only once."""

    def set_up(page):
        trained = tmp_path_factory.getbasetemp() / "trained-project"
        if name_of(page) in SET_UP_BY_PAGE:
            for write in SET_UP_BY_PAGE[name_of(page)]:
                write()
        elif trained.exists():
            shutil.copytree(trained, ".", dirs_exist_ok=True)
        else:
            project.write_trained_project()
            shutil.copytree(".", trained)

    return set_up


@pytest.fixture
def type_line(monkeypatch, capsys):
    """Gives a function that does what a shell would, but runs `pipeline` in this process."""

    def run_pipeline(words):
        monkeypatch.setattr(sys, "argv", words)
        capsys.readouterr()
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as stop:
            main()
        signal.signal(signal.SIGTERM, handler)
        output, messages = capsys.readouterr()
        assert not stop.value.code, f"{' '.join(words)}\n{messages}"
        return output

    def install(folder):
        target = Path(".installed").absolute()
        options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", target]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, folder], check=True)
        monkeypatch.syspath_prepend(target)

    def type_line(line):
        words, rest = split_command(line)
        if words[0] == "pipeline":
            output = run_pipeline(words)
            if rest and rest[0] != "#":
                subprocess.run(["bash", "-c", f"cat {rest}"], input=output.encode(), check=True)
            if "--template" in words:  # The reader fills it in.
                project.write_labels()
        elif words[0] == "cd":
            os.chdir(words[1])
        elif words[:2] == ["pip", "install"]:
            install(words[-1])
        else:
            subprocess.run(["bash", "-c", line], check=True)

    return type_line


@pytest.mark.slow
@pytest.mark.parametrize("page", FOLLOWED_PAGES, ids=name_of)
def test_a_page_can_be_followed(page, set_up_project, type_line):
    set_up_project(page)
    blocks = [each for each in blocks_of(page) if each.title or each.language in ("sh", "python")]
    assert blocks, "the page has nothing to run"
    namespace = {"__name__": "__main__"}
    for block in blocks:
        if block.title:
            Path(block.title).parent.mkdir(parents=True, exist_ok=True)
            Path(block.title).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            exec(compile(block.text, f"a block of {name_of(page)}", "exec"), namespace)
        else:
            for line in block.lines():
                if not INSTALLS_UNTRIMMED.match(line):
                    type_line(line)


@pytest.fixture(scope="module")
def command_line():
    """The real command line, whose commands do nothing."""
    group = typer.main.get_command(make_app())
    for command in (group, *group.commands.values()):
        command.callback = lambda **_: None
    return group


def fault_of(text, command_line, *, is_whole):
    """Say what is wrong with a command. Of a synopsis or a mention, only the names are checked."""
    words, _ = split_command(text)
    if is_whole and not PLACEHOLDER.search(" ".join(words)):
        try:
            command_line.main(words[1:], "pipeline", standalone_mode=False)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return None
    name = next((word for word in words[1:] if re.fullmatch(r"[a-z][a-z-]*", word)), None)
    if name and name not in command_line.commands:
        return f"there is no command {name}"
    parameters = command_line.params + (command_line.commands[name].params if name else [])
    known = {"--help", *(flag for each in parameters for flag in each.opts + each.secondary_opts)}
    unknown = set(re.findall(r"--[a-z][a-z-]*", " ".join(words))) - known
    return f"there is no option {min(unknown)}" if unknown else None


@pytest.mark.parametrize("page", ALL_PAGES, ids=name_of)
def test_every_command_that_a_page_shows_parses(page, command_line):
    faults = {}
    for block in blocks_of(page):
        for line in block.lines() if block.language != "python" else ():
            for match in COMMAND.finditer(line.split(" # ")[0]):
                is_whole = block.language != "inline"
                if fault := fault_of(match[1], command_line, is_whole=is_whole):
                    faults[line] = fault
    assert faults == {}


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize(
    "text", ["pipeline rnu", "pipeline run --sede 1", "pipeline predict [RUN] [--nope FILE]"]
)
def test_a_wrong_command_is_noticed(command_line, text, is_whole):
    assert fault_of(text, command_line, is_whole=is_whole)
