"""The MkDocs hook that puts the generated reference into its pages."""

import re
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

_MARKER = re.compile(r"<!-- generated: (\w+) -->")
_WRITERS = {
    "commands": "tools.manual.commands:command_reference",
    "settings": "tools.manual.settings:settings_reference",
    "python": "tools.manual.python:python_reference",
}


def on_startup(**_: Any) -> None:
    """Describe this checkout, whether or not it is the one that is installed."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replace a marker such as `<!-- generated: commands -->` with that part of the reference."""
    return _MARKER.sub(lambda marker: resolve_name(_WRITERS[marker[1]])(), markdown)
