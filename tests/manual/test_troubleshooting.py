"""Every message that docs/troubleshooting.md quotes is one that the code can give."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
VARYING = "…"


def text_of(node):
    """Give a string's text, with VARYING for each part that is filled in."""
    if isinstance(node, ast.JoinedStr):
        return "".join(map(text_of, node.values))
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return re.sub("%[sdr]", VARYING, node.value) if is_text else VARYING


def source_strings():
    """List the strings of the source, without docstrings, which no user is shown."""
    strings = []
    for path in [*ROOT.glob("pipeline/**/*.py"), *ROOT.glob("extractors/**/*.py")]:
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        strings += [
            text_of(node)
            for node in nodes
            if isinstance(node, ast.Constant | ast.JoinedStr) and node not in docstrings
        ]
    return strings


def is_quoted_from(quotation, strings):
    pattern = re.compile(".*".join(map(re.escape, quotation.strip(VARYING).split(VARYING))))
    return any(pattern.search(string) for string in strings)


def test_every_quoted_message_is_in_the_source():
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    quotations = re.findall(r"^### (.+)", page, flags=re.MULTILINE)
    strings = source_strings()
    assert len(quotations) >= 30
    assert [quoted for quoted in quotations if not is_quoted_from(quoted, strings)] == []
    assert not is_quoted_from("the loss overflowed at step …", strings)
