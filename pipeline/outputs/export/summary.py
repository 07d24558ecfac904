"""Writes the summary: a tidy table of each class's events, by video or group, whole or in bins.

Every row is an observation, and a zero is always one that was observed. What is not known is empty.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from pipeline.annotations.annotation import BOUNDARY
from pipeline.annotations.table import as_csv
from pipeline.core.errors import InputError
from pipeline.core.segments import Segment
from pipeline.core.wording import counted, named
from pipeline.evaluation.provenance_files import save_with_record
from pipeline.outputs.export.bins import Tally, bin_count, bin_start, tally_events
from pipeline.outputs.export.coverage import (
    COMPLETE,
    REVIEWED,
    TRAINED,
    UNREVIEWED,
    UNWATCHED,
    Coverage,
    label_coverage,
    originals_of_copies,
    reviewed_coverage,
)
from pipeline.outputs.export.destination import check_table
from pipeline.outputs.export.groups import find_groups
from pipeline.outputs.export.job import ExportJob
from pipeline.outputs.export.segments import ExportedSegments

logger = logging.getLogger(__name__)

# A summary by video has started so in every release. That tells an earlier one from a user's table.
_HEADER = "video,label,count,"
_FIGURES = (
    "count",
    "total_seconds",
    "mean_seconds",
    "first_start",
    "video_seconds",
    "per_hour",
    "latency_seconds",
)
_MOST_BINS = 5_000_000  # of all the videos and classes together
# R or pandas reads each of these as a missing value, even between quotes.
_READ_AS_MISSING = frozenset(
    ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "<NA>", "#NA", "#N/A", "#N/A N/A")
) | {"1.#IND", "1.#QNAN"}

Row = dict[str, str | float]  # by column; a missing one is empty


class _Series(NamedTuple):
    """The events that are counted together: one class's or, of boundaries, one annotator's."""

    label: str
    annotator: str = ""


class _Observation(NamedTuple):
    """What one video shows of one series, with a tally for each of its bins."""

    coverage: Coverage
    tallies: list[Tally]


def write_summary(job: ExportJob) -> None:
    """Write a row for every video or group, class and bin, as a statistics program wants them."""
    check_table(job.out, _HEADER, job.overwrite)
    exported = job.read_segments()
    summary = _Summary(
        exported, job.video_seconds(exported), job.identities(exported), job.bin_seconds
    )
    summary.check_bins()
    groups = {}
    if job.by == "group" or job.groups_file:
        groups = find_groups(job, exported, [*summary.videos, *summary.uncounted])
    summary.log_gaps()

    keys = [job.by, "label", *(["bin_start", "bin_end"] if job.bin_seconds else [])]
    columns = [*keys, *_FIGURES, *(["annotator"] if summary.has_several_annotators else [])]
    columns += ["confirmed"] if exported.review else []
    if job.by == "group":
        columns += ["videos", "missing_videos"]
        rows = summary.rows_by_group(groups)
    else:
        columns += ["group"] if groups else []
        rows = summary.rows_by_video(groups)
    columns += ["status", "reason"]
    cells = ([row.get(column, "") for column in columns] for row in rows)
    # With a byte-order mark, R would rename the first column outside a UTF-8 locale.
    save_with_record(job.out, as_csv(chain([columns], cells)), None)


@dataclass(frozen=True)
class _Summary:
    """Turns a source's events into the rows of a summary.

    Attributes:
        exported: The source.
        seconds_by_video: The videos' lengths, as far as they are known.
        identity_by_video: A key that each video shares with its copies, as far as that is known.
        bin_seconds: The length of a bin, or None to take each video whole.
    """

    exported: ExportedSegments
    seconds_by_video: Mapping[str, float]
    identity_by_video: Mapping[str, str]
    bin_seconds: float | None

    @cached_property
    def videos(self) -> list[str]:
        """The videos that were predicted, failed or are labelled."""
        return list(dict.fromkeys([*self.exported.predicted, *self.exported.segments]))

    @cached_property
    def uncounted(self) -> dict[str, Coverage]:
        """The source's other videos. They have no rows, but their groups are short of them."""
        uncounted = dict.fromkeys(self.exported.trained_on, TRAINED)
        uncounted |= dict.fromkeys(self.exported.unwatched, UNWATCHED)
        listed = set(self.videos)
        return {video: coverage for video, coverage in uncounted.items() if video not in listed}

    @cached_property
    def has_several_annotators(self) -> bool:
        """Whether some video's boundaries would be counted once for each of its annotators."""
        return any(len(each.boundaries) > 1 for each in (self.exported.annotations or {}).values())

    @cached_property
    def _classes(self) -> list[str]:
        annotations = (self.exported.annotations or {}).values()
        rejected = {span.label for annotation in annotations for span in annotation.rejections}
        return sorted(rejected.union(self.exported.classes)) or [""]

    @cached_property
    def _originals(self) -> dict[str, str]:
        exported = self.exported
        return originals_of_copies(self.identity_by_video, exported.segments, exported.groups)

    def check_bins(self) -> None:
        """Raise an InputError if the videos cannot be divided into bins, or there are too many."""
        if self.bin_seconds is None:
            return
        if unmeasured := sorted(self.exported.segments.keys() - self.seconds_by_video.keys()):
            raise InputError(
                f"--bin needs the length of {named(unmeasured)}; give --videos their folder"
            )
        bins = len(self._classes) * sum(map(self._bin_count, self.videos))
        if bins > _MOST_BINS:
            raise InputError(
                f"--bin {self.bin_seconds:g}s makes {bins:,} bins of the videos and classes, and "
                f"the most is {_MOST_BINS:,}; give a longer one, such as 10m or 1h"
            )

    def log_gaps(self) -> None:
        """Say which videos the table lacks, or does not count."""
        if trained := [video for video, why in self.uncounted.items() if why == TRAINED]:
            logger.warning(
                f"The table lacks {counted(len(trained), 'video')} that the run learnt from "
                f"({named(trained)}); a run with --folds 5 predicts those too"
            )
        if copies := [video for video in self.videos if video in self._originals]:
            logger.warning(f"Not counted, being copies of other videos: {named(copies)}")
        incomplete = [
            video
            for video, annotation in (self.exported.annotations or {}).items()
            if (annotation.untimed_tags or not annotation.is_watched_throughout)
            and any(seen.coverage != COMPLETE for seen in self._observe(video).values())
        ]
        if incomplete:
            count = counted(len(incomplete), "video")
            logger.warning(
                f"The labels cover only part of {count}, see `status`: {named(incomplete)}"
            )

    def rows_by_video(self, groups: Mapping[str, str]) -> Iterator[Row]:
        """Yield the rows of each video, with its group if `groups` has any."""
        video_names, group_names = _as_text(self.videos), _as_text(groups.values())
        for video in self.videos:
            video_cells: Row = {"video": video_names[video]}
            if groups:
                video_cells["group"] = group_names[groups[video]]
            for series, (coverage, tallies) in self._observe(video).items():
                for index, tally in enumerate(tallies):
                    row = video_cells | self._key_cells(series, index)
                    if self.bin_seconds and video not in self.seconds_by_video:
                        row["bin_start"] = row["bin_end"] = ""
                    if coverage.has_figures:
                        row |= _figure_cells(tally, self._bin_start(index))
                    row["status"], row["reason"] = _in_bin(coverage, tally)[:2]
                    yield row

    def rows_by_group(self, groups: Mapping[str, str]) -> Iterator[Row]:
        """Yield the rows of each group, which pool those of its videos that were observed."""
        members = defaultdict(list)
        for video in (*self.videos, *self.uncounted):
            members[groups[video]].append(video)
        if any(len(videos) > 1 for videos in members.values()):
            what = "Bins and latency are" if self.bin_seconds else "Latency is"
            logger.info(f"{what} timed from the start of each of a group's videos")
        names = _as_text(members)
        for group in sorted(members):
            for row in self._group_rows(members[group], groups):
                yield {"group": names[group]} | row

    def _group_rows(self, videos: Sequence[str], groups: Mapping[str, str]) -> Iterator[Row]:
        # A copy within the group is nothing that the group lacks.
        videos = [
            video for video in videos if groups.get(self._originals.get(video, "")) != groups[video]
        ]
        observations = [self._observe(video) for video in videos]
        bins = max(map(self._bin_count, videos))
        for series in dict.fromkeys(chain.from_iterable(observations)):
            pools = [_Pool() for _ in range(bins)]
            missing: Counter[str] = Counter()  # how many videos have each status
            for by_series in observations:
                coverage, tallies = by_series.get(series) or (UNWATCHED, [])
                if not coverage.observed:
                    missing[coverage.status] += 1
                    continue
                for pool, tally in zip(pools, tallies, strict=False):
                    pool.add(tally, _in_bin(coverage, tally))
            for index, pool in enumerate(pools):
                figures = _figure_cells(pool.tally, self._bin_start(index))
                yield self._key_cells(series, index) | figures | pool.status_cells(missing)

    def _observe(self, video: str) -> dict[_Series, _Observation]:
        """Tally each series in each bin of a video."""
        seconds = self.seconds_by_video.get(video)
        starts = [self._bin_start(index) for index in range(self._bin_count(video))]
        annotation = self.exported.annotation(video)
        review = self.exported.review
        with_points = {point.label for point in annotation.points}

        def observe(label: str, events: Sequence[Segment]) -> _Observation:
            coverage = self._coverage(video, label, events)
            has_lengths = label not in with_points
            confirmed = review.confirmed if review else ()
            tallies = tally_events(
                events, coverage.observed, starts, seconds, has_lengths, confirmed
            )
            return _Observation(coverage, tallies)

        # Most of many classes go unmentioned in any one video, and those are all observed alike.
        actions = (*annotation.timed_actions, *annotation.rejections)
        mentioned = {action.label for action in actions}
        mentioned |= annotation.untimed_tags | annotation.unsought
        if predicted := self.exported.predicted.get(video):
            mentioned.update(predicted.unlearnt_classes)
        if review:
            mentioned.update(review.unsought, review.decided.get(video, ()))
            mentioned.update(self._classes if self.exported.are_candidates else ())
        observations, unmentioned = {}, None
        for series, events in self._events(video).items():
            if events or series.label in mentioned:
                observations[series] = observe(series.label, events)
            else:
                if unmentioned is None:
                    unmentioned = observe(series.label, events)
                observations[series] = unmentioned
        return observations

    def _events(self, video: str) -> dict[_Series, list[Segment]]:
        annotation = self.exported.annotation(video)
        if self.has_several_annotators and annotation.boundaries:
            return {
                _Series(BOUNDARY, name): [Segment(video, BOUNDARY, time, time) for time in times]
                for name, times in zip(annotation.annotators, annotation.boundaries, strict=True)
            }
        events: dict[_Series, list[Segment]] = {_Series(label): [] for label in self._classes}
        for segment in self.exported.segments.get(video, ()):
            events[_Series(segment.label)].append(segment)
        return events

    def _coverage(self, video: str, label: str, events: Sequence[Segment]) -> Coverage:
        if video in self._originals:
            return Coverage("copy", f"a copy of {self._originals[video]}", has_figures=False)
        if video in self.uncounted:
            return self.uncounted[video]
        seconds = self.seconds_by_video.get(video)
        if self.exported.has_scores:
            return reviewed_coverage(self.exported, video, label, events, seconds)
        annotation = self.exported.annotation(video)
        return label_coverage(annotation, label, events, seconds)

    def _bin_count(self, video: str) -> int:
        if self.bin_seconds is None:
            return 1
        return bin_count(self.seconds_by_video.get(video, 0), self.bin_seconds)

    def _bin_start(self, index: int) -> float:
        return bin_start(index, self.bin_seconds or 0.0)

    @cached_property
    def _series_names(self) -> dict[str, str]:
        annotations = (self.exported.annotations or {}).values()
        annotators = [name for annotation in annotations for name in annotation.annotators]
        return _as_text([*self._classes, BOUNDARY, *annotators, ""])

    def _key_cells(self, series: _Series, index: int) -> Row:
        return {
            "label": self._series_names[series.label],
            "annotator": self._series_names[series.annotator],
            "bin_start": self._bin_start(index),
            "bin_end": self._bin_start(index + 1),
        }


