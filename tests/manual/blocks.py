"""Reads the code that the manual shows."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

REPOSITORY = Path(__file__).parents[2]


class Block(NamedTuple):
    """Code in a fence, indented or, with the language "inline", between backticks."""

    language: str
    title: str | None
    text: str

    def lines(self):
        """Return its lines, with continued ones joined, and without comments and blank ones."""
        lines = re.sub(r"\\\n\s*", "", self.text).splitlines()
        return [line.strip() for line in lines if line.strip() and line.strip()[0] != "#"]


def blocks_of(page):
    """Yield a page's code in order."""
    for token in MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8")):
        if token.type in ("fence", "code_block"):
            title = re.search(r'title="(.+?)"', token.info)
            yield Block(token.info.partition(" ")[0], title and title[1], token.content)
        for child in token.children or ():
            if child.type == "code_inline":
                yield Block("inline", None, child.content)


def split_command(line):
    """Split a line into its first command's words, and the rest, such as `> FILE` or `| head`."""
    command = re.match(r"""(?:"[^"]*"|'[^']*'|(?!\s\d?[>|&#]|;).)*""", line)[0]
    return shlex.split(command), line.removeprefix(command).strip()
