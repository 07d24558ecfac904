"""Splits a video among several decoders, so that they give just what one pass would.

A *section* is a run of chunks that one decoder reads. It ends where the next section begins.

    | first section: confirmed |  being read ->   | guessed ->        | guessed ->          |

The first section starts with the video, so its parts are right. Any other starts after a seek, at
a guessed resume point, and keeps its parts apart. When the first section reaches it, the guess is
compared with the resume point that the first has made at the same frame. If they agree, the first
section adopts the parts, and so reaches the next guess. If not, every guessed part is dropped and
the rest is read in one pass.
"""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from pydantic import TypeAdapter

from extractors.video.interface import Damage, ResumePoint
from pipeline.extraction.sampling import chunk_rows
from pipeline.storage.features import FeatureEntry
from pipeline.storage.files import Record
from pipeline.storage.flow import flow_parts_folder
from pipeline.storage.recipes import StreamRecipe
from pipeline.storage.sections import SectionFolders
from pipeline.storage.workspace import Workspace

RESUME_POINT = TypeAdapter(ResumePoint)

_LEAST_CHUNKS_TO_SPLIT = 5  # since a decoder is up to two chunks ahead of what it has stored
# Another decoding process and its seek cost about two chunks' decoding. They are spent where
# computing would otherwise stand idle for twice that.
_LEAST_IDLE_CHUNKS = 4
# A section begins at most this far ahead of another. So a wrong guess is found out soon, and the
# seeks still cost only a few hundredths of the decoding.
_MOST_CHUNKS_AHEAD = 64


@dataclass(frozen=True)
class Ending:
    """An ending is what a decoder knows once it has reached the end of a video."""

    row_count: int
    duration_seconds: float
    damage: str | None


@dataclass(frozen=True)
class Start:
    """A start is the row at which reading goes on.

    The decoder gets there from a resume point, by a guess, or else from the video's beginning.
    """

    row: int
    resume_point: ResumePoint | None
    is_guessed: bool = False


class _SectionRecord(Record):
    guess: ResumePoint
    ending: Ending | None = None


@dataclass(frozen=True)
class Section:
    """A section's entries store its parts. The first section has no name."""

    first_row: int
    name: str
    entries: Sequence[FeatureEntry]


