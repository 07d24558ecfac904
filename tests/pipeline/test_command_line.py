"""What holds for every command's options and output."""

import functools
import subprocess
import sys

import pytest
from typer.main import get_command

import pipeline
from pipeline.cli.app import make_app

CLEAR_SCREEN = "\x1b[2J"
COMMANDS = get_command(make_app()).commands


def replace_function(monkeypatch, name, result=""):
    """Replace a command's function with one that only records its arguments, which it returns."""
    arguments = {}

    @functools.wraps(getattr(pipeline, name))
    def record(**given):
        arguments.update(given)
        return result

    monkeypatch.setattr(pipeline, name, record)
    return arguments


@pytest.mark.parametrize("name", COMMANDS)
def test_an_option_that_takes_one_value_refuses_a_second(command, name):
    options = COMMANDS[name].params
    option = next(o for o in options if o.opts[0][0] == "-" and not (o.multiple or o.is_flag))
    status, _, messages = command(f"{name} {option.opts[0]} a {option.opts[-1]} b")
    assert status == 2
    assert "is given 2 times" in messages


def test_options_reach_the_function_in_its_own_types(command, monkeypatch):
    arguments = replace_function(monkeypatch, "run")
    command(
        "run delu --set iterations=5 --iou 0.3,0.5 --seed 3 --hold-out 0.1 "
        "--column video=File --column ignore=a --column ignore=b"
    )
    expected = {
        "method": "delu",
        "settings": {"iterations": "5"},
        "iou": [0.3, 0.5],
        "seed": 3,
        "hold_out": 0.1,
        "columns": {"video": "File", "ignore": "a,b"},
        "weights": None,
        "device": "auto",
    }
    assert {name: arguments[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("is_terminal", "printed"), [(True, r"a\x1b[2J"), (False, f"a{CLEAR_SCREEN}")]
)
def test_predictions_are_exact_except_on_a_terminal(command, monkeypatch, is_terminal, printed):
    replace_function(monkeypatch, "predict", f"a{CLEAR_SCREEN}")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    assert command("predict run")[1] == printed + "\n"


def test_the_help_names_every_method_and_loads_nothing_heavy():
    script = (
        "import atexit, sys; from pipeline.cli.main import main;"
        "atexit.register(lambda: print({'torch', 'av', 'numba', 'h5py'} & {*sys.modules})); main()"
    )
    ran = subprocess.run(
        [sys.executable, "-c", script, "run", "--help"], capture_output=True, text=True, check=True
    )
    assert "sboco" in ran.stdout
    # A type beside a flag would invite `--quiet true`. Only Typer's own option has one.
    assert all("--help" in line for line in ran.stdout.splitlines() if "<bool>" in line)
    assert ran.stdout.endswith("set()\n")
