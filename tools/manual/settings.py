"""Writes the reference of every method's settings, from its `Settings` class and its presets."""

from models.contract import Presets, Settings
from models.methods import METHODS
from tools.manual.markdown import code, literal_values, table


def description(settings_type: type[Settings], name: str) -> str:
    """Give a setting's description. A class that only changes its default inherits that."""
    fields = (
        parent.model_fields.get(name)
        for parent in settings_type.__mro__
        if issubclass(parent, Settings)
    )
    return next((field.description for field in fields if field and field.description), "")


def settings_reference() -> str:
    """Write a section for each method, with its settings and the values of its presets."""
    parts = []
    for name, method in METHODS.items():
        summary = (method.__doc__ or "").partition("\n")[0]
        parts += [f"## {name}", summary, _settings_table(method.settings_type)]
        if method.presets:
            parts += [
                f"### Presets of {name}",
                _presets_table(method.settings_type, method.presets),
            ]
    return "\n\n".join(parts)


def _settings_table(settings_type: type[Settings]) -> str:
    rows = [
        (
            code(name) + ("&nbsp;†" if name in settings_type.after_training else ""),
            _value(field.default),
            description(settings_type, name) + _choices(field.annotation),
        )
        for name, field in settings_type.model_fields.items()
    ]
    return table(["Setting", "Default", "Meaning"], rows)


def _choices(annotation: object) -> str:
    """List the words that a setting takes, as a sentence, if it has several."""
    values = literal_values(annotation)
    return f" It is one of {', '.join(map(code, values))}." if len(values) > 1 else ""


def _presets_table(settings_type: type[Settings], presets: Presets) -> str:
    """List the settings that any preset changes, with a column for each preset."""
    rows = []
    for name, field in settings_type.model_fields.items():
        values = [preset.get(name, field.default) for preset in presets.values()]
        cells = ["" if value == field.default else _value(value) for value in values]
        if any(cells):
            rows.append([code(name), _value(field.default), *cells])
    return table(["Setting", "Default", *map(code, presets)], rows)


def _value(value: object) -> str:
    """Write a value as `--set` takes it."""
    return code(str(value).lower() if isinstance(value, bool) else value)
