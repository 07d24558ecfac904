"""Compiles the kernels that Python calls, and keeps their code on disk where that is possible."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Return a decorator that compiles with these options of Numba's, to run without the GIL.

    The code is cached beside the source, or else in the user's cache folder. In a container both
    may be read-only, and then each process compiles it again.
    """

    def decorate(function: Function) -> Function:
        try:
            return cast("Function", njit(cache=True, nogil=True, **options)(function))
        except RuntimeError:
            return cast("Function", njit(nogil=True, **options)(function))

    return decorate
