"""Offers a source that none of our readers knows to the readers of other packages."""

import logging
import math
from collections.abc import Collection
from dataclasses import replace

from extractors.entry_points import PluginError, Plugins
from pipeline.annotations.readers.reader import LabelSource, Reader
from pipeline.annotations.rows import SPLIT_SPELLINGS, LabelFile, LabelRow
from pipeline.annotations.table import tidy_label
from pipeline.core.errors import InputError

logger = logging.getLogger(__name__)


class PluginReaders:
    """The installed readers. One that is broken gets a warning, and is passed over."""

    def __init__(self, built_in: Collection[str]) -> None:
        self._plugins = Plugins("untrimmed.label_readers", "label reader", built_in)
        self._readers: dict[str, Reader] = {}
        for name in self._plugins.names():
            try:
                self._readers[name] = self._plugins.load(name, Reader)
            except PluginError as error:
                logger.warning(f"Passing over a reader: {error}")
        self.titles = [reader.title for reader in self._readers.values()]

    def read(self, source: LabelSource) -> LabelFile | None:
        """Read a source, or return None if no reader recognizes it.

        Raises:
            InputError: Several recognize it, its labels are faulty, or its reader fails.
        """
        names = [name for name in self._readers if self._recognizes(name, source)]
        if not names:
            return None
        if len(names) > 1:
            rivals = " and ".join(f"{name} of {self._plugins.package(name)}" for name in names)
            raise InputError(f"the readers {rivals} each claim {source.path}; keep one installed")
        try:
            file = self._readers[names[0]].read(source)
            return replace(file, rows=[_checked(row) for row in file.rows])
        except (InputError, OSError):
            raise
        except Exception as error:  # Another package's code may raise anything.
            raise InputError(f"{source.path}: {self._plugins.broken(names[0], error)}") from error

    def _recognizes(self, name: str, source: LabelSource) -> bool:
        try:
            return self._readers[name].recognizes(source)
        except (InputError, OSError):  # It asked for the text or the table of a source with none.
            return False
        except Exception as error:
            logger.warning(f"Passing over a reader: {self._plugins.broken(name, error)}")
            return False


def _checked(row: LabelRow) -> LabelRow:
    """Hold a row to the rules that our own readers keep."""
    start, end = row.span_seconds or (0, math.inf)
    if not row.video:
        raise InputError(f"{row.place}: the video is empty; name it on every row")
    if not (0 <= start < end and 0 <= (row.time_seconds or 0) < math.inf):
        raise InputError(f"{row.place}: give times from 0, and an end that follows its start")
    if row.split and row.split.lower() not in SPLIT_SPELLINGS:
        raise InputError(f"{row.place}: the split is {row.split!r}; write train, val or test")
    split = SPLIT_SPELLINGS[row.split.lower()] if row.split else None
    return replace(row, label=tidy_label(row.label), split=split)
