"""People's label files: reading them, and finding the videos that they name."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from pipeline.core.segments import Segment

if TYPE_CHECKING:
    from pandas import DataFrame

# A table that a program holds, which serves wherever a CSV file of labels or results does.
Records: TypeAlias = Union["DataFrame", Sequence[Mapping[Any, object] | Segment]]
