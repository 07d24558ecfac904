"""Checks an array of features that a program gives a run, and reads it like cached features."""

import sys
from fractions import Fraction

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from models.windows import CHUNK_ROWS
from pipeline.core.errors import InputError
from pipeline.core.grid import Seconds, are_alike
from pipeline.storage.features import Features
from pipeline.storage.recipes import ImportedRecipe, StreamRecipe
from pipeline.storage.runs import RunCard
from pipeline.training.given_tables import values_and_times


class GivenFeatures:
    """A video's rows in the caller's own array, which is neither copied whole nor changed.

    Args:
        given: Rows of the shape (T, D). Those of a bare array lie on the run's grid, from time 0.
        card: What the run records of its features.

    Attributes:
        times: Each row's start and end in seconds, with the shape (T, 2).
        stream_widths: How many columns each stream has, in order.

    Raises:
        InputError: They are not finite rows of the run's width, or were made in another way.
    """

    def __init__(self, given: Features | ArrayLike | torch.Tensor, card: RunCard) -> None:
        self.stream_widths = card.given_widths
        pandas = sys.modules.get("pandas")  # A program that has a DataFrame has imported it.
        values: ArrayLike | torch.Tensor
        times: Seconds | None
        if isinstance(given, Features):
            values, times = given.values, given.times
        elif pandas and isinstance(given, pandas.DataFrame):
            values, times = values_and_times(given, card)
        else:
            values, times = given, None
        self._values = _as_array(values)
        _check_shape(self._values.shape, card)
        if isinstance(given, Features):
            _check_recipes(given, card)
        self.times: Seconds
        if times is not None:
            self.times = np.asarray(times, np.float64)
            _check_times(self.times, card)
        else:
            grid, row_count = card.recipes[0].grid, len(self._values)
            last_frame = grid.first_frame(row_count - 1) + grid.window_frames
            self.times = grid.row_times(row_count, float(grid.seconds(last_frame)))
        for start in range(0, len(self), CHUNK_ROWS):
            is_finite = np.isfinite(self[start : start + CHUNK_ROWS]).all(axis=1)
            if not is_finite.all():
                raise InputError(
                    f"row {start + is_finite.argmin()} of the features holds NaN or infinity; "
                    "fill in or interpolate the missing values"
                )

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> NDArray[np.float32]:
        with np.errstate(over="ignore"):  # What overflows becomes infinite, and is refused.
            values = self._values[rows].astype(np.float32, order="C")
        return np.asarray(np.ma.filled(values, np.nan))


def _as_array(values: ArrayLike | torch.Tensor) -> NDArray[np.generic]:
    if isinstance(values, torch.Tensor):
        values = values.float() if values.dtype == torch.bfloat16 else values  # NumPy lacks it.
        values = values.numpy(force=True)
    try:
        array = np.asanyarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError("the features' rows differ in length; give one (T, D) array") from error
    if array.dtype.kind not in "fiub":
        raise InputError(
            f"features must be real numbers, not {array.dtype.name}; "
            "give a video's path or a (T, D) array"
        )
    return array


def _check_shape(shape: tuple[int, ...], card: RunCard) -> None:
    width = sum(card.given_widths)
    if len(shape) == 2 and shape[0] and shape[1] == width:
        return
    if 0 in shape:
        remedy = "give at least one row"
    elif len(shape) != 2:
        remedy = "give one video's rows, in two dimensions"
    elif shape[0] == width:
        remedy = "transpose them, so that time comes first"
    elif len(card.recipes) > 1:
        streams = zip(card.recipes, card.given_widths, strict=True)
        remedy = f"put {' and '.join(f'{r.stream} ({w})' for r, w in streams)} side by side"
    else:
        remedy = "give features like those that it learnt from"
    raise InputError(
        f"the run takes {card.feature_set} features of the shape (T, {width}), "
        f"and these have the shape {shape}; {remedy}"
    )


def _check_recipes(given: Features, card: RunCard) -> None:
    """Refuse features of the right width that are known to come from another network or crop."""
    for recipe, trained_on in zip(given.recipes, card.recipes, strict=False):
        if isinstance(recipe, ImportedRecipe) and isinstance(trained_on, ImportedRecipe):
            columns = recipe.columns, trained_on.columns
            if all(columns) and columns[0] != columns[1]:
                raise InputError("these features have other columns than the run's; import alike")
        if not (isinstance(recipe, StreamRecipe) and isinstance(trained_on, StreamRecipe)):
            continue
        # The flow's settings follow from the others, and a model's folder may have been renamed.
        alike = {"flow": trained_on.flow, "model": trained_on.model}
        if recipe.model and trained_on.model:
            alike["stream"] = trained_on.stream  # type: ignore[assignment]
        if differences := recipe.model_copy(update=alike).differences(trained_on):
            raise InputError(
                f"these features have {differences} as in the run; "
                "give the video's path, and the run extracts its own"
            )


def _check_times(times: Seconds, card: RunCard) -> None:
    is_timed = times.shape[1:] == (2,) and np.isfinite(times).all()
    if not is_timed or (np.diff(times, axis=0) < 0).any() or (np.diff(times, axis=1) < 0).any():
        raise InputError("the features' times must be each row's start and end, in rising order")
    if len(times) < 2:
        return
    spacing_seconds = float(np.median(np.diff(times[:, 0])))
    run_seconds = float(1 / card.recipes[0].grid.rows_per_second)
    if not (spacing_seconds and are_alike(Fraction(spacing_seconds), Fraction(run_seconds))):
        raise InputError(
            f"these rows are {spacing_seconds:.3g} s apart, and the run's were "
            f"{run_seconds:.3g} s; give features at the run's rate"
        )
