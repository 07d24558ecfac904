"""Checks the arguments of a public function against its annotations, and says what each takes.

A scientist's values come from NumPy, pandas and `Path.glob` as often as from literals. So a value
fits if it plainly stands for the annotated type, and the function receives it as that type.
"""

import builtins
import functools
import inspect
import numbers
import operator
import os
import reprlib
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Literal,
    ParamSpec,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

from pipeline.core.errors import InputError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_LISTS = (Iterable, Collection, Sequence, list, tuple)
_MAPPINGS = (Mapping, dict)
# One and several of a type, in the words of a message.
_WORDS: dict[object, tuple[str, str]] = {
    bool: ("true or false", "truth values"),
    int: ("a whole number", "whole numbers"),
    float: ("a number", "numbers"),
    Fraction: ("a number", "numbers"),
    str: ("a string", "strings"),
    Path: ("a path", "paths"),
    os.PathLike: ("a path", "paths"),
    Callable: ("a function", "functions"),
}


class _MisfitError(Exception):
    """A value is not of a type. Where one item of the value is at fault, it holds that item."""


class _NotImported(type):
    """Stands for a class that is imported for the type checker alone, and knows it by its name."""

    def __getattr__(cls, name: str) -> "_NotImported":
        if name.startswith("_"):
            raise AttributeError(name)
        return _NotImported(name, (), {})

    def __getitem__(cls, _arguments: object) -> "_NotImported":
        return cls

    def __instancecheck__(cls, value: object) -> bool:
        # Case is ignored, since NumPy's `NDArray` is its `ndarray`.
        return any(base.__name__.lower() == cls.__name__.lower() for base in type(value).__mro__)


class _Names(ChainMap[str, Any]):
    """The names that an annotation in quotes may use."""

    def __missing__(self, name: str) -> _NotImported:
        return _NotImported(name, (), {})


