"""The registry of methods."""

from typing import Any

from models.boundaries.sboco import SBoCo
from models.boundaries.uboco import UBoCo
from models.contract import Method
from models.proposals.method import Bsnpp
from models.timestamp.method import Timestamp
from models.weak.delu.method import Delu
from models.weak.wtalc import WTalc

METHODS: dict[str, type[Method[Any, Any]]] = {
    "delu": Delu,
    "wtalc": WTalc,
    "timestamp": Timestamp,
    "bsnpp": Bsnpp,
    "uboco": UBoCo,
    "sboco": SBoCo,
}
