"""A reader of `.notes` files, whose lines are like `day1/a.mp4: fall from 1.5 to 3`."""

import re

from pipeline.plugins.labels import InputError, LabelFile, LabelRow, LabelSource, Reader

SECONDS = r"\d+(?:\.\d+)?"
NOTE = re.compile(rf"(?P<video>.+?): (?P<label>.+) from (?P<start>{SECONDS}) to (?P<end>{SECONDS})")


def recognizes(source: LabelSource) -> bool:
    """Tell these files from all others, without reading more than it takes."""
    return source.suffix == ".notes"


def read(source: LabelSource) -> LabelFile:
    """Make a row of each line. `source.text` has dealt with the file's encoding."""
    rows = []
    for number, line in enumerate(source.text.splitlines(), start=1):
        place = f"{source.path}, line {number}"
        if note := NOTE.fullmatch(" ".join(line.split())):
            span = float(note["start"]), float(note["end"])
            rows.append(LabelRow(place, note["video"], note["label"], span_seconds=span))
        elif line.strip():
            raise InputError(f"{place}: write it like 'a.mp4: fall from 1.5 to 3'")
    return LabelFile(source.path, rows)


FIELD_NOTES = Reader("field notes (.notes)", recognizes, read)
