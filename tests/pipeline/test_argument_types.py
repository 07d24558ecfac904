"""A wrong type in Python is an InputError that names the argument."""

import inspect
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline.commands.options import PathLike, Rate
from pipeline.core.arguments import checked, checks_types


class OtherPath:
    def __fspath__(self):
        return "clips"


@pytest.mark.parametrize(
    ("annotation", "value", "received"),
    [
        (int, np.int64(3), 3),
        (int, 3.0, 3),
        (float, 3, 3),
        (float, np.float32(0.3), 0.3),
        (float, Decimal("29.97"), 29.97),
        (Rate, Fraction(30000, 1001), Fraction(30000, 1001)),
        (bool, np.True_, True),
        (bool, 1, True),
        (PathLike, "clips", "clips"),
        (PathLike, OtherPath(), Path("clips")),
        (str | tuple[int, int], [np.int8(0), 4], (0, 4)),
        (Sequence[float], (0.3, 0.5), (0.3, 0.5)),
        (Sequence[float] | Literal["all"], np.array([0.25, 0.5]), [0.25, 0.5]),
        (PathLike | Sequence[PathLike], pd.Series(["a", "b"]), ["a", "b"]),
        (Sequence[int] | Sequence[str], iter("ab"), ["a", "b"]),
        (Mapping[str, PathLike], {"rgb": OtherPath()}, {"rgb": Path("clips")}),
    ],
)
def test_what_stands_for_a_type_arrives_as_that_type(annotation, value, received):
    assert repr(checked("x", value, annotation)) == repr(received)


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (int, "3", "a whole number, not '3'"),
        (int, 2.5, "a whole number, not 2.5"),
        (int, float("nan"), "a whole number, not nan"),
        (int | None, True, "a whole number, not True"),
        (bool, "no", "true or false, not 'no'"),
        (PathLike, None, "a path, not None"),
        (Literal["cpu", "cuda"], "gpu", "'cpu' or 'cuda', not 'gpu'"),
        (Sequence[str], "flow", "a list of strings, not 'flow'"),
        (
            PathLike | Sequence[PathLike],
            ["a", 3],
            "a path or a list of paths, not one that holds 3",
        ),
        (Sequence[str], pd.DataFrame({"a": [1]}), "a list of strings, not a value of the type Da"),
        (Mapping[str, PathLike], ["rgb=a.pt"], "a mapping to paths, not ['rgb=a.pt']"),
        (str | tuple[int, int], (1, 2, 3), "a string or a pair of whole numbers, not (1, 2, 3)"),
    ],
)
def test_the_message_says_what_an_argument_takes(annotation, value, message):
    with pytest.raises(pipeline.InputError) as refusal:
        checked("x", value, annotation)
    assert str(refusal.value).startswith(f"x takes {message}")


def test_a_class_in_quotes_needs_no_import():
    @checks_types
    def count(*tables: "Sequence[str] | pandas.DataFrame"):  # noqa: F821
        return [len(table) for table in tables]

    assert count(pd.DataFrame({"a": [1, 2]}), iter("abc")) == [2, 3]
    with pytest.raises(pipeline.InputError, match="tables takes a list of strings or a DataFrame"):
        count(3)


def public_functions():
    """List each public function, and each class that a user makes, with its name."""
    made = ("Workspace", "FeatureDataset")
    public = {name: getattr(pipeline, name) for name in dir(pipeline)}
    return [name for name, value in public.items() if inspect.isfunction(value) or name in made]


@pytest.mark.parametrize("name", public_functions())
def test_every_argument_of_every_public_function_is_checked(name):
    function = getattr(pipeline, name)
    parameters = inspect.signature(function).parameters
    required = [key for key, each in parameters.items() if each.default is each.empty]
    for key in parameters:
        # The other arguments have the right types, since the first fault is reported.
        arguments = {other: ["a"] if other == "runs" else "a" for other in required}
        with pytest.raises(pipeline.InputError, match=rf"^{key} (takes|must be) .*object"):
            function(**arguments | {key: object()})
