"""Checks that an imported set is like the one that a run has learnt from."""

from pipeline.core.errors import InputError
from pipeline.core.grid import are_alike
from pipeline.storage.recipes import ImportedRecipe
from pipeline.storage.records import ImportedSet
from pipeline.storage.runs import RunCard


def check_fits_run(imported: ImportedSet, card: RunCard) -> None:
    """Raise an InputError unless a run's model can read a set's rows as it read its own."""
    learnt = [recipe for recipe in card.recipes if isinstance(recipe, ImportedRecipe)]
    widths = [*card.given_widths]
    grid, own_grid = card.recipes[0].grid, imported.recipes[0].grid
    rate = f"{float(grid.rows_per_second):g}"
    has_widths = [recipe.width for recipe in imported.recipes] == widths
    if not (has_widths and are_alike(own_grid.rows_per_second, grid.rows_per_second)):
        remedy = f", or with --resample {rate}" if has_widths else ""
        raise InputError(
            f"the run takes features {' + '.join(map(str, widths))} wide at {rate} rows a second, "
            f"unlike {imported.name}; import them alike{remedy}"
        )
    for recipe, own in zip(learnt, imported.recipes, strict=False):
        if recipe.columns and own.columns != recipe.columns:
            titles = zip(recipe.columns, own.columns or ["untitled"], strict=False)
            theirs, ours = next(pair for pair in titles if pair[0] != pair[1])
            raise InputError(
                f"{imported.name} has the column {ours!r} where the run learnt from {theirs!r}; "
                "import tables with the run's columns"
            )
    if card.settings.get("offset_rows") and imported.has_placed_rows:
        raise InputError(
            f"the run moves its rows by offset_rows, and {imported.name} has a window or offsets "
            "as well; import it as the run's set was, or train again on a set that has them"
        )
