"""Checks the names that a review gives to classes, and applies its renames to marks and labels."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from pipeline.annotations.annotation import BOUNDARY, UNWATCHED
from pipeline.annotations.collection import Annotations
from pipeline.annotations.marks import with_renamed_classes
from pipeline.annotations.reading import CELL_ERROR
from pipeline.annotations.rows import is_ambiguous
from pipeline.annotations.table import spelling_key, tidy_label
from pipeline.core.errors import InputError
from pipeline.core.wording import printable
from pipeline.storage.edits import Edit, Event, Mark


def with_labels(mark: Mark, relabel: Callable[[str], str]) -> Mark:
    """Return a mark with a function applied to every class that it names."""

    def relabelled(event: Event) -> Event:
        return relabel(event[0]), event[1], event[2]

    update = {
        "label": mark.label and relabel(mark.label),
        "candidate": mark.candidate and relabelled(mark.candidate),
        "undecided": tuple(map(relabelled, mark.undecided)),
        "classes": tuple(map(relabel, mark.classes)),
        "labels": tuple(map(relabelled, mark.labels)),
    }
    return mark.model_copy(update=update)


def with_present_classes(labels: Annotations, renames: Mapping[str, str]) -> Annotations:
    """Give the classes of some labels their present names, which `renames` has by former ones."""
    if not renames:
        return labels
    renamed = labels.holding(with_renamed_classes(each, renames) for each in labels.values())
    class_order = dict.fromkeys(renames.get(label, label) for label in labels.class_order)
    return replace(renamed, class_order=[*class_order])


class ClassNames:
    """Every name that a class has or has had, against which an edit is checked.

    Args:
        classes: The classes' present names.
        renames: The present name for each former one.
    """

    def __init__(self, classes: Iterable[str], renames: Mapping[str, str]) -> None:
        self._class_by_name = {label: label for label in (*classes, *renames.values())} | {
            **renames
        }

    def checked(self, edit: Edit) -> Edit:
        """Return an edit with its names tidied. A mark of a class that is new also adds that.

        Raises:
            InputError: If a new name cannot be a class's, or is another's.
        """
        added = None if edit.add_class is None else self._add(edit.add_class)
        renamed = edit.rename_class and self._rename(*edit.rename_class)
        marks: dict[str, Mark | None] = {}
        for mark_id, sent in edit.marks.items():
            mark = marks[mark_id] = sent and with_labels(sent, tidy_label)
            if mark and mark.verdict != "watched" and mark.label not in self._class_by_name:
                if mark.label == BOUNDARY and mark.start == mark.end:
                    continue
                label = self._add(mark.label)
                added = added or label
        return edit.model_copy(update={"marks": marks, "add_class": added, "rename_class": renamed})

    def _add(self, written: str) -> str:
        name = self._free_name(written, own=None)
        self._class_by_name[name] = name
        return name

    def _rename(self, old: str, written: str) -> tuple[str, str]:
        present = self._class_by_name.get(tidy_label(old))
        if present is None:
            raise InputError(f"there is no class {old!r} to rename")
        if present == BOUNDARY:
            raise InputError("event boundaries are no class, and cannot be renamed")
        name = self._free_name(written, own=present)
        if name == present:
            raise InputError(f"the class is called {name!r} already")
        self._class_by_name[name] = present
        return present, name

    def _free_name(self, written: str, own: str | None) -> str:
        """Tidy a name, and refuse it unless it is unused or only the class `own` has had it."""
        name = tidy_label(written)
        if not name:
            raise InputError("a class needs a name")
        if printable(name) != name or "\ufeff" in name:
            raise InputError(f"{name!r} has a control character; choose another name")
        if meaning := _other_meaning(name):
            raise InputError(f"in a label table, {name!r} means {meaning}; choose another name")
        for taken, label in self._class_by_name.items():
            if label == own or spelling_key(taken) != spelling_key(name):
                continue
            if taken == label:
                raise InputError(f"there is a class {label!r} already; choose another name")
            raise InputError(f"{taken!r} is a former name of {label!r}; choose another name")
        return name


def _other_meaning(name: str) -> str | None:
    if name == UNWATCHED:
        return "time that nobody has watched"
    if is_ambiguous(name):
        return "an interval that nobody could decide"
    if spelling_key(name) == BOUNDARY:
        return "an event boundary"
    return "a formula's error" if re.fullmatch(CELL_ERROR, name) else None
