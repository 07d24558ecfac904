"""What another package's label reader is written with. Its group is `untrimmed.label_readers`."""

from pipeline.annotations.readers.reader import LabelSource, Reader
from pipeline.annotations.rows import LabelFile, LabelRow
from pipeline.core.errors import InputError

__all__ = ["InputError", "LabelFile", "LabelRow", "LabelSource", "Reader"]
