"""Writes results, labels and features in the layouts that people and other tools read.

This module lists the formats. Every command imports it for its help, so it imports none of them.
"""

from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.outputs.export.job import ExportJob
    from pipeline.storage.records import Problem


@dataclass(frozen=True)
class Export:
    """An export that has been written.

    Attributes:
        path: Its file or folder.
        problems: The videos that failed in it, by name.
    """

    path: Path
    problems: "dict[str, Problem]" = field(default_factory=dict)


@dataclass(frozen=True)
class Format:
    """A format is a function that writes an `ExportJob`, and a place to write it by default.

    Attributes:
        writer: The function, as "module:name" within this package.
        default_out: The file or folder that is written without --out.
    """

    writer: str
    default_out: str

    def write(self, job: "ExportJob") -> Export:
        """Write the export, or raise an InputError that says why not."""
        resolve_name(f"{__name__}.{self.writer}")(job)
        return Export(job.out, job.problems)


FORMATS = {
    "csv": Format("tables:write_segments", "segments.csv"),
    "summary": Format("summary:write_summary", "summary.csv"),
    "vtt": Format("folders:write_webvtt", "subtitles"),
    "elan": Format("folders:write_elan", "elan"),
    "label-studio": Format("folders:write_label_studio", "label-studio"),
    "fiftyone": Format("folders:write_fiftyone", "fiftyone"),
    "clips": Format("clips:write_clips", "cut-clips"),
    "actionformer": Format("features:write_features", "actionformer"),
    "opentad": Format("features:write_features", "opentad"),
}