class SplitVideo:
    """This is a video with unfinished streams, and the sections that they have on disk.

    Many processes look at the same video. Only the holder of its claim may read the first section
    or `confirm` another, and only the holder of a section's claim may read that section.
    """

    def __init__(self, workspace: Workspace, sha256: str, recipes: Sequence[StreamRecipe]) -> None:
        entries = [workspace.entry(sha256, recipe) for recipe in recipes]
        self.sha256 = sha256
        self.first_section = Section(0, "", entries)
        self.flow_recipe = next((recipe.flow for recipe in recipes if recipe.flow), None)
        self.grid = recipes[0].grid
        self._chunk_rows = chunk_rows(self.grid)
        folders = [entry.parts_folder for entry in entries]
        if self.flow_recipe:
            folders.append(flow_parts_folder(workspace.flow_folder, sha256, self.flow_recipe))
        self.folders = SectionFolders(folders)

    def chunks(self, first_row: int, stop_row: int) -> list[range]:
        """Return the rows of each chunk that starts within a range of rows."""
        size = self._chunk_rows
        return [range(row, row + size) for row in range(first_row, stop_row, size)]

    def guessed_sections(self) -> list[Section]:
        """List the sections after the first, in order."""
        return [self._section(first_row) for first_row in self.folders.first_rows()]

    def stored_chunks(self, sections: Iterable[Section]) -> set[range]:
        """Return the rows of the chunks that any of these sections holds for every stream."""
        chunks: set[range] = set()
        for section in sections:
            chunks |= set.intersection(*(entry.stored_chunks() for entry in section.entries))
        return chunks

    def stored_row_count(self, recipe: StreamRecipe) -> int:
        """Count the rows of one stream that all the sections hold between them."""
        sections = [self.first_section, *self.guessed_sections()]
        entries = [e for section in sections for e in section.entries if e.recipe == recipe]
        return sum(map(len, {rows for entry in entries for rows in entry.stored_chunks()}))

    # Sharing the work

    def claim_name(self, section: Section) -> str:
        """Return the name of a guessed section's claim, which starts with that of the video's."""
        return f"{self.sha256[:32]}-{section.name}"

    def unfinished_sections(self) -> list[Section]:
        """List the guessed sections that have chunks left, whether or not someone reads them."""
        guessed = self.guessed_sections()
        rows_left = self._rows_left(guessed, stop_row=sys.maxsize) if guessed else []
        return [section for section, rows in rows_left if section.name and rows]

    def begin_section(self, stated_seconds: float, idle_share: float) -> bool:
        """Begin a section within the longest unread stretch, and tell whether one was worth it.

        Args:
            stated_seconds: The video's length, which may be wrong.
            idle_share: The share of its time that the worker's computing has lately stood idle.
        """
        stated_rows = math.floor(stated_seconds * self.grid.rows_per_second)
        if stated_rows <= (_LEAST_CHUNKS_TO_SPLIT - 1) * self._chunk_rows:
            return False
        rows_left = self._rows_left(self.guessed_sections(), stated_rows)
        chunk_starts = max((rows[:: self._chunk_rows] for _, rows in rows_left), key=len)
        count = len(chunk_starts)
        if count < _LEAST_CHUNKS_TO_SPLIT or count * idle_share < _LEAST_IDLE_CHUNKS:
            return False
        self.folders.begin(chunk_starts[min(math.ceil(count / 2), _MOST_CHUNKS_AHEAD)])
        return True

    def ends_before(self, section: Section, row: int) -> bool:
        """Tell whether a section stops short of a row: another begins by then, or it is dropped."""
        if any(section.first_row < other <= row for other in self.folders.first_rows()):
            return True
        return bool(section.name) and self.guess(section) is None

    def _rows_left(self, guessed: Sequence[Section], stop_row: int) -> list[tuple[Section, range]]:
        """Return each section with the rows that it has yet to store."""
        sections = [self.first_section, *guessed]
        stored = self.stored_chunks(reversed(sections))  # so that none is missed as it is adopted
        starts = [section.first_row for section in sections]
        rows_left = []
        for section, (start, stop) in zip(sections, pairwise([*starts, stop_row]), strict=True):
            record = self._record(section)
            first_lacking = stop if record and record.ending else self._first_lacking(start, stored)
            rows_left.append((section, range(first_lacking, stop)))
        return rows_left

    def _first_lacking(self, row: int, stored: set[range]) -> int:
        while range(row, row + self._chunk_rows) in stored:
            row += self._chunk_rows
        return row

    # Reading a section

    def where_to_resume(self, section: Section) -> Start:
        """Return the first row that a section lacks, and how to get there."""
        for entry in section.entries:
            entry.drop_damaged_parts()
        row = self._first_lacking(section.first_row, self.stored_chunks([section]))
        points = self._resume_points(section, row)
        if points:
            return Start(row, replace(points[-1], damage=_all_damage(points)))
        guess = self.guess(section)
        return Start(row, guess, is_guessed=bool(section.name) and guess is None)

    def guess(self, section: Section) -> ResumePoint | None:
        """Return the point at which a section has started, if it has made a guess."""
        record = self._record(section)
        return record.guess if record else None

    def save_guess(self, section: Section, guess: ResumePoint) -> None:
        """Record where a section starts, before it stores its first part."""
        self._save(section, _SectionRecord(guess=guess))

    def save_ending(self, section: Section, ending: Ending) -> None:
        """Record that a guessed section has met the video's end, once it has stored every part."""
        if guess := self.guess(section):
            self._save(section, _SectionRecord(guess=guess, ending=ending))

    # Confirming

    def section_to_confirm(self) -> Section | None:
        """Return the earliest guessed section, if the first section has reached it."""
        sections = self.guessed_sections()
        if not sections:
            return None
        reached_row = self._first_lacking(0, self.stored_chunks([self.first_section]))
        return sections[0] if sections[0].first_row <= reached_row else None

    def is_wrong(self, section: Section) -> bool:
        """Tell whether the first section, which has reached this one, refutes its guess."""
        guess = self.guess(section)
        if guess is None:
            return False
        rows_before = range(section.first_row - self._chunk_rows, section.first_row)
        stored = (entry.resume_point(rows_before) for entry in self.first_section.entries)
        points = (RESUME_POINT.validate_json(point) for point in stored if point)
        # A guess knows of no earlier damage, which does not matter unless it is still spreading.
        return guess not in (
            replace(point, damage=Damage(spreading=point.damage.spreading)) for point in points
        )

    def drop_guessed_sections(self) -> None:
        """Give up splitting this video. Those who read its guessed sections then stop."""
        self.folders.close()
        for first_row in self.folders.first_rows():
            self.folders.drop(first_row)

    def adopt(self, section: Section) -> Ending | None:
        """Add a section that is not wrong to the first.

        Returns:
            The video's ending, if the section has met it and it holds for the whole video. It does
            not after damage in earlier sections, and then the last frames are decoded again.
        """
        record = self._record(section)
        if record is None:  # then nothing shows that its parts, if it has any, are right
            self.folders.drop(section.first_row)
            return None
        self.folders.adopt(section.first_row)
        if record.ending is None:
            return None
        reached_row = self._first_lacking(0, self.stored_chunks([self.first_section]))
        damage_before = _all_damage(self._resume_points(self.first_section, section.first_row))
        is_whole = reached_row >= record.ending.row_count
        return record.ending if is_whole and not damage_before.gaps else None

    def _section(self, first_row: int) -> Section:
        name = self.folders.name(first_row)
        return Section(first_row, name, [e.in_section(name) for e in self.first_section.entries])

    def _record(self, section: Section) -> _SectionRecord | None:
        text = self.folders.record(section.first_row) if section.name else None
        return _SectionRecord.parse(text, section.entries[0].parts_folder) if text else None

    def _save(self, section: Section, record: _SectionRecord) -> None:
        self.folders.save_record(section.first_row, record.model_dump_json().encode())

    def _resume_points(self, section: Section, stop_row: int) -> list[ResumePoint]:
        """Read the resume points that a section has stored with its chunks before a row."""
        stored = map(section.entries[0].resume_point, self.chunks(section.first_row, stop_row))
        return [RESUME_POINT.validate_json(point) for point in stored if point]


def _all_damage(points: Sequence[ResumePoint]) -> Damage:
    """Gather the damage up to the last of some resume points, which know only their section's."""
    end_by_start: dict[float, float] = {}
    for point in points:
        end_by_start.update(point.damage.gaps)  # a later point knows how far a gap went on
    damage = Damage()
    for start_seconds, end_seconds in sorted(end_by_start.items()):
        latest_seconds = max(end_seconds, damage.gaps[-1][1]) if damage.gaps else end_seconds
        damage.add_frame(start_seconds, latest_seconds, is_damaged=True, is_key_frame=False)
    damage.spreading = bool(points) and points[-1].damage.spreading
    return damage
