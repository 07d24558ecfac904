"""Keeps Python's garbage collector from going through the libraries' objects again and again."""

import atexit
import gc

_YOUNG_COLLECTIONS_PER_FULL_ONE = 100  # Python's default is 10


def skip_needless_collections() -> None:
    """Make full collections rare, and leave out those at exit. Only our own processes call this.

    PyTorch and Numba make several hundred thousand objects that are never garbage. Going through
    them takes a fifth of a second during the imports, and over half a second at exit.
    """
    youngest, older, _ = gc.get_threshold()
    gc.set_threshold(youngest, older, _YOUNG_COLLECTIONS_PER_FULL_ONE)
    atexit.register(gc.freeze)
