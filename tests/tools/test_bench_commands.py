"""The table of commands leaves none out, and its cases can be run in their order."""

from pipeline.cli.app import make_app
from tools.bench_commands import cases_for

CASES = cases_for("small", "1")


def test_every_command_has_a_case():
    commands = {command.name for command in make_app().registered_commands}
    assert {case.line.split()[0] for case in CASES.values()} == commands | {"--help"}


def test_each_case_follows_the_one_that_it_needs():
    names = list(CASES)
    for position, case in enumerate(CASES.values()):
        assert case.needs in (None, *names[:position])
