"""A method's settings, from its defaults, a preset and single changes."""

from collections.abc import Mapping

from pydantic import ValidationError

from models.contract import Settings
from models.methods import METHODS
from pipeline.errors import InputError, look_up


def choose_settings(method: str, preset: str | None, changes: Mapping[str, object]) -> Settings:
    kind = look_up(method, METHODS, "method")
    values = dict(look_up(preset, kind.presets, f"{method} preset")) if preset else {}
    for key in changes:
        look_up(key, kind.settings_type.model_fields, f"{method} setting")
    try:
        return kind.settings_type.model_validate(values | dict(changes))
    except ValidationError as error:
        fault = error.errors()[0]
        key = f" {fault['loc'][0]}={fault['input']}" if fault["loc"] else ""
        raise InputError(f"--set{key}: {fault['msg']}") from error
