"""A person who answers from the truth, and the page through which such a one reviews."""

import json
import time
import urllib.request
import uuid
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit

import numpy as np

from models.segments import temporal_iou
from pipeline.core.segments import Segment
from pipeline.evaluation.events.errors import EVENT_IOU

Picker = Literal["queue", "random", "listed"]

_GOOD_IOU = 0.5  # from which a person who moves ends leaves them alone
_POLL_SECONDS = 0.5


class Person:
    """A person gives each event one span, and rejects whatever shows no further event.

    Args:
        events: The true spans.
        moves_ends: Whether poor bounds are corrected. If not, a segment is accepted as it is if it
            would count as right in the F1, and is rejected otherwise.
    """

    def __init__(self, events: Iterable[Segment], *, moves_ends: bool) -> None:
        self._moves_ends = moves_ends
        self._unmarked: defaultdict[str, list[Segment]] = defaultdict(list)
        for event in events:
            self._unmarked[event.video].append(event)

    def answer(self, candidate: Segment) -> Segment | None:
        """Return what is accepted, perhaps with another class or other ends, or None to reject."""
        unmarked = self._unmarked[candidate.video]
        shown = [event for event in unmarked if self._is_shown(event, candidate)]
        if not shown:
            return None
        event = max(shown, key=lambda each: (each.label == candidate.label, _iou(each, candidate)))
        unmarked.remove(event)
        if self._moves_ends and _iou(event, candidate) < _GOOD_IOU:
            return event
        return candidate._replace(label=event.label)

    def _is_shown(self, event: Segment, candidate: Segment) -> bool:
        """Tell whether the two match or, if ends are moved, half of either lies in the other."""
        if not self._moves_ends:
            return _iou(event, candidate) >= EVENT_IOU
        starts, ends = np.array([event[2:4], candidate[2:4]]).T
        return bool(ends.min() - starts.max() >= (ends - starts).min() / 2)


def _iou(first: Segment, second: Segment) -> float:
    return float(temporal_iou(np.array(first[2:4]), np.array(second[2:4])))


class Page:
    """A page makes the requests that the real one does, to the review at an address."""

    def __init__(self, address: str) -> None:
        self._address = urlsplit(address)
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._load()

    def first_in_queue(self) -> Segment | None:
        """Return the candidate that the page would play next, if any is left."""
        items = self._ask("queue", kind="learn")["items"]
        return self._segments[items[0]["video"]][items[0]["index"]] if items else None

    def pick(self, picker: Picker, rng: np.random.Generator) -> Segment | None:
        """Return the queue's first candidate, or a random open one, or a random listed one."""
        if picker == "queue":
            return self.first_in_queue()
        pool = [
            segment
            for video, segments in self._segments.items()
            for index, segment in enumerate(segments)
            if index not in self._settled[video]
            and (picker == "random" or segment.score >= self._thresholds[segment.label])
        ]
        return pool[rng.integers(len(pool))] if pool else None

    def decide(self, candidate: Segment, accepted: Segment | None) -> None:
        """Accept a segment in a candidate's place or, without one, reject the candidate."""
        label, start, end = (accepted or candidate)[1:4]
        verdict = "accepted" if accepted else "rejected"
        mark = {"verdict": verdict, "label": label, "start": start, "end": end}
        mark_id = "{}@{}-{}".format(*candidate[1:4])
        edit = {
            "id": uuid.uuid4().hex,
            "text": f"{verdict} {label}",
            "video": candidate.video,
            "marks": {mark_id: mark | {"candidate": candidate[1:4]}},
        }
        self._follow(self._ask("edit", edit, since=self._revision))

    def decision_count(self) -> int:
        """Return how many edits the workspace's reviews have saved."""
        return int(self._ask("history")["total"])

    def retrain(self) -> None:
        """Press Retrain, and wait for the new candidates."""
        self._ask("retrain", {}, since=self._revision)
        self._load()

    def scores(self) -> dict[str, float]:
        """Return the latest round's scores on the held-out videos."""
        table = self._ask("rounds")
        if not (scores := table["rounds"][-1]["scores"]):
            raise RuntimeError(table["note"])
        return dict(scores)

    def _load(self) -> None:
        """Wait for any job, and then fetch the candidates of the videos that are not held out."""
        while (changes := self._ask("changes", since=0))["job"]:
            time.sleep(_POLL_SECONDS)
        if changes["job_error"]:
            raise RuntimeError(changes["job_error"])
        report = self._ask("report")
        self._thresholds: dict[str, float] = report["thresholds"]
        self._segments = {
            video["name"]: [Segment(video["name"], *fields) for fields in video["segments"]]
            for video in report["videos"]
            if not video["is_held_out"]
        }
        self._settled: defaultdict[str, set[int]] = defaultdict(set)
        self._follow(changes)

    def _follow(self, changes: dict[str, Any]) -> None:
        self._revision: int = changes["revision"]
        for video, changed in changes["videos"].items():
            self._settled[video] = set(changed["settled"])

    def _ask(self, route: str, body: object = None, **parameters: str | int) -> Any:
        query = f"{self._address.query}&{urlencode(parameters)}"
        request = urllib.request.Request(
            self._address._replace(path=f"/api/{route}", query=query).geturl(),
            None if body is None else json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        try:
            with self._opener.open(request) as response:
                return json.load(response)
        except HTTPError as refusal:
            raise RuntimeError(f"/api/{route} answered {refusal.read().decode()}") from refusal


def answer_queue(address: str, truth: Iterable[Segment], decision_count: int) -> None:
    """Answer a review's queue from the truth, until the workspace has so many decisions."""
    page, person = Page(address), Person(truth, moves_ends=True)
    for _ in range(page.decision_count(), decision_count):
        if (candidate := page.first_in_queue()) is None:
            return
        page.decide(candidate, person.answer(candidate))
