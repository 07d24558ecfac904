"""Finds the videos that are copies of each other, so that none is both trained on and scored.

A remuxed copy has the same packets, and a re-encoded one is told by `feature_copies`.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from pydantic import Field

from extractors.video.interface import VideoError
from pipeline.annotations.collection import Annotations, linked_groups
from pipeline.core.progress import each_video
from pipeline.extraction.collection import FeatureCollection
from pipeline.storage.files import Record
from pipeline.storage.recipes import ImportedRecipe
from pipeline.training.feature_copies import same_stored_recordings
from pipeline.training.supervision import training_part
from pipeline.videos.files import VideoFile
from pipeline.videos.reader import VideoReader

_OPENING_PICTURES = 50
_MOST_ENCODINGS = 8  # of one recording


class _PacketDigests(Record):
    """The digests of videos' compressed pictures, by the SHA-256 of their files.

    They are kept so that each file is read once, and so that copies stay known when it is gone.
    """

    opening: dict[str, str] = Field(default_factory=dict)
    whole: dict[str, str] = Field(default_factory=dict)  # only of videos with the same opening


def identify_recordings(
    features: FeatureCollection, tags_by_name: Mapping[str, Collection[str]]
) -> dict[str, str]:
    """Give each video an identity that its copies share, and that is the same for any features.

    Any video may be a byte copy. Those in `tags_by_name` are also searched for remuxed copies,
    by their packets, and for re-encoded ones, by the first stream of their features.
    """
    sha256_by_name, recipe = features.sha256_by_name, features.recipes[0]
    tags: dict[str, frozenset[str]] = {}
    for name in tags_by_name.keys() & sha256_by_name.keys():
        sha256 = sha256_by_name[name]
        tags[sha256] = tags.get(sha256, frozenset()).union(tags_by_name[name])
    videos = sorted(tags)
    pairs = defaultdict(list)
    for first, second, evidence in same_stored_recordings(features, videos):
        pairs[evidence].append((videos[first], videos[second]))
    same_events = linked_groups(pairs["same events"])
    encodings = [group for group in same_events if not _are_trials(group, tags)]
    groups = linked_groups([*_remuxed(features, videos), *pairs["same pictures"], *encodings])
    originals = {video: group[0] for group in groups for video in group}
    identities = {name: originals.get(sha256, sha256) for name, sha256 in sha256_by_name.items()}
    if not isinstance(recipe, ImportedRecipe):
        return identities
    # An imported video's digest is of its features, so its name has to serve.
    first_names = {identity: name for name, identity in reversed(identities.items())}
    return {name: first_names[identity] for name, identity in identities.items()}


def describe_copies(
    labels: Annotations, truth: Annotations | None, identities: Mapping[str, str]
) -> list[str]:
    """Name each labelled video that is a copy of another, and say what becomes of it."""
    training = training_part(labels)
    validation = labels.labelled().in_split("val")
    listed = [*training, *validation, *labels.labelled(), *(truth.labelled() if truth else ())]
    originals: dict[str, str] = {}
    lines = []
    for video in dict.fromkeys(video for video in listed if video in identities):
        original = originals.setdefault(identities[video], video)
        if original == video:
            continue
        if video in training:
            fate = f"{original}; both are trained on, and neither is scored"
        elif original in training:
            fate = f"the training video {original}, so it is not scored"
        elif original in validation:
            fate = f"the val video {original}, so it counts as val too"
        else:
            fate = f"{original}; neither is trained on"
        lines.append(f"{video} is a copy of {fate}")
    return lines


def _remuxed(features: FeatureCollection, videos: Sequence[str]) -> list[list[str]]:
    """Return each group of the videos, given by digest, that hold the same compressed pictures."""
    if not features.sources:
        return []
    path = features.workspace.path / "video-packets.json"
    digests = _PacketDigests.load(path)
    sources = {source.sha256: source for source in features.sources}
    try:
        same_opening = _with_equal_packets(videos, sources, digests.opening, _OPENING_PICTURES)
        suspects = [video for group in same_opening for video in group]
        return _with_equal_packets(suspects, sources, digests.whole, None)
    finally:
        digests.save(path)


def _with_equal_packets(
    videos: Sequence[str],
    sources: Mapping[str | None, VideoFile],
    digests: dict[str, str],
    most_pictures: int | None,
) -> list[list[str]]:
    """Group videos by the digest of their first pictures. Missing digests are added."""
    unread = [video for video in videos if video not in digests]
    for video in each_video("Looking for copies", unread, len(unread)):
        source = sources.get(video)
        if source and not source.changed:
            with suppress(VideoError):  # Its features may still show what it is.
                digests[video] = VideoReader(source.path).packets_sha256(most_pictures)
    videos_by_digest = defaultdict(list)
    for video in videos:
        if video in digests:
            videos_by_digest[digests[video]].append(video)
    return [group for group in videos_by_digest.values() if len(group) > 1]


def _are_trials(group: Sequence[str], tags: Mapping[str, frozenset[str]]) -> bool:
    """Tell whether videos with the same events are rather trials that show one stimulus.

    Trials are many, or have different labels. Two alone may be a copy that was labelled anew.
    """
    labels_differ = len({tags[video] for video in group}) > 1
    return len(group) > _MOST_ENCODINGS or (len(group) > 2 and labels_differ)
