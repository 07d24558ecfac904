"""ELAN's .eaf files. An annotation's label is its text or, without any, its tier's name."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import ElementTree

from pipeline.annotations.labels import Label, Labels
from pipeline.annotations.table import check_file, tidy_label
from pipeline.errors import InputError


def read_elan(source: Path, paths: Sequence[Path]) -> Labels:
    rows = []
    for path in paths:
        check_file(path)
        try:
            rows += _annotations(path, ElementTree.fromstring(path.read_bytes()))
        except (ParseError, LookupError, RecursionError, ValueError) as error:
            raise InputError(f"{path} cannot be read ({error}); save it again in ELAN") from error
    return Labels(source, "spans", rows)


def _annotations(path: Path, document: Element) -> list[Label]:
    media = [own.attrib for own in document.iter("MEDIA_DESCRIPTOR")]
    main = next((own for own in media if not own.get("MIME_TYPE", "").startswith("audio")), {})
    video = unquote(main.get("MEDIA_URL") or main.get("RELATIVE_MEDIA_URL") or "") or path.stem
    slots = [own.attrib for own in document.iter("TIME_SLOT")]
    # A slot without a time lies evenly between its neighbours, as ELAN draws it.
    timed = {n: int(own["TIME_VALUE"]) for n, own in enumerate(slots) if "TIME_VALUE" in own}
    milliseconds = np.interp(range(len(slots)), [*timed] or [0], [*timed.values()] or [0])
    seconds = {
        own["TIME_SLOT_ID"]: (float(time) + int(main.get("TIME_ORIGIN", 0))) / 1000
        for own, time in zip(slots, milliseconds, strict=True)
    }
    found = {
        own.attrib["ANNOTATION_ID"]: (tier.attrib["TIER_ID"], own)
        for tier in document.iter("TIER")
        for own in tier.iterfind("ANNOTATION/*")
    }
    siblings = defaultdict(list)
    for name, (tier_name, own) in found.items():
        siblings[tier_name, own.get("ANNOTATION_REF")].append(name)

    def span(name: str) -> tuple[float, float]:
        """Annotations of a tier that refer to the same one divide its time evenly."""
        tier_name, own = found[name]
        if (parent := own.get("ANNOTATION_REF")) is None:
            start, end = (seconds[own.attrib[f"TIME_SLOT_REF{n}"]] for n in (1, 2))
            return start, max(start, end)
        family = siblings[tier_name, parent]
        edges = np.linspace(*span(parent), len(family) + 1)[family.index(name) :]
        return float(edges[0]), float(edges[1])

    rows = [Label(str(path), video, "")]
    for name, (tier_name, own) in found.items():
        otherwise = "" if own.get("ANNOTATION_REF") else tier_name
        if text := tidy_label(own.findtext("ANNOTATION_VALUE") or otherwise):
            rows.append(Label(f"{path}, {name}", video, text, None, span(name)))
    return rows
