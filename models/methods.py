"""The registry of built-in methods. Listing their names imports none of them, nor PyTorch."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from models.contract import Method

_CLASS_PATHS = {
    "auto": "models.auto.method:Auto",
    "delu": "models.weak.delu.method:Delu",
    "wtalc": "models.weak.wtalc:WTalc",
    "timestamp": "models.timestamp.method:Timestamp",
    "bsnpp": "models.proposals.method:Bsnpp",
    "actionformer": "models.actionformer.method:ActionFormer",
    "uboco": "models.boundaries.uboco:UBoCo",
    "sboco": "models.boundaries.sboco:SBoCo",
}


class _Registry(Mapping[str, "type[Method[Any, Any]]"]):
    """Maps each method's name to its class, which is imported when it is looked up."""

    def __getitem__(self, name: str) -> "type[Method[Any, Any]]":
        method: type[Method[Any, Any]] = resolve_name(_CLASS_PATHS[name])
        return method

    def __contains__(self, name: object) -> bool:
        return name in _CLASS_PATHS

    def __iter__(self) -> Iterator[str]:
        return iter(_CLASS_PATHS)

    def __len__(self) -> int:
        return len(_CLASS_PATHS)


METHODS = _Registry()
