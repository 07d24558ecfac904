"""Reads `.npy` files and pickles without running any code from them.

A pickle may name only NumPy's functions that make arrays, and gets stand-ins for those. The real
ones trust what they are given, and can be made to read memory as objects.
"""

import io
import math
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from pipeline.core.errors import InputError

T = TypeVar("T")


def _text(value: str | bytes) -> str:
    return value.decode("ascii") if isinstance(value, bytes) else value


def _raw(value: str | bytes, encoding: str = "latin1") -> bytes:
    return value.encode("latin1") if isinstance(value, str) else value


class _Type:
    """Stands in for `numpy.dtype`, and allows only numbers, text and lists of objects."""

    def __init__(self, code: str | bytes, *options: object) -> None:
        if not re.fullmatch(r"[biufSUO]\d{0,4}", _text(code)):
            raise ValueError(f"it holds values of type {_text(code)}")
        self.dtype = np.dtype(_text(code)[0] if _text(code)[0] == "O" else _text(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(">" if _text(state[1]) == ">" else "<")


class _Array(np.ndarray[Any, Any]):
    """Stands in for `numpy.ndarray`, and checks the state that a pickle gives it."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, fortran, data = state[-4:]
        if self.size or type(kind) is not _Type or not isinstance(kind.dtype, np.dtype):
            raise ValueError("an array is malformed")
        if not kind.dtype.hasobject:
            data = _raw(data)
        elif type(data) is not list or len(data) != math.prod(shape):
            raise ValueError("an array is malformed")
        super().__setstate__((1, shape, kind.dtype, bool(fortran), data))  # type: ignore[arg-type]


def _from_buffer(data: bytes, kind: _Type, shape: tuple[int, ...], order: Any) -> NDArray[Any]:
    return np.frombuffer(data, kind.dtype).reshape(shape, order=order)


class _Unpickler(pickle.Unpickler):
    """Unpickles plain containers and arrays, and refuses every other class or function."""

    def find_class(self, module: str, name: str) -> Any:
        # New functions each time, as a pickle can set attributes on whatever it is given.
        match module.split(".")[0], name:
            case "numpy", "_reconstruct":
                return lambda *_: _Array(0, np.int8)
            case "numpy", "ndarray":
                return None  # only ever an argument of the above
            case "numpy", "dtype":
                return lambda *arguments: _Type(*arguments)
            case "numpy", "scalar":
                return lambda kind, data: np.frombuffer(_raw(data), kind.dtype).item()
            case "numpy", "_frombuffer":
                return lambda *arguments: _from_buffer(*arguments)
            case "_codecs", "encode":
                return lambda *arguments: _raw(*arguments)
        raise ValueError(f"it holds a {module}.{name}, and only arrays and lists are read")


def read_array(file: BinaryIO) -> NDArray[Any]:
    """Read an open `.npy` file. An array of objects may hold only arrays, lists and the like."""
    if npy_format.read_magic(file) == (1, 0):
        *_, dtype = npy_format.read_array_header_1_0(file)
    else:
        *_, dtype = npy_format.read_array_header_2_0(file)
    if dtype.hasobject:
        return np.asarray(_Unpickler(file, encoding="bytes").load())
    file.seek(0)
    return npy_format.read_array(file, allow_pickle=False)


def _read(path: Path, reader: Callable[[BinaryIO], T]) -> T:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with path.open("rb") as file:
        try:
            return reader(file)
        except Exception as error:  # a damaged pickle can fail in any way
            raise InputError(f"{path} cannot be read ({error}); copy or save it again") from error


def read_npy(path: Path) -> NDArray[Any]:
    """Read a `.npy` file, or raise InputError if it is missing, damaged or unsafe."""
    return _read(path, read_array)


def unpickle(content: bytes) -> Any:
    """Read a pickle of plain data from memory. An unsafe or damaged one may raise any error."""
    return _Unpickler(io.BytesIO(content), encoding="utf-8").load()


def read_pickle(path: Path) -> Any:
    """Read a pickle of plain data, or raise InputError if it is missing, damaged or unsafe."""
    return _read(path, lambda file: _Unpickler(file).load())
