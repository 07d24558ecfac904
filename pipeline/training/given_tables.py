"""Reads a DataFrame that a program gives a run, by the titles of its columns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pipeline.core.errors import InputError
from pipeline.core.grid import Seconds
from pipeline.core.wording import named
from pipeline.storage.features import TIME_TITLES, column_titles
from pipeline.storage.recipes import ImportedRecipe
from pipeline.storage.runs import RunCard

if TYPE_CHECKING:
    from pandas import DataFrame


def values_and_times(
    table: "DataFrame", card: RunCard
) -> tuple[NDArray[np.float64], Seconds | None]:
    """Return a table's values (T, D) in the run's order, and any times (T, 2) that it begins with.

    Raises:
        InputError: It has other columns than the run's tables had, or rows were taken out of it.
    """
    titles, run_titles = _titles(table), column_titles(card.recipes, card.given_widths)
    try:
        values = table.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError("the features' table has a column that is not numbers; drop it") from error
    times = None
    if titles[:2] == TIME_TITLES and len(titles) != len(run_titles):
        titles, times, values = titles[2:], values[:, :2], values[:, 2:]
    elif table.index.dtype.kind in "iu" and (np.diff(table.index) != 1).any():
        raise InputError(
            "the features' index skips rows, which would shift the later times; "
            "fill those in or, if none is missing, call reset_index(drop=True)"
        )
    if sorted(titles) == sorted(run_titles):
        place_by_title = {title: place for place, title in enumerate(titles)}
        return values[:, [place_by_title[title] for title in run_titles]], times
    has_titles = titles != [str(place) for place in range(len(titles))]
    if has_titles and any(isinstance(r, ImportedRecipe) and r.columns for r in card.recipes):
        raise InputError(
            f"the features' table {_differences(titles, run_titles)}; "
            "give it the columns that the run learnt from"
        )
    return values, times


def _titles(table: "DataFrame") -> list[str]:
    """Title the columns as `import` does, which joins their levels but for DeepLabCut's scorer."""
    columns = table.columns
    levels = [level for level, name in enumerate(columns.names) if name != "scorer"]
    parts = zip(*map(columns.get_level_values, levels), strict=True)
    return [" ".join(str(part).strip() for part in key) for key in parts]


def _differences(titles: Sequence[str], run_titles: Sequence[str]) -> str:
    odd = {"lacks": {*run_titles} - {*titles}, "has": {*titles} - {*run_titles}}
    clauses = [f"{verb} {named(sorted(names))}" for verb, names in odd.items() if names]
    return " and ".join(clauses) or "has a column twice"