class _Pool:
    """Adds up the same bin of a group's videos, and counts those videos by their status."""

    def __init__(self) -> None:
        self.tally = Tally()
        self._statuses: Counter[str] = Counter()

    def add(self, tally: Tally, coverage: Coverage) -> None:
        self.tally.add(tally)
        self._statuses[coverage.status] += 1

    def status_cells(self, missing: Counter[str]) -> Row:
        """Say what the figures are of, given the statuses of the videos that were not added."""
        videos = self._statuses.total() - self._statuses["unwatched"]
        if self._statuses["unwatched"]:
            missing = missing + Counter(unwatched=self._statuses["unwatched"])
        reasons = [f"lacks {count} {status}" for status, count in sorted(missing.items())]
        if partly_watched := self._statuses["partial"]:
            reasons.append(f"has {partly_watched} partly watched")
        if not videos:
            status = "missing"
        elif self._statuses[UNREVIEWED.status]:
            status, reasons = UNREVIEWED.status, [UNREVIEWED.reason, *reasons]
        elif reasons:
            status = "partial"
        elif self._statuses[REVIEWED.status]:
            status, reasons = REVIEWED.status, [REVIEWED.reason]
        else:
            status = "unknown" if self._statuses["unknown"] else "complete"
        counts: Row = {"videos": videos, "missing_videos": missing.total()}
        return counts | {"status": status, "reason": "; ".join(reasons)}


