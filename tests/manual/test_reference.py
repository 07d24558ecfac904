"""The generated reference has every command, option, setting and public name, each described."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest
from mkdocs.config import load_config
from pydantic import PositiveInt

import pipeline
from models.contract import Settings
from models.methods import METHODS
from tools.manual import hooks
from tools.manual.commands import command_line
from tools.manual.markdown import table
from tools.manual.python import result_classes
from tools.manual.settings import description

ROOT = Path(__file__).parents[2]


def generated(name):
    return hooks.on_page_markdown((ROOT / f"docs/reference/{name}.md").read_text(encoding="utf-8"))


def sections(page):
    """Give the text under each heading of a page."""
    _, *parts = re.split(r"^#+ (.+)\n", page, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def rows(text):
    """Give the other cells of each row of a table, by the code in its first."""
    found = re.findall(r"^\| `([^`]+)`\S* \| (.*) \|$", text, flags=re.MULTILINE)
    return {name: cells.split(" | ") for name, cells in found}


@pytest.fixture(scope="module")
def commands():
    return sections(generated("commands"))


@pytest.fixture(scope="module")
def settings():
    return sections(generated("settings"))


def test_every_command_and_option_is_listed_with_its_meaning(commands):
    program = command_line()
    for name, command in {"Commands": program, **program.commands}.items():
        listed = rows(commands["Commands"]) | rows(commands[name])
        visible = [parameter for parameter in command.params if not parameter.hidden]
        assert command.help, name
        arguments = [parameter for parameter in visible if parameter.opts[0][0] != "-"]
        assert sum(usage[0] != "-" for usage in listed) == len(arguments), name
        assert [usage for usage, (meaning, _) in listed.items() if not meaning] == [], name
        flags = {flag for parameter in visible for flag in parameter.opts if flag[0] == "-"}
        assert flags <= set(re.findall(r"[\w-]+", " ".join(listed))), name


def test_an_option_shows_its_values_and_its_default(commands):
    options = rows(commands["run"])
    assert options["--device auto|cpu|cuda|mps"][1] == "`auto`"
    assert options["--seed N"][1] == "`0`"
    assert options["--name RUN"][1] == "its method"
    assert options["--truth FILE"][1] == ""
    assert rows(commands["export"])["FORMAT"][1] == "required"


@pytest.mark.parametrize("name", METHODS)
def test_every_setting_is_described_and_its_values_can_be_typed_back(settings, name):
    method = METHODS[name]
    listed = rows(settings[name])
    assert list(listed) == list(method.settings_type.model_fields)
    for setting, (_, meaning) in listed.items():
        assert description(method.settings_type, setting), setting
        assert meaning.startswith(description(method.settings_type, setting).split()[0])

    defaults = {setting: default.strip("`") for setting, (default, _) in listed.items()}
    assert method.settings_type(**defaults) == method.settings_type()
    for column, preset in enumerate(method.presets.values(), start=1):
        cells = rows(settings[f"Presets of {name}"])
        typed = {key: values[column].strip("`") for key, values in cells.items() if values[column]}
        assert method.settings_type(**typed) == method.settings_type(**preset)


def test_a_setting_with_another_default_keeps_its_description():
    class Longer(Settings):
        iterations: PositiveInt = 9000
        undescribed: int = 1

    assert description(Longer, "iterations") == "The number of training steps."
    assert description(Longer, "undescribed") == ""


def test_every_public_name_and_result_is_listed_with_a_docstring():
    listed = re.findall(r"^::: (\S+)", generated("python"), flags=re.MULTILINE)
    assert {f"pipeline.{name}" for name in dir(pipeline)} <= set(listed)
    assert "pipeline.training.outcome.Run" in set(result_classes()) & set(listed)
    assert "pipeline.plugins.methods.Method" in listed
    for path in listed:
        named = resolve_name(path)
        if inspect.isclass(named) or inspect.isfunction(named):  # A type alias has no docstring.
            assert inspect.getdoc(named), path


def test_text_cannot_break_out_of_its_cell():
    assert table(["A"], [["a|b <i>\n `c|<d>`"]]).endswith("| a&#124;b &lt;i> `c|<d>` |")


def test_the_manual_fetches_nothing_from_the_network():
    config = load_config(str(ROOT / "mkdocs.yml"))
    config.plugins["material/offline"].on_config(config)  # which may add a script
    assert config.theme["font"] is False
    for name in [*config.extra["polyfills"], *config.extra_css, *config.extra_javascript]:
        assert (ROOT / "docs" / name).is_file(), name
