"""The registry of methods."""

from typing import Any

from models.contract import Method
from models.weak.delu.method import Delu
from models.weak.wtalc import WTalc

METHODS: dict[str, type[Method[Any]]] = {"delu": Delu, "wtalc": WTalc}
