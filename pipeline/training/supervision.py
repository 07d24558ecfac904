"""Reads a run's labels and truth, and checks that they are of a kind that its method can use."""

from collections.abc import Collection
from pathlib import Path

from models.contract import Product, Supervision
from pipeline.errors import InputError
from pipeline.labels.formats import is_benchmark, read_for_run
from pipeline.labels.labels import Kind, Label, Labels

TRAINING = ("train", None)

# Richer labels serve poorer methods.
_SERVED_BY: dict[Supervision, tuple[Kind, ...]] = {
    "tags": ("tags", "points", "spans"),
    "points": ("points", "spans"),
    "spans": ("spans",),
    "boundaries": ("boundaries", "spans"),
    "nothing": ("tags", "points", "spans", "boundaries"),
}
_LAYOUTS = {
    "tags": ("video,label", "action that a video holds", "waving"),
    "points": ("video,label,time", "action", "waving,12.5"),
    "spans": ("video,label,start,end", "action", "waving,12.5,15"),
    "boundaries": ("video,time", "boundary", "12.5"),
}


def read_labels(
    given: Path | str | None, default: Path, names: Collection[str], needed: Supervision
) -> Labels:
    if needed == "nothing" and given is None:
        return Labels(default, "tags", [Label("", name, "", "train") for name in names])
    path = Path(given or default)
    if given is None and not path.exists():
        header, thing, example = _LAYOUTS[needed]
        raise InputError(
            f"no labels: write {path} (or give --labels FILE) with the header {header} and a row "
            f"for each {thing}, such as {next(iter(names))},{example}; "
            "a row with only the video means that nothing happens"
        )
    labels = read_for_run(path)
    if labels.kind not in _SERVED_BY[needed]:
        raise InputError(
            f"{path} holds {labels.kind}, and this method learns from {needed}; "
            f"give --labels a file with the columns {_LAYOUTS[needed][0]}"
        )
    # Nobody has all of a benchmark's videos.
    labels = labels.matched(names, needed=() if is_benchmark(path) else TRAINING)
    tags = labels.in_split(*TRAINING).tags()
    if not (tags if needed == "nothing" else any(tags.values())):
        raise InputError(f"{path} labels no training video; mark some rows as split train")
    return labels


def read_truth(
    given: Path | str | None, labels: Labels, names: Collection[str], product: Product
) -> Labels | None:
    """What to score against: by default the labels, if they are rich enough."""
    needed: Supervision = "boundaries" if product == "boundaries" else "spans"
    if given is None:
        return labels if labels.kind in _SERVED_BY[needed] else None
    truth = read_for_run(Path(given))
    if truth.kind not in _SERVED_BY[needed]:
        raise InputError(f"{given} holds {truth.kind}; --truth needs {_LAYOUTS[needed][0]}")
    truth = truth.matched(names, needed=())
    if not truth.rows:
        raise InputError(f"{given} names none of the videos; check --truth")
    return truth