def _in_bin(coverage: Coverage, tally: Tally) -> Coverage:
    """Narrow a partly watched video's coverage to one bin, which may be whole or unwatched."""
    if coverage.status != "partial" or not coverage.observed:
        return coverage
    if tally.first_unobserved == math.inf:
        return COMPLETE
    if not (tally.observed_seconds or tally.count or tally.covered_seconds > 0):
        return Coverage("unwatched", "this time was not watched")
    return coverage


def _figure_cells(tally: Tally, start_seconds: float) -> Row:
    """Give the figures that are known of a bin. Where no time was observed, no zero is known."""
    figures: Row = {}
    if tally.observed_seconds or tally.count:
        figures["count"], figures["confirmed"] = tally.count, tally.confirmed
    if tally.covered_seconds > 0 or (figures and tally.covered_seconds == 0):
        figures["total_seconds"] = round(tally.covered_seconds, 3)
    if tally.observed_seconds > 0:
        figures["video_seconds"] = round(tally.observed_seconds, 3)
        figures["per_hour"] = round(3600 * tally.count / tally.observed_seconds, 6)
    if tally.count:
        figures["first_start"] = tally.first_start
        if not math.isnan(tally.length_seconds):
            figures["mean_seconds"] = round(tally.length_seconds / tally.count, 3)
        if tally.observed_seconds and tally.first_start <= tally.first_unobserved:
            figures["latency_seconds"] = round(tally.first_start - start_seconds, 3)
    return figures


def _as_text(names: Iterable[str]) -> dict[str, str]:
    """Put an apostrophe before each name that would be read as missing, or as another's number.

    The names 1.1 and 1.10 are such a pair, as are 7 and 007.
    """
    distinct = set(names)
    numbers = {}
    for name in distinct:
        with suppress(ValueError):
            numbers[name] = float(name)
    uses = Counter(numbers.values())
    misread = _READ_AS_MISSING | {name for name in numbers if uses[numbers[name]] > 1}
    if changed := sorted(distinct & misread):
        logger.warning(f"Names that R or pandas would misread get an apostrophe: {named(changed)}")
    return {name: f"'{name}" if name in misread else name for name in distinct}
