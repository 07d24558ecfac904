"""The commands, in the order of --help. Nothing heavy is imported until one runs."""

import typer

from pipeline.cli import caches, learning, results
from pipeline.cli.command import Command, CsvCommand

app = typer.Typer(
    help="From a folder of long raw videos to timed events.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    *(caches.extract, caches.import_, learning.labels, learning.run, learning.predict),
    *(results.evaluate, results.report, results.export),
    *(caches.status, caches.clean, caches.flow, learning.demo),
):
    kind = CsvCommand if command is learning.predict else Command
    app.command(command.__name__.rstrip("_"), cls=kind)(command)
