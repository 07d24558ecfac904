"""Makes decisions as a review's page would."""

import uuid

from pipeline.annotations.decisions import Decisions, reviewed_videos
from pipeline.annotations.reviewed_labels import label_file
from pipeline.storage.journal import Edit, Journal, Mark
from pipeline.storage.workspace import Workspace
from pipeline.videos.folder import choose_source


def open_review(videos=None, labels=None, classes=()):
    """Open the decisions on a folder's videos, or on the workspace's."""
    workspace = Workspace()
    source = choose_source(workspace, videos)
    decisions = Decisions(Journal(workspace), reviewed_videos(source))
    decisions.set_sources(label_file(source, decisions, labels), classes)
    return decisions


def decide(decisions, video, *marks, **fields):
    """Save marks, each under an id of its own, as one edit."""
    by_id = {uuid.uuid4().hex: mark for mark in marks}
    decisions.apply(Edit(id=uuid.uuid4().hex, video=video, **{"marks": by_id} | fields))


def accepted(label, start, end, candidate=None, **fields):
    """Accept a candidate, or without one draw a segment."""
    return Mark(
        verdict="accepted", label=label, start=start, end=end, candidate=candidate, **fields
    )


def rejected(label, start, end, **fields):
    """Reject a candidate."""
    candidate = (label, start, end)
    return Mark(
        verdict="rejected", label=label, start=start, end=end, candidate=candidate, **fields
    )


def watched(classes, start=0, end=None, undecided=()):
    """Mark a stretch as watched for some classes."""
    return Mark(verdict="watched", start=start, end=end, classes=[*classes], undecided=undecided)
