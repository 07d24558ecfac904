"""Finds what other packages add by entry points. Only installed packages can name a module.

It lies here because backbones need it, and so do methods and label readers, in the layer above.
"""

import functools
import sys
from collections.abc import Collection
from importlib.metadata import EntryPoint, entry_points
from typing import Any


class PluginError(Exception):
    """A plug-in cannot be used. The message names its package and says what to do, in one line."""


class Plugins:
    """The plug-ins of one kind. Listing them imports none.

    Args:
        group: The group of their entry points, such as "untrimmed.methods".
        kind: What one is called in messages, such as "method".
        built_in: The names that no plug-in can take.
    """

    def __init__(self, group: str, kind: str, built_in: Collection[str]) -> None:
        self._group, self._kind, self._built_in = group, kind, built_in

    def names(self) -> list[str]:
        """List the installed ones, in alphabetical order."""
        return sorted({entry.name for entry in self._entries()})

    def package(self, name: str) -> str | None:
        """Name the package that adds one, as pip knows it, or return None if none does."""
        entries = (entry for entry in self._entries() if entry.name == name)
        return " and ".join(sorted(entry.dist.name for entry in entries if entry.dist)) or None

    def module(self, name: str) -> str:
        """Name the module in which an installed one is defined."""
        return next(entry.module for entry in self._entries() if entry.name == name)

    def load(self, name: str, expected: type, *, is_class: bool = False) -> Any:
        """Import an installed one: an instance of `expected` or, with `is_class`, a subclass.

        Raises:
            PluginError: It fails to import, is something else, or two packages have its name.
        """
        entry, *rivals = (entry for entry in self._entries() if entry.name == name)
        if rivals:
            raise PluginError(f"{self.package(name)} each add a {self._kind} {name}; uninstall one")
        try:
            plugin = entry.load()
        except (Exception, SystemExit) as error:  # Another package's code may raise anything.
            raise self.broken(name, error) from error
        is_subclass = isinstance(plugin, type) and issubclass(plugin, expected)
        if not (is_subclass if is_class else isinstance(plugin, expected)):
            raise self.broken(name, f"{entry.value} is no {expected.__name__}")
        return plugin

    def broken(self, name: str, cause: BaseException | str) -> PluginError:
        """Make the error for a plug-in that has failed."""
        text = cause if isinstance(cause, str) else f"{type(cause).__name__}: {cause}"
        return PluginError(
            f"the {self._kind} {name} of the package {self.package(name)} is broken "
            f"({text.splitlines()[0]}); repair or uninstall that package"
        )

    def _entries(self) -> list[EntryPoint]:
        installed = _installed(self._group, tuple(sys.path))
        return [entry for entry in installed if entry.name not in self._built_in]


@functools.cache
def _installed(group: str, _search_path: tuple[str, ...]) -> list[EntryPoint]:
    """Read a group's entry points, once for as long as the search path stays the same."""
    return list(entry_points(group=group))
