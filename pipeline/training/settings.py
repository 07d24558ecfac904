"""Chooses a method's settings: its defaults, under a preset, a file and single changes."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from models.contract import Method, Settings
from pipeline.core.errors import InputError, look_up
from pipeline.evaluation.tasks import TASKS, Task
from pipeline.storage.text import read_text
from pipeline.training.methods import METHODS

# The words that pydantic puts around what a setting has to be.
_PYDANTIC_WORDING = r"^(Input should|Value error, must) be |, unable .*"


@dataclass(frozen=True)
class ModelChoice:
    """The model that a run is to give.

    Attributes:
        method: The method's name in the registry.
        settings: Its settings, of which some may still be `auto`.
        preset: The name of the paper's set-up that the settings started from, if any.
        published_weights: The authors' checkpoint, if that is to take the place of training.
    """

    method: str
    settings: Settings
    preset: str | None = None
    published_weights: Path | None = None

    @classmethod
    def from_options(
        cls,
        method: str,
        preset: str | None,
        changes: Mapping[str, object] | None,
        config: Path | str | None,
        checkpoint: Path | str | None,
    ) -> Self:
        """Combine the options of `pipeline run`. The preset and changes overrule the config file.

        Raises:
            InputError: A name is unknown, a value is out of range, or a file is missing.
        """
        file_preset, file_changes = _read_config(Path(config), method) if config else (None, {})
        preset = preset or file_preset
        if (preset or checkpoint) and not look_up(method, METHODS, "method").presets:
            raise InputError(
                f"{method} has no presets or published weights; drop the option, or name a "
                "paper's method, as in `pipeline run actionformer --preset thumos14`"
            )
        settings = choose_settings(method, preset, file_changes | dict(changes or {}))
        if checkpoint is not None and not Path(checkpoint).is_file():
            raise InputError(f"there is no checkpoint file {checkpoint}")
        return cls(method, settings, preset, None if checkpoint is None else Path(checkpoint))

    @property
    def method_type(self) -> type[Method[Any, Any]]:
        """The method's class."""
        return METHODS[self.method]

    @property
    def task(self) -> Task:
        """The task that says how the method's results are scored, listed and drawn."""
        return TASKS[self.method_type.task]

    @property
    def reads_labels(self) -> bool:
        """Whether the method learns from labels at all."""
        return self.settings.learns_from != "nothing"


def choose_settings(method: str, preset: str | None, changes: Mapping[str, object]) -> Settings:
    """Return a method's defaults, overruled by a preset and then by single changes.

    Raises:
        InputError: The method, the preset or a setting is unknown, or a value is not allowed.
    """
    method_type = look_up(method, METHODS, "method")
    values = dict(look_up(preset, method_type.presets, f"{method} preset")) if preset else {}
    for key in changes:
        look_up(key, method_type.settings_type.model_fields, f"{method} setting")
    try:
        return method_type.settings_type.model_validate(values | dict(changes))
    except ValidationError as error:
        raise InputError(_describe_first_fault(error, method)) from error


def _describe_first_fault(error: ValidationError, method: str) -> str:
    first = error.errors()[0]
    if not first["loc"]:  # The fault lies in several settings together.
        return f"--set: {first['msg'].removeprefix('Value error, ')}"
    key = first["loc"][0]
    # A setting that takes several types has one fault for each of them.
    messages = [fault["msg"] for fault in error.errors() if fault["loc"][:1] == (key,)]
    allowed = " or ".join(re.sub(_PYDANTIC_WORDING, "", message) for message in messages)
    return f"--set {key}={first['input']}: for {method} it must be {allowed}"


def _read_config(path: Path, method: str) -> tuple[str | None, dict[str, object]]:
    """Return a TOML file's preset and settings. The method's table overrules the top of the file.

    The other methods' tables are checked too, so that a misspelt key never goes unnoticed.
    """
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not TOML: {error}") from error
    tables = {name: value for name, value in document.items() if isinstance(value, dict)}
    shared = {key: value for key, value in document.items() if key not in tables}
    changes = tables[method] = shared | tables.get(method, {})
    try:
        for name, table in tables.items():
            fields = look_up(name, METHODS, "method").settings_type.model_fields
            for key in table:
                look_up(key, dict.fromkeys([*fields, "preset"]), f"{name} setting")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    preset = changes.pop("preset", None)
    return None if preset is None else str(preset), changes