def checks_types(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make a function or a method raise InputError for an argument of the wrong type.

    A class that is slow to import may be named in quotes, as in `"pandas.DataFrame"`. An alias
    of several types has to be there at run time.
    """
    signature = inspect.signature(function)
    names = getattr(inspect.unwrap(function), "__globals__", {})

    @functools.wraps(function)
    def checking(*positional: Parameters.args, **named: Parameters.kwargs) -> Result:
        try:
            call = signature.bind(*positional, **named)
        except TypeError:
            return function(*positional, **named)  # Python's own error names the function.
        for name, value in call.arguments.items():
            parameter = signature.parameters[name]
            if parameter.annotation is parameter.empty or parameter.kind is parameter.VAR_KEYWORD:
                continue
            check = functools.partial(checked, name, annotation=parameter.annotation, names=names)
            is_several = parameter.kind is parameter.VAR_POSITIONAL
            call.arguments[name] = tuple(map(check, value)) if is_several else check(value)
        return function(*call.args, **call.kwargs)

    return checking


def checked(name: str, value: Any, annotation: Any, names: Mapping[str, Any] | None = None) -> Any:
    """Return a value as its annotated type, such as an `int` for one of NumPy's integers.

    Args:
        name: What the message calls the value.
        value: The value. A generator becomes the list of its items, if the type allows a list.
        annotation: The type.
        names: The globals of the module that has the annotation, for its parts in quotes.

    Raises:
        InputError: The value is of another type. The message says which ones would do.
    """
    checker = _Checker(names or {})
    try:
        return checker.convert(value, annotation)
    except _MisfitError as misfit:
        given = f"one that holds {_shown(misfit.args[0])}" if misfit.args else _shown(value)
        raise InputError(f"{name} takes {checker.describe(annotation)}, not {given}") from None


def alternatives(annotation: Any, names: Mapping[str, Any] | None = None) -> list[Any]:
    """List the types that an annotation allows, without its metadata, unions and quotes."""
    if isinstance(annotation, str | ForwardRef):
        source = annotation if isinstance(annotation, str) else annotation.__forward_arg__
        return alternatives(eval(source, {}, _Names({}, dict(names or {}), vars(builtins))), names)
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0], names)
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member, names)]
    return [NoneType if annotation is None else annotation]


class _Checker:
    """Converts values to the types that one module's annotations name, and describes those."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = names

    def convert(self, value: Any, annotation: Any) -> Any:
        return self._convert_to_any(value, alternatives(annotation, self._names))

    def describe(self, annotation: Any, *, several: bool = False) -> str:
        kinds = [kind for kind in alternatives(annotation, self._names) if kind is not NoneType]
        if any(_class_of(kind) in (Path, os.PathLike) for kind in kinds):
            kinds = [kind for kind in kinds if kind is not str]
        words = [word for kind in kinds for word in self._words(kind, several)]
        *others, last = dict.fromkeys(words or ["None"])
        return f"{', '.join(others)} or {last}" if others else last

    def _convert_to_any(self, value: Any, kinds: Sequence[Any]) -> Any:
        if Path in kinds and isinstance(value, str | Path):
            value = _with_home_folder(value)
        if type(value) in kinds:
            return value
        if isinstance(value, Iterator) and any(_class_of(kind) in _LISTS for kind in kinds):
            value = list(value)  # so that no item is lost to a type that turns out not to fit
        fault = _MisfitError()
        for kind in kinds:
            try:
                return self._convert_to(value, kind)
            except _MisfitError as misfit:
                fault = fault if fault.args else misfit
        raise fault

    def _convert_to(self, value: Any, kind: Any) -> Any:
        expected, arguments = _class_of(kind), get_args(kind)
        if expected is Literal:
            if isinstance(value, str | int) and value in arguments:
                return value
        elif expected in _MAPPINGS:
            if isinstance(value, Mapping):
                key_type, value_type = arguments or (Any, Any)
                keys = self._convert_items(value.keys(), key_type)
                values = self._convert_items(value.values(), value_type)
                is_unchanged = _are_same(keys, value.keys()) and _are_same(values, value.values())
                if is_unchanged and isinstance(value, expected):
                    return value
                return dict(zip(keys, values, strict=True))
        elif expected in _LISTS:
            if _is_list(value):
                return self._convert_list(value, expected, arguments)
        elif expected in (bool, int, float):
            return _as_number(value, expected)
        elif expected in (Path, os.PathLike):
            if isinstance(value, os.PathLike):
                return value if isinstance(value, Path) else Path(os.fsdecode(value))
        elif _is_instance(value, expected):
            return value
        raise _MisfitError

    def _convert_list(self, value: Any, expected: Any, arguments: tuple[Any, ...]) -> Any:
        if expected is tuple and arguments and arguments[-1] is not ...:
            if len(items := list(value)) != len(arguments):
                raise _MisfitError
            return tuple(map(self.convert, items, arguments))
        items = self._convert_items(value, arguments[0] if arguments else Any)
        # NumPy's and pandas' series are neither true nor false, so they become lists.
        if isinstance(value, expected) and not hasattr(value, "ndim") and _are_same(items, value):
            return value
        return tuple(items) if expected is tuple else items

    def _convert_items(self, items: Iterable[Any], annotation: Any) -> list[Any]:
        kinds, converted = alternatives(annotation, self._names), []
        if Any in kinds or object in kinds:
            return list(items)
        for item in items:
            try:
                converted.append(self._convert_to_any(item, kinds))
            except _MisfitError as misfit:
                raise _MisfitError(*(misfit.args or [item])) from None
        return converted

    def _words(self, kind: Any, several: bool) -> list[str]:
        expected, arguments = _class_of(kind), get_args(kind)
        if expected is Literal:
            return [repr(choice) for choice in arguments]
        if expected in _WORDS:
            return [_WORDS[expected][several]]
        if expected in (*_LISTS, *_MAPPINGS):
            is_mapping = expected in _MAPPINGS
            noun = "mapping" if is_mapping else "list"
            item = arguments[is_mapping] if arguments else Any
            if several or item in (Any, object):
                return [f"{noun}s" if several else f"a {noun}"]
            if expected is tuple and len(arguments) == 2 and arguments[1] == item:
                noun = "pair"
            return [f"a {noun} {'to' if is_mapping else 'of'} {self.describe(item, several=True)}"]
        name = getattr(expected, "__name__", "value")
        if name.lower() == "ndarray":
            return ["arrays" if several else "an array"]
        article = "an" if name[0] in "AEIOU" else "a"
        return [f"{name}s" if several else f"{article} {name}"]


def _class_of(kind: Any) -> Any:
    return get_origin(kind) or kind


def _with_home_folder(path: str | Path) -> str | Path:
    """Expand a leading ~ as a shell would have, unless the path exists as it is written."""
    if not str(path).startswith("~") or os.path.lexists(path):
        return path
    return type(path)(os.path.expanduser(path))  # noqa: PTH111  # Path's raises for "~a.mp4".


def _are_same(converted: Iterable[Any], given: Iterable[Any]) -> bool:
    return all(map(operator.is_, converted, given))


def _is_list(value: Any) -> bool:
    """Tell a series of items from a string, a mapping or a table, which can be iterated too."""
    is_iterable = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return is_iterable and getattr(value, "ndim", 1) == 1


def _is_instance(value: Any, expected: Any) -> bool:
    try:
        return isinstance(value, expected)
    except TypeError:  # `Any`, a type variable or a protocol, which sets no class
        return True


def _as_number(value: Any, expected: type) -> Any:
    """Return any library's number as Python's. 3.0 is a whole number, and 0 and 1 are flags."""
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        plain = value.item()
        # By its digits, a float32's 0.3 stays 0.3.
        is_scalar_float = isinstance(plain, float) and isinstance(value, numbers.Real)
        value = float(str(value)) if is_scalar_float else plain
    if expected is bool:
        if isinstance(value, int) and value in (0, 1):
            return bool(value)
    elif isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool):
        if expected is float:
            return float(value) if isinstance(value, Decimal) else value
        with suppress(ValueError, OverflowError):
            if value == (whole := int(value)):  # type: ignore[arg-type]
                return whole
    raise _MisfitError


def _shown(value: object) -> str:
    """Show a simple value as it is written, and any other by its type."""
    if isinstance(value, str | bytes | numbers.Number | list | tuple | dict | None):
        return " ".join(reprlib.repr(value).split())
    return f"a value of the type {type(value).__name__}"
