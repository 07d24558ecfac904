"""Does the work of `pipeline find`: gets the features, builds the queries and has them scored."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.core.wording import counted, joined_with_and, named
from pipeline.evaluation.predictions import Predictions
from pipeline.evaluation.provenance import EXAMPLE_SCORE, Provenance
from pipeline.evaluation.provenance_files import save_predictions
from pipeline.evaluation.results import is_shortlist
from pipeline.extraction.collection import FeatureCollection
from pipeline.extraction.features import (
    FeatureOptions,
    features_for_search,
    features_of_imported,
    survey_for_search,
)
from pipeline.extraction.words import TextEncoder, text_encoder
from pipeline.search.arguments import Request
from pipeline.search.examples import LocatedExample, locate_examples, open_examples, outside_paths
from pipeline.search.query import Example, Query
from pipeline.search.scoring import search
from pipeline.search.sources import choose_videos_and_features
from pipeline.storage.features import again_if_damaged
from pipeline.storage.records import ImportedSet
from pipeline.storage.workspace import Workspace
from pipeline.videos import Videos
from pipeline.videos.files import sample_videos, stat_video
from pipeline.videos.folder import VideoFolder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Inputs:
    """The features to search, the examples with theirs, and the encoder of any words."""

    collection: FeatureCollection
    examples: Mapping[LocatedExample, Example]
    encoder: TextEncoder | None


@again_if_damaged
def find_events(
    workspace: Workspace, request: Request, videos: Videos | None, options: FeatureOptions
) -> Predictions:
    """Search videos for what a request describes, extracting whatever features are missing.

    Args:
        workspace: Holds the cached features.
        request: The texts, examples and look-alikes.
        videos: A folder or list of videos. By default, the workspace's videos are taken.
        options: How to come by the features, and the device.

    Raises:
        InputError: A text or an example cannot be used, or the features cannot be had. Whatever
            can be known without the features is refused before any are extracted.
    """
    source, feature_set = choose_videos_and_features(
        workspace,
        videos,
        options.features,
        has_words=bool(request.words),
        source_fps=options.source_rate(),
    )
    examples = locate_examples(request, source)
    _log_queries(request, examples)
    if isinstance(source, ImportedSet):
        inputs = _imported_inputs(workspace, source, request, examples, options)
    else:
        inputs = _extracted_inputs(
            source, request, examples, replace(options, features=feature_set)
        )
    collection = inputs.collection
    workspace.choices.search_set = collection.feature_set
    with suppress(OSError):  # the workspace may be read-only
        workspace.save_choices()

    queries, results = _queries(request, inputs.examples), {}
    if collection.sha256_by_name:
        results = search(collection, queries, request.look_alikes, inputs.encoder)
    provenance = Provenance.of(
        results,
        (),
        collection.sha256_by_name,
        collection.problems,
        collection.sources,
        workspace.timings,
    )
    provenance.classes, provenance.are_candidates = sorted(query.label for query in queries), True
    return Predictions(results, collection.problems, provenance, collection.sources)


def keep_for_review(predictions: Predictions, workspace: Workspace) -> None:
    """Keep a search's results for a bare `pipeline review`, unless the workspace is read-only."""
    with suppress(OSError):
        save_predictions(workspace.latest_search, predictions.found, predictions.provenance)


def log_candidates(predictions: Predictions, out: Path | str | None) -> None:
    """Say how many candidates each query has, that they are no counts, and how to go on."""
    videos_by_label, example_counts = defaultdict(list), Counter[str]()
    for segment in chain.from_iterable(predictions.shortlist.values()):
        if segment.score == EXAMPLE_SCORE:
            example_counts[segment.label] += 1
        else:
            videos_by_label[segment.label].append(segment.video)
    all_videos = counted(len(predictions.found), "video")
    has_ranked_file = out is not None and not is_shortlist(Path(out))
    ranked_file = out if has_ranked_file else "--out FILE.json"
    for label in predictions.provenance.classes:
        examples = example_counts[label]
        besides = f", besides {counted(examples, 'example')}" if examples else ""
        if videos := videos_by_label[label]:
            candidates = counted(len(videos), "candidate")
            logger.info(f"{label}: {candidates} in {len(set(videos)):,} of {all_videos}{besides}")
        else:
            logger.info(
                f"{label}: no candidates in {all_videos}{besides}; "
                f"{ranked_file} has the ranked segments"
            )
    logger.warning(
        "These are candidates, not counts: some are wrong, and some events are missed. "
        "To check them, run `pipeline review`"
    )


