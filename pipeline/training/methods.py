"""Every method: the built-in ones, and then those of other packages. Listing them imports none."""

import inspect
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from extractors.entry_points import PluginError, Plugins
from models.methods import METHODS as BUILT_IN_METHODS
from pipeline.core.errors import InputError

if TYPE_CHECKING:
    from models.contract import Method

METHOD_PLUGINS = Plugins("untrimmed.methods", "method", BUILT_IN_METHODS)


class _AllMethods(Mapping[str, "type[Method[Any, Any]]"]):
    """Maps each name to its class. Looking up a broken plug-in raises an InputError."""

    def __getitem__(self, name: str) -> "type[Method[Any, Any]]":
        if name in BUILT_IN_METHODS or name not in self:
            return BUILT_IN_METHODS[name]
        try:
            return _load_plugin(name)
        except PluginError as error:
            raise InputError(str(error)) from error

    def __contains__(self, name: object) -> bool:
        return name in BUILT_IN_METHODS or name in METHOD_PLUGINS.names()

    def __iter__(self) -> Iterator[str]:
        return iter([*BUILT_IN_METHODS, *METHOD_PLUGINS.names()])

    def __len__(self) -> int:
        return len(BUILT_IN_METHODS) + len(METHOD_PLUGINS.names())


def _load_plugin(name: str) -> "type[Method[Any, Any]]":
    from models.contract import Method

    method: type[Method[Any, Any]] = METHOD_PLUGINS.load(name, Method, is_class=True)
    if not hasattr(method, "settings_type"):
        raise METHOD_PLUGINS.broken(name, "it has no settings_type")
    for part in (method, method.settings_type):
        if inspect.isabstract(part):
            lacking = ", ".join(sorted(part.__abstractmethods__))
            raise METHOD_PLUGINS.broken(name, f"{part.__name__} lacks {lacking}")
    return method


METHODS = _AllMethods()
