"""Labels of every kind, from which the tests of `auto` are made."""

import numpy as np
import torch

from models.auto.evidence import VideoLabels, rival_classes
from models.data import Coverage, TimedLabels, TrainingSet
from models.segments import runs
from tests.models.test_methods import build

ROWS = 40
NOWHERE = np.zeros((0, 2), np.int64)


def timed(*actions, watched=NOWHERE, known=None, tags=()):
    """Each action is a class, a start and an end. `known` gives some classes their runs."""
    table = np.array(actions, float).reshape(-1, 3)
    known = {label: np.array(each, int).reshape(-1, 2) for label, each in (known or {}).items()}
    coverage = Coverage(np.array(watched).reshape(-1, 2), known, np.array(tags, np.int64))
    return TimedLabels(table[:, 1:], table[:, 0].astype(np.int64), coverage=coverage)


def video_labels(labels, rows=ROWS, classes=2):
    return VideoLabels(labels, rows, rival_classes([labels], classes))


def random_mix(seed):
    """Give a few videos with any labels, and for each the (T,) rows of which those say anything.

    Each row's first feature is its video's index, and its second is its own.
    """
    rng = np.random.default_rng(seed)
    classes, videos, all_labels, all_labelled = int(rng.integers(1, 4)), [], [], []
    tags = torch.zeros(4, classes)

    def stretch(rows):
        start = int(rng.integers(rows))
        return slice(start, min(start + int(rng.integers(1, 30)), rows))

    for index, rows in enumerate(rng.choice([1, 2, 30, 200, 700], 4).tolist()):
        is_watched, actions, known, untimed = np.zeros(rows, bool), [], {}, []
        is_watched[stretch(rows) if rng.random() < 0.7 else slice(rows)] = rng.random() < 0.6
        is_labelled = is_watched.copy()
        for label in range(classes):
            kind = rng.choice(["tag", "clicks", "span", "nothing"], p=[0.1, 0.3, 0.3, 0.3])
            is_known = is_watched & (kind in ("span", "nothing"))
            if rng.random() < 0.4 or index == 0:  # a rejection
                is_known[stretch(rows)] = True
            if kind == "tag" and not is_known.all():
                untimed.append(label)
                is_labelled[:] = True
            elif kind == "clicks":  # in one row, in the next, and at the very end
                first = int(rng.integers(rows))
                times = [first + 0.2, first + 0.7, first + 1, rows]
                actions += [(label, time, time) for time in times]
                is_labelled[[min(int(time), rows - 1) for time in times]] = True
            elif kind == "span":
                span = stretch(rows)
                actions.append((label, span.start, span.stop))
                is_known[span] = True
            known[label] = runs(is_known)
            is_labelled |= is_known
        actions.sort(key=lambda action: action[1])
        all_labels.append(timed(*actions, watched=runs(is_watched), known=known, tags=untimed))
        tags[index, [*untimed, *all_labels[-1].labels]] = 1
        features = np.stack([np.full(rows, index), np.arange(rows), rng.normal(size=rows)], axis=1)
        videos.append(torch.from_numpy(features).float())
        all_labelled.append(is_labelled)
    return TrainingSet(videos, tags, all_labels), all_labelled


def prepared(data, **changes):
    changes = {"iterations": 4, "teacher_share": 0.5} | changes
    method = build("auto", (3,), data.tags.shape[1], data=data, **changes)
    method.prepare(data)
    return method
