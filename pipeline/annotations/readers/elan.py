"""ELAN's .eaf files. An annotation's label is its text or, without any, its tier's name."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import ElementTree

from pipeline.annotations.labels import Label, Labels
from pipeline.annotations.table import MAX_FILE_BYTES, tidy_label
from pipeline.errors import InputError


def read_elan(source: Path, paths: Sequence[Path]) -> Labels:
    rows = []
    for path in paths:
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ValueError("it is over 1 GiB")
            rows += _annotations(path, ElementTree.fromstring(path.read_bytes()))
        except (ParseError, LookupError, ValueError) as error:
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
    rows = [Label(str(path), video, "")]
    for name, (tier_name, own) in found.items():
        aligned, seen = own, {name}
        while (parent := aligned.get("ANNOTATION_REF")) and parent not in seen:
            seen.add(parent)
            aligned = found[parent][1]
        start, end = (seconds[aligned.attrib[f"TIME_SLOT_REF{n}"]] for n in (1, 2))
        if text := tidy_label(own.findtext("ANNOTATION_VALUE") or tier_name * (aligned is own)):
            rows.append(Label(f"{path}, {name}", video, text, None, (start, max(start, end))))
    return rows