def _imported_inputs(
    workspace: Workspace,
    imported: ImportedSet,
    request: Request,
    examples: Sequence[LocatedExample],
    options: FeatureOptions,
) -> _Inputs:
    if options.weights:
        raise InputError("imported features were made with weights of their own; drop --weights")
    collection = features_of_imported(workspace, imported, options)
    for name, problem in collection.problems.items():
        logger.warning(f"{name}: {problem.state}: {problem.reason}")
    opened = open_examples(examples, collection)
    encoder = None
    if request.words:
        logger.info(f"Taking the imported rows for those of {imported.name}'s published weights")
        encoder = text_encoder(workspace, imported.name, None)
    return _Inputs(collection, opened, encoder)


def _extracted_inputs(
    folder: VideoFolder,
    request: Request,
    examples: Sequence[LocatedExample],
    options: FeatureOptions,
) -> _Inputs:
    """Check the examples and texts, and only then extract: first any videos outside the folder."""
    workspace = folder.workspace
    batch = survey_for_search(folder, options)
    paths = outside_paths(examples).items()
    outside_files = [stat_video(name, path, workspace.digests) for name, path in paths]
    outside_batch = batch.surveyed(sample_videos(outside_files, workspace.digests))
    for example in examples:
        example.check_in(outside_batch if example.is_outside else batch)
    encoder = None
    if request.words:
        encoder = text_encoder(workspace, batch.plan.feature_set, batch.plan.recipes[0])
        if batch.executor or outside_batch.executor:
            encoder(request.words)  # It refuses a text now, rather than after hours.

    opened, outside_digests = {}, {}
    if outside_files:
        logger.info(f"First the examples' own videos: {named(outside_paths(examples))}")
        outside = outside_batch.prepared().run()
        opened = open_examples((each for each in examples if each.is_outside), outside)
        outside_digests = outside.sha256_by_name
    collection = features_for_search(folder, batch)
    # A video outside has a name only if it is a copy of one that is searched.
    name_by_sha256 = {sha256: name for name, sha256 in collection.sha256_by_name.items()}
    for example in opened:
        name = name_by_sha256.get(outside_digests[example.video], "")
        opened[example] = replace(opened[example], video=name)
    opened |= open_examples((each for each in examples if not each.is_outside), collection)
    return _Inputs(collection, {each: opened[each] for each in examples}, encoder)


def _queries(request: Request, examples: Mapping[LocatedExample, Example]) -> list[Query]:
    """Join the texts and examples that have the same label, in the order of their first mention."""
    texts_by_label, examples_by_label = defaultdict(list), defaultdict(list)
    for label, text in request.texts:
        texts_by_label[label].append(text)
    for located, example in examples.items():
        examples_by_label[located.label].append(example)
    return [
        Query(label, tuple(texts_by_label[label]), tuple(examples_by_label[label]))
        for label in dict.fromkeys([*texts_by_label, *examples_by_label])
    ]


def _log_queries(request: Request, examples: Sequence[LocatedExample]) -> None:
    parts_by_label = defaultdict(list)
    for label, text in request.texts:
        parts_by_label[label].append(f'"{text}"')
    for example in examples:
        start, end = example.written.start_seconds, example.written.end_seconds
        where = " (not searched)" if example.is_outside else ""
        parts_by_label[example.label].append(f"{example.video}{where} at {start:.8g}-{end:.8g} s")
    for label, parts in parts_by_label.items():
        logger.info(f"Looking for {label}: {joined_with_and(parts)}")
    if look_alikes := [f'"{text}"' for text in request.look_alikes]:
        logger.info(f"Leaving out {joined_with_and(look_alikes)}")
