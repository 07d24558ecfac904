"""Lists the readers of labels, and chooses the one for a file or a folder."""

import re
from pathlib import Path

from pipeline.annotations.options import ReadOptions
from pipeline.annotations.readers import (
    boris,
    boris_tables,
    datasets,
    deepethogram,
    elan,
    folders,
    gebd,
    label_studio,
    thumos,
)
from pipeline.annotations.readers.reader import LabelSource, Reader
from pipeline.annotations.readers.spreadsheet import read_spreadsheet
from pipeline.annotations.rows import LabelFile
from pipeline.annotations.table import NoHeaderError
from pipeline.core.errors import InputError
from pipeline.videos.names import without_extension

_LABEL_TABLE = Reader(
    "a table of video,label with start,end or time",
    lambda source: source.may_be_table,
    lambda source: read_spreadsheet(source.table, source.options),
)

# The first reader that recognizes a source reads it. Those of tables come last, since they take
# any other file for a table.
READERS: dict[str, Reader] = {
    "thumos-arrays": thumos.ARRAYS_READER,
    "gebd": gebd.READER,
    "elan": elan.READER,
    "boris": boris.READER,
    "label-studio": label_studio.READER,
    "results": datasets.RESULTS_READER,
    "activitynet": datasets.ACTIVITYNET_READER,
    "deepethogram": deepethogram.READER,
    "thumos-text": thumos.TEXT_READER,
    "framewise": folders.FRAMEWISE_READER,
    "subfolders": folders.SUBFOLDERS_READER,
    "epic-kitchens": datasets.EPIC_KITCHENS_READER,
    "charades": datasets.CHARADES_READER,
    "single-timestamps": datasets.SINGLE_TIMESTAMPS_READER,
    "thumos-proposals": datasets.THUMOS_PROPOSALS_READER,
    "boris-tables": boris_tables.READER,
    "table": _LABEL_TABLE,
}

_SEPARATOR = r"[,;\t|]"


def read_label_file(path: Path, options: ReadOptions) -> LabelFile:
    """Read the rows of a file or a folder of labels, in any layout.

    Raises:
        InputError: If no reader knows the layout, or the labels are faulty.
    """
    if (path / "groundTruth").is_dir():  # a data set in MS-TCN's layout
        path /= "groundTruth"
    headers = [header for reader in READERS.values() for header in reader.headers]
    source = LabelSource(path, options, headers)
    reader = None
    try:
        reader = next((each for each in READERS.values() if each.recognizes(source)), None)
        if reader:
            return reader.read(source)
    except NoHeaderError as error:
        return _read_unknown(source, _headerless_table(path, error.opening))
    except InputError as error:
        if reader:
            raise
        return _read_unknown(source, error)  # It is no text, no table or no JSON.
    return _read_unknown(source, _unknown_layout(source))


class _UnknownLayoutError(InputError):
    """Its message ends with the list of the layouts that can be read."""


def _read_unknown(source: LabelSource, refusal: InputError) -> LabelFile:
    """Let other packages read what our readers do not know. If none can, raise the refusal."""
    from pipeline.annotations.readers.plugins import PluginReaders

    plugins = PluginReaders(READERS)
    if file := plugins.read(source):
        return file
    if isinstance(refusal, _UnknownLayoutError):
        raise InputError("; ".join([str(refusal), *plugins.titles]))
    raise refusal


def _headerless_table(path: Path, opening: list[str]) -> InputError:
    if not opening:
        return InputError(f"{path} is empty; start it with the line video,label")
    cells = [cell.strip('" ') for cell in re.split(_SEPARATOR, opening[0])]
    if len(cells) > 1 and without_extension(cells[0]) != cells[0]:
        return InputError(
            f"{path} has no header row, and starts with {opening[0][:100]!r}; "
            "add a line that names the columns, such as video,label,start,end"
        )
    return _not_read(path, _describe_text(opening))


def _unknown_layout(source: LabelSource) -> InputError:
    if source.path.is_dir():
        path, text = next(folders.other_texts(source))
        return _not_read(path, _describe_text(text.strip().splitlines()))
    match source.document:
        case [first, *_]:
            keys = list(first)[:8] if isinstance(first, dict) else []
            return _not_read(source.path, f"a JSON list of records with the keys {keys}")
        case dict(document) if document:
            return _not_read(source.path, f"JSON with the keys {list(document)[:8]}")
    return _not_read(source.path, "JSON that holds no records")


def _not_read(path: Path, content: str) -> InputError:
    titles = "; ".join(reader.title for reader in reversed(READERS.values()))
    return _UnknownLayoutError(
        f"{path} is in a layout that is not read: {content}. What can be read: {titles}"
    )


def _describe_text(lines: list[str]) -> str:
    """Say what the first lines of a text hold."""
    if lines[0].startswith("<"):
        element = re.search(r"<([A-Za-z_][\w.:-]*)", " ".join(lines[:50]))
        return f"XML of <{element[1]}>" if element else "XML"
    start = f"it starts with {lines[0][:200]!r}"
    if re.search(_SEPARATOR, lines[0]):
        return f"{start}, with no video column (if one names the videos, give --column video=NAME)"
    return start
